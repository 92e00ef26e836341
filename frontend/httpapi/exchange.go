package httpapi

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"sync"
	"time"

	"github.com/ciresk/ciresk/cas"
	"github.com/ciresk/ciresk/frontend/api"
	"github.com/ciresk/ciresk/frontend/auth"
	"github.com/ciresk/ciresk/frontend/route"
)

// An exchange is one request and its answer.
type exchange struct {
	server *Server
	route  *route.Info
	id     string
	ctx    context.Context
	r      *http.Request
	body   io.Reader
	pass   *auth.Pass
	job    string // for the log

	// mu orders the handler's writes and the keep-alives.
	mu      sync.Mutex
	w       http.ResponseWriter
	control *http.ResponseController
	ticker  *time.Timer
	// streaming and downloading each mean that the status has been sent.
	streaming, downloading, finished bool
}

func (s *Server) handler(info *route.Info, serve func(*exchange) error) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		start := time.Now()
		x := &exchange{server: s, route: info, id: route.Begin(w, r), r: r, w: w, control: http.NewResponseController(w)}
		x.ctx = api.WithActor(r.Context(), route.Actor(r.Header))
		defer x.finish()

		err := x.run(serve)
		var refusal *api.Error
		if err != nil {
			refusal = x.explain(err)
		}
		// When the cell is stopping, a cut connection is what makes a client wait for the next one.
		cut := err != nil && (x.downloading || r.Context().Err() != nil)
		if err != nil && !cut {
			x.refuse(refusal)
		}
		x.record(refusal, time.Since(start))
		if cut {
			panic(http.ErrAbortHandler)
		}
	})
}

func (x *exchange) run(serve func(*exchange) error) (err error) {
	if !x.route.Public {
		if x.pass, err = x.server.Auth.AdmitFrom(x.r, auth.Bearer(x.r.Header.Get("Authorization")), auth.ForAPI); err != nil {
			return err
		}
		var release func()
		x.ctx, release = x.pass.Bind(x.ctx)
		defer release()
		if x.route.Scope != "" {
			if err := x.pass.Principal.Require(x.route.Scope); err != nil {
				return err
			}
		}
	}
	body, err := x.openBody()
	if err != nil {
		return err
	}
	defer body.Close()
	x.body = body
	return serve(x)
}

func (x *exchange) explain(err error) *api.Error {
	if x.pass != nil && x.pass.Err() != nil {
		return api.AsError(x.pass.Err())
	}
	if known, ok := errors.AsType[*api.Error](err); ok {
		return known
	}
	if missing, ok := errors.AsType[*cas.MissingError](err); ok {
		return &api.Error{Code: api.CodeMissingBlobs, Message: missing.Error() + "; upload again, or run the job again", Missing: missing.Digests}
	}
	switch {
	case errors.Is(err, cas.ErrNotFound):
		return api.Errorf(api.CodeNotFound, "%v", err)
	case errors.Is(err, cas.ErrInvalid):
		return api.Errorf(api.CodeInvalidBlob, "%v", err)
	case errors.Is(err, cas.ErrFull):
		return api.Errorf(api.CodeInternal, "%v; the cell's operator must free disk space or raise the store's limit", err)
	case x.r.Context().Err() != nil:
		return api.Errorf(api.CodeCancelled, "the caller left or the cell is stopping")
	}
	return api.Errorf(api.CodeInternal, "%v; the cell's log has this as request %s", err, x.id)
}

func (x *exchange) record(refusal *api.Error, took time.Duration) {
	level, code := slog.LevelInfo, api.Code("")
	attrs := []slog.Attr{slog.String("request_id", x.id), slog.String("route", x.route.Name), slog.Duration("took", took)}
	if x.pass != nil {
		attrs = append(attrs, slog.String("org", x.pass.Principal.Org), slog.String("key", x.pass.Principal.KeyID))
	} else {
		attrs = append(attrs, slog.String("from", x.r.RemoteAddr))
	}
	if x.job != "" {
		attrs = append(attrs, slog.String("job", x.job))
	}
	if refusal != nil {
		code = refusal.Code
		attrs = append(attrs, slog.String("code", string(code)), slog.String("error", refusal.Message))
	}
	switch {
	case code == api.CodeInternal:
		level = slog.LevelError
	case code == api.CodeRateLimited || x.pass == nil && code != "" && x.r.Header.Get("Authorization") == "":
		// Anyone can make these, at any rate, so they must not fill the disk.
		level = slog.LevelDebug
	}
	x.server.Log.LogAttrs(x.ctx, level, "request", attrs...)
	if x.server.Observe != nil {
		x.server.Observe(x.route.Name, code, took)
	}
}
