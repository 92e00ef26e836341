package auth_test

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ciresk/ciresk/cas/records"
	"github.com/ciresk/ciresk/frontend/api"
	"github.com/ciresk/ciresk/frontend/auth"
	"github.com/ciresk/ciresk/frontend/auth/authtest"
)

func wantCode(t *testing.T, what string, err error, want api.Code) {
	t.Helper()
	if err == nil || api.AsError(err).Code != want {
		t.Fatalf("%s: got %v, want code %s", what, err, want)
	}
}

func TestKeyNeverMakesAStrongerOne(t *testing.T) {
	s := authtest.Open(t)
	admin := s.Key(t, api.CreateKeyRequest{Org: "acme", Scopes: []api.Scope{api.ScopeAdmin, api.ScopeJobsRead}, ExpiresInS: 3600})
	read := []api.Scope{api.ScopeJobsRead}
	for name, c := range map[string]struct {
		req  api.CreateKeyRequest
		want api.Code
	}{
		"default scopes":       {api.CreateKeyRequest{Name: "k"}, api.CodeForbidden},
		"operator":             {api.CreateKeyRequest{Name: "k", Scopes: []api.Scope{api.ScopeOperator}}, api.CodeForbidden},
		"another organization": {api.CreateKeyRequest{Name: "k", Scopes: read, Org: "default"}, api.CodeForbidden},
		"shared pool":          {api.CreateKeyRequest{Name: "k", Shared: true}, api.CodeForbidden},
		"longer life":          {api.CreateKeyRequest{Name: "k", Scopes: read, ExpiresInS: 7200}, api.CodeForbidden},
		"overflowing life":     {api.CreateKeyRequest{Name: "k", Scopes: read, ExpiresInS: 1 << 62}, api.CodeUsage},
		"untrusted admin":      {api.CreateKeyRequest{Name: "k", Scopes: []api.Scope{api.ScopeAdmin}, Untrusted: true}, api.CodeUsage},
		"unknown scope":        {api.CreateKeyRequest{Name: "k", Scopes: []api.Scope{"root"}}, api.CodeUsage},
		"escape in the name":   {api.CreateKeyRequest{Name: "\x1b[2J", Scopes: read}, api.CodeUsage},
	} {
		_, err := s.CreateKey(s.As(t, admin.Token), c.req)
		wantCode(t, name, err, c.want)
	}

	made, err := s.CreateKey(s.As(t, admin.Token), api.CreateKeyRequest{Name: "café", Scopes: read})
	if err != nil || made.Data.Org != "acme" || !made.Data.ExpiresAt.Equal(admin.ExpiresAt) {
		t.Fatalf("a weaker key: got %+v, %v; want its maker's organization and expiry", made.Data.Key, err)
	}
	_, err = s.CreateKey(s.As(t, authtest.AdminToken), api.CreateKeyRequest{Name: "k", Org: "a/../b"})
	wantCode(t, "a path as an organization", err, api.CodeUsage)
}

func TestAdminReachesOnlyItsOwnOrganization(t *testing.T) {
	s := authtest.Open(t)
	theirs := s.Key(t, api.CreateKeyRequest{Name: "theirs", Org: "other"})
	admin := s.As(t, s.Key(t, api.CreateKeyRequest{Scopes: []api.Scope{api.ScopeAdmin}}).Token)

	list, err := s.ListKeys(admin, api.OrgRequest{})
	if err != nil || len(list.Data.Keys) != 2 || slices.ContainsFunc(list.Data.Keys, func(k api.Key) bool { return k.Org != "default" }) {
		t.Fatalf("ListKeys: got %+v, %v", list.Data, err)
	}
	for key, want := range map[string]api.Code{theirs.ID: api.CodeNotFound, "theirs": api.CodeNotFound, "admin": api.CodeForbidden} {
		_, err = s.RevokeKey(admin, api.KeyRequest{Key: key})
		wantCode(t, "revoke "+key, err, want)
	}
}

func TestExpiryAndRevocationEndOpenCalls(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := authtest.Open(t)
		bind := func(token string) context.Context {
			pass, err := s.Admit(token, auth.ForAPI)
			if err != nil {
				t.Fatal(err)
			}
			ctx, release := pass.Bind(t.Context())
			t.Cleanup(release)
			return ctx
		}
		brief, lasting := s.Key(t, api.CreateKeyRequest{ExpiresInS: 60}), s.Key(t, api.CreateKeyRequest{})
		briefCall, lastingCall := bind(brief.Token), bind(lasting.Token)
		grant, err := s.Delegate(api.PrincipalFrom(lastingCall), auth.ForAPI, "", time.Hour)
		if err != nil {
			t.Fatal(err)
		}
		grantCall := bind(s.AccessToken(grant, grant.ExpiresAt))

		<-briefCall.Done()
		_, err = s.Admit(brief.Token, auth.ForAPI)
		wantCode(t, "an expired key", err, api.CodeUnauthenticated)
		if lastingCall.Err() != nil || grantCall.Err() != nil {
			t.Fatal("one key's expiry ended another's calls")
		}

		s.Revoke(t, lasting)
		synctest.Wait()
		wantCode(t, "a revoked key's call", context.Cause(lastingCall), api.CodeUnauthenticated)
		wantCode(t, "its grant's call", context.Cause(grantCall), api.CodeUnauthenticated)
	})
}

func TestRecordsSurviveARestartAndHoldNothingUsable(t *testing.T) {
	dir := t.TempDir()
	s := authtest.OpenIn(t, dir)
	kept, revoked := s.Key(t, api.CreateKeyRequest{}), s.Key(t, api.CreateKeyRequest{})
	s.Revoke(t, revoked)
	const value = "the value of a secret"
	if _, err := s.SetSecret(s.As(t, authtest.AdminToken), api.SetSecretRequest{SecretRequest: api.SecretRequest{Name: "TOKEN"}, Value: value}); err != nil {
		t.Fatal(err)
	}
	grant, err := s.Delegate(api.PrincipalFrom(s.As(t, kept.Token)), auth.ForMCP, "client", time.Hour)
	if err != nil {
		t.Fatal(err)
	}
	access := s.AccessToken(grant, grant.ExpiresAt)
	var stored bytes.Buffer
	if err := s.DB.Backup(func(_ int64, content io.WriterTo) error {
		_, err := content.WriteTo(&stored)
		return err
	}); err != nil {
		t.Fatal(err)
	}
	for _, text := range []string{kept.Token, authtest.AdminToken, value, access} {
		if bytes.Contains(stored.Bytes(), []byte(text)) {
			t.Errorf("the records hold %q", text)
		}
	}

	s.DB.Close()
	s = authtest.OpenIn(t, dir)
	for token, want := range map[string]bool{kept.Token: true, access: true, revoked.Token: false} {
		if _, err := s.Admit(token, auth.ForMCP); (err == nil) != want {
			t.Errorf("after a restart, Admit(%q) = %v", token, err)
		}
	}
	if got, ok := s.Secret("default", "TOKEN"); !ok || got != value {
		t.Errorf("Secret: got %q, %v", got, ok)
	}
	if _, ok := s.Secret("other", "TOKEN"); ok {
		t.Error("another organization got the secret")
	}

	s.DB.Close()
	if err := os.Remove(filepath.Join(dir, "master.key")); err != nil {
		t.Fatal(err)
	}
	s = authtest.OpenIn(t, dir)
	_, readable := s.Secret("default", "TOKEN")
	_, grantErr := s.Admit(access, auth.ForMCP)
	if _, keyErr := s.Admit(kept.Token, auth.ForMCP); readable || grantErr == nil || keyErr != nil {
		t.Errorf("without the master key: secret readable %v, grant %v, key %v; want only the key to work", readable, grantErr, keyErr)
	}
}

func TestDamagedMasterKeyIsRefused(t *testing.T) {
	file := filepath.Join(t.TempDir(), "master.key")
	if err := os.WriteFile(file, nil, 0o600); err != nil {
		t.Fatal(err)
	}
	db, err := records.Open(filepath.Join(t.TempDir(), "db"), 1)
	if err != nil {
		t.Fatal(err)
	}
	defer db.Close()
	if _, err := auth.Open(db, auth.Options{MasterKeyFile: file}); err == nil || !strings.Contains(err.Error(), file) {
		t.Fatalf("got %v, want a refusal that names the file", err)
	}
}

func TestNewAdminTokenEndsTheOldOneAndItsSignIns(t *testing.T) {
	s := authtest.Open(t)
	grant, err := s.Delegate(api.PrincipalFrom(s.As(t, authtest.AdminToken)), auth.ForAPI, "", time.Hour)
	if err != nil {
		t.Fatal(err)
	}
	if err := s.Bootstrap(authtest.AdminToken + "-next"); err != nil {
		t.Fatal(err)
	}
	for _, token := range []string{authtest.AdminToken, s.AccessToken(grant, grant.ExpiresAt)} {
		_, err := s.Admit(token, auth.ForAPI)
		wantCode(t, token, err, api.CodeUnauthenticated)
	}
}

func TestRatesAreHeldPerKeyAndPerFailingAddress(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := authtest.Open(t)
		r := httptest.NewRequest(http.MethodGet, "/", nil)
		untilLimited := func(token string) (n int) {
			for ; ; n++ {
				if _, err := s.AdmitFrom(r, token, auth.ForAPI); err != nil && api.AsError(err).Code == api.CodeRateLimited {
					return n
				}
			}
		}
		if n := untilLimited("wrong"); n != 200 {
			t.Errorf("%d failures were answered before the limit, want 200", n)
		}
		for range 2 {
			if n := untilLimited(s.Key(t, api.CreateKeyRequest{}).Token); n != 5*auth.DefaultRequestsPerSecond {
				t.Errorf("a key made %d requests at once, want its whole burst", n)
			}
		}
	})
}

func TestSealsExpireAndDoNotMix(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := authtest.Open(t)
		const one, another auth.Seal[string] = "one", "another"
		text := one.Sign(s.Store, "claim", time.Now().Add(time.Minute))
		if claim, ok := one.Verify(s.Store, text); !ok || claim != "claim" {
			t.Fatalf("Verify: got %q, %v", claim, ok)
		}
		if _, ok := another.Verify(s.Store, text); ok {
			t.Error("a claim passed as another kind")
		}
		for i := range text {
			if _, ok := one.Verify(s.Store, text[:i]+string(text[i]^1)+text[i+1:]); ok {
				t.Errorf("a change at byte %d went unnoticed", i)
			}
		}
		time.Sleep(time.Minute)
		if _, ok := one.Verify(s.Store, text); ok {
			t.Error("an expired claim passed")
		}
	})
}

func TestPersonKeepsOneKeyAcrossSignIns(t *testing.T) {
	s := authtest.Open(t)
	person := auth.Person{Subject: "1", Name: "a@example.com", Org: "acme", Tier: api.Trusted, Scopes: auth.DefaultScopes()}
	first, err := s.Enroll(person)
	if err != nil {
		t.Fatal(err)
	}
	grant, err := s.Delegate(first, auth.ForAPI, "", time.Hour)
	if err != nil {
		t.Fatal(err)
	}
	person.Tier = api.Untrusted
	if second, err := s.Enroll(person); err != nil || second.KeyID != first.KeyID || second.Tier != api.Untrusted {
		t.Fatalf("second sign-in: got %+v, %v", second, err)
	}
	_, err = s.Admit(s.AccessToken(grant, grant.ExpiresAt), auth.ForAPI)
	wantCode(t, "a grant from before the person's rights changed", err, api.CodeUnauthenticated)
}
