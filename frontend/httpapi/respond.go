package httpapi

import (
	"bufio"
	"context"
	"encoding/json"
	"io"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/ciresk/ciresk/frontend/api"
	"github.com/ciresk/ciresk/frontend/route"
)

// keepAliveEvery is well under the time after which clients and proxies give up on a silent stream.
const keepAliveEvery = 10 * time.Second

func respond[Ans any](x *exchange, reply api.Reply[Ans], err error) error {
	if err != nil {
		return err
	}
	if reply.Budget == nil {
		reply.Budget = x.budget()
	}
	return x.envelope(http.StatusOK, api.Envelope[Ans]{SchemaVersion: api.SchemaVersion, Command: x.route.Name, RequestID: x.id, Reply: reply})
}

func (x *exchange) refuse(refusal *api.Error) {
	envelope := api.Envelope[*api.None]{SchemaVersion: api.SchemaVersion, Command: x.route.Name, RequestID: x.id, Error: refusal}
	if envelope.Budget = refusal.Budget; envelope.Budget == nil {
		envelope.Budget = x.budget()
	}
	x.mu.Lock()
	switch refusal.Code {
	case api.CodeUnauthenticated:
		x.w.Header().Set("WWW-Authenticate", "Bearer")
	case api.CodeRateLimited:
		x.w.Header().Set("Retry-After", "1")
	}
	x.mu.Unlock()
	_ = x.envelope(route.Status(refusal.Code), envelope) // No one is left to tell.
}

// budget is nil for a caller who may not read one.
func (x *exchange) budget() *api.Budget {
	if x.pass == nil || x.pass.Err() != nil {
		return nil
	}
	reply, err := x.server.Jobs.Budget(context.WithoutCancel(x.ctx), api.ActorFrom(x.ctx))
	if err != nil {
		return nil
	}
	return &reply.Data.Budget
}

func line(document any) ([]byte, error) {
	data, err := json.Marshal(document)
	return append(data, '\n'), err
}

func (x *exchange) envelope(status int, envelope any) error {
	data, err := line(envelope)
	if err != nil {
		return err
	}
	x.mu.Lock()
	defer x.mu.Unlock()
	x.finished = true
	if !x.streaming {
		x.w.Header().Set("Content-Type", route.TypeJSON)
		if x.acceptsZstd() && len(data) > 1<<10 {
			x.w.Header().Set("Content-Encoding", route.Zstd)
			x.w.WriteHeader(status)
			return compressed(x, func(w io.Writer) error {
				_, err := w.Write(data)
				return err
			})
		}
		x.w.Header().Set("Content-Length", strconv.Itoa(len(data)))
		x.w.WriteHeader(status)
	}
	_, err = x.Write(data)
	return err
}

// Write adds to the answer's body.
func (x *exchange) Write(p []byte) (int, error) {
	_ = x.control.SetWriteDeadline(time.Now().Add(route.Stall))
	return x.w.Write(p)
}

func (x *exchange) acceptsZstd() bool {
	return strings.Contains(x.r.Header.Get("Accept-Encoding"), route.Zstd)
}

func compressed(w io.Writer, write func(io.Writer) error) error {
	encoder, err := route.Compress(w)
	if err != nil {
		return err
	}
	if err := write(encoder); err != nil {
		return err
	}
	return encoder.Close()
}

func (x *exchange) acceptsStream() bool {
	return strings.Contains(x.r.Header.Get("Accept"), route.TypeStream)
}

// event sends a line of progress at once.
func event[T any](x *exchange, value T) error {
	data, err := line(route.Event[T]{Event: value})
	if err != nil {
		return err
	}
	x.mu.Lock()
	defer x.mu.Unlock()
	return x.stream(data)
}

func (x *exchange) stream(data []byte) error {
	if !x.streaming {
		x.streaming = true
		x.w.Header().Set("Content-Type", route.TypeStream)
		x.w.Header().Set("X-Accel-Buffering", "no")
	}
	if _, err := x.Write(data); err != nil {
		return err
	}
	// Over HTTP/2, a deadline that is left standing resets the stream.
	defer func() { _ = x.control.SetWriteDeadline(time.Time{}) }()
	return x.control.Flush()
}

// keepAlive turns a slow answer into a stream, for a client that takes one.
// The body must have been read, as HTTP/1 drops it once the answer starts.
func (x *exchange) keepAlive() {
	if !x.acceptsStream() {
		return
	}
	x.mu.Lock()
	defer x.mu.Unlock()
	x.ticker = time.AfterFunc(keepAliveEvery, func() {
		x.mu.Lock()
		defer x.mu.Unlock()
		if !x.finished && x.stream([]byte("\n")) == nil {
			x.ticker.Reset(keepAliveEvery)
		}
	})
}

// finish ensures that no keep-alive is written after the handler has returned.
func (x *exchange) finish() {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.finished = true
	if x.ticker != nil {
		x.ticker.Stop()
	}
}

// download sends what write produces as a file that no browser will show or run.
func (x *exchange) download(write func(io.Writer) error) error {
	out := bufio.NewWriterSize(downloadWriter{x}, 64<<10)
	var err error
	if x.acceptsZstd() {
		err = compressed(out, write)
	} else {
		err = write(out)
	}
	if err != nil {
		return err
	}
	if _, err := (downloadWriter{x}).Write(nil); err != nil {
		return err
	}
	return out.Flush()
}

func setDownloadHeaders(h http.Header, mediaType string) {
	h.Set("Content-Type", mediaType)
	h.Set("Content-Disposition", "attachment")
	h.Set("Content-Security-Policy", "default-src 'none'; sandbox")
	h.Set("Cross-Origin-Resource-Policy", "same-origin")
}

// A downloadWriter leaves the status open until there is something to send.
type downloadWriter struct{ x *exchange }

func (w downloadWriter) Write(p []byte) (int, error) {
	x := w.x
	if x.ctx.Err() != nil {
		return 0, context.Cause(x.ctx)
	}
	if !x.downloading {
		x.downloading = true
		setDownloadHeaders(x.w.Header(), x.route.Download)
		if x.acceptsZstd() {
			x.w.Header().Set("Content-Encoding", route.Zstd)
		}
	}
	return x.Write(p)
}
