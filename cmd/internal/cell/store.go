package cell

import (
	"bytes"
	"context"
	"os"

	"github.com/ciresk/ciresk/cas"
	"github.com/ciresk/ciresk/cas/upstream"
	"github.com/ciresk/ciresk/frontend/api"
	"github.com/ciresk/ciresk/frontend/auth"
	"github.com/ciresk/ciresk/frontend/httpapi"
	"github.com/ciresk/ciresk/frontend/route"
)

type storageConfig struct {
	Connection connection `yaml:",inline"`
	SecretFile string     `yaml:"secret_file"`
}

// shareStorage puts the upstream cache, if there is one, behind the store.
func (c *cell) shareStorage() error {
	settings := c.config.Upstream.Storage
	if settings == nil {
		return nil
	}
	if settings.SecretFile == "" {
		return api.Errorf(api.CodeUsage, "upstream.storage needs a secret_file that the sharing cells have in common; `openssl rand -hex 32` makes its content")
	}
	secret, err := os.ReadFile(c.config.path(settings.SecretFile))
	if err != nil {
		return api.Errorf(api.CodeUsage, "upstream.storage.secret_file: %v", err)
	}
	remote, err := c.dial("upstream.storage", settings.Connection)
	if err != nil {
		return err
	}
	shared, err := upstream.New(c.store, remote, upstream.Options{Secret: bytes.TrimSpace(bytes.TrimPrefix(secret, []byte("\ufeff"))), Log: c.log})
	if err != nil {
		return api.Errorf(api.CodeUsage, "upstream.storage.secret_file: %v", err)
	}
	c.storage = shared
	return nil
}

func (c *cell) mountStore() {
	httpapi.Handle(c.api, route.Verify, func(ctx context.Context, _ api.None) (api.Reply[api.StoreReport], error) {
		found, err := c.store.Verify(ctx)
		return c.storeReport(api.StoreReport{Damaged: found.Damaged}), err
	})
	httpapi.Handle(c.api, route.GC, func(ctx context.Context, _ api.None) (api.Reply[api.StoreReport], error) {
		freed, err := c.store.GC(ctx)
		return c.storeReport(api.StoreReport{FreedBytes: freed}), err
	})
	httpapi.Handle(c.api, route.DropResult, c.dropResult)
}

func (c *cell) storeReport(r api.StoreReport) api.Reply[api.StoreReport] {
	stats := c.store.Stats()
	r.Blobs, r.Results, r.Bytes, r.MaxBytes = stats.Blobs, stats.Results, stats.Bytes, stats.MaxBytes
	return api.Reply[api.StoreReport]{Data: r}
}

// dropResult reaches only the partition that the caller could overwrite anyway.
func (c *cell) dropResult(ctx context.Context, req api.DropResultRequest) (api.Reply[api.DroppedResult], error) {
	action, err := cas.ParseDigest(req.Action)
	if err != nil {
		return api.Reply[api.DroppedResult]{}, api.Errorf(api.CodeUsage, "%v", err)
	}
	caller := auth.CallerOf(api.PrincipalFrom(ctx))
	results := c.storage.Results(caller.Org, caller.Partitions[0])
	_, absent := results.Get(ctx, action)
	return api.Reply[api.DroppedResult]{Data: api.DroppedResult{Action: action.String(), Found: absent == nil}}, results.Drop(ctx, action)
}
