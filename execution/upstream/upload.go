package upstream

import (
	"context"
	"maps"
	"slices"

	"github.com/ciresk/ciresk/cas"
	"github.com/ciresk/ciresk/cas/merkle"
)

// upload sends what the cluster lacks of a task's tree, and the wrapper's own
// blobs. Unless told to distrust it, it skips the folders that an earlier
// upload completed, so that the cost follows the edit.
func (c *Cluster) upload(ctx context.Context, t *task, own []cas.Blob, distrust bool) error {
	local := c.storage.Blobs(t.Org)
	reader := merkle.NewReader(local, nil)
	needed, dirs := map[cas.Digest]bool{}, map[cas.Digest]bool{}
	var level []cas.Digest
	enter := func(d cas.Digest) {
		if _, known := c.uploaded.Get(orgDigest{t.Org, d}); !dirs[d] && (distrust || !known) {
			needed[d], dirs[d] = true, true
			level = append(level, d)
		}
	}
	for enter(t.root); len(level) > 0; {
		listings, err := reader.Dirs(ctx, level)
		if err != nil {
			return err
		}
		level = nil
		for _, entries := range listings {
			for _, e := range entries {
				switch e.Kind {
				case merkle.Dir:
					enter(e.Digest)
				case merkle.File:
					needed[e.Digest] = true
				}
			}
		}
	}
	if err := cas.Copy(ctx, c.remote.Blobs(), local, slices.Collect(maps.Keys(needed))); err != nil {
		return err
	}
	for d := range dirs {
		c.uploaded.Put(orgDigest{t.Org, d}, struct{}{}, 1)
	}
	return c.remote.Blobs().Put(ctx, own...)
}
