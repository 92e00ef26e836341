package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/ciresk/ciresk/cas"
	"github.com/ciresk/ciresk/cas/merkle"
)

const (
	maxCompleteDirs = 200_000
	maxRecentTrees  = 1024
)

// holds remembers what is held, and which directories are known to be complete.
//
// A hold costs nothing per file because eviction does the marking. Eviction
// first forgets what is complete, and then renews all that is held. A hold that
// comes later therefore walks its trees, and so renews them itself.
type holds struct {
	mu     sync.Mutex
	active map[*hold]struct{}
	// recent has the last use of trees whose files were not renewed one by one.
	recent   map[tree]int64
	complete map[key]extent
	// epoch keeps a walk from recording what it saw before complete was last cleared.
	epoch uint64
}

type hold struct {
	space space
	cas.Holding
}

type tree struct {
	space space
	root  cas.Digest
}

// An extent is the size of a directory when expanded.
type extent struct{ entries, depth int32 }

func (h *holds) init() {
	h.active, h.recent, h.complete = map[*hold]struct{}{}, map[tree]int64{}, map[key]extent{}
}

func (h *holds) count() int {
	h.mu.Lock()
	defer h.mu.Unlock()
	return len(h.active)
}

func (h *holds) forgetComplete() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.epoch++
	h.complete = map[key]extent{}
}

func (h *holds) add(held *hold) (epoch uint64) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.active[held] = struct{}{}
	return h.epoch
}

func (h *holds) remove(held *hold) {
	h.mu.Lock()
	defer h.mu.Unlock()
	delete(h.active, held)
}

func (h *holds) isComplete(k key) (extent, bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	e, ok := h.complete[k]
	return e, ok
}

// remember records a finished walk. Even one that found blobs missing has seen complete subtrees.
func (h *holds) remember(w *walk, roots []cas.Digest, epoch uint64) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if len(h.recent) >= maxRecentTrees {
		median := slices.Sorted(maps.Values(h.recent))[len(h.recent)/2]
		maps.DeleteFunc(h.recent, func(_ tree, at int64) bool { return at <= median })
	}
	for _, root := range roots {
		h.recent[tree{w.blobs.space, root}] = w.at
	}
	if epoch != h.epoch {
		return
	}
	if len(h.complete) > maxCompleteDirs {
		h.complete = map[key]extent{}
	}
	for k, dir := range w.seen {
		if dir.complete {
			h.complete[k] = dir.extent
		}
	}
}

// Hold implements [cas.Storage].
func (s *Store) Hold(ctx context.Context, org string, h cas.Holding) (release func(), err error) {
	b := s.blobsOf(org)
	held := &hold{b.space, cas.Holding{Trees: slices.Clone(h.Trees), Blobs: slices.Clone(h.Blobs)}}
	epoch := s.holds.add(held)
	release = func() { s.holds.remove(held) }

	w := &walk{blobs: b, at: s.clock.now(), seen: map[key]walked{}}
	for _, root := range h.Trees {
		w.decoded = 0
		if _, err := w.dir(ctx, root, 0); err != nil {
			release()
			return nil, err
		}
	}
	w.require(h.Blobs)
	s.holds.remember(w, h.Trees, epoch)
	if len(w.missing) > 0 {
		release()
		return nil, &cas.MissingError{Digests: w.missing}
	}
	return release, nil
}

// A walk checks trees, reading each distinct directory once.
type walk struct {
	blobs   *blobs
	at      int64
	seen    map[key]walked
	decoded int
	missing []cas.Digest
	listed  map[cas.Digest]bool
}

type walked struct {
	extent
	complete bool
}

func (w *walk) require(digests []cas.Digest) bool {
	missing := w.blobs.missing(digests, w.at)
	for _, d := range missing {
		w.lack(d)
	}
	return len(missing) == 0
}

func (w *walk) lack(d cas.Digest) {
	if w.listed == nil {
		w.listed = map[cas.Digest]bool{}
	}
	if !w.listed[d] {
		w.listed[d], w.missing = true, append(w.missing, d)
	}
}

func (w *walk) dir(ctx context.Context, d cas.Digest, depth int32) (walked, error) {
	k := w.blobs.space.key(d)
	dir, ok := w.seen[k]
	if !ok {
		dir.extent, ok = w.blobs.store.holds.isComplete(k)
		dir.complete = ok
	}
	if depth+dir.depth > merkle.MaxDepth {
		return dir, fmt.Errorf("%w: the tree is nested more than %d folders deep", cas.ErrInvalid, merkle.MaxDepth)
	}
	if ok {
		return dir, nil
	}
	entries, err := w.blobs.readDir(ctx, d, w.at)
	if errors.Is(err, cas.ErrNotFound) {
		w.lack(d)
		return dir, nil
	} else if err != nil {
		return dir, err
	}
	// Counting as directories are read bounds the memory of the walk itself.
	if w.decoded += len(entries); w.decoded > merkle.MaxEntries {
		return dir, tooManyEntries()
	}
	dir = walked{extent{entries: int32(len(entries))}, true}
	files := make([]cas.Digest, 0, len(entries))
	for _, e := range entries {
		switch e.Kind {
		case merkle.File:
			files = append(files, e.Digest)
		case merkle.Dir:
			sub, err := w.dir(ctx, e.Digest, depth+1)
			if err != nil {
				return dir, err
			}
			dir = walked{extent{dir.entries + sub.entries, max(dir.depth, sub.depth+1)}, dir.complete && sub.complete}
			if dir.entries > merkle.MaxEntries {
				return dir, tooManyEntries()
			}
		}
	}
	dir.complete = w.require(files) && dir.complete
	w.seen[k] = dir
	return dir, nil
}

func tooManyEntries() error {
	return fmt.Errorf("%w: the tree expands to more than %d files and folders", cas.ErrInvalid, merkle.MaxEntries)
}

func (b *blobs) readDir(ctx context.Context, d cas.Digest, at int64) ([]merkle.Entry, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	if d.Size > cas.MaxMessageBytes {
		return nil, fmt.Errorf("%w: directory %s is over the limit of %d bytes", cas.ErrInvalid, d, cas.MaxMessageBytes)
	}
	buf := borrow()
	defer giveBack(buf)
	data, err := b.read(d, at, buf)
	if err != nil {
		return nil, err
	}
	entries, err := merkle.Decode(data)
	if err != nil {
		return nil, fmt.Errorf("directory %s: %w", d, err)
	}
	return entries, nil
}

// renewHeld marks what is held as used now, and recent trees as used when they last were.
func (s *Store) renewHeld(ctx context.Context) error {
	s.holds.forgetComplete()
	s.holds.mu.Lock()
	active, uses := slices.Collect(maps.Keys(s.holds.active)), s.holds.recent
	s.holds.recent = map[tree]int64{}
	s.holds.mu.Unlock()

	now := s.clock.now()
	for _, held := range active {
		for _, d := range held.Blobs {
			s.index.use(held.space.key(d), now)
		}
		for _, root := range held.Trees {
			uses[tree{held.space, root}] = now
		}
	}
	// Newest first, so that a directory which trees share gets the latest time.
	seen := map[key]bool{}
	for _, t := range slices.SortedFunc(maps.Keys(uses), func(a, b tree) int { return cmp.Compare(uses[b], uses[a]) }) {
		if err := (&blobs{s, t.space}).renewTree(ctx, t.root, uses[t], seen); err != nil {
			return err
		}
	}
	return nil
}

// renewTree passes over what is absent or malformed: a hold is listed before it is checked.
func (b *blobs) renewTree(ctx context.Context, root cas.Digest, at int64, seen map[key]bool) error {
	for todo := []cas.Digest{root}; len(todo) > 0; {
		d := todo[len(todo)-1]
		todo = todo[:len(todo)-1]
		k := b.space.key(d)
		if seen[k] {
			continue
		}
		seen[k] = true
		entries, err := b.readDir(ctx, d, at)
		if err != nil && !errors.Is(err, cas.ErrNotFound) && !errors.Is(err, cas.ErrInvalid) {
			return err
		}
		for _, e := range entries {
			switch e.Kind {
			case merkle.File:
				b.store.index.use(b.space.key(e.Digest), at)
			case merkle.Dir:
				todo = append(todo, e.Digest)
			}
		}
	}
	return nil
}
