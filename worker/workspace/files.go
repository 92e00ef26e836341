package workspace

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"strconv"
	"time"

	"github.com/ciresk/ciresk/cas"
	"github.com/ciresk/ciresk/cas/merkle"
)

// A draft is a file to write.
type draft struct {
	name       string
	executable bool
	// over is the stamp of the file that has the name now, or zero if none has.
	over uint64
	// newerThan, unless it is zero, is a time that the file's must be after.
	newerThan time.Time
}

// openDraft writes over a file only while it is as the worker left it, and so has
// no other name. That is much cheaper than removing it and making another.
func (w *Workspace) openDraft(dir *os.Root, d draft, mode fs.FileMode) (f *os.File, size int64, err error) {
	if d.over != 0 {
		if f, err := dir.OpenFile(d.name, os.O_WRONLY|nonblocking, 0); err == nil {
			if info, err := f.Stat(); err == nil && stampsLinks && stampOf(info) == d.over {
				return f, info.Size(), nil
			}
			f.Close()
		}
		if err := w.pool.trash.discard(dir, d.name); err != nil {
			return nil, 0, err
		}
	}
	f, err = dir.OpenFile(d.name, os.O_WRONLY|os.O_CREATE|os.O_EXCL|nonblocking, mode)
	if o := w.pool.options; err == nil && o.OtherOwner {
		if err := f.Chown(o.Owner, o.Owner); err != nil {
			return nil, 0, errors.Join(err, f.Close())
		}
	}
	return f, 0, err
}

// write returns the file's stamp.
func (w *Workspace) write(dir *os.Root, d draft, content io.Reader) (stamp uint64, err error) {
	name, newerThan, mode := d.name, d.newerThan, fs.FileMode(0o644)
	if d.executable {
		mode = 0o755
	}
	f, oldSize, err := w.openDraft(dir, d, mode)
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, f.Close()) }()
	// Cutting comes last, since ext4 flushes a file that was emptied and then written.
	size, err := io.Copy(f, content)
	if err == nil && size < oldSize {
		err = f.Truncate(size)
	}
	if err != nil {
		return 0, err
	}
	info, err := f.Stat()
	if err == nil && hasModes && info.Mode() != mode { // the worker's umask, or the old file's mode
		if err = f.Chmod(mode); err == nil {
			info, err = f.Stat()
		}
	}
	// The kernel's clock for files is coarse and may have been set back, and some file systems round to seconds.
	for step := time.Microsecond; err == nil && !newerThan.IsZero() && !info.ModTime().After(newerThan); step *= 4 {
		if err = dir.Chtimes(name, time.Time{}, newerThan.Add(step)); err == nil {
			info, err = f.Stat()
		}
		if step > time.Minute {
			err = errors.New("the file system does not keep file times")
		}
	}
	if err != nil {
		return 0, err
	}
	return stampOf(info), nil
}

func (w *Workspace) symlink(dir *os.Root, e merkle.Entry) (stamp uint64, err error) {
	if err := errors.Join(dir.Symlink(e.Target, e.Name), w.own(dir, e.Name)); err != nil {
		return 0, err
	}
	info, err := dir.Lstat(e.Name)
	if err != nil {
		return 0, err
	}
	return stampOf(info), nil
}

func (w *Workspace) mkdir(dir *os.Root, name string) error {
	if err := dir.Mkdir(name, folderMode.Perm()); err != nil {
		return err
	}
	if w.pool.masked {
		if err := dir.Chmod(name, folderMode); err != nil {
			return err
		}
	}
	return w.own(dir, name)
}

// ensureFolder leaves a folder as it is, and replaces anything else.
func (w *Workspace) ensureFolder(dir *os.Root, name string) error {
	if info, err := dir.Lstat(name); err == nil && info.IsDir() {
		return restoreMode(dir, name, info)
	}
	if err := removeAll(dir, name); err != nil {
		return err
	}
	return w.mkdir(dir, name)
}

func (w *Workspace) own(dir *os.Root, name string) error {
	if o := w.pool.options; o.OtherOwner {
		return dir.Lchown(name, o.Owner, o.Owner)
	}
	return nil
}

func restoreMode(dir *os.Root, name string, info fs.FileInfo) error {
	if !hasModes || info.Mode() == folderMode {
		return nil
	}
	return dir.Chmod(name, folderMode)
}

// restoreTop goes by path, since a folder without permissions cannot be reached through itself.
func restoreTop(dir *os.Root, mode fs.FileMode) error {
	if info, err := dir.Lstat("."); err == nil && (!hasModes || info.Mode() == mode) {
		return nil
	}
	return os.Chmod(dir.Name(), mode)
}

func list(dir *os.Root) ([]string, error) {
	f, err := dir.OpenFile(".", os.O_RDONLY|nonblocking, 0)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return f.Readdirnames(-1)
}

// enter opens a folder that info describes, whatever permissions a command left on it.
func enter(dir *os.Root, name string, info fs.FileInfo) (*os.Root, error) {
	if info.Mode()&0o700 != 0o700 {
		if err := dir.Chmod(name, info.Mode()|0o700); err != nil {
			return nil, err
		}
	}
	return dir.OpenRoot(name)
}

func removeAll(dir *os.Root, name string) error {
	r := remover{top: dir, prefix: name}
	err := r.remove(dir, name, name, 0)
	for i := 0; i < r.lifted && err == nil; i++ {
		err = r.remove(dir, r.liftedName(i), r.liftedName(i), 0)
	}
	return err
}

// A remover copes with read-only folders, as in Go's module cache, and lifts
// very deep ones to the top so that it never runs out of descriptors.
type remover struct {
	top    *os.Root
	prefix string
	lifted int
}

const maxRemoveDepth = 32

func (r *remover) liftedName(i int) string {
	return ".deep-" + cas.Sum([]byte(r.prefix)).Hex()[:16] + "-" + strconv.Itoa(i)
}

func (r *remover) remove(dir *os.Root, name, fromTop string, depth int) error {
	err := dir.Remove(name)
	if err == nil || errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	info, statErr := dir.Lstat(name)
	if statErr != nil || !info.IsDir() {
		return err
	}
	sub, err := enter(dir, name, info)
	if err != nil {
		return err
	}
	if depth == maxRemoveDepth {
		r.lifted++
		return errors.Join(sub.Close(), r.top.Rename(fromTop, r.liftedName(r.lifted-1)))
	}
	names, err := list(sub)
	for i := 0; i < len(names) && err == nil; i++ {
		err = r.remove(sub, names[i], fromTop+"/"+names[i], depth+1)
	}
	if err = errors.Join(err, sub.Close()); err != nil {
		return err
	}
	return dir.Remove(name)
}

// mix makes a stamp, which is never zero.
func mix(values ...uint64) uint64 {
	var h uint64
	for _, v := range values {
		h = (h ^ v) * 0x9e3779b97f4a7c15
		h ^= h >> 29
	}
	return h | 1
}
