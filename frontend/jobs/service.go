// Package jobs is the job service, of which the CLI, the HTTP API, MCP and the
// web pages are views. It plans a request into REAPI actions, answers them from
// the cache or has them run, and keeps the record.
//
// Invariants: a job succeeds only if each of its tasks exited 0 on exactly the
// submitted tree, now or in a recorded run with the same key and tools; a job is
// durable before its id is told, and goes on after a restart; a task's result
// and its charge are committed together; every call checks the caller's scope,
// and sees only the caller's organization.
package jobs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"sync"
	"sync/atomic"
	"time"

	repb "github.com/bazelbuild/remote-apis/build/bazel/remote/execution/v2"
	"golang.org/x/sync/singleflight"

	"github.com/ciresk/ciresk/cas"
	"github.com/ciresk/ciresk/cas/recent"
	"github.com/ciresk/ciresk/cas/records"
	"github.com/ciresk/ciresk/execution"
	"github.com/ciresk/ciresk/execution/lease"
	"github.com/ciresk/ciresk/frontend/api"
	"github.com/ciresk/ciresk/frontend/budget"
	"github.com/ciresk/ciresk/frontend/plan"
	"github.com/ciresk/ciresk/frontend/policy"
)

// An Executor runs actions: the cell's own scheduler, or another REAPI cluster.
type Executor interface {
	Run(ctx context.Context, req execution.Request) execution.Outcome
	Offers(org string, p *repb.Platform, untrusted bool) []*lease.Offer
	Fleet(org string) execution.Fleet
}

// Options connect a Service to the rest of the cell.
type Options struct {
	DB       *records.DB
	Storage  cas.Storage
	Executor Executor
	// SpoolDir holds the logs of running tasks. The service empties it at start.
	SpoolDir string
	// URL is where the cell's pages are.
	URL       string
	Retention Retention
	Audits    Audits
	Log       *slog.Logger

	// Each of the rest may be nil.

	Policy       func(org string) policy.Org
	Secret       func(org, name string) (string, bool)
	SignArtifact func(org string, d cas.Digest, name string) (url string, expires time.Time)
	FetchRef     func(ctx context.Context, blobs cas.Blobs, url, ref string) (root cas.Digest, commit string, err error)
	// Finished hears of each job once.
	Finished func(api.Job, api.CacheCounts)
}

// A Service is safe for concurrent use.
type Service struct {
	opts      Options
	store     *store
	ledger    *budget.Ledger
	planner   *plan.Planner
	evidence  *recent.Map[evidenceKey, *evidence]
	artifacts *recent.Map[artifactsKey, []api.Artifact]
	auditor   *auditor
	requests  singleflight.Group

	ctx     context.Context
	stop    context.CancelCauseFunc
	running sync.WaitGroup
	// stuck counts the writes that failed and are being tried again.
	stuck atomic.Int32

	mu sync.Mutex
	// live holds the unfinished jobs by id.
	live map[string]*job
	// joinable holds the jobs that an identical submission gets, by key.
	joinable map[cas.Digest]*job
}

// errShutdown ends a job's run without ending the job.
var errShutdown = api.Errorf(api.CodeUnavailable, "the cell is shutting down; the job goes on when it is back")

// New returns a Service, and takes up the jobs that the last one left unfinished.
func New(opts Options) (*Service, error) {
	opts.Log = cmp.Or(opts.Log, slog.New(slog.DiscardHandler))
	if opts.Policy == nil {
		opts.Policy = func(string) policy.Org { return policy.Org{} }
	}
	if err := errors.Join(os.RemoveAll(opts.SpoolDir), os.MkdirAll(opts.SpoolDir, 0o700)); err != nil {
		return nil, fmt.Errorf("prepare the folder for live logs: %w", err)
	}
	s := &Service{
		opts:      opts,
		planner:   plan.NewPlanner(),
		evidence:  recent.New[evidenceKey, *evidence](16 << 20),
		artifacts: recent.New[artifactsKey, []api.Artifact](50_000),
		live:      map[string]*job{},
		joinable:  map[cas.Digest]*job{},
	}
	var err error
	if s.store, err = openStore(opts.DB); err != nil {
		return nil, err
	}
	if s.ledger, err = budget.Open(opts.DB); err != nil {
		return nil, err
	}
	s.ctx, s.stop = context.WithCancelCause(context.Background())
	s.auditor = newAuditor(s)
	if err := s.resumeAll(); err != nil {
		s.Close()
		return nil, err
	}
	s.running.Go(s.auditor.run)
	s.running.Go(s.retain)
	return s, nil
}

// Close stops the running tasks. Their jobs stay unfinished, for the next Service.
func (s *Service) Close() {
	s.mu.Lock()
	s.stop(errShutdown)
	s.mu.Unlock()
	s.running.Wait()
}

// Ready reports whether the service takes jobs, and can record them.
func (s *Service) Ready() bool { return s.ctx.Err() == nil && s.stuck.Load() == 0 }

// Ledger returns the accounts, for work that is charged without being a job.
func (s *Service) Ledger() *budget.Ledger { return s.ledger }

// Unfinished counts the jobs that are queued or running.
func (s *Service) Unfinished() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.live)
}

func caller(ctx context.Context, scope api.Scope) (api.Principal, error) {
	p := api.PrincipalFrom(ctx)
	return p, p.Require(scope)
}

// find returns a job as it stands, and the job itself while it is unfinished.
func (s *Service) find(ctx context.Context, scope api.Scope, id string) (*record, *job, error) {
	p, err := caller(ctx, scope)
	if err != nil {
		return nil, nil, err
	}
	rec, j, err := s.lookUp(p.Org, id)
	if err != nil {
		return nil, nil, err
	}
	if !sees(p, rec.KeyID) {
		return nil, nil, api.Errorf(api.CodeForbidden, "job %s is another key's, and an untrusted key reaches only its own jobs", id)
	}
	return rec, j, nil
}

// sees keeps an untrusted key from the jobs of others: a summary names the root
// of its tree, and with that every file of any repository can be read.
func sees(p api.Principal, submitter string) bool {
	return p.Tier == api.Trusted || submitter == p.KeyID
}

func (s *Service) lookUp(org, id string) (*record, *job, error) {
	s.mu.Lock()
	j := s.live[id]
	s.mu.Unlock()
	if j != nil && j.org == org {
		return j.snapshot(), j, nil
	}
	rec, err := s.store.load(org, id)
	if err == nil && !rec.State.Done() {
		err = errShutdown
	}
	return rec, nil, err
}

// reply adds the caller's budget. A job of its own supplies what the caller did not say of itself.
func reply[T any](ctx context.Context, s *Service, rec *record, data T, next string) api.Reply[T] {
	p, who := api.PrincipalFrom(ctx), api.ActorFrom(ctx)
	if rec != nil && rec.KeyID == p.KeyID && (who.Actor == "" || who.Actor == rec.Actor) {
		who = api.BudgetRequest{Actor: rec.Actor, Session: cmp.Or(who.Session, rec.Session)}
	}
	report := s.ledger.Report(s.payer(p, who.Actor, who.Session))
	return api.Reply[T]{Data: data, Budget: &report.Budget, Next: next}
}

func (s *Service) payer(p api.Principal, actor, session string) budget.Payer {
	return budget.Payer{Org: p.Org, Key: p.KeyID, Actor: cmp.Or(actor, p.Name), Session: session, Limits: s.opts.Policy(p.Org).Budgets}
}
