package store

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
)

// Backup passes add each file of a copy of the store, by its slash-separated
// name. Written into an empty directory, they are a store that [Open] opens.
//
// The copy has all that was acknowledged before the call, except large blobs
// that are evicted, and results that are replaced, while it runs. It stops
// neither writers nor eviction.
func (s *Store) Backup(ctx context.Context, add func(name string, size int64, content io.Reader) error) error {
	var snap snapshot
	defer snap.close()
	if err := s.exclusively(ctx, func() error { return snap.take(s) }); err != nil {
		return fmt.Errorf("back up the store: %w", err)
	}
	addBytes := func(name string, data []byte) error {
		return add(filepath.ToSlash(name), int64(len(data)), bytes.NewReader(data))
	}
	addFile := func(name string, f *os.File, size int64) error {
		if err := ctx.Err(); err != nil {
			return err
		}
		return add(filepath.ToSlash(name), size, io.NewSectionReader(f, 0, size))
	}
	if err := addBytes(formatName, fmt.Appendln(nil, formatVersion)); err != nil {
		return err
	}
	for _, p := range snap.packs {
		if err := addFile(packName(p.id, packSuffix), p.file, p.size); err != nil {
			return err
		}
		// A listing that is absent, or that does not match, is made again on opening.
		name := packName(p.id, listingSuffix)
		if listing, err := os.ReadFile(s.path(name)); err == nil {
			if err := addBytes(name, listing); err != nil {
				return err
			}
		}
	}
	for _, large := range snap.files {
		f, err := os.Open(s.path(large.name()))
		if errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return fmt.Errorf("back up the store: %w", err)
		}
		if err := errors.Join(addFile(large.name(), f, large.size), f.Close()); err != nil {
			return err
		}
	}
	return nil
}

// A snapshot has descriptors of its own, which outlive the removal of a pack.
type snapshot struct {
	packs []packCopy
	files []file
}

type packCopy struct {
	id   uint32
	file *os.File
	size int64
}

func (snap *snapshot) take(s *Store) error {
	for _, p := range s.allPacks() {
		f, err := os.Open(p.file.Name())
		if err != nil {
			return err
		}
		snap.packs = append(snap.packs, packCopy{p.id, f, p.size.Load()})
	}
	for it := range s.index.all {
		if it.kind == kindFile {
			snap.files = append(snap.files, it.file)
		}
	}
	return nil
}

func (snap *snapshot) close() {
	for _, p := range snap.packs {
		p.file.Close()
	}
}
