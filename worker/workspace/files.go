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

// create writes a new file and returns its stamp. Unless newerThan is zero, the file's time is after it.
func (w *Workspace) create(dir *os.Root, name string, executable bool, newerThan time.Time, content io.Reader) (stamp uint64, err error) {
	mode := fs.FileMode(0o644)
	if executable {
		mode = 0o755
	}
	f, err := dir.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL|nonblocking, mode)
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, f.Close()) }()
	if _, err := io.Copy(f, content); err != nil {
		return 0, err
	}
	if o := w.pool.options; o.OtherOwner {
		if err := f.Chown(o.Owner, o.Owner); err != nil {
			return 0, err
		}
	}
	info, err := f.Stat()
	if err == nil && hasModes && info.Mode() != mode { // the worker's umask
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
