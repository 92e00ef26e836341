// Package apply brings what a job did to the files of its tree back into the working tree.
//
// Invariants: the list of changes is not trusted. Nothing is written unless
// every file is as the job found it, or already as the job left it, and all new
// content has arrived. No write goes outside the tree, into a .git, or through
// a link. Each file is replaced in one step.
package apply

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/ciresk/ciresk/cas"
	"github.com/ciresk/ciresk/frontend/api"
	"github.com/ciresk/ciresk/frontend/worktree"
)

// An Action is what happens to a file.
type Action string

// The actions.
const (
	Added    Action = "added"
	Modified Action = "modified"
	Deleted  Action = "deleted"
)

// A File is one file that was written or deleted, or on a dry run would be.
type File struct {
	Path   string `json:"path"`
	Action Action `json:"action"`
}

// A Result says what was done. Paths are relative to the tree's root.
type Result struct {
	DryRun bool   `json:"dry_run"`
	Files  []File `json:"files"`
	// Current counts the files that were as the job left them already.
	Current int `json:"current"`
	// Ignored counts the new files that were skipped because git ignores them.
	Ignored int `json:"ignored"`
	// Diff is set on a dry run. It is free of terminal escapes, and says where it is cut.
	Diff    string `json:"diff,omitempty"`
	DiffCut bool   `json:"diff_cut,omitempty"`
}

// Apply makes changes in the working tree at root, or with dryRun only describes them.
func Apply(ctx context.Context, root string, changes api.Changes, blobs cas.Blobs, dryRun bool) (Result, error) {
	dir, err := os.OpenRoot(root)
	if err != nil {
		return Result{}, fmt.Errorf("open the working tree: %w", err)
	}
	defer dir.Close()
	p, err := newPlan(dir, changes.Changes)
	if err != nil {
		return Result{}, err
	}
	result := Result{DryRun: dryRun, Files: []File{}}
	if result.Ignored, err = p.skipIgnored(ctx); err != nil {
		return Result{}, err
	}
	if result.Current, err = p.compare(); err != nil {
		return Result{}, err
	}
	content, err := download(ctx, blobs, p.changes)
	if err != nil {
		return Result{}, err
	}
	defer content.remove()
	// Someone may have gone on editing during the download.
	if _, err = p.compare(); err != nil {
		return Result{}, err
	}
	for _, c := range p.changes {
		result.Files = append(result.Files, File{c.Path, actionOf(c)})
	}
	if dryRun {
		result.Diff, result.DiffCut, err = p.diff(content)
		return result, err
	}
	return result, p.write(content)
}

func actionOf(c api.Change) Action {
	switch {
	case c.Before == nil:
		return Added
	case c.After == nil:
		return Deleted
	}
	return Modified
}

// skipIgnored drops new files that are build output to git.
func (p *plan) skipIgnored(ctx context.Context) (int, error) {
	var added []string
	for _, c := range p.changes {
		if c.Before == nil && p.obstacle(c.Path) == "" {
			added = append(added, c.Path)
		}
	}
	tree, err := worktree.Open(p.root.Name(), "")
	if err != nil {
		return 0, err
	}
	ignored, err := tree.Ignored(ctx, added)
	all := len(p.changes)
	p.changes = slices.DeleteFunc(p.changes, func(c api.Change) bool { return ignored[c.Path] })
	return all - len(p.changes), err
}

// listed names the first few of paths.
func listed(paths []string) string {
	const named = 10
	var quoted []string
	for _, path := range paths[:min(named, len(paths))] {
		quoted = append(quoted, strconv.Quote(path))
	}
	if len(paths) > named {
		quoted = append(quoted, fmt.Sprintf("and %d more", len(paths)-named))
	}
	return strings.Join(quoted, ", ")
}
