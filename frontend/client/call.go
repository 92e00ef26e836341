package client

import (
	"bufio"
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"io"
	"net/http"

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
	// reported is set once the cell has reported progress.
	reported bool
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
	if len(data) > route.MaxJSONBytes {
		return nil, route.TooLarge()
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
				k.reported = true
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
