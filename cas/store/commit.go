package store

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"syscall"

	"github.com/ciresk/ciresk/cas"
)

const (
	maxBatchBytes = 2 << 20
	// joinBytes is the size below which copying a batch costs less than a system call of its own.
	joinBytes = 32 << 10
	// padBytes of zeros follow a small group that lengthens the pack. The next
	// groups overwrite them, and a sync that changes no metadata takes half as long.
	padBytes = 1 << 20
)

var padding [padBytes]byte

// A batch is records that one writer wants to make durable.
type batch struct {
	data  *[]byte
	items []item // offsets count from the start of data
	err   error
	done  chan struct{}
}

func newBatch() *batch { return &batch{data: borrow()} }

func (b *batch) add(k kind, id identity, payload []byte, at int64) {
	start := len(*b.data)
	*b.data = appendRecord(*b.data, k, id, payload)
	it := record((*b.data)[start:]).item()
	it.offset, it.used = uint32(start), at
	b.items = append(b.items, it)
}

func (b *batch) reset()   { *b.data, b.items = (*b.data)[:0], b.items[:0] }
func (b *batch) discard() { giveBack(b.data) }

func (b *batch) charge() int64 { return int64(len(*b.data)) + int64(len(b.items))*itemOverhead }

// isFull tells a writer to commit before it adds more.
func (s *Store) isFull(b *batch) bool { return b.charge() >= min(s.packBytes, maxBatchBytes) }

func (s *Store) takeTurn() { s.turn <- struct{}{} }
func (s *Store) endTurn()  { <-s.turn }

// commit returns once b is durable and in the index, and leaves it empty.
// Whichever writer gets the turn commits for all who wait, so a lone writer
// never waits for company.
func (s *Store) commit(ctx context.Context, b *batch) error {
	if len(b.items) == 0 {
		return nil
	}
	defer b.reset()
	if err := s.reserve(ctx, b.charge()); err != nil {
		return err
	}
	b.done = make(chan struct{})
	s.queueMu.Lock()
	s.queue = append(s.queue, b)
	s.queueMu.Unlock()
	select {
	case <-b.done:
	case s.turn <- struct{}{}:
		// Writers that are ready to run join this group instead of costing another sync.
		runtime.Gosched()
		s.commitQueue()
		s.endTurn()
	}
	return b.err
}

func (s *Store) commitQueue() {
	s.queueMu.Lock()
	queue := s.queue
	s.queue = nil
	s.queueMu.Unlock()
	for len(queue) > 0 {
		n, size := 0, int64(0)
		for ; n < len(queue) && size < s.packBytes/2; n++ {
			size += int64(len(*queue[n].data))
		}
		err := s.writeGroup(queue[:n], s.publish)
		for _, b := range queue[:n] {
			b.err = err
			close(b.done)
		}
		queue = queue[n:]
	}
}

// writeGroup appends batches whose room is reserved, syncs once, and hands
// their placed items to publish. The caller holds the turn.
func (s *Store) writeGroup(group []*batch, publish func([]*batch) error) error {
	var charge int64
	for _, b := range group {
		charge += b.charge()
	}
	if err := s.appendDurably(group); err != nil {
		s.room.add(-charge)
		return s.writeError(err)
	}
	p := s.active
	p.charged.Add(charge)
	for _, b := range group {
		for i := range b.items {
			it := &b.items[i]
			it.place = place{p.id, it.offset + uint32(p.size.Load())}
			s.listing = appendListed(s.listing, *it)
		}
		p.size.Add(int64(len(*b.data)))
	}
	return publish(group)
}

func (s *Store) appendDurably(group []*batch) error {
	if s.closed {
		return errClosed
	}
	if s.active == nil || s.active.size.Load() >= s.packBytes {
		if err := s.startPack(); err != nil {
			return err
		}
	}
	f, size := s.active.file, s.active.size.Load()
	end, err := writeBatches(f, size, group)
	if err == nil && end > s.padded && end-size < padBytes/8 {
		n := min(padBytes, s.packBytes/8)
		_, err = f.WriteAt(padding[:n], end)
		s.padded = end + n
	}
	if err == nil {
		err = s.disk.sync(f)
	}
	if err != nil {
		// Left in place, the rest of these records could surface behind later, shorter ones.
		return errors.Join(err, s.trimActive())
	}
	return nil
}

// trimActive cuts the active pack back to its acknowledged records.
func (s *Store) trimActive() error {
	s.padded = 0
	return s.active.file.Truncate(s.active.size.Load())
}

func (s *Store) sealActive() error {
	if s.active == nil {
		return nil
	}
	return errors.Join(s.trimActive(), s.saveListing(s.active, s.listing))
}

func writeBatches(f *os.File, offset int64, group []*batch) (end int64, err error) {
	joined := borrow()
	defer giveBack(joined)
	for len(group) > 0 {
		data := *group[0].data
		group = group[1:]
		if len(data) < joinBytes && len(group) > 0 {
			*joined = append((*joined)[:0], data...)
			for ; len(group) > 0 && len(*group[0].data) < joinBytes && len(*joined) < maxBatchBytes; group = group[1:] {
				*joined = append(*joined, *group[0].data...)
			}
			data = *joined
		}
		if _, err := f.WriteAt(data, offset); err != nil {
			return 0, err
		}
		offset += int64(len(data))
	}
	return offset, nil
}

// publish makes new records visible, and disposes of what they replace.
func (s *Store) publish(group []*batch) error {
	var replaced []item
	for _, b := range group {
		for _, it := range b.items {
			switch old, ok := s.index.put(it); {
			case ok && old.kind == kindResult:
				replaced = append(replaced, old)
			case ok && old.kind == kindFile:
				s.removeFile(old.file)
			}
		}
	}
	return s.void(replaced)
}

// startPack seals the active pack and begins another. The new one comes first:
// a pack without a listing is how the next start knows of a crash.
func (s *Store) startPack() error {
	name := s.path(packName(s.nextPack, packSuffix))
	f, err := os.OpenFile(name, os.O_RDWR|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	if err := syncDir(s.path(packsDir)); err != nil {
		return errors.Join(err, f.Close())
	}
	if err := s.sealActive(); err != nil {
		s.log.Warn("a pack has no index file, so the next start will read all of it", "error", err)
	}
	s.active, s.listing = s.addPack(s.nextPack, f), nil
	return nil
}

// writeError turns a full disk into [cas.ErrFull].
func (s *Store) writeError(err error) error {
	if errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) {
		s.measureRoom()
		s.wakeJanitor()
		return fmt.Errorf("%w: its disk has no space left; free some, or move the cell's data: %w", cas.ErrFull, err)
	}
	return fmt.Errorf("write to the store: %w", err)
}
