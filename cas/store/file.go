package store

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
)

const (
	filesDir = "files"
	// chunkBytes is how much of a file one checksum covers.
	chunkBytes = 256 << 10
	// directBytes is the size from which a file is written, and first read, past
	// the page cache. There it would cost a copy, and displace packs and workspaces.
	directBytes = 32 << 20
)

// A file holds the bytes of one large blob. Each upload gets a new number, and
// nothing refers to it until it is complete, so there is nothing to rename.
type file struct {
	number uint64
	size   int64
}

func (f file) name() string  { return filepath.Join(filesDir, fmt.Sprintf("%016x", f.number)) }
func (f file) charge() int64 { return f.size + fileOverhead }

func (s *Store) removeFile(f file) {
	if err := os.Remove(s.path(f.name())); err != nil && !errors.Is(err, fs.ErrNotExist) {
		s.log.Warn("cannot remove a file of the store", "error", err)
	}
	s.room.add(-f.charge())
}

// fileIsThere notices a file that was removed or cut behind the store's back.
func (s *Store) fileIsThere(it item) bool {
	var info fs.FileInfo
	err := s.withFileSlot(func() (err error) {
		info, err = os.Stat(s.path(it.file.name()))
		return err
	})
	if err == nil && info.Size() == it.file.size {
		return true
	}
	if err == nil || errors.Is(err, fs.ErrNotExist) {
		s.dropDamaged(it, fmt.Errorf("%s is %w", it.file.name(), errDamaged))
	}
	now, ok := s.index.peek(it.key)
	return ok && now.file != it.file
}

// orCached repeats through the page cache what cannot be done past it, such as the odd end of a file.
func orCached(f *os.File, operation func() error) error {
	err := operation()
	if errors.Is(err, syscall.EINVAL) {
		bypassCache(f, false)
		return operation()
	}
	return err
}
