package workspace

import (
	"crypto/rand"
	"errors"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"strconv"
	"sync"
)

const trashBacklog = 256

// A trash removes folders in the background, so that no verdict waits for it.
type trash struct {
	dir   *os.Root
	queue chan string
	done  sync.WaitGroup
}

func openTrash(dir string, log *slog.Logger) (*trash, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return nil, err
	}
	left, err := list(root)
	if err != nil {
		return nil, errors.Join(err, root.Close())
	}
	t := &trash{dir: root, queue: make(chan string, trashBacklog)}
	remove := func(name string) {
		if err := removeAll(root, name); err != nil {
			log.Warn("cannot remove a discarded folder", "dir", dir, "error", err)
		}
	}
	t.done.Go(func() {
		for _, name := range left {
			remove(name)
		}
		for name := range t.queue {
			remove(name)
		}
	})
	return t, nil
}

// discard makes name absent from dir at once.
func (t *trash) discard(dir *os.Root, name string) error {
	if err := dir.Remove(name); err == nil || errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	moved := rand.Text()
	if os.Rename(filepath.Join(dir.Name(), name), filepath.Join(t.dir.Name(), moved)) != nil {
		return removeAll(dir, name) // a read-only folder, or too long a path
	}
	return t.enqueue(moved)
}

func (t *trash) enqueue(name string) error {
	select {
	case t.queue <- name:
		return nil
	default:
		return removeAll(t.dir, name)
	}
}

// fewRemovals are made on the spot. Freeing a file's blocks can cost ten times as much as moving it.
const fewRemovals = 256

// A bag gathers the many things that one update discards, to go to the trash as one folder.
type bag struct {
	trash *trash
	name  string // once it has been made
	count int
}

func (b *bag) discard(dir *os.Root, name string) error {
	if b.count++; b.count > fewRemovals && b.name == "" {
		made := rand.Text()
		if b.trash.dir.Mkdir(made, 0o700) == nil {
			b.name = made
		}
	}
	if b.name != "" && os.Rename(filepath.Join(dir.Name(), name), filepath.Join(b.trash.dir.Name(), b.name, strconv.Itoa(b.count))) == nil {
		return nil
	}
	return b.trash.discard(dir, name)
}

func (b *bag) close() {
	if b.name != "" {
		_ = b.trash.enqueue(b.name) // What stays is removed when the pool is next opened.
	}
}

func (t *trash) close() error {
	close(t.queue)
	t.done.Wait()
	return t.dir.Close()
}
