package check

import (
	"cmp"
	"context"
	"fmt"
	"strconv"
	"strings"

	"github.com/ciresk/ciresk/frontend/api"
	"github.com/ciresk/ciresk/frontend/client"
	"github.com/ciresk/ciresk/frontend/plaintext"
	"github.com/ciresk/ciresk/frontend/worktree"
)

// Options say what to run. In the SubmitRequest, the caller sets the kind, the
// command, the flags and the actor; what describes the tree is filled in.
type Options struct {
	api.SubmitRequest
	// Base replaces the default branch as what the change is measured against.
	Base string
	// Ref runs that revision's tree in place of the working tree. The job is
	// listed under SubmitRequest.Ref if that is set, and else under this.
	Ref string
	// CompareBase runs the base commit if the history of a failing test is unknown.
	CompareBase bool
	Wait        bool
	// OnUpload counts bytes. It is not called for an edit that goes with the submission.
	OnUpload func(done, total int64)
	// OnChange is first called as soon as the job exists.
	OnChange func(api.Summary)
}

// A run is one submission in the making.
type run struct {
	*Project
	client *client.Client
	opts   Options
	// against is the commit that opts.Base names.
	against string
	// pointers is set when the tree lacks Git LFS content.
	pointers bool
	// ifPassed, if not nil, records what a pass proves about the base.
	ifPassed func()
	notes    []string
}

// Run submits the tree and, if asked, waits for the verdict.
func (p *Project) Run(ctx context.Context, c *client.Client, opts Options) (api.Reply[api.Summary], error) {
	return untilSteady(func(attempt int) (api.Reply[api.Summary], error) {
		return p.run(ctx, c, opts, func() (*worktree.Snapshot, error) { return p.snapshot(ctx, attempt) })
	})
}

// RunSnapshot is [Project.Run] for a snapshot of the working tree that the
// caller took. If files have changed since, the error may be [Outdated].
func (p *Project) RunSnapshot(ctx context.Context, c *client.Client, snap *worktree.Snapshot, opts Options) (api.Reply[api.Summary], error) {
	return p.run(ctx, c, opts, func() (*worktree.Snapshot, error) { return snap, nil })
}

func (p *Project) run(ctx context.Context, c *client.Client, opts Options, workingTree func() (*worktree.Snapshot, error)) (reply api.Reply[api.Summary], err error) {
	r := &run{Project: p, client: c, opts: opts}
	req := opts.SubmitRequest
	req.Dir = p.Dir
	// A watcher may outlive the name that the repository had at its start.
	if req.Repo, err = p.Tree.Name(ctx); err != nil {
		return reply, err
	}
	if req.Kind == api.KindExec {
		req.WorkDir = cmp.Or(req.WorkDir, p.WorkDir)
	}
	if opts.Base != "" {
		if r.against, err = p.Tree.Resolve(ctx, opts.Base); err != nil {
			return reply, err
		}
	}
	snap, err := r.choose(ctx, &req, workingTree)
	if err != nil {
		return reply, err
	}
	r.warnOfPointers(snap)
	if req.Diff, err = r.diff(ctx, req, snap); err != nil {
		return reply, err
	}
	if reply, err = r.submit(ctx, req, snap); err != nil {
		return reply, err
	}
	if req.Kind == "check" && len(req.Targets) == 0 {
		p.noteVerdict(snap.Root(), reply.Data.Verdict)
	}
	r.learn(req, snap, reply.Data.Verdict)
	if opts.Wait && reply.Data.FailingTestsTotal > 0 {
		reply = r.withHistory(ctx, req, reply)
	}
	reply.Data.Notes = append(reply.Data.Notes, r.notes...)
	return reply, nil
}

// choose returns the snapshot to run, and names it in req.
func (r *run) choose(ctx context.Context, req *api.SubmitRequest, workingTree func() (*worktree.Snapshot, error)) (_ *worktree.Snapshot, err error) {
	if r.opts.Ref == "" {
		head, err := r.Tree.Head(ctx)
		if err != nil {
			return nil, err
		}
		req.Ref, req.Commit = cmp.Or(req.Ref, head.Branch), head.Commit
		return workingTree()
	}
	req.Ref = cmp.Or(req.Ref, r.opts.Ref)
	if req.Commit, err = r.Tree.Resolve(ctx, r.opts.Ref); err != nil {
		return nil, err
	}
	snap, borrowed, err := r.runnable(ctx, req.Commit)
	if borrowed {
		r.notef("commit %.12s has no %s, so the working tree's was used", req.Commit, r.manifestPath())
	}
	return snap, err
}

func (r *run) warnOfPointers(snap *worktree.Snapshot) {
	const named = 3
	paths, total := snap.Pointers(named)
	for i, path := range paths {
		paths[i] = strconv.Quote(plaintext.Cut(path, 60))
	}
	if total > named {
		paths = append(paths, fmt.Sprintf("and %d more", total-named))
	}
	if r.pointers = total > 0; r.pointers {
		r.notef("tasks see Git LFS pointers in place of %s; run `git lfs pull`", strings.Join(paths, ", "))
	}
}

func (r *run) notef(format string, args ...any) {
	r.notes = append(r.notes, brief(fmt.Sprintf(format, args...)))
}

// brief keeps a note within the room that a summary leaves for it.
func brief(text string) string { return plaintext.Cut(plaintext.Clean(text), 280) }

func (r *run) submit(ctx context.Context, req api.SubmitRequest, snap *worktree.Snapshot) (api.Reply[api.Summary], error) {
	of := ofWorkingTree
	if r.opts.Ref != "" {
		of = ofCommits
	}
	had := r.receipt(r.client, of)
	u := newUpload(r.client.Blobs(), snap, r.opts.OnUpload)
	recorded := false
	record := func(s api.Summary) {
		if !recorded && !req.Speculative {
			last := lastJob{id: s.ID, commit: req.Commit, against: r.against}
			if len(req.Targets) == 0 {
				last.request = r.key(snap.Root(), req.Kind)
			}
			r.noteLast(last)
		}
		if !recorded {
			r.acknowledge(had, snap)
		}
		recorded = true
	}
	reply, err := u.submit(ctx, r.client, req, had, r.opts.Wait, func(s api.Summary) {
		if record(s); r.opts.OnChange != nil {
			r.opts.OnChange(s)
		}
	})
	if err == nil {
		record(reply.Data)
	}
	return reply, err
}

// maxRepairs bounds the uploads to a cell that evicts blobs as fast as they come.
const maxRepairs = 3

// submit takes one round trip if the cell has what the receipt says.
func (u *upload) submit(ctx context.Context, c *client.Client, req api.SubmitRequest, had receipt, wait bool, onChange func(api.Summary)) (reply api.Reply[api.Summary], err error) {
	edit, err := u.since(ctx, had)
	for repairs := 0; err == nil; repairs++ {
		req.Tree = u.tree
		if reply, err = c.SubmitWith(ctx, req, edit, wait, onChange); err == nil {
			// A job that was joined tells what its first submitter uploaded.
			reply.Data.Tree = u.tree
			return reply, nil
		}
		if api.AsError(err).Code != api.CodeMissingBlobs {
			break
		}
		if repairs == maxRepairs {
			return reply, api.Errorf(api.CodeUnavailable, "the cell does not keep the whole tree (%v); give its store more room, or add large files to .gitignore", err)
		}
		edit, err = nil, u.everything(ctx)
	}
	return reply, err
}

// Sync uploads the working tree, and checks that the cell has each of its blobs.
func (p *Project) Sync(ctx context.Context, c *client.Client) (api.Tree, error) {
	return untilSteady(func(attempt int) (api.Tree, error) {
		snap, err := p.snapshot(ctx, attempt)
		if err != nil {
			return api.Tree{}, err
		}
		tree, err := Upload(ctx, c.Blobs(), snap)
		if err == nil {
			p.acknowledge(p.receipt(c, ofWorkingTree), snap)
		}
		return tree, err
	})
}

// Preupload sends what changed since the cell last had the working tree, so
// that a submission of snap need not. Its error may be [Outdated].
func (p *Project) Preupload(ctx context.Context, c *client.Client, snap *worktree.Snapshot) (api.Tree, error) {
	had, u := p.receipt(c, ofWorkingTree), newUpload(c.Blobs(), snap, nil)
	edit, err := u.since(ctx, had)
	if err == nil {
		err = u.blobs.Put(ctx, edit...)
	}
	if err == nil {
		p.acknowledge(had, snap)
	}
	return u.tree, err
}
