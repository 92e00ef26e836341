package store

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"math"
	"os"
	"slices"
)

// rewrite copies what was used after cutoff out of the packs, and removes them.
// Writers wait for one batch of the copy at most. The caller holds reclaiming.
func (s *Store) rewrite(ctx context.Context, packs []*pack, cutoff int64) error {
	if len(packs) == 0 {
		return nil
	}
	if err := s.sealAny(packs); err != nil {
		return err
	}
	contents := s.contents(packs)
	for _, p := range packs {
		items := contents[p.id]
		err := s.copyOut(ctx, items, cutoff)
		if err == nil {
			err = s.unlinkPack(p, items)
		}
		if err != nil {
			return errors.Join(err, s.voidMoved(items))
		}
		// Closing is what frees the blocks, and can be slow, so it is done out of turn.
		p.file.Close()
		s.room.add(-p.charged.Load())
	}
	return nil
}

// voidMoved is for a pack that stays after all: the results copied out of it must not outlive their copies.
func (s *Store) voidMoved(items []item) error {
	s.takeTurn()
	defer s.endTurn()
	return s.void(slices.DeleteFunc(items, func(it item) bool {
		now, ok := s.index.peek(it.key)
		return it.kind != kindResult || ok && now.place == it.place
	}))
}

// sealAny makes sure that none of packs is the active one, and that there is an active one.
func (s *Store) sealAny(packs []*pack) error {
	s.takeTurn()
	defer s.endTurn()
	if s.closed {
		return errClosed
	}
	if s.active == nil || slices.Contains(packs, s.active) {
		if err := s.startPack(); err != nil {
			return s.writeError(err)
		}
	}
	return nil
}

// contents returns the live items of each of packs, in the order that they lie in it.
func (s *Store) contents(packs []*pack) map[uint32][]item {
	contents := make(map[uint32][]item, len(packs))
	for _, p := range packs {
		contents[p.id] = nil
	}
	for it := range s.index.all {
		if items, ok := contents[it.pack]; ok {
			contents[it.pack] = append(items, it)
		}
	}
	for _, items := range contents {
		slices.SortFunc(items, func(a, b item) int { return cmp.Compare(a.offset, b.offset) })
	}
	return contents
}

func (s *Store) copyOut(ctx context.Context, items []item, cutoff int64) error {
	buf, pending := borrow(), newBatch()
	defer giveBack(buf)
	defer pending.discard()
	var from []item
	for _, it := range items {
		if err := ctx.Err(); err != nil {
			return err
		}
		// A cold result stays in the index until its pack is gone, so that Drop can still void it.
		if it.kind == kindResult && it.used <= cutoff {
			continue
		}
		if s.index.remove(it, cutoff) {
			s.evicted.Add(1)
			if it.kind == kindFile {
				s.removeFile(it.file)
			}
			continue
		}
		switch r, err := s.readItem(it, buf); {
		case err == nil:
			pending.add(it.kind, r.identity(), r.payload(), it.used)
			from = append(from, it)
		case errors.Is(err, errDamaged):
			s.dropDamaged(it, err)
		case !errors.Is(err, errVoid):
			return err
		}
		if s.isFull(pending) {
			if err := s.move(pending, from); err != nil {
				return err
			}
			from = from[:0]
		}
	}
	return s.move(pending, from)
}

// move commits copies of the items in from, and leaves the batch empty. What
// was replaced or dropped since it was read is left out, or it would come back.
func (s *Store) move(copies *batch, from []item) error {
	defer copies.reset()
	s.takeTurn()
	defer s.endTurn()
	data, kept := (*copies.data)[:0], copies.items[:0]
	for i, it := range copies.items {
		if now, ok := s.index.peek(it.key); ok && now.place == from[i].place {
			r := (*copies.data)[it.offset:][:it.length]
			it.offset, from[len(kept)] = uint32(len(data)), from[i]
			data, kept = append(data, r...), append(kept, it)
		}
	}
	if *copies.data, copies.items = data, kept; len(kept) == 0 {
		return nil
	}
	s.room.add(copies.charge())
	return s.writeGroup([]*batch{copies}, func([]*batch) error {
		for i, it := range kept {
			s.index.relocate(from[i], it.place)
		}
		return nil
	})
}

// unlinkPack deletes p and forgets those of items that still lie in it.
func (s *Store) unlinkPack(p *pack, items []item) error {
	s.takeTurn()
	defer s.endTurn()
	for _, suffix := range []string{listingSuffix, packSuffix} {
		if err := os.Remove(s.path(packName(p.id, suffix))); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	if err := syncDir(s.path(packsDir)); err != nil {
		return err
	}
	for _, it := range items {
		if it.kind == kindResult && s.index.remove(it, math.MaxInt64) {
			s.evicted.Add(1)
		}
	}
	s.packsMu.Lock()
	defer s.packsMu.Unlock()
	delete(s.packs, p.id)
	return nil
}
