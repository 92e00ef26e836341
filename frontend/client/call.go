package client

import (
	"bufio"
	"bytes"
	"context"
	"crypto/rand"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"time"

	"github.com/ciresk/ciresk/frontend/api"
	"github.com/ciresk/ciresk/frontend/route"
)

// Call calls a route that takes and returns JSON.
func Call[Req, Ans any](ctx context.Context, c *Client, r route.Route[Req, Ans], req Req) (api.Reply[Ans], error) {
	k, err := newCall(r, req)
	if err != nil {
		return api.Reply[Ans]{}, err
	}
	return answer[Ans](ctx, c, k, nil)
}

// Download calls a route that answers with bytes. Reading fails if they are cut short.
func Download[Req any](ctx context.Context, c *Client, r route.Route[Req, api.None], req Req) (io.ReadCloser, error) {
	k, err := newCall(r, req)
	if err != nil {
		return nil, err
	}
	var body io.ReadCloser
	err = c.persist(ctx, k, func(response io.ReadCloser) error {
		body = response
		return nil
	})
	return body, err
}

// A call is a request that may be sent more than once.
type call struct {
	route      *route.Info
	id, target string
	mediaType  string
	size       int64
	// body starts the request's body anew. It is nil if there is none.
	body func() (io.Reader, error)
	// once is set when the request cannot be resent after any of it left.
	once bool

	attempts int
	// reported is set once the cell has reported progress, and progressed if it did in this attempt.
	reported, progressed bool
}

func newCall[Req, Ans any](r route.Route[Req, Ans], req Req) (*call, error) {
	target, err := r.Target(req)
	if err != nil {
		return nil, err
	}
	k := &call{route: r.Info, id: rand.Text(), target: target, once: r.Once}
	if r.HasJSONBody() {
		data, err := encode(req)
		if err != nil {
			return nil, err
		}
		k.mediaType, k.size = route.TypeJSON, int64(len(data))
		k.body = func() (io.Reader, error) { return bytes.NewReader(data), nil }
	}
	return k, nil
}

func encode(req any) ([]byte, error) {
	data, err := json.Marshal(req)
	if err != nil {
		return nil, api.Errorf(api.CodeUsage, "encode the request: %v", err)
	}
	return data, nil
}

// answer returns the envelope that ends the response, and hands onEvent each line of progress before it.
func answer[Ans any](ctx context.Context, c *Client, k *call, onEvent func(line []byte) error) (api.Reply[Ans], error) {
	var envelope api.Envelope[Ans]
	err := c.persist(ctx, k, func(body io.ReadCloser) error {
		defer body.Close()
		lines := bufio.NewReader(body)
		for {
			line, err := lines.ReadBytes('\n')
			switch {
			case err != nil:
				return &lostError{err}
			case len(line) == 1:
			case bytes.HasPrefix(line, []byte(`{"event":`)):
				k.reported, k.progressed = true, true
				if onEvent == nil {
					continue
				}
				if err := onEvent(line); err != nil {
					return err
				}
			default:
				// Reading to the end lets the connection be used again.
				_, _ = lines.Peek(1)
				return decode(c, line, &envelope)
			}
		}
	})
	if err != nil {
		return api.Reply[Ans]{}, err
	}
	return envelope.Reply, nil
}

// decode returns the envelope's own error, if it has one.
func decode[Ans any](c *Client, line []byte, envelope *api.Envelope[Ans]) error {
	*envelope = api.Envelope[Ans]{}
	err := json.Unmarshal(line, envelope)
	switch {
	case envelope.SchemaVersion > api.SchemaVersion:
		return api.Errorf(api.CodeUsage, "the cell at %s speaks version %d of the API, and this ciresk only %d; upgrade ciresk",
			c.URL(), envelope.SchemaVersion, api.SchemaVersion)
	case err != nil || envelope.SchemaVersion == 0:
		return c.notACell("something that is not an API answer")
	case envelope.Error != nil:
		envelope.Error.Budget = envelope.Budget
		return envelope.Error
	}
	return nil
}

// A strangerError is an answer that no cell would give, so asking again will not help.
type strangerError struct{ error }

func (e strangerError) Unwrap() error { return e.error }

func (c *Client) notACell(what string) error {
	return strangerError{api.Errorf(api.CodeUnavailable, "%s answered with %s; check that CIRESK_CI_URL names a Ciresk cell", c.URL(), what)}
}

// A lostError is a failure of the connection, as opposed to an answer.
type lostError struct{ cause error }

func (e *lostError) Error() string { return "the connection was lost: " + e.cause.Error() }

// unconnected reports whether nothing of the request left this machine.
func (e *lostError) unconnected() bool {
	op, ok := errors.AsType[*net.OpError](e.cause)
	return ok && (op.Op == "dial" || op.Op == "proxyconnect")
}

const (
	firstPause   = 10 * time.Millisecond
	longestPause = time.Second
	// briefPatience is for a cell that is up and says that it cannot serve.
	briefPatience = 3 * time.Second
)

// persist sends k until read accepts a response, or trying again is pointless.
// Read owns the body, and returns a [*lostError] to have the call resent.
func (c *Client) persist(ctx context.Context, k *call, read func(io.ReadCloser) error) error {
	var refreshed, revived bool
	var firstRefusal time.Time
	for pause := firstPause; ; pause = min(2*pause, longestPause) {
		k.attempts, k.progressed = k.attempts+1, false
		token := c.Token()
		body, err := c.send(ctx, k, token)
		if err == nil {
			if err = read(body); err == nil {
				return nil
			}
		}
		if ctx.Err() != nil {
			return ctx.Err()
		}

		lost, isLost := errors.AsType[*lostError](err)
		_, isStranger := errors.AsType[strangerError](err)
		switch code := api.AsError(err).Code; {
		case isLost:
			if k.once && !lost.unconnected() {
				return api.Errorf(api.CodeUnavailable, "lost the connection to the cell at %s during %s: %v; try again", c.URL(), k.route.Name, lost.cause)
			}
			canRevive := c.Revive != nil && lost.unconnected()
			if !c.heardLately() && (!canRevive || revived) {
				return c.unreachable(lost.cause)
			}
			if canRevive {
				revived = true
				if err := c.revive(ctx); err != nil {
					return err
				}
			}
		case code == api.CodeUnauthenticated && c.Refresh != nil && !refreshed:
			refreshed = true
			if err := c.refresh(ctx, token); err != nil {
				return err
			}
		case (code == api.CodeUnavailable || code == api.CodeRateLimited) && !k.once && !isStranger:
			if firstRefusal.IsZero() || k.progressed {
				firstRefusal = time.Now()
			}
			if time.Since(firstRefusal) > min(briefPatience, c.Patience) {
				return err
			}
		default:
			return err
		}

		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (c *Client) hear() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.heard = time.Now()
}

func (c *Client) heardLately() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return time.Since(c.heard) < c.Patience
}

func (c *Client) revive(ctx context.Context) error {
	url, err := c.Revive(ctx)
	if err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.url = strings.TrimRight(url, "/")
	return nil
}

func (c *Client) refresh(ctx context.Context, refused string) error {
	token, err := c.Refresh(ctx, refused)
	if err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.token = token
	return nil
}

func (c *Client) unreachable(cause error) error {
	fix := "check that it is running and that CIRESK_CI_URL is right; with that unset and after `ciresk logout`, a local cell is used"
	if _, ok := errors.AsType[*tls.CertificateVerificationError](cause); ok {
		fix = "install its certificate authority, or name that in SSL_CERT_FILE"
	} else if c.Revive != nil {
		fix = "run `ciresk ci doctor`"
	}
	return api.Errorf(api.CodeUnavailable, "cannot reach the cell at %s: %v; %s", c.URL(), cause, fix)
}

// refusal turns a response that is not a success into an error.
func (c *Client) refusal(response *http.Response, body io.Reader) error {
	status := response.StatusCode
	if status/100 == 3 {
		return strangerError{api.Errorf(api.CodeUnavailable,
			"%s redirects to %.200q, and a token never follows a redirect; set CIRESK_CI_URL to the cell's own address",
			c.URL(), response.Header.Get("Location"))}
	}
	if response.Header.Get("Content-Type") == route.TypeJSON {
		line, err := io.ReadAll(io.LimitReader(body, route.MaxJSONBytes))
		if err != nil {
			return &lostError{err}
		}
		if err := decode(c, line, &api.Envelope[json.RawMessage]{}); err != nil {
			return err
		}
	}
	if status == http.StatusBadGateway || status == http.StatusServiceUnavailable || status == http.StatusGatewayTimeout {
		return &lostError{fmt.Errorf("a proxy answered with status %d", status)}
	}
	return c.notACell(fmt.Sprintf("status %d", status))
}
