package workspace

import (
	"compress/gzip"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/ciresk/ciresk/cas"
	"github.com/ciresk/ciresk/cas/merkle"
)

// The state file exists only while nothing can change the workspace, so a
// workspace without one was in use when its worker stopped. It holds the
// version, the label, the time of the last build and then each folder, parents
// first. gzip supplies the checksum.
const (
	stateFile    = "state"
	stateVersion = 1
)

// A label is what the pool knows of a workspace without loading it.
type label struct {
	Key   string
	Name  string               // of its last use
	Names map[string]time.Time // when it was last used under each
	Used  time.Time
	Bytes int64
	// Spoilt is set once a borrower has changed its warm state.
	Spoilt bool
	// Settled is set in a saved label if no input has been edited since the last command.
	Settled bool

	transient bool
	measured  time.Time
}

type savedFolder struct {
	Digest     cas.Digest
	Entries    []merkle.Entry
	Stamps     []uint64 // for a folder, whether it exists
	Incomplete bool
}

func (w *Workspace) save(l label) error {
	draft := filepath.Join(w.dir, stateFile+".new")
	file, err := os.Create(draft)
	if err != nil {
		return err
	}
	l.Settled = w.edited != nil && len(w.edited) == 0
	packed, _ := gzip.NewWriterLevel(file, gzip.NoCompression)
	out := gob.NewEncoder(packed)
	err = errors.Join(out.Encode(stateVersion), out.Encode(l), out.Encode(w.built))
	w.root.each(func(f *folder) {
		saved := savedFolder{Digest: f.digest, Entries: f.entries, Stamps: make([]uint64, len(f.slots)), Incomplete: f.incomplete}
		for i, s := range f.slots {
			if saved.Stamps[i] = s.stamp; s.sub != nil {
				saved.Stamps[i] = 1
			}
		}
		if err == nil {
			err = out.Encode(&saved)
		}
	})
	if err = errors.Join(err, packed.Close(), file.Close()); err != nil {
		return err
	}
	return os.Rename(draft, filepath.Join(w.dir, stateFile))
}

// readState returns the label, and unless rest is nil has it read the remainder.
func readState(dir string, rest func(*gob.Decoder) error) (l label, err error) {
	file, err := os.Open(filepath.Join(dir, stateFile))
	if errors.Is(err, fs.ErrNotExist) {
		return l, errors.New("its worker did not stop cleanly")
	} else if err != nil {
		return l, err
	}
	defer file.Close()
	packed, err := gzip.NewReader(file)
	if err != nil {
		return l, fmt.Errorf("its record is damaged: %w", err)
	}
	in := gob.NewDecoder(packed)
	var version int
	if err = in.Decode(&version); err == nil && version != stateVersion {
		return l, fmt.Errorf("its record has format %d, and this release reads only format %d", version, stateVersion)
	}
	if err == nil {
		err = in.Decode(&l)
	}
	if err == nil && rest != nil {
		if err = rest(in); err == nil {
			_, err = io.Copy(io.Discard, packed)
		}
	}
	if err != nil {
		return l, fmt.Errorf("its record is damaged: %w", err)
	}
	return l, nil
}

// load trusts nothing on disk: the next Update starts with a scan.
func (w *Workspace) load() error {
	w.root, w.mustScan, w.started = &folder{}, true, time.Now()
	saved, err := readState(w.dir, func(in *gob.Decoder) error { return errors.Join(in.Decode(&w.built), readFolder(in, w.root)) })
	if err != nil {
		return err
	}
	if w.edited = nil; saved.Settled {
		w.edited = map[string]bool{}
	}
	return errors.Join(os.Remove(filepath.Join(w.dir, stateFile)), w.open())
}

func readFolder(in *gob.Decoder, f *folder) error {
	var saved savedFolder
	if err := in.Decode(&saved); err != nil {
		return err
	}
	if len(saved.Stamps) != len(saved.Entries) {
		return errors.New("a folder's entries and stamps differ in number")
	}
	f.digest, f.entries, f.incomplete, f.slots = saved.Digest, saved.Entries, saved.Incomplete, make([]slot, len(saved.Entries))
	for i, e := range f.entries {
		if e.Kind != merkle.Dir {
			f.slots[i].stamp = saved.Stamps[i]
		} else if saved.Stamps[i] != 0 {
			f.slots[i].sub = &folder{parent: f, path: merkle.Join(f.path, e.Name)}
			if err := readFolder(in, f.slots[i].sub); err != nil {
				return err
			}
		}
	}
	return nil
}

func (w *Workspace) make() error {
	// Only the worker may pass through, whatever permissions a command gives what is inside.
	if err := os.Mkdir(w.dir, 0o700); err != nil {
		return err
	}
	err := w.inDir(func(dir *os.Root) error {
		return errors.Join(w.mkdir(dir, "tree"), w.mkdir(dir, "home"), w.mkdir(dir, "tmp"), dir.Chmod("tmp", tmpMode))
	})
	if err = errors.Join(err, w.open()); err != nil {
		return err
	}
	w.root = &folder{digest: cas.Empty}
	w.watch(w.root)
	return nil
}

func (w *Workspace) inDir(do func(*os.Root) error) error {
	dir, err := os.OpenRoot(w.dir)
	if err != nil {
		return err
	}
	defer dir.Close()
	return do(dir)
}

func (w *Workspace) open() error {
	w.parents = map[string]*folder{}
	var errs [3]error
	w.tree, errs[0] = os.OpenRoot(w.TreeDir())
	w.home, errs[1] = os.OpenRoot(w.HomeDir())
	w.tmp, errs[2] = os.OpenRoot(w.TmpDir())
	if w.pool.options.Watch {
		w.watcher = newWatcher()
	}
	return errors.Join(errs[:]...)
}

// Detach closes the attachment, if there is one.
func (w *Workspace) Detach() {
	if w.Attachment != nil {
		w.Attachment.Close()
		w.Attachment = nil
	}
}

// unload gives back all that the workspace holds but its place on disk.
func (w *Workspace) unload() {
	w.Detach()
	w.watcher.close()
	for _, dir := range []*os.Root{w.tree, w.home, w.tmp} {
		if dir != nil {
			dir.Close()
		}
	}
	w.tree, w.home, w.tmp, w.root, w.watcher, w.parents = nil, nil, nil, nil, nil, nil
}
