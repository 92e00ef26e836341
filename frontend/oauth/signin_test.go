package oauth_test

import (
	"crypto/rand"
	"crypto/rsa"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/coreos/go-oidc/v3/oidc/oidctest"

	"github.com/ciresk/ciresk/frontend/api"
	"github.com/ciresk/ciresk/frontend/auth"
	"github.com/ciresk/ciresk/frontend/auth/authtest"
	"github.com/ciresk/ciresk/frontend/session"
)

func (b *browser) who() (p api.Principal) {
	_ = json.Unmarshal([]byte(b.do("/page", "").text), &p)
	return p
}

func TestSessionEndsWithItsKeyOrOnSignOut(t *testing.T) {
	c := newCell(t, nil)
	key := c.Key(t, api.CreateKeyRequest{})
	one, two := c.signedIn(key.Token), c.signedIn(key.Token)
	address, _ := url.Parse(c.url)
	cookie := one.client.Jar.Cookies(address)[0]
	if one.who().KeyID != key.ID || c.works(cookie.Value, auth.ForAPI) {
		t.Fatal("a cookie must sign a browser in, and nothing else")
	}
	one.do(session.SignOutPath, "next=/")
	if p := c.browser().do("/page", "", "Cookie", cookie.String()); p.status != http.StatusSeeOther || two.who().KeyID != key.ID {
		t.Fatalf("signing out must end that session alone: %+v", p)
	}
	c.Revoke(t, key)
	if two.who().KeyID != "" {
		t.Fatal("a session outlived its key")
	}
}

func TestPagesRefuseOtherSites(t *testing.T) {
	c := newCell(t, nil)
	b := c.signedIn(authtest.AdminToken)
	for _, headers := range [][]string{{"Sec-Fetch-Site", "same-site"}, {"Origin", "http://127.0.0.1:1"}, {"Host", "rebound.example"}} {
		for _, path := range []string{"/page", session.SignInPath, session.SignOutPath} {
			if p := b.do(path, "key="+authtest.AdminToken, headers...); p.status != http.StatusForbidden {
				t.Errorf("%s with %q: %+v", path, headers, p)
			}
		}
	}
	for next, want := range map[string]string{
		"/jobs/1?u=http://x": "/jobs/1?u=http://x", "//app.example": "/", `/\app.example`: "/", "https://app.example": "/", "/\t/app.example": "/", "/.//app.example": "/",
	} {
		p := c.browser().do(session.SignInPath, url.Values{"key": {authtest.AdminToken}, "next": {next}}.Encode())
		if cookie := p.header.Get("Set-Cookie"); p.location != want || !strings.Contains(cookie, "HttpOnly") || !strings.Contains(cookie, "SameSite=Lax") {
			t.Errorf("next=%q: %+v", next, p)
		}
	}
}

func TestLinkSignsInOnce(t *testing.T) {
	c := newCell(t, nil)
	link, err := c.sessions.Link(c.As(t, authtest.AdminToken), api.SignInLinkRequest{Path: "/page"})
	if err != nil {
		t.Fatal(err)
	}
	b := c.browser()
	if p := b.do(link.Data.URL, ""); p.location != "/page" || b.who().KeyID != "admin" || !slices.Equal(b.who().Scopes, auth.JobScopes()) {
		t.Fatalf("first use: %+v as %+v", p, b.who())
	}
	if p := c.browser().do(link.Data.URL, ""); p.status != http.StatusForbidden {
		t.Fatalf("second use: %+v", p)
	}
	if _, err := c.sessions.Link(c.As(t, authtest.AdminToken), api.SignInLinkRequest{Path: strings.Repeat("/x", 1<<20)}); err == nil {
		t.Error("a ticket holds a path of 2 MiB")
	}
}

func TestASignInCannotRenewItself(t *testing.T) {
	c := newCell(t, nil)
	first, err := c.Delegate(api.PrincipalFrom(c.As(t, authtest.AdminToken)), auth.ForAPI, "", auth.SignInLife)
	if err != nil {
		t.Fatal(err)
	}
	link, err := c.sessions.Link(c.As(t, c.AccessToken(first, first.ExpiresAt)), api.SignInLinkRequest{})
	if err != nil {
		t.Fatal(err)
	}
	b, a := c.browser(), c.app()
	b.do(link.Data.URL, "")
	second, err := c.Admit(a.redeem(a.decide(b, "allow").Get("code")).Access, auth.ForMCP)
	if err != nil || second.Expires.After(first.ExpiresAt) {
		t.Errorf("a sign-in that ends at %s made %+v, %v", first.ExpiresAt, second, err)
	}
}

// newIssuer returns a provider that takes the code for the claims to sign.
func newIssuer(t *testing.T) string {
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	if err != nil {
		t.Fatal(err)
	}
	provider := &oidctest.Server{PublicKeys: []oidctest.PublicKey{{PublicKey: key.Public(), KeyID: "k", Algorithm: "RS256"}}}
	mux := http.NewServeMux()
	mux.Handle("/", provider)
	mux.HandleFunc("/token", func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprintf(w, `{"access_token": "a", "id_token": %q}`, oidctest.SignIDToken(key, "k", "RS256", r.FormValue("code")))
	})
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	provider.SetIssuer(server.URL)
	return server.URL
}

func TestProviderSignsInOnlyMembers(t *testing.T) {
	issuer := newIssuer(t)
	c := newCell(t, &session.Provider{Issuer: issuer, ClientID: "cell", Members: []session.Member{
		{Group: "guests", Org: "guests", Untrusted: true}, {Domain: "work.example"},
	}})
	start := func(b *browser) url.Values {
		sent, err := url.Parse(b.do(session.SignInPath, "next=/page&key="+authtest.AdminToken).location)
		if err != nil || sent.Query().Get("code_challenge") == "" || b.who().KeyID != "" {
			t.Fatalf("with a provider, the form must lead there, and take no key: %v, %v", sent, err)
		}
		return sent.Query()
	}
	finish := func(b *browser, sent url.Values, claims string) api.Principal {
		code := fmt.Sprintf(`{"iss": %q, "sub": "1", "exp": %d, %s}`, issuer, time.Now().Add(time.Hour).Unix(), strings.ReplaceAll(claims, "NONCE", sent.Get("nonce")))
		b.do(session.CallbackPath+"?"+url.Values{"state": {sent.Get("state")}, "code": {code}}.Encode(), "")
		return b.who()
	}
	const fresh, member = `"aud": "cell", "nonce": "NONCE", `, `"email": "a@Work.example", "email_verified": true`
	for claims, want := range map[string]string{
		fresh + member:                      "default trusted",
		fresh + `"groups": ["guests"]`:      "guests untrusted",
		fresh + `"email": "a@work.example"`: " ",
		fresh + `"email": "a@homework.example", "email_verified": true`:  " ",
		fresh + `"email": "a@wor\u212a.example", "email_verified": true`: " ",
		`"aud": "cell", "nonce": "old", ` + member:                       " ",
		`"aud": "another", "nonce": "NONCE", ` + member:                  " ",
	} {
		b := c.browser()
		if p := finish(b, start(b), claims); p.Org+" "+string(p.Tier) != want {
			t.Errorf("%s: signed in as %+v, want %q", claims, p, want)
		}
	}
	if p := finish(c.browser(), start(c.browser()), fresh+member); p.KeyID != "" {
		t.Errorf("a sign-in that began in another browser gave %+v", p)
	}
}

func TestProviderMustNameItsMembers(t *testing.T) {
	for _, members := range [][]session.Member{nil, {{Org: "acme"}}, {{Domain: "a.example", Scopes: []api.Scope{"root"}}}} {
		if err := (&session.Provider{Issuer: "https://id.example", ClientID: "cell", Members: members}).Check(); err == nil {
			t.Errorf("members %+v were accepted", members)
		}
	}
}
