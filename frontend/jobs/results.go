package jobs

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/ciresk/ciresk/frontend/api"
	"github.com/ciresk/ciresk/frontend/plaintext"
	"github.com/ciresk/ciresk/manifest"
)

// The bounds of a page of tests, warnings or artifacts.
const (
	defaultPage = 20
	maxPage     = 1000
	// A page ends early at this many bytes for each default page's worth that was asked for.
	pageBytes    = 24 << 10
	maxPageBytes = 1 << 20
	maxMessage   = 4000
)

// results are the tests and diagnostics of some of a job's tasks, in the order that they are shown.
type results struct {
	tests          []api.Test
	total, failing int
	diagnostics    []api.Diagnostic
}

var (
	statusOrder  = []api.TestStatus{api.TestFailed, api.TestFlaky, api.TestSkipped, api.TestPassed}
	historyOrder = []api.History{api.HistoryNew, api.HistoryUnknown, api.HistoryFlaky, api.HistoryFailingOnBase}
)

// Tests are shown a group at a time, and within one as they ran.
type testGroup struct {
	status  api.TestStatus
	history api.History
}

func (g testGroup) compare(other testGroup) int {
	return cmp.Or(
		slices.Index(statusOrder, g.status)-slices.Index(statusOrder, other.status),
		slices.Index(historyOrder, g.history)-slices.Index(historyOrder, other.history),
	)
}

// gather collects from the tasks that want accepts. Failing tests get their history.
func (s *Service) gather(ctx context.Context, rec *record, j *job, want func(*taskRecord) bool, passingToo bool) (results, error) {
	var all results
	groups := map[testGroup][]api.Test{}
	base, err := s.baseJobs(rec)
	if err != nil {
		return all, err
	}
	for i := range rec.Tasks {
		t := &rec.Tasks[i]
		if !want(t) {
			continue
		}
		e, err := s.evidenceOf(ctx, rec, j, i)
		if err != nil {
			return all, err
		}
		all.total, all.failing = all.total+e.Total, all.failing+e.Failed
		var known *past
		for _, test := range e.Tests {
			test.Task, test.Shard = t.Of, t.Shard
			if test.Status == api.TestFailed {
				if known == nil {
					known = new(s.pastOf(ctx, rec, t, base))
				}
				test.History = known.history(idOf(test))
			} else if !passingToo {
				continue
			}
			group := testGroup{test.Status, test.History}
			groups[group] = append(groups[group], test)
		}
		for _, d := range e.Diagnostics {
			d.Task = t.Of
			all.diagnostics = append(all.diagnostics, d)
		}
	}
	for _, group := range slices.SortedFunc(maps.Keys(groups), testGroup.compare) {
		all.tests = append(all.tests, groups[group]...)
	}
	all.diagnostics = distinct(all.diagnostics)
	return all, nil
}

// distinct merges what several tasks printed alike, and puts errors first.
func distinct(diagnostics []api.Diagnostic) []api.Diagnostic {
	var merged []api.Diagnostic
	at := map[api.Diagnostic]int{}
	for _, d := range diagnostics {
		key := d
		key.Task, key.Count, d.Count = "", 0, max(d.Count, 1)
		if i, seen := at[key]; seen {
			merged[i].Count += d.Count
			continue
		}
		at[key] = len(merged)
		merged = append(merged, d)
	}
	slices.SortStableFunc(merged, func(a, b api.Diagnostic) int { return strings.Compare(string(a.Severity), string(b.Severity)) })
	return merged
}

func (s *Service) gatherPage(ctx context.Context, req api.PageRequest, passingToo bool) (*record, results, error) {
	rec, j, err := s.find(ctx, api.ScopeJobsRead, req.JobID)
	if err == nil {
		err = rec.checkTask(req.Task)
	}
	if err != nil {
		return nil, results{}, err
	}
	all, err := s.gather(ctx, rec, j, func(t *taskRecord) bool { return t.is(req.Task) }, passingToo)
	return rec, all, err
}

// Tests returns a page of a job's test cases, failing first.
func (s *Service) Tests(ctx context.Context, req api.PageRequest) (api.Reply[api.TestPage], error) {
	rec, all, err := s.gatherPage(ctx, req, true)
	if err != nil {
		return api.Reply[api.TestPage]{}, err
	}
	p := api.TestPage{Total: all.total, FailedTotal: all.failing}
	p.Tests, p.NextCursor, err = page(all.tests, req, func(t api.Test) api.Test { return showTest(t, 60, maxMessage) })
	next := "ciresk ci summary " + rec.ID
	if all.failing > 0 && len(all.tests) > 0 {
		next = "ciresk ci logs " + rec.ID + " --task " + manifest.ShellQuote(all.tests[0].Task)
	}
	return pageReply(ctx, s, rec, p, "tests", req, p.NextCursor, next), err
}

// Warnings returns a page of what compilers and linters said, errors first.
func (s *Service) Warnings(ctx context.Context, req api.PageRequest) (api.Reply[api.WarningPage], error) {
	rec, all, err := s.gatherPage(ctx, req, false)
	if err != nil {
		return api.Reply[api.WarningPage]{}, err
	}
	const maxKinds = 50
	p := api.WarningPage{Unique: len(all.diagnostics), ByKind: map[string]int{}}
	for _, d := range all.diagnostics {
		kind := clip(d.Kind, 1, 80)
		if p.ByKind[kind] == 0 && len(p.ByKind) >= maxKinds {
			kind = "other"
		}
		p.Total += d.Count
		p.ByKind[kind] += d.Count
	}
	p.Warnings, p.NextCursor, err = page(all.diagnostics, req, func(d api.Diagnostic) api.Diagnostic { return showDiagnostic(d, 30, maxMessage) })
	return pageReply(ctx, s, rec, p, "warnings", req, p.NextCursor, "ciresk ci summary "+rec.ID), err
}

// page returns the items from a cursor on, as show words them, and the cursor of the rest.
func page[T any](items []T, req api.PageRequest, show func(T) T) (shown []T, next string, err error) {
	at, err := strconv.Atoi(cmp.Or(req.Cursor, "0"))
	if err != nil || at < 0 || req.Limit < 0 {
		return nil, "", api.Errorf(api.CodeUsage, "the cursor must be a next_cursor of this list, and the limit cannot be negative")
	}
	limit := min(cmp.Or(req.Limit, defaultPage), maxPage)
	room := min(pageBytes*max(1, limit/defaultPage), maxPageBytes)
	shown = []T{}
	for ; at < len(items) && len(shown) < limit; at++ {
		item := show(items[at])
		if room -= jsonSize(item); room < 0 && len(shown) > 0 {
			break
		}
		shown = append(shown, item)
	}
	if at < len(items) {
		next = strconv.Itoa(at)
	}
	return shown, next, nil
}

// pageReply points to the next page, or else to last.
func pageReply[T any](ctx context.Context, s *Service, rec *record, data T, command string, req api.PageRequest, cursor, last string) api.Reply[T] {
	r := reply(ctx, s, rec, data, last)
	if r.Truncated = cursor != ""; r.Truncated {
		r.Next = fmt.Sprintf("ciresk ci %s %s --cursor %s", command, rec.ID, cursor)
		if req.Task != "" {
			r.Next += " --task " + manifest.ShellQuote(req.Task)
		}
	}
	return r
}

func jsonSize[T any](value T) int {
	data, _ := json.Marshal(value) // The api types always encode.
	return len(data)
}

const maxLabel = 300

func showTest(t api.Test, lines, size int) api.Test {
	t.Name, t.Suite, t.File = clip(t.Name, 1, maxLabel), clip(t.Suite, 1, maxLabel), clip(t.File, 1, maxLabel)
	t.Message = clip(t.Message, lines, size)
	return t
}

func showDiagnostic(d api.Diagnostic, lines, size int) api.Diagnostic {
	d.Kind, d.File, d.Message = clip(d.Kind, 1, 80), clip(d.File, 1, maxLabel), clip(d.Message, lines, size)
	return d
}

const cutMark = " […]"

// clip returns the plain start of s, marked if it is not all.
func clip(s string, lines, size int) string {
	s = strings.TrimRight(plaintext.Clean(s), "\n")
	kept := plaintext.Cut(s, size)
	if parts := strings.SplitN(kept, "\n", lines+1); len(parts) > lines {
		kept = strings.Join(parts[:lines], "\n")
	}
	if len(kept) < len(s) {
		return kept + cutMark
	}
	return kept
}
