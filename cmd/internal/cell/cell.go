package cell

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"path/filepath"
	"slices"

	"google.golang.org/grpc"

	"github.com/ciresk/ciresk/cas"
	"github.com/ciresk/ciresk/cas/records"
	"github.com/ciresk/ciresk/cas/store"
	"github.com/ciresk/ciresk/execution"
	"github.com/ciresk/ciresk/frontend/auth"
	"github.com/ciresk/ciresk/frontend/httpapi"
	"github.com/ciresk/ciresk/frontend/jobs"
	"github.com/ciresk/ciresk/frontend/localcell"
	"github.com/ciresk/ciresk/frontend/metrics"
	"github.com/ciresk/ciresk/frontend/session"
)

// The parts of a data directory.
const (
	storeDir      = "store"
	workerDir     = "worker"
	spoolDir      = "live-logs"
	recordsFile   = "records.db"
	masterKeyFile = "master.key"
	// recordsFormat covers every bucket of the records file.
	recordsFormat = 1
)

// A cell is its parts, each set by one step of [cell.serve].
type cell struct {
	config  *config
	data    string
	version string
	log     *slog.Logger

	claim                      *localcell.Claimed
	httpListener, grpcListener net.Listener
	// url is where people and agents reach the cell, and direct is its own listener.
	url, direct string

	store     *store.Store
	storage   cas.Storage
	db        *records.DB
	keys      *auth.Store
	scheduler *execution.Scheduler
	executor  jobs.Executor
	jobs      *jobs.Service
	metrics   *metrics.Metrics
	mux       *http.ServeMux
	api       *httpapi.Server
	sessions  *session.Sessions
	grpc      *grpc.Server

	closers []func() error
	// failed receives the error of a listener that stops by itself.
	failed chan error
}

func (c *cell) onClose(closer func() error) { c.closers = append(c.closers, closer) }

func always(closer func()) func() error {
	return func() error {
		closer()
		return nil
	}
}

// serve runs the cell until ctx ends.
func (c *cell) serve(ctx context.Context) (err error) {
	defer func() {
		for _, closer := range slices.Backward(c.closers) {
			err = errors.Join(err, closer())
		}
	}()
	c.failed = make(chan error, 2)
	for _, step := range []func() error{c.listen, c.openStorage, c.shareStorage, c.openRecords, c.startScheduler, c.useCluster, c.prepareGRPC, c.startJobs, c.startGRPC, c.startHTTP} {
		if err := step(); err != nil {
			return err
		}
	}
	if err := c.claim.Ready(c.direct, c.grpcListener.Addr().String()); err != nil {
		return err
	}
	c.log.Info("the cell is ready", "url", c.url, "grpc", c.grpcListener.Addr().String(), "data", c.data)
	select {
	case <-ctx.Done():
		c.log.Info("the cell is shutting down", "unfinished_jobs", c.jobs.Unfinished())
		return nil
	case err := <-c.failed:
		return err
	}
}

func (c *cell) openStorage() (err error) {
	if c.store, err = store.Open(filepath.Join(c.data, storeDir), store.Options{MaxBytes: int64(c.config.Storage.MaxSize), Log: c.log}); err != nil {
		return err
	}
	c.onClose(c.store.Close)
	c.storage = c.store
	return nil
}

func (c *cell) openRecords() (err error) {
	if c.db, err = records.Open(filepath.Join(c.data, recordsFile), recordsFormat); err != nil {
		return err
	}
	c.onClose(c.db.Close)
	c.keys, err = auth.Open(c.db, auth.Options{MasterKeyFile: filepath.Join(c.data, masterKeyFile), RequestsPerSecond: c.config.RequestsPerSecond, Log: c.log})
	if err != nil {
		return err
	}
	token, err := c.claim.AdminToken()
	if err != nil {
		return err
	}
	return c.keys.Bootstrap(token)
}

func (c *cell) startJobs() (err error) {
	c.metrics = c.newMetrics()
	fetcher, err := c.newFetcher()
	if err != nil {
		return err
	}
	c.jobs, err = jobs.New(jobs.Options{
		DB: c.db, Storage: c.storage, Executor: c.executor, SpoolDir: filepath.Join(c.data, spoolDir), URL: c.url,
		Retention: c.config.Retention, Audits: c.config.Audits, Finished: c.metrics.Job, Log: c.log,
		Policy: c.config.policy, Secret: c.keys.Secret, SignArtifact: httpapi.ArtifactSigner(c.keys, c.url),
		FetchRef: fetcher.Fetch,
	})
	if err == nil {
		c.onClose(always(c.jobs.Close))
	}
	return err
}
