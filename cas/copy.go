package cas

import (
	"bytes"
	"context"
	"io"

	"golang.org/x/sync/errgroup"
)

const (
	// copyBatchBytes bounds what one step of a copy holds in memory. A larger blob is streamed.
	copyBatchBytes = 2 << 20
	copiesAtOnce   = 8
)

// Copy gives dst those of the blobs that it lacks.
func Copy(ctx context.Context, dst Sink, src Blobs, digests []Digest) error {
	missing, err := dst.Missing(ctx, digests)
	if err != nil {
		return err
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(copiesAtOnce)
	seen := make(map[Digest]bool, len(missing))
	var batch []Digest
	var size int64
	flush := func() {
		if full := batch; len(full) > 0 {
			group.Go(func() error { return copyBatch(ctx, dst, src, full) })
		}
		batch, size = nil, 0
	}
	for _, d := range missing {
		switch {
		case seen[d]:
		case d.Size > copyBatchBytes:
			group.Go(func() error { return copyStream(ctx, dst, src, d) })
		default:
			if size+d.Size > copyBatchBytes {
				flush()
			}
			batch, size = append(batch, d), size+d.Size
		}
		seen[d] = true
	}
	flush()
	return group.Wait()
}

func copyBatch(ctx context.Context, dst Sink, src Blobs, digests []Digest) error {
	blobs := make([]Blob, 0, len(digests))
	err := src.Read(ctx, digests, func(b Blob) error {
		blobs = append(blobs, Blob{Digest: b.Digest, Data: bytes.Clone(b.Data)})
		return nil
	})
	if err != nil {
		return err
	}
	return dst.Put(ctx, blobs...)
}

func copyStream(ctx context.Context, dst Sink, src Blobs, d Digest) error {
	r, err := src.Open(ctx, d, 0)
	if err != nil {
		return err
	}
	defer r.Close()
	return dst.Write(ctx, d, r)
}

// A Sink is the part of [Blobs] that takes a copy.
type Sink interface {
	Missing(ctx context.Context, digests []Digest) ([]Digest, error)
	Put(ctx context.Context, blobs ...Blob) error
	Write(ctx context.Context, d Digest, r io.Reader) error
}
