package hook

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/ciresk/ciresk/frontend/check"
	"github.com/ciresk/ciresk/frontend/shellguard"
	"github.com/ciresk/ciresk/frontend/worktree"
)

// A forecast is what a push will publish once the steps before it have run.
type forecast struct {
	project    *check.Project
	tips       []tip
	head       tip
	pushesHead bool
	// moved holds the branches and tags that the steps make or advance.
	moved map[string]tip
}

// foresee replays `git add` and `git commit` on a copy of the index. That
// leaves unreferenced objects in the repository, and changes nothing else.
func foresee(ctx context.Context, p *check.Project, push shellguard.Push) (*forecast, error) {
	head, err := p.Tree.Head(ctx)
	if err != nil {
		return nil, err
	}
	f := &forecast{project: p, head: tip{commit: head.Commit, name: head.Branch}, moved: map[string]tip{}}
	if len(push.Steps) > 0 {
		if err := f.replay(ctx, push.Steps); err != nil {
			return nil, fmt.Errorf("work out what the command would commit: %w", err)
		}
	}
	for _, revision := range push.Revisions {
		t, err := f.resolve(ctx, revision)
		if err != nil {
			return nil, err
		}
		f.add(t)
	}
	if push.ByDefault && pushesOtherBranches(ctx, p) {
		push.Globs = []string{"refs/heads"}
	}
	if len(push.Globs) > 0 {
		err = f.addMatches(ctx, push.Globs)
	}
	return f, err
}

// pushesOtherBranches reports whether git's settings can make a bare push publish more than HEAD.
func pushesOtherBranches(ctx context.Context, p *check.Project) bool {
	settings, _ := worktree.Git(ctx, p.Root, nil, "config", "--get-regexp", `^(push\.default|remote\..*\.(push|mirror))$`)
	for line := range strings.Lines(settings) {
		key, value, _ := strings.Cut(strings.TrimSpace(line), " ")
		if value == "matching" || key != "push.default" && value != "false" && !strings.HasPrefix(strings.TrimPrefix(value, "+"), "HEAD") {
			return true
		}
	}
	return false
}

func (f *forecast) add(t tip) {
	f.pushesHead = f.pushesHead || t.commit == f.head.commit
	if t.commit != "" {
		f.tips = append(f.tips, t)
	}
}

func (f *forecast) resolve(ctx context.Context, revision string) (tip, error) {
	name := strings.TrimPrefix(strings.TrimPrefix(revision, "refs/heads/"), "refs/tags/")
	if t, ok := f.moved[name]; ok {
		return t, nil
	}
	if name == "HEAD" || name == "@" || name == f.head.name {
		return f.head, nil
	}
	if len(f.moved) > 0 && strings.ContainsAny(name, "~^@") {
		return tip{}, fmt.Errorf("%s depends on what comes before the push; push in a command of its own", revision)
	}
	commit, err := f.project.Tree.Resolve(ctx, revision)
	return tip{commit: commit, name: name}, err
}

func (f *forecast) addMatches(ctx context.Context, globs []string) error {
	// git's wildcard in a refspec also matches slashes, and in this listing does not.
	patterns := make([]string, len(globs))
	for i, glob := range globs {
		fixed, _, wild := strings.Cut(glob, "*")
		if patterns[i] = fixed; wild {
			patterns[i] = fixed[:strings.LastIndex(fixed, "/")+1]
		}
	}
	refs, err := worktree.Git(ctx, f.project.Root, nil, append([]string{"for-each-ref", "--format=%(objectname) %(refname:short)", "--"}, patterns...)...)
	if err != nil {
		return err
	}
	var tips []tip
	for line := range strings.Lines(refs) {
		id, name, _ := strings.Cut(strings.TrimSpace(line), " ")
		if _, moved := f.moved[name]; !moved {
			tips = append(tips, tip{commit: id, name: name})
		}
	}
	for _, t := range f.moved {
		f.add(t)
	}
	tips, err = unpublished(ctx, f.project, tips)
	for _, t := range tips {
		f.add(t)
	}
	return err
}

func (f *forecast) replay(ctx context.Context, steps []shellguard.Step) error {
	scratch, err := os.MkdirTemp("", "ciresk-index-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(scratch)
	index := filepath.Join(scratch, "index")
	if err := f.copyIndex(ctx, index); err != nil {
		return err
	}
	env := []string{"GIT_INDEX_FILE=" + index, "GIT_AUTHOR_NAME=ciresk", "GIT_AUTHOR_EMAIL=ciresk", "GIT_COMMITTER_NAME=ciresk", "GIT_COMMITTER_EMAIL=ciresk"}
	for _, step := range steps {
		if top, err := worktree.Git(ctx, step.Dir, nil, "rev-parse", "--show-toplevel"); err != nil || filepath.Clean(top) != f.project.Root {
			continue // It acts on another repository.
		}
		switch step.Kind {
		case shellguard.Stage:
			_, err = worktree.Git(ctx, step.Dir, env, slices.Concat([]string{"add"}, step.Args)...)
		case shellguard.Commit:
			err = f.commit(ctx, env)
		case shellguard.Branch:
			f.head.name = step.Args[0]
			f.moved[f.head.name] = f.head
		case shellguard.Label:
			f.moved[step.Args[0]] = tip{f.head.commit, step.Args[0], f.head.foreseen}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (f *forecast) copyIndex(ctx context.Context, to string) error {
	gitDir, err := worktree.Git(ctx, f.project.Root, nil, "rev-parse", "--absolute-git-dir")
	if err != nil {
		return err
	}
	from := filepath.Join(gitDir, "index")
	info, err := os.Stat(from)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	data, err := os.ReadFile(from)
	if err != nil {
		return err
	}
	// git tells by the index's own time which entries are too recent to trust.
	return errors.Join(os.WriteFile(to, data, 0o600), os.Chtimes(to, info.ModTime(), info.ModTime()))
}

func (f *forecast) commit(ctx context.Context, env []string) error {
	tree, err := worktree.Git(ctx, f.project.Root, env, "write-tree")
	if err != nil {
		return err
	}
	args := []string{"commit-tree", "--no-gpg-sign", "-m", "ciresk push gate", tree}
	if f.head.commit != "" {
		args = append(args, "-p", f.head.commit)
	}
	f.head.commit, err = worktree.Git(ctx, f.project.Root, env, args...)
	f.head.foreseen = true
	f.moved[f.head.name] = f.head
	return err
}
