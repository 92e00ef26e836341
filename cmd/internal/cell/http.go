package cell

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"time"

	"github.com/ciresk/ciresk/frontend/httpapi"
	"github.com/ciresk/ciresk/frontend/web"
)

// shutdownGrace is how long calls in flight get to finish.
const shutdownGrace = 5 * time.Second

func (c *cell) startHTTP() error {
	c.mux = http.NewServeMux()
	c.api = httpapi.New(c.mux, httpapi.Options{Jobs: c.jobs, Auth: c.keys, Storage: c.storage, Log: c.log, Observe: c.metrics.Request})
	c.mountOperations()
	c.mountStore()
	if err := c.mountAccess(); err != nil {
		return err
	}
	web.Mount(c.mux, c.sessions, c.jobs, c.log)

	secure, err := c.tlsConfig()
	if err != nil {
		return err
	}
	base, endCalls := context.WithCancel(context.Background())
	server := &http.Server{
		Handler: c.mux, TLSConfig: secure,
		BaseContext: func(net.Listener) context.Context { return base },
		ErrorLog:    slog.NewLogLogger(c.log.Handler(), slog.LevelDebug),
		// Waits and uploads are long by design, so only the headers have a deadline.
		ReadHeaderTimeout: 30 * time.Second, IdleTimeout: 2 * time.Minute, MaxHeaderBytes: 64 << 10,
	}
	go func() {
		serve := server.Serve
		if secure != nil {
			serve = func(l net.Listener) error { return server.ServeTLS(l, "", "") }
		}
		c.failed <- fmt.Errorf("serve HTTP: %w", serve(c.httpListener))
	}()
	c.onClose(func() error {
		// Waiting clients are cut off, and come back to the next cell.
		endCalls()
		ctx, cancel := context.WithTimeout(context.Background(), shutdownGrace)
		defer cancel()
		if err := server.Shutdown(ctx); !errors.Is(err, context.DeadlineExceeded) {
			return err
		}
		return server.Close()
	})
	return nil
}
