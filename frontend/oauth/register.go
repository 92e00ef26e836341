package oauth

import (
	"cmp"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/ciresk/ciresk/frontend/auth"
	"github.com/ciresk/ciresk/frontend/plaintext"
	"github.com/ciresk/ciresk/frontend/route"
)

const (
	maxClientName = 80
	// maxRedirectBytes keeps a client's id, which holds its addresses, short enough for a URL and a cookie.
	maxRedirectBytes = 1000
)

// A client is its own id, signed.
type client struct {
	Nonce     string   `json:"i"`
	Name      string   `json:"n"`
	Redirects []string `json:"r"`
}

const clientSeal auth.Seal[client] = "oauth client"

// A Registration is the request and the answer of RFC 7591.
type Registration struct {
	ClientID      string   `json:"client_id,omitempty"`
	IssuedAt      int64    `json:"client_id_issued_at,omitempty"`
	Name          string   `json:"client_name,omitempty"`
	Redirects     []string `json:"redirect_uris"`
	AuthMethod    string   `json:"token_endpoint_auth_method,omitempty"`
	GrantTypes    []string `json:"grant_types,omitempty"`
	ResponseTypes []string `json:"response_types,omitempty"`
}

func (s *server) register(w http.ResponseWriter, r *http.Request) {
	var asked Registration
	if err := json.NewDecoder(r.Body).Decode(&asked); err != nil {
		reply(w, http.StatusBadRequest, failure{"invalid_client_metadata", "send a JSON object with redirect_uris"})
		return
	}
	if len(asked.Redirects) == 0 || len(strings.Join(asked.Redirects, " ")) > maxRedirectBytes || slices.ContainsFunc(asked.Redirects, unsafeRedirect) {
		reply(w, http.StatusBadRequest, failure{"invalid_redirect_uri",
			fmt.Sprintf("give redirect_uris that are https or loopback http, without a fragment, and under %d bytes in all", maxRedirectBytes)})
		return
	}
	name := plaintext.Cut(strings.Join(strings.Fields(plaintext.Clean(asked.Name)), " "), maxClientName)
	c := client{Nonce: rand.Text(), Name: cmp.Or(name, "an unnamed client"), Redirects: asked.Redirects}
	reply(w, http.StatusCreated, Registration{
		ClientID: clientSeal.Sign(s.keys, c, time.Time{}), IssuedAt: time.Now().Unix(), Name: c.Name, Redirects: c.Redirects,
		AuthMethod: "none", GrantTypes: grantTypes(), ResponseTypes: []string{"code"},
	})
}

// unsafeRedirect also refuses what is not plain ASCII, since the consent page shows the host as the thing to trust.
func unsafeRedirect(address string) bool {
	u, err := url.Parse(address)
	if err != nil || u.Hostname() == "" || u.User != nil || strings.ContainsAny(address, `#\`) ||
		strings.ContainsFunc(address+u.Host, func(r rune) bool { return r <= ' ' || r > '~' }) {
		return true
	}
	return u.Scheme != "https" && (u.Scheme != "http" || !route.IsLoopback(u.Hostname()))
}

// redirect returns where to answer, if the client registered it. A native
// client listens on whatever port is free, so on loopback any port matches.
func (c client) redirect(asked string) (*url.URL, bool) {
	if asked == "" && len(c.Redirects) == 1 {
		asked = c.Redirects[0]
	}
	if unsafeRedirect(asked) {
		return nil, false
	}
	u, err := url.Parse(asked)
	return u, err == nil && slices.ContainsFunc(c.Redirects, func(registered string) bool {
		known, err := url.Parse(registered)
		if err == nil && known.Scheme == "http" && known.Hostname() == u.Hostname() {
			known.Host = u.Host
		}
		return err == nil && known.String() == u.String()
	})
}
