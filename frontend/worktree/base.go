package worktree

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/ciresk/ciresk/frontend/api"
)

// Resolve returns the commit that rev names.
func (t *Tree) Resolve(ctx context.Context, rev string) (string, error) {
	r, ok := findRepo(t.Root)
	if !ok {
		return "", api.Errorf(api.CodeUsage, "%s is not in a git repository, so there is no revision %q; leave out --ref and --base", t.Root, rev)
	}
	commit, err := r.commit(ctx, rev)
	if errors.Is(err, errNo) {
		return "", api.Errorf(api.CodeUsage, "git knows no commit %q in %s; check the name, or run `git fetch`", rev, t.Root)
	}
	return commit, err
}

// A Base is the commit that a change is measured from, or why there is none.
type Base struct {
	Commit  string
	Missing string
	// Local is set if it comes from a branch of this clone, where anything can be committed unchecked.
	Local bool
}

// Base returns where commit left the history of against, or of the default
// branch if that is empty. Both are ids, as [Tree.Resolve] gives them.
func (t *Tree) Base(ctx context.Context, commit, against string) (Base, error) {
	r, ok := findRepo(t.Root)
	switch {
	case !ok:
		return Base{Missing: "the tree is not in a git repository"}, nil
	case commit == "":
		return Base{Missing: "the repository has no commit yet"}, nil
	}
	h := horizonOf(t.Root)
	c, err := t.facts.config(ctx, r, h)
	if err != nil {
		return Base{}, err
	}
	if isOn(c.sparse) && isOn(c.promisor) {
		return Base{Missing: "reading the base would download every file that this sparse clone leaves out"}, nil
	}
	candidates := defaultBranches(c.remote)
	files := append(r.refFiles(candidates...), r.shared("shallow"))
	given := mark(0).with(commit).with(against).with(c.remote)
	v, err := t.facts.recall("merge-base", given, h, files, func() ([]string, []string, error) {
		ref, name, files := against, "--base", files
		if ref == "" {
			var err error
			if ref, err = r.firstRef(ctx, candidates); err != nil || ref == "" {
				return []string{"", "there is no default branch to compare with; name one with --base", ""}, files, err
			}
			if name = ref; !slices.Contains(candidates, ref) {
				files = append(slices.Clone(files), r.shared(ref))
			}
		}
		base, err := git(ctx, r.root, "merge-base", commit, ref).text()
		if errors.Is(err, errNo) {
			return []string{"", "there is no merge base with " + name + "; in a shallow clone, run `git fetch --unshallow`", ""}, files, nil
		}
		return []string{base, "", ref}, files, err
	})
	if err != nil {
		return Base{}, err
	}
	return Base{Commit: v[0], Missing: v[1], Local: strings.HasPrefix(v[2], "refs/heads/")}, nil
}

// firstRef returns the first of refs that exists, or the ref that it stands for.
func (r repo) firstRef(ctx context.Context, refs []string) (string, error) {
	out, err := git(ctx, r.root, append([]string{"for-each-ref", "--format=%(refname) %(symref)"}, refs...)...).text()
	for _, ref := range refs {
		for line := range strings.Lines(out) {
			if names := strings.Fields(line); len(names) > 0 && names[0] == ref {
				return names[len(names)-1], err
			}
		}
	}
	return "", err
}
