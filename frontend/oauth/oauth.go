// Package oauth is the cell's authorization server, for MCP clients and
// `ciresk login`: the code flow of OAuth 2.1 for public clients.
//
// Invariants: a code goes only to a registered loopback or https address, after
// a person consents, and is bound to its client by PKCE. A token works only for
// the resource that it was asked for. A code or a refresh token works once, and
// a second use ends the grant. Registering stores nothing, so anyone may.
package oauth

import (
	"encoding/json"
	"net/http"
	"strings"

	"github.com/ciresk/ciresk/frontend/api"
	"github.com/ciresk/ciresk/frontend/auth"
	"github.com/ciresk/ciresk/frontend/route"
	"github.com/ciresk/ciresk/frontend/session"
)

// The server's paths.
const (
	MetadataPath  = "/.well-known/oauth-authorization-server"
	RegisterPath  = "/oauth/register"
	AuthorizePath = "/oauth/authorize"
	TokenPath     = "/oauth/token"
	RevokePath    = "/oauth/revoke"
)

type server struct {
	keys  *auth.Store
	site  route.Site
	codes *auth.Tickets[*code]
}

// Mount serves OAuth for the people who can sign in to sessions.
func Mount(mux *http.ServeMux, sessions *session.Sessions) {
	s := &server{keys: sessions.Auth, site: sessions.Site, codes: auth.NewTickets[*code](codeLife)}
	open := func(pattern string, serve http.HandlerFunc) { mux.Handle(pattern, sessions.Protect(serve)) }
	open("GET "+MetadataPath, s.describe)
	open("GET "+route.ResourceMetadataPath, s.describeResource(route.MCPPath, auth.JobScopes()))
	open("GET "+route.ResourceMetadataPath+route.MCPPath, s.describeResource(route.MCPPath, auth.JobScopes()))
	open("GET "+route.ResourceMetadataPath+APIResource, s.describeResource(APIResource, personalScopes()))
	open("POST "+RegisterPath, s.register)
	open("POST "+TokenPath, s.token)
	open("POST "+RevokePath, s.revoke)
	mux.Handle("GET "+AuthorizePath, sessions.Require(http.HandlerFunc(s.authorize)))
	mux.Handle("POST "+AuthorizePath, sessions.Require(http.HandlerFunc(s.authorize)))
}

// APIResource, after the cell's URL, names the HTTP API and REAPI as a resource.
const APIResource = "/v1/ci"

// personalScopes leave out those that only a machine has a use for.
func personalScopes() []api.Scope {
	return append(auth.DefaultScopes(), api.ScopeAdmin, api.ScopeOperator)
}

// audience takes no resource for MCP, as clients of its older revisions send none.
// MCP asks servers to accept a scheme and a host in upper case.
func (s *server) audience(r *http.Request, resource string) (auth.Audience, bool) {
	switch origin := strings.ToLower(s.site.Origin(r)); strings.ToLower(strings.TrimRight(resource, "/")) {
	case "", origin + route.MCPPath:
		return auth.ForMCP, true
	case origin + APIResource:
		return auth.ForAPI, true
	}
	return "", false
}

// Metadata describes the server (RFC 8414).
type Metadata struct {
	Issuer                string      `json:"issuer"`
	AuthorizationEndpoint string      `json:"authorization_endpoint"`
	TokenEndpoint         string      `json:"token_endpoint"`
	RegistrationEndpoint  string      `json:"registration_endpoint"`
	RevocationEndpoint    string      `json:"revocation_endpoint"`
	Scopes                []api.Scope `json:"scopes_supported"`
	ResponseTypes         []string    `json:"response_types_supported"`
	GrantTypes            []string    `json:"grant_types_supported"`
	ChallengeMethods      []string    `json:"code_challenge_methods_supported"`
	TokenAuthMethods      []string    `json:"token_endpoint_auth_methods_supported"`
	RevocationAuthMethods []string    `json:"revocation_endpoint_auth_methods_supported"`
	SendsIssuer           bool        `json:"authorization_response_iss_parameter_supported"`
}

func grantTypes() []string { return []string{"authorization_code", "refresh_token"} }

func (s *server) describe(w http.ResponseWriter, r *http.Request) {
	origin := s.site.Origin(r)
	reply(w, http.StatusOK, Metadata{
		Issuer: origin, AuthorizationEndpoint: origin + AuthorizePath, TokenEndpoint: origin + TokenPath,
		RegistrationEndpoint: origin + RegisterPath, RevocationEndpoint: origin + RevokePath,
		Scopes: personalScopes(), ResponseTypes: []string{"code"}, GrantTypes: grantTypes(), ChallengeMethods: []string{"S256"},
		TokenAuthMethods: []string{"none"}, RevocationAuthMethods: []string{"none"}, SendsIssuer: true,
	})
}

func (s *server) describeResource(path string, scopes []api.Scope) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		origin := s.site.Origin(r)
		reply(w, http.StatusOK, struct {
			Resource string      `json:"resource"`
			Name     string      `json:"resource_name"`
			Servers  []string    `json:"authorization_servers"`
			Scopes   []api.Scope `json:"scopes_supported"`
			Methods  []string    `json:"bearer_methods_supported"`
		}{origin + path, "Ciresk CI", []string{origin}, scopes, []string{"header"}})
	}
}

// A failure is an error in the form of RFC 6749.
type failure struct {
	Code        string `json:"error"`
	Description string `json:"error_description"`
}

func (f *failure) Error() string { return f.Description }

func reply(w http.ResponseWriter, status int, document any) {
	w.Header().Set("Content-Type", route.TypeJSON)
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(document)
}
