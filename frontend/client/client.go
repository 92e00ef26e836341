// Package client calls a cell's HTTP API. It has the job service's methods, so
// a view works against either.
//
// Invariants: the token goes only to the cell's own address, never after a
// redirect, and never in the clear beyond loopback unless the caller allows it.
// A call that loses its connection is resent, for a bounded time, only if that
// is harmless. A stream that is cut is never taken for an answer. Every error is
// an [*api.Error], a [cas] error from [Client.Blobs], or the context's.
package client

import (
	"context"
	"net"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"time"

	"github.com/ciresk/ciresk/frontend/api"
	"github.com/ciresk/ciresk/frontend/route"
)

const (
	dialTimeout = 5 * time.Second
	// defaultPatience covers a cell's restart or upgrade.
	defaultPatience = time.Minute
)

// A Client is safe for concurrent use. Set its fields before the first call.
type Client struct {
	// AllowCleartext lets the token travel over plain HTTP beyond loopback.
	AllowCleartext bool
	// Revive, if set, is called when nothing accepts connections at the cell's
	// address. It brings the cell back and returns its URL, which may be a new one.
	Revive func(ctx context.Context) (url string, err error)
	// Refresh, if set, is called once when the cell refuses the token, and returns a new one.
	Refresh func(ctx context.Context, refused string) (token string, err error)
	// Patience bounds the time that a call spends reconnecting to a cell that was there a moment ago.
	Patience time.Duration
	// Transport carries the requests. Its TLS settings may be changed.
	Transport *http.Transport

	mu         sync.Mutex
	url, token string
	heard      time.Time
}

// New returns a client of the cell at url. It makes no connection yet.
func New(url, token string) *Client {
	return &Client{
		url:      strings.TrimRight(url, "/"),
		token:    strings.TrimSpace(token),
		Patience: defaultPatience,
		Transport: &http.Transport{
			Proxy:               http.ProxyFromEnvironment,
			DialContext:         (&net.Dialer{Timeout: dialTimeout}).DialContext,
			TLSHandshakeTimeout: 2 * dialTimeout,
			DisableCompression:  true,
			MaxIdleConnsPerHost: 16,
			IdleConnTimeout:     time.Minute,
			WriteBufferSize:     32 << 10,
		},
	}
}

// URL returns the cell's address, without a trailing slash.
func (c *Client) URL() string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.url
}

// Token returns the token in use.
func (c *Client) Token() string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.token
}

// Close releases idle connections.
func (c *Client) Close() { c.Transport.CloseIdleConnections() }

// CheckURL parses a cell's address, and refuses one to which a token must not be sent.
func CheckURL(address string, allowCleartext bool) (*url.URL, error) {
	u, err := url.Parse(address)
	if err != nil || u.Hostname() == "" || u.Scheme != "http" && u.Scheme != "https" || u.User != nil || u.RawQuery != "" || u.Fragment != "" {
		return nil, api.Errorf(api.CodeUsage, "the cell's address must look like https://HOST[:PORT]; correct CIRESK_CI_URL, or run `ciresk login URL`")
	}
	if u.Scheme == "http" && !allowCleartext && !route.IsLoopback(u.Hostname()) {
		return nil, api.Errorf(api.CodeUsage,
			"refusing to send a token to %s in the clear; use https, or set CIRESK_CI_INSECURE=1 if you trust the network", address)
	}
	return u, nil
}
