package jobs

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/ciresk/ciresk/frontend/api"
	"github.com/ciresk/ciresk/frontend/logs"
	"github.com/ciresk/ciresk/manifest"
)

const tailLines = 50

// Summary returns how a job stands, with the failures seen so far.
func (s *Service) Summary(ctx context.Context, req api.SummaryRequest) (api.Reply[api.Summary], error) {
	rec, j, err := s.find(ctx, api.ScopeJobsRead, req.JobID)
	if err != nil {
		return api.Reply[api.Summary]{}, err
	}
	size := concise
	if req.Whole {
		size = whole
	} else if req.Detailed {
		size = detailed
	}
	return s.summarize(ctx, rec, j, size)
}

func (s *Service) summarize(ctx context.Context, rec *record, j *job, size bound) (api.Reply[api.Summary], error) {
	sum := s.outline(rec)
	// A task that passed may have printed what looks like a failure; its exit code says that it is none.
	suspect := func(t *taskRecord) bool { return t.State != api.Succeeded && t.Attempts > 0 }
	if slices.ContainsFunc(rec.Tasks, func(t taskRecord) bool { return suspect(&t) }) {
		found, err := s.gather(ctx, rec, j, suspect)
		var base []*record
		if err == nil {
			base, err = s.baseJobs(rec)
		}
		if err == nil {
			sum.FailingTests = s.failingTests(ctx, rec, found, base)
			_, _, sum.FailingTestsTotal = found.count()
			sum.Errors = slices.DeleteFunc(found.diagnostics(), func(d api.Diagnostic) bool { return d.Severity != api.SeverityError })
			sum.ErrorsTotal = len(sum.Errors)
			err = s.addTail(ctx, &sum, rec, j)
		}
		// The verdict stands without its evidence.
		if err != nil {
			sum.Notes = append(sum.Notes, api.AsError(err).Message)
		}
	}
	sum.Next = nextCommand(rec, &sum)
	sum, cut := fit(sum, size)
	r := reply(ctx, s, rec, sum, sum.Next)
	r.Truncated = cut
	return r, ctx.Err()
}

// outline is a summary as far as the record alone gives it.
func (s *Service) outline(rec *record) api.Summary {
	sum := api.Summary{
		Job: rec.Job, Verdict: rec.State, Stopped: rec.Stopped, Tree: rec.Request.Tree,
		Targets: []string{}, TargetsNote: rec.Selection.Why, FailingTests: []api.Test{},
		Cache: rec.cacheCounts(), Tasks: make([]api.Task, len(rec.Tasks)), TasksTotal: len(rec.Tasks),
		Notes: slices.Clone(rec.Notes), Next: "ciresk ci wait " + rec.ID,
	}
	if !rec.State.Done() {
		sum.Verdict = api.Running
	}
	if !rec.Selection.Full {
		sum.Targets = rec.Selection.Targets
	}
	if s.opts.URL != "" {
		sum.URL = s.opts.URL + "/jobs/" + rec.ID
	}
	if broken := rec.broken(); len(broken) > 0 {
		sum.FirstFailedTask = broken[0].Name
	}
	for i := range rec.Tasks {
		t := &rec.Tasks[i]
		sum.Tasks[i] = t.Task
		sum.TestsTotal += t.Tests
		sum.WarningsTotal += t.Warnings
		if t.State != api.Succeeded {
			sum.FailingTestsTotal += t.Failing
		} else if t.Failing > 0 {
			sum.Notes = append(sum.Notes, fmt.Sprintf("%s exited 0, yet its output shows failing tests (%d); check that its command passes their status on", t.Name, t.Failing))
		}
		for _, note := range t.Notes {
			sum.Notes = append(sum.Notes, t.Name+": "+note)
		}
	}
	return sum
}

// addTail shows where the job first went wrong, or else what was interrupted.
func (s *Service) addTail(ctx context.Context, sum *api.Summary, rec *record, j *job) error {
	i := slices.IndexFunc(rec.Tasks, func(t taskRecord) bool {
		return t.Name == sum.FirstFailedTask || sum.FirstFailedTask == "" && t.State == api.Cancelled && t.Log.Size > 0
	})
	if i < 0 {
		return nil
	}
	l := s.logOf(ctx, rec, j, i)
	defer l.release()
	// One line more than is shown lets fit see that there is more.
	text, _, err := logs.Tail(l.Log, tailLines+1, shapes[0].tail+1)
	sum.Tail, sum.TailTask = text, l.Task
	return err
}

func nextCommand(rec *record, sum *api.Summary) string {
	job := func(command string) string { return "ciresk ci " + command + " " + rec.ID }
	some := func(is func(taskRecord) bool) bool { return slices.ContainsFunc(rec.Tasks, is) }
	switch {
	case !rec.State.Done():
		return job("wait")
	case rec.Stopped != nil && rec.Stopped.Code == api.CodeBudgetExceeded:
		return "ciresk ci budget"
	case rec.State == api.InfraError:
		return "ciresk ci doctor"
	case sum.FailingTestsTotal > 0:
		return job("tests")
	case some(func(t taskRecord) bool { return t.Name == sum.FirstFailedTask && t.refused() }):
		return runAgain(rec)
	case sum.FirstFailedTask != "":
		return job("logs") + " --task " + manifest.ShellQuote(sum.FirstFailedTask)
	case some(func(t taskRecord) bool { return t.Changes.Size > 0 }):
		return job("apply") + " --dry-run"
	case rec.State != api.Succeeded:
		return job("logs") + " --all"
	case sum.WarningsTotal > 0:
		return job("warnings")
	case some(func(t taskRecord) bool { return len(t.Outputs) > 0 }):
		return job("artifacts")
	case sum.TestsTotal > 0:
		return job("tests")
	}
	return job("logs") + " --all"
}

// runAgain is the command that submits a job's task anew.
func runAgain(rec *record) string {
	switch {
	case rec.Request.Command != nil:
		return "ciresk ci check"
	case slices.Contains(strings.Fields("check test build lint"), rec.Kind):
		return "ciresk ci " + rec.Kind
	}
	return "ciresk ci run " + manifest.ShellQuote(rec.Kind) + " --wait"
}
