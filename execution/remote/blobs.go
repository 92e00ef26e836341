package remote

import (
	"bytes"
	"context"
	"errors"
	"io"
	"slices"
	"sync"

	"google.golang.org/grpc/metadata"

	"github.com/ciresk/ciresk/cas"
)

// cacheBatchBytes is how much of a download is gathered for one write to the local cache.
const cacheBatchBytes = 4 << 20

// leaseBlobs is a worker's view of the store under one lease. It reads from
// what came with the lease, then the local cache, then the cell. It holds
// small outputs back, and they become durable when the cell takes the result.
type leaseBlobs struct {
	leaseID     string
	local, cell cas.Blobs

	mu        sync.Mutex
	memory    map[cas.Digest][]byte
	outputs   map[cas.Digest][]byte
	heldBytes int64
}

func newLeaseBlobs(leaseID string, local, cell cas.Blobs, pushed [][]byte) *leaseBlobs {
	b := &leaseBlobs{leaseID: leaseID, local: local, cell: cell, memory: map[cas.Digest][]byte{}, outputs: map[cas.Digest][]byte{}}
	for _, blob := range hashAll(pushed) {
		b.memory[blob.Digest] = blob.Data
	}
	return b
}

func (b *leaseBlobs) leased(ctx context.Context) context.Context {
	return metadata.AppendToOutgoingContext(ctx, leaseHeader, b.leaseID)
}

func (b *leaseBlobs) inMemory(d cas.Digest) ([]byte, bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	data, ok := b.memory[d]
	return data, ok || d == cas.Empty
}

// Missing does not ask the cell about blobs that are cheaper to send than to ask about.
func (b *leaseBlobs) Missing(ctx context.Context, digests []cas.Digest) ([]cas.Digest, error) {
	b.mu.Lock()
	size := b.heldBytes
	b.mu.Unlock()
	var missing []cas.Digest
	for _, d := range digests {
		if d != cas.Empty {
			size += d.Size + blobOverhead
			missing = append(missing, d)
		}
	}
	if size <= inlineBytes {
		return missing, nil
	}
	return b.cell.Missing(b.leased(ctx), missing)
}

func (b *leaseBlobs) Read(ctx context.Context, digests []cas.Digest, visit func(cas.Blob) error) error {
	// A digest that is asked for twice is visited twice, as in the stores.
	owed := make(map[cas.Digest]int, len(digests))
	for _, d := range digests {
		owed[d]++
	}
	paid := func(d cas.Digest) bool { return owed[d] == 0 }
	var visitErr error
	deliver := func(blob cas.Blob) error {
		for ; !paid(blob.Digest) && visitErr == nil; owed[blob.Digest]-- {
			visitErr = visit(blob)
		}
		return visitErr
	}
	for _, d := range digests {
		if data, ok := b.inMemory(d); ok && deliver(cas.Blob{Digest: d, Data: data}) != nil {
			return visitErr
		}
	}
	if digests = without(digests, paid); len(digests) == 0 {
		return nil
	}
	// Whatever the cache lacks or fails to read comes from the cell.
	if absent, err := b.local.Missing(ctx, digests); err == nil {
		skip := make(map[cas.Digest]bool, len(absent))
		for _, d := range absent {
			skip[d] = true
		}
		if _ = b.local.Read(ctx, without(digests, func(d cas.Digest) bool { return skip[d] }), deliver); visitErr != nil {
			return visitErr
		}
	}
	if digests = without(digests, paid); len(digests) == 0 {
		return nil
	}
	return b.download(ctx, digests, deliver)
}

func without(digests []cas.Digest, drop func(cas.Digest) bool) []cas.Digest {
	return slices.DeleteFunc(slices.Clone(digests), drop)
}

func (b *leaseBlobs) download(ctx context.Context, digests []cas.Digest, visit func(cas.Blob) error) error {
	var batch []cas.Blob
	var size int64
	flush := func() {
		b.cache(ctx, batch)
		batch, size = nil, 0
	}
	defer flush()
	return b.cell.Read(b.leased(ctx), digests, func(blob cas.Blob) error {
		batch = append(batch, cas.Blob{Digest: blob.Digest, Data: bytes.Clone(blob.Data)})
		if size += blob.Digest.Size + blobOverhead; size >= cacheBatchBytes {
			flush()
		}
		return visit(blob)
	})
}

// cache ignores failure, which costs only a later download.
func (b *leaseBlobs) cache(ctx context.Context, blobs []cas.Blob) { _ = b.local.Put(ctx, blobs...) }

func (b *leaseBlobs) Open(ctx context.Context, d cas.Digest, offset int64) (io.ReadCloser, error) {
	if data, ok := b.inMemory(d); ok {
		return io.NopCloser(io.NewSectionReader(bytes.NewReader(data), offset, d.Size-offset)), nil
	}
	if r, err := b.local.Open(ctx, d, offset); err == nil {
		return r, nil
	}
	download, err := b.cell.Open(b.leased(ctx), d, 0)
	if err != nil {
		return nil, err
	}
	err = b.local.Write(ctx, d, download)
	download.Close()
	if err == nil {
		if r, err := b.local.Open(ctx, d, offset); err == nil {
			return r, nil
		}
	}
	return b.cell.Open(b.leased(ctx), d, offset)
}

func (b *leaseBlobs) Put(ctx context.Context, blobs ...cas.Blob) error {
	var upload []cas.Blob
	for _, blob := range blobs {
		held, err := b.holdBack(blob)
		if err != nil {
			return err
		}
		if !held {
			upload = append(upload, blob)
		}
	}
	if len(upload) == 0 {
		return nil
	}
	return b.cell.Put(b.leased(ctx), upload...)
}

func (b *leaseBlobs) holdBack(blob cas.Blob) (bool, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if _, ok := b.outputs[blob.Digest]; ok || blob.Digest == cas.Empty {
		return true, nil
	}
	cost := int64(len(blob.Data)) + blobOverhead
	if b.heldBytes+cost > inlineBytes {
		return false, nil
	}
	if err := blob.Digest.Check(cas.Sum(blob.Data)); err != nil {
		return false, err
	}
	data := bytes.Clone(blob.Data)
	b.outputs[blob.Digest], b.memory[blob.Digest] = data, data
	b.heldBytes += cost
	return true, nil
}

func (b *leaseBlobs) Write(ctx context.Context, d cas.Digest, r io.Reader) error {
	if d.Size > inlineBytes {
		return b.cell.Write(b.leased(ctx), d, r)
	}
	// One byte more than the digest states makes a longer stream a mismatch.
	data := make([]byte, d.Size+1)
	n, err := io.ReadFull(r, data)
	if err != nil && !errors.Is(err, io.EOF) && !errors.Is(err, io.ErrUnexpectedEOF) {
		return err
	}
	return b.Put(ctx, cas.Blob{Digest: d, Data: data[:n]})
}

// heldBack returns the outputs that must go with the result.
func (b *leaseBlobs) heldBack() [][]byte {
	b.mu.Lock()
	defer b.mu.Unlock()
	contents := make([][]byte, 0, len(b.outputs))
	for _, data := range b.outputs {
		contents = append(contents, data)
	}
	return contents
}

// saveMemory caches the blobs in memory for later leases.
func (b *leaseBlobs) saveMemory(ctx context.Context) {
	b.mu.Lock()
	blobs := make([]cas.Blob, 0, len(b.memory))
	for d, data := range b.memory {
		blobs = append(blobs, cas.Blob{Digest: d, Data: data})
	}
	b.mu.Unlock()
	b.cache(ctx, blobs)
}
