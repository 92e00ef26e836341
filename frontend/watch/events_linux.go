package watch

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/ciresk/ciresk/frontend/worktree"
)

const (
	// IN_CLOSE_WRITE is the only sign of a write through a memory mapping.
	folderEvents = unix.IN_MODIFY | unix.IN_ATTRIB | unix.IN_CLOSE_WRITE | unix.IN_CREATE | unix.IN_DELETE | unix.IN_MOVE |
		unix.IN_DELETE_SELF | unix.IN_MOVE_SELF | unix.IN_ONLYDIR | unix.IN_DONT_FOLLOW
	markerWait = 10 * time.Second
)

// events gather changes from one inotify queue. It is used directly, because
// the barrier rests on that queue's order and on seeing its overflow.
type events struct {
	tree *worktree.Tree
	wake func()
	logf func(format string, args ...any)
	read sync.WaitGroup

	mu    sync.Mutex
	queue *os.File // nil once blind
	fd    int
	paths map[int32]string
	// changes is nil when events may have been lost since the last take.
	changes      *worktree.Changes
	root, state  int32
	markers      int
	marker       string
	markerPassed chan struct{}
}

func newEvents(tree *worktree.Tree, wake func(), logf func(string, ...any)) *events {
	e := &events{tree: tree, wake: wake, logf: logf, paths: map[int32]string{}}
	var err error
	if e.fd, err = unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK); err != nil {
		logf("every check will scan the tree: %v; raise fs.inotify.max_user_instances", err)
		return e
	}
	queue := os.NewFile(uintptr(e.fd), "inotify")
	e.queue = queue
	e.state = e.add(tree.StateDir(), unix.IN_CREATE)
	e.read.Go(func() {
		for buf := make([]byte, 64<<10); ; {
			n, err := queue.Read(buf)
			e.mu.Lock()
			if e.record(buf[:n]); err != nil {
				e.giveUp(err)
			}
			e.mu.Unlock()
			if err != nil {
				return
			}
		}
	})
	return e
}

// add returns the watch of a folder, or -1. It is the same watch each time for the same folder.
func (e *events) add(path string, mask uint32) int32 {
	if e.queue == nil {
		return -1
	}
	watch, err := unix.InotifyAddWatch(e.fd, path, mask)
	switch {
	case errors.Is(err, unix.ENOSPC):
		e.giveUp(errors.New("there are too many folders to watch; raise fs.inotify.max_user_watches"))
	// The folder above one that has gone reports it.
	case err != nil && !errors.Is(err, unix.ENOENT) && !errors.Is(err, unix.ENOTDIR):
		e.giveUp(fmt.Errorf("watch %q: %w", path, err))
	}
	return int32(watch)
}

// giveUp returns the watches, which other programs of the user may be short of too.
func (e *events) giveUp(why error) {
	if e.queue == nil {
		return
	}
	e.logf("every check will scan the tree: %v", why)
	_ = e.queue.Close()
	e.queue, e.changes = nil, nil
	e.pass()
}

// watch must be called before the folder at path is read.
func (e *events) watch(path string) {
	host := filepath.Join(e.tree.Root, path)
	local := worktree.OnLocalDisk(host)
	e.mu.Lock()
	defer e.mu.Unlock()
	if !local {
		e.giveUp(fmt.Errorf("%q is on a network file system, which does not report every change", host))
	}
	e.paths[e.add(host, folderEvents)] = path
}

func (e *events) record(buf []byte) {
	for len(buf) >= unix.SizeofInotifyEvent {
		watch, mask := int32(binary.NativeEndian.Uint32(buf)), binary.NativeEndian.Uint32(buf[4:])
		end := unix.SizeofInotifyEvent + int(binary.NativeEndian.Uint32(buf[12:]))
		name := string(bytes.TrimRight(buf[unix.SizeofInotifyEvent:end], "\x00"))
		buf = buf[end:]

		path, inTree := e.paths[watch]
		switch {
		case mask&(unix.IN_Q_OVERFLOW|unix.IN_UNMOUNT) != 0:
			e.changes = nil
			e.pass()
		case watch == e.state:
			if name == e.marker {
				e.pass()
			}
			continue
		case mask&unix.IN_IGNORED != 0:
			delete(e.paths, watch)
			continue
		case !inTree:
			continue
		case mask&unix.IN_ISDIR != 0 && name != "":
			e.changes.Replace(path, name)
		default:
			e.changes.Touch(path)
		}
		e.wake()
	}
}

func (e *events) pass() {
	if e.markerPassed != nil {
		close(e.markerPassed)
		e.markerPassed = nil
	}
}

// take returns every change between the last call and this one, or nil if it cannot.
func (e *events) take(ctx context.Context) *worktree.Changes {
	caughtUp := e.barrier(ctx)
	e.mu.Lock()
	defer e.mu.Unlock()
	changes, root := e.changes, e.root
	// No event tells that a folder above the tree was moved, and another put in its place.
	if e.root = e.add(e.tree.Root, folderEvents); e.queue != nil {
		e.changes = new(worktree.Changes)
	}
	if !caughtUp || root != e.root {
		return nil
	}
	return changes
}

// barrier creates a file and waits for its event, which is queued after all earlier ones.
func (e *events) barrier(ctx context.Context) bool {
	passed := make(chan struct{})
	e.mu.Lock()
	e.markers++
	e.marker, e.markerPassed = fmt.Sprintf("marker.%d.%d", os.Getpid(), e.markers), passed
	path, pointless := filepath.Join(e.tree.StateDir(), e.marker), e.changes == nil
	e.mu.Unlock()
	if pointless || unix.Mknod(path, unix.S_IFREG|0o600, 0) != nil {
		return false
	}
	defer os.Remove(path)
	select {
	case <-passed:
		return true
	case <-time.After(markerWait):
	case <-ctx.Done():
	}
	return false
}

// lose makes the next scan a full one.
func (e *events) lose() {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.changes = nil
}

func (e *events) blind() bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.queue == nil
}

func (e *events) close() {
	e.mu.Lock()
	queue := e.queue
	e.queue = nil
	e.mu.Unlock()
	_ = queue.Close()
	e.read.Wait()
}
