package check

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/ciresk/ciresk/cas"
	"github.com/ciresk/ciresk/frontend/api"
	"github.com/ciresk/ciresk/frontend/worktree"
)

// maxChanged bounds the paths in a submission. So large a change affects most targets anyway.
const maxChanged = 20_000

// diff is nil unless the changed files decide what runs.
func (r *run) diff(ctx context.Context, req api.SubmitRequest, snap *worktree.Snapshot) (*api.Diff, error) {
	m, err := r.manifestOf(ctx, snap)
	if err != nil || len(req.Command) > 0 {
		return nil, err
	}
	if _, err := m.Plan(req.Kind); err != nil {
		return nil, api.Errorf(api.CodeUsage, "%v", err)
	}
	if req.Full || len(req.Targets) > 0 || req.Kind == "test" && !req.Affected || !m.UsesTargets(req.Kind) {
		return nil, nil
	}
	base, err := r.base(ctx, req.Commit)
	if err != nil || base.Commit == "" {
		return &api.Diff{Unknown: base.Missing}, err
	}
	diff := &api.Diff{Base: base.Commit}
	if !req.Affected && r.noted(failedName) == r.key(snap.Root(), "") {
		diff.Unknown = "a run of every target has failed on these same files"
		return diff, nil
	}
	before, err := r.Tree.Commit(ctx, base.Commit)
	if err != nil {
		diff.Unknown = brief(fmt.Sprintf("the base commit cannot be read: %v", err))
		return diff, ctx.Err()
	}
	if diff.Changed, err = snap.Changed(ctx, before); err == nil && base.Local && r.opts.Ref == "" {
		r.addUnproven(ctx, req.Kind, diff, snap, before)
	}
	if len(diff.Changed) > maxChanged {
		diff.Changed, diff.Unknown = nil, fmt.Sprintf("more than %d files differ from the base", maxChanged)
	}
	return diff, err
}

// addUnproven adds what was committed to a local base since the kind last passed
// on one. Otherwise committing a fault would take it out of every later check.
func (r *run) addUnproven(ctx context.Context, kind string, diff *api.Diff, snap, base *worktree.Snapshot) {
	name := "proven-" + r.key(cas.Digest{}, kind) + ".v1"
	proven, lastPassed, _ := strings.Cut(r.noted(name), ",")
	// Only a pass on exactly its files proves a base: edits may be what mends it.
	if proven != diff.Base && (proven == "" || lastPassed == base.Root().Hex() || kind == "check" && r.Passed(base.Root())) {
		proven = diff.Base
		r.note(name, proven)
	}
	r.ifPassed = func() { r.note(name, proven+","+snap.Root().Hex()) }
	if proven == diff.Base || len(diff.Changed) == 0 {
		return
	}
	var committed []string
	earlier, err := r.Tree.Commit(ctx, proven)
	if err == nil {
		committed, err = base.Changed(ctx, earlier)
	}
	if err != nil {
		diff.Unknown = fmt.Sprintf("commit %.12s, the last base that passed, cannot be read", proven)
	} else if all := slices.Compact(slices.Sorted(slices.Values(slices.Concat(diff.Changed, committed)))); len(all) > len(diff.Changed) {
		diff.Changed = all
		r.notef("the files committed since %.12s count as changed, until %s has passed on exactly the files of a commit", proven, kind)
	}
}

// learn remembers what a verdict means for later selections.
func (r *run) learn(req api.SubmitRequest, snap *worktree.Snapshot, verdict api.State) {
	unnarrowed := len(req.Command) == 0 && len(req.Targets) == 0 && (req.Full || req.Kind == "test" && !req.Affected)
	if verdict == api.Failed && unnarrowed {
		r.note(failedName, r.key(snap.Root(), ""))
	}
	if verdict == api.Succeeded && r.ifPassed != nil {
		r.ifPassed()
	}
}

// base is missing where reading it would start a download that no one asked for.
func (r *run) base(ctx context.Context, commit string) (worktree.Base, error) {
	if r.pointers && !r.opts.CompareBase {
		return worktree.Base{Missing: "reading the base would download the Git LFS files that this tree lacks"}, nil
	}
	return r.Tree.Base(ctx, commit, r.against)
}
