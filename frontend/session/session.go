// Package session signs browsers in to a cell, and guards the pages that they see.
//
// Invariants: a cookie stands for a grant that works only in a browser, never as
// a bearer token, and ends with its key. A request from another origin changes
// nothing. No page can be framed, or reached under a host name that was pointed
// at loopback. After signing in, a browser is sent only to a path of the cell.
package session

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"log/slog"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/ciresk/ciresk/frontend/api"
	"github.com/ciresk/ciresk/frontend/auth"
	"github.com/ciresk/ciresk/frontend/route"
)

// The paths that a page may link or post to.
const (
	SignInPath = "/sign-in"
	// SignOutPath takes a POST.
	SignOutPath = "/sign-out"
)

const (
	sessionLife = 12 * time.Hour
	// MaxFormBytes bounds what a page may post.
	MaxFormBytes = 64 << 10
)

// Options configure [Sessions].
type Options struct {
	Auth *auth.Store
	Site route.Site
	// Provider has passed its Check. It is nil where people sign in with a key.
	Provider *Provider
	Log      *slog.Logger
}

// Sessions are the signed-in browsers of a cell.
type Sessions struct {
	Options
	crossOrigin *http.CrossOriginProtection
	links       *auth.Tickets[link]
	discovery   discovery
}

// New mounts the pages for signing in and out.
func New(mux *http.ServeMux, opts Options) (*Sessions, error) {
	opts.Log = cmp.Or(opts.Log, slog.New(slog.DiscardHandler))
	s := &Sessions{Options: opts, crossOrigin: http.NewCrossOriginProtection(), links: auth.NewTickets[link](linkLife)}
	if opts.Site.PublicURL != "" {
		if err := s.crossOrigin.AddTrustedOrigin(strings.TrimRight(opts.Site.PublicURL, "/")); err != nil {
			return nil, err
		}
	}
	if opts.Provider != nil {
		mux.Handle("POST "+SignInPath, s.Protect(http.HandlerFunc(s.startProvider)))
		mux.Handle("GET "+CallbackPath, s.Protect(http.HandlerFunc(s.finishProvider)))
	} else {
		mux.Handle("POST "+SignInPath, s.Protect(http.HandlerFunc(s.signInWithKey)))
	}
	mux.Handle("GET "+SignInPath, s.Protect(http.HandlerFunc(s.showSignIn)))
	mux.Handle("GET "+linkPath, s.Protect(http.HandlerFunc(s.followLink)))
	mux.Handle("POST "+SignOutPath, s.Protect(http.HandlerFunc(s.signOut)))
	return s, nil
}

// Protect guards what needs no sign-in. The page's own files may supply styles
// and scripts; a handler that needs more sets its own Content-Security-Policy.
func (s *Sessions) Protect(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		route.Begin(w, r)
		h := w.Header()
		h.Set("Content-Security-Policy", "default-src 'self'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'")
		h.Set("Referrer-Policy", "same-origin")
		switch {
		case s.Site.Rebound(r):
			Problem(w, http.StatusForbidden, route.ReboundAdvice)
		case s.crossOrigin.Check(r) != nil:
			Problem(w, http.StatusForbidden, "another site sent this request; open the cell's own page and try there")
		default:
			r.Body = http.MaxBytesReader(w, r.Body, MaxFormBytes)
			next.ServeHTTP(w, r)
		}
	})
}

// Require is Protect for what needs a sign-in. Next finds the caller with
// [api.PrincipalFrom], in a context that ends when the session does. Changes
// must use a method other than GET, which needs no token in the form.
func (s *Sessions) Require(next http.Handler) http.Handler {
	return s.Protect(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		pass, err := s.Auth.AdmitFrom(r, s.cookie(r, sessionCookie), auth.ForBrowser)
		switch {
		case err == nil:
			ctx, release := pass.Bind(r.Context())
			defer release()
			next.ServeHTTP(w, r.WithContext(ctx))
		case api.AsError(err).Code == api.CodeRateLimited:
			Problem(w, http.StatusTooManyRequests, err.Error())
		case r.Method == http.MethodGet:
			http.Redirect(w, r, SignInPath+"?"+url.Values{"next": {r.URL.RequestURI()}}.Encode(), http.StatusSeeOther)
		default:
			Problem(w, http.StatusUnauthorized, "you are no longer signed in; go back, reload the page and try again")
		}
	}))
}

const (
	sessionCookie  = "session"
	providerCookie = "sign-in"
)

// cookieName tells apart the cells of one host, since browsers ignore the port.
func (s *Sessions) cookieName(r *http.Request, kind string) (name string, secure bool) {
	origin := s.Site.Origin(r)
	sum := sha256.Sum256([]byte(origin))
	name = "ciresk-" + kind + "-" + hex.EncodeToString(sum[:4])
	if strings.HasPrefix(origin, "https:") {
		return "__Host-" + name, true
	}
	return name, false
}

func (s *Sessions) cookie(r *http.Request, kind string) string {
	name, _ := s.cookieName(r, kind)
	if c, err := r.Cookie(name); err == nil {
		return c.Value
	}
	return ""
}

// setCookie deletes the cookie if value is empty.
func (s *Sessions) setCookie(w http.ResponseWriter, r *http.Request, kind, value string, lasts time.Duration) {
	name, secure := s.cookieName(r, kind)
	c := &http.Cookie{Name: name, Value: value, Path: "/", MaxAge: int(lasts.Seconds()), Secure: secure, HttpOnly: true, SameSite: http.SameSiteLaxMode}
	if value == "" {
		c.MaxAge = -1
	}
	http.SetCookie(w, c)
}

func (s *Sessions) begin(w http.ResponseWriter, r *http.Request, p api.Principal, next string) {
	grant, err := s.Auth.Delegate(p, auth.ForBrowser, "", sessionLife)
	if err == nil {
		err = s.Auth.EndGrant(s.cookie(r, sessionCookie))
	}
	if err != nil {
		Problem(w, route.Status(api.AsError(err).Code), err.Error())
		return
	}
	s.Log.InfoContext(r.Context(), "signed in", "key", p.KeyID, "name", p.Name, "org", p.Org, "from", r.RemoteAddr)
	s.setCookie(w, r, sessionCookie, s.Auth.AccessToken(grant, grant.ExpiresAt), sessionLife)
	// http.Redirect would clean the path after it was judged.
	w.Header().Set("Location", localPath(next))
	w.WriteHeader(http.StatusSeeOther)
}

// localPath returns "/" for anything that a browser could take for another site.
func localPath(next string) string {
	path, _, _ := strings.Cut(next, "?")
	u, err := url.Parse(next)
	if err != nil || !strings.HasPrefix(path, "/") || strings.Contains(path, "//") || strings.Contains(path, `\`) {
		return "/"
	}
	return u.String()
}

func (s *Sessions) showSignIn(w http.ResponseWriter, r *http.Request) {
	next := localPath(r.FormValue("next"))
	// This lets `ciresk ci open`, run while the page was showing, count after a reload.
	if _, err := s.Auth.Admit(s.cookie(r, sessionCookie), auth.ForBrowser); err == nil && !strings.HasPrefix(next, SignInPath) {
		w.Header().Set("Location", next)
		w.WriteHeader(http.StatusSeeOther)
		return
	}
	render(w, http.StatusOK, "sign-in", signInPage{Next: next, Provider: s.Provider})
}

func (s *Sessions) signInWithKey(w http.ResponseWriter, r *http.Request) {
	next := localPath(r.PostFormValue("next"))
	pass, err := s.Auth.AdmitFrom(r, strings.TrimSpace(r.PostFormValue("key")), auth.KeysOnly)
	if err == nil {
		err = pass.Principal.Require(api.ScopeJobsRead)
	}
	if err != nil {
		refusal := api.AsError(err)
		if refusal.Code == api.CodeUnauthenticated {
			refusal = api.Errorf(refusal.Code, "that key is unknown, revoked or expired; ask an administrator for one")
		}
		render(w, route.Status(refusal.Code), "sign-in", signInPage{Next: next, Problem: refusal.Message})
		return
	}
	s.begin(w, r, pass.Principal, next)
}

func (s *Sessions) signOut(w http.ResponseWriter, r *http.Request) {
	if err := s.Auth.EndGrant(s.cookie(r, sessionCookie)); err != nil {
		Problem(w, http.StatusInternalServerError, err.Error())
		return
	}
	s.setCookie(w, r, sessionCookie, "", 0)
	http.Redirect(w, r, SignInPath+"?"+url.Values{"next": {localPath(r.PostFormValue("next"))}}.Encode(), http.StatusSeeOther)
}

const (
	linkPath = SignInPath + "/link"
	linkLife = 2 * time.Minute
	// maxLinkPath bounds what each of thousands of tickets keeps in memory.
	maxLinkPath = 4096
)

type link struct {
	principal api.Principal
	path      string
}

// Link serves [route.SignInLink]. Without a public URL, the link is a path.
func (s *Sessions) Link(ctx context.Context, req api.SignInLinkRequest) (api.Reply[api.SignInLink], error) {
	if len(req.Path) > maxLinkPath {
		return api.Reply[api.SignInLink]{}, api.Errorf(api.CodeLimitExceeded, "the path is over the limit of %d bytes; give that of a page, such as /jobs", maxLinkPath)
	}
	p := api.PrincipalFrom(ctx)
	// A link passes through a command line and a browser's history, so it carries only what pages need.
	p.Scopes = auth.Intersect(p.Scopes, auth.JobScopes())
	ticket := s.links.Issue(link{p, req.Path})
	return api.Reply[api.SignInLink]{Data: api.SignInLink{
		URL:       strings.TrimRight(s.Site.PublicURL, "/") + linkPath + "?ticket=" + ticket,
		ExpiresAt: time.Now().Add(linkLife).UTC(),
	}}, nil
}

func (s *Sessions) followLink(w http.ResponseWriter, r *http.Request) {
	l, first, ok := s.links.Redeem(r.FormValue("ticket"))
	if !ok || !first {
		Problem(w, http.StatusForbidden, "this link has been used or has expired; run `ciresk ci open` for a new one")
		return
	}
	s.begin(w, r, l.principal, l.path)
}
