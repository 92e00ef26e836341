package worker

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/ciresk/ciresk/cas"
	"github.com/ciresk/ciresk/worker/workspace"
)

const (
	smallBlobBytes = 1 << 20
	flushBytes     = 8 << 20
	flushBlobs     = 4096
	// Below askFirstBytes, sending blobs costs less than asking whether they are needed.
	askFirstBytes = 256 << 10
)

// An uploader gathers small blobs, so that an action's outputs share one durable write.
type uploader struct {
	blobs cas.Blobs
	batch []cas.Blob
	bytes int
}

func (u *uploader) put(ctx context.Context, b cas.Blob) error {
	if len(b.Data) == 0 {
		return nil
	}
	u.batch, u.bytes = append(u.batch, b), u.bytes+len(b.Data)
	if u.bytes >= flushBytes || len(u.batch) >= flushBlobs {
		return u.flush(ctx)
	}
	return nil
}

func (u *uploader) flush(ctx context.Context) error {
	batch, size := u.batch, u.bytes
	u.batch, u.bytes = nil, 0
	if size >= askFirstBytes {
		digests := make([]cas.Digest, len(batch))
		for i, b := range batch {
			digests[i] = b.Digest
		}
		missing, err := u.blobs.Missing(ctx, digests)
		if err != nil {
			return err
		}
		wanted := make(map[cas.Digest]bool, len(missing))
		for _, d := range missing {
			wanted[d] = true
		}
		batch = slices.DeleteFunc(batch, func(b cas.Blob) bool { return !wanted[b.Digest] })
	}
	if len(batch) == 0 {
		return nil
	}
	return u.blobs.Put(ctx, batch...)
}

// A leakError reports a file that holds a secret, or is named after one.
type leakError struct{ path string }

func (e *leakError) Error() string { return fmt.Sprintf("%s holds a secret", e.path) }

// storeFile stores a regular file, or fails with a [*leakError] having stored none of it.
func (r *run) storeFile(ctx context.Context, n workspace.Node) (cas.Digest, error) {
	// A sparse file or many links to one can be far larger than the disk.
	limit := r.config.MaxWorkspaceBytes
	if r.fileBytes += min(n.Size(), limit+1); r.fileBytes > limit {
		return cas.Digest{}, status.Errorf(codes.FailedPrecondition, "with %q the outputs are over the worker's limit of %d MiB", n.Path, limit>>20)
	}
	f, err := n.Open()
	if err != nil {
		return cas.Digest{}, err
	}
	defer f.Close()
	if n.Size() <= smallBlobBytes {
		data := make([]byte, n.Size())
		if _, err := io.ReadFull(f, data); err != nil {
			return cas.Digest{}, fmt.Errorf("read %s: %w", n.Path, err)
		}
		if r.secrets.in(data) {
			return cas.Digest{}, &leakError{n.Path}
		}
		blob := cas.NewBlob(data)
		return blob.Digest, r.store.put(ctx, blob)
	}
	hash, search := sha256.New(), &masker{secrets: r.secrets, emit: func([]byte) {}}
	for rest := n.Size(); rest > 0; rest -= flushBytes {
		if _, err := io.CopyN(io.MultiWriter(hash, search), f, min(rest, flushBytes)); err != nil || ctx.Err() != nil {
			return cas.Digest{}, fmt.Errorf("read %s: %w", n.Path, cmp.Or(err, ctx.Err()))
		}
	}
	if search.flush(); search.found {
		return cas.Digest{}, &leakError{n.Path}
	}
	d := cas.Digest{Hash: [sha256.Size]byte(hash.Sum(nil)), Size: n.Size()}
	if missing, err := r.store.blobs.Missing(ctx, []cas.Digest{d}); err != nil || len(missing) == 0 {
		return d, err
	}
	return d, r.store.blobs.Write(ctx, d, io.NewSectionReader(f, 0, d.Size))
}

// storeMasked stores a text file with its secrets masked.
func (r *run) storeMasked(ctx context.Context, n workspace.Node) (cas.Digest, error) {
	f, err := n.Open()
	if err != nil {
		return cas.Digest{}, err
	}
	defer f.Close()
	l := r.newLog(nil)
	defer l.close()
	if _, err := io.Copy(&l.masker, f); err != nil {
		return cas.Digest{}, fmt.Errorf("read %s: %w", n.Path, err)
	}
	l.masker.flush()
	l.addTail()
	return l.store(ctx, &r.store)
}
