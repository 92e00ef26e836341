package cell

import (
	"bytes"
	"context"
	"errors"
	"io"
	"io/fs"
	"net/http"
	"os"
	"path"
	"path/filepath"

	"github.com/ciresk/ciresk/execution"
	"github.com/ciresk/ciresk/frontend/api"
	"github.com/ciresk/ciresk/frontend/backup"
	"github.com/ciresk/ciresk/frontend/httpapi"
	"github.com/ciresk/ciresk/frontend/localcell"
	"github.com/ciresk/ciresk/frontend/metrics"
	"github.com/ciresk/ciresk/frontend/route"
)

func (c *cell) newMetrics() *metrics.Metrics {
	return metrics.New(metrics.Sources{
		Store:      c.store.Stats,
		Fleet:      func() execution.Fleet { return c.executor.Fleet("") },
		Unfinished: func() int { return c.jobs.Unfinished() },
	})
}

// mountOperations serves what an operator's tools call.
func (c *cell) mountOperations() {
	httpapi.HandleDownload(c.api, route.Metrics, func(_ context.Context, _ api.None, w io.Writer) error { return c.metrics.Write(w) })
	httpapi.HandleDownload(c.api, route.Backup, func(ctx context.Context, _ api.None, w io.Writer) error {
		return backup.Write(w, func(a *backup.Archive) error { return c.archive(ctx, a) })
	})
	c.mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "ok\n") })
	c.mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		if !c.jobs.Ready() {
			http.Error(w, "the cell cannot record jobs; see its log", http.StatusServiceUnavailable)
			return
		}
		_, _ = io.WriteString(w, "ok\n")
	})
}

// archive takes the records before the store: a blob is stored before anything
// refers to it, so the later copy has all that the earlier one names.
func (c *cell) archive(ctx context.Context, a *backup.Archive) error {
	for _, name := range []string{masterKeyFile, localcell.TokenFile, configName} {
		data, err := os.ReadFile(filepath.Join(c.data, name))
		if err == nil {
			err = a.Add(name, int64(len(data)), bytes.NewReader(data))
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	if err := c.db.Backup(func(size int64, content io.WriterTo) error { return a.AddFrom(recordsFile, size, content) }); err != nil {
		return err
	}
	return c.store.Backup(ctx, func(name string, size int64, content io.Reader) error {
		return a.Add(path.Join(storeDir, name), size, content)
	})
}
