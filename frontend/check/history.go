package check

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/ciresk/ciresk/frontend/api"
	"github.com/ciresk/ciresk/frontend/client"
	"github.com/ciresk/ciresk/frontend/worktree"
)

// WithHistory is for a job that was waited for apart from [Project.Run]. Only
// this tree's last job has a known base, so any other is returned as it is.
func (p *Project) WithHistory(ctx context.Context, c *client.Client, reply api.Reply[api.Summary]) api.Reply[api.Summary] {
	last := p.last()
	if last.id != reply.Data.ID || reply.Data.FailingTestsTotal == 0 || !reply.Data.State.Done() {
		return reply
	}
	r := &run{Project: p, client: c, against: last.against}
	reply = r.withHistory(ctx, api.SubmitRequest{Commit: last.commit}, reply)
	reply.Data.Notes = append(reply.Data.Notes, r.notes...)
	return reply
}

// withHistory relates a job's failing tests to its base commit. The verdict is
// already known, so what goes wrong here becomes a note.
func (r *run) withHistory(ctx context.Context, req api.SubmitRequest, reply api.Reply[api.Summary]) api.Reply[api.Summary] {
	compared, err := r.compare(ctx, req, reply.Data)
	if err != nil && (r.opts.CompareBase || !errors.Is(err, errNoBase)) {
		r.notef("failing tests were not compared with the base: %v", err)
	}
	if compared.Data.ID != reply.Data.ID {
		return reply
	}
	compared.Data.Deduplicated, compared.Data.Tree = reply.Data.Deduplicated, reply.Data.Tree
	return compared
}

var errNoBase = errors.New("no base commit")

// compare returns the last comparison that succeeded, even with an error.
func (r *run) compare(ctx context.Context, req api.SubmitRequest, job api.Summary) (reply api.Reply[api.Summary], err error) {
	base, err := r.base(ctx, req.Commit)
	if err != nil {
		return reply, err
	}
	if base.Commit == "" {
		return reply, fmt.Errorf("%w: %s", errNoBase, base.Missing)
	}
	snap, _, err := r.runnable(ctx, base.Commit)
	if err != nil {
		return reply, err
	}
	question := api.CompareRequest{JobID: job.ID, Base: base.Commit, BaseTree: snap.Root()}
	reply, err = r.client.Compare(ctx, question)
	if err != nil || !r.opts.CompareBase || !slices.ContainsFunc(reply.Data.FailingTests, unknown) {
		return reply, err
	}
	if err := r.runBase(ctx, req, job, base.Commit, snap); err != nil {
		return reply, err
	}
	again, err := r.client.Compare(ctx, question)
	if err != nil {
		return reply, err
	}
	return again, nil
}

func unknown(t api.Test) bool { return t.History == api.HistoryUnknown || t.History == "" }

// runBase runs the job's tasks on the base commit, on the same targets if the base has them.
func (r *run) runBase(ctx context.Context, req api.SubmitRequest, job api.Summary, commit string, snap *worktree.Snapshot) error {
	req.RequestID, req.Ref, req.Commit, req.Diff = "", commit, commit, nil
	req.FailFast, req.Affected, req.Targets, req.Full = false, false, job.Targets, len(job.Targets) == 0
	u := newUpload(r.client.Blobs(), snap, r.opts.OnUpload)
	reply, err := u.submit(ctx, r.client, req, receipt{}, true, nil)
	if err != nil && !req.Full && api.AsError(err).Code == api.CodeUsage {
		req.Targets, req.Full = nil, true
		reply, err = u.submit(ctx, r.client, req, receipt{}, true, nil)
	}
	if err == nil {
		r.notef("job %s ran the base commit %.12s: %s", reply.Data.ID, commit, reply.Data.Verdict)
	}
	return err
}
