package web

import (
	"fmt"
	"html/template"
	"net/url"
	"strings"
	"time"

	"github.com/ciresk/ciresk/frontend/api"
	"github.com/ciresk/ciresk/frontend/plaintext"
	"github.com/ciresk/ciresk/frontend/render"
)

func helpers() template.FuncMap {
	return template.FuncMap{
		"bytes":    render.Bytes,
		"count":    render.Count,
		"duration": render.Duration,
		"plain":    plaintext.Clean,
		"words":    func(name any) string { return strings.ReplaceAll(fmt.Sprint(name), "_", " ") },
		"mark":     mark,
		"ago":      func(t time.Time) string { return render.Age(time.Since(t)) + " ago" },
		"stamp":    func(t time.Time) string { return t.UTC().Format(time.RFC3339) },
		"units":    func(cost float64) string { return fmt.Sprintf("%.1f", cost) },
		"local":    local,
	}
}

// mark tells states apart without colour.
func mark(state api.State) string {
	switch state {
	case api.Succeeded:
		return "✓"
	case api.Failed:
		return "✕"
	case api.TimedOut, api.InfraError:
		return "!"
	case api.Running:
		return "●"
	case api.Queued, api.Waiting:
		return "○"
	}
	return "–"
}

// local keeps a link on whichever host the browser reached the cell by.
func local(link string) (string, error) {
	u, err := url.Parse(link)
	if err != nil {
		return "", err
	}
	return u.RequestURI(), nil
}

// with returns the page's own address, with one parameter changed.
func with(page *url.URL, name, value string) string {
	query := page.Query()
	query.Set(name, value)
	return page.Path + "?" + query.Encode()
}
