package jobs

import (
	"context"
	"time"

	"github.com/ciresk/ciresk/frontend/api"
)

// progressInterval keeps a job of many quick tasks from flooding those who wait. It never delays the verdict.
const progressInterval = 100 * time.Millisecond

// Wait returns the summary once the job has ended, or ctx's error. Until then
// onChange, which may be nil, hears how the tasks stand.
func (s *Service) Wait(ctx context.Context, req api.JobRequest, onChange func(api.Summary)) (api.Reply[api.Summary], error) {
	rec, j, err := s.find(ctx, api.ScopeJobsRead, req.JobID)
	if err != nil {
		return api.Reply[api.Summary]{}, err
	}
	if j != nil {
		if !req.Passive {
			s.mu.Lock()
			s.claim(j, nil)
			s.mu.Unlock()
		}
		if err := s.follow(ctx, j, onChange); err != nil {
			return api.Reply[api.Summary]{}, err
		}
		if rec = j.snapshot(); !rec.State.Done() {
			return api.Reply[api.Summary]{}, errShutdown
		}
	}
	return s.summarize(ctx, rec, nil, concise)
}

func (s *Service) follow(ctx context.Context, j *job, onChange func(api.Summary)) error {
	var changed <-chan struct{}
	var due <-chan time.Time
	if onChange != nil {
		due = time.After(progressInterval)
	}
	for {
		select {
		case <-j.done:
			return nil
		case <-ctx.Done():
			return ctx.Err()
		case <-changed:
			changed, due = nil, time.After(progressInterval)
		case <-due:
			j.mu.Lock()
			changed, due = j.changed.wait(), nil
			j.mu.Unlock()
			if rec := j.snapshot(); !rec.State.Done() {
				progress, _ := fit(s.outline(rec), whole)
				progress.Notes = nil
				onChange(progress)
			}
		}
	}
}

// claim says that someone wants j's verdict, and whether they are the first to.
// It gives j the priority of the job that by would have been. The caller holds s.mu.
func (s *Service) claim(j, by *job) (first bool) {
	j.mu.Lock()
	first, j.unclaimed = j.unclaimed, false
	j.mu.Unlock()
	if by == nil {
		by = j
	}
	if j.priority.Value() != priorityNormal && !s.ledger.SoftSpent(by.payer) {
		j.priority.Raise(priorityNormal)
	}
	return first
}

// Cancel stops a job and waits for its tasks to end.
func (s *Service) Cancel(ctx context.Context, req api.CancelRequest) (api.Reply[api.Cancellation], error) {
	rec, j, err := s.find(ctx, api.ScopeJobsRun, req.JobID)
	if err != nil {
		return api.Reply[api.Cancellation]{}, err
	}
	stopped := j != nil && s.stopJob(j, req.Superseded)
	if stopped {
		select {
		case <-j.done:
		case <-ctx.Done():
			return api.Reply[api.Cancellation]{}, ctx.Err()
		}
		if rec = j.header(); !rec.State.Done() {
			return api.Reply[api.Cancellation]{}, errShutdown
		}
	}
	answer := api.Cancellation{ID: rec.ID, State: rec.State, Cancelled: stopped && rec.State == api.Cancelled}
	return reply(ctx, s, rec, answer, "ciresk ci summary "+rec.ID), nil
}

// stopJob holds s.mu, so that no one can claim the job between the check and its end.
func (s *Service) stopJob(j *job, onlyUnclaimed bool) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	j.mu.Lock()
	wanted := !j.unclaimed
	j.mu.Unlock()
	if onlyUnclaimed && wanted {
		return false
	}
	j.cancel(errCancelled)
	return true
}
