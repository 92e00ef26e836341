package check

import (
	"context"
	"io"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/ciresk/ciresk/cas"
	"github.com/ciresk/ciresk/frontend/api"
	"github.com/ciresk/ciresk/frontend/worktree"
)

const (
	// An upload holds at most parallelBatches of batchBytes. A larger file is streamed.
	batchBytes      = 2 << 20
	parallelBatches = 4
	questionDigests = 1 << 13

	// An edit goes with the submission, without asking whether the cell has it:
	// a few files of ordinary size, or many small ones.
	fewFiles      = 8
	fewFilesBytes = 8 << 20
	manyFilesSize = 512 << 10

	// fewFolders are asked about at once. Of more, the root is asked about first.
	fewFolders = 64
)

// An upload brings one snapshot to a blob store.
type upload struct {
	blobs    cas.Blobs
	snap     *worktree.Snapshot
	progress func(done, total int64)

	mu          sync.Mutex
	tree        api.Tree
	done, total int64
}

func newUpload(blobs cas.Blobs, snap *worktree.Snapshot, progress func(done, total int64)) *upload {
	return &upload{blobs: blobs, snap: snap, progress: progress, tree: api.Tree{Root: snap.Root(), Files: snap.Files()}}
}

// Upload stores every blob of snap that blobs lacks.
func Upload(ctx context.Context, blobs cas.Blobs, snap *worktree.Snapshot) (api.Tree, error) {
	u := newUpload(blobs, snap, nil)
	err := u.everything(ctx)
	return u.tree, err
}

// since uploads what the store probably lacks, given that it had an earlier
// snapshot. An edit is returned instead, to travel with the next request.
func (u *upload) since(ctx context.Context, had receipt) (edit []cas.Blob, err error) {
	if had.root == u.snap.Root() {
		return nil, nil
	}
	c, err := u.snap.Since(had.moment)
	if err != nil {
		return nil, err
	}
	size := fileBytes(c.Files)
	if had.root.IsZero() || size > fewFilesBytes || size > manyFilesSize && len(c.Files) > fewFiles {
		return nil, u.byFolder(ctx, c)
	}
	err = u.snap.ReadFiles(ctx, c.Files, func(f worktree.File, r io.Reader) error {
		edit = append(edit, cas.Blob{Digest: f.Digest, Data: make([]byte, f.Digest.Size)})
		_, err := io.ReadFull(r, edit[len(edit)-1].Data)
		return err
	})
	for _, folder := range c.Folders {
		edit = append(edit, folder.Blob())
	}
	u.count(edit...)
	return edit, err
}

func fileBytes(files []worktree.File) (size int64) {
	for _, f := range files {
		size += f.Digest.Size
	}
	return size
}

func folderDigest(f worktree.Folder) cas.Digest { return f.Digest }
func fileDigest(f worktree.File) cas.Digest     { return f.Digest }

// lacking keeps the items that the store does not have. Its questions are of
// bounded size, and several are under way at once.
func lacking[T any](ctx context.Context, blobs cas.Blobs, items []T, digest func(T) cas.Digest) ([]T, error) {
	g, ctx := errgroup.WithContext(ctx)
	g.SetLimit(parallelBatches)
	kept := slices.Collect(slices.Chunk(items, questionDigests))
	for i, chunk := range kept {
		g.Go(func() error {
			digests := make([]cas.Digest, len(chunk))
			for j, item := range chunk {
				digests[j] = digest(item)
			}
			digests, err := blobs.Missing(ctx, digests)
			missing := make(map[cas.Digest]bool, len(digests))
			for _, d := range digests {
				missing[d] = true
			}
			kept[i] = slices.DeleteFunc(chunk, func(item T) bool { return !missing[digest(item)] })
			return err
		})
	}
	err := g.Wait()
	items = items[:0]
	for _, chunk := range kept {
		items = append(items, chunk...)
	}
	return items, err
}

// byFolder takes a directory that the store has to mean that it has the files
// in it too. Where eviction has made that false, the submission says so.
func (u *upload) byFolder(ctx context.Context, c worktree.Contents) (err error) {
	if len(c.Folders) > fewFolders {
		if missing, err := u.blobs.Missing(ctx, []cas.Digest{u.snap.Root()}); err != nil || len(missing) == 0 {
			return err
		}
	}
	if c.Folders, err = lacking(ctx, u.blobs, c.Folders, folderDigest); err != nil {
		return err
	}
	missing := make(map[cas.Digest]bool, len(c.Folders))
	for _, folder := range c.Folders {
		missing[folder.Digest] = true
	}
	c.Files = slices.DeleteFunc(c.Files, func(f worktree.File) bool { return !missing[f.Folder()] })
	if c.Files, err = lacking(ctx, u.blobs, c.Files, fileDigest); err != nil {
		return err
	}
	return u.send(ctx, c)
}

// everything asks about each blob of the snapshot.
func (u *upload) everything(ctx context.Context) error {
	c, err := u.snap.Since(0)
	if err != nil {
		return err
	}
	if c.Folders, err = lacking(ctx, u.blobs, c.Folders, folderDigest); err != nil {
		return err
	}
	if c.Files, err = lacking(ctx, u.blobs, c.Files, fileDigest); err != nil {
		return err
	}
	return u.send(ctx, c)
}

// send stores files before folders, so that a cut upload leaves no folder without its files.
func (u *upload) send(ctx context.Context, c worktree.Contents) error {
	u.done, u.total = 0, fileBytes(c.Files)
	for _, folder := range c.Folders {
		u.total += folder.Digest.Size
	}
	err := u.inBatches(ctx, func(ctx context.Context, b *batcher) error {
		return u.snap.ReadFiles(ctx, c.Files, func(f worktree.File, r io.Reader) error {
			if f.Digest.Size > batchBytes {
				defer u.count(cas.Blob{Digest: f.Digest})
				return u.blobs.Write(ctx, f.Digest, meter{r, u})
			}
			_, err := io.ReadFull(r, b.room(f.Digest))
			return err
		})
	})
	if err != nil {
		return err
	}
	return u.inBatches(ctx, func(ctx context.Context, b *batcher) error {
		for _, folder := range c.Folders {
			if err := ctx.Err(); err != nil {
				return err
			}
			copy(b.room(folder.Digest), folder.Blob().Data)
		}
		return nil
	})
}

// A batcher gathers blobs, and sends each full batch while the next is gathered.
type batcher struct {
	send  func(blobs []cas.Blob, buffer []byte)
	spare chan []byte
	blobs []cas.Blob
	data  []byte
}

// room returns the place for the content of d.
func (b *batcher) room(d cas.Digest) []byte {
	size := int(d.Size)
	if len(b.data)+size > cap(b.data) {
		b.flush()
		b.data = slices.Grow(<-b.spare, max(size, batchBytes))
	}
	b.data = b.data[:len(b.data)+size]
	b.blobs = append(b.blobs, cas.Blob{Digest: d, Data: b.data[len(b.data)-size:]})
	return b.data[len(b.data)-size:]
}

func (b *batcher) flush() {
	if len(b.blobs) > 0 {
		b.send(b.blobs, b.data)
		b.blobs, b.data = nil, nil
	}
}

func (u *upload) inBatches(ctx context.Context, gather func(context.Context, *batcher) error) error {
	g, ctx := errgroup.WithContext(ctx)
	b := &batcher{spare: make(chan []byte, parallelBatches)}
	for range parallelBatches {
		b.spare <- nil
	}
	b.send = func(blobs []cas.Blob, buffer []byte) {
		g.Go(func() error {
			defer func() { b.spare <- buffer[:0] }()
			if err := u.blobs.Put(ctx, blobs...); err != nil {
				return err
			}
			u.count(blobs...)
			u.advance(len(buffer))
			return nil
		})
	}
	g.Go(func() error {
		err := gather(ctx, b)
		if err == nil {
			b.flush()
		}
		return err
	})
	return g.Wait()
}

func (u *upload) count(blobs ...cas.Blob) {
	u.mu.Lock()
	defer u.mu.Unlock()
	for _, b := range blobs {
		u.tree.UploadedBlobs++
		u.tree.UploadedBytes += b.Digest.Size
	}
}

func (u *upload) advance(n int) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.done += int64(n); u.progress != nil {
		u.progress(u.done, u.total)
	}
}

// A meter reports the progress of a streamed file.
type meter struct {
	io.Reader
	upload *upload
}

func (m meter) Read(p []byte) (int, error) {
	n, err := m.Reader.Read(p)
	m.upload.advance(n)
	return n, err
}
