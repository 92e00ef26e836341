package server

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"

	repb "github.com/bazelbuild/remote-apis/build/bazel/remote/execution/v2"
	spb "google.golang.org/genproto/googleapis/rpc/status"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/ciresk/ciresk/cas"
)

const (
	// maxInflatedBytes bounds the blobs of one batch once they are decompressed.
	maxInflatedBytes = 64 << 20
	// replyEntryBytes covers the digest, status and framing of one blob in a reply.
	replyEntryBytes = 96
	// minCompressedBytes is the size below which a frame's header eats the gain.
	minCompressedBytes = 256
)

type blobService struct {
	repb.UnimplementedContentAddressableStorageServer
	storage cas.Storage
}

func parseDigests(list []*repb.Digest) ([]cas.Digest, error) {
	digests := make([]cas.Digest, len(list))
	for i, p := range list {
		var err error
		if digests[i], err = cas.FromProto(p); err != nil {
			return nil, err
		}
	}
	return digests, nil
}

func (s *blobService) FindMissingBlobs(ctx context.Context, req *repb.FindMissingBlobsRequest) (*repb.FindMissingBlobsResponse, error) {
	// An uploader needs the answer as much as a reader does.
	right := cas.RightRead
	if cas.CallerFrom(ctx).Can(cas.RightUpload) {
		right = cas.RightUpload
	}
	caller, err := authorize(ctx, right, req.DigestFunction)
	if err != nil {
		return nil, err
	}
	digests, err := parseDigests(req.BlobDigests)
	if err != nil {
		return nil, plainStatus(err).Err()
	}
	missing, err := s.storage.Blobs(caller.Org).Missing(ctx, digests)
	if err != nil {
		return nil, plainStatus(err).Err()
	}
	// Stores answer in the order asked, so the request's own messages usually serve.
	reply, at := make([]*repb.Digest, len(missing)), 0
	for i, d := range missing {
		for at < len(digests) && digests[at] != d {
			at++
		}
		if at < len(digests) {
			reply[i] = req.BlobDigests[at]
		} else {
			reply[i] = d.Proto()
		}
	}
	return &repb.FindMissingBlobsResponse{MissingBlobDigests: reply}, nil
}

func (s *blobService) BatchUpdateBlobs(ctx context.Context, req *repb.BatchUpdateBlobsRequest) (*repb.BatchUpdateBlobsResponse, error) {
	caller, err := authorize(ctx, cas.RightUpload, req.DigestFunction)
	if err != nil {
		return nil, err
	}
	slab := make([]repb.BatchUpdateBlobsResponse_Response, len(req.Requests))
	reply := make([]*repb.BatchUpdateBlobsResponse_Response, len(slab))
	blobs, from := make([]cas.Blob, 0, len(slab)), make([]int, 0, len(slab))
	room, ok := int64(maxInflatedBytes), &spb.Status{}
	for i, r := range req.Requests {
		reply[i], slab[i].Digest, slab[i].Status = &slab[i], r.Digest, ok
		if blob, err := unpack(r, &room); err != nil {
			slab[i].Status = plainStatus(err).Proto()
		} else {
			blobs, from = append(blobs, blob), append(from, i)
		}
	}
	store := s.storage.Blobs(caller.Org)
	// The store hashes every blob, so the culprits are sought only after it objects.
	if err = store.Put(ctx, blobs...); errors.Is(err, cas.ErrInvalid) {
		sound := 0
		for i, b := range blobs {
			if err := b.Digest.Check(cas.Sum(b.Data)); err != nil {
				slab[from[i]].Status = plainStatus(err).Proto()
			} else {
				blobs[sound], from[sound] = b, from[i]
				sound++
			}
		}
		from = from[:sound]
		err = store.Put(ctx, blobs[:sound]...)
	}
	if err != nil {
		failed := plainStatus(err).Proto()
		for _, i := range from {
			slab[i].Status = failed
		}
	}
	return &repb.BatchUpdateBlobsResponse{Responses: reply}, nil
}

// unpack returns the blob of one request, and takes what it inflates from room.
func unpack(r *repb.BatchUpdateBlobsRequest_Request, room *int64) (cas.Blob, error) {
	d, err := cas.FromProto(r.Digest)
	switch {
	case err != nil || r.Compressor == repb.Compressor_IDENTITY:
		return cas.Blob{Digest: d, Data: r.Data}, err
	case r.Compressor != repb.Compressor_ZSTD:
		return cas.Blob{}, fmt.Errorf("%w: compressor %s: only zstd is supported", cas.ErrInvalid, r.Compressor)
	case d.Size > *room:
		return cas.Blob{}, fmt.Errorf("%w: the batch expands to over %d bytes; send blob %s by ByteStream", cas.ErrInvalid, maxInflatedBytes, d)
	}
	*room -= d.Size
	var data bytes.Buffer
	err = decompress(&data, bytes.NewReader(r.Data), d.Size)
	return cas.Blob{Digest: d, Data: data.Bytes()}, err
}

func (s *blobService) BatchReadBlobs(ctx context.Context, req *repb.BatchReadBlobsRequest) (*repb.BatchReadBlobsResponse, error) {
	caller, err := authorize(ctx, cas.RightRead, req.DigestFunction)
	if err != nil {
		return nil, err
	}
	slab := make([]repb.BatchReadBlobsResponse_Response, len(req.Digests))
	reply := make([]*repb.BatchReadBlobsResponse_Response, len(slab))
	digests := make([]cas.Digest, 0, len(slab))
	// first gives the entry of a digest, and twins those that repeat one.
	first, twins := make(map[cas.Digest]int, len(slab)), map[int]int{}
	ok, notFound := &spb.Status{}, &spb.Status{Code: int32(codes.NotFound), Message: "not found"}
	var total int64
	for i, p := range req.Digests {
		reply[i], slab[i].Digest, slab[i].Status = &slab[i], p, notFound
		d, err := cas.FromProto(p)
		if total += min(d.Size, maxReplyBytes); total+int64(len(slab))*replyEntryBytes > maxReplyBytes {
			return nil, status.Errorf(codes.InvalidArgument, "the batch is over the limit of %d bytes; split it, or use ByteStream", maxBatchBytes)
		}
		if err != nil {
			slab[i].Status = plainStatus(err).Proto()
		} else if twin, repeated := first[d]; repeated {
			twins[i] = twin
		} else {
			first[d], digests = i, append(digests, d)
		}
	}
	zstd := slices.Contains(req.AcceptableCompressors, repb.Compressor_ZSTD)
	arena := borrow(ctx, int(total))
	err = s.storage.Blobs(caller.Org).Read(ctx, digests, func(b cas.Blob) error {
		entry, data := &slab[first[b.Digest]], b.Data
		if zstd && len(data) >= minCompressedBytes {
			if packed := compress(data); len(packed) < len(data) {
				data, entry.Compressor = packed, repb.Compressor_ZSTD
			}
		}
		arena = append(arena, data...)
		entry.Data, entry.Status = arena[len(arena)-len(data):], ok
		return nil
	})
	if err != nil && !errors.Is(err, cas.ErrNotFound) {
		return nil, plainStatus(err).Err()
	}
	for i, twin := range twins {
		reply[i] = reply[twin]
	}
	return &repb.BatchReadBlobsResponse{Responses: reply}, nil
}
