package workspace

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"runtime"

	"golang.org/x/sync/errgroup"

	"github.com/ciresk/ciresk/cas"
	"github.com/ciresk/ciresk/cas/merkle"
)

// One read of the store brings a batch. Batches rarely share a folder, whose lock they would wait for.
const (
	batchFiles   = 2048
	batchFolders = 64
	batchBytes   = 16 << 20
	streamAbove  = 1 << 20
)

// An UnreadError reports an Update that failed for want of its inputs. The
// workspace is none the worse for it.
type UnreadError struct{ Err error }

func (e *UnreadError) Error() string { return "fetch inputs: " + e.Err.Error() }
func (e *UnreadError) Unwrap() error { return e.Err }

type update struct {
	*Workspace
	blobs   cas.Blobs
	dirs    map[cas.Digest][]merkle.Entry
	visited []*folder
	made    []*folder
	files   []pending
	linked  []string // where the links that came or went lead
	renewed map[pending]bool
	// outdated holds the stamps of the files that are left to be written over.
	outdated map[pending]uint64
	removed  bag

	bereft       []*folder // those that lost a compiled source
	rulesChanged bool
}

func (w *Workspace) newUpdate(blobs cas.Blobs) *update {
	return &update{
		Workspace: w, blobs: blobs, removed: bag{trash: w.pool.trash},
		dirs: map[cas.Digest][]merkle.Entry{}, renewed: map[pending]bool{}, outdated: map[pending]uint64{},
	}
}

// A pending file is entry i of a folder.
type pending struct {
	in *folder
	i  int
}

// Update makes the tree equal to root. After any error but an [*UnreadError],
// the workspace must be dropped.
func (w *Workspace) Update(ctx context.Context, blobs cas.Blobs, root cas.Digest) error {
	if err := w.mend(); err != nil {
		return err
	}
	if w.root.holds(root) {
		return nil
	}
	u := w.newUpdate(blobs)
	defer u.removed.close()
	if err := u.readDirs(ctx, root); err != nil {
		return &UnreadError{Err: err}
	}
	if err := u.arrange(w.tree, w.root, root); err != nil {
		return fmt.Errorf("arrange the workspace: %w", err)
	}
	if !w.built.IsZero() {
		if err := u.renewAll(); err != nil {
			return fmt.Errorf("renew the times of inputs: %w", err)
		}
	}
	err := u.writeFiles(ctx)
	for _, f := range u.made {
		w.watch(f)
	}
	w.watcher.skip()
	for _, f := range u.visited {
		f.incomplete = err != nil
	}
	return err
}

// renewAll gives a new time to the unchanged files by which alone a build tool can notice the change.
func (u *update) renewAll() error {
	for _, p := range u.linked {
		if err := u.renewThrough(p); err != nil {
			return err
		}
	}
	return u.renewForMake()
}

// mend undoes what happened to the tree while no command was running in it.
func (w *Workspace) mend() error {
	if seen := w.watcher.drain(); !w.mustScan && !seen.any() {
		return nil
	}
	d, err := w.scan(activity{displaced: true})
	if err != nil {
		return err
	}
	return w.Sweep(d, true)
}

func (f *folder) holds(d cas.Digest) bool { return f != nil && f.digest == d && !f.incomplete }

// readDirs reads and so checks every directory that differs, a level at a
// time, before anything touches the disk.
func (u *update) readDirs(ctx context.Context, root cas.Digest) error {
	type pair struct {
		have *folder
		want cas.Digest
	}
	reader := merkle.NewReader(u.blobs, nil)
	total, room := 0, u.pool.options.MaxBytes
	for level, depth := []pair{{u.root, root}}, 0; len(level) > 0; depth++ {
		var unread []cas.Digest
		for _, p := range level {
			if p.have != nil && p.have.digest == p.want {
				u.dirs[p.want] = p.have.entries
			} else if _, ok := u.dirs[p.want]; !ok {
				unread = append(unread, p.want)
			}
		}
		dirs, err := reader.Dirs(ctx, unread)
		if err != nil {
			return err
		}
		for d, entries := range dirs {
			u.dirs[d] = entries
		}
		var next []pair
		for _, p := range level {
			if total += len(u.dirs[p.want]); total > merkle.MaxEntries || depth > merkle.MaxDepth {
				return fmt.Errorf("%w: the input tree is over the limit of %d entries or %d levels", cas.ErrInvalid, merkle.MaxEntries, merkle.MaxDepth)
			}
			for _, e := range u.dirs[p.want] {
				if e.Kind != merkle.Dir {
					if room -= e.Digest.Size; room < 0 {
						return fmt.Errorf("%w: the input tree is over the worker's limit of %d MiB for all workspaces", cas.ErrInvalid, u.pool.options.MaxBytes>>20)
					}
					continue
				}
				var have *folder
				if p.have != nil {
					if i, ok := p.have.find(e.Name); ok {
						have = p.have.slots[i].sub
					}
				}
				if !have.holds(e.Digest) {
					next = append(next, pair{have, e.Digest})
				}
			}
		}
		level = next
	}
	return nil
}

// arrange removes what must go, makes folders and links, and lists the files to write.
func (u *update) arrange(dir *os.Root, f *folder, want cas.Digest) error {
	entries := u.dirs[want]
	slots := make([]slot, len(entries))
	// Removal comes first, since on some file systems a name that differs only in case is the same name.
	next := 0
	for i, old := range f.entries {
		for next < len(entries) && entries[next].Name < old.Name {
			next++
		}
		was := f.slots[i]
		replaced := next < len(entries) && entries[next].Name == old.Name
		if !replaced {
			u.noteGone(f, i)
		}
		switch {
		case replaced && (was.stamp != 0 && entries[next] == old || was.sub != nil && entries[next].Kind == merkle.Dir):
			slots[next] = was
		case replaced && was.stamp != 0 && old.Kind == merkle.File && entries[next].Kind == merkle.File && entries[next].Digest.Size > 0:
			u.outdated[pending{f, next}] = was.stamp
		default:
			if err := u.remove(dir, f, i); err != nil {
				return err
			}
		}
	}
	f.digest, f.entries, f.slots, f.incomplete = want, entries, slots, true
	u.visited = append(u.visited, f)

	// Only here can a command have left something that no entry accounts for.
	shared := u.kept(f.path) || u.leadsToKept(f.path)
	for i, e := range entries {
		var err error
		if slots[i] != (slot{}) || e.Kind == merkle.Dir {
			continue
		}
		u.noteEdited(f, e.Name)
		u.rulesChanged = u.rulesChanged || isMakefile(e.Name)
		if shared {
			err = u.pool.trash.discard(dir, e.Name)
		}
		if e.Kind == merkle.File {
			u.files = append(u.files, pending{f, i})
		} else if err == nil {
			slots[i].stamp, err = u.symlink(dir, e)
			u.noteLink(f, e)
		}
		if err != nil {
			return err
		}
	}
	for i, e := range entries {
		if e.Kind == merkle.Dir && !slots[i].sub.holds(e.Digest) {
			if err := u.arrangeSub(dir, f, i, shared); err != nil {
				return err
			}
		}
	}
	return nil
}

func (u *update) arrangeSub(dir *os.Root, f *folder, i int, mayExist bool) error {
	e, s := f.entries[i], &f.slots[i]
	if s.sub == nil {
		mkdir := u.mkdir
		if mayExist {
			mkdir = u.ensureFolder
		}
		if err := mkdir(dir, e.Name); err != nil {
			return err
		}
		s.sub = &folder{parent: f, path: merkle.Join(f.path, e.Name)}
		u.made = append(u.made, s.sub)
	}
	sub, err := dir.OpenRoot(e.Name)
	if err != nil {
		return err
	}
	defer sub.Close()
	return u.arrange(sub, s.sub, e.Digest)
}

// remove takes an input away. From a kept folder it takes only the inputs.
func (u *update) remove(dir *os.Root, parent *folder, i int) error {
	name, f := parent.entries[i].Name, parent.slots[i].sub
	u.noteEdited(parent, name)
	if f == nil {
		u.noteLink(parent, parent.entries[i])
		return u.removed.discard(dir, name)
	}
	if !u.kept(f.path) {
		f.each(func(f *folder) {
			u.watcher.forget(f)
			for _, e := range f.entries {
				u.noteLink(f, e)
			}
		})
		return u.removed.discard(dir, name)
	}
	u.watcher.forget(f)
	sub, err := dir.OpenRoot(name)
	if err != nil {
		return err
	}
	for i := 0; i < len(f.entries) && err == nil; i++ {
		err = u.remove(sub, f, i)
	}
	err = errors.Join(err, sub.Close())
	_ = dir.Remove(name) // fails, as it should, if the folder holds anything else
	return err
}

func (u *update) writeFiles(ctx context.Context) error {
	group, ctx := errgroup.WithContext(ctx)
	// More than the processors, to keep them busy while a remote store answers.
	group.SetLimit(min(runtime.GOMAXPROCS(0)+2, 16))
	for rest := u.files; len(rest) > 0; {
		n, folders, size := 0, 0, int64(0)
		for ; n < len(rest) && n < batchFiles && folders < batchFolders && size < batchBytes; n++ {
			if size += rest[n].in.entries[rest[n].i].Digest.Size; n == 0 || rest[n].in != rest[n-1].in {
				folders++
			}
		}
		batch := rest[:n]
		if rest = rest[n:]; len(batch) == len(u.files) {
			return errors.Join(u.writeBatch(ctx, batch), group.Wait())
		}
		group.Go(func() error { return u.writeBatch(ctx, batch) })
	}
	return group.Wait()
}

// openFolders opens each folder once, from its parent.
type openFolders map[*folder]*os.Root

func (dirs openFolders) get(f *folder) (*os.Root, error) {
	if dir := dirs[f]; dir != nil {
		return dir, nil
	}
	dir, err := dirs.get(f.parent)
	if err == nil {
		dir, err = dir.OpenRoot(path.Base(f.path))
	}
	if err == nil {
		dirs[f] = dir
	}
	return dir, err
}

func (u *update) writeBatch(ctx context.Context, batch []pending) error {
	dirs := openFolders{u.root: u.tree}
	defer func() {
		delete(dirs, u.root)
		for _, dir := range dirs {
			dir.Close()
		}
	}()
	var diskErr error
	write := func(p pending, content io.Reader) error {
		var dir *os.Root
		if dir, diskErr = dirs.get(p.in); diskErr != nil {
			return diskErr
		}
		e := p.in.entries[p.i]
		d := draft{name: e.Name, executable: e.Executable, over: u.outdated[p], newerThan: u.built}
		if p.in.slots[p.i].stamp, diskErr = u.write(dir, d, content); diskErr != nil {
			diskErr = fmt.Errorf("write input %q: %w", merkle.Join(p.in.path, e.Name), diskErr)
		}
		return diskErr
	}
	err := u.fetch(ctx, batch, write)
	if err != nil && (diskErr == nil || ctx.Err() != nil || errors.Is(err, cas.ErrNotFound)) {
		return &UnreadError{Err: err}
	}
	return err
}

func (u *update) fetch(ctx context.Context, batch []pending, write func(pending, io.Reader) error) error {
	var digests []cas.Digest
	places := make(map[cas.Digest][]pending, len(batch))
	for _, p := range batch {
		err := ctx.Err()
		switch d := p.in.entries[p.i].Digest; {
		case err != nil:
		case d == cas.Empty:
			err = write(p, bytes.NewReader(nil))
		case d.Size > streamAbove:
			var r io.ReadCloser
			if r, err = u.blobs.Open(ctx, d, 0); err == nil {
				err = errors.Join(write(p, r), r.Close())
			}
		default:
			if places[d] = append(places[d], p); len(places[d]) == 1 {
				digests = append(digests, d)
			}
		}
		if err != nil {
			return err
		}
	}
	if len(digests) == 0 {
		return nil
	}
	var content bytes.Reader
	return u.blobs.Read(ctx, digests, func(b cas.Blob) error {
		for _, p := range places[b.Digest] {
			content.Reset(b.Data)
			if err := write(p, &content); err != nil {
				return err
			}
		}
		return nil
	})
}
