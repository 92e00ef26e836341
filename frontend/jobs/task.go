package jobs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	repb "github.com/bazelbuild/remote-apis/build/bazel/remote/execution/v2"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/proto"

	"github.com/ciresk/ciresk/cas"
	"github.com/ciresk/ciresk/execution"
	"github.com/ciresk/ciresk/execution/lease"
	"github.com/ciresk/ciresk/frontend/api"
	"github.com/ciresk/ciresk/frontend/budget"
	"github.com/ciresk/ciresk/frontend/plan"
)

// A taskRun takes one step of a job to its end.
type taskRun struct {
	*Service
	j    *job
	i    int
	rec  *record
	step *plan.Step
	// t is published only by settle, so no one sees half a result.
	t      taskRecord
	action *plan.Action
	meter  *budget.Meter
}

func (s *Service) runTask(j *job, i int) {
	r := &taskRun{Service: s, j: j, i: i, rec: j.header(), step: j.plan.Steps[i], t: j.task(i)}
	err := r.decide(j.ctx)
	cause := context.Cause(j.ctx)
	if errors.Is(cause, errShutdown) {
		// The next cell runs the task again, and charges for that run alone.
		if r.meter != nil {
			_ = r.meter.Settle(func() error { return nil })
		}
		return
	}
	if err != nil {
		r.t.State, r.t.Reason, r.t.Cost = api.InfraError, api.AsError(err).Message, 0
	}
	if cause != nil && (r.t.State == api.InfraError || r.t.State == api.Cancelled) {
		r.t.State, r.t.Reason = api.Cancelled, cause.Error()
	}
	if r.t.State == api.InfraError {
		s.opts.Log.Warn("task ended in an infrastructure error", "job", j.id, "task", r.t.Name, "reason", r.t.Reason)
	}
	s.settle(j, i, r.t, r.meter)
}

// decide gives the task its final state, or returns why the cell could not.
func (r *taskRun) decide(ctx context.Context) error {
	for _, need := range r.step.Needs {
		if t := r.j.task(need); t.State != api.Succeeded {
			r.t.State, r.t.Reason = api.Skipped, "needs "+t.Name
			return nil
		}
	}
	if ctx.Err() != nil {
		return ctx.Err()
	}
	sources, err := r.sourceOutputs(ctx)
	if err != nil {
		return err
	}
	if r.action, err = r.j.plan.Action(ctx, r.step, sources); err != nil {
		return err
	}
	r.t.Action = r.action.Digest
	r.t.NotRead = r.whyNotRead()
	if r.t.CacheNote = r.t.NotRead; r.t.NotRead == "" {
		if r.replay(ctx) {
			return nil
		}
		r.t.Cache = api.CacheMiss
	}
	return r.execute(ctx)
}

func (r *taskRun) sourceOutputs(ctx context.Context) ([]plan.Output, error) {
	var all []plan.Output
	for _, source := range r.step.Sources {
		t := r.j.task(source)
		outputs, err := r.outputsOf(ctx, r.rec, &t)
		if err != nil {
			return nil, err
		}
		all = append(all, outputs...)
	}
	return all, nil
}

func (s *Service) outputsOf(ctx context.Context, rec *record, t *taskRecord) ([]plan.Output, error) {
	result, err := t.outputs()
	if err != nil {
		return nil, err
	}
	return plan.Outputs(ctx, s.opts.Storage.Blobs(rec.Org), result)
}

// execute runs the command, again after each failure while retries last.
func (r *taskRun) execute(ctx context.Context) error {
	release, err := r.j.plan.Store(ctx, r.step, r.action)
	if err != nil {
		return err
	}
	defer release()
	conditions, err := r.conditions()
	if err != nil {
		return err
	}
	if r.t.Previous, err = r.lastRecorded(); err != nil {
		return err
	}
	r.meter = r.ledger.Meter(r.j.payer, func(e *api.Error) { r.j.cancel(e) })
	request := execution.Request{
		Org: r.rec.Org, Actor: r.rec.KeyID + "/" + r.rec.Actor, Action: r.action.Digest,
		Priority: r.j.priority, Conditions: conditions, Observer: r,
	}
	var seen *evidence
	for {
		r.t.Attempts++
		outcome := r.opts.Executor.Run(ctx, request)
		r.j.hold(outcome.Release)
		// What a cancelled task printed is still worth keeping.
		ctx := context.WithoutCancel(ctx)
		result, report := outcome.Response.GetResult(), lease.ReportOf(outcome.Response.GetResult())
		if err := r.absorb(ctx, outcome, report); err != nil {
			return err
		}
		seen = r.examine(ctx, report).after(seen, r.t.State == api.Succeeded)
		if r.t.State == api.Failed && r.t.Attempts <= r.step.Task.Retries && r.j.ctx.Err() == nil {
			continue
		}
		r.t.Notes = append(r.notes(ctx, report), seen.Notes...)
		if err := r.keepEvidence(ctx, seen); err != nil {
			return err
		}
		r.remember(ctx, result, report)
		return nil
	}
}

func (r *taskRun) conditions() (*lease.Conditions, error) {
	secrets, err := r.secrets(r.rec, r.step)
	if err != nil {
		return nil, err
	}
	group, err := r.warmGroup(r.rec)
	c := &lease.Conditions{
		Untrusted: r.rec.Tier != api.Trusted, WarmGroup: group + r.step.Recipe, WarmName: r.step.WarmName,
		Clean: r.rec.Request.Clean, Borrow: r.rec.Request.Command != nil,
		Secrets: secrets, Egress: r.opts.Policy(r.rec.Org).Egress(r.rec.Tier, r.action.Network),
		StreamOutput: true, Capture: lease.Capture_CAPTURE_ON_CHANGE,
	}
	if !r.step.Task.Cache {
		c.Capture = lease.Capture_CAPTURE_ALWAYS
	}
	return c, err
}

// absorb takes in how one attempt ended, and what it cost.
func (r *taskRun) absorb(ctx context.Context, outcome execution.Outcome, report *lease.Report) (err error) {
	t, live, result := &r.t, r.j.task(r.i), outcome.Response.GetResult()
	t.QueuedAt, t.StartedAt, t.Worker = live.QueuedAt, live.StartedAt, outcome.Worker
	t.DurationMS += outcome.Ran.Milliseconds()
	t.Environment, t.ExitCode = report.GetEnvironment(), nil
	t.State, t.Reason = r.classify(outcome.Response)
	if codes.Code(outcome.Response.GetStatus().GetCode()) == codes.OK {
		t.ExitCode = new(int(result.GetExitCode()))
	}
	if report.GetOutOfMemory() && t.State != api.Succeeded {
		t.Reason = "out of memory; raise the task's `memory`, or make it use less"
	}
	cost := budget.Round(outcome.Ran.Seconds() * outcome.CPUs)
	r.meter.Stop(cost)
	if t.Cost += cost; t.State == api.InfraError {
		t.Cost = 0
	}

	if t.Log, err = r.keepLog(ctx, result); err != nil {
		return err
	}
	if t.Changes = (cas.Digest{}); report.GetChanges() != nil {
		if t.Changes, err = cas.FromProto(report.GetChanges()); err != nil {
			return fmt.Errorf("the worker's changes: %w", err)
		}
	}
	t.Outputs, err = proto.Marshal(onlyOutputs(result))
	return err
}

func onlyOutputs(result *repb.ActionResult) *repb.ActionResult {
	return &repb.ActionResult{
		OutputFiles:       result.GetOutputFiles(),
		OutputDirectories: result.GetOutputDirectories(),
		OutputSymlinks:    result.GetOutputSymlinks(),
	}
}

func (r *taskRun) classify(response *repb.ExecuteResponse) (api.State, string) {
	message := response.GetStatus().GetMessage()
	switch codes.Code(response.GetStatus().GetCode()) {
	case codes.OK:
		switch result := response.GetResult(); {
		case result == nil:
			return api.InfraError, "the worker gave no result"
		case result.GetExitCode() != 0:
			return api.Failed, ""
		}
		return api.Succeeded, ""
	case codes.DeadlineExceeded:
		return api.TimedOut, fmt.Sprintf("ran past its timeout of %s", r.step.Task.Timeout)
	case codes.InvalidArgument:
		return api.Failed, message
	case codes.PermissionDenied:
		r.j.cancel(api.Errorf(api.CodePolicy, "task %s: %s", r.t.Name, message))
		return api.Cancelled, message
	case codes.Canceled:
		if r.j.ctx.Err() != nil {
			return api.Cancelled, ""
		}
	}
	return api.InfraError, cmp.Or(message, codes.Code(response.GetStatus().GetCode()).String())
}

// notes returns what the user should know about a run, apart from its evidence.
func (r *taskRun) notes(ctx context.Context, report *lease.Report) []string {
	notes := report.GetNotes()
	if hosts := report.GetRefusedHosts(); len(hosts) > 0 {
		notes = append(notes, r.refusal(hosts))
	}
	if globs := r.j.plan.Unmatched(ctx, r.step, r.action); len(globs) > 0 {
		notes = append(notes, "these inputs match no file, or only ignored ones: "+strings.Join(globs, ", "))
	}
	if r.t.State == api.Succeeded && r.t.Attempts > 1 {
		notes = append(notes, fmt.Sprintf("passed only on attempt %d", r.t.Attempts))
	}
	return notes
}

func (r *taskRun) refusal(hosts []string) string {
	refused := "the network refused " + strings.Join(hosts, ", ")
	settings := r.opts.Policy(r.rec.Org)
	line := strings.Join(append(r.step.Task.Network.Hosts(), hosts...), ", ")
	switch {
	case r.rec.Tier != api.Trusted:
		return fmt.Sprintf("%s; an untrusted job reaches only what the cell's operator lists: untrusted_hosts: [%s]", refused, line)
	case settings.Egress(api.Trusted, strings.Join(hosts, ",")) == nil:
		return fmt.Sprintf("%s; the cell's operator can add it: trusted_hosts: [%s]", refused, line)
	case r.action.Network == "public":
		return refused + ", whose address is private; the cell's operator can list its range under network.allow_private"
	}
	return fmt.Sprintf("%s; to allow it, give the task the line: network: [%s]", refused, line)
}

// Queued, Started and Output make a taskRun the observer of its action.

func (r *taskRun) Queued() {
	r.meter.Stop(0)
	var last *spool
	r.j.update(func(rec *record) {
		live := &rec.Tasks[r.i]
		live.State, live.Cache, live.Action, live.Attempts = api.Queued, r.t.Cache, r.t.Action, r.t.Attempts
		live.QueuedAt = cmp.Or(live.QueuedAt, time.Now().UTC())
		last, r.j.spools[r.i] = r.j.spools[r.i], nil
	})
	last.release()
}

func (r *taskRun) Started(worker string, cpus float64) {
	r.meter.Start(cpus)
	r.j.update(func(rec *record) {
		live := &rec.Tasks[r.i]
		rec.State, live.State, live.Worker, live.StartedAt = api.Running, api.Running, worker, time.Now().UTC()
	})
}

func (r *taskRun) Output(chunk []byte) {
	r.j.mu.Lock()
	if r.j.spools[r.i] == nil {
		r.j.spools[r.i] = newSpool(r.opts.SpoolDir)
	}
	spool := r.j.spools[r.i]
	r.j.mu.Unlock()
	spool.write(chunk)
	r.j.mu.Lock()
	r.j.printed.fire()
	r.j.mu.Unlock()
}
