package store

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// A place is where a record starts.
type place struct{ pack, offset uint32 }

// An entry holds no pointer, so the garbage collector never scans the index.
type entry struct {
	used int64 // a reading of the store's clock
	place
	length uint32
	kind   kind
	// renewed is set when used is later than the pack's listing says.
	renewed bool
}

// An item is all that the index knows of one record.
type item struct {
	key key
	entry
	file file // for kindFile
}

const shardCount = 64

func (k key) shard() int { return int(k[0]) % shardCount }

// The index is sharded so that a survey of it never stops all readers at once.
type index struct {
	shards         [shardCount]shard
	blobs, results atomic.Int64
}

type shard struct {
	mu      sync.Mutex
	entries map[key]entry
	files   map[key]file
}

func (x *index) init() {
	for i := range x.shards {
		x.shards[i].entries = map[key]entry{}
		x.shards[i].files = map[key]file{}
	}
}

func (x *index) lock(k key) *shard {
	sh := &x.shards[k.shard()]
	sh.mu.Lock()
	return sh
}

func (sh *shard) item(k key, e entry) item {
	it := item{key: k, entry: e}
	if e.kind == kindFile {
		it.file = sh.files[k]
	}
	return it
}

func (x *index) counter(k kind) *atomic.Int64 {
	if k == kindResult {
		return &x.results
	}
	return &x.blobs
}

// peek looks k up without renewing it.
func (x *index) peek(k key) (item, bool) { return x.use(k, 0) }

// use looks k up and notes that it was used at the given time.
func (x *index) use(k key, at int64) (item, bool) {
	sh := x.lock(k)
	defer sh.mu.Unlock()
	e := sh.use(k, at)
	return sh.item(k, e), e.kind != 0
}

func (sh *shard) use(k key, at int64) entry {
	e, ok := sh.entries[k]
	if ok && e.used < at {
		e.used, e.renewed = at, true
		sh.entries[k] = e
	}
	return e
}

// useAll gives the zero entry for a key that is absent. It goes shard by shard,
// because look-ups with no lock between them wait for memory at the same time.
func (x *index) useAll(keys []key, at int64) []entry {
	// Each shard's keys form a list: positions count from 1, and 0 ends it.
	var first [shardCount]int32
	next := make([]int32, len(keys))
	for i, k := range slices.Backward(keys) {
		next[i], first[k.shard()] = first[k.shard()], int32(i+1)
	}
	entries := make([]entry, len(keys))
	for _, i := range first {
		if i == 0 {
			continue
		}
		sh := x.lock(keys[i-1])
		for ; i > 0; i = next[i-1] {
			entries[i-1] = sh.use(keys[i-1], at)
		}
		sh.mu.Unlock()
	}
	return entries
}

// put adds it, and returns the item that it replaced.
func (x *index) put(it item) (old item, replaced bool) {
	sh := x.lock(it.key)
	defer sh.mu.Unlock()
	e, replaced := sh.entries[it.key]
	old = sh.item(it.key, e)
	if !replaced {
		x.counter(it.kind).Add(1)
	}
	if e.used > it.used {
		it.used, it.renewed = e.used, true
	}
	sh.entries[it.key] = it.entry
	if it.kind == kindFile {
		sh.files[it.key] = it.file
	} else if e.kind == kindFile {
		delete(sh.files, it.key)
	}
	return old, replaced
}

// relocate points it at a copy of its record, unless it was dropped meanwhile.
func (x *index) relocate(it item, to place) {
	sh := x.lock(it.key)
	defer sh.mu.Unlock()
	if e, ok := sh.entries[it.key]; ok && e.place == it.place {
		e.place = to
		sh.entries[it.key] = e
	}
}

// remove takes it out, unless it has moved or was used after cutoff.
func (x *index) remove(it item, cutoff int64) bool {
	sh := x.lock(it.key)
	defer sh.mu.Unlock()
	e, ok := sh.entries[it.key]
	if !ok || e.place != it.place || e.used > cutoff {
		return false
	}
	delete(sh.entries, it.key)
	delete(sh.files, it.key)
	x.counter(e.kind).Add(-1)
	return true
}

// all yields every item. The loop's body must not use the index.
func (x *index) all(yield func(item) bool) {
	for i := range x.shards {
		if !x.shards[i].all(yield) {
			return
		}
	}
}

func (sh *shard) all(yield func(item) bool) bool {
	sh.mu.Lock()
	defer sh.mu.Unlock()
	for k, e := range sh.entries {
		if !yield(sh.item(k, e)) {
			return false
		}
	}
	return true
}

// A clock gives Unix nanoseconds that only ever increase, even when the wall clock is set back.
type clock struct{ last atomic.Int64 }

func (c *clock) now() int64 {
	for {
		last := c.last.Load()
		if next := max(last+1, time.Now().UnixNano()); c.last.CompareAndSwap(last, next) {
			return next
		}
	}
}
