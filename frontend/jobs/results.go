package jobs

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"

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

// results are the evidence of some of a job's tasks.
type results []taskEvidence

type taskEvidence struct {
	*evidence
	task *taskRecord
}

func (p taskEvidence) test(i int) api.Test {
	test := p.Tests[i]
	test.Task, test.Shard = p.task.Of, p.task.Shard
	return test
}

// Tests are shown in these orders, and else as they ran.
var (
	statusOrder  = []api.TestStatus{api.TestFailed, api.TestFlaky, api.TestSkipped, api.TestPassed}
	historyOrder = []api.History{api.HistoryNew, api.HistoryUnknown, api.HistoryFlaky, api.HistoryFailingOnBase}
)

// gather collects from the tasks that want accepts.
func (s *Service) gather(ctx context.Context, rec *record, j *job, want func(*taskRecord) bool) (all results, err error) {
	for i := range rec.Tasks {
		if t := &rec.Tasks[i]; want(t) {
			e, err := s.evidenceOf(ctx, rec, j, i)
			if err != nil {
				return nil, err
			}
			all = append(all, taskEvidence{e, t})
		}
	}
	return all, nil
}

// count includes in total and failing the tests that the output did not name.
func (all results) count() (listed, total, failing int) {
	for _, p := range all {
		listed, total, failing = listed+len(p.Tests), total+p.Total, failing+p.Failed
	}
	return listed, total, failing
}

// failingTests gives each its history.
func (s *Service) failingTests(ctx context.Context, rec *record, all results, base []*record) []api.Test {
	groups := make([][]api.Test, len(historyOrder))
	for _, p := range all {
		failed := p.placesOf(api.TestFailed)
		if len(failed) == 0 {
			continue
		}
		known := s.pastOf(ctx, rec, p.task, base)
		for _, i := range failed {
			test := p.test(i)
			test.History = known.history(idOf(test))
			group := slices.Index(historyOrder, test.History)
			groups[group] = append(groups[group], test)
		}
	}
	return slices.Concat(groups...)
}

// testAt returns test i in the order of statusOrder, without a history.
func (all results) testAt(i int) api.Test {
	for _, status := range statusOrder {
		for _, p := range all {
			places := p.placesOf(status)
			if i < len(places) {
				return p.test(places[i])
			}
			i -= len(places)
		}
	}
	return api.Test{}
}

func (all results) diagnostics() []api.Diagnostic {
	var diagnostics []api.Diagnostic
	for _, p := range all {
		for _, d := range p.Diagnostics {
			d.Task = p.task.Of
			diagnostics = append(diagnostics, d)
		}
	}
	return distinct(diagnostics)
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

func (s *Service) gatherPage(ctx context.Context, req api.PageRequest) (*record, results, error) {
	rec, j, err := s.find(ctx, api.ScopeJobsRead, req.JobID)
	if err == nil {
		err = rec.checkTask(req.Task)
	}
	if err != nil {
		return nil, nil, err
	}
	all, err := s.gather(ctx, rec, j, func(t *taskRecord) bool { return t.is(req.Task) })
	return rec, all, err
}

// Tests returns a page of a job's test cases, failing first.
func (s *Service) Tests(ctx context.Context, req api.PageRequest) (api.Reply[api.TestPage], error) {
	rec, all, err := s.gatherPage(ctx, req)
	if err != nil {
		return api.Reply[api.TestPage]{}, err
	}
	base, err := s.baseJobs(rec)
	if err != nil {
		return api.Reply[api.TestPage]{}, err
	}
	// History reorders only the failing tests, so the pages after those do without it.
	failing := sync.OnceValue(func() []api.Test { return s.failingTests(ctx, rec, all, base) })
	at := func(i int) api.Test {
		if test := all.testAt(i); test.Status != api.TestFailed {
			return test
		}
		return failing()[i]
	}
	var p api.TestPage
	var listed int
	listed, p.Total, p.FailedTotal = all.count()
	p.Tests, p.NextCursor, err = page(listed, req, func(i int) api.Test { return showTest(at(i), 60, maxMessage) })
	next := "ciresk ci summary " + rec.ID
	if p.FailedTotal > 0 && listed > 0 && p.NextCursor == "" {
		next = "ciresk ci logs " + rec.ID + " --task " + manifest.ShellQuote(at(0).Task)
	}
	return pageReply(ctx, s, rec, p, "tests", req, p.NextCursor, next), err
}

// Warnings returns a page of what compilers and linters said, errors first.
func (s *Service) Warnings(ctx context.Context, req api.PageRequest) (api.Reply[api.WarningPage], error) {
	rec, all, err := s.gatherPage(ctx, req)
	if err != nil {
		return api.Reply[api.WarningPage]{}, err
	}
	const maxKinds = 50
	diagnostics := all.diagnostics()
	p := api.WarningPage{Unique: len(diagnostics), ByKind: map[string]int{}}
	for _, d := range diagnostics {
		kind := clip(d.Kind, 1, 80)
		if p.ByKind[kind] == 0 && len(p.ByKind) >= maxKinds {
			kind = "other"
		}
		p.Total += d.Count
		p.ByKind[kind] += d.Count
	}
	p.Warnings, p.NextCursor, err = page(len(diagnostics), req, func(i int) api.Diagnostic { return showDiagnostic(diagnostics[i], 30, maxMessage) })
	return pageReply(ctx, s, rec, p, "warnings", req, p.NextCursor, "ciresk ci summary "+rec.ID), err
}

// page returns those of n items from a cursor on, as show words them, and the cursor of the rest.
func page[T any](n int, req api.PageRequest, show func(int) T) (shown []T, next string, err error) {
	at, err := strconv.Atoi(cmp.Or(req.Cursor, "0"))
	if err != nil || at < 0 || req.Limit < 0 {
		return nil, "", api.Errorf(api.CodeUsage, "the cursor must be a next_cursor of this list, and the limit cannot be negative")
	}
	limit := min(cmp.Or(req.Limit, defaultPage), maxPage)
	room := min(pageBytes*max(1, limit/defaultPage), maxPageBytes)
	shown = []T{}
	for ; at < n && len(shown) < limit; at++ {
		item := show(at)
		if room -= jsonSize(item); room < 0 && len(shown) > 0 {
			break
		}
		shown = append(shown, item)
	}
	if at < n {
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
