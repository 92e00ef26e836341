// Package workspace keeps folders in which commands run, and brings them from
// one input tree to the next at a cost that follows the difference.
//
// Invariants:
//   - After Update, a workspace equals a new one outside its kept folders and
//     its home, whatever earlier commands did.
//   - A file that Update writes is newer than anything built before it. Any
//     other keeps its time, unless a link to it came or went, or make would
//     otherwise miss the change.
//     Build tools judge freshness by nothing else.
//   - Inputs are copies, so a command cannot damage the store or another workspace.
//   - No link is followed out of a workspace.
//   - Each workspace has its own home: a build cache that two shared would take
//     one's timestamps for the other's.
//
// No method may be called while a command's processes are alive.
package workspace

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/ciresk/ciresk/cas"
	"github.com/ciresk/ciresk/cas/merkle"
)

const (
	folderMode = fs.ModeDir | 0o755
	tmpMode    = fs.ModeDir | fs.ModeSticky | 0o777
)

// A Workspace is a tree, a home and a temporary folder. Paths in the tree are
// slash-separated and start at its root, which is "".
type Workspace struct {
	// Attachment is whatever serves commands here. The pool closes it when the
	// workspace has been idle for a while, and before removing anything.
	Attachment interface{ Close() }

	pool *Pool
	dir  string
	// The pool's lock guards these.
	label label
	taken bool

	// held is locked by whoever has taken or is tending the workspace, and guards the rest.
	held            sync.Mutex
	keep            []string
	tree, home, tmp *os.Root // nil while the workspace is on disk only
	root            *folder
	watcher         *watcher           // nil where only a scan can tell what changed
	mustScan        bool               // whatever the watcher says
	edited          map[string]bool    // see Edited
	parents         map[string]*folder // made for the command's outputs, by path
	started         time.Time          // of the latest command
	built           time.Time          // nothing in the workspace is newer; zero before the first command
}

// A folder is what a directory is known to hold.
type folder struct {
	parent  *folder
	path    string
	digest  cas.Digest
	entries []merkle.Entry
	slots   []slot // one for each entry
	// incomplete is set if an entry here or below has yet to be written.
	incomplete bool
	watch      int32
}

// A slot is the state of an entry on disk. The zero slot has yet to be written.
type slot struct {
	stamp uint64
	sub   *folder
}

func (f *folder) find(name string) (int, bool) {
	return slices.BinarySearchFunc(f.entries, name, func(e merkle.Entry, name string) int { return strings.Compare(e.Name, name) })
}

func (f *folder) markIncomplete() {
	for ; f != nil && !f.incomplete; f = f.parent {
		f.incomplete = true
	}
}

// each visits f and every folder below it.
func (f *folder) each(visit func(*folder)) {
	visit(f)
	for _, s := range f.slots {
		if s.sub != nil {
			s.sub.each(visit)
		}
	}
}

// Input returns the input at p, or the zero Entry.
func (w *Workspace) Input(p string) merkle.Entry {
	e, f := merkle.Entry{Kind: merkle.Dir}, w.root
	if p == "" {
		return e
	}
	for name := range strings.SplitSeq(p, "/") {
		if f == nil {
			return merkle.Entry{}
		}
		i, ok := f.find(name)
		if !ok {
			return merkle.Entry{}
		}
		e, f = f.entries[i], f.slots[i].sub
	}
	return e
}

// TreeDir is where the tree is on the host.
func (w *Workspace) TreeDir() string { return filepath.Join(w.dir, "tree") }

// HomeDir is where the home is on the host.
func (w *Workspace) HomeDir() string { return filepath.Join(w.dir, "home") }

// TmpDir is where the temporary folder is on the host.
func (w *Workspace) TmpDir() string { return filepath.Join(w.dir, "tmp") }

// Home is for reading the home.
func (w *Workspace) Home() fs.FS { return w.home.FS() }

// Tree is for reading the tree.
func (w *Workspace) Tree() fs.FS { return w.tree.FS() }

// Inputs yields the path of each input file and link.
func (w *Workspace) Inputs(yield func(string) bool) {
	more := true
	w.root.each(func(f *folder) {
		for _, e := range f.entries {
			more = more && (e.Kind == merkle.Dir || yield(merkle.Join(f.path, e.Name)))
		}
	})
}

// Edited returns the paths of the inputs that were written or removed since the
// last Begin, and whether that is known.
func (w *Workspace) Edited() (paths []string, known bool) {
	return slices.Collect(maps.Keys(w.edited)), w.edited != nil
}

func (w *Workspace) noteEdited(f *folder, name string) {
	if w.edited != nil {
		w.edited[merkle.Join(f.path, name)] = true
	}
}

// SpoolDir is a place for the worker's own files, which go with the workspace.
func (w *Workspace) SpoolDir() string { return w.dir }

// IsFolder reports whether p leads to a folder in the tree.
func (w *Workspace) IsFolder(p string) bool {
	info, err := w.tree.Stat(p)
	return err == nil && info.IsDir()
}

// within reports whether p is one of dirs or below one.
func within(p string, dirs ...string) bool {
	return slices.ContainsFunc(dirs, func(dir string) bool {
		return dir == "" || strings.HasPrefix(p, dir) && (len(p) == len(dir) || p[len(dir)] == '/')
	})
}

func (w *Workspace) kept(p string) bool { return within(p, w.keep...) }

func (w *Workspace) leadsToKept(p string) bool {
	return slices.ContainsFunc(w.keep, func(k string) bool { return within(k, p) })
}

// RemoveStaleOutput removes a declared output that is a file or link in a kept
// folder, so that it cannot pass for the work of a command that no longer makes it.
func (w *Workspace) RemoveStaleOutput(output string) error {
	if !w.kept(output) || w.Input(output).Kind != 0 {
		return nil
	}
	return w.Visit(output, func(n Node) error {
		if n.IsDir() {
			return nil
		}
		return n.dir.Remove(n.Name())
	})
}

// MakeParents makes the folders that hold an output. The next Sweep removes them.
func (w *Workspace) MakeParents(output string) error {
	f := w.root
	names := strings.Split(output, "/")
	for n, name := range names[:len(names)-1] {
		p := strings.Join(names[:n+1], "/")
		if f != nil {
			if i, ok := f.find(name); ok && f.slots[i].sub != nil {
				f = f.slots[i].sub
				continue
			}
			if made := w.parents[p]; made != nil {
				f = made
				continue
			}
		}
		err := w.mkdir(w.tree, p)
		if errors.Is(err, fs.ErrExist) {
			// A kept folder, or a link, behind which the paths of events mean nothing.
			f, w.mustScan = nil, true
			if !w.IsFolder(p) {
				if w.Input(p).Kind == 0 {
					return nil // the command's own doing, and its own to mend
				}
				return fmt.Errorf("%w: output %q lies below %q, which is no folder of the input tree", cas.ErrInvalid, output, p)
			}
			continue
		}
		if err != nil {
			return err
		}
		if f != nil {
			f = &folder{parent: f, path: p}
			w.parents[p] = f
			w.watch(f)
		}
	}
	return nil
}

// Furnish puts settings in the home, unless they are there already.
func (w *Workspace) Furnish(files map[string][]byte) error {
	for name, content := range files {
		if info, err := w.home.Lstat(name); err == nil && info.Mode().IsRegular() && info.Size() == int64(len(content)) {
			if have, err := w.home.ReadFile(name); err == nil && bytes.Equal(have, content) {
				continue
			}
		}
		if err := w.furnish(w.home, name, content); err != nil {
			return fmt.Errorf("write %s in the task's home: %w", name, err)
		}
	}
	return nil
}

// Unfurnish removes files from the home.
func (w *Workspace) Unfurnish(names []string) error {
	for _, name := range names {
		if err := removeAll(w.home, name); err != nil {
			return fmt.Errorf("remove %s from the task's home: %w", name, err)
		}
	}
	return nil
}

func (w *Workspace) furnish(dir *os.Root, p string, content []byte) error {
	name, rest, deeper := strings.Cut(p, "/")
	if !deeper {
		if err := removeAll(dir, name); err != nil {
			return err
		}
		_, err := w.write(dir, draft{name: name}, bytes.NewReader(content))
		return err
	}
	if err := w.ensureFolder(dir, name); err != nil {
		return err
	}
	sub, err := dir.OpenRoot(name)
	if err != nil {
		return err
	}
	defer sub.Close()
	return w.furnish(sub, rest, content)
}

// Sweep removes what the command left outside kept folders, and its home
// unless that is to stay warm. The next Update restores the inputs.
func (w *Workspace) Sweep(d *Damage, keepHome bool) error {
	for _, f := range w.parents {
		w.watcher.forget(f)
	}
	clear(w.parents)
	var errs []error
	for _, p := range d.Created {
		errs = append(errs, w.inFolder(parentOf(p), func(dir *os.Root) error { return w.pool.trash.discard(dir, path.Base(p)) }))
	}
	if len(d.Created) > 0 {
		w.watcher.skip()
	}
	errs = append(errs, w.empty(w.tmp, tmpMode))
	if !keepHome {
		return errors.Join(append(errs, w.empty(w.home, folderMode))...)
	}
	return errors.Join(append(errs, restoreTop(w.home, folderMode))...)
}

func (w *Workspace) empty(dir *os.Root, mode fs.FileMode) error {
	if err := restoreTop(dir, mode); err != nil {
		return err
	}
	names, err := list(dir)
	for _, name := range names {
		err = errors.Join(err, w.pool.trash.discard(dir, name))
	}
	return err
}

func (w *Workspace) inFolder(p string, do func(*os.Root) error) error {
	if p == "" {
		return do(w.tree)
	}
	dir, err := w.tree.OpenRoot(p)
	if err != nil {
		return err
	}
	defer dir.Close()
	return do(dir)
}

func parentOf(p string) string { return p[:max(strings.LastIndexByte(p, '/'), 0)] }
