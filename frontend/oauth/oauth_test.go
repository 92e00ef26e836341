package oauth_test

import (
	"net/http"
	"slices"
	"strings"
	"testing"

	"golang.org/x/oauth2"

	"github.com/ciresk/ciresk/frontend/api"
	"github.com/ciresk/ciresk/frontend/auth"
	"github.com/ciresk/ciresk/frontend/auth/authtest"
	"github.com/ciresk/ciresk/frontend/login"
	"github.com/ciresk/ciresk/frontend/oauth"
	"github.com/ciresk/ciresk/frontend/session"
)

func (c *cell) works(token string, audience auth.Audience) bool {
	_, err := c.Admit(token, audience)
	return err == nil
}

func TestConsentGivesATokenForOneResource(t *testing.T) {
	c := newCell(t, nil)
	a := c.app()
	a.request.Set("scope", "jobs:read admin offline_access")
	if p := c.browser().do(a.page(), ""); !strings.HasPrefix(p.location, session.SignInPath) {
		t.Fatalf("before signing in: %+v", p)
	}
	b := c.signedIn(authtest.AdminToken)
	if p := b.do(a.page()+"&decision=allow", ""); p.location != "" || !strings.Contains(p.text, "&lt;b&gt;An agent") || strings.Contains(p.text, "Run and cancel") {
		t.Fatalf("the consent page: %+v", p)
	}
	if p := b.do(a.page(), "decision=allow", "Origin", "https://elsewhere.example"); p.status != http.StatusForbidden {
		t.Fatalf("consent posted by another site: %+v", p)
	}
	if answer := a.decide(b, "deny"); answer.Get("error") != "access_denied" || answer.Has("code") {
		t.Fatalf("denied: %v", answer)
	}

	got := a.redeem(a.decide(b, "allow").Get("code"))
	pass, err := c.Admit(got.Access, auth.ForMCP)
	if err != nil || got.Scope != "jobs:read" || !slices.Equal(pass.Principal.Scopes, []api.Scope{api.ScopeJobsRead}) {
		t.Fatalf("got %+v, %v; want a token that only reads", got, err)
	}
	if c.works(got.Access, auth.ForAPI) || c.works(got.Access, auth.ForBrowser) || c.works(got.Refresh, auth.ForMCP) {
		t.Error("a token worked outside its purpose")
	}
	if p := c.browser().do(session.SignInPath, "key="+got.Access); p.status != http.StatusUnauthorized {
		t.Errorf("signing in with an access token: %+v", p)
	}
}

func TestReusedCodeOrRefreshTokenEndsTheGrant(t *testing.T) {
	c := newCell(t, nil)
	a, b := c.app(), c.signedIn(authtest.AdminToken)

	code := a.decide(b, "allow").Get("code")
	first := a.redeem(code)
	if !c.works(first.Access, auth.ForMCP) {
		t.Fatalf("first use: %+v", first)
	}
	if again := a.redeem(code); again.Error != "invalid_grant" || c.works(first.Access, auth.ForMCP) {
		t.Errorf("a reused code gave %+v, or left its tokens working", again)
	}

	first = a.redeem(a.decide(b, "allow").Get("code"))
	for want, change := range map[string][]string{"invalid_grant": {"client_id", c.app().id}, "invalid_target": {"resource", c.url + oauth.APIResource}} {
		if got := a.refresh(first.Refresh, change...); got.Error != want {
			t.Errorf("refresh with another %s: %+v", change[0], got)
		}
	}
	second := a.refresh(first.Refresh)
	if second.Refresh == first.Refresh || !c.works(second.Access, auth.ForMCP) {
		t.Fatalf("refresh: %+v", second)
	}
	if again := a.refresh(first.Refresh); again.Error != "invalid_grant" || c.works(second.Access, auth.ForMCP) || a.refresh(second.Refresh).Error == "" {
		t.Errorf("a reused refresh token gave %+v, or left its successors working", again)
	}
}

func TestCodeIsBoundToItsRequest(t *testing.T) {
	c := newCell(t, nil)
	a, b := c.app(), c.signedIn(authtest.AdminToken)
	for _, change := range [][]string{
		{"code_verifier", oauth2.GenerateVerifier()}, {"code_verifier", ""}, {"client_id", c.app().id}, {"client_id", "made-up"},
		{"redirect_uri", "http://localhost:4001/callback"}, {"resource", c.url + oauth.APIResource}, {"grant_type", "password"},
	} {
		if got := a.redeem(a.decide(b, "allow").Get("code"), change...); got.Error == "" || got.Access != "" {
			t.Errorf("with %q: %+v", change, got)
		}
	}
}

func TestBadAuthorizationRequestsGetNoCode(t *testing.T) {
	c := newCell(t, nil)
	b := c.signedIn(c.Key(t, api.CreateKeyRequest{Scopes: []api.Scope{api.ScopeJobsRead}}).Token)
	for _, bad := range []struct{ name, value, want string }{
		{"code_challenge", "", "invalid_request"},
		{"code_challenge_method", "plain", "invalid_request"},
		{"response_type", "token", "unsupported_response_type"},
		{"resource", "https://elsewhere.example/v1/ci/mcp", "invalid_target"},
		{"scope", "jobs:run", "invalid_scope"},
	} {
		a := c.app()
		a.request.Set(bad.name, bad.value)
		if answer := a.decide(b, "allow"); answer.Get("error") != bad.want || answer.Has("code") {
			t.Errorf("%s=%q: got %v, want %s", bad.name, bad.value, answer, bad.want)
		}
		a.request.Set("redirect_uri", "https://app.example/callback")
		if p := b.do(a.page(), ""); p.location != "" {
			t.Errorf("%s=%q led to another site without a click: %+v", bad.name, bad.value, p)
		}
	}
	for _, address := range []string{"http://localhost:4000/other", "https://app.example:8443/callback", "https://app.example/callback?x", "http://localhost.example/callback", ""} {
		a := c.app()
		a.request.Set("redirect_uri", address)
		if p := b.do(a.page(), "decision=allow"); p.status != http.StatusBadRequest || p.location != "" {
			t.Errorf("unregistered redirect %q: %+v", address, p)
		}
	}
}

func TestRegistrationTakesOnlySafeRedirects(t *testing.T) {
	c := newCell(t, nil)
	for address, ok := range map[string]bool{
		"https://app.example/cb": true, "http://127.0.0.1:1/cb": true, "http://[::1]/cb": true,
		"http://app.example/cb": false, "javascript:alert(1)": false, "https://app.example/cb#x": false, "https://a@app.example/": false,
		"https://аpp.example/": false, "https://app.example/" + strings.Repeat("x", 2000): false,
	} {
		if _, status := c.register("", address); (status == http.StatusCreated) != ok {
			t.Errorf("%.50s: status %d", address, status)
		}
	}
}

func TestLoginSignsInAndOut(t *testing.T) {
	c := newCell(t, nil)
	key := c.Key(t, api.CreateKeyRequest{Org: "acme", Untrusted: true})
	b := c.signedIn(key.Token)
	credentials, err := login.InBrowser(t.Context(), c.url, func(page string) {
		back := b.do(page, "decision=allow").location
		if p := b.do(strings.Replace(back, "state=", "state=x", 1), ""); p.status != http.StatusBadRequest {
			t.Errorf("a callback with another state: %+v", p)
		}
		b.do(back, "")
	})
	if err != nil {
		t.Fatal(err)
	}
	pass, err := c.Admit(credentials.Token, auth.ForAPI)
	if err != nil || pass.Principal.KeyID != key.ID || pass.Principal.Tier != api.Untrusted || !slices.Equal(pass.Principal.Scopes, key.Scopes) {
		t.Fatalf("got %+v, %v; want the key's own identity", pass, err)
	}
	if err := login.Revoke(t.Context(), c.url, credentials); err != nil || c.works(credentials.Token, auth.ForAPI) || !c.works(key.Token, auth.ForAPI) {
		t.Fatalf("Revoke (%v) must end the sign-in and leave the key", err)
	}
}

func TestAResourceMayHaveItsSchemeInUpperCase(t *testing.T) {
	c := newCell(t, nil)
	a := c.app()
	a.request.Set("resource", "HTTP"+a.request.Get("resource")[len("http"):])
	if answer := a.decide(c.signedIn(authtest.AdminToken), "allow"); !answer.Has("code") {
		t.Errorf("got %v", answer)
	}
}
