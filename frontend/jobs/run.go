package jobs

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	bolt "go.etcd.io/bbolt"

	"github.com/ciresk/ciresk/frontend/api"
	"github.com/ciresk/ciresk/frontend/budget"
)

var (
	errFailFast  = errors.New("another task failed, and the job has --fail-fast")
	errCancelled = errors.New("the job was cancelled")
)

// run takes a live job to its verdict.
func (s *Service) run(j *job) {
	defer s.leave(j)
	ended := make([]chan struct{}, len(j.plan.Steps))
	for i := range ended {
		ended[i] = make(chan struct{})
	}
	var tasks sync.WaitGroup
	for i, step := range j.plan.Steps {
		tasks.Go(func() {
			defer close(ended[i])
			for _, need := range step.Needs {
				<-ended[need]
			}
			if !j.task(i).State.Done() {
				s.runTask(j, i)
			}
			if t := j.task(i); t.broke() && j.header().Request.FailFast {
				j.cancel(errFailFast)
			}
		})
	}
	tasks.Wait()
	if cause := context.Cause(j.ctx); !errors.Is(cause, errShutdown) && !j.header().State.Done() {
		s.finish(j, cause)
	}
}

// settle makes a task's end known. One that ran is stored first, with its
// charge; the others cost nothing to repeat, and are stored with the verdict.
// The last task to end brings the verdict with it, which saves a sync.
func (s *Service) settle(j *job, i int, t taskRecord, meter *budget.Meter) {
	cause := context.Cause(j.ctx)
	last := j.takeTurn(&t) && !errors.Is(cause, errShutdown)
	var ended *record
	if meter != nil {
		rec := j.header()
		flaky := s.newlyFlaky(j.ctx, rec, &t)
		if last {
			ended = j.snapshot()
			ended.Tasks[i], ended.Cost = t, budget.Round(ended.Cost+t.Cost)
			ended.conclude(cause)
		}
		err := meter.Settle(func() error {
			return s.persist(j.id, func(tx *bolt.Tx) error {
				err := errors.Join(budget.Charge(tx, j.payer, t.Cost), putFlaky(tx, rec, flaky))
				if last {
					return errors.Join(err, j.putVerdict(tx, ended))
				}
				return errors.Join(err, putTask(tx, rec, i, &t))
			})
		})
		if err != nil {
			j.cancel(errShutdown)
			return
		}
	}
	var spent *spool
	j.update(func(rec *record) {
		rec.Tasks[i], j.stored[i] = t, meter != nil
		spent, j.spools[i] = j.spools[i], nil
	})
	spent.release()
	if ended != nil {
		s.announce(j, ended)
	}
}

// persist keeps trying, as a full disk may get room again, until the cell shuts down.
func (s *Service) persist(id string, write func(*bolt.Tx) error) error {
	for pause := 100 * time.Millisecond; ; pause = min(2*pause, 10*time.Second) {
		err := s.store.Update(write)
		if err == nil {
			return nil
		}
		s.opts.Log.Error("cannot record a job; check the data directory's disk", "job", id, "error", err)
		s.stuck.Add(1)
		select {
		case <-s.ctx.Done():
		case <-time.After(pause):
		}
		if s.stuck.Add(-1); s.ctx.Err() != nil {
			return err
		}
	}
}

// finish stores the verdict before anyone hears it.
func (s *Service) finish(j *job, cause error) {
	rec := j.snapshot()
	rec.conclude(cause)
	if s.persist(j.id, func(tx *bolt.Tx) error { return j.putVerdict(tx, rec) }) == nil {
		s.announce(j, rec)
	}
}

func (rec *record) conclude(cause error) {
	if rec.State = verdict(rec, cause); rec.State == api.Cancelled {
		rec.Stopped, _ = errors.AsType[*api.Error](cause)
	}
}

// putVerdict stores rec with those of its tasks that are not stored yet.
func (j *job) putVerdict(tx *bolt.Tx, rec *record) error {
	for i := range rec.Tasks {
		if !j.stored[i] {
			if err := putTask(tx, rec, i, &rec.Tasks[i]); err != nil {
				return err
			}
		}
	}
	return closeJob(tx, rec)
}

func (s *Service) announce(j *job, rec *record) {
	j.update(func(live *record) { live.Job, live.Stopped = rec.Job, rec.Stopped })
	s.opts.Log.Debug("job finished", "job", rec.ID, "org", rec.Org, "kind", rec.Kind, "verdict", rec.State, "cost", rec.Cost)
	if s.opts.Finished != nil {
		s.opts.Finished(rec.Job, rec.cacheCounts())
	}
}

func closeJob(tx *bolt.Tx, rec *record) error {
	return errors.Join(
		putJob(tx, rec),
		tx.Bucket(openBucket).Delete([]byte(rec.ID)),
		tx.Bucket(treesBucket).Put(append(rec.treeKey(rec.partitions()[0], rec.Request.Tree.Root), rec.ID...), nil),
		addUsage(tx, rec),
	)
}

// verdict is a success only when no task stands in any other state.
func verdict(rec *record, cause error) api.State {
	has := func(state api.State) bool {
		return slices.ContainsFunc(rec.Tasks, func(t taskRecord) bool { return t.State == state })
	}
	passed := !slices.ContainsFunc(rec.Tasks, func(t taskRecord) bool { return t.State != api.Succeeded })
	switch {
	case passed && len(rec.Tasks) > 0:
		return api.Succeeded
	case cause != nil && !errors.Is(cause, errFailFast):
		return api.Cancelled
	case has(api.Failed):
		return api.Failed
	case has(api.TimedOut):
		return api.TimedOut
	default:
		return api.InfraError
	}
}

// keepUnclaimed is how long a finished speculative job answers the check that it anticipated.
const keepUnclaimed = 10 * time.Minute

// leave undoes enter.
func (s *Service) leave(j *job) {
	defer s.running.Done()
	s.ledger.Leave(j.payer)
	forget := func() {
		if s.joinable[j.rec.Key] == j {
			delete(s.joinable, j.rec.Key)
		}
	}
	s.mu.Lock()
	j.mu.Lock()
	delete(s.live, j.id)
	// A pass is found again through the cache, which knows about drops and audits.
	if j.unclaimed && j.rec.State == api.Failed {
		time.AfterFunc(keepUnclaimed, func() {
			s.mu.Lock()
			defer s.mu.Unlock()
			forget()
		})
	} else {
		forget()
	}
	releases, spools := j.releases, slices.Clone(j.spools)
	j.releases, j.plan = nil, nil
	clear(j.spools)
	j.mu.Unlock()
	if len(s.live) == 0 {
		s.auditor.idle()
	}
	s.mu.Unlock()

	j.cancel(nil)
	close(j.done)
	for _, release := range releases {
		release()
	}
	for _, spool := range spools {
		spool.release()
	}
}

// resumeAll takes up the jobs that were unfinished when the cell last stopped.
func (s *Service) resumeAll() error {
	var open []*record
	err := s.store.View(func(tx *bolt.Tx) error {
		return tx.Bucket(openBucket).ForEach(func(id, org []byte) error {
			rec, err := loadJob(tx, string(org), string(id))
			if rec != nil {
				open = append(open, rec)
			}
			return err
		})
	})
	for _, rec := range open {
		if err == nil {
			err = s.resume(rec)
		}
	}
	if err != nil {
		return fmt.Errorf("take up unfinished jobs: %w", err)
	}
	return nil
}

func (s *Service) resume(rec *record) error {
	planned, release, err := s.plan(s.ctx, rec, &rec.Selection)
	if err != nil {
		rec.State, rec.DurationMS = api.InfraError, time.Since(rec.CreatedAt).Milliseconds()
		rec.Notes = append(rec.Notes, "the job could not go on after the cell restarted; run it again: "+api.AsError(err).Message)
		for _, t := range rec.Tasks {
			rec.Cost += t.Cost
		}
		return s.store.Update(func(tx *bolt.Tx) error { return closeJob(tx, rec) })
	}
	j := s.newJob(*rec, planned, release)
	// Whether someone waited for it was not stored, so assume that they did.
	j.unclaimed = false
	close(j.created)
	s.ledger.Readmit(j.payer)
	s.mu.Lock()
	s.enter(j)
	s.mu.Unlock()
	go s.run(j)
	return nil
}
