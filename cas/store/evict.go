package store

import (
	"cmp"
	"context"
	"slices"
	"time"
)

const (
	// youngAge is how long Bazel trusts, by default, a digest that it was told of.
	youngAge = 3 * time.Hour
	// maxSmallPacks bounds the part-filled packs that restarts leave behind.
	maxSmallPacks = 16
	// retryPause keeps the janitor from spinning on a store that is all held.
	retryPause = time.Second
)

func (s *Store) wakeJanitor() {
	select {
	case s.wake <- struct{}{}:
	default:
	}
}

// exclusively runs work as the only one who evicts or removes packs.
func (s *Store) exclusively(ctx context.Context, work func() error) error {
	select {
	case s.reclaiming <- struct{}{}:
		defer func() { <-s.reclaiming }()
		return work()
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (s *Store) tidyUntil(ctx context.Context) {
	for ctx.Err() == nil {
		select {
		case <-ctx.Done():
			return
		case <-s.wake:
		}
		progress := true
		err := s.exclusively(ctx, func() (err error) {
			if s.excess(evictFromPercent) > 0 {
				if progress, err = s.evict(ctx, 0); err != nil {
					return err
				}
			}
			return s.rewrite(ctx, s.untidyPacks(), 0)
		})
		if err != nil && ctx.Err() == nil {
			s.log.Error("cannot reclaim space in the store", "error", err)
		}
		if err != nil || !progress {
			select {
			case <-ctx.Done():
			case <-time.After(retryPause):
			}
		}
	}
}

// untidyPacks returns those that hold damage, and the small ones if there are many.
func (s *Store) untidyPacks() []*pack {
	var suspect, small []*pack
	for _, p := range s.allPacks() {
		if p.suspect.Load() {
			suspect = append(suspect, p)
		} else if p.size.Load() < s.packBytes/16 {
			small = append(small, p)
		}
	}
	if len(small) > maxSmallPacks {
		return append(suspect, small...)
	}
	return suspect
}

// evict frees the least recently used entries, with extra bytes to spare for a
// waiting writer, and reports whether it freed any. The caller holds reclaiming.
func (s *Store) evict(ctx context.Context, extra int64) (progress bool, err error) {
	goal := s.excess(evictToPercent) + extra
	if goal <= 0 {
		return true, nil
	}
	began := s.clock.now()
	if err := s.renewHeld(ctx); err != nil {
		return false, err
	}
	// A pack is worth copying when a quarter of it can go. If too few are, more
	// entries count as cold, and in the end any pack with something to gain is taken.
	var freed int64
	for widen := int64(1); freed < goal && widen <= 8; widen *= 2 {
		cutoff := s.cutoff((goal-freed)*widen, began)
		worth := 0.25
		if widen == 8 {
			worth = 0
		}
		n, err := s.evictUpTo(ctx, cutoff, worth)
		if freed += n; err != nil {
			return freed > 0, err
		}
		if n > 0 {
			s.warnIfYoung(cutoff)
		}
	}
	return freed > 0, nil
}

func (it item) charge() int64 { return int64(it.length) + itemOverhead }

// cutoff returns the time of last use up to which entries must go to free the
// given bytes, allowing for what is dead already. It is always before began.
func (s *Store) cutoff(bytes, began int64) int64 {
	type use struct{ at, bytes int64 }
	uses := make([]use, 0, s.index.blobs.Load()+s.index.results.Load())
	for _, p := range s.allPacks() {
		bytes -= p.charged.Load() - packOverhead
	}
	for it := range s.index.all {
		bytes += it.charge()
		if it.used < began {
			uses = append(uses, use{it.used, it.charge() + it.file.size})
		}
	}
	slices.SortFunc(uses, func(a, b use) int { return cmp.Compare(a.at, b.at) })
	var cutoff int64
	for _, u := range uses {
		if bytes <= 0 {
			break
		}
		cutoff, bytes = u.at, bytes-u.bytes
	}
	return cutoff
}

// evictUpTo removes the files last used up to cutoff, and rewrites the packs of
// which more than the share worth is that cold or dead. It returns the bytes freed.
func (s *Store) evictUpTo(ctx context.Context, cutoff int64, worth float64) (freed int64, err error) {
	gain := map[uint32]int64{}
	packs := s.allPacks()
	for _, p := range packs {
		gain[p.id] = p.charged.Load() - packOverhead
	}
	var files []item
	for it := range s.index.all {
		if it.used > cutoff {
			gain[it.pack] -= it.charge()
		} else if it.kind == kindFile {
			files = append(files, it)
		}
	}
	for _, it := range files {
		if s.index.remove(it, cutoff) {
			s.removeFile(it.file)
			s.evicted.Add(1)
			freed += it.file.charge()
		}
	}
	share := func(p *pack) float64 { return float64(gain[p.id]) / float64(p.charged.Load()) }
	packs = slices.DeleteFunc(packs, func(p *pack) bool { return share(p) <= worth })
	// The emptiest go first: on a full disk they make the room to copy the others.
	slices.SortStableFunc(packs, func(a, b *pack) int { return cmp.Compare(share(b), share(a)) })
	if err := s.rewrite(ctx, packs, cutoff); err != nil {
		return freed, err
	}
	for _, p := range packs {
		freed += gain[p.id]
	}
	return freed, nil
}

func (s *Store) warnIfYoung(cutoff int64) {
	age := time.Since(time.Unix(0, cutoff))
	if age < youngAge && time.Since(s.warnedYoung) > 10*time.Minute {
		s.warnedYoung = time.Now()
		s.log.Warn("evicting blobs that were used less than 3 hours ago, which builds may still rely on; raise storage.max_size or free some disk",
			"age", age.Round(time.Second).String(), "max_bytes", s.room.limit)
	}
}

// GC gives back the space of replaced and dropped entries, evicts if the store
// is near its limit, and returns the bytes freed. Writers carry on meanwhile.
func (s *Store) GC(ctx context.Context) (freed int64, err error) {
	before := s.room.inUse()
	err = s.exclusively(ctx, func() error {
		s.measureRoom()
		if _, err := s.evictUpTo(ctx, 0, 0.02); err != nil {
			return err
		}
		_, err := s.evict(ctx, 0)
		return err
	})
	return max(0, before-s.room.inUse()), err
}
