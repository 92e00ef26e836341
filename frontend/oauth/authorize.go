package oauth

import (
	"crypto/sha256"
	"encoding/base64"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/ciresk/ciresk/frontend/api"
	"github.com/ciresk/ciresk/frontend/auth"
	"github.com/ciresk/ciresk/frontend/route"
	"github.com/ciresk/ciresk/frontend/session"
)

// authorize shows the consent page on a GET, and takes its answer on a POST to the same URL.
func (s *server) authorize(w http.ResponseWriter, r *http.Request) {
	query := r.URL.Query()
	c, ok := clientSeal.Verify(s.keys, query.Get("client_id"))
	if !ok {
		session.Problem(w, http.StatusBadRequest, "this cell does not know the program that sent you here; sign it out, so that it registers again")
		return
	}
	destination, ok := c.redirect(query.Get("redirect_uri"))
	if !ok {
		session.Problem(w, http.StatusBadRequest, "the program that sent you here asks for an answer at an address that it did not register; sign it out and try again")
		return
	}
	answer := func(values url.Values) {
		values.Set("iss", s.site.Origin(r))
		if query.Has("state") {
			values.Set("state", query.Get("state"))
		}
		destination.RawQuery = strings.TrimPrefix(destination.RawQuery+"&"+values.Encode(), "&")
		http.Redirect(w, r, destination.String(), http.StatusSeeOther)
	}
	local := route.IsLoopback(destination.Hostname())

	asked, refused := s.readRequest(r, query)
	switch {
	case refused != nil && !local:
		// Anyone can register, so redirecting without a click would lend the cell's name to any site.
		session.Problem(w, http.StatusBadRequest, "the program that sent you here made a mistake: "+refused.Description)
	case refused != nil:
		answer(url.Values{"error": {refused.Code}, "error_description": {refused.Description}})
	case r.Method != http.MethodPost:
		consent := session.Consent{Principal: asked.principal, Client: c.Name, Scopes: asked.principal.Scopes, URL: r.URL.RequestURI()}
		if !local {
			consent.Destination = destination.Host
		}
		session.Ask(w, consent)
	case r.PostFormValue("decision") != "allow":
		answer(url.Values{"error": {"access_denied"}, "error_description": {"access was denied on the consent page"}})
	default:
		asked.client, asked.redirect = c.Nonce, destination.String()
		answer(url.Values{"code": {s.codes.Issue(asked)}})
	}
}

func (s *server) readRequest(r *http.Request, query url.Values) (*code, *failure) {
	if query.Get("response_type") != "code" {
		return nil, &failure{"unsupported_response_type", "response_type must be code"}
	}
	challenge, err := base64.RawURLEncoding.DecodeString(query.Get("code_challenge"))
	if err != nil || len(challenge) != sha256.Size || query.Get("code_challenge_method") != "S256" {
		return nil, &failure{"invalid_request", "send a code_challenge, with code_challenge_method S256"}
	}
	audience, ok := s.audience(r, query.Get("resource"))
	if !ok || len(query["resource"]) > 1 {
		return nil, &failure{"invalid_target", "resource must be " + s.site.Origin(r) + route.MCPPath}
	}

	offered := personalScopes()
	if audience == auth.ForMCP {
		offered = auth.JobScopes()
	}
	// Clients add scopes of their own accord, such as offline_access. Those narrow nothing.
	var named []api.Scope
	for name := range strings.FieldsSeq(query.Get("scope")) {
		if slices.Contains(auth.AllScopes(), api.Scope(name)) {
			named = append(named, api.Scope(name))
		}
	}
	if len(named) > 0 {
		offered = auth.Intersect(offered, named)
	}
	p := api.PrincipalFrom(r.Context())
	if p.Scopes = auth.Intersect(p.Scopes, offered); len(p.Scopes) == 0 {
		return nil, &failure{"invalid_scope", "the person who is signed in has none of the scopes that were asked for"}
	}
	return &code{principal: p, audience: audience, challenge: [sha256.Size]byte(challenge)}, nil
}
