package jobs

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"time"

	bolt "go.etcd.io/bbolt"

	"github.com/ciresk/ciresk/cas"
	"github.com/ciresk/ciresk/execution"
	"github.com/ciresk/ciresk/execution/lease"
	"github.com/ciresk/ciresk/frontend/api"
	"github.com/ciresk/ciresk/frontend/logs"
)

// Audits say how the cell checks its own cache.
type Audits struct {
	// Rate is the share of hits that are run again on a clean workspace.
	Rate float64 `yaml:"rate"`
	// Idle is how long the cell must have had no job before it audits.
	Idle time.Duration `yaml:"idle"`
}

// DefaultAudits keep a laptop quiet while its owner works.
var DefaultAudits = Audits{Rate: 0.02, Idle: 5 * time.Minute}

const maxPendingAudits = 16

// An audit is a hit that waits to be run again.
type audit struct {
	rec           *record
	task          string
	partition     string
	action, entry cas.Digest
	network       string
}

// An auditor runs audits one at a time, and gives way to any job at once.
type auditor struct {
	*Service
	// wake has room for one signal, which says that the fields below have changed.
	wake chan struct{}

	mu      sync.Mutex
	pending map[cas.Digest]audit
	// quiet is cancelled when a job arrives, and nil until the last has left.
	quiet    context.Context
	endQuiet context.CancelFunc
}

func newAuditor(s *Service) *auditor {
	return &auditor{Service: s, wake: make(chan struct{}, 1), pending: map[cas.Digest]audit{}}
}

// consider samples a hit. An untrusted job gets no say in the fate of a trusted result.
func (a *auditor) consider(r *taskRun, partition string) {
	if rand.Float64() >= a.opts.Audits.Rate || r.rec.Tier != api.Trusted {
		return
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	// Old trees matter less than new ones, so a full list drops an entry rather than refuse one.
	for entry := range a.pending {
		if len(a.pending) >= maxPendingAudits {
			delete(a.pending, entry)
		}
	}
	a.pending[r.t.Entry] = audit{r.rec, r.t.Name, partition, r.t.Action, r.t.Entry, r.action.Network}
}

func (a *auditor) yield() {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.quiet != nil {
		a.endQuiet()
		a.quiet = nil
	}
}

func (a *auditor) idle() {
	a.mu.Lock()
	defer a.mu.Unlock()
	if len(a.pending) == 0 || a.quiet != nil {
		return
	}
	a.quiet, a.endQuiet = context.WithCancel(a.ctx)
	select {
	case a.wake <- struct{}{}:
	default:
	}
}

func (a *auditor) run() {
	for {
		select {
		case <-a.ctx.Done():
			return
		case <-a.wake:
		}
		a.mu.Lock()
		quiet := a.quiet
		a.mu.Unlock()
		if quiet == nil {
			continue
		}
		select {
		case <-quiet.Done():
		case <-time.After(a.opts.Audits.Idle):
		}
		for quiet.Err() == nil && a.next(quiet) {
		}
	}
}

// next runs one pending audit, and reports whether there was one.
func (a *auditor) next(ctx context.Context) bool {
	var chosen audit
	a.mu.Lock()
	for _, chosen = range a.pending {
		break
	}
	a.mu.Unlock()
	if chosen.rec == nil {
		return false
	}
	if err := a.check(ctx, chosen); err != nil && ctx.Err() == nil {
		a.opts.Log.Warn("cannot audit a result", "job", chosen.rec.ID, "task", chosen.task, "error", err)
	}
	if ctx.Err() == nil {
		a.mu.Lock()
		delete(a.pending, chosen.entry)
		a.mu.Unlock()
	}
	return true
}

func (a *auditor) check(ctx context.Context, hit audit) error {
	rec := hit.rec
	group, err := a.warmGroup(rec)
	if err != nil {
		return err
	}
	outcome := a.opts.Executor.Run(ctx, execution.Request{
		Org: rec.Org, Actor: "audit", Action: hit.action, Priority: execution.NewPriority(priorityLast + 1),
		Conditions: &lease.Conditions{Clean: true, WarmGroup: group, Egress: a.opts.Policy(rec.Org).Egress(api.Trusted, hit.network)},
	})
	defer outcome.Release()
	result := outcome.Response.GetResult()
	if status := outcome.Response.GetStatus(); status.GetCode() != 0 {
		return errors.New(status.GetMessage())
	}
	// A failure with other tools says nothing about this entry.
	if result.GetExitCode() == 0 || entryKey(hit.action, lease.ReportOf(result).GetEnvironment()) != hit.entry {
		a.opts.Log.Info("a cached result was audited", "job", rec.ID, "task", hit.task)
		return nil
	}

	ctx = context.WithoutCancel(ctx)
	if err := a.distrust(ctx, rec, hit.partition, hit.entry, true); err != nil {
		return err
	}
	defer a.opts.Log.Warn("a cached pass failed on a clean workspace, and was dropped", "org", rec.Org, "repo", rec.Repo, "job", rec.ID, "task", hit.task)
	finding := api.AuditFinding{Repo: rec.Repo, Task: hit.task, Job: rec.ID, At: time.Now().UTC()}
	if log, err := cas.FromProto(result.GetStdoutDigest()); err == nil {
		// The finding matters more than its excerpt.
		finding.Tail, _, _ = logs.Tail(a.storedLog(ctx, rec.Org, hit.task, log), 20, 2000)
	}
	key := orgKey(rec.Org, a.store.newID(finding.At))
	return a.store.Update(func(tx *bolt.Tx) error { return put(tx, auditsBucket, key, finding) })
}
