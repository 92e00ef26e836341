// Package worktree turns a working tree, or one of its commits, into a Merkle tree.
//
// Invariants: a digest is that of the bytes on disk, never a git object id. A
// remembered digest is used only while the file's size, times and inode are
// unchanged, and only if they were already old when it was hashed. Git alone
// decides what is ignored and what is tracked, and is asked again only when
// something that its answer depends on has changed. All stored state is a
// cache: when it is absent, damaged or cannot be written, answers are slower
// and the same.
package worktree

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
)

// A Tree is a working tree: a git repository's, or else a plain folder. It is
// safe for concurrent use.
type Tree struct {
	// Root is the top folder, with links resolved.
	Root string

	home  string
	state string
	facts *facts

	mu    sync.Mutex
	index *index // nil until the first scan
	last  *dir
}

// Open finds the working tree that holds dir; outside git, that is dir itself.
// State is kept below home, or nowhere if home is empty. Open starts no process.
func Open(dir, home string) (*Tree, error) {
	dir, err := resolve(dir)
	if err != nil {
		return nil, fmt.Errorf("open the working tree: %w", err)
	}
	t := &Tree{Root: dir}
	for at := dir; ; at = filepath.Dir(at) {
		if _, ok := findRepo(at); ok {
			t.Root = at
			break
		}
		if at == filepath.Dir(at) {
			break
		}
	}
	if home != "" {
		t.home = home
		t.state = t.stateOf(t.Root)
	}
	t.facts = &facts{tree: t}
	return t, nil
}

func resolve(dir string) (string, error) {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return "", err
	}
	return filepath.EvalSymlinks(dir)
}

// StateDir returns the folder for what is remembered about this tree. It may
// not exist yet, and is empty if the tree keeps no state.
func (t *Tree) StateDir() string { return t.state }

// MakeStateDir creates [Tree.StateDir].
func (t *Tree) MakeStateDir() error { return makeState(t.state, t.Root) }

func (t *Tree) stateOf(path string) string {
	if t.home == "" {
		return ""
	}
	sum := sha256.Sum256([]byte(path))
	return filepath.Join(t.home, "trees", hex.EncodeToString(sum[:8]))
}

const ownerFile = "owner"

var errNoState = errors.New("there is no folder for state; set CIRESK_HOME")

// makeState creates the state folder of the path owner. Worktrees come and go,
// so each new folder clears away those whose owner is gone.
func makeState(state, owner string) error {
	if state == "" {
		return errNoState
	}
	if _, err := os.Lstat(filepath.Join(state, ownerFile)); err == nil {
		return nil
	}
	trees := filepath.Dir(state)
	others, _ := os.ReadDir(trees)
	for _, other := range others {
		path, _ := os.ReadFile(filepath.Join(trees, other.Name(), ownerFile))
		if _, err := os.Lstat(string(path)); len(path) > 0 && errors.Is(err, fs.ErrNotExist) {
			_ = os.RemoveAll(filepath.Join(trees, other.Name()))
		}
	}
	if err := os.MkdirAll(state, 0o700); err != nil {
		return err
	}
	return replaceFile(filepath.Join(state, ownerFile), func(f *os.File) error {
		_, err := f.WriteString(owner)
		return err
	})
}

// replaceFile shows readers the old content or the new, never a part. It does
// not sync: what a crash leaves fails its checksum, and is rebuilt.
func replaceFile(path string, write func(*os.File) error) error {
	f, err := os.CreateTemp(filepath.Dir(path), filepath.Base(path)+".new*")
	if err != nil {
		return err
	}
	if err = errors.Join(write(f), f.Close()); err == nil {
		err = os.Rename(f.Name(), path)
	}
	if err != nil {
		_ = os.Remove(f.Name())
	}
	return err
}

// ScanOptions let a watcher narrow a scan. The zero value looks at every file.
type ScanOptions struct {
	// Only, if set, holds every change since this Tree's last scan began.
	Only *Changes
	// Enter is called, concurrently, with the path of each folder before it is read.
	Enter func(path string)
	// Rehash distrusts the index, and reads every file.
	Rehash bool
}

// Scan returns the files as they are now: the tracked ones, those that git does
// not ignore, and the manifests.
func (t *Tree) Scan(ctx context.Context, opts ScanOptions) (*Snapshot, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.index == nil {
		t.index = openIndex(t.state, treeIndexName, readWhole)
		if len(t.index.roots) > 0 {
			t.last = t.index.roots[0]
		}
		opts.Only = nil
	}
	if opts.Rehash {
		t.last = nil
	}
	root, err := t.scan(ctx, opts)
	if err != nil {
		return nil, err
	}
	t.last = root
	snap := t.snapshot(root)
	if !t.index.holds(root) && t.MakeStateDir() == nil {
		_ = t.index.save(root, 0)
	}
	if t.index.holds(root) {
		snap.saved = Saved{Index: t.index.file.id, Offset: root.at.offset, Length: root.at.length}
	}
	return snap, nil
}

// Saved says where in the index a snapshot lies.
type Saved struct {
	Index  uint64
	Offset int64
	Length uint32
}

// Adopt returns the snapshot that another process has saved. It reads only the
// folders that the caller goes on to use.
func (t *Tree) Adopt(at Saved) (*Snapshot, error) {
	x := openIndex(t.state, treeIndexName, readLazily)
	if x.file == nil || x.file.id != at.Index {
		return nil, errors.New("the index was replaced")
	}
	root := &dir{in: x.file, at: span{at.Offset, at.Length}}
	if !root.load() {
		return nil, ErrDamaged
	}
	return t.snapshot(root), nil
}

func (t *Tree) snapshot(root *dir) *Snapshot {
	return &Snapshot{root: root, read: func(ctx context.Context, files []File, visit FileVisitor) error {
		return readDisk(ctx, t.Root, files, visit)
	}}
}

// abs returns the host path of a slash-separated path of the tree.
func (t *Tree) abs(path string) string { return filepath.Join(t.Root, filepath.FromSlash(path)) }

// Path returns the tree's name for a host path, or "" for the root and for what lies elsewhere.
func (t *Tree) Path(host string) string {
	rel, err := filepath.Rel(t.Root, host)
	if err != nil || rel == "." || !filepath.IsLocal(rel) {
		return ""
	}
	return filepath.ToSlash(rel)
}
