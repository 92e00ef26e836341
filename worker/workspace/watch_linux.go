package workspace

import (
	"golang.org/x/sys/unix"

	"github.com/ciresk/ciresk/worker/internal/inotify"
)

const (
	watchedEvents = unix.IN_MODIFY | unix.IN_ATTRIB | unix.IN_CLOSE_WRITE | unix.IN_CREATE | replacing
	replacing     = unix.IN_DELETE | unix.IN_MOVED_FROM | unix.IN_MOVED_TO
)

// A watcher's queue is complete once a command's processes are gone. A nil watcher sees nothing.
type watcher struct {
	fd      int
	folders map[int32]*folder
	buffer  []byte
}

func newWatcher() *watcher {
	fd, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	if err != nil {
		return nil
	}
	return &watcher{fd: fd, folders: map[int32]*folder{}, buffer: make([]byte, 16<<10)}
}

func (w *watcher) add(f *folder, path string) bool {
	watch, err := unix.InotifyAddWatch(w.fd, path, watchedEvents|unix.IN_ONLYDIR|unix.IN_DONT_FOLLOW)
	if err == nil {
		f.watch = int32(watch)
		w.folders[f.watch] = f
	}
	return err == nil
}

func (w *watcher) forget(f *folder) {
	if w != nil && w.folders[f.watch] == f {
		w.remove(f.watch)
	}
}

func (w *watcher) remove(watch int32) {
	delete(w.folders, watch)
	_, _ = unix.InotifyRmWatch(w.fd, uint32(watch)) // gone already if its folder is
}

// retain drops every watch that addAll does not add again.
func (w *watcher) retain(addAll func()) {
	if w == nil {
		return
	}
	old := w.folders
	w.folders = make(map[int32]*folder, len(old))
	addAll()
	for watch := range old {
		if w.folders[watch] == nil && w.fd >= 0 {
			w.remove(watch)
		}
	}
}

func (w *watcher) drain() (seen activity) {
	if w != nil && inotify.Drain(w.fd, w.buffer, func(e inotify.Event) { seen.add(w.folders[e.Watch], e.Mask, e.Name) }) != nil {
		seen.unsure, seen.displaced = true, true
	}
	return seen
}

// skip passes over the events of the worker's own writes.
func (w *watcher) skip() {
	if w != nil {
		_ = inotify.Drain(w.fd, w.buffer, nil) // The next drain meets the same failure.
	}
}

func (a *activity) add(f *folder, mask uint32, name string) {
	a.noteBusy(f)
	switch {
	case mask&unix.IN_Q_OVERFLOW != 0:
		a.unsure, a.displaced = true, true
	case f == nil:
	case mask&unix.IN_ISDIR != 0 || name == "":
		_, isInput := f.find(name)
		a.unsure, a.displaced = true, a.displaced || isInput && mask&replacing != 0
	default:
		p := place{f, name}
		if a.places == nil {
			a.places = map[place]bool{}
		}
		// A name that came and went may have been a hard link.
		a.unsure = a.unsure || a.places[p] && mask&replacing != 0
		a.places[p] = a.places[p] || mask&unix.IN_CREATE != 0
	}
}

func (w *watcher) close() {
	if w != nil {
		unix.Close(w.fd)
		w.fd = -1
	}
}
