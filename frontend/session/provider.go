package session

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/coreos/go-oidc/v3/oidc"
	"golang.org/x/oauth2"

	"github.com/ciresk/ciresk/frontend/api"
	"github.com/ciresk/ciresk/frontend/auth"
	"github.com/ciresk/ciresk/frontend/route"
)

// CallbackPath is the redirect URI to register with the provider.
const CallbackPath = SignInPath + "/callback"

const (
	attemptLife     = 10 * time.Minute
	providerTimeout = 15 * time.Second
)

// A Provider is the operator's OpenID Connect provider, as the cell's config names it.
type Provider struct {
	Issuer           string `yaml:"issuer"`
	ClientID         string `yaml:"client_id"`
	ClientSecretFile string `yaml:"client_secret_file"`
	// ExtraScopes are asked for beside openid and email, as some providers need for groups.
	ExtraScopes []string `yaml:"extra_scopes"`
	// Members say who may sign in. The first that matches applies.
	Members []Member `yaml:"members"`
}

// A Member matches people by all of those of Email, Domain, Group and Subject that it sets.
type Member struct {
	Email   string `yaml:"email"`
	Domain  string `yaml:"domain"`
	Group   string `yaml:"group"`
	Subject string `yaml:"subject"`

	Org       string      `yaml:"org"`
	Scopes    []api.Scope `yaml:"scopes"`
	Untrusted bool        `yaml:"untrusted"`
}

// Check refuses a provider that cannot work, or that would let in everyone who has an account with it.
func (p *Provider) Check() error {
	issuer, err := url.Parse(p.Issuer)
	switch {
	case err != nil || issuer.Host == "" || issuer.Scheme != "https" && (issuer.Scheme != "http" || !route.IsLoopback(issuer.Hostname())):
		return fmt.Errorf("oidc.issuer %q: give the provider's https URL", p.Issuer)
	case p.ClientID == "":
		return errors.New("oidc.client_id is missing; register the cell with the provider, and give the id")
	case len(p.Members) == 0:
		return errors.New("oidc.members is empty; say who may sign in, such as `- domain: example.com`")
	}
	for i, m := range p.Members {
		if m.Email+m.Domain+m.Group+m.Subject == "" {
			return fmt.Errorf("oidc.members[%d] would match everyone; set email, domain, group or subject", i)
		}
		person := m.person()
		if err := cmp.Or(auth.CheckOrg(person.Org), auth.CheckScopes(person.Scopes, person.Tier)); err != nil {
			return fmt.Errorf("oidc.members[%d]: %w", i, err)
		}
	}
	_, err = p.secret()
	return err
}

func (p *Provider) secret() (string, error) {
	if p.ClientSecretFile == "" {
		return "", nil
	}
	data, err := os.ReadFile(p.ClientSecretFile)
	if err != nil {
		return "", fmt.Errorf("oidc.client_secret_file: %w", err)
	}
	return strings.TrimSpace(strings.TrimPrefix(string(data), "\ufeff")), nil
}

func (m Member) person() auth.Person {
	person := auth.Person{Org: cmp.Or(m.Org, auth.DefaultOrg), Tier: api.Trusted, Scopes: m.Scopes}
	if m.Untrusted {
		person.Tier = api.Untrusted
	}
	if len(person.Scopes) == 0 {
		person.Scopes = auth.DefaultScopes()
	}
	return person
}

type identity struct {
	Subject  string   `json:"sub"`
	Email    string   `json:"email"`
	Verified bool     `json:"email_verified"`
	Groups   []string `json:"groups"`
}

func (m Member) matches(id identity) bool {
	// Many providers let anyone type any address into their profile.
	if m.Email+m.Domain != "" && !id.Verified {
		return false
	}
	at := strings.LastIndex(id.Email, "@")
	return (m.Email == "" || sameASCII(m.Email, id.Email)) &&
		(m.Domain == "" || at >= 0 && sameASCII(m.Domain, id.Email[at+1:])) &&
		(m.Group == "" || slices.Contains(id.Groups, m.Group)) &&
		(m.Subject == "" || m.Subject == id.Subject)
}

// sameASCII ignores case, but does not take the Kelvin sign for a k, as Unicode folding does.
func sameASCII(a, b string) bool { return len(a) == len(b) && strings.EqualFold(a, b) }

// discovery is done at the first sign-in, so that a cell starts while its provider is down.
type discovery = atomic.Pointer[oidc.Provider]

func (s *Sessions) provider(r *http.Request) (context.Context, *oidc.Provider, *oauth2.Config, error) {
	ctx := oidc.ClientContext(r.Context(), &http.Client{Timeout: providerTimeout})
	secret, err := s.Provider.secret()
	if err != nil {
		return nil, nil, nil, err
	}
	provider := s.discovery.Load()
	if provider == nil {
		if provider, err = oidc.NewProvider(ctx, s.Provider.Issuer); err != nil {
			return nil, nil, nil, err
		}
		s.discovery.Store(provider)
	}
	return ctx, provider, &oauth2.Config{
		ClientID: s.Provider.ClientID, ClientSecret: secret, Endpoint: provider.Endpoint(),
		RedirectURL: s.Site.Origin(r) + CallbackPath, Scopes: append([]string{oidc.ScopeOpenID, "email"}, s.Provider.ExtraScopes...),
	}, nil
}

// An attempt waits in a cookie, which ties the provider's answer to the browser that asked.
type attempt struct {
	State, Nonce, Verifier, Next string
}

const attemptSeal auth.Seal[attempt] = "sign-in attempt"

func (s *Sessions) startProvider(w http.ResponseWriter, r *http.Request) {
	_, _, config, err := s.provider(r)
	if err != nil {
		s.providerFailed(w, r, err)
		return
	}
	a := attempt{State: rand.Text(), Nonce: rand.Text(), Verifier: oauth2.GenerateVerifier(), Next: r.PostFormValue("next")}
	s.setCookie(w, r, providerCookie, attemptSeal.Sign(s.Auth, a, time.Now().Add(attemptLife)), attemptLife)
	http.Redirect(w, r, config.AuthCodeURL(a.State, oidc.Nonce(a.Nonce), oauth2.S256ChallengeOption(a.Verifier)), http.StatusSeeOther)
}

func (s *Sessions) finishProvider(w http.ResponseWriter, r *http.Request) {
	a, ok := attemptSeal.Verify(s.Auth, s.cookie(r, providerCookie))
	if !ok || a.State != r.FormValue("state") {
		Problem(w, http.StatusBadRequest, "this sign-in has expired or began in another browser; start again")
		return
	}
	s.setCookie(w, r, providerCookie, "", 0)
	id, err := s.identify(r, a)
	if err != nil {
		s.providerFailed(w, r, err)
		return
	}
	name := id.Subject
	if id.Verified {
		name = cmp.Or(id.Email, name)
	}
	i := slices.IndexFunc(s.Provider.Members, func(m Member) bool { return m.matches(id) })
	if i < 0 {
		s.Log.WarnContext(r.Context(), "sign-in refused: not a member", "subject", id.Subject, "email", id.Email, "email_verified", id.Verified)
		Problem(w, http.StatusForbidden, name+" is not a member of this cell; ask its operator for an entry in oidc.members")
		return
	}
	person := s.Provider.Members[i].person()
	person.Subject, person.Name = s.Provider.Issuer+" "+id.Subject, name
	p, err := s.Auth.Enroll(person)
	if err != nil {
		Problem(w, http.StatusInternalServerError, err.Error())
		return
	}
	s.begin(w, r, p, a.Next)
}

func (s *Sessions) identify(r *http.Request, a attempt) (id identity, err error) {
	if refusal := r.FormValue("error"); refusal != "" {
		return id, fmt.Errorf("the provider answered %.100q", refusal)
	}
	ctx, provider, config, err := s.provider(r)
	if err != nil {
		return id, err
	}
	token, err := config.Exchange(ctx, r.FormValue("code"), oauth2.VerifierOption(a.Verifier))
	if err != nil {
		return id, err
	}
	raw, _ := token.Extra("id_token").(string)
	verified, err := provider.Verifier(&oidc.Config{ClientID: config.ClientID}).Verify(ctx, raw)
	if err != nil {
		return id, err
	}
	if verified.Nonce != a.Nonce || verified.Subject == "" {
		return id, errors.New("the ID token is not for this sign-in")
	}
	return id, verified.Claims(&id)
}

// providerFailed keeps the cause in the log, since anyone can reach this page.
func (s *Sessions) providerFailed(w http.ResponseWriter, r *http.Request, err error) {
	s.Log.WarnContext(r.Context(), "sign-in with the identity provider failed", "issuer", s.Provider.Issuer, "error", err)
	Problem(w, http.StatusBadGateway, "signing in with the identity provider failed; try again, or ask the operator to read the cell's log")
}
