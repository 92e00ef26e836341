package toolchain

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"
)

func changeAndInode(info fs.FileInfo) (int64, uint64) {
	st := info.Sys().(*syscall.Stat_t)
	return st.Ctim.Nano(), st.Ino
}

// A watch spares comparing thousands of stamps on every job. The kernel queues
// an event before the write that caused it returns, so an empty queue proves
// that nothing changed. A nil watch proves nothing.
type watch struct {
	fd      int
	dirs    map[string]bool
	visited map[string]bool
	blind   bool
}

const watchedEvents = unix.IN_MODIFY | unix.IN_CLOSE_WRITE | unix.IN_ATTRIB | unix.IN_CREATE | unix.IN_DELETE |
	unix.IN_MOVE | unix.IN_DELETE_SELF | unix.IN_MOVE_SELF

// quiet reports whether no watched folder changed since the last call.
func (w *watch) quiet() bool {
	if w == nil || w.blind {
		return false
	}
	var buf [4096]byte
	for quiet := true; ; quiet = false {
		if _, err := unix.Read(w.fd, buf[:]); err != nil {
			return quiet && errors.Is(err, unix.EAGAIN)
		}
	}
}

// renew covers every folder on the way to the stamped files.
func (w *watch) renew(s stamps) *watch {
	if w == nil {
		fd, err := unix.InotifyInit1(unix.IN_NONBLOCK | unix.IN_CLOEXEC)
		if err != nil {
			return nil
		}
		w = &watch{fd: fd}
	}
	if w.blind {
		return w
	}
	w.dirs, w.visited = map[string]bool{}, map[string]bool{}
	for path, st := range s {
		w.follow(path)
		if st.Listed {
			w.add(path)
		}
	}
	w.dirs, w.visited = nil, nil
	return w
}

func (w *watch) follow(path string) {
	parent := filepath.Dir(path)
	if parent == path || w.visited[path] {
		return
	}
	w.visited[path] = true
	w.follow(parent)
	w.add(parent)
	if target, ok := linkTarget(path); ok {
		w.follow(target)
	}
}

func (w *watch) add(dir string) {
	if w.dirs[dir] {
		return
	}
	w.dirs[dir] = true
	_, err := unix.InotifyAddWatch(w.fd, dir, watchedEvents)
	if os.IsNotExist(err) || errors.Is(err, unix.ENOTDIR) {
		return
	}
	var st unix.Statfs_t
	if err != nil || unix.Statfs(dir, &st) != nil {
		w.blind = true
		return
	}
	switch uint32(st.Type) {
	case unix.NFS_SUPER_MAGIC, unix.CIFS_SUPER_MAGIC, unix.SMB2_SUPER_MAGIC, unix.FUSE_SUPER_MAGIC, unix.V9FS_MAGIC, unix.CEPH_SUPER_MAGIC:
		w.blind = true // Another machine's writes raise no event.
	}
}

func (w *watch) close() {
	if w != nil {
		unix.Close(w.fd)
	}
}
