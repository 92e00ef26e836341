package upstream

import (
	"context"
	"errors"
	"io"

	"github.com/ciresk/ciresk/cas"
)

// blobs implements [cas.Blobs]. Everything that it serves passes through the local store, which verifies it.
type blobs struct {
	storage *Storage
	local   cas.Blobs
	shared  claimed
}

// pull copies those of digests that the organization has upstream, and reports whether there were any.
func (b blobs) pull(ctx context.Context, digests []cas.Digest) (found bool) {
	_ = b.storage.try(ctx, func() error {
		present, err := b.shared.present(ctx, digests)
		if found = len(present) > 0; !found {
			return err
		}
		return cas.Copy(ctx, b.local, b.shared.remote, present)
	})
	return found
}

// push copies local blobs upstream. Reading them from the local store is what
// proves that the organization has their bytes, and may claim them.
func (b blobs) push(ctx context.Context, digests []cas.Digest) error {
	return b.storage.try(ctx, func() error { return cas.Copy(ctx, b.shared, b.local, digests) })
}

func (b blobs) Missing(ctx context.Context, digests []cas.Digest) ([]cas.Digest, error) {
	missing, err := b.local.Missing(ctx, digests)
	if err != nil || len(missing) == 0 {
		return missing, err
	}
	var present []cas.Digest
	_ = b.storage.try(ctx, func() (err error) {
		present, err = b.shared.present(ctx, missing)
		return err
	})
	return without(missing, present), ctx.Err()
}

func (b blobs) Read(ctx context.Context, digests []cas.Digest, visit func(cas.Blob) error) error {
	missing, err := b.local.Missing(ctx, digests)
	if err != nil {
		return err
	}
	if len(missing) > 0 {
		b.pull(ctx, missing)
	}
	return b.local.Read(ctx, digests, visit)
}

func (b blobs) Open(ctx context.Context, d cas.Digest, offset int64) (io.ReadCloser, error) {
	r, err := b.local.Open(ctx, d, offset)
	if errors.Is(err, cas.ErrNotFound) && b.pull(ctx, []cas.Digest{d}) {
		return b.local.Open(ctx, d, offset)
	}
	return r, err
}

// Put succeeds once the local store has the blobs. One that fails to go upstream goes with the first result that names it.
func (b blobs) Put(ctx context.Context, list ...cas.Blob) error {
	if err := b.local.Put(ctx, list...); err != nil {
		return err
	}
	digests := make([]cas.Digest, len(list))
	for i, blob := range list {
		digests[i] = blob.Digest
	}
	_ = b.push(ctx, digests)
	return nil
}

func (b blobs) Write(ctx context.Context, d cas.Digest, r io.Reader) error {
	if err := b.local.Write(ctx, d, r); err != nil {
		return err
	}
	_ = b.push(ctx, []cas.Digest{d})
	return nil
}
