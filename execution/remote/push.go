package remote

import (
	"bytes"
	"context"

	"github.com/ciresk/ciresk/cas"
	"github.com/ciresk/ciresk/cas/merkle"
	"github.com/ciresk/ciresk/cas/recent"
	"github.com/ciresk/ciresk/execution/lease"
)

const (
	// inlineBytes bounds the blobs that travel with one lease or one result.
	inlineBytes = 1 << 20
	// blobOverhead makes a crowd of tiny blobs count against that bound.
	blobOverhead = 256
	// A session remembers this many blobs that it sent, and this many input roots.
	rememberedBlobs = 4096
	rememberedRoots = 1024
)

// A pusher guesses which inputs a worker lacks, so that they can go with the
// lease. A wrong guess costs bytes or a round trip, never a wrong result.
type pusher struct {
	roots *recent.Map[workspaceKey, cas.Digest]
	sent  *recent.Map[sentKey, struct{}]
}

type workspaceKey struct{ org, group, name string }

type sentKey struct {
	org    string
	digest cas.Digest
}

func newPusher() *pusher {
	return &pusher{roots: recent.New[workspaceKey, cas.Digest](rememberedRoots), sent: recent.New[sentKey, struct{}](rememberedBlobs)}
}

// A change is a directory, and the one that the worker had in its place, if any.
type change struct{ old, new cas.Digest }

// pick returns what differs from the last tree of the same workspace, from the top down, as far as it fits.
func (p *pusher) pick(ctx context.Context, blobs cas.Blobs, l *lease.Lease) [][]byte {
	root, err := cas.FromProto(l.GetAction().GetInputRootDigest())
	if err != nil {
		return nil
	}
	group := workspaceKey{org: l.GetOrg(), group: l.GetConditions().GetWarmGroup()}
	named := workspaceKey{group.org, group.group, l.GetConditions().GetWarmName()}
	last, ok := p.roots.Get(named)
	if !ok {
		last, _ = p.roots.Get(group)
	}
	p.roots.Put(named, root, 1)
	p.roots.Put(group, root, 1)

	var picked []cas.Digest
	room := int64(inlineBytes)
	// A directory that was sent before is paid for again, which bounds the walk.
	take := func(d cas.Digest, isDir bool) bool {
		key := sentKey{group.org, d}
		_, sent := p.sent.Get(key)
		if d == cas.Empty || d.Size+blobOverhead > room || sent && !isDir {
			return false
		}
		room -= d.Size + blobOverhead
		if !sent {
			p.sent.Put(key, struct{}{}, 1)
			picked = append(picked, d)
		}
		return true
	}
	reader := merkle.NewReader(blobs, nil)
	for queue := []change{{last, root}}; len(queue) > 0; queue = queue[1:] {
		c := queue[0]
		if c.old == c.new || !take(c.new, true) {
			continue
		}
		had := map[string]merkle.Entry{}
		for _, e := range entriesOf(ctx, reader, c.old) {
			had[e.Name] = e
		}
		for _, e := range entriesOf(ctx, reader, c.new) {
			switch before := had[e.Name]; {
			case e.Digest == before.Digest:
			case e.Kind == merkle.File:
				take(e.Digest, false)
			case e.Kind == merkle.Dir && before.Kind == merkle.Dir:
				queue = append(queue, change{before.Digest, e.Digest})
			case e.Kind == merkle.Dir:
				queue = append(queue, change{new: e.Digest})
			}
		}
	}

	var contents [][]byte
	// The worker fetches whatever this fails to read.
	_ = blobs.Read(ctx, picked, func(b cas.Blob) error {
		contents = append(contents, bytes.Clone(b.Data))
		return nil
	})
	return contents
}

// entriesOf takes a directory that is unknown, evicted or too large to compare for an empty one.
func entriesOf(ctx context.Context, reader *merkle.Reader, d cas.Digest) []merkle.Entry {
	if d.IsZero() || d.Size > 2*inlineBytes {
		return nil
	}
	entries, _ := reader.Dir(ctx, d)
	return entries
}
