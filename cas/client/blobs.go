package client

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"

	repb "github.com/bazelbuild/remote-apis/build/bazel/remote/execution/v2"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/ciresk/ciresk/cas"
)

const (
	// maxBatchBytes holds even for a server that states no limit: its messages still have one.
	maxBatchBytes = 2 << 20
	// entryBytes covers a digest and its framing.
	entryBytes = 100
	// parallel is how many requests one call keeps in flight.
	parallel = 8
)

type blobs struct{ *Client }

// plan groups items into batches within the server's limit. An item over it is returned alone, to be streamed.
func plan[T any](ctx context.Context, c *Client, items []T, size func(T) int64) (batches [][]T, alone []T, err error) {
	if len(items) == 0 {
		return nil, nil, nil
	}
	capabilities, err := c.Capabilities(ctx)
	if err != nil {
		return nil, nil, err
	}
	limit := capabilities.GetCacheCapabilities().GetMaxBatchTotalSizeBytes()
	if limit <= 0 || limit > maxBatchBytes {
		limit = maxBatchBytes
	}
	// Some servers advertise their message limit, so the request's own fields need room too.
	limit -= int64(len(c.instance)) + entryBytes
	var room int64
	for _, item := range items {
		switch cost := size(item) + entryBytes; {
		case size(item) > limit-entryBytes:
			alone = append(alone, item)
		case cost > room:
			batches, room = append(batches, []T{item}), limit-cost
		default:
			batches[len(batches)-1], room = append(batches[len(batches)-1], item), room-cost
		}
	}
	return batches, alone, nil
}

// each runs work for every item, several at a time, and stops at the first error.
func each[T any](ctx context.Context, items []T, work func(context.Context, T) error) error {
	if len(items) == 1 {
		return work(ctx, items[0])
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallel)
	for _, item := range items {
		group.Go(func() error { return work(ctx, item) })
	}
	return group.Wait()
}

// distinct leaves out repeats and the empty blob, and counts how often each digest occurs.
func distinct(digests []cas.Digest) ([]cas.Digest, map[cas.Digest]int) {
	list, counts := make([]cas.Digest, 0, len(digests)), make(map[cas.Digest]int, len(digests))
	for _, d := range digests {
		if counts[d]++; counts[d] == 1 && d != cas.Empty {
			list = append(list, d)
		}
	}
	return list, counts
}

func protos(digests []cas.Digest) []*repb.Digest {
	list := make([]*repb.Digest, len(digests))
	for i, d := range digests {
		list[i] = d.Proto()
	}
	return list
}

func (b blobs) Missing(ctx context.Context, digests []cas.Digest) ([]cas.Digest, error) {
	asked, _ := distinct(digests)
	batches, _, err := plan(ctx, b.Client, asked, func(cas.Digest) int64 { return 0 })
	if err != nil {
		return nil, err
	}
	var mu sync.Mutex
	absent := map[cas.Digest]bool{}
	err = each(ctx, batches, func(ctx context.Context, batch []cas.Digest) error {
		reply, err := call(ctx, b.cas.FindMissingBlobs, &repb.FindMissingBlobsRequest{InstanceName: b.instance, BlobDigests: protos(batch)})
		if err != nil {
			return err
		}
		mu.Lock()
		defer mu.Unlock()
		for _, p := range reply.MissingBlobDigests {
			d, err := cas.FromProto(p)
			if err != nil {
				return err
			}
			absent[d] = true
		}
		return nil
	})
	if err != nil {
		return nil, fmt.Errorf("find missing blobs: %w", err)
	}
	return slices.DeleteFunc(asked, func(d cas.Digest) bool { return !absent[d] }), nil
}

// Read visits the blobs that are present even when others are not.
func (b blobs) Read(ctx context.Context, digests []cas.Digest, visit func(cas.Blob) error) error {
	asked, counts := distinct(digests)
	batches, alone, err := plan(ctx, b.Client, asked, func(d cas.Digest) int64 { return d.Size })
	if err != nil {
		return err
	}
	var mu sync.Mutex
	var refused error
	deliver := func(blob cas.Blob) error {
		mu.Lock()
		defer mu.Unlock()
		for ; refused == nil && counts[blob.Digest] > 0; counts[blob.Digest]-- {
			refused = visit(blob)
		}
		return refused
	}
	if err := deliver(cas.Blob{Digest: cas.Empty}); err != nil {
		return err
	}
	err = each(ctx, batches, func(ctx context.Context, batch []cas.Digest) error {
		got, err := b.readBatch(ctx, batch)
		for i := 0; err == nil && i < len(got); i++ {
			err = deliver(got[i])
		}
		return err
	})
	for i := 0; err == nil && i < len(alone); i++ {
		var data []byte
		if data, err = b.readWhole(ctx, alone[i]); err == nil {
			err = deliver(cas.Blob{Digest: alone[i], Data: data})
		} else if errors.Is(err, cas.ErrNotFound) {
			err = nil
		}
	}
	if err != nil {
		return err
	}
	if missing := slices.DeleteFunc(asked, func(d cas.Digest) bool { return counts[d] == 0 }); len(missing) > 0 {
		return &cas.MissingError{Digests: missing}
	}
	return nil
}

// readBatch leaves out the blobs that are absent, and those whose bytes are wrong.
func (b blobs) readBatch(ctx context.Context, batch []cas.Digest) (got []cas.Blob, err error) {
	req := &repb.BatchReadBlobsRequest{InstanceName: b.instance, Digests: protos(batch)}
	err = retry(ctx, func() error {
		reply, err := once(ctx, b.cas.BatchReadBlobs, req)
		if err != nil {
			return err
		}
		got = got[:0]
		for _, r := range reply.Responses {
			if code := codes.Code(r.Status.GetCode()); code == codes.OK {
				got = append(got, cas.NewBlob(r.Data))
			} else if code != codes.NotFound {
				return status.ErrorProto(r.Status)
			}
		}
		return nil
	})
	if err != nil {
		return nil, fmt.Errorf("read blobs: %w", err)
	}
	return got, nil
}

func (b blobs) readWhole(ctx context.Context, d cas.Digest) ([]byte, error) {
	r, err := b.Open(ctx, d, 0)
	if err != nil {
		return nil, err
	}
	defer r.Close()
	data := make([]byte, d.Size)
	_, err = io.ReadFull(r, data)
	return data, err
}

func (b blobs) Put(ctx context.Context, list ...cas.Blob) error {
	var unique []cas.Blob
	seen := map[cas.Digest]bool{cas.Empty: true}
	for _, blob := range list {
		if err := blob.Digest.Check(cas.Sum(blob.Data)); err != nil {
			return err
		}
		if !seen[blob.Digest] {
			seen[blob.Digest], unique = true, append(unique, blob)
		}
	}
	batches, alone, err := plan(ctx, b.Client, unique, func(blob cas.Blob) int64 { return blob.Digest.Size })
	if err != nil {
		return err
	}
	if err := each(ctx, batches, b.putBatch); err != nil {
		return fmt.Errorf("upload blobs: %w", err)
	}
	return each(ctx, alone, func(ctx context.Context, blob cas.Blob) error {
		return b.stream(ctx, blob.Digest, bytes.NewReader(blob.Data))
	})
}

func (b blobs) putBatch(ctx context.Context, batch []cas.Blob) error {
	req := &repb.BatchUpdateBlobsRequest{InstanceName: b.instance}
	for _, blob := range batch {
		req.Requests = append(req.Requests, &repb.BatchUpdateBlobsRequest_Request{Digest: blob.Digest.Proto(), Data: blob.Data})
	}
	return retry(ctx, func() error {
		reply, err := once(ctx, b.cas.BatchUpdateBlobs, req)
		if err != nil {
			return err
		}
		if len(reply.Responses) != len(batch) {
			return fmt.Errorf("the server answered for %d of %d blobs", len(reply.Responses), len(batch))
		}
		for _, r := range reply.Responses {
			if err := status.ErrorProto(r.Status); err != nil {
				return err
			}
		}
		return nil
	})
}

// Write survives a broken connection if the blob is small or r can seek.
func (b blobs) Write(ctx context.Context, d cas.Digest, r io.Reader) error {
	if d.Size > maxBatchBytes/2 {
		return b.stream(ctx, d, r)
	}
	data, err := io.ReadAll(io.LimitReader(r, d.Size+1))
	if err != nil {
		return fmt.Errorf("read blob %s: %w", d, err)
	}
	return b.Put(ctx, cas.Blob{Digest: d, Data: data})
}
