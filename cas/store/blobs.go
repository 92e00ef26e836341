package store

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/ciresk/ciresk/cas"
)

// blobs implements [cas.Blobs].
type blobs struct {
	store *Store
	space space
}

// has reports whether the store holds d, and notes its use at the given time.
func (b *blobs) has(d cas.Digest, at int64) bool {
	if d == cas.Empty {
		return true
	}
	it, ok := b.store.index.use(b.space.key(d), at)
	return ok && (it.kind != kindFile || b.store.fileIsThere(it))
}

// lookUp notes the use of each blob, and gives the zero entry for one that is not in the index.
func (b *blobs) lookUp(digests []cas.Digest, at int64) []entry {
	keys := make([]key, len(digests))
	for i, d := range digests {
		keys[i] = b.space.key(d)
	}
	return b.store.index.useAll(keys, at)
}

func (b *blobs) Missing(_ context.Context, digests []cas.Digest) ([]cas.Digest, error) {
	return b.missing(digests, b.store.clock.now()), nil
}

func (b *blobs) missing(digests []cas.Digest, at int64) (missing []cas.Digest) {
	for i, e := range b.lookUp(digests, at) {
		if d := digests[i]; e.kind == 0 && d != cas.Empty || e.kind == kindFile && !b.has(d, at) {
			if missing == nil {
				missing = make([]cas.Digest, 0, len(digests)-i)
			}
			missing = append(missing, d)
		}
	}
	return missing
}

// Read visits the blobs that are present even when others are not.
func (b *blobs) Read(ctx context.Context, digests []cas.Digest, visit func(cas.Blob) error) error {
	buf, near := borrow(), stretch{buf: borrow()}
	defer giveBack(buf)
	defer giveBack(near.buf)
	var missing []cas.Digest
	now := b.store.clock.now()
	entries := b.lookUp(digests, now)
	for i, d := range digests {
		err := ctx.Err()
		if err != nil {
			return err
		}
		data, ok := near.blob(b.store, entries[i:], b.space.identify(d))
		if !ok {
			data, err = b.read(d, now, buf)
		}
		if errors.Is(err, cas.ErrNotFound) {
			missing = append(missing, d)
			continue
		} else if err != nil {
			return fmt.Errorf("read blob %s: %w", d, err)
		}
		if err := visit(cas.Blob{Digest: d, Data: data}); err != nil {
			return err
		}
	}
	if missing != nil {
		return &cas.MissingError{Digests: missing}
	}
	return nil
}

func (b *blobs) read(d cas.Digest, at int64, buf *[]byte) ([]byte, error) {
	if d == cas.Empty {
		return nil, nil
	}
	data, r, err := b.open(d, at, buf)
	if r == nil {
		return data, err
	}
	defer r.Close()
	data = resize(buf, int(d.Size))
	_, err = io.ReadFull(r, data)
	return data, err
}

// open returns either the bytes of a packed blob, in buf, or a reader of a large one.
func (b *blobs) open(d cas.Digest, at int64, buf *[]byte) ([]byte, *fileReader, error) {
	for {
		r, it, err := b.store.fetch(b.space.identify(d), at, buf)
		if err != nil {
			return nil, nil, err
		}
		if it.kind != kindFile {
			return r.payload(), nil, nil
		}
		// A concurrent upload of the same blob may have replaced the file.
		if f, err := b.store.openFile(it, r); !errors.Is(err, cas.ErrNotFound) {
			return nil, f, err
		}
	}
}

func (b *blobs) Open(_ context.Context, d cas.Digest, offset int64) (io.ReadCloser, error) {
	if offset < 0 || offset > d.Size {
		return nil, fmt.Errorf("%w: offset %d is outside blob %s", cas.ErrInvalid, offset, d)
	}
	if d == cas.Empty {
		return io.NopCloser(bytes.NewReader(nil)), nil
	}
	data, r, err := b.open(d, b.store.clock.now(), new([]byte))
	switch {
	case errors.Is(err, cas.ErrNotFound):
		return nil, &cas.MissingError{Digests: []cas.Digest{d}}
	case err != nil:
		return nil, fmt.Errorf("open blob %s: %w", d, err)
	case r != nil:
		r.offset = offset
		return r, nil
	}
	return io.NopCloser(bytes.NewReader(data[offset:])), nil
}

// Put stores nothing unless every blob matches its digest.
func (b *blobs) Put(ctx context.Context, blobs ...cas.Blob) error {
	total := 0
	for _, blob := range blobs {
		if err := blob.Digest.Check(cas.Sum(blob.Data)); err != nil {
			return err
		}
		total += headerBytes + len(blob.Data)
	}
	s := b.store
	pending := newBatch()
	defer pending.discard()
	*pending.data = slices.Grow(*pending.data, min(total, maxBatchBytes))
	now := s.clock.now()
	for _, blob := range blobs {
		var err error
		switch id := b.space.identify(blob.Digest); {
		case b.has(blob.Digest, now):
		case blob.Digest.Size > s.packedBytes:
			err = s.writeFile(ctx, id, bytes.NewReader(blob.Data))
		default:
			if pending.add(kindBlob, id, blob.Data, now); s.isFull(pending) {
				err = s.commit(ctx, pending)
			}
		}
		if err != nil {
			return err
		}
	}
	return s.commit(ctx, pending)
}

func (b *blobs) Write(ctx context.Context, d cas.Digest, r io.Reader) error {
	s := b.store
	if d.Size <= s.packedBytes {
		buf := borrow()
		defer giveBack(buf)
		data := bytes.NewBuffer(resize(buf, int(max(d.Size, 0))+bytes.MinRead)[:0])
		if _, err := data.ReadFrom(io.LimitReader(r, d.Size+1)); err != nil {
			return fmt.Errorf("receive blob %s: %w", d, err)
		}
		return b.Put(ctx, cas.Blob{Digest: d, Data: data.Bytes()})
	}
	return s.writeFile(ctx, b.space.identify(d), r)
}
