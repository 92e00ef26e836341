package auth

import (
	"context"
	"crypto/sha256"
	"net"
	"net/http"
	"strings"
	"time"

	"golang.org/x/time/rate"

	"github.com/ciresk/ciresk/cas"
	"github.com/ciresk/ciresk/cas/recent"
	"github.com/ciresk/ciresk/frontend/api"
)

// A refusal is a constant error, so that no caller can change what the next one gets.
type refusal string

func (r refusal) Error() string { return string(r) }
func (r refusal) Unwrap() error { return &api.Error{Code: api.CodeUnauthenticated, Message: string(r)} }

const (
	errNoToken  refusal = "no token was sent; run `ciresk login`, set CIRESK_CI_TOKEN, or send the header `Authorization: Bearer TOKEN`"
	errUnknown  refusal = "this cell does not know the token; run `ciresk login`, or set CIRESK_CI_TOKEN to a key from `ciresk key create`"
	errRevoked  refusal = "the key or sign-in has been revoked; run `ciresk login`, or ask an administrator for a new key"
	errExpired  refusal = "the key or sign-in has expired; run `ciresk login`, or ask an administrator for a new key"
	errAudience refusal = "the token was issued for another endpoint; sign in to this one, or use a key"
)

// A Pass is what an accepted token allows.
type Pass struct {
	Principal api.Principal
	// Expires is zero for a pass that does not.
	Expires time.Time

	caller  cas.Caller
	alive   context.Context
	limiter *rate.Limiter
}

func newPass(k *key, scopes []api.Scope, alive context.Context, expires time.Time) *Pass {
	p := api.Principal{Org: k.Org, KeyID: k.ID, Name: k.Name, Tier: k.Tier, Scopes: scopes}
	return &Pass{Principal: p, Expires: expires, caller: CallerOf(p), alive: alive, limiter: k.limiter}
}

func passed(t time.Time) bool { return !t.IsZero() && !time.Now().Before(t) }

// earlier takes a zero time to mean never.
func earlier(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}

// Err says why the pass is no longer good, or returns nil.
func (p *Pass) Err() error {
	switch {
	case p.alive.Err() != nil:
		return errRevoked
	case passed(p.Expires):
		return errExpired
	}
	return nil
}

// Bind returns a context that carries the principal, and that ends when the pass does.
func (p *Pass) Bind(ctx context.Context) (_ context.Context, release func()) {
	ctx, cancel := context.WithCancelCause(api.WithPrincipal(ctx, p.Principal))
	unhook := context.AfterFunc(p.alive, func() { cancel(errRevoked) })
	var timer *time.Timer
	if !p.Expires.IsZero() {
		timer = time.AfterFunc(time.Until(p.Expires), func() { cancel(errExpired) })
	}
	return ctx, func() {
		unhook()
		if timer != nil {
			timer.Stop()
		}
		cancel(nil)
	}
}

// Admit accepts a key anywhere, and a grant's token only for its own audience.
func (s *Store) Admit(token string, audience Audience) (*Pass, error) {
	if token == "" {
		return nil, errNoToken
	}
	hash := sha256.Sum256([]byte(token))
	s.mu.RLock()
	k := s.byHash[hash]
	s.mu.RUnlock()
	if k == nil {
		return s.admitGrant(token, audience)
	}
	if err := k.pass.Err(); err != nil {
		return nil, err
	}
	return k.pass, nil
}

// AdmitFrom is Admit for a request that came over HTTP. It holds each key to
// its rate, and each address to a rate of failures. A good token always gets
// in, so that one bad client cannot lock out others behind the same proxy.
func (s *Store) AdmitFrom(r *http.Request, token string, audience Audience) (*Pass, error) {
	pass, err := s.Admit(token, audience)
	switch {
	case err != nil && token != "" && !s.failures.allow(r.RemoteAddr):
		return nil, api.Errorf(api.CodeRateLimited, "too many failed sign-ins from this address: %v", err)
	case err != nil:
		return nil, err
	case !pass.limiter.Allow():
		return nil, api.Errorf(api.CodeRateLimited, "key %q is over its limit of %d requests a second; slow down, or use a key for each client",
			pass.Principal.Name, s.rate)
	}
	return pass, nil
}

// Bearer returns the token in the value of an Authorization header.
func Bearer(authorization string) string {
	scheme, token, _ := strings.Cut(authorization, " ")
	if !strings.EqualFold(scheme, "bearer") {
		return ""
	}
	return strings.TrimSpace(token)
}

const (
	failuresPerSecond = 10
	failureBurst      = 200
	failingAddresses  = 10_000
)

type failures struct {
	byAddress *recent.Map[string, *rate.Limiter]
}

func newFailures() *failures {
	return &failures{byAddress: recent.New[string, *rate.Limiter](failingAddresses)}
}

func (f *failures) allow(remoteAddr string) bool {
	host, _, _ := net.SplitHostPort(remoteAddr)
	limiter, ok := f.byAddress.Get(host)
	if !ok {
		limiter = rate.NewLimiter(failuresPerSecond, failureBurst)
		f.byAddress.Put(host, limiter, 1)
	}
	return limiter.Allow()
}
