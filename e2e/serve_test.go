package e2e

import (
	"os"
	"path/filepath"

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
