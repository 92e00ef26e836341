package e2e

import (
	"context"
	"os"
	"path/filepath"
	"testing"

	"github.com/ciresk/ciresk/frontend/api"
	"github.com/ciresk/ciresk/frontend/client"
	"github.com/ciresk/ciresk/frontend/localcell"
)

// A servedCell is `cell serve` in the foreground, as an operator runs it.
type servedCell struct {
	*process
	data, url, grpc string
	// token is the first administrator's.
	token string
}

// serve starts a cell with its own data directory and the given settings.
func (w *world) serve(config string, args ...string) *servedCell {
	w.t.Helper()
	return w.serveFrom(filepath.Join(scratchDir(w.t), "data"), config, args...)
}

// serveFrom is serve on a directory that an earlier cell may have used.
func (w *world) serveFrom(data, config string, args ...string) *servedCell {
	w.t.Helper()
	w.must(os.MkdirAll(data, 0o700))
	w.write(filepath.Join(data, "cell.yaml"), config)
	c := &servedCell{process: w.start(append([]string{"cell", "serve", "--data", data}, args...)...), data: data}
	c.await("the cell is ready")
	state, err := localcell.Status(data)
	w.must(err)
	c.url, c.grpc = state.URL, state.GRPC
	c.token, err = localcell.Token(data)
	w.must(err)
	return c
}

// using returns the same world with commands going to c, with token.
func (w *world) using(c *servedCell, token string) *world {
	return w.with("CIRESK_CI_URL="+c.url, "CIRESK_CI_TOKEN="+token)
}

// client calls the cell as its first administrator.
func (c *servedCell) client() *client.Client { return client.New(c.url, c.token) }

// awaitState returns once the job's first task is in state.
func (c *servedCell) awaitState(t *testing.T, job string, state api.State) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	reached := false
	_, err := c.client().Wait(ctx, api.JobRequest{JobID: job, Passive: true}, func(s api.Summary) {
		if s.Tasks[0].State == state {
			reached = true
			cancel()
		}
	})
	if !reached {
		t.Fatalf("job %s was never %s: %v", job, state, err)
	}
}
