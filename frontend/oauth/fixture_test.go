package oauth_test

import (
	"encoding/json"
	"io"
	"net/http"
	"net/http/cookiejar"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"

	"golang.org/x/oauth2"

	"github.com/ciresk/ciresk/frontend/api"
	"github.com/ciresk/ciresk/frontend/auth/authtest"
	"github.com/ciresk/ciresk/frontend/oauth"
	"github.com/ciresk/ciresk/frontend/route"
	"github.com/ciresk/ciresk/frontend/session"
)

const callback = "http://localhost:4000/callback"

// A cell has sessions, OAuth, and one page, which shows who is signed in.
type cell struct {
	authtest.Store
	t        *testing.T
	url      string
	sessions *session.Sessions
}

func newCell(t *testing.T, provider *session.Provider) *cell {
	mux := http.NewServeMux()
	c := &cell{Store: authtest.Open(t), t: t}
	var err error
	if c.sessions, err = session.New(mux, session.Options{Auth: c.Store.Store, Provider: provider}); err != nil {
		t.Fatal(err)
	}
	oauth.Mount(mux, c.sessions)
	mux.Handle("/page", c.sessions.Require(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_ = json.NewEncoder(w).Encode(api.PrincipalFrom(r.Context()))
	})))
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	c.url = server.URL
	return c
}

// A browser keeps cookies, and shows each redirect instead of following it.
type browser struct {
	*cell
	client *http.Client
}

type page struct {
	status         int
	location, text string
	header         http.Header
}

func (c *cell) browser() *browser {
	jar, _ := cookiejar.New(nil)
	return &browser{c, &http.Client{Jar: jar, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}}
}

// do sends a POST if there is a body. Headers are names and values in turn.
func (b *browser) do(address, body string, headers ...string) page {
	b.t.Helper()
	if strings.HasPrefix(address, "/") {
		address = b.url + address
	}
	method := http.MethodGet
	if body != "" {
		method = http.MethodPost
	}
	request, err := http.NewRequest(method, address, strings.NewReader(body))
	if err != nil {
		b.t.Fatal(err)
	}
	request.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	request.Host = request.Header.Get("Host")
	response, err := b.client.Do(request)
	if err != nil {
		b.t.Fatal(err)
	}
	defer response.Body.Close()
	text, _ := io.ReadAll(response.Body)
	return page{response.StatusCode, response.Header.Get("Location"), string(text), response.Header}
}

func (c *cell) signedIn(token string) *browser {
	c.t.Helper()
	b := c.browser()
	if p := b.do(session.SignInPath, "key="+token); p.status != http.StatusSeeOther {
		c.t.Fatalf("sign in: %+v", p)
	}
	return b
}

func (c *cell) register(name string, redirects ...string) (id string, status int) {
	request, _ := json.Marshal(oauth.Registration{Name: name, Redirects: redirects})
	p := c.browser().do(oauth.RegisterPath, string(request))
	var answer oauth.Registration
	_ = json.Unmarshal([]byte(p.text), &answer)
	return answer.ClientID, p.status
}

// An app is an MCP client in the middle of signing in.
type app struct {
	*cell
	id, verifier string
	request      url.Values
}

func (c *cell) app() *app {
	a := &app{cell: c, verifier: oauth2.GenerateVerifier()}
	a.id, _ = c.register("<b>An agent</b>", "http://localhost:1/callback", "https://app.example/callback")
	a.request = url.Values{
		"client_id": {a.id}, "response_type": {"code"}, "redirect_uri": {callback}, "state": {"a b&c"}, "resource": {c.url + route.MCPPath},
		"code_challenge": {oauth2.S256ChallengeFromVerifier(a.verifier)}, "code_challenge_method": {"S256"},
	}
	return a
}

func (a *app) page() string { return oauth.AuthorizePath + "?" + a.request.Encode() }

// decide returns what the app's callback receives.
func (a *app) decide(b *browser, decision string) url.Values {
	a.t.Helper()
	p := b.do(a.page(), "decision="+decision)
	address, query, _ := strings.Cut(p.location, "?")
	answer, _ := url.ParseQuery(query)
	if address != callback || answer.Get("state") != "a b&c" || answer.Get("iss") != a.url {
		a.t.Fatalf("the answer to %s: %+v", decision, p)
	}
	return answer
}

type tokens struct {
	Access  string `json:"access_token"`
	Refresh string `json:"refresh_token"`
	Scope   string `json:"scope"`
	Error   string `json:"error"`
}

// exchange takes names and values in turn. A later one replaces an earlier.
func (a *app) exchange(fields ...string) (got tokens) {
	form := url.Values{"client_id": {a.id}}
	for i := 0; i < len(fields); i += 2 {
		form.Set(fields[i], fields[i+1])
	}
	if p := a.browser().do(oauth.TokenPath, form.Encode()); json.Unmarshal([]byte(p.text), &got) != nil {
		a.t.Fatalf("token endpoint: %+v", p)
	}
	return got
}

func (a *app) redeem(code string, changes ...string) tokens {
	return a.exchange(append([]string{"grant_type", "authorization_code", "code", code, "code_verifier", a.verifier, "redirect_uri", callback}, changes...)...)
}

func (a *app) refresh(token string, changes ...string) tokens {
	return a.exchange(append([]string{"grant_type", "refresh_token", "refresh_token", token}, changes...)...)
}
