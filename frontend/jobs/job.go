package jobs

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/ciresk/ciresk/execution"
	"github.com/ciresk/ciresk/frontend/api"
	"github.com/ciresk/ciresk/frontend/budget"
	"github.com/ciresk/ciresk/frontend/plan"
)

// The priorities of jobs, on REAPI's scale, where lower runs first.
const (
	priorityNormal int32 = 0
	priorityLast   int32 = 1 << 30
)

// A job is a record while it is being made.
type job struct {
	id, org  string
	plan     *plan.Plan
	payer    budget.Payer
	priority *execution.Priority
	ctx      context.Context
	// cancel's cause is errShutdown, errFailFast, or the [*api.Error] that stopped the job.
	cancel context.CancelCauseFunc
	// created is closed once the job is stored, or has failed to be with createErr.
	created   chan struct{}
	createErr error
	// done is closed once the verdict is stored, or the cell is shutting down.
	done chan struct{}

	mu  sync.Mutex
	rec record
	// spools holds the output of each running task.
	spools []*spool
	// stored marks the tasks whose final state is stored.
	stored   []bool
	releases []func()
	turns    int
	// unclaimed is set on a speculative job until someone asks for its verdict.
	unclaimed bool
	changed   signal
	printed   signal
}

// A signal wakes those who wait for the next event. Its owner's lock guards it.
type signal struct{ next chan struct{} }

func (s *signal) wait() <-chan struct{} {
	if s.next == nil {
		s.next = make(chan struct{})
	}
	return s.next
}

func (s *signal) fire() {
	if s.next != nil {
		close(s.next)
		s.next = nil
	}
}

// newJob keeps those of rec's tasks that have ended, and starts the plan's others afresh.
func (s *Service) newJob(rec record, p *plan.Plan, release func()) *job {
	j := &job{
		id: rec.ID, org: rec.Org, plan: p, rec: rec,
		priority:  execution.NewPriority(rec.Priority),
		created:   make(chan struct{}),
		done:      make(chan struct{}),
		spools:    make([]*spool, len(p.Steps)),
		stored:    make([]bool, len(p.Steps)),
		releases:  []func(){release},
		unclaimed: rec.Request.Speculative,
	}
	j.payer = s.payer(api.Principal{Org: rec.Org, KeyID: rec.KeyID}, rec.Actor, rec.Session)
	j.payer.Job, j.payer.Ceiling = rec.ID, rec.Request.Budget
	j.ctx, j.cancel = context.WithCancelCause(s.ctx)

	ended := map[string]taskRecord{}
	for _, t := range rec.Tasks {
		ended[t.Name] = t
		j.turns = max(j.turns, t.Turn)
	}
	j.rec.Tasks = make([]taskRecord, len(p.Steps))
	for i, step := range p.Steps {
		if j.rec.Tasks[i], j.stored[i] = ended[step.Name]; !j.stored[i] {
			j.rec.Tasks[i] = taskRecord{Task: api.Task{Name: step.Name, State: api.Waiting, Cache: api.CacheOff}, Of: step.Task.Name, Shard: step.Shard}
		}
	}
	return j
}

func (j *job) snapshot() *record {
	j.mu.Lock()
	defer j.mu.Unlock()
	rec := j.rec
	rec.Tasks = slices.Clone(rec.Tasks)
	rec.Job = j.rowLocked()
	for i := range rec.Tasks {
		if t := &rec.Tasks[i]; t.State == api.Running {
			t.DurationMS = time.Since(t.StartedAt).Milliseconds()
		}
	}
	return &rec
}

// header is the record without its tasks.
func (j *job) header() *record {
	j.mu.Lock()
	defer j.mu.Unlock()
	rec := j.rec
	rec.Job, rec.Tasks = j.rowLocked(), nil
	return &rec
}

func (j *job) rowLocked() api.Job {
	row := j.rec.Job
	if !row.State.Done() {
		row.Cost, row.DurationMS = 0, time.Since(row.CreatedAt).Milliseconds()
		for i := range j.rec.Tasks {
			row.Cost += j.rec.Tasks[i].Cost
		}
		row.Cost = budget.Round(row.Cost)
	}
	return row
}

func (j *job) task(i int) taskRecord {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.rec.Tasks[i]
}

// takeTurn numbers a task's end, and reports whether every other task has ended.
func (j *job) takeTurn(t *taskRecord) (last bool) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.turns++
	t.Turn = j.turns
	return !slices.ContainsFunc(j.rec.Tasks, func(other taskRecord) bool {
		return other.Name != t.Name && !other.State.Done()
	})
}

// update changes the record, and tells those who wait.
func (j *job) update(change func(*record)) {
	j.mu.Lock()
	defer j.mu.Unlock()
	change(&j.rec)
	j.changed.fire()
	j.printed.fire()
}

// hold keeps blobs in the store until the job ends.
func (j *job) hold(release func()) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.releases = append(j.releases, release)
}

// setLast gives a job that has not started the lowest priority.
func (j *job) setLast() {
	j.rec.Priority, j.priority = priorityLast, execution.NewPriority(priorityLast)
}
