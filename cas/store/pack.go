package store

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"math"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/ciresk/ciresk/cas"
)

const (
	packsDir      = "packs"
	packSuffix    = ".pack"
	listingSuffix = ".index"
)

// A pack is a file of records. Only the active pack grows.
type pack struct {
	id   uint32
	file *os.File
	// size is the length of the acknowledged records; charged is the room that they and their listing take.
	size, charged atomic.Int64
	// suspect asks the janitor to rewrite the pack, so that damage stays forgotten after a restart.
	suspect atomic.Bool
}

func packName(id uint32, suffix string) string {
	return filepath.Join(packsDir, fmt.Sprintf("%08x%s", id, suffix))
}

func (s *Store) path(name string) string { return filepath.Join(s.dir, name) }

func (s *Store) pack(id uint32) *pack {
	s.packsMu.RLock()
	defer s.packsMu.RUnlock()
	return s.packs[id]
}

// allPacks returns the packs, oldest first.
func (s *Store) allPacks() []*pack {
	s.packsMu.RLock()
	defer s.packsMu.RUnlock()
	return slices.SortedFunc(maps.Values(s.packs), func(a, b *pack) int { return cmp.Compare(a.id, b.id) })
}

func (s *Store) addPack(id uint32, f *os.File) *pack {
	p := &pack{id: id, file: f}
	p.charged.Store(packOverhead)
	s.room.add(packOverhead)
	s.packsMu.Lock()
	defer s.packsMu.Unlock()
	s.packs[id] = p
	s.nextPack = id + 1
	return p
}

// buffers hold records and chunks on their way to or from the disk.
var buffers = sync.Pool{New: func() any { return new([]byte) }}

func borrow() *[]byte { return buffers.Get().(*[]byte) }

func giveBack(buf *[]byte) {
	if cap(*buf) <= 2*maxBatchBytes {
		*buf = (*buf)[:0]
		buffers.Put(buf)
	}
}

func resize(buf *[]byte, n int) []byte {
	*buf = slices.Grow((*buf)[:0], n)[:n]
	return *buf
}

// readFull fills buf from f. A file that ends early, or a sector that cannot be read, is damage.
func (s *Store) readFull(f *os.File, buf []byte, offset int64) error {
	return s.withFileSlot(func() error {
		_, err := f.ReadAt(buf, offset)
		if errors.Is(err, io.EOF) || errors.Is(err, syscall.EIO) {
			return fmt.Errorf("%s is %w: %w", f.Name(), errDamaged, err)
		}
		return err
	})
}

// readItem reads and checks one record. It gives [os.ErrClosed] if the pack is gone.
func (s *Store) readItem(it item, buf *[]byte) (record, error) {
	p := s.pack(it.pack)
	if p == nil {
		return nil, os.ErrClosed
	}
	r := record(resize(buf, int(it.length)))
	if err := s.readFull(p.file, r, int64(it.offset)); err != nil {
		return nil, err
	}
	return r, r.check()
}

// fetch returns the record of id, read into buf, and notes its use at the given time.
func (s *Store) fetch(id identity, at int64, buf *[]byte) (record, item, error) {
	k := id.key()
	for tried := (item{}); ; {
		it, ok := s.index.use(k, at)
		if !ok {
			return nil, it, cas.ErrNotFound
		}
		if tried.kind != 0 && it.place == tried.place {
			return nil, it, errClosed
		}
		tried = it
		r, err := s.readItem(it, buf)
		if err == nil && r.identity() != id {
			err = fmt.Errorf("record is misplaced: %w", errDamaged)
		}
		// The record may have been moved or replaced since the look-up, so look again.
		switch {
		case errors.Is(err, errDamaged):
			s.dropDamaged(it, err)
		case errors.Is(err, errVoid):
			s.index.remove(it, math.MaxInt64)
		case !errors.Is(err, os.ErrClosed):
			return r, it, err
		}
	}
}

// dropDamaged forgets an item, so that clients upload it again.
func (s *Store) dropDamaged(it item, cause error) {
	if !s.index.remove(it, math.MaxInt64) {
		return
	}
	s.holds.forgetComplete()
	s.damaged.Add(1)
	s.log.Warn("dropped a damaged entry from the store; `ciresk cell verify` checks the rest", "cause", cause)
	if it.kind == kindFile {
		s.removeFile(it.file)
	}
	if p := s.pack(it.pack); p != nil && it.kind != kindFile {
		p.suspect.Store(true)
		s.wakeJanitor()
	}
}

// void marks results as dead, durably. The caller holds the turn.
func (s *Store) void(items []item) error {
	touched := map[*pack]bool{}
	for _, it := range items {
		p := s.pack(it.pack)
		if _, err := p.file.WriteAt([]byte{0xff}, int64(it.offset)+atVoid); err != nil {
			return err
		}
		touched[p] = true
	}
	for p := range touched {
		if err := s.disk.sync(p.file); err != nil {
			return err
		}
	}
	return nil
}
