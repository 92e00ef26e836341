package session

import (
	"bytes"
	"crypto/sha256"
	_ "embed"
	"encoding/base64"
	"html/template"
	"net/http"
	"sync"

	"github.com/ciresk/ciresk/frontend/api"
)

var (
	//go:embed pages.html
	pagesText string
	//go:embed pages.css
	style string
)

var pages = sync.OnceValue(func() *template.Template {
	return template.Must(template.New("").Funcs(template.FuncMap{
		"style": func() template.CSS { return template.CSS(style) },
		"means": means,
	}).Parse(pagesText))
})

type signInPage struct {
	Next, Problem string
	Provider      *Provider
}

// A Consent asks whether a program may act for the person who is signed in.
// The form posts decision=allow or decision=deny to the page's own URL.
type Consent struct {
	Principal api.Principal
	// Client is whatever the program calls itself.
	Client string
	// Destination is the host that receives the answer. It is empty for the person's own computer.
	Destination string
	Scopes      []api.Scope
	// URL is the page's own, to come back to after signing in as someone else.
	URL string
}

// Ask shows the consent page.
func Ask(w http.ResponseWriter, c Consent) { render(w, http.StatusOK, "consent", c) }

// Problem shows a message that names a cause and its fix.
func Problem(w http.ResponseWriter, status int, message string) {
	render(w, status, "problem", message)
}

func render(w http.ResponseWriter, status int, name string, data any) {
	var page bytes.Buffer
	if err := pages().ExecuteTemplate(&page, name, data); err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	sum := sha256.Sum256([]byte(style))
	// There is no form-action, as browsers apply it to the redirects that end these forms.
	w.Header().Set("Content-Security-Policy",
		"default-src 'none'; style-src 'sha256-"+base64.StdEncoding.EncodeToString(sum[:])+"'; base-uri 'none'; frame-ancestors 'none'")
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	w.WriteHeader(status)
	_, _ = page.WriteTo(w)
}

func means(scope api.Scope) string {
	switch scope {
	case api.ScopeJobsRead:
		return "Read jobs, with their logs, files and artifacts"
	case api.ScopeJobsRun:
		return "Run and cancel jobs, spending your budget"
	case api.ScopeCacheRead:
		return "Read the build cache"
	case api.ScopeCacheUpload:
		return "Upload files to the build cache"
	case api.ScopeCacheResults:
		return "Record results in the build cache"
	case api.ScopeExecute:
		return "Run build actions on the workers"
	case api.ScopeWorker:
		return "Join as a worker, and see the tasks and secrets that it runs"
	case api.ScopeAdmin:
		return "Manage the organization's keys, secrets and cached results"
	case api.ScopeOperator:
		return "Manage the whole cell, with every organization"
	}
	return string(scope)
}
