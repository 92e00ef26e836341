// Package httpapi serves the routes of package route.
//
// Invariants: a request is admitted and its scope checked before any of its
// body is read. Every answer that is not a download is an [api.Envelope] on one
// line. An answer that cannot be finished is cut off, never ended cleanly. A
// request's memory does not grow with the blobs that it moves.
package httpapi

import (
	"cmp"
	"context"
	"io"
	"log/slog"
	"net/http"
	"time"

	"github.com/ciresk/ciresk/cas"
	"github.com/ciresk/ciresk/frontend/api"
	"github.com/ciresk/ciresk/frontend/auth"
	"github.com/ciresk/ciresk/frontend/route"
)

// Options are what the routes stand on.
type Options struct {
	Jobs    Jobs
	Auth    *auth.Store
	Storage cas.Storage
	Log     *slog.Logger
	// Observe, if set, hears of each finished request. Its code is empty on success.
	Observe func(route string, code api.Code, took time.Duration)
}

// A Server has its routes on a mux.
type Server struct {
	Options
	mux *http.ServeMux
}

// New mounts the routes for jobs, blobs, keys and secrets. Others are added with [Handle].
func New(mux *http.ServeMux, opts Options) *Server {
	opts.Log = cmp.Or(opts.Log, slog.New(slog.DiscardHandler))
	s := &Server{Options: opts, mux: mux}
	s.mountJobs()
	s.mountBlobs()
	mount(s, route.Artifact, s.serveArtifact)

	Handle(s, route.WhoAmI, func(ctx context.Context, _ api.None) (api.Reply[api.Principal], error) {
		return api.Reply[api.Principal]{Data: api.PrincipalFrom(ctx)}, nil
	})
	Handle(s, route.CreateKey, s.Auth.CreateKey)
	Handle(s, route.ListKeys, s.Auth.ListKeys)
	Handle(s, route.RevokeKey, s.Auth.RevokeKey)
	Handle(s, route.SetSecret, s.Auth.SetSecret)
	Handle(s, route.ListSecrets, s.Auth.ListSecrets)
	Handle(s, route.DeleteSecret, s.Auth.DeleteSecret)

	mux.Handle("GET "+OpenAPIPath, s.handler(&route.Info{Name: "openapi", Public: true}, serveOpenAPI))
	mux.Handle(route.Prefix, s.handler(&route.Info{Name: "unknown", Public: true}, func(x *exchange) error {
		return api.Errorf(api.CodeNotFound, "no route %.20s %.200q; %s lists this cell's routes", x.r.Method, x.r.URL.Path, OpenAPIPath)
	}))
	return s
}

// Handle serves a route that takes and returns JSON. The caller is [api.PrincipalFrom] ctx, and has the route's scope.
func Handle[Req, Ans any](s *Server, r route.Route[Req, Ans], serve func(context.Context, Req) (api.Reply[Ans], error)) {
	mount(s, r, func(x *exchange, req Req) error {
		x.keepAlive()
		reply, err := serve(x.ctx, req)
		return respond(x, reply, err)
	})
}

// HandleDownload serves a route that answers with bytes. An error before the
// first of them is reported; after it, the connection is cut.
func HandleDownload[Req any](s *Server, r route.Route[Req, api.None], serve func(context.Context, Req, io.Writer) error) {
	mount(s, r, func(x *exchange, req Req) error {
		return x.download(func(w io.Writer) error { return serve(x.ctx, req, w) })
	})
}

func mount[Req, Ans any](s *Server, r route.Route[Req, Ans], serve func(*exchange, Req) error) {
	s.mux.Handle(r.Method+" "+route.Prefix+r.Path, s.handler(r.Info, func(x *exchange) error {
		var req Req
		if r.HasJSONBody() {
			if err := x.decode(&req); err != nil {
				return err
			}
		}
		if err := r.Bind(x.r, &req); err != nil {
			return err
		}
		return serve(x, req)
	}))
}
