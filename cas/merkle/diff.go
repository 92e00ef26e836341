package merkle

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"github.com/ciresk/ciresk/cas"
)

// A Change is a path at which two trees differ. Old or New is the zero Entry
// where that tree has nothing.
type Change struct {
	Path     string
	Old, New Entry
}

// A pair is two versions of one directory.
type pair struct {
	path          string
	before, after cas.Digest
}

// diffBatch is how many pairs share a read, which may be a round trip.
const diffBatch = 512

// Diff visits each entry that differs, level by level, so a folder comes before
// what it holds. It descends into a folder that either tree has, unless visit
// returns [fs.SkipDir] for it; [fs.SkipAll] ends the walk.
func (r *Reader) Diff(ctx context.Context, before, after cas.Digest, visit func(Change) error) error {
	if before == after {
		return nil
	}
	level, visited := []pair{{before: before, after: after}}, 0
	for depth := 0; len(level) > 0; depth++ {
		if depth > MaxDepth {
			return fmt.Errorf("%w: the tree is over %d folders deep at %.200q", cas.ErrInvalid, MaxDepth, level[0].path)
		}
		var next []pair
		err := r.compareLevel(ctx, level, func(c Change) error {
			if visited++; visited > 2*MaxEntries {
				return fmt.Errorf("%w: the tree has over %d entries", cas.ErrInvalid, MaxEntries)
			}
			err := visit(c)
			if errors.Is(err, fs.SkipDir) {
				return nil
			}
			if c.Old.Kind == Dir || c.New.Kind == Dir {
				next = append(next, pair{c.Path, contents(c.Old), contents(c.New)})
			}
			return err
		})
		if errors.Is(err, fs.SkipAll) {
			return nil
		}
		if err != nil {
			return err
		}
		level = next
	}
	return nil
}

// DiffFiles is Diff without folders: where one stands, the side is the zero Entry.
func (r *Reader) DiffFiles(ctx context.Context, before, after cas.Digest, visit func(Change) error) error {
	return r.Diff(ctx, before, after, func(c Change) error {
		if c.Old.Kind == Dir {
			c.Old = Entry{}
		}
		if c.New.Kind == Dir {
			c.New = Entry{}
		}
		if c.Old == c.New {
			return nil
		}
		return visit(c)
	})
}

func contents(e Entry) cas.Digest {
	if e.Kind != Dir {
		return cas.Empty
	}
	return e.Digest
}

func (r *Reader) compareLevel(ctx context.Context, level []pair, visit func(Change) error) error {
	for batch := range slices.Chunk(level, diffBatch) {
		digests := make([]cas.Digest, 0, 2*len(batch))
		for _, p := range batch {
			digests = append(digests, p.before, p.after)
		}
		dirs, err := r.Dirs(ctx, digests)
		if err != nil {
			return err
		}
		for _, p := range batch {
			if err := compare(p.path, dirs[p.before], dirs[p.after], visit); err != nil {
				return err
			}
		}
	}
	return nil
}

func compare(dir string, before, after []Entry, visit func(Change) error) error {
	for len(before) > 0 || len(after) > 0 {
		var c Change
		var name string
		takeOld := len(after) == 0 || len(before) > 0 && before[0].Name <= after[0].Name
		takeNew := len(before) == 0 || len(after) > 0 && after[0].Name <= before[0].Name
		if takeOld {
			c.Old, name, before = before[0], before[0].Name, before[1:]
		}
		if takeNew {
			c.New, name, after = after[0], after[0].Name, after[1:]
		}
		if c.Old != c.New {
			c.Path = Join(dir, name)
			if err := visit(c); err != nil {
				return err
			}
		}
	}
	return nil
}
