package jobs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	bolt "go.etcd.io/bbolt"

	"github.com/ciresk/ciresk/cas"
	"github.com/ciresk/ciresk/frontend/api"
	"github.com/ciresk/ciresk/frontend/plan"
	"github.com/ciresk/ciresk/frontend/worktree"
)

// Submit returns once the job is stored. It is the caller's own new job, or an
// identical one that is under way, or the one that this request id got before.
func (s *Service) Submit(ctx context.Context, req api.SubmitRequest) (api.Reply[api.Summary], error) {
	p, err := caller(ctx, api.ScopeJobsRun)
	if err == nil {
		err = checkRequest(&req)
	}
	if err != nil {
		return api.Reply[api.Summary]{}, err
	}
	req.Actor = cmp.Or(req.Actor, p.Name)
	a, err := s.submitOnce(ctx, p, req)
	report := s.ledger.Report(s.payer(p, req.Actor, req.Session))
	if known, ok := errors.AsType[*api.Error](err); ok {
		refusal := *known
		refusal.Budget = &report.Budget
		return api.Reply[api.Summary]{}, &refusal
	}
	if err != nil {
		return api.Reply[api.Summary]{}, err
	}
	rec, j, err := s.lookUp(p.Org, a.Job)
	if err != nil {
		return api.Reply[api.Summary]{}, err
	}
	r, err := s.summarize(ctx, rec, j, concise)
	r.Budget, r.Data.Deduplicated = &report.Budget, a.Deduplicated
	return r, err
}

// submitOnce gives a request id one answer, however often and whenever it comes.
func (s *Service) submitOnce(ctx context.Context, p api.Principal, req api.SubmitRequest) (answer, error) {
	if req.RequestID == "" {
		return s.submit(ctx, p, req, nil)
	}
	request := indexKey(p.Org, p.KeyID, req.RequestID)
	a, err, _ := s.requests.Do(string(request), func() (any, error) {
		var before *answer
		err := s.store.View(func(tx *bolt.Tx) (err error) {
			before, err = get[answer](tx, requestsBucket, request)
			return err
		})
		if err != nil {
			return answer{}, err
		}
		if before == nil {
			// A resent request may be waiting on this one, so the sender's leaving must not end it.
			return s.submit(context.WithoutCancel(ctx), p, req, request)
		}
		return *before, nil
	})
	// Answering with another request's job would pass off its verdict as this one's.
	got := a.(answer)
	if err == nil && got.Asked != asked(req) {
		err = api.Errorf(api.CodeUsage, "request id %q already made job %s, for another task or tree; give each request its own id", req.RequestID, got.Job)
	}
	return got, err
}

// asked identifies what a request is for. A resend differs only in what its upload cost.
func asked(req api.SubmitRequest) cas.Digest {
	req.Tree.UploadedBlobs, req.Tree.UploadedBytes = 0, 0
	return keyOf(req)
}

func (s *Service) submit(ctx context.Context, p api.Principal, req api.SubmitRequest, request []byte) (answer, error) {
	now, a := time.Now(), answer{Asked: asked(req)}
	tier, why := s.opts.Policy(p.Org).Tier(p, req)
	if req.Tree.Root.IsZero() {
		if s.opts.FetchRef == nil {
			return answer{}, api.Errorf(api.CodeUsage, "this cell fetches no refs; upload the tree, as `ciresk ci run` does")
		}
		var err error
		if req.Tree.Root, req.Commit, err = s.opts.FetchRef(ctx, s.opts.Storage.Blobs(p.Org), req.Repo, req.Ref); err != nil {
			return answer{}, err
		}
		req.Repo = cmp.Or(worktree.RepoName(req.Repo), req.Repo)
	}
	rec := record{
		Job: api.Job{
			ID: s.store.newID(now), Kind: req.Kind, State: api.Queued, Repo: req.Repo, Ref: req.Ref,
			Actor: req.Actor, Session: req.Session, Tier: tier, CreatedAt: now.UTC().Truncate(time.Millisecond),
		},
		Org: p.Org, KeyID: p.KeyID, Request: req,
	}
	if why != "" {
		rec.Notes = append(rec.Notes, "the job is untrusted, because "+why)
	}
	planned, release, err := s.plan(ctx, &rec, nil)
	if err != nil {
		return answer{}, err
	}
	if err := s.checkSecrets(&rec, planned); err != nil {
		release()
		return answer{}, err
	}
	rec.Selection = planned.Selection
	rec.Key = s.jobKey(&rec)
	if rec.Request.Diff != nil {
		rec.Request.Diff = &api.Diff{Base: req.Diff.Base}
	}

	j := s.newJob(rec, planned, release)
	owner, err := s.admit(j)
	if owner != j {
		j.cancel(nil)
		release()
	}
	if err != nil {
		return answer{}, err
	}
	if a.Job, a.Deduplicated = owner.id, owner != j; owner == j {
		return a, s.create(j, request, a)
	}
	if <-owner.created; owner.createErr != nil {
		return answer{}, owner.createErr
	}
	return a, s.store.Update(func(tx *bolt.Tx) error { return putAnswer(tx, request, a) })
}

// plan holds the job's tree until release, and plans its tasks. A job that is
// taken up again passes the selection that it made at first.
func (s *Service) plan(ctx context.Context, rec *record, selected *plan.Selection) (p *plan.Plan, release func(), err error) {
	release, err = s.opts.Storage.Hold(ctx, rec.Org, cas.Holding{Trees: []cas.Digest{rec.Request.Tree.Root}})
	if missing, ok := errors.AsType[*cas.MissingError](err); ok {
		return nil, nil, &api.Error{
			Code: api.CodeMissingBlobs, Missing: missing.Digests,
			Message: fmt.Sprintf("the tree is incomplete: %v; upload it, as `ciresk ci watch --once` does, and submit again", err),
		}
	}
	if errors.Is(err, cas.ErrInvalid) {
		return nil, nil, api.Errorf(api.CodeUsage, "the tree cannot be used: %v; leave out what tasks do not need, or upload it with `ciresk ci watch --once`", err)
	}
	if err != nil {
		return nil, nil, fmt.Errorf("hold tree %s: %w", rec.Request.Tree.Root, err)
	}
	if p, err = s.planner.Plan(ctx, s.opts.Storage, rec.Org, rec.Request, selected); err != nil {
		release()
		return nil, nil, err
	}
	return p, release, nil
}

func (s *Service) checkSecrets(rec *record, p *plan.Plan) error {
	for _, step := range p.Steps {
		if len(step.Task.Secrets) > 0 && rec.Tier != api.Trusted {
			rec.Notes = append(rec.Notes, "the job is untrusted, so its tasks ran without their secrets")
			return nil
		}
		if _, err := s.secrets(rec, step); err != nil {
			return err
		}
	}
	return nil
}

func (s *Service) secrets(rec *record, step *plan.Step) (map[string]string, error) {
	if rec.Tier != api.Trusted || len(step.Task.Secrets) == 0 {
		return nil, nil
	}
	values := map[string]string{}
	for _, name := range step.Task.Secrets {
		held := false
		if s.opts.Secret != nil {
			values[name], held = s.opts.Secret(rec.Org, name)
		}
		if !held {
			return nil, api.Errorf(api.CodePolicy, "task %s needs the secret %s, which the cell does not hold; add it with `ciresk secret set %s`",
				step.Task.Name, name, name)
		}
	}
	return values, nil
}

// jobKey is equal for jobs that would do the same, so that one may stand for both.
func (s *Service) jobKey(rec *record) cas.Digest {
	req := rec.Request
	return keyOf(rec.Org, rec.partitions()[0], req.Repo, req.Diff, req.Tree.Root, req.Dir, req.Kind,
		rec.Selection.Targets, rec.Selection.Full, s.environments(rec, nil),
		req.NoCache, req.Clean, req.FailFast, req.Budget)
}

// maxUnfinished bounds the memory that waiting jobs take.
const maxUnfinished = 10_000

// admit returns the job that will answer j's request: an identical one, or j, now counted as live.
func (s *Service) admit(j *job) (*job, error) {
	req := j.rec.Request
	shared := !req.NoDedup && req.Command == nil
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ctx.Err() != nil {
		return nil, errShutdown
	}
	if twin := s.joinable[j.rec.Key]; twin != nil && shared && s.join(twin, j) {
		return twin, nil
	}
	if len(s.live) >= maxUnfinished {
		return nil, api.Errorf(api.CodeConcurrencyLimited, "the cell is at its limit of %d unfinished jobs; try again when some have finished", maxUnfinished)
	}
	last, refusal := s.ledger.Admit(j.payer)
	if refusal != nil {
		return nil, refusal
	}
	if last {
		j.rec.Notes = append(j.rec.Notes, "the soft budget is spent, so the job has the lowest priority")
	}
	if last || req.Speculative {
		j.setLast()
	}
	s.enter(j)
	return j, nil
}

// enter counts j as live. The caller holds s.mu, and must then run j or call leave.
func (s *Service) enter(j *job) {
	s.live[j.id] = j
	if !j.rec.Request.NoDedup && j.rec.Request.Command == nil {
		s.joinable[j.rec.Key] = j
	}
	s.running.Add(1)
	s.auditor.yield()
}

// join reports whether twin can answer for the newcomer. The caller holds s.mu.
func (s *Service) join(twin, newcomer *job) bool {
	finished := s.live[twin.id] == nil
	if !finished && twin.ctx.Err() != nil {
		return false
	}
	if newcomer.rec.Request.Speculative {
		return true
	}
	first := s.claim(twin, newcomer)
	if finished {
		delete(s.joinable, twin.rec.Key)
		return first
	}
	return true
}

func (s *Service) create(j *job, request []byte, a answer) error {
	if err := s.store.create(j.header(), request, a); err != nil {
		j.createErr = fmt.Errorf("record the job: %w", err)
		j.cancel(j.createErr)
		close(j.created)
		s.leave(j)
		return j.createErr
	}
	close(j.created)
	go s.run(j)
	return nil
}

// The limits of a request's parts.
const (
	maxName    = 512
	maxTargets = 10_000
	maxCommand = 128 << 10
)

func checkRequest(req *api.SubmitRequest) error {
	names := []struct{ field, value string }{
		{"request_id", req.RequestID}, {"kind", req.Kind}, {"repo", req.Repo}, {"ref", req.Ref},
		{"commit", req.Commit}, {"actor", req.Actor}, {"session", req.Session},
	}
	for _, n := range names {
		if len(n.value) > maxName || !plain(n.value) {
			return api.Errorf(api.CodeUsage, "%s must be one line of plain text, of up to %d bytes", n.field, maxName)
		}
	}
	if len(req.Command) == 0 {
		req.Command = nil
	}
	switch {
	case req.Kind == "":
		return api.Errorf(api.CodeUsage, "name the task to run, such as check")
	case req.Repo == "":
		return api.Errorf(api.CodeUsage, "name the repository, such as by its URL")
	case req.Tree.Root.IsZero() && req.Ref == "":
		return api.Errorf(api.CodeUsage, "give the root of an uploaded tree, or a ref for the cell to fetch")
	case req.Command != nil && req.Kind != api.KindExec:
		return api.Errorf(api.CodeUsage, "a command goes with the kind %s only", api.KindExec)
	case !(req.Budget >= 0 && req.Budget < 1e15):
		return api.Errorf(api.CodeUsage, "--budget must be a positive number of vCPU-seconds")
	case len(req.Targets) > maxTargets:
		return api.Errorf(api.CodeLimitExceeded, "over %d targets are named; use --full", maxTargets)
	case len(strings.Join(req.Command, " ")) > maxCommand || slices.ContainsFunc(req.Command, hasNUL):
		return api.Errorf(api.CodeLimitExceeded, "the command is over %d bytes or holds a NUL; put it in a script", maxCommand)
	}
	return nil
}

func hasNUL(s string) bool { return strings.IndexByte(s, 0) >= 0 }
