package store

import (
	"context"
	"fmt"
	"math"
	"sync"
	"time"

	"github.com/ciresk/ciresk/cas"
)

// What the store is charged beyond the bytes of its records and files.
const (
	blockBytes   = 4 << 10
	fileOverhead = blockBytes
	packOverhead = 2 * blockBytes
	itemOverhead = int64(listedBytes + listedFileBytes + recencyBytes)

	// The store leaves this much of the disk free, or a twentieth of a small disk.
	diskReserveBytes = 256 << 20
)

// room accounts for the space on disk, including writes that have not finished.
type room struct {
	limit int64

	mu   sync.Mutex
	used int64
	// capacity is the limit, or less when the disk has less.
	capacity int64
	// untilMeasure counts down the bytes to be written before free space is measured again.
	untilMeasure int64
	measured     time.Time
	released     chan struct{}
}

func (r *room) add(n int64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.used += n
	if n < 0 && r.released != nil {
		close(r.released)
		r.released = nil
	}
}

// nextRelease returns a channel that is closed when some room is given back.
func (r *room) nextRelease() <-chan struct{} {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.released == nil {
		r.released = make(chan struct{})
	}
	return r.released
}

func (r *room) inUse() int64 {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.used
}

// headroom is kept back from writers, for the copy that reclaiming a pack needs.
func (s *Store) headroom() int64 { return 3*s.packBytes + 8*blockBytes }

// ceiling is the most that writers may use. The caller holds room.mu.
func (s *Store) ceiling() int64 { return s.room.capacity - min(s.headroom(), s.room.capacity/4) }

// excess returns how much must go to be at the given share of the ceiling.
func (s *Store) excess(percent int64) int64 {
	s.room.mu.Lock()
	defer s.room.mu.Unlock()
	return s.room.used - s.ceiling()/100*percent
}

// Eviction starts before writers have to wait for it, and frees enough to be worth its survey.
const (
	evictFromPercent = 92
	evictToPercent   = 82
)

func (s *Store) measureRoom() {
	free, total, err := s.disk.free(s.dir)
	spare := free - min(diskReserveBytes, total/20)
	if err != nil {
		spare = math.MaxInt64 / 2
	}
	r := &s.room
	r.mu.Lock()
	defer r.mu.Unlock()
	r.capacity = max(0, min(r.limit, r.used+spare))
	r.untilMeasure, r.measured = min(spare/8, 64<<20), time.Now()
}

func (s *Store) tryReserve(n int64) bool {
	r := &s.room
	r.mu.Lock()
	if r.untilMeasure -= n; r.untilMeasure < 0 || time.Since(r.measured) > time.Second {
		r.mu.Unlock()
		s.measureRoom()
		r.mu.Lock()
	}
	defer r.mu.Unlock()
	if r.used+n > s.ceiling()/100*evictFromPercent {
		s.wakeJanitor()
	}
	if r.used+n > s.ceiling() {
		return false
	}
	r.used += n
	return true
}

// reserve takes n bytes of room. A writer that has outrun the janitor evicts
// for itself, and fails only when nothing more can go.
func (s *Store) reserve(ctx context.Context, n int64) error {
	for {
		freed := s.room.nextRelease()
		if err := ctx.Err(); err != nil || s.tryReserve(n) {
			return err
		}
		if err := s.couldFit(n); err != nil {
			return err
		}
		select {
		case <-ctx.Done():
		case <-freed:
		case s.reclaiming <- struct{}{}:
			progress, err := s.evict(ctx, n)
			<-s.reclaiming
			switch {
			case s.tryReserve(n):
				return nil
			case err != nil:
				return err
			case !progress:
				return s.fullError("running actions and uploads need all")
			}
		}
	}
}

// couldFit keeps a write that can never succeed from emptying the store first.
func (s *Store) couldFit(n int64) error {
	s.measureRoom()
	s.room.mu.Lock()
	fits := n <= s.ceiling()
	s.room.mu.Unlock()
	if fits {
		return nil
	}
	return s.fullError(fmt.Sprintf("a write of %d bytes does not fit in the usable part", n))
}

func (s *Store) fullError(cause string) error {
	s.room.mu.Lock()
	defer s.room.mu.Unlock()
	if s.room.capacity < s.room.limit {
		return fmt.Errorf("%w: its disk has room for only %d bytes; free some space, or move the cell's data", cas.ErrFull, s.room.capacity)
	}
	return fmt.Errorf("%w: %s of its %d bytes; raise storage.max_size", cas.ErrFull, cause, s.room.limit)
}
