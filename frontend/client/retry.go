package client

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"strings"
	"time"

	"github.com/ciresk/ciresk/frontend/api"
)

const (
	firstPause   = 10 * time.Millisecond
	longestPause = time.Second
	// briefPatience is for a cell that is up and says that it cannot serve.
	briefPatience = 3 * time.Second
	// steady is how long an attempt must be served for its end to count as new trouble.
	steady = 5 * time.Second
	// maxDrops tells a cell that died before its first word from a server that hangs up on everyone.
	maxDrops = 3
)

// A lostError is a failure of the connection, as opposed to an answer.
type lostError struct{ cause error }

func (e *lostError) Error() string { return "the connection was lost: " + e.cause.Error() }

// unconnected reports whether nothing of the request left this machine.
func (e *lostError) unconnected() bool {
	op, ok := errors.AsType[*net.OpError](e.cause)
	_, distrusted := errors.AsType[*tls.CertificateVerificationError](e.cause)
	return distrusted || ok && (op.Op == "dial" || op.Op == "proxyconnect")
}

// dropped reports whether the other end took the connection and then went away.
func (e *lostError) dropped() bool {
	op, ok := errors.AsType[*net.OpError](e.cause)
	return ok && (op.Op == "read" || op.Op == "write" || op.Op == "readfrom") || errors.Is(e.cause, io.EOF) || errors.Is(e.cause, io.ErrUnexpectedEOF)
}

// persist sends k until read accepts a response, or trying again is pointless.
// Read owns the body, and returns a [*lostError] to have the call resent.
func (c *Client) persist(ctx context.Context, k *call, read func(io.ReadCloser) error) error {
	t := trouble{client: c, call: k}
	for pause := firstPause; ; pause = min(2*pause, longestPause) {
		k.attempts++
		began, token := time.Now(), c.Token()
		body, err := c.send(ctx, k, token)
		if err == nil {
			if err = read(body); err == nil {
				return nil
			}
		}
		if ctx.Err() != nil {
			return ctx.Err()
		}
		if t.since.IsZero() || c.lastHeard().After(began) && time.Since(began) > steady {
			t.since, pause = time.Now(), firstPause
		}
		if err := t.mend(ctx, err, token); err != nil {
			return err
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// trouble is what a call has been through.
type trouble struct {
	client *Client
	call   *call
	since  time.Time
	drops  int
	// wasThere is set once the cell is known to have been up a moment ago.
	wasThere, revived, refreshed bool
}

// mend returns nil if the call should be sent again.
func (t *trouble) mend(ctx context.Context, err error, token string) error {
	c := t.client
	if lost, ok := errors.AsType[*lostError](err); ok {
		return t.reconnect(ctx, lost)
	}
	if _, ok := errors.AsType[strangerError](err); ok {
		return err
	}
	switch code := api.AsError(err).Code; {
	case code == api.CodeUnauthenticated && c.Refresh != nil && !t.refreshed:
		t.refreshed = true
		return c.replace(&c.token, func() (string, error) { return c.Refresh(ctx, token) })
	case (code == api.CodeUnavailable && !t.call.once || code == api.CodeRateLimited) && time.Since(t.since) < min(briefPatience, c.Patience):
		return nil
	}
	return err
}

func (t *trouble) reconnect(ctx context.Context, lost *lostError) error {
	c := t.client
	if t.call.once && !lost.unconnected() {
		return api.Errorf(api.CodeUnavailable, "lost the connection to the cell at %s during %s: %v; try again", c.URL(), t.call.route.Name, lost.cause)
	}
	if lost.dropped() {
		t.drops++
	}
	t.wasThere = t.wasThere || time.Since(c.lastHeard()) < c.Patience
	canRevive := c.Revive != nil && lost.unconnected()
	hopeful := t.wasThere || t.drops > 0 && t.drops < maxDrops || canRevive && !t.revived
	if !hopeful || time.Since(t.since) > c.Patience {
		return c.unreachable(lost.cause)
	}
	if !canRevive {
		return nil
	}
	t.revived = true
	return c.replace(&c.url, func() (string, error) {
		url, err := c.Revive(ctx)
		return strings.TrimRight(url, "/"), err
	})
}

func (c *Client) replace(field *string, obtain func() (string, error)) error {
	value, err := obtain()
	if err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	*field = value
	return nil
}

func (c *Client) hear() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.heard = time.Now()
}

func (c *Client) lastHeard() time.Time {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.heard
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
