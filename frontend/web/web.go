// Package web is the cell's pages, for the people who review what agents did.
//
// Invariants: a page is a view of the job service, called as the signed-in
// person; it is rendered on the server, works without scripts, and loads nothing
// from elsewhere; what a job printed is only ever text.
package web

import (
	"bytes"
	"context"
	"embed"
	"html/template"
	"log/slog"
	"net/http"
	"sync"

	"github.com/ciresk/ciresk/frontend/api"
	"github.com/ciresk/ciresk/frontend/httpapi"
	"github.com/ciresk/ciresk/frontend/route"
	"github.com/ciresk/ciresk/frontend/session"
)

//go:embed assets pages
var files embed.FS

var templates = sync.OnceValue(func() *template.Template {
	return template.Must(template.New("").Funcs(helpers()).ParseFS(files, "pages/*.html"))
})

type site struct {
	jobs httpapi.Jobs
	log  *slog.Logger
}

// A view is a template's name, and what it shows.
type view struct {
	Template, Title string
	// Section is the entry of the menu that the page belongs to.
	Section string
	// Live pages fetch themselves again while they are in sight.
	Live   bool
	Data   any
	Viewer api.Principal
}

// Mount serves the pages to signed-in browsers.
func Mount(mux *http.ServeMux, sessions *session.Sessions, jobs httpapi.Jobs, log *slog.Logger) {
	s := &site{jobs: jobs, log: log}
	for pattern, load := range map[string]func(context.Context, *http.Request) (view, error){
		"GET /jobs":            s.jobList,
		"GET /jobs/{id}":       s.job,
		"GET /jobs/{id}/tests": s.tests,
		"GET /workers":         s.workers,
		"GET /usage":           s.usage,
		"GET /flaky":           s.flaky,
	} {
		mux.Handle(pattern, sessions.Require(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			v, err := load(r.Context(), r)
			s.render(w, r, v, err)
		})))
	}
	mux.Handle("POST /jobs/{id}/cancel", sessions.Require(http.HandlerFunc(s.cancel)))
	mux.Handle("GET /{$}", sessions.Protect(http.RedirectHandler("/jobs", http.StatusFound)))
	mux.Handle("GET /assets/{name}", sessions.Protect(http.FileServerFS(files)))
}

func (s *site) render(w http.ResponseWriter, r *http.Request, v view, failure error) {
	status := http.StatusOK
	if failure != nil {
		problem := api.AsError(failure)
		status, v = route.Status(problem.Code), view{Template: "problem", Title: "That did not work", Data: problem.Message}
	}
	v.Viewer = api.PrincipalFrom(r.Context())
	var page bytes.Buffer
	if err := templates().ExecuteTemplate(&page, v.Template, v); err != nil {
		s.log.Error("cannot render a page", "path", r.URL.Path, "error", err)
		http.Error(w, "the page could not be made; the cell's log says why", http.StatusInternalServerError)
		return
	}
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	w.WriteHeader(status)
	_, _ = page.WriteTo(w)
}

func (s *site) cancel(w http.ResponseWriter, r *http.Request) {
	reply, err := s.jobs.Cancel(r.Context(), api.CancelRequest{JobID: r.PathValue("id")})
	if err != nil {
		s.render(w, r, view{}, err)
		return
	}
	http.Redirect(w, r, "/jobs/"+reply.Data.ID, http.StatusSeeOther)
}
