package jobs

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"sync"

	repb "github.com/bazelbuild/remote-apis/build/bazel/remote/execution/v2"

	"github.com/ciresk/ciresk/cas"
	"github.com/ciresk/ciresk/execution/lease"
	"github.com/ciresk/ciresk/frontend/api"
	"github.com/ciresk/ciresk/frontend/logs"
	"github.com/ciresk/ciresk/frontend/report"
)

const evidenceFormat = 1

// evidence is what was understood of one task's output. Its JSON is a stored
// format. It names no task, since two tasks with one action share it.
type evidence struct {
	Format      int              `json:"format"`
	Tests       []api.Test       `json:"tests,omitempty"`
	Diagnostics []api.Diagnostic `json:"diagnostics,omitempty"`
	// Total and Failed also count the tests that the output did not name.
	Total  int      `json:"total,omitempty"`
	Failed int      `json:"failed,omitempty"`
	Notes  []string `json:"-"`

	// These are made when first needed, and only of evidence that no longer changes.
	indexOnce, placesOnce sync.Once
	index                 map[testID]showing
	places                map[api.TestStatus][]int
}

// placesOf lets a page cost less than the whole list.
func (e *evidence) placesOf(status api.TestStatus) []int {
	e.placesOnce.Do(func() {
		e.places = map[api.TestStatus][]int{}
		for i, t := range e.Tests {
			e.places[t.Status] = append(e.places[t.Status], i)
		}
	})
	return e.places[status]
}

// A showing is how a test did. It can be both, since a name may occur twice.
type showing struct{ passed, failed bool }

// about is what history asks of many runs, for each page.
func (e *evidence) about(test testID) showing {
	e.indexOnce.Do(func() {
		e.index = make(map[testID]showing, len(e.Tests))
		for _, t := range e.Tests {
			was := e.index[idOf(t)]
			e.index[idOf(t)] = showing{
				passed: was.passed || t.Status == api.TestPassed || t.Status == api.TestFlaky,
				failed: was.failed || t.Status == api.TestFailed,
			}
		}
	})
	return e.index[test]
}

func evidenceFrom(found *report.Evidence) *evidence {
	return &evidence{Tests: found.Tests, Diagnostics: found.Diagnostics, Total: found.Total, Failed: found.FailedTotal, Notes: found.Notes}
}

type evidenceKey struct {
	org    string
	digest cas.Digest
}

type testID struct{ suite, name string }

func idOf(t api.Test) testID { return testID{t.Suite, t.Name} }

func (e *evidence) with(statuses ...api.TestStatus) map[testID]api.Test {
	tests := map[testID]api.Test{}
	for _, t := range e.Tests {
		if slices.Contains(statuses, t.Status) {
			tests[idOf(t)] = t
		}
	}
	return tests
}

// after marks the tests that pass now, but failed in the attempt before.
func (e *evidence) after(attempt *evidence, passed bool) *evidence {
	if attempt == nil {
		return e
	}
	failed := attempt.with(api.TestFailed, api.TestFlaky)
	for i, t := range e.Tests {
		if before, ok := failed[idOf(t)]; ok && t.Status == api.TestPassed {
			e.Tests[i], e.Tests[i].Status = before, api.TestFlaky
		}
		delete(failed, idOf(t))
	}
	// Most runners do not name the tests that pass.
	for _, before := range attempt.Tests {
		if _, unnamed := failed[idOf(before)]; unnamed && passed {
			before.Status = api.TestFlaky
			e.Tests = append(e.Tests, before)
		}
	}
	e.Total = max(e.Total, len(e.Tests))
	return e
}

func (s *Service) paths(ctx context.Context, rec *record, root string) report.Paths {
	tree := s.planner.Reader(s.opts.Storage.Blobs(rec.Org)).FS(ctx, rec.Request.Tree.Root)
	dir := rec.Request.Dir
	if rec.Request.Command != nil {
		dir = rec.Request.WorkDir
	}
	return report.Paths{Root: cmp.Or(root, lease.Root), Dir: dir, Tree: tree}
}

func parseLog(log logs.Log, paths report.Paths) (*report.Evidence, error) {
	if log.Size == 0 {
		return report.ParseLog(bytes.NewReader(nil), paths)
	}
	r, err := log.Open(0)
	if err != nil {
		return nil, err
	}
	defer r.Close()
	return report.ParseLog(r, paths)
}

// examine reads an attempt's log and reports. What it cannot read becomes a
// note, since only the exit code decides the verdict.
func (r *taskRun) examine(ctx context.Context, from *lease.Report) *evidence {
	paths := r.paths(ctx, r.rec, from.GetRoot())
	found, err := parseLog(r.storedLog(ctx, r.rec.Org, r.t.Name, r.t.Log), paths)
	if err != nil {
		return &evidence{Notes: []string{"its log could not be read: " + err.Error()}}
	}
	for _, file := range from.GetCollected() {
		if err := r.readReport(ctx, file, func(content io.Reader) { found.AddJUnit(file.GetPath(), content, paths) }); err != nil {
			found.Notes = append(found.Notes, fmt.Sprintf("report %s could not be read: %v", file.GetPath(), err))
		}
	}
	if globs := r.step.Task.Reports; len(globs) > 0 && len(from.GetCollected()) == 0 && r.t.ExitCode != nil {
		found.Notes = append(found.Notes, "the run wrote no report that matches "+some(globs, len(globs)))
	}
	return evidenceFrom(found)
}

func (r *taskRun) readReport(ctx context.Context, file *repb.OutputFile, read func(io.Reader)) error {
	d, err := cas.FromProto(file.GetDigest())
	if err != nil {
		return err
	}
	content, err := r.opts.Storage.Blobs(r.rec.Org).Open(ctx, d, 0)
	if err != nil {
		return err
	}
	defer content.Close()
	read(content)
	return nil
}

func (r *taskRun) keepEvidence(ctx context.Context, e *evidence) error {
	if e.Total == 0 && len(e.Diagnostics) == 0 {
		return nil
	}
	e.Format = evidenceFormat
	data, err := json.Marshal(e)
	if err != nil {
		return fmt.Errorf("encode the test results: %w", err)
	}
	blob := cas.NewBlob(data)
	if err := r.opts.Storage.Blobs(r.rec.Org).Put(ctx, blob); err != nil {
		return fmt.Errorf("store the test results: %w", err)
	}
	r.evidence.Put(evidenceKey{r.rec.Org, blob.Digest}, e, len(data))
	r.t.Evidence = blob.Digest
	e.count(&r.t.findings)
	return nil
}

func (e *evidence) count(f *findings) {
	f.Tests, f.Failing, f.Warnings = e.Total, e.Failed, 0
	for _, d := range e.Diagnostics {
		if d.Severity == api.SeverityWarning {
			f.Warnings++
		}
	}
}

// storedEvidence returns a finished task's evidence, which the caller must not change.
func (s *Service) storedEvidence(ctx context.Context, org string, t *taskRecord) (*evidence, error) {
	if t.Evidence.IsZero() {
		return &evidence{}, nil
	}
	key := evidenceKey{org, t.Evidence}
	if e, ok := s.evidence.Get(key); ok {
		return e, nil
	}
	var e *evidence
	err := s.opts.Storage.Blobs(org).Read(ctx, []cas.Digest{t.Evidence}, func(b cas.Blob) (err error) {
		e, err = decode[evidence](b.Data)
		return err
	})
	if err != nil {
		return nil, evicted(err, "the test results of "+t.Name)
	}
	if e.Format > evidenceFormat {
		return nil, fmt.Errorf("the test results of %s have format %d, which a newer ciresk wrote; upgrade this cell", t.Name, e.Format)
	}
	s.evidence.Put(key, e, int(t.Evidence.Size))
	return e, nil
}

// maxLiveParse bounds the work that looking at a running task costs.
const maxLiveParse = 16 << 20

// evidenceOf is storedEvidence, or for a running task what its output shows so far.
func (s *Service) evidenceOf(ctx context.Context, rec *record, j *job, i int) (*evidence, error) {
	if rec.Tasks[i].State != api.Running {
		return s.storedEvidence(ctx, rec.Org, &rec.Tasks[i])
	}
	l := s.logOf(ctx, rec, j, i)
	defer l.release()
	if l.spool == nil {
		return &evidence{}, nil
	}
	found, err := report.ParseRunning(io.NewSectionReader(l.spool, 0, min(l.Size, maxLiveParse)), s.paths(ctx, rec, ""))
	if err != nil {
		return nil, err
	}
	return evidenceFrom(found), nil
}
