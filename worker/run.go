package worker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"syscall"

	repb "github.com/bazelbuild/remote-apis/build/bazel/remote/execution/v2"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/ciresk/ciresk/cas"
	"github.com/ciresk/ciresk/cas/merkle"
	"github.com/ciresk/ciresk/cas/server"
	"github.com/ciresk/ciresk/execution/lease"
	"github.com/ciresk/ciresk/worker/sandbox"
	"github.com/ciresk/ciresk/worker/toolchain"
	"github.com/ciresk/ciresk/worker/workspace"
)

// A run is one lease in progress.
type run struct {
	*Worker
	plan
	lease      *lease.Lease
	conditions *lease.Conditions
	progress   lease.Progress
	secrets    secrets
	store      uploader
	host       toolchain.Host
	pinned     toolchain.Resolved
	distrust   toolchain.Distrust
	space      *workspace.Workspace
	// doubt, once set, is why the workspace must not be used again.
	doubt string
	// fileBytes counts the files that were read for storing.
	fileBytes int64

	result *repb.ActionResult
	times  *repb.ExecutedActionMetadata
	report *lease.Report
}

// Run implements [lease.Runner].
func (w *Worker) Run(ctx context.Context, l *lease.Lease, blobs cas.Blobs, progress lease.Progress) *repb.ExecuteResponse {
	if !w.enter() {
		return &repb.ExecuteResponse{Status: status.New(codes.Unavailable, "the worker is stopping").Proto()}
	}
	defer w.running.Done()
	r := &run{
		Worker: w, lease: l, conditions: l.GetConditions(), progress: progress, store: uploader{blobs: blobs},
		secrets: newSecrets(l.GetConditions().GetSecrets()), report: &lease.Report{},
		times: &repb.ExecutedActionMetadata{Worker: w.config.Name, WorkerStartTimestamp: timestamppb.Now()},
	}
	err := r.run(ctx)
	r.times.WorkerCompletedTimestamp = timestamppb.Now()
	if r.result != nil {
		r.result.ExecutionMetadata = r.times
		err = cmp.Or(err, r.report.Attach(r.times))
	}
	response := &repb.ExecuteResponse{Result: r.result}
	if err != nil {
		response.Status = statusOf(err).Proto()
		response.Status.Message = r.secrets.text(response.Status.Message)
	}
	return response
}

func statusOf(err error) *status.Status {
	switch _, notStarted := errors.AsType[*sandbox.StartError](err); {
	case errors.Is(err, syscall.ENOSPC):
		return status.Newf(codes.ResourceExhausted, "%v; make room on the worker's disk", err)
	case notStarted, errors.Is(err, toolchain.ErrUnusable), errors.Is(err, syscall.ENAMETOOLONG):
		return status.New(codes.InvalidArgument, err.Error())
	}
	return status.Convert(server.Status(err))
}

func (r *run) run(ctx context.Context) (err error) {
	if r.plan, err = r.readPlan(r.lease); err != nil {
		return err
	}
	if err := r.findTools(ctx); err != nil {
		return err
	}
	var note string
	if r.space, note, err = r.pool.Take(r.request(ctx)); err != nil {
		return err
	}
	if note != "" {
		r.notef("%s", note)
	}
	defer func() {
		if r.doubt != "" || r.conditions.GetClean() {
			r.pool.Drop(r.space, r.secrets.text(r.doubt))
		} else {
			r.pool.Return(r.space)
		}
	}()

	r.times.InputFetchStartTimestamp = timestamppb.Now()
	if err := r.space.Update(ctx, r.store.blobs, r.inputs); err != nil {
		if _, harmless := errors.AsType[*workspace.UnreadError](err); !harmless {
			r.doubt = err.Error()
		}
		return err
	}
	err = r.prepare()
	r.times.InputFetchCompletedTimestamp = timestamppb.Now()

	r.space.Begin()
	var ran *execution
	if err == nil {
		takeBack := r.lend()
		ran, err = r.execute(ctx)
		takeBack()
	}
	damage, inspectErr := r.space.Inspect()
	if ran != nil {
		defer ran.close()
		err = cmp.Or(err, inspectErr)
		err = cmp.Or(err, r.publish(ctx, ran, damage, err == nil))
	}
	if inspectErr == nil && r.doubt == "" && !r.conditions.GetClean() {
		inspectErr = r.space.Sweep(damage, r.hostTools)
	}
	if inspectErr != nil {
		r.doubt = inspectErr.Error()
	}
	return err
}

// lend keeps what a borrower leaves behind from deciding a later verdict.
func (r *run) lend() (takeBack func()) {
	if !r.conditions.GetBorrow() || r.conditions.GetClean() {
		return func() {}
	}
	spoilt := r.space.Lend()
	return func() {
		if spoilt() {
			r.notef("the command changed a kept folder or the home, so tasks will not use this workspace again")
		}
	}
}

func (r *run) findTools(ctx context.Context) (err error) {
	if !r.isolated && r.conditions.GetUntrusted() {
		return status.Errorf(codes.FailedPrecondition, "worker %s cannot isolate tasks, so it runs no untrusted work; `ciresk ci doctor` there names the fix", r.config.Name)
	}
	if !r.isolated && len(lease.Values(r.platform, lease.PropImage)) > 0 {
		return status.Errorf(codes.FailedPrecondition, "worker %s cannot isolate tasks, so it cannot run an image; `ciresk ci doctor` there names the fix", r.config.Name)
	}
	if r.pinned, err = r.tools.Resolve(ctx, toolchain.Asker{Org: r.lease.GetOrg(), Untrusted: r.conditions.GetUntrusted()}, r.platform); err != nil {
		return err
	}
	r.host = r.tools.Host()
	var known bool
	if r.report.Environment, known = r.offer(r.host).Environment(r.platform); !known {
		return status.Error(codes.Unavailable, "the worker's tools changed while it was preparing the task")
	}
	if r.pinned.RootFS != "" {
		r.host = toolchain.Host{}
	}
	return nil
}

// request names everything that could make another run's leftovers wrong or unsafe for this one.
func (r *run) request(ctx context.Context) workspace.Request {
	c := r.conditions
	scope := []string{r.lease.GetOrg(), c.GetWarmGroup(), strconv.FormatBool(c.GetUntrusted()), strconv.FormatBool(r.hostTools), strconv.FormatBool(r.isolated)}
	for _, values := range []map[string]string{r.report.GetEnvironment(), c.GetSecrets()} {
		for _, name := range slices.Sorted(maps.Keys(values)) {
			scope = append(scope, name, values[name])
		}
		scope = append(scope, "")
	}
	if r.hostTools { // a setting that the worker no longer has must not linger in a home
		scope = append(scope, slices.Sorted(maps.Keys(r.host.HomeFiles))...)
	}
	return workspace.Request{
		Scope: scope, Keep: r.keep, Name: c.GetWarmName(), Transient: len(c.GetSecrets()) > 0, Clean: c.GetClean(), Borrow: c.GetBorrow(),
		Spare: func(w *workspace.Workspace) bool { return w.WouldLoseMost(ctx, r.store.blobs, r.inputs) },
	}
}

func (r *run) prepare() error {
	if r.hostTools {
		r.distrust = toolchain.DistrustOf(r.space, r.keep, r.inputs.Hex()[:16], r.lease.GetCommand().GetArguments())
		if err := errors.Join(r.space.Furnish(r.host.HomeFiles), r.space.Unfurnish(r.distrust.HomeStale), r.space.Furnish(r.distrust.HomeFiles)); err != nil {
			r.doubt = err.Error()
			return err
		}
	}
	if r.space.Input(r.dir).Kind != merkle.Dir {
		return invalid("working directory %q is not a folder of the input tree", r.dir)
	}
	if stale := slices.Concat(r.collect, r.distrust.Stale); len(stale) > 0 {
		if err := errors.Join(r.space.RemoveStale(stale), r.space.RemoveStaleFolders(r.distrust.StaleFolders)); err != nil {
			r.doubt = err.Error()
			return fmt.Errorf("remove stale files: %w", err)
		}
	}
	for _, o := range r.outputs {
		if err := errors.Join(r.space.RemoveStaleOutput(o.path), r.space.MakeParents(o.path)); err != nil {
			return err
		}
	}
	return nil
}

func (r *run) notef(format string, args ...any) {
	r.report.Notes = append(r.report.Notes, r.secrets.text(fmt.Sprintf(format, args...)))
}
