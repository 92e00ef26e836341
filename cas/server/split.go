package server

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"

	repb "github.com/bazelbuild/remote-apis/build/bazel/remote/execution/v2"
	"golang.org/x/sync/errgroup"

	"github.com/ciresk/ciresk/cas"
)

// splitsPartition remembers how blobs were split. A list of chunks is kept as
// the outputs of a result, so it counts only while every chunk is present.
const splitsPartition = "splits/fastcdc"

// parallelChunks are hashed and stored while the next is cut.
const parallelChunks = 8

func (s *blobService) SplitBlob(ctx context.Context, req *repb.SplitBlobRequest) (*repb.SplitBlobResponse, error) {
	caller, err := authorize(ctx, cas.RightRead, req.DigestFunction)
	if err != nil {
		return nil, err
	}
	d, err := cas.FromProto(req.BlobDigest)
	if err != nil {
		return nil, plainStatus(err).Err()
	}
	chunks, err := s.split(ctx, caller.Org, d)
	if err != nil {
		return nil, plainStatus(err).Err()
	}
	reply := &repb.SplitBlobResponse{ChunkingFunction: repb.ChunkingFunction_FAST_CDC_2020}
	for _, chunk := range chunks.OutputFiles {
		reply.ChunkDigests = append(reply.ChunkDigests, chunk.Digest)
	}
	return reply, nil
}

func (s *blobService) split(ctx context.Context, org string, d cas.Digest) (*repb.ActionResult, error) {
	blobs, splits := s.storage.Blobs(org), s.storage.Results(org, splitsPartition)
	whole, err := blobs.Open(ctx, d, 0)
	if err != nil {
		return nil, err
	}
	defer whole.Close()
	if chunks, err := splits.Get(ctx, d); !errors.Is(err, cas.ErrNotFound) {
		return chunks, err
	}
	chunks := &repb.ActionResult{}
	storing, storeCtx := errgroup.WithContext(ctx)
	storing.SetLimit(parallelChunks)
	in := bufio.NewReaderSize(whole, int(min(d.Size, 2*maxChunkBytes)))
	for left := d.Size; left > 0 && storeCtx.Err() == nil; {
		window, err := in.Peek(int(min(left, maxChunkBytes)))
		if err != nil {
			return nil, errors.Join(err, storing.Wait())
		}
		data, file := bytes.Clone(window[:cut(window)]), &repb.OutputFile{}
		_, _ = in.Discard(len(data)) // It has been peeked at.
		chunks.OutputFiles, left = append(chunks.OutputFiles, file), left-int64(len(data))
		storing.Go(func() error {
			chunk := cas.NewBlob(data)
			file.Digest = chunk.Digest.Proto()
			return blobs.Put(storeCtx, chunk)
		})
	}
	if err := cmp.Or(storing.Wait(), ctx.Err()); err != nil {
		return nil, err
	}
	return chunks, splits.Put(ctx, d, chunks)
}

func (s *blobService) SpliceBlob(ctx context.Context, req *repb.SpliceBlobRequest) (*repb.SpliceBlobResponse, error) {
	caller, err := authorize(ctx, cas.RightUpload, req.DigestFunction)
	if err != nil {
		return nil, err
	}
	if err := s.splice(ctx, caller.Org, req); err != nil {
		return nil, plainStatus(err).Err()
	}
	return &repb.SpliceBlobResponse{BlobDigest: req.BlobDigest}, nil
}

func (s *blobService) splice(ctx context.Context, org string, req *repb.SpliceBlobRequest) error {
	d, err := cas.FromProto(req.BlobDigest)
	if err != nil {
		return err
	}
	chunks, err := parseDigests(req.ChunkDigests)
	if err != nil {
		return err
	}
	left := d.Size
	for _, chunk := range chunks {
		if left -= chunk.Size; left < 0 {
			break
		}
	}
	if left != 0 {
		return fmt.Errorf("%w: the sizes of the chunks do not add up to that of blob %s", cas.ErrInvalid, d)
	}
	release, err := s.storage.Hold(ctx, org, cas.Holding{Blobs: chunks})
	if err != nil {
		return err
	}
	defer release()
	blobs := s.storage.Blobs(org)
	joined := &joinedBlobs{ctx: ctx, blobs: blobs, rest: chunks}
	defer joined.close()
	return blobs.Write(ctx, d, joined)
}

// joinedBlobs reads blobs one after another, with one open at a time.
type joinedBlobs struct {
	ctx     context.Context
	blobs   cas.Blobs
	rest    []cas.Digest
	current io.ReadCloser
}

func (j *joinedBlobs) Read(p []byte) (n int, err error) {
	for n == 0 && err == nil {
		if j.current == nil {
			if len(j.rest) == 0 {
				return 0, io.EOF
			}
			if j.current, err = j.blobs.Open(j.ctx, j.rest[0], 0); err != nil {
				return 0, err
			}
			j.rest = j.rest[1:]
		}
		if n, err = j.current.Read(p); errors.Is(err, io.EOF) {
			j.close()
			err = nil
		}
	}
	return n, err
}

func (j *joinedBlobs) close() {
	if j.current != nil {
		j.current.Close()
		j.current = nil
	}
}
