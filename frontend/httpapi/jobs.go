package httpapi

import (
	"context"
	"time"

	"github.com/ciresk/ciresk/frontend/api"
	"github.com/ciresk/ciresk/frontend/route"
)

// Jobs is the job service, which checks the caller's organization itself.
type Jobs interface {
	Runs
	Evidence
	Results
	Reports
}

// Runs start, follow and stop jobs.
type Runs interface {
	Submit(context.Context, api.SubmitRequest) (api.Reply[api.Summary], error)
	Wait(ctx context.Context, req api.JobRequest, onChange func(api.Summary)) (api.Reply[api.Summary], error)
	Summary(context.Context, api.SummaryRequest) (api.Reply[api.Summary], error)
	Cancel(context.Context, api.CancelRequest) (api.Reply[api.Cancellation], error)
	List(context.Context, api.ListRequest) (api.Reply[api.JobList], error)
}

// Evidence is what a job printed and made.
type Evidence interface {
	Tests(context.Context, api.PageRequest) (api.Reply[api.TestPage], error)
	Warnings(context.Context, api.PageRequest) (api.Reply[api.WarningPage], error)
	Logs(context.Context, api.LogRequest) (api.Reply[api.LogSlice], error)
	FollowLogs(ctx context.Context, req api.LogRequest, emit func(api.LogPart) error) error
	Artifacts(context.Context, api.PageRequest) (api.Reply[api.ArtifactPage], error)
}

// Results relate a job to its tree and to the cache.
type Results interface {
	Compare(context.Context, api.CompareRequest) (api.Reply[api.Summary], error)
	Changes(context.Context, api.JobRequest) (api.Reply[api.Changes], error)
	ExplainMiss(context.Context, api.JobRequest) (api.Reply[api.Misses], error)
	Drop(context.Context, api.DropRequest) (api.Reply[api.Dropped], error)
}

// Reports are about an organization as a whole.
type Reports interface {
	Budget(context.Context, api.BudgetRequest) (api.Reply[api.BudgetReport], error)
	Fleet(context.Context, api.None) (api.Reply[api.Fleet], error)
	Usage(context.Context, api.UsageRequest) (api.Reply[api.Usage], error)
	Reliability(context.Context, api.None) (api.Reply[api.Reliability], error)
}

func (s *Server) mountJobs() {
	mount(s, route.Submit, s.submit)
	mount(s, route.Wait, s.wait)
	mount(s, route.FollowLogs, s.followLogs)
	Handle(s, route.Summary, s.Jobs.Summary)
	Handle(s, route.Cancel, s.Jobs.Cancel)
	Handle(s, route.List, s.Jobs.List)
	Handle(s, route.Tests, s.Jobs.Tests)
	Handle(s, route.Warnings, s.Jobs.Warnings)
	Handle(s, route.Logs, s.Jobs.Logs)
	Handle(s, route.Artifacts, s.Jobs.Artifacts)
	Handle(s, route.Compare, s.Jobs.Compare)
	Handle(s, route.Changes, s.Jobs.Changes)
	Handle(s, route.ExplainMiss, s.Jobs.ExplainMiss)
	Handle(s, route.Drop, s.Jobs.Drop)
	Handle(s, route.Budget, s.Jobs.Budget)
	Handle(s, route.Fleet, s.Jobs.Fleet)
	Handle(s, route.Usage, s.Jobs.Usage)
	Handle(s, route.Reliability, s.Jobs.Reliability)
}

func (s *Server) submit(x *exchange, req route.Submission) error {
	if req.Wait {
		// Refusing now spares a job whose verdict the caller could not read.
		if err := x.pass.Principal.Require(route.Wait.Scope); err != nil {
			return err
		}
	}
	if x.framed() {
		if err := storeFrames(x.ctx, x.body, x.blobs()); err != nil {
			return err
		}
	}
	x.ctx = api.WithActor(x.ctx, api.BudgetRequest{Actor: req.Actor, Session: req.Session})
	x.keepAlive()
	first, err := s.Jobs.Submit(x.ctx, req.SubmitRequest)
	x.job = first.Data.ID
	if err != nil || !req.Wait || first.Data.State.Done() {
		return respond(x, first, err)
	}

	// Whether the job was joined is a fact of this submission, not of the job.
	onChange := x.progress(func(summary *api.Summary) { summary.Deduplicated = first.Data.Deduplicated })
	if onChange != nil {
		onChange(first.Data)
	}
	last, err := s.Jobs.Wait(x.ctx, api.JobRequest{JobID: first.Data.ID, Passive: req.Speculative}, onChange)
	last.Data.Deduplicated = first.Data.Deduplicated
	return respond(x, last, err)
}

// progress is nil for a client that takes no stream.
func (x *exchange) progress(amend func(*api.Summary)) func(api.Summary) {
	if !x.acceptsStream() {
		return nil
	}
	return func(summary api.Summary) {
		amend(&summary)
		_ = event(x, summary) // A failed write ends the request's context, and with it the wait.
	}
}

func (s *Server) wait(x *exchange, req route.WaitRequest) error {
	const day = 24 * 60 * 60
	if req.TimeoutS < 0 || req.TimeoutS > day {
		return api.Errorf(api.CodeUsage, "timeout_s must be from 1 to %d; leave it out to wait until the job ends", day)
	}
	x.job = req.JobID
	x.keepAlive()
	ctx := x.ctx
	if req.TimeoutS > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, time.Duration(req.TimeoutS)*time.Second)
		defer cancel()
	}
	reply, err := s.Jobs.Wait(ctx, req.JobRequest, x.progress(func(*api.Summary) {}))
	if err != nil && ctx.Err() != nil && x.ctx.Err() == nil {
		reply, err = s.Jobs.Summary(x.ctx, api.SummaryRequest{JobID: req.JobID})
	}
	return respond(x, reply, err)
}

func (s *Server) followLogs(x *exchange, req api.LogRequest) error {
	x.job = req.JobID
	x.keepAlive()
	err := s.Jobs.FollowLogs(x.ctx, req, func(part api.LogPart) error { return event(x, part) })
	return respond(x, api.Reply[api.None]{}, err)
}
