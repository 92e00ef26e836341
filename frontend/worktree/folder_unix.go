//go:build unix

package worktree

import (
	"errors"
	"io"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"

	"github.com/ciresk/ciresk/cas/merkle"
)

// A folder is an open directory. Calls relative to it spare the kernel a path
// walk for each file, and cannot be led out of the tree by a link.
type folder int

const (
	folderFlags = unix.O_RDONLY | unix.O_DIRECTORY | unix.O_NOFOLLOW | unix.O_CLOEXEC
	// O_NONBLOCK, because a file may have become a pipe since it was seen.
	fileFlags = unix.O_RDONLY | unix.O_NOFOLLOW | unix.O_NONBLOCK | unix.O_CLOEXEC

	workingFolder = folder(unix.AT_FDCWD)
)

// uninterrupted repeats a call that a signal cut short, as happens on network file systems.
func uninterrupted(call func() error) error {
	for {
		if err := call(); err == nil || !errors.Is(err, unix.EINTR) {
			return err
		}
	}
}

func (f folder) openat(name string, flags int) (fd int, err error) {
	err = uninterrupted(func() (err error) {
		fd, err = unix.Openat(int(f), name, flags, 0)
		return err
	})
	return fd, err
}

func (f folder) folder(name string) (folder, error) {
	fd, err := f.openat(name, folderFlags)
	return folder(fd), err
}

func (f folder) close() { _ = unix.Close(int(f)) }

func (f folder) status() (status, error) {
	var st unix.Stat_t
	err := uninterrupted(func() error { return unix.Fstat(int(f), &st) })
	return statusOf(&st), err
}

func (f folder) lstat(name string) (status, error) {
	var st unix.Stat_t
	err := uninterrupted(func() error { return unix.Fstatat(int(f), name, &st, unix.AT_SYMLINK_NOFOLLOW) })
	return statusOf(&st), err
}

func statPath(path string) (status, error) {
	var st unix.Stat_t
	err := uninterrupted(func() error { return unix.Stat(path, &st) })
	return statusOf(&st), err
}

func statusOf(st *unix.Stat_t) status {
	s := status{size: st.Size, mtime: st.Mtim.Nano(), ctime: st.Ctim.Nano(), inode: st.Ino}
	switch st.Mode & unix.S_IFMT {
	case unix.S_IFREG:
		s.kind, s.executable, s.linked = merkle.File, st.Mode&unix.S_IXUSR != 0, st.Nlink > 1
	case unix.S_IFDIR:
		s.kind = merkle.Dir
	case unix.S_IFLNK:
		s.kind = merkle.Symlink
	}
	return s
}

// list reads the names in the folder, which lies at path.
func (f folder) list(path string) ([]fs.DirEntry, error) {
	fd, err := f.openat(".", folderFlags)
	if err != nil {
		return nil, err
	}
	dir := os.NewFile(uintptr(fd), path)
	defer dir.Close()
	return dir.ReadDir(-1)
}

func (f folder) readlink(name string) (string, error) {
	buf := make([]byte, 4096)
	n, err := unix.Readlinkat(int(f), name, buf)
	return string(buf[:max(n, 0)]), err
}

func (f folder) file(name string) (io.ReadCloser, error) {
	fd, err := f.openat(name, fileFlags)
	return descriptor(fd), err
}

// A descriptor is a file without the poller registration and cleanup of an os.File.
type descriptor int

func (d descriptor) Read(p []byte) (n int, err error) {
	err = uninterrupted(func() (err error) {
		n, err = unix.Read(int(d), p)
		return err
	})
	if err == nil && n == 0 && len(p) > 0 {
		err = io.EOF
	}
	return max(n, 0), err
}

func (d descriptor) Close() error { return unix.Close(int(d)) }

// vanished reports an error that means a name is no longer what it was seen to be.
func vanished(err error) bool {
	for _, errno := range [...]error{fs.ErrNotExist, unix.ENOTDIR, unix.EISDIR, unix.ELOOP, unix.EINVAL} {
		if errors.Is(err, errno) {
			return true
		}
	}
	return false
}

// tryLock takes a lock that lasts until f is closed. It never waits, since the holder may be stopped.
func tryLock(f *os.File) bool { return unix.Flock(int(f.Fd()), unix.LOCK_EX|unix.LOCK_NB) == nil }
