package cell

import (
	"context"
	"fmt"
	"net"
	"os"
	"path/filepath"

	"github.com/ciresk/ciresk/frontend/api"
	"github.com/ciresk/ciresk/frontend/gitfetch"
	"github.com/ciresk/ciresk/worker/egress"
)

const fetchDir = "fetches"

// newFetcher clears away what a crash left of earlier fetches.
func (c *cell) newFetcher() (*gitfetch.Fetcher, error) {
	dir := filepath.Join(c.data, fetchDir)
	if err := os.RemoveAll(dir); err != nil {
		return nil, err
	}
	return gitfetch.New(gitfetch.Options{Dir: dir, Proxy: c.fetchProxy}), os.Mkdir(dir, 0o700)
}

// fetchProxy lets a fetch reach what a task of the caller's key could.
func (c *cell) fetchProxy(ctx context.Context) (url string, done func(), err error) {
	caller := api.PrincipalFrom(ctx)
	granted := c.config.policy(caller.Org).Egress(caller.Tier, "public")
	if granted == nil {
		return "", nil, api.Errorf(api.CodePolicy, "this key may reach no host, so the cell fetches no ref for it; sync the tree with the ciresk command instead")
	}
	rules := egress.Policy{Public: granted.GetPublic(), Hosts: granted.GetHosts()}
	if rules.AllowPrivate, err = egress.ParseRanges(granted.GetAllowPrivate()); err != nil {
		return "", nil, err
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return "", nil, fmt.Errorf("open a proxy for the fetch: %w", err)
	}
	return "http://" + listener.Addr().String(), egress.Serve(listener, &egress.Dialer{Policy: rules}).Close, nil
}
