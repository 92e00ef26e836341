// Package metrics describes a cell to Prometheus.
//
// Invariant: no label comes from a user, so the number of series is fixed.
package metrics

import (
	"cmp"
	"io"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/common/expfmt"

	"github.com/ciresk/ciresk/cas/store"
	"github.com/ciresk/ciresk/execution"
	"github.com/ciresk/ciresk/frontend/api"
)

// Sources are asked at each scrape.
type Sources struct {
	Store      func() store.Stats
	Fleet      func() execution.Fleet
	Unfinished func() int
}

// Metrics are safe for concurrent use.
type Metrics struct {
	registry *prometheus.Registry
	requests *prometheus.HistogramVec
	jobs     *prometheus.HistogramVec
	cache    *prometheus.CounterVec
	cost     prometheus.Counter
}

func opts(name, help string) prometheus.Opts {
	return prometheus.Opts{Namespace: "ciresk", Name: name, Help: help}
}

func seconds(name, help string, labels ...string) *prometheus.HistogramVec {
	return prometheus.NewHistogramVec(prometheus.HistogramOpts{
		Namespace: "ciresk", Name: name, Help: help, Buckets: prometheus.ExponentialBuckets(0.001, 4, 12),
	}, labels)
}

// New returns metrics that start at zero.
func New(from Sources) *Metrics {
	m := &Metrics{
		registry: prometheus.NewRegistry(),
		requests: seconds("http_request_seconds", "API calls, by route and error code.", "route", "code"),
		jobs:     seconds("job_seconds", "Time from submission to verdict.", "verdict"),
		cache:    prometheus.NewCounterVec(prometheus.CounterOpts(opts("task_cache_total", "Tasks' uses of the cache.")), []string{"use"}),
		cost:     prometheus.NewCounter(prometheus.CounterOpts(opts("cost_units_total", "vCPU-seconds charged to finished jobs."))),
	}
	gauge := func(name, help string, value func() int64) prometheus.Collector {
		return prometheus.NewGaugeFunc(prometheus.GaugeOpts(opts(name, help)), func() float64 { return float64(value()) })
	}
	counter := func(name, help string, value func() int64) prometheus.Collector {
		return prometheus.NewCounterFunc(prometheus.CounterOpts(opts(name, help)), func() float64 { return float64(value()) })
	}
	m.registry.MustRegister(
		m.requests, m.jobs, m.cache, m.cost,
		gauge("jobs_unfinished", "Jobs that are queued or running.", func() int64 { return int64(from.Unfinished()) }),
		gauge("actions_queued", "Actions that wait for a worker.", func() int64 { return int64(from.Fleet().Queued) }),
		gauge("actions_running", "Actions under a lease.", func() int64 { return int64(from.Fleet().Running) }),
		gauge("workers", "Connected workers.", func() int64 { return int64(len(from.Fleet().Workers)) }),
		gauge("store_bytes", "Size of the store on disk.", func() int64 { return from.Store().Bytes }),
		gauge("store_max_bytes", "Size limit of the store.", func() int64 { return from.Store().MaxBytes }),
		gauge("store_blobs", "Blobs in the store.", func() int64 { return from.Store().Blobs }),
		gauge("store_results", "Action results in the store.", func() int64 { return from.Store().Results }),
		gauge("store_holds", "Sets of blobs that are kept from eviction.", func() int64 { return from.Store().Holds }),
		counter("store_evicted_total", "Entries evicted.", func() int64 { return from.Store().Evicted }),
		counter("store_damaged_total", "Entries dropped as damaged.", func() int64 { return from.Store().Damaged }),
		collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}),
	)
	return m
}

// Request counts a finished API call.
func (m *Metrics) Request(route string, code api.Code, took time.Duration) {
	m.requests.WithLabelValues(route, cmp.Or(string(code), "ok")).Observe(took.Seconds())
}

// Job counts a finished job.
func (m *Metrics) Job(job api.Job, cache api.CacheCounts) {
	m.jobs.WithLabelValues(string(job.State)).Observe(float64(job.DurationMS) / 1000)
	m.cost.Add(job.Cost)
	m.cache.WithLabelValues("hit").Add(float64(cache.Hits))
	m.cache.WithLabelValues("miss").Add(float64(cache.Misses))
	m.cache.WithLabelValues("write").Add(float64(cache.Writes))
}

// Write writes Prometheus's text format.
func (m *Metrics) Write(w io.Writer) error {
	families, err := m.registry.Gather()
	for _, family := range families {
		if _, err := expfmt.MetricFamilyToText(w, family); err != nil {
			return err
		}
	}
	return err
}
