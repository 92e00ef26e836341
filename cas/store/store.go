// Package store keeps blobs and action results on a local disk.
//
// Small blobs and results are checksummed records in append-only packs, so one
// sync acknowledges every writer that was waiting. A large blob is a file of
// its own, plus a record that holds the checksums of its chunks.
//
// Invariants:
//   - A file is durable before its record, and a record before it is in the index.
//   - No byte leaves the store unchecked. What fails its check is dropped.
//   - A result that was replaced or dropped is voided where it lies, so it
//     cannot return after a restart, whichever packs are reclaimed first.
//   - Eviction takes nothing that is held, or that was used since it began.
//   - The files stay within the size limit, uploads in flight included.
//
// A directory belongs to one Store at a time; the caller sees to that.
package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ciresk/ciresk/cas"
	"github.com/ciresk/ciresk/cas/recent"
)

const (
	// DefaultMaxBytes is the size limit unless one is given. Less is used when the disk has less.
	DefaultMaxBytes = 20 << 30
	// MinMaxBytes is the smallest size limit.
	MinMaxBytes = 1 << 20

	maxPackedBytes = 512 << 10
	// maxFileOperations bounds the threads that a slow disk can tie up.
	maxFileOperations = 64
)

var errClosed = errors.New("the store is closed")

// Options configure a Store.
type Options struct {
	// MaxBytes limits the size on disk. Zero means [DefaultMaxBytes].
	MaxBytes int64
	Log      *slog.Logger
}

// A Store implements [cas.Storage].
type Store struct {
	dir  string
	log  *slog.Logger
	disk disk
	// packBytes is the size at which a pack is sealed, and packedBytes the largest blob kept in one.
	packBytes, packedBytes int64

	index index
	clock clock
	room  room
	holds holds

	packsMu sync.RWMutex
	packs   map[uint32]*pack

	queueMu sync.Mutex
	queue   []*batch
	// turn is a lock that can be awaited in a select. It guards the fields below it and every write to a pack.
	turn     chan struct{}
	active   *pack
	listing  []byte // of the active pack
	padded   int64  // where the zeros after its records end
	nextPack uint32
	closed   bool

	// reclaiming is a lock like turn, held by whoever evicts or removes packs. It is taken first.
	reclaiming  chan struct{}
	warnedYoung time.Time
	fileSlots   chan struct{}
	wake        chan struct{}
	stop        func()

	// readOnce holds the large files that were read lately.
	readOnce *recent.Map[file, struct{}]

	evicted, damaged atomic.Int64
}

var _ cas.Storage = (*Store)(nil)

// Open opens or creates the store in dir.
func Open(dir string, opts Options) (*Store, error) {
	return open(dir, opts, disk{sync: syncData, free: freeSpace})
}

// disk holds the operations whose failures the tests stage.
type disk struct {
	sync func(*os.File) error
	free func(dir string) (free, total int64, err error)
}

func open(dir string, opts Options, d disk) (*Store, error) {
	limit := cmp.Or(opts.MaxBytes, DefaultMaxBytes)
	if limit < MinMaxBytes {
		return nil, fmt.Errorf("a store limit of %d bytes is too small: give at least %d", limit, MinMaxBytes)
	}
	s := &Store{
		dir:        dir,
		log:        cmp.Or(opts.Log, slog.New(slog.DiscardHandler)),
		disk:       d,
		packs:      map[uint32]*pack{},
		turn:       make(chan struct{}, 1),
		reclaiming: make(chan struct{}, 1),
		fileSlots:  make(chan struct{}, maxFileOperations),
		readOnce:   recent.New[file, struct{}](1024),
		wake:       make(chan struct{}, 1),
	}
	// Every pack stays open, so packs grow with a very large limit.
	s.packBytes = min(max(min(limit/64, 64<<20), limit/1024), 2<<30)
	s.packedBytes = min(s.packBytes, maxPackedBytes)
	s.room.limit = limit
	s.index.init()
	s.holds.init()
	if err := s.load(); err != nil {
		s.closePacks()
		return nil, fmt.Errorf("open the store in %s: %w", dir, err)
	}
	ctx, cancel := context.WithCancel(context.Background())
	var janitor sync.WaitGroup
	janitor.Go(func() { s.tidyUntil(ctx) })
	s.stop = func() { cancel(); janitor.Wait() }
	s.wakeJanitor()
	return s, nil
}

// Close saves what makes the next start quick. Nothing that was acknowledged depends on it.
func (s *Store) Close() error {
	s.stop()
	s.reclaiming <- struct{}{}
	defer func() { <-s.reclaiming }()
	s.takeTurn()
	defer s.endTurn()
	if s.closed {
		return nil
	}
	s.closed = true
	defer s.closePacks()
	return errors.Join(s.sealActive(), s.saveRecency())
}

func (s *Store) closePacks() {
	for _, p := range s.allPacks() {
		p.file.Close()
	}
}

// Blobs returns the blobs of one organization.
func (s *Store) Blobs(org string) cas.Blobs { return s.blobsOf(org) }

func (s *Store) blobsOf(org string) *blobs { return &blobs{s, newSpace("blobs", org, "")} }

// Results returns one partition of an organization's action cache.
func (s *Store) Results(org, partition string) cas.Results {
	return &results{s, newSpace("results", org, partition), s.blobsOf(org)}
}

// Stats describe a store. The counts of evicted and damaged entries start at zero when it is opened.
type Stats struct {
	Blobs    int64 `json:"blobs"`
	Results  int64 `json:"results"`
	Bytes    int64 `json:"bytes"`
	MaxBytes int64 `json:"max_bytes"`
	Holds    int64 `json:"holds"`
	Evicted  int64 `json:"evicted"`
	Damaged  int64 `json:"damaged"`
}

// Stats costs the same whatever the store holds.
func (s *Store) Stats() Stats {
	return Stats{
		Blobs:    s.index.blobs.Load(),
		Results:  s.index.results.Load(),
		Bytes:    s.room.inUse(),
		MaxBytes: s.room.limit,
		Holds:    int64(s.holds.count()),
		Evicted:  s.evicted.Load(),
		Damaged:  s.damaged.Load(),
	}
}

// withFileSlot runs one blocking file operation.
func (s *Store) withFileSlot(operation func() error) error {
	s.fileSlots <- struct{}{}
	defer func() { <-s.fileSlots }()
	return operation()
}
