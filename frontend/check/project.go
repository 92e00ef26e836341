// Package check is the client's side of a job: it takes a snapshot of the
// working tree, sends the cell what it lacks, submits, and waits. The CLI, the
// hooks, MCP over stdio and the watcher all go through it.
//
// Invariants: the tree, the diff and the manifest of a submission all come from
// one snapshot. No byte is sent under a digest that it does not have; a file
// that changed on the way means a new snapshot. What is remembered about a
// cell is a hint that saves a round trip, never something that the cell relies on.
package check

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"

	"github.com/ciresk/ciresk/cas"
	"github.com/ciresk/ciresk/frontend/api"
	"github.com/ciresk/ciresk/frontend/home"
	"github.com/ciresk/ciresk/frontend/watch/link"
	"github.com/ciresk/ciresk/frontend/worktree"
	"github.com/ciresk/ciresk/manifest"
)

// A Project is a manifest in its working tree. It is safe for concurrent use.
type Project struct {
	// Root is the top of the tree: that of the git repository, else the folder that holds .ciresk.
	Root string
	// Dir holds .ciresk, and WorkDir is where the project was opened. Both are
	// slash-separated and relative to Root, and empty at Root itself.
	Dir, WorkDir string
	// Manifest is as it was when the project was opened.
	Manifest *manifest.Manifest
	// Repo names the repository, the same in all of its clones and worktrees.
	Repo string
	Tree *worktree.Tree
}

// Open finds the nearest manifest at or above dir, and the tree that it lies in.
func Open(dir string) (*Project, error) {
	p, err := Locate(dir)
	if err != nil {
		return nil, err
	}
	if p.Manifest, err = manifest.Load(os.DirFS(p.Root), p.manifestPath()); err != nil {
		return nil, api.Errorf(api.CodeInvalidManifest, "%v", err)
	}
	if p.Repo, err = p.Tree.Name(context.Background()); err != nil {
		return nil, err
	}
	return p, nil
}

// Locate is [Open] without Manifest and Repo. It is enough for [Project.LastJob]
// and [Project.TreeRoot], which work while the manifest is broken.
func Locate(dir string) (*Project, error) {
	dir, err := filepath.Abs(dir)
	if err == nil {
		dir, err = filepath.EvalSymlinks(dir)
	}
	if err != nil {
		return nil, api.Errorf(api.CodeUsage, "open the project: %v", err)
	}
	holder, err := manifest.Find(dir)
	if err != nil {
		return nil, api.Errorf(api.CodeInvalidManifest, "%v", err)
	}
	// Without a home there is no index, and every scan reads every file.
	state, _ := home.Dir()
	tree, err := worktree.Open(holder, state)
	if err != nil {
		return nil, err
	}
	return &Project{Root: tree.Root, Dir: tree.Path(holder), WorkDir: tree.Path(dir), Tree: tree}, nil
}

func (p *Project) manifestPath() string { return path.Join(p.Dir, manifest.Path) }

// TreeRoot returns the digest of the working tree as it is now. It needs no cell.
func (p *Project) TreeRoot(ctx context.Context) (cas.Digest, error) {
	snap, err := p.snapshot(ctx, 0)
	if err != nil {
		return cas.Digest{}, err
	}
	return snap.Root(), nil
}

// maxSnapshots bounds how often files may change under an upload.
const maxSnapshots = 5

// snapshot trusts less with each attempt: first a watcher, then the index, at last nothing.
func (p *Project) snapshot(ctx context.Context, attempt int) (*worktree.Snapshot, error) {
	if attempt == 0 {
		if snap, err := link.Snapshot(ctx, p.Tree); err == nil {
			return snap, nil
		}
	}
	return p.Tree.Scan(ctx, worktree.ScanOptions{Rehash: attempt == maxSnapshots-1})
}

// Outdated reports an error that a new snapshot would not give.
func Outdated(err error) bool {
	_, changed := errors.AsType[*worktree.ChangedError](err)
	return changed || errors.Is(err, worktree.ErrDamaged)
}

// untilSteady calls try again for as long as the tree changes under it.
func untilSteady[T any](try func(attempt int) (T, error)) (result T, err error) {
	for attempt := range maxSnapshots {
		if result, err = try(attempt); !Outdated(err) {
			return result, err
		}
	}
	return result, api.Errorf(api.CodeUsage, "%v, %d times over; stop what writes it, or add it to .gitignore", err, maxSnapshots)
}

// manifestOf parses the manifest that the cell will read.
func (p *Project) manifestOf(ctx context.Context, snap *worktree.Snapshot) (*manifest.Manifest, error) {
	file, err := snap.Lookup(p.manifestPath())
	if errors.Is(err, fs.ErrNotExist) {
		holder := filepath.Join(p.Root, filepath.FromSlash(p.Dir))
		return nil, api.Errorf(api.CodeInvalidManifest,
			"%s is not a file of the tree at %s; if it or its folder is a link, replace that with a copy; if git ignores %s, run `git init` there",
			p.manifestPath(), p.Root, holder)
	}
	if err != nil {
		return nil, err
	}
	var data []byte
	err = snap.ReadFiles(ctx, []worktree.File{file}, func(_ worktree.File, r io.Reader) (err error) {
		data, err = io.ReadAll(io.LimitReader(r, manifest.MaxBytes+1))
		return err
	})
	if err != nil {
		return nil, err
	}
	m, err := manifest.Parse(file.Path, data)
	if err != nil {
		return nil, api.Errorf(api.CodeInvalidManifest, "%v", err)
	}
	return m, nil
}

// runnable returns a commit's tree, with the working tree's manifest if it has
// none: the manifest may be ignored, or newer than the commit.
func (p *Project) runnable(ctx context.Context, commit string) (snap *worktree.Snapshot, borrowed bool, err error) {
	if snap, err = p.Tree.Commit(ctx, commit); err != nil {
		return nil, false, err
	}
	if _, err = snap.Lookup(p.manifestPath()); !errors.Is(err, fs.ErrNotExist) {
		return snap, false, err
	}
	data, err := fs.ReadFile(os.DirFS(p.Root), p.manifestPath())
	if err != nil {
		return nil, false, api.Errorf(api.CodeInvalidManifest, "read the manifest: %v", err)
	}
	snap, err = snap.With(p.manifestPath(), data)
	return snap, true, err
}
