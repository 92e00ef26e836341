package auth

import (
	"crypto/rand"
	"fmt"
	"slices"
	"strings"
	"time"

	bolt "go.etcd.io/bbolt"

	"github.com/ciresk/ciresk/frontend/api"
)

// An Audience is the one place where a grant's tokens work.
type Audience string

// The audiences.
const (
	ForAPI     Audience = "api" // the HTTP API and REAPI
	ForMCP     Audience = "mcp"
	ForBrowser Audience = "browser"
	// KeysOnly is the audience of no grant.
	KeysOnly Audience = ""
)

// SignInLife is how long it takes at most for the key or the identity provider to be asked for again.
const SignInLife = 30 * 24 * time.Hour

// maxGrantsPerKey bounds what one key can make the cell store. The oldest grant makes way.
const maxGrantsPerKey = 200

// A Grant lets an OAuth client or a browser act for a key.
type Grant struct {
	ID       string      `json:"id"`
	KeyID    string      `json:"key_id"`
	Audience Audience    `json:"audience"`
	Scopes   []api.Scope `json:"scopes"`
	// Client identifies the OAuth client that alone may refresh it.
	Client    string    `json:"client,omitempty"`
	CreatedAt time.Time `json:"created_at"`
	ExpiresAt time.Time `json:"expires_at"`
	// Until ends the grants that are made from this one, so that a sign-in cannot renew itself.
	Until time.Time `json:"until,omitzero"`
	// Generation counts refreshes. Only the latest refresh token works.
	Generation int `json:"generation,omitempty"`
}

type grant struct {
	Grant
	life
	pass *Pass
}

type refreshClaim struct {
	Grant      string `json:"g"`
	Generation int    `json:"n"`
}

const (
	accessPrefix  = TokenPrefix + "at_"
	refreshPrefix = TokenPrefix + "rt_"

	accessSeal  Seal[string]       = "access token"
	refreshSeal Seal[refreshClaim] = "refresh token"
)

func (s *Store) rememberGrant(g Grant) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if old, ok := s.grants[g.ID]; ok {
		s.grants[g.ID] = &grant{Grant: g, life: old.life, pass: old.pass}
	} else if k, ok := s.keys[g.KeyID]; ok {
		l := newLife(k.alive)
		pass := newPass(k, Intersect(k.Scopes, g.Scopes), l.alive, earlier(k.ExpiresAt, g.ExpiresAt))
		pass.Principal.Until = g.Until
		s.grants[g.ID] = &grant{Grant: g, life: l, pass: pass}
	}
}

func (s *Store) saveGrant(g Grant) error {
	if err := s.db.Update(func(tx *bolt.Tx) error { return put(tx.Bucket(grantsBucket), g.ID, g) }); err != nil {
		return fmt.Errorf("save a sign-in: %w", err)
	}
	s.rememberGrant(g)
	return nil
}

func (s *Store) grant(id string) *grant {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.grants[id]
}

func (s *Store) grantsWhere(match func(*grant) bool) []*grant {
	s.mu.RLock()
	defer s.mu.RUnlock()
	var found []*grant
	for _, g := range s.grants {
		if match(g) {
			found = append(found, g)
		}
	}
	return found
}

func (s *Store) endGrants(match func(*grant) bool) error {
	ended := s.grantsWhere(match)
	if len(ended) == 0 {
		return nil
	}
	err := s.db.Update(func(tx *bolt.Tx) error {
		for _, g := range ended {
			if err := tx.Bucket(grantsBucket).Delete([]byte(g.ID)); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		return fmt.Errorf("end sign-ins: %w", err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, g := range ended {
		g.end(errRevoked)
		delete(s.grants, g.ID)
	}
	return nil
}

// Delegate records a grant of p's scopes that lasts for the given time, or until p's key or sign-in ends.
func (s *Store) Delegate(p api.Principal, audience Audience, client string, lasts time.Duration) (Grant, error) {
	s.writing.Lock()
	defer s.writing.Unlock()
	k := s.key(p.KeyID)
	if k == nil || !k.live() {
		return Grant{}, errRevoked
	}
	var oldest *grant
	if held := s.grantsWhere(func(g *grant) bool { return g.KeyID == k.ID && !passed(g.ExpiresAt) }); len(held) >= maxGrantsPerKey {
		oldest = slices.MinFunc(held, func(a, b *grant) int { return a.CreatedAt.Compare(b.CreatedAt) })
	}
	if err := s.endGrants(func(g *grant) bool { return g == oldest || passed(g.ExpiresAt) }); err != nil {
		return Grant{}, err
	}
	now := time.Now().UTC()
	until := earlier(p.Until, now.Add(SignInLife))
	g := Grant{
		ID: rand.Text(), KeyID: k.ID, Audience: audience, Scopes: Intersect(k.Scopes, p.Scopes), Client: client,
		CreatedAt: now, ExpiresAt: earlier(earlier(k.ExpiresAt, until), now.Add(lasts)), Until: until,
	}
	return g, s.saveGrant(g)
}

// AccessToken returns a token of g that works until expires, or until g ends.
func (s *Store) AccessToken(g Grant, expires time.Time) string {
	return accessPrefix + accessSeal.Sign(s, g.ID, expires)
}

// RefreshToken returns the token that [Store.Refresh] takes, once.
func (s *Store) RefreshToken(g Grant) string {
	return refreshPrefix + refreshSeal.Sign(s, refreshClaim{g.ID, g.Generation}, g.ExpiresAt)
}

func (s *Store) admitGrant(token string, audience Audience) (*Pass, error) {
	text, ok := strings.CutPrefix(token, accessPrefix)
	if !ok {
		return nil, errUnknown
	}
	id, ok := accessSeal.Verify(s, text)
	if !ok {
		return nil, errExpired
	}
	g := s.grant(id)
	switch {
	case g == nil:
		return nil, errRevoked
	case g.Audience != audience:
		return nil, errAudience
	}
	if err := g.pass.Err(); err != nil {
		return nil, err
	}
	return g.pass, nil
}

// Refresh spends a refresh token, if accept has no objection to its grant. One
// that was spent before has been copied, so the whole grant ends.
func (s *Store) Refresh(token string, accept func(Grant) error) (Grant, error) {
	s.writing.Lock()
	defer s.writing.Unlock()
	claim, ok := refreshSeal.Verify(s, strings.TrimPrefix(token, refreshPrefix))
	if !ok {
		return Grant{}, errExpired
	}
	g := s.grant(claim.Grant)
	if g == nil {
		return Grant{}, errRevoked
	}
	if err := g.pass.Err(); err != nil {
		return Grant{}, err
	}
	if claim.Generation != g.Generation {
		s.log.Warn("a refresh token was used twice; its sign-in is revoked", "key", g.KeyID)
		if err := s.endGrants(func(other *grant) bool { return other == g }); err != nil {
			return Grant{}, err
		}
		return Grant{}, errRevoked
	}
	if err := accept(g.Grant); err != nil {
		return Grant{}, err
	}
	next := g.Grant
	next.Generation++
	return next, s.saveGrant(next)
}

// EndGrant ends the grant that an access or a refresh token belongs to. Any other text is ignored.
func (s *Store) EndGrant(token string) error {
	id, ok := accessSeal.Verify(s, strings.TrimPrefix(token, accessPrefix))
	if !ok {
		claim, ok := refreshSeal.Verify(s, strings.TrimPrefix(token, refreshPrefix))
		if !ok {
			return nil
		}
		id = claim.Grant
	}
	s.writing.Lock()
	defer s.writing.Unlock()
	return s.endGrants(func(g *grant) bool { return g.ID == id })
}
