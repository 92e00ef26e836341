package client

import (
	"context"
	"errors"
	"io"
	"net/http"
	"strings"
	"sync"
	"time"
	"unicode"

	"github.com/ciresk/ciresk/frontend/api"
	"github.com/ciresk/ciresk/frontend/route"
)

const (
	// silence is how long no byte may move. The cell sends a keep-alive well within it.
	silence = 30 * time.Second
	// compressFrom is the size under which a body fits in a packet anyway.
	compressFrom = 1200
)

var errSilent = errors.New("the cell has been silent for " + silence.String())

// send makes one attempt, and returns the body of a successful response.
func (c *Client) send(ctx context.Context, k *call, token string) (io.ReadCloser, error) {
	base, err := CheckURL(c.URL(), c.AllowCleartext)
	if err != nil {
		return nil, err
	}
	if strings.ContainsFunc(token, unicode.IsControl) {
		return nil, api.Errorf(api.CodeUnauthenticated, "the token holds a line break or a control character; set CIRESK_CI_TOKEN to the token alone")
	}
	ctx, cancel := context.WithCancelCause(ctx)
	x := &exchange{client: c, ctx: ctx, cancel: cancel, watchdog: time.AfterFunc(silence, func() { cancel(errSilent) })}
	request, err := x.request(k, base.String(), !route.IsLoopback(base.Hostname()))
	if err != nil {
		return nil, errors.Join(err, x.Close())
	}
	if token != "" {
		request.Header.Set("Authorization", "Bearer "+token)
	}

	// A transport, unlike an http.Client, knows nothing of redirects.
	response, err := c.Transport.RoundTrip(request) //nolint:bodyclose // The exchange closes it.
	if err != nil {
		defer x.Close()
		if source, ok := errors.AsType[sourceError](context.Cause(ctx)); ok {
			return nil, source.error
		}
		return nil, &lostError{x.explain(err)}
	}
	x.body, x.closers = response.Body, append(x.closers, response.Body)
	x.fromCell = response.Header.Get(route.RequestIDHeader) != ""
	if response.Header.Get("Content-Encoding") == route.Zstd {
		plain, err := route.Decompress(response.Body)
		if err != nil {
			return nil, errors.Join(err, x.Close())
		}
		x.body, x.closers = plain, append(x.closers, plain)
	}
	if response.StatusCode != http.StatusOK {
		defer x.Close()
		return nil, c.refusal(response, x)
	}
	if !x.fromCell {
		defer x.Close()
		return nil, c.notACell("something that is not an API answer")
	}
	return x, nil
}

// An exchange is one request and its response, whose body it reads.
type exchange struct {
	client   *Client
	ctx      context.Context
	cancel   context.CancelCauseFunc
	watchdog *time.Timer
	upload   *upload
	body     io.Reader
	fromCell bool
	closers  []io.Closer
	running  sync.WaitGroup
}

func (x *exchange) request(k *call, base string, compress bool) (*http.Request, error) {
	request, err := http.NewRequestWithContext(x.ctx, k.route.Method, base+k.target, nil)
	if err != nil {
		return nil, api.Errorf(api.CodeUsage, "%s: %v", k.route.Name, err)
	}
	request.Header.Set("User-Agent", "ciresk")
	request.Header.Set("Accept", route.TypeStream)
	request.Header.Set(route.RequestIDHeader, k.id)
	route.SetActor(request.Header, api.ActorFrom(x.ctx))
	if compress {
		request.Header.Set("Accept-Encoding", route.Zstd)
	}
	if k.body == nil {
		return request, nil
	}
	source, err := k.body()
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", k.mediaType)
	x.upload = &upload{exchange: x, source: source}
	switch {
	case compress && k.size >= compressFrom:
		request.Header.Set("Content-Encoding", route.Zstd)
		request.Body, request.ContentLength = x.compressed(), -1
	case k.size <= smallBody:
		// The transport sends a body that it knows to be in memory in one write with the headers.
		data, err := io.ReadAll(x.upload)
		if err != nil {
			return nil, err
		}
		request.Body, request.ContentLength = inMemory(data), int64(len(data))
	default:
		request.Body, request.ContentLength = io.NopCloser(x.upload), k.size
	}
	return request, nil
}

func (x *exchange) compressed() io.ReadCloser {
	r, w := io.Pipe()
	x.closers = append(x.closers, r)
	x.running.Go(func() {
		encoder, err := route.Compress(w)
		if err == nil {
			_, err = io.Copy(encoder, x.upload)
		}
		if err == nil {
			err = encoder.Close()
		}
		w.CloseWithError(err)
	})
	return r
}

// Read runs the watchdog only while it waits, since the caller may be slow to come back.
func (x *exchange) Read(p []byte) (int, error) {
	x.watchdog.Reset(silence)
	n, err := x.body.Read(p)
	x.watchdog.Stop()
	if n > 0 && x.fromCell {
		x.client.hear()
	}
	if err != nil && !errors.Is(err, io.EOF) {
		err = x.explain(err)
	}
	return n, err
}

func (x *exchange) explain(err error) error {
	if errors.Is(context.Cause(x.ctx), errSilent) {
		return errSilent
	}
	return err
}

func (x *exchange) Close() error {
	for _, closer := range x.closers {
		closer.Close()
	}
	x.cancel(nil)
	x.running.Wait()
	if x.upload != nil {
		x.upload.stop()
	}
	x.watchdog.Stop()
	return nil
}
