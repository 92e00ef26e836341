package jobs

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/ciresk/ciresk/cas"
	"github.com/ciresk/ciresk/frontend/api"
	"github.com/ciresk/ciresk/frontend/logs"
)

// A bound is the most JSON that a summary may take, at 4 bytes a token and with room for its envelope.
type bound int

const (
	concise  bound = 2000*4 - 800
	detailed bound = 8000*4 - 800
	whole    bound = math.MaxInt32
)

// A shape is how much of each part a summary shows: counts, and sizes in bytes.
type shape struct {
	tasks, tests, errors, notes, targets int
	message, tail, text                  int
}

// shapes go from generous to bare. The tail gives way before the failing
// tests do, since it mostly repeats them. The last always fits.
var shapes = [...]shape{
	{tasks: 200, tests: 20, errors: 20, notes: 30, targets: 200, message: 1500, tail: 12_000, text: 1000},
	{tasks: 40, tests: 20, errors: 20, notes: 12, targets: 40, message: 700, tail: 4500, text: 500},
	{tasks: 12, tests: 20, errors: 10, notes: 6, targets: 20, message: 400, tail: 3000, text: 400},
	{tasks: 6, tests: 20, errors: 8, notes: 4, targets: 10, message: 200, tail: 1200, text: 300},
	{tasks: 4, tests: 20, errors: 6, notes: 3, targets: 5, message: 90, tail: 500, text: 300},
	{tasks: 4, tests: 12, errors: 6, notes: 3, targets: 5, message: 160, tail: 700, text: 300},
	{tasks: 4, tests: 6, errors: 4, notes: 3, targets: 5, message: 200, tail: 700, text: 200},
	{tasks: 2, tests: 2, errors: 1, notes: 1, targets: 2, message: 100, tail: 300, text: 100},
	{tasks: 1, text: 40},
}

// fit returns the most generous view of a summary that stays within a bound, and whether it leaves anything out.
func fit(full api.Summary, size bound) (view api.Summary, cut bool) {
	for _, sh := range shapes {
		if size == whole {
			sh.tasks, sh.targets = len(full.Tasks), len(full.Targets)
		}
		if view, cut = sh.apply(full, size != concise); size == whole || jsonSize(view) <= int(size) {
			break
		}
	}
	return view, cut
}

func (sh shape) apply(full api.Summary, details bool) (view api.Summary, cut bool) {
	view = full
	var cuts []string
	showing := func(shown, total int, what string) int {
		if shown < total {
			cuts = append(cuts, fmt.Sprintf("%d of %d %s", shown, total, what))
		}
		return min(shown, total)
	}

	view.FailingTests = make([]api.Test, showing(min(sh.tests, len(full.FailingTests)), full.FailingTestsTotal, "failing tests"))
	for i := range view.FailingTests {
		view.FailingTests[i] = showTest(full.FailingTests[i], 5, sh.message)
		view.FailingTests[i].DurationMS = 0
		cut = cut || strings.HasSuffix(view.FailingTests[i].Message, cutMark)
	}
	view.Errors = make([]api.Diagnostic, showing(sh.errors, len(full.Errors), "errors"))
	for i := range view.Errors {
		view.Errors[i] = showDiagnostic(full.Errors[i], 5, sh.message)
	}
	view.Tasks = mostTelling(full.Tasks, showing(sh.tasks, len(full.Tasks), "tasks"))
	for i := range view.Tasks {
		t := &view.Tasks[i]
		t.Reason, t.CacheNote, t.Worker = clip(t.Reason, 4, sh.text), clip(t.CacheNote, 1, sh.text), clip(t.Worker, 1, 64)
		if !details {
			t.Action, t.CachedFrom, t.QueuedAt, t.StartedAt = cas.Digest{}, "", time.Time{}, time.Time{}
		}
		if t.Attempts == 1 {
			t.Attempts = 0
		}
	}
	view.Targets = clipAll(full.Targets[:showing(sh.targets, len(full.Targets), "targets")], sh.text)
	view.Notes = clipAll(full.Notes[:showing(sh.notes, len(full.Notes), "notes")], sh.text)
	view.TargetsNote = clip(full.TargetsNote, 1, sh.text)
	view.Repo, view.Ref, view.Actor, view.Session = clip(full.Repo, 1, sh.text), clip(full.Ref, 1, sh.text), clip(full.Actor, 1, sh.text), clip(full.Session, 1, sh.text)
	if full.Stopped != nil {
		view.Stopped = &api.Error{Code: full.Stopped.Code, Message: clip(full.Stopped.Message, 2, sh.text)}
	}

	all := false
	if view.Tail = ""; sh.tail > 0 {
		view.Tail, all = logs.LastLines(full.Tail, tailLines, sh.tail)
	}
	if !all && full.Tail != "" {
		cuts = append(cuts, fmt.Sprintf("the last %d lines of output", strings.Count(view.Tail, "\n")))
	}
	if len(cuts) > 0 {
		view.Notes = append(view.Notes, "showing "+strings.Join(cuts, ", "))
	}
	return view, cut || len(cuts) > 0
}

func clipAll(texts []string, size int) []string {
	clipped := make([]string, len(texts))
	for i, text := range texts {
		clipped[i] = clip(text, 2, size)
	}
	return clipped
}

var taskOrder = []api.State{api.Failed, api.TimedOut, api.InfraError, api.Running, api.Cancelled, api.Queued, api.Skipped, api.Waiting, api.Succeeded}

// mostTelling returns n tasks: all in the plan's order, or else failures first and hits last.
func mostTelling(tasks []api.Task, n int) []api.Task {
	tasks = slices.Clone(tasks)
	if n < len(tasks) {
		rank := func(t api.Task) int {
			if t.Cache == api.CacheHit {
				return len(taskOrder)
			}
			return slices.Index(taskOrder, t.State)
		}
		slices.SortStableFunc(tasks, func(a, b api.Task) int { return rank(a) - rank(b) })
	}
	return tasks[:n]
}
