package web

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"time"

	"github.com/ciresk/ciresk/frontend/api"
)

const (
	rows     = 50
	logLines = 1000
)

type jobListPage struct {
	Filter api.ListRequest
	States []api.State
	Jobs   []api.Job
	Older  string
}

func (s *site) jobList(ctx context.Context, r *http.Request) (view, error) {
	filter := api.ListRequest{
		Repo: r.FormValue("repo"), Ref: r.FormValue("ref"), Actor: r.FormValue("actor"),
		State: api.State(r.FormValue("state")), Cursor: r.FormValue("cursor"), Limit: rows,
	}
	list, err := s.jobs.List(ctx, filter)
	page := jobListPage{Filter: filter, Jobs: list.Data.Jobs, States: []api.State{api.Running, api.Succeeded, api.Failed, api.TimedOut, api.Cancelled, api.InfraError}}
	if list.Data.NextCursor != "" {
		page.Older = with(r.URL, "cursor", list.Data.NextCursor)
	}
	return view{Template: "jobs", Title: "Jobs", Section: "jobs", Live: filter.Cursor == "", Data: page}, err
}

type jobPage struct {
	api.Summary
	CanCancel     bool
	Timeline      []span
	Log           logPanel
	Artifacts     api.ArtifactPage
	MoreArtifacts string
	Misses        api.Misses
	// Lost says what the cell no longer has. The rest of the page stands without it.
	Lost []string
}

type logPanel struct {
	api.LogSlice
	Task, Grep string
	// Problem is about the search, or about a log that is gone.
	Problem string
	// Next goes on from this slice, and Start reads from the first byte.
	Next, Start string
	AtEnd       bool
}

func (s *site) job(ctx context.Context, r *http.Request) (view, error) {
	id := r.PathValue("id")
	summary, err := s.jobs.Summary(ctx, api.SummaryRequest{JobID: id, Whole: true})
	if err != nil {
		return view{}, err
	}
	page := jobPage{Summary: summary.Data, Timeline: timeline(summary.Data), Log: s.logPanel(ctx, r, summary.Data)}
	page.CanCancel = !page.State.Done() && api.PrincipalFrom(ctx).Require(api.ScopeJobsRun) == nil
	artifacts, artifactsErr := s.jobs.Artifacts(ctx, api.PageRequest{JobID: id, Cursor: r.FormValue("artifacts"), Limit: rows})
	if page.Artifacts = artifacts.Data; page.Artifacts.NextCursor != "" {
		page.MoreArtifacts = with(r.URL, "artifacts", page.Artifacts.NextCursor) + "#artifacts"
	}
	misses, missesErr := s.jobs.ExplainMiss(ctx, api.JobRequest{JobID: id})
	page.Misses = misses.Data
	for _, err := range []error{artifactsErr, missesErr} {
		if err != nil {
			page.Lost = append(page.Lost, api.AsError(err).Message)
		}
	}
	return view{Template: "job", Title: fmt.Sprintf("%s %s", page.Kind, page.Verdict), Section: "jobs", Live: !page.State.Done(), Data: page}, nil
}

func (s *site) logPanel(ctx context.Context, r *http.Request, job api.Summary) logPanel {
	panel := logPanel{Task: r.FormValue("task"), Grep: r.FormValue("grep")}
	if !r.Form.Has("task") {
		panel.Task = job.FirstFailedTask
	}
	req := api.LogRequest{JobID: job.ID, Task: panel.Task, All: true, Grep: panel.Grep, Context: 2, Tail: logLines, MaxBytes: 256 << 10}
	if offset, err := strconv.ParseInt(r.FormValue("offset"), 10, 64); err == nil {
		req.Offset = &offset
	}
	slice, err := s.jobs.Logs(ctx, req)
	if err != nil {
		panel.Problem = api.AsError(err).Message
	}
	panel.LogSlice, panel.AtEnd = slice.Data, req.Offset == nil && req.Grep == ""
	if panel.Truncated && panel.AtEnd {
		panel.Start = with(r.URL, "offset", "0") + "#log"
	} else if panel.Truncated {
		panel.Next = with(r.URL, "offset", strconv.FormatInt(panel.NextByteOffset, 10)) + "#log"
	}
	return panel
}

// A span places a task on the job's time axis, in percent.
type span struct {
	api.Task
	QueuedFrom, Queued, From, Ran float64
}

func timeline(job api.Summary) []span {
	length := time.Duration(max(job.DurationMS, 1)) * time.Millisecond
	at := func(t time.Time) float64 { return min(100, max(0, 100*float64(t.Sub(job.CreatedAt))/float64(length))) }
	spans := make([]span, len(job.Tasks))
	for i, t := range job.Tasks {
		spans[i].Task = t
		if t.QueuedAt.IsZero() {
			continue
		}
		started := cmp.Or(t.StartedAt, job.CreatedAt.Add(length))
		// Too thin a bar would not show.
		from := min(at(started), 99.5)
		spans[i].QueuedFrom, spans[i].Queued = at(t.QueuedAt), max(0, from-at(t.QueuedAt))
		if !t.StartedAt.IsZero() {
			spans[i].From, spans[i].Ran = from, max(0.5, at(started.Add(time.Duration(t.DurationMS)*time.Millisecond))-from)
		}
	}
	return spans
}

type testsPage struct {
	api.TestPage
	JobID, More string
}

func (s *site) tests(ctx context.Context, r *http.Request) (view, error) {
	id := r.PathValue("id")
	tests, err := s.jobs.Tests(ctx, api.PageRequest{JobID: id, Cursor: r.FormValue("cursor"), Limit: 4 * rows})
	page := testsPage{TestPage: tests.Data, JobID: id}
	if page.NextCursor != "" {
		page.More = with(r.URL, "cursor", page.NextCursor)
	}
	return view{Template: "tests", Title: "Tests", Section: "jobs", Data: page}, err
}

type workersPage struct {
	api.Fleet
	Slots      int
	Unfinished []api.Job
}

func (s *site) workers(ctx context.Context, _ *http.Request) (view, error) {
	fleet, err := s.jobs.Fleet(ctx, api.None{})
	if err != nil {
		return view{}, err
	}
	list, err := s.jobs.List(ctx, api.ListRequest{State: api.Running, Limit: rows})
	page := workersPage{Fleet: fleet.Data, Unfinished: list.Data.Jobs}
	slices.Reverse(page.Unfinished)
	for _, w := range page.Workers {
		page.Slots += w.Slots
	}
	return view{Template: "workers", Title: "Workers", Section: "workers", Live: true, Data: page}, err
}

func (s *site) flaky(ctx context.Context, _ *http.Request) (view, error) {
	found, err := s.jobs.Reliability(ctx, api.None{})
	return view{Template: "flaky", Title: "Flaky tests", Section: "flaky", Data: found}, err
}
