package main

import (
	"context"
	"math"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// result is one line of output. Latencies are per call; Items counts blobs,
// digests or actions, of which one call may carry many.
type result struct {
	Workload     string             `json:"workload"`
	Error        string             `json:"error,omitempty"`
	Items        int                `json:"items,omitempty"`
	Concurrency  int                `json:"concurrency,omitempty"`
	Seconds      float64            `json:"seconds,omitempty"`
	ItemsPerS    float64            `json:"items_per_s,omitempty"`
	MiBPerS      float64            `json:"mib_per_s,omitempty"`
	P50Ms        float64            `json:"p50_ms,omitempty"`
	P99Ms        float64            `json:"p99_ms,omitempty"`
	ClientCPUSec float64            `json:"client_cpu_s,omitempty"`
	Detail       map[string]float64 `json:"detail,omitempty"`
}

// load describes a timed section.
type load struct {
	calls, concurrency int
	items              int
	bytes              int64
}

// measure runs call(0) to call(l.calls-1) and stops at the first error.
func measure(ctx context.Context, l load, call func(context.Context, int) error) (result, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	latencies := make([]time.Duration, l.calls)
	var next atomic.Int64
	var wg sync.WaitGroup

	runtime.GC() // Keep the garbage of set-up out of the timed section.
	cpu, start := cpuTime(), time.Now()
	for range l.concurrency {
		wg.Go(func() {
			for ctx.Err() == nil {
				i := int(next.Add(1)) - 1
				if i >= l.calls {
					return
				}
				began := time.Now()
				if err := call(ctx, i); err != nil {
					cancel(err)
				}
				latencies[i] = time.Since(began)
			}
		})
	}
	wg.Wait()
	seconds := time.Since(start).Seconds()
	if err := context.Cause(ctx); err != nil {
		return result{}, err
	}
	return result{
		Items:        l.items,
		Concurrency:  l.concurrency,
		Seconds:      round(seconds),
		ItemsPerS:    round(float64(l.items) / seconds),
		MiBPerS:      round(float64(l.bytes) / mib / seconds),
		P50Ms:        percentileMs(latencies, 0.50),
		P99Ms:        percentileMs(latencies, 0.99),
		ClientCPUSec: round((cpuTime() - cpu).Seconds()),
	}, nil
}

// percentileMs returns the nearest-rank percentile of a non-empty sample.
func percentileMs(sample []time.Duration, p float64) float64 {
	sorted := slices.Sorted(slices.Values(sample))
	rank := int(math.Ceil(p * float64(len(sorted))))
	return round(sorted[rank-1].Seconds() * 1000)
}

func round(x float64) float64 { return math.Round(x*1000) / 1000 }
