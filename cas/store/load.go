package store

import (
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"strconv"
	"strings"
)

const (
	formatName    = "format"
	formatVersion = 1
)

// load builds the index from the listings, and clears away what a crash left.
func (s *Store) load() error {
	if err := s.checkFormat(); err != nil {
		return err
	}
	unclaimed, err := s.listNumbered(filesDir, "")
	if err != nil {
		return err
	}
	l := loader{Store: s, files: map[uint64]bool{}, rebuilt: map[*pack][]byte{}}
	for _, number := range unclaimed {
		l.files[number] = true
	}
	ids, err := s.listNumbered(packsDir, packSuffix)
	if err != nil {
		return err
	}
	for _, id := range ids {
		if err := l.loadPack(uint32(id)); err != nil {
			return err
		}
	}
	if err := l.recover(); err != nil {
		return err
	}
	s.loadRecency()
	for it := range s.index.all {
		s.clock.last.Store(max(s.clock.last.Load(), it.used))
		if it.kind == kindFile {
			s.room.add(it.file.charge())
			delete(l.files, it.file.number)
		}
	}
	for number := range l.files {
		if err := os.Remove(s.path(file{number: number}.name())); err != nil {
			return err
		}
	}
	s.measureRoom()
	return nil
}

func (s *Store) checkFormat() error {
	text, err := os.ReadFile(s.path(formatName))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if len(text) > 0 {
		version, err := strconv.Atoi(strings.TrimSpace(string(text)))
		if err != nil {
			return fmt.Errorf("the file %q holds no version number; restore a backup, or remove the folder to start with an empty store", formatName)
		}
		if version > formatVersion {
			return fmt.Errorf("its format is version %d, and this release reads up to %d; upgrade ciresk", version, formatVersion)
		}
	}
	for _, dir := range []string{packsDir, filesDir} {
		if err := os.MkdirAll(s.path(dir), 0o700); err != nil {
			return err
		}
	}
	if len(text) > 0 {
		return nil
	}
	f, err := os.OpenFile(s.path(formatName), os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	_, err = fmt.Fprintln(f, formatVersion)
	return errors.Join(err, f.Sync(), f.Close(), syncDir(s.dir), syncDir(filepath.Dir(s.dir)))
}

// listNumbered returns, in order, the hexadecimal numbers that name the files of dir.
func (s *Store) listNumbered(dir, suffix string) ([]uint64, error) {
	entries, err := os.ReadDir(s.path(dir))
	var numbers []uint64
	for _, e := range entries {
		name, ok := strings.CutSuffix(e.Name(), suffix)
		if n, err := strconv.ParseUint(name, 16, 64); ok && err == nil {
			numbers = append(numbers, n)
		}
	}
	return numbers, err
}

type loader struct {
	*Store
	files    map[uint64]bool
	rebuilt  map[*pack][]byte
	replaced []item
}

func (l *loader) loadPack(id uint32) error {
	f, err := os.OpenFile(l.path(packName(id, packSuffix)), os.O_RDWR, 0)
	if err != nil {
		return err
	}
	p := l.addPack(id, f)
	info, err := f.Stat()
	if err != nil {
		return err
	}
	p.size.Store(min(info.Size(), math.MaxUint32))
	listing, ok := l.readListing(p)
	if !ok {
		if listing, err = scanPack(p, info.ModTime().UnixNano()); err != nil {
			return err
		}
		l.rebuilt[p] = listing
	}
	charge := info.Size()
	eachListed(p, listing, func(it item) {
		charge += itemOverhead
		if it.kind == kindFile && !l.files[it.file.number] {
			return
		}
		if old, ok := l.index.put(it); ok && old.kind == kindResult {
			l.replaced = append(l.replaced, old)
		}
	})
	p.charged.Add(charge)
	l.room.add(charge)
	return nil
}

// recover finishes what a crash interrupted. Records that were written but
// never synced are about to be served, so they are synced now.
func (l *loader) recover() error {
	if len(l.rebuilt) == 0 {
		return nil
	}
	for p := range l.rebuilt {
		if err := l.disk.sync(p.file); err != nil {
			return err
		}
	}
	if err := l.void(l.replaced); err != nil {
		return err
	}
	for p, listing := range l.rebuilt {
		if err := l.saveListing(p, listing); err != nil {
			l.log.Warn("a pack has no index file, so the next start will read all of it", "error", err)
		}
	}
	return nil
}
