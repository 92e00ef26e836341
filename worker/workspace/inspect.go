package workspace

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"runtime"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/ciresk/ciresk/cas/merkle"
)

// Damage is what a command did to the tree, as sorted paths.
type Damage struct {
	// Changed lists the input files and links that differ or are gone.
	Changed []string
	// Touched lists those that were written to, whether or not they differ.
	Touched []string
	// Created lists what is new outside kept folders, a folder standing for all that it holds.
	Created []string
	// Scanned reports that file events were not enough.
	Scanned bool
}

// A place is a name in a folder.
type place struct {
	in   *folder
	name string
}

// activity is what the watcher saw.
type activity struct {
	// places maps each name that was used to whether it was created.
	places map[place]bool
	// busy holds each folder in which anything happened.
	busy map[*folder]bool
	// unsure is set if a change may have gone unseen.
	unsure bool
	// displaced is set if watches may no longer be where their folders are.
	displaced bool
}

func (a *activity) any() bool { return a.unsure || len(a.places) > 0 }

func (a *activity) noteBusy(f *folder) {
	if a.busy == nil {
		a.busy = map[*folder]bool{}
	}
	a.busy[f] = true
}

func (w *Workspace) watch(f *folder) {
	if w.watcher != nil && !w.watcher.add(f, filepath.Join(w.TreeDir(), f.path)) {
		w.pool.options.Log.Warn("cannot watch a workspace, so it is scanned after each command; raise fs.inotify.max_user_watches", "dir", w.dir)
		w.watcher.close()
		w.watcher = nil
	}
}

// Begin marks the start of a command. Inspect must follow.
func (w *Workspace) Begin() {
	if len(w.parents) > 0 {
		w.watcher.skip()
	}
	w.started = time.Now().Round(0)
	w.edited = map[string]bool{}
}

// Inspect finds what the command did.
//
// A watch on a folder reports every write to its files, one through a mapping
// included, since that ends in closing a file open for writing. It misses one
// thing: a write through a hard link in a folder that is not watched. Links
// cannot cross mounts, so events are proof enough unless the tree had such a
// folder, or a new name that may have been a link. Otherwise every input's
// stamp is checked.
func (w *Workspace) Inspect() (*Damage, error) {
	if now := time.Now().Round(0); now.After(w.built) {
		w.built = now
	} else { // the clock was set back
		w.built = w.built.Add(2 * time.Second)
	}
	seen := w.watcher.drain()
	for _, f := range w.parents {
		seen.noteBusy(f.parent)
	}
	if w.watcher == nil || w.mustScan || seen.unsure || w.mayHideLinks(seen) {
		return w.scan(seen)
	}
	in := &inspection{Workspace: w, seen: seen}
	names := map[*folder][]string{}
	for p := range seen.places {
		names[p.in] = append(names[p.in], p.name)
	}
	for _, f := range w.parents {
		names[f.parent] = append(names[f.parent], path.Base(f.path))
	}
	for _, f := range w.parents {
		delete(names, f) // it goes as a whole
	}
	for f, names := range names {
		err := w.inFolder(f.path, func(dir *os.Root) (err error) {
			for _, name := range names {
				err = errors.Join(err, in.examine(dir, f, name))
			}
			return err
		})
		if err != nil {
			return nil, fmt.Errorf("inspect the workspace: %w", err)
		}
	}
	return in.finish(), nil
}

func (w *Workspace) mayHideLinks(seen activity) bool {
	for _, k := range w.keep {
		if _, err := w.tree.Lstat(k); !errors.Is(err, fs.ErrNotExist) {
			return true
		}
	}
	for p, created := range seen.places {
		if !created {
			continue
		}
		if info, err := w.tree.Lstat(merkle.Join(p.in.path, p.name)); err != nil || links(info) > 1 {
			return true
		}
	}
	return false
}

// scan checks every input, and reads those that were used even if their stamps are unchanged.
func (w *Workspace) scan(seen activity) (*Damage, error) {
	in := &inspection{Workspace: w, seen: seen, Damage: Damage{Scanned: true}}
	// More than the processors, so that one which finishes a folder finds another without sleeping.
	in.group.SetLimit(min(4*runtime.GOMAXPROCS(0), 32))
	err := restoreTop(w.tree, folderMode)
	if err == nil {
		err = in.scanFolder(w.tree, w.root)
	}
	if err = errors.Join(err, in.group.Wait()); err != nil {
		return nil, fmt.Errorf("scan the workspace: %w", err)
	}
	if seen.displaced {
		w.watcher.retain(func() { w.root.each(w.watch) })
	}
	w.watcher.skip()
	w.mustScan = false
	return in.finish(), nil
}

type inspection struct {
	*Workspace
	seen  activity
	group errgroup.Group

	mu sync.Mutex
	Damage
}

func (in *inspection) finish() *Damage {
	for _, paths := range []*[]string{&in.Changed, &in.Touched, &in.Created} {
		slices.Sort(*paths)
		*paths = slices.Compact(*paths)
	}
	return &in.Damage
}

func (in *inspection) note(paths *[]string, p string) {
	in.mu.Lock()
	defer in.mu.Unlock()
	*paths = append(*paths, p)
}

func (in *inspection) scanFolder(dir *os.Root, f *folder) error {
	for i := range f.entries {
		if err := in.examineInput(dir, f, i); err != nil {
			return err
		}
	}
	if in.kept(f.path) || !in.mayHoldStrays(f) {
		return nil
	}
	names, err := list(dir)
	for _, name := range names {
		if _, isInput := f.find(name); !isInput && err == nil {
			err = in.examine(dir, f, name)
		}
	}
	return err
}

// mayHoldStrays spares most folders a listing: a write can hide behind a hard link, but a new name always raises an event.
func (in *inspection) mayHoldStrays(f *folder) bool {
	return in.watcher == nil || in.mustScan || in.seen.displaced || in.seen.busy[f] || in.leadsToKept(f.path)
}

func (in *inspection) examine(dir *os.Root, f *folder, name string) error {
	if i, isInput := f.find(name); isInput {
		return in.examineInput(dir, f, i)
	}
	info, err := dir.Lstat(name)
	if err != nil {
		return unlessAbsent(err)
	}
	strays, _, err := in.strays(Node{Path: merkle.Join(f.path, name), FileInfo: info, dir: dir})
	for _, p := range strays {
		in.note(&in.Created, p)
	}
	return err
}

// strays lists what must go of something that is no input: all but kept folders and the way to them.
func (in *inspection) strays(n Node) (paths []string, holdsKept bool, err error) {
	if n.IsDir() && in.leadsToKept(n.Path) {
		if in.kept(n.Path) {
			return nil, true, nil
		}
		err = errors.Join(restoreMode(n.dir, n.Name(), n), n.Children(func(child Node) error {
			below, holds, err := in.strays(child)
			paths, holdsKept = append(paths, below...), holdsKept || holds
			return err
		}))
	}
	if !holdsKept {
		paths = []string{n.Path}
	}
	return paths, holdsKept, err
}

func (in *inspection) examineInput(dir *os.Root, f *folder, i int) error {
	e, s := f.entries[i], f.slots[i]
	if s == (slot{}) {
		return nil // Update replaces whatever is there.
	}
	info, err := dir.Lstat(e.Name)
	exists := err == nil
	if !exists && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if s.sub != nil && exists && info.IsDir() {
		return in.descend(dir, e.Name, info, s.sub)
	}
	stamped := exists && s.sub == nil && stampOf(info) == s.stamp
	if _, used := in.seen.places[place{f, e.Name}]; stamped && !used && !in.racy(info) {
		return nil
	}
	p := merkle.Join(f.path, e.Name)
	same := exists && s.sub == nil && Node{FileInfo: info, dir: dir}.matches(e)
	if same && stamped {
		return nil
	}
	// Even the same bytes are written again: they may have been others while something was built.
	in.mu.Lock()
	defer in.mu.Unlock()
	f.slots[i] = slot{}
	f.markIncomplete()
	if exists && (s.sub != nil || info.IsDir()) {
		in.Created = append(in.Created, p)
	} else if exists {
		in.Touched = append(in.Touched, p)
	}
	if s.sub != nil {
		s.sub.each(in.noteGone)
	} else if !same {
		in.Changed = append(in.Changed, p)
	}
	return nil
}

func (in *inspection) noteGone(f *folder) {
	for _, e := range f.entries {
		if e.Kind != merkle.Dir {
			in.Changed = append(in.Changed, merkle.Join(f.path, e.Name))
		}
	}
}

// racy reports whether a file was written so shortly before the command that
// a second write could have got the same times.
func (in *inspection) racy(info fs.FileInfo) bool {
	changed, tick := changeTime(info), 20*time.Millisecond
	if changed.Nanosecond() == 0 {
		tick = 2 * time.Second
	}
	return changed.After(in.started.Add(-tick))
}

func (in *inspection) descend(dir *os.Root, name string, info fs.FileInfo, f *folder) error {
	if err := restoreMode(dir, name, info); err != nil {
		return err
	}
	sub, err := dir.OpenRoot(name)
	if err != nil {
		return err
	}
	scan := func() error {
		defer sub.Close()
		return in.scanFolder(sub, f)
	}
	if in.group.TryGo(scan) {
		return nil
	}
	return scan()
}
