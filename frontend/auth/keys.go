package auth

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	bolt "go.etcd.io/bbolt"
	"golang.org/x/time/rate"

	"github.com/ciresk/ciresk/frontend/api"
)

// TokenPrefix starts every token that a cell makes, so that scanners can spot one.
const TokenPrefix = "ciresk_"

const (
	adminKeyID     = "admin"
	minAdminToken  = 20
	maxNameBytes   = 128
	maxOrgBytes    = 63
	maxKeysPerOrg  = 10_000
	maxLifeSeconds = 100 * 366 * 24 * 60 * 60
	// keepEndedKeys is how long a revoked or expired key stays in the list.
	keepEndedKeys = 30 * 24 * time.Hour
)

type keyRecord struct {
	api.Key
	// Hash is that of the token. A plain hash will do, as a token is too random to guess.
	Hash []byte `json:"hash,omitempty"`
	// Subject is set instead for a person whom an identity provider vouches for.
	Subject string `json:"subject,omitempty"`
}

// endedAt is zero for a key that has no end.
func (r keyRecord) endedAt() time.Time { return earlier(r.RevokedAt, r.ExpiresAt) }

func (r keyRecord) live() bool { return !passed(r.endedAt()) }

// A key is never changed, only replaced.
type key struct {
	keyRecord
	life
	pass    *Pass
	limiter *rate.Limiter
}

func (s *Store) rememberKey(r keyRecord) {
	k := &key{keyRecord: r, life: newLife(context.Background()), limiter: s.newLimiter()}
	k.pass = newPass(k, r.Scopes, k.alive, r.ExpiresAt)
	if !r.RevokedAt.IsZero() {
		k.end(errRevoked)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.forgetKey(r.ID)
	s.keys[r.ID] = k
	if len(r.Hash) == sha256.Size {
		s.byHash[[sha256.Size]byte(r.Hash)] = k
	}
}

func (s *Store) forgetKey(id string) {
	old, ok := s.keys[id]
	if !ok {
		return
	}
	old.end(errRevoked)
	delete(s.keys, id)
	if len(old.Hash) == sha256.Size {
		delete(s.byHash, [sha256.Size]byte(old.Hash))
	}
}

// saveKey ends the grants of the key that r replaces, and forgets keys that ended long ago.
func (s *Store) saveKey(r keyRecord) error {
	stale := s.keysWhere(func(k *key) bool { return k.ID != r.ID && !k.live() && time.Since(k.endedAt()) > keepEndedKeys })
	if err := s.endGrants(func(g *grant) bool { return g.KeyID == r.ID }); err != nil {
		return err
	}
	err := s.db.Update(func(tx *bolt.Tx) error {
		for _, k := range stale {
			if err := tx.Bucket(keysBucket).Delete([]byte(k.ID)); err != nil {
				return err
			}
		}
		return put(tx.Bucket(keysBucket), r.ID, r)
	})
	if err != nil {
		return fmt.Errorf("save key %s: %w", r.ID, err)
	}
	s.rememberKey(r)
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, k := range stale {
		s.forgetKey(k.ID)
	}
	return nil
}

func (s *Store) key(id string) *key {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.keys[id]
}

func (s *Store) keysWhere(match func(*key) bool) []*key {
	s.mu.RLock()
	defer s.mu.RUnlock()
	var found []*key
	for _, k := range s.keys {
		if match(k) {
			found = append(found, k)
		}
	}
	return found
}

// Bootstrap makes token the cell's admin token, with every scope in
// [DefaultOrg]. The one before it stops working.
func (s *Store) Bootstrap(token string) error {
	if len(token) < minAdminToken {
		return fmt.Errorf("the admin token has fewer than %d characters; delete its file to have a new one made", minAdminToken)
	}
	s.writing.Lock()
	defer s.writing.Unlock()
	hash := sha256.Sum256([]byte(token))
	if k := s.key(adminKeyID); k != nil && bytes.Equal(k.Hash, hash[:]) && slices.Equal(k.Scopes, AllScopes()) {
		return nil
	}
	return s.saveKey(keyRecord{Hash: hash[:], Key: api.Key{
		ID: adminKeyID, Name: adminKeyID, Org: DefaultOrg, Tier: api.Trusted, Scopes: AllScopes(), CreatedAt: time.Now().UTC(),
	}})
}

// CreateKey makes a key that has no scope, trust or time that the caller's lacks.
func (s *Store) CreateKey(ctx context.Context, req api.CreateKeyRequest) (api.Reply[api.NewKey], error) {
	s.writing.Lock()
	defer s.writing.Unlock()
	p := api.PrincipalFrom(ctx)
	made, err := s.planKey(p, req)
	if err != nil {
		return api.Reply[api.NewKey]{}, err
	}
	token := TokenPrefix + rand.Text() + rand.Text()
	hash := sha256.Sum256([]byte(token))
	if err := s.saveKey(keyRecord{Key: made, Hash: hash[:]}); err != nil {
		return api.Reply[api.NewKey]{}, err
	}
	s.log.InfoContext(ctx, "key created", "id", made.ID, "name", made.Name, "org", made.Org, "scopes", made.Scopes, "by", p.KeyID)
	return api.Reply[api.NewKey]{Data: api.NewKey{Key: made, Token: token}, Next: "ciresk key list"}, nil
}

func (s *Store) planKey(p api.Principal, req api.CreateKeyRequest) (api.Key, error) {
	org, err := administered(p, req.Org)
	if err != nil {
		return api.Key{}, err
	}
	if err := checkName(req.Name); err != nil {
		return api.Key{}, err
	}
	made := api.Key{ID: newKeyID(), Name: req.Name, Org: org, Tier: p.Tier, Scopes: req.Scopes, CreatedAt: time.Now().UTC()}
	if req.Untrusted {
		made.Tier = api.Untrusted
	}
	if req.Shared {
		if err := p.Require(api.ScopeOperator); err != nil {
			return api.Key{}, err
		}
		if req.Org != "" || slices.ContainsFunc(req.Scopes, func(s api.Scope) bool { return s != api.ScopeWorker }) {
			return api.Key{}, api.Errorf(api.CodeUsage, "a key of the shared pool has no organization and only the scope worker; leave out --org and --scopes")
		}
		made.Org, made.Scopes = "", []api.Scope{api.ScopeWorker}
	}
	if len(made.Scopes) == 0 {
		made.Scopes = DefaultScopes()
	}
	if err := CheckScopes(made.Scopes, made.Tier); err != nil {
		return api.Key{}, err
	}
	made.Scopes = Intersect(AllScopes(), made.Scopes)
	for _, scope := range made.Scopes {
		if !slices.Contains(p.Scopes, scope) {
			return api.Key{}, api.Errorf(api.CodeForbidden, "key %q cannot give the scope %s, which it lacks; choose --scopes among: %s",
				p.Name, scope, JoinScopes(p.Scopes, ","))
		}
	}
	if made.ExpiresAt, err = s.expiry(p, made.CreatedAt, req.ExpiresInS); err != nil {
		return api.Key{}, err
	}
	if len(s.keysWhere(func(k *key) bool { return k.Org == made.Org && k.live() })) >= maxKeysPerOrg {
		return api.Key{}, api.Errorf(api.CodeLimitExceeded, "the organization has %d keys, which is the limit; revoke some with `ciresk key revoke`", maxKeysPerOrg)
	}
	return made, nil
}

func newKeyID() string { return "key-" + strings.ToLower(rand.Text()[:12]) }

func (s *Store) expiry(p api.Principal, now time.Time, seconds int64) (time.Time, error) {
	maker := s.key(p.KeyID)
	switch {
	case maker == nil || !maker.live():
		return time.Time{}, errRevoked
	case seconds == 0:
		return maker.ExpiresAt, nil
	case seconds < 0 || seconds > maxLifeSeconds:
		return time.Time{}, api.Errorf(api.CodeUsage, "a key lasts from 1 second to 100 years; give a time such as --expires 30d")
	}
	expires := now.Add(time.Duration(seconds) * time.Second)
	if !maker.ExpiresAt.IsZero() && expires.After(maker.ExpiresAt) {
		return time.Time{}, api.Errorf(api.CodeForbidden, "key %q expires at %s and cannot make one that lasts longer; shorten or leave out --expires",
			p.Name, maker.ExpiresAt.Format(time.RFC3339))
	}
	return expires, nil
}

func checkName(name string) error {
	if strings.TrimSpace(name) == "" || len(name) > maxNameBytes || !utf8.ValidString(name) ||
		strings.ContainsFunc(name, func(r rune) bool { return !unicode.IsPrint(r) }) {
		return api.Errorf(api.CodeUsage, "a key needs a name of 1 to %d printable bytes, such as --name laptop", maxNameBytes)
	}
	return nil
}

// CheckOrg refuses a name that would not be safe in a path, a label or a URL.
func CheckOrg(org string) error {
	if org == "" || len(org) > maxOrgBytes || org[0] == '-' || strings.Trim(org, "abcdefghijklmnopqrstuvwxyz0123456789-_") != "" {
		return api.Errorf(api.CodeUsage, "organization %.80q: use 1 to %d lower-case letters, digits, hyphens and underscores", org, maxOrgBytes)
	}
	return nil
}

// administered returns the organization that a call of p's is about.
func administered(p api.Principal, named string) (string, error) {
	if err := p.Require(api.ScopeAdmin); err != nil {
		return "", err
	}
	if named == "" || named == p.Org {
		return p.Org, nil
	}
	if err := p.Require(api.ScopeOperator); err != nil {
		return "", err
	}
	return named, CheckOrg(named)
}

func isOperator(p api.Principal) bool { return slices.Contains(p.Scopes, api.ScopeOperator) }

// ListKeys lists an organization's keys. An operator who names none gets the whole cell's.
func (s *Store) ListKeys(ctx context.Context, req api.OrgRequest) (api.Reply[api.KeyList], error) {
	p := api.PrincipalFrom(ctx)
	org, err := administered(p, req.Org)
	if err != nil {
		return api.Reply[api.KeyList]{}, err
	}
	list := api.KeyList{Keys: []api.Key{}}
	for _, k := range s.keysWhere(func(k *key) bool { return k.Org == org || req.Org == "" && isOperator(p) }) {
		list.Keys = append(list.Keys, k.Key)
	}
	slices.SortFunc(list.Keys, func(a, b api.Key) int { return cmp.Or(a.CreatedAt.Compare(b.CreatedAt), cmp.Compare(a.ID, b.ID)) })
	return api.Reply[api.KeyList]{Data: list}, nil
}

// RevokeKey ends a key, its grants and its open calls. Keys that it made stay.
func (s *Store) RevokeKey(ctx context.Context, req api.KeyRequest) (api.Reply[api.Key], error) {
	s.writing.Lock()
	defer s.writing.Unlock()
	p := api.PrincipalFrom(ctx)
	k, err := s.revocable(p, req.Key)
	if err != nil {
		return api.Reply[api.Key]{}, err
	}
	record := k.keyRecord
	if record.RevokedAt.IsZero() {
		record.RevokedAt = time.Now().UTC()
		if err := s.saveKey(record); err != nil {
			return api.Reply[api.Key]{}, err
		}
		s.log.InfoContext(ctx, "key revoked", "id", k.ID, "name", k.Name, "org", k.Org, "by", p.KeyID)
	}
	return api.Reply[api.Key]{Data: record.Key, Next: "ciresk key list"}, nil
}

func (s *Store) revocable(p api.Principal, idOrName string) (*key, error) {
	if err := p.Require(api.ScopeAdmin); err != nil {
		return nil, err
	}
	visible := func(k *key) bool { return k.Org == p.Org || isOperator(p) }
	found := s.keysWhere(func(k *key) bool { return visible(k) && k.ID == idOrName })
	if len(found) == 0 {
		found = s.keysWhere(func(k *key) bool { return visible(k) && k.Name == idOrName && k.live() })
	}
	switch {
	case len(found) == 0:
		return nil, api.Errorf(api.CodeNotFound, "no key %.80q; `ciresk key list` shows the ids", idOrName)
	case len(found) > 1:
		return nil, api.Errorf(api.CodeUsage, "%d keys are named %q; give an id from `ciresk key list`", len(found), idOrName)
	case slices.Contains(found[0].Scopes, api.ScopeOperator) && !isOperator(p):
		return nil, p.Require(api.ScopeOperator)
	case found[0].ID == adminKeyID:
		return nil, api.Errorf(api.CodeUsage, "the cell's admin token cannot be revoked; to replace it, delete its file in the data directory and restart the cell")
	}
	return found[0], nil
}

// A Person is someone whom an identity provider vouches for, with what the operator lets them do.
type Person struct {
	// Subject is unique and never reassigned, unlike Name.
	Subject, Name, Org string
	Tier               api.Tier
	Scopes             []api.Scope
}

// Enroll returns the key, without a token, that stands for a person. It keeps
// its id between sign-ins, so that a new sign-in does not reset any cap.
func (s *Store) Enroll(person Person) (api.Principal, error) {
	s.writing.Lock()
	defer s.writing.Unlock()
	if checkName(person.Name) != nil {
		person.Name = "person"
	}
	record := keyRecord{Subject: person.Subject, Key: api.Key{
		ID: newKeyID(), Name: person.Name, Org: person.Org, Tier: person.Tier, Scopes: Intersect(AllScopes(), person.Scopes), CreatedAt: time.Now().UTC(),
	}}
	for _, k := range s.keysWhere(func(k *key) bool { return k.Subject == person.Subject && k.live() }) {
		if k.Name == record.Name && k.Org == record.Org && k.Tier == record.Tier && slices.Equal(k.Scopes, record.Scopes) {
			return k.pass.Principal, nil
		}
		record.ID, record.CreatedAt = k.ID, k.CreatedAt
	}
	if err := s.saveKey(record); err != nil {
		return api.Principal{}, err
	}
	return s.key(record.ID).pass.Principal, nil
}
