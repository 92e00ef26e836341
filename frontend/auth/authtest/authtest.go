// Package authtest opens a real [auth.Store] for a test.
package authtest

import (
	"cmp"
	"context"
	"path/filepath"
	"testing"

	"github.com/ciresk/ciresk/cas/records"
	"github.com/ciresk/ciresk/frontend/api"
	"github.com/ciresk/ciresk/frontend/auth"
)

// AdminToken has every scope.
const AdminToken = "the-admin-token-of-a-test"

// A Store is closed when its test ends.
type Store struct {
	*auth.Store
	DB *records.DB
}

// Open returns an empty store.
func Open(t testing.TB) Store { return OpenIn(t, t.TempDir()) }

// OpenIn returns the store in dir.
func OpenIn(t testing.TB, dir string) Store {
	t.Helper()
	db, err := records.Open(filepath.Join(dir, "records.db"), 1)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { db.Close() })
	store, err := auth.Open(db, auth.Options{MasterKeyFile: filepath.Join(dir, "master.key")})
	if err == nil {
		err = store.Bootstrap(AdminToken)
	}
	if err != nil {
		t.Fatal(err)
	}
	return Store{store, db}
}

// As returns a context whose caller holds token.
func (s Store) As(t testing.TB, token string) context.Context {
	t.Helper()
	pass, err := s.Admit(token, auth.ForAPI)
	if err != nil {
		t.Fatal(err)
	}
	return api.WithPrincipal(t.Context(), pass.Principal)
}

// Key creates a key, which needs no name.
func (s Store) Key(t testing.TB, req api.CreateKeyRequest) api.NewKey {
	t.Helper()
	req.Name = cmp.Or(req.Name, "test")
	reply, err := s.CreateKey(s.As(t, AdminToken), req)
	if err != nil {
		t.Fatal(err)
	}
	return reply.Data
}

// Revoke ends a key.
func (s Store) Revoke(t testing.TB, key api.NewKey) {
	t.Helper()
	if _, err := s.RevokeKey(s.As(t, AdminToken), api.KeyRequest{Key: key.ID}); err != nil {
		t.Fatal(err)
	}
}
