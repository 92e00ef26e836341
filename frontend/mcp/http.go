package mcp

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"net/http"
	"strings"
	"sync"
	"time"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/ciresk/ciresk/cas"
	"github.com/ciresk/ciresk/frontend/api"
	"github.com/ciresk/ciresk/frontend/auth"
	"github.com/ciresk/ciresk/frontend/route"
)

// HTTPOptions are what the tools stand on in a cell.
type HTTPOptions struct {
	Version string
	Jobs    Jobs
	Auth    *auth.Store
	Storage cas.Storage
	Site    route.Site
	Log     *slog.Logger
	// Observe hears of each call, as the route "mcp:TOOL".
	Observe func(route string, code api.Code, took time.Duration)
}

// maxRequestBytes is far more than any tool's arguments, and bounds a batch.
const maxRequestBytes = 256 << 10

// Mount serves the tools at [route.MCPPath]. It keeps no sessions, so a cell's restart loses nothing.
func Mount(mux *http.ServeMux, opts HTTPOptions) {
	server := sync.OnceValue(func() *sdk.Server {
		return NewServer(Options{Version: opts.Version, Finished: opts.record, Open: func(ctx context.Context) (Cell, error) {
			p := api.PrincipalFrom(ctx)
			return Cell{Jobs: opts.Jobs, Blobs: opts.Storage.Blobs(p.Org), Principal: p}, nil
		}})
	})
	tools := sdk.NewStreamableHTTPHandler(func(*http.Request) *sdk.Server { return server() }, &sdk.StreamableHTTPOptions{
		Stateless: true, MaxRequestBodyBytes: maxRequestBytes,
		// The SDK's check would also refuse a reverse proxy on the same machine. Site.Rebound takes its place.
		DisableLocalhostProtection: true,
	})
	mux.HandleFunc(route.MCPPath, func(w http.ResponseWriter, r *http.Request) {
		id := route.Begin(w, r)
		pass, err := opts.admit(r)
		if err != nil {
			opts.refuse(w, r, api.AsError(err))
			return
		}
		ctx, release := pass.Bind(context.WithValue(r.Context(), idKey{}, id))
		defer release()
		tools.ServeHTTP(w, r.WithContext(context.WithValue(ctx, requestKey{}, ctx)))
	})
}

func (o HTTPOptions) admit(r *http.Request) (*auth.Pass, error) {
	if o.Site.Rebound(r) {
		return nil, api.Errorf(api.CodeForbidden, route.ReboundAdvice)
	}
	if origin := r.Header.Get("Origin"); origin != "" && !strings.EqualFold(origin, o.Site.Origin(r)) {
		return nil, api.Errorf(api.CodeForbidden, "pages from %.200q may not call this cell; use an MCP client outside the browser", origin)
	}
	return o.Auth.AdmitFrom(r, auth.Bearer(r.Header.Get("Authorization")), auth.ForMCP)
}

func (o HTTPOptions) refuse(w http.ResponseWriter, r *http.Request, refusal *api.Error) {
	if refusal.Code == api.CodeUnauthenticated {
		challenge := fmt.Sprintf("Bearer resource_metadata=%q, scope=%q",
			o.Site.Origin(r)+route.ResourceMetadataPath+route.MCPPath, auth.JoinScopes(auth.JobScopes(), " "))
		if r.Header.Get("Authorization") != "" {
			challenge += `, error="invalid_token"`
		}
		w.Header().Set("WWW-Authenticate", challenge)
	}
	w.Header().Set("Content-Type", route.TypeJSON)
	w.WriteHeader(route.Status(refusal.Code))
	_ = json.NewEncoder(w).Encode(api.Envelope[*api.None]{SchemaVersion: api.SchemaVersion, Command: "mcp", RequestID: w.Header().Get(route.RequestIDHeader), Error: refusal})
}

func (o HTTPOptions) record(ctx context.Context, tool string, code api.Code, took time.Duration) {
	p := api.PrincipalFrom(ctx)
	o.Log.InfoContext(ctx, "request", "request_id", ctx.Value(idKey{}), "route", "mcp:"+tool, "took", took, "org", p.Org, "key", p.KeyID, "code", code)
	o.Observe("mcp:"+tool, code, took)
}

type (
	idKey      struct{}
	requestKey struct{}
)

// withinRequest ends a call when its HTTP request or its key does. The SDK hands a tool the request's values, but not its end.
func withinRequest(ctx context.Context) (_ context.Context, release func()) {
	request, ok := ctx.Value(requestKey{}).(context.Context)
	if !ok {
		return context.WithCancel(ctx)
	}
	ctx, cancel := context.WithCancelCause(ctx)
	unhook := context.AfterFunc(request, func() { cancel(context.Cause(request)) })
	return ctx, func() {
		unhook()
		cancel(nil)
	}
}
