package oauth

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"net/http"
	"net/url"
	"sync"
	"time"

	"github.com/ciresk/ciresk/frontend/api"
	"github.com/ciresk/ciresk/frontend/auth"
)

const (
	codeLife   = 5 * time.Minute
	accessLife = time.Hour

	minVerifier, maxVerifier = 43, 128
)

// A code is what a person consented to.
type code struct {
	principal        api.Principal
	audience         auth.Audience
	client, redirect string
	challenge        [sha256.Size]byte

	mu       sync.Mutex
	replayed bool
	issued   string // a token of the grant that the first use made
}

func (s *server) token(w http.ResponseWriter, r *http.Request) {
	grant, err := s.grant(r)
	if err != nil {
		refuse(w, err)
		return
	}
	lasts := min(accessLife, time.Until(grant.ExpiresAt))
	reply(w, http.StatusOK, struct {
		Access    string `json:"access_token"`
		Type      string `json:"token_type"`
		ExpiresIn int    `json:"expires_in"`
		Refresh   string `json:"refresh_token"`
		Scope     string `json:"scope"`
	}{s.keys.AccessToken(grant, time.Now().Add(lasts)), "Bearer", int(lasts.Seconds()), s.keys.RefreshToken(grant), auth.JoinScopes(grant.Scopes, " ")})
}

func refuse(w http.ResponseWriter, err error) {
	if known, ok := errors.AsType[*failure](err); ok {
		reply(w, http.StatusBadRequest, known)
	} else if api.AsError(err).Code == api.CodeUnauthenticated {
		reply(w, http.StatusBadRequest, failure{"invalid_grant", err.Error()})
	} else {
		reply(w, http.StatusInternalServerError, failure{"server_error", err.Error()})
	}
}

func (s *server) grant(r *http.Request) (auth.Grant, error) {
	// Some libraries send even a public client's id as a user name.
	user, _, _ := r.BasicAuth()
	c, ok := clientSeal.Verify(s.keys, cmp.Or(r.PostFormValue("client_id"), user))
	if !ok {
		return auth.Grant{}, &failure{"invalid_client", "this cell did not issue that client_id; register again"}
	}
	switch r.PostFormValue("grant_type") {
	case "authorization_code":
		return s.redeem(r, c)
	case "refresh_token":
		return s.keys.Refresh(r.PostFormValue("refresh_token"), func(g auth.Grant) error {
			if g.Client != c.Nonce {
				return &failure{"invalid_grant", "the refresh token belongs to another client; sign in again"}
			}
			return s.checkResource(r, g.Audience)
		})
	}
	return auth.Grant{}, &failure{"unsupported_grant_type", "grant_type must be authorization_code or refresh_token"}
}

func (s *server) checkResource(r *http.Request, granted auth.Audience) error {
	for _, resource := range r.PostForm["resource"] {
		if asked, _ := s.audience(r, resource); asked != granted {
			return &failure{"invalid_target", "access was granted to another resource; sign in again for this one"}
		}
	}
	return nil
}

func (s *server) redeem(r *http.Request, by client) (auth.Grant, error) {
	spent := &failure{"invalid_grant", "the code is unknown, expired or used; sign in again"}
	c, first, ok := s.codes.Redeem(r.PostFormValue("code"))
	if !ok {
		return auth.Grant{}, spent
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.replayed = c.replayed || !first; c.replayed {
		return auth.Grant{}, cmp.Or[error](s.keys.EndGrant(c.issued), spent)
	}
	verifier := r.PostFormValue("code_verifier")
	redirect, err := url.Parse(cmp.Or(r.PostFormValue("redirect_uri"), c.redirect))
	if err != nil || redirect.String() != c.redirect || by.Nonce != c.client ||
		len(verifier) < minVerifier || len(verifier) > maxVerifier || sha256.Sum256([]byte(verifier)) != c.challenge {
		return auth.Grant{}, &failure{"invalid_grant", "client_id, redirect_uri or code_verifier is not that of the request; sign in again"}
	}
	if err := s.checkResource(r, c.audience); err != nil {
		return auth.Grant{}, err
	}
	grant, err := s.keys.Delegate(c.principal, c.audience, c.client, auth.SignInLife)
	c.issued = s.keys.RefreshToken(grant)
	return grant, err
}

// revoke needs no client: whoever holds a token may give it up (RFC 7009).
func (s *server) revoke(w http.ResponseWriter, r *http.Request) {
	if err := s.keys.EndGrant(r.PostFormValue("token")); err != nil {
		refuse(w, err)
	}
}
