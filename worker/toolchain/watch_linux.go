package toolchain

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/ciresk/ciresk/worker/internal/inotify"
)

func changeAndInode(info fs.FileInfo) (int64, uint64) {
	st := info.Sys().(*syscall.Stat_t)
	return st.Ctim.Nano(), st.Ino
}

// A watch spares comparing thousands of stamps on every job. The kernel queues
// an event before the write that caused it returns, so an empty queue proves
// that nothing changed. A nil watch proves nothing.
type watch struct {
	fd int
	// names holds what matters in each watched folder. The home directory leads
	// to tools, and is also where shells and agents keep writing files of their own.
	names   map[int32]map[string]bool
	dirs    map[string]int32
	visited map[string]bool
	blind   bool
}

// anyName stands for all that a folder holds.
const anyName = "/"

const watchedEvents = unix.IN_MODIFY | unix.IN_CLOSE_WRITE | unix.IN_ATTRIB | unix.IN_CREATE | unix.IN_DELETE |
	unix.IN_MOVE | unix.IN_DELETE_SELF | unix.IN_MOVE_SELF

// quiet reports whether nothing that matters changed since the last call.
func (w *watch) quiet() bool {
	if w == nil || w.blind {
		return false
	}
	quiet := true
	err := inotify.Drain(w.fd, make([]byte, 4096), func(e inotify.Event) {
		names := w.names[e.Watch]
		quiet = quiet && names != nil && e.Name != "" && !names[anyName] && !names[strings.ToLower(e.Name)]
	})
	return quiet && err == nil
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
	w.names, w.dirs, w.visited = map[int32]map[string]bool{}, map[string]int32{}, map[string]bool{}
	for path, st := range s {
		w.follow(path)
		if st.Listed {
			w.add(path, anyName)
		}
		// A tool can be written through a hard link beside it. Hidden files are the home's settings.
		if st.Inode != 0 && st.Mode.IsRegular() && !strings.HasPrefix(filepath.Base(path), ".") {
			if _, isLink := linkTarget(path); isLink {
				path = realPath(path)
			}
			w.add(filepath.Dir(path), anyName)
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
	w.add(parent, filepath.Base(path))
	if target, ok := linkTarget(path); ok {
		w.follow(target)
	}
}

// add folds the name's case, as some file systems do.
func (w *watch) add(dir, name string) {
	id, known := w.dirs[dir]
	if !known {
		id = w.watchFolder(dir)
		w.dirs[dir] = id
	}
	if id < 0 {
		return
	}
	if w.names[id] == nil {
		w.names[id] = map[string]bool{}
	}
	w.names[id][strings.ToLower(name)] = true
}

// watchFolder returns -1 if there is none to watch.
func (w *watch) watchFolder(dir string) int32 {
	id, err := unix.InotifyAddWatch(w.fd, dir, watchedEvents)
	if os.IsNotExist(err) || errors.Is(err, unix.ENOTDIR) {
		return -1
	}
	var st unix.Statfs_t
	if err != nil || unix.Statfs(dir, &st) != nil {
		w.blind = true
		return -1
	}
	switch uint32(st.Type) {
	case unix.NFS_SUPER_MAGIC, unix.CIFS_SUPER_MAGIC, unix.SMB2_SUPER_MAGIC, unix.FUSE_SUPER_MAGIC, unix.V9FS_MAGIC, unix.CEPH_SUPER_MAGIC:
		w.blind = true // Another machine's writes raise no event.
	}
	return int32(id)
}

func (w *watch) close() {
	if w != nil {
		unix.Close(w.fd)
	}
}
