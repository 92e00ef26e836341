package workspace

import (
	"context"

	"github.com/ciresk/ciresk/cas"
	"github.com/ciresk/ciresk/cas/merkle"
)

// cheapToWrite is how many files cost less to write again than a new workspace costs to warm.
const cheapToWrite = 2000

// WouldLoseMost reports whether an update to root would remove most of a large
// tree. A task with narrow inputs would otherwise empty the workspace of one
// with wide inputs, which would fill it again, on every check.
func (w *Workspace) WouldLoseMost(ctx context.Context, blobs cas.Blobs, root cas.Digest) bool {
	if w.root.digest == root {
		return false
	}
	size := w.root.size()
	if size <= cheapToWrite {
		return false
	}
	u := w.newUpdate(blobs)
	return u.readDirs(ctx, root) == nil && u.lost(w.root, root) > max(size/2, cheapToWrite)
}

func (f *folder) size() (entries int) {
	f.each(func(f *folder) { entries += len(f.entries) })
	return entries
}

func (u *update) lost(f *folder, want cas.Digest) (entries int) {
	if f.digest == want {
		return 0
	}
	for i, old := range f.entries {
		switch e, sub := merkle.Find(u.dirs[want], old.Name), f.slots[i].sub; {
		case sub != nil && e.Kind == merkle.Dir:
			entries += u.lost(sub, e.Digest)
		case sub != nil:
			entries += sub.size()
		case e.Kind == 0:
			entries++
		}
	}
	return entries
}
