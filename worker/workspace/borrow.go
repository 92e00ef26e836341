package workspace

import (
	"errors"
	"slices"
	"strings"
)

// Lend is called before a command whose leftovers no task may come to rely on,
// such as a package installed by hand. The function that it returns is called
// after the command. If that changed warm state other than caches, it reports
// true, and from then on only a [Request] with Borrow gets the workspace.
func (w *Workspace) Lend() (takeBack func() bool) {
	if w.label.Spoilt {
		return func() bool { return false }
	}
	before, beforeErr := w.warmStamp()
	return func() bool {
		after, err := w.warmStamp()
		w.pool.mu.Lock()
		defer w.pool.mu.Unlock()
		w.label.Spoilt = after != before || beforeErr != nil || err != nil
		return w.label.Spoilt
	}
}

// warmStamp changes with any file of the home or of a kept folder, outside caches.
func (w *Workspace) warmStamp() (sum uint64, err error) {
	var add func(Node) error
	add = func(n Node) error {
		switch {
		case isCache(n):
			return nil
		case n.IsDir():
			return n.Children(add)
		}
		sum += stampOf(n)
		return nil
	}
	top, err := w.home.Lstat(".")
	if err == nil {
		err = add(Node{FileInfo: top, dir: w.home})
	}
	for _, k := range w.keep {
		err = errors.Join(err, w.Visit(k, add))
	}
	return sum, err
}

// isCache knows the places whose tools check what they find there.
func isCache(n Node) bool {
	known := []string{
		".cache", "Library/Caches", "__pycache__", ".npm", ".vite", "pnpm/store",
		"go/pkg", "go/telemetry", ".cargo/registry", ".cargo/git", ".cargo/.global-cache", ".cargo/.package-cache", ".cargo/.package-cache-mutate",
	}
	if slices.ContainsFunc(known, func(end string) bool { return n.Path == end || strings.HasSuffix(n.Path, "/"+end) }) {
		return true
	}
	if !n.IsDir() {
		return false
	}
	// This marks cargo's build folder. Other tools tag even a venv as a cache.
	_, err := n.dir.Lstat(n.Name() + "/.rustc_info.json")
	return err == nil
}
