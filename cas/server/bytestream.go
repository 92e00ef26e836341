package server

import (
	"context"
	"errors"
	"fmt"
	"io"

	repb "github.com/bazelbuild/remote-apis/build/bazel/remote/execution/v2"
	bspb "google.golang.org/genproto/googleapis/bytestream"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/status"

	"github.com/ciresk/ciresk/cas"
	"github.com/ciresk/ciresk/cas/wire"
)

type byteStream struct {
	storage cas.Storage
	uploads *uploads
}

func (s *byteStream) Read(req *bspb.ReadRequest, stream bspb.ByteStream_ReadServer) error {
	return plainStatus(s.read(req, stream)).Err()
}

func (s *byteStream) read(req *bspb.ReadRequest, stream bspb.ByteStream_ReadServer) error {
	ctx := stream.Context()
	caller, err := authorize(ctx, cas.RightRead, repb.DigestFunction_SHA256)
	if err != nil {
		return err
	}
	r, err := wire.ParseResource(req.ResourceName, false)
	switch {
	case err != nil:
		return err
	case req.ReadOffset < 0 || req.ReadOffset > r.Digest.Size:
		return status.Errorf(codes.OutOfRange, "read_offset %d is outside blob %s", req.ReadOffset, r.Digest)
	case req.ReadLimit < 0 || r.Zstd && req.ReadLimit != 0:
		return status.Errorf(codes.InvalidArgument, "read_limit %d: it cannot be negative, and must be 0 on a compressed read", req.ReadLimit)
	}
	blob, err := s.storage.Blobs(caller.Org).Open(ctx, r.Digest, req.ReadOffset)
	if err != nil {
		return err
	}
	defer blob.Close()
	if r.Zstd {
		return compressStream(chunkWriter{stream}, blob)
	}
	left := r.Digest.Size - req.ReadOffset
	if req.ReadLimit > 0 {
		left = min(left, req.ReadLimit)
	}
	for ; left > 0 && err == nil; left -= readBytes {
		err = sendChunks(stream, blob, int(min(left, readBytes)))
	}
	return err
}

// readBytes are taken from the store at once: its disk prefers larger pieces than clients do.
const readBytes = 4 * wire.ChunkBytes

func sendChunks(stream bspb.ByteStream_ReadServer, blob io.Reader, n int) error {
	data := wire.Pool.Get(n)
	whole := mem.NewBuffer(data, wire.Pool)
	defer whole.Free()
	_, err := io.ReadFull(blob, *data)
	for at := 0; at < n && err == nil; at += wire.ChunkBytes {
		err = stream.SendMsg(&wire.Chunk{Data: whole.Slice(at, min(at+wire.ChunkBytes, n))})
	}
	return err
}

type chunkWriter struct{ stream bspb.ByteStream_ReadServer }

func (w chunkWriter) Write(p []byte) (int, error) {
	return len(p), w.stream.Send(&bspb.ReadResponse{Data: p})
}

func (s *byteStream) Write(stream bspb.ByteStream_WriteServer) error {
	in := &incoming{stream: stream}
	defer in.message.Free()
	committed, err := s.write(stream.Context(), in)
	if err != nil {
		return plainStatus(err).Err()
	}
	return stream.SendAndClose(&bspb.WriteResponse{CommittedSize: committed})
}

func (s *byteStream) write(ctx context.Context, in *incoming) (committed int64, err error) {
	caller, err := authorize(ctx, cas.RightUpload, repb.DigestFunction_SHA256)
	if err != nil {
		return 0, err
	}
	if err := in.begin(); err != nil {
		return 0, err
	}
	r, err := wire.ParseResource(in.name, true)
	if err != nil {
		return 0, err
	}
	blobs, start := s.storage.Blobs(caller.Org), in.message.Request.WriteOffset
	name := uploadName{caller.Org, caller.Name, r.Upload, r.Digest}
	if in.finished && start == 0 && !r.Zstd && int64(len(in.data)) == r.Digest.Size {
		s.uploads.abandon(name)
		return r.Digest.Size, blobs.Put(ctx, cas.Blob{Digest: r.Digest, Data: in.data})
	}
	if missing, err := blobs.Missing(ctx, []cas.Digest{r.Digest}); err != nil {
		return 0, err
	} else if len(missing) == 0 {
		s.uploads.abandon(name)
		if r.Zstd {
			return -1, nil
		}
		return r.Digest.Size, nil
	}
	leg, err := s.uploads.attach(name, blobs, start)
	if err != nil {
		return 0, err
	}
	if r.Zstd {
		err = decompress(leg, in, r.Digest.Size-start)
	} else {
		_, err = in.WriteTo(&limitedWriter{to: leg, left: r.Digest.Size - start})
	}
	switch {
	case in.broken != nil:
		leg.suspend()
		return 0, in.broken
	case in.closed && leg.offset < r.Digest.Size:
		leg.suspend()
		return leg.offset, nil
	}
	return in.next, leg.finish(err)
}

func (s *byteStream) QueryWriteStatus(ctx context.Context, req *bspb.QueryWriteStatusRequest) (*bspb.QueryWriteStatusResponse, error) {
	caller, err := authorize(ctx, cas.RightUpload, repb.DigestFunction_SHA256)
	if err != nil {
		return nil, err
	}
	r, err := wire.ParseResource(req.ResourceName, true)
	if err != nil {
		return nil, plainStatus(err).Err()
	}
	missing, err := s.storage.Blobs(caller.Org).Missing(ctx, []cas.Digest{r.Digest})
	if err != nil {
		return nil, plainStatus(err).Err()
	}
	if len(missing) == 0 {
		return &bspb.QueryWriteStatusResponse{CommittedSize: r.Digest.Size, Complete: true}, nil
	}
	return &bspb.QueryWriteStatusResponse{CommittedSize: s.uploads.progress(uploadName{caller.Org, caller.Name, r.Upload, r.Digest})}, nil
}

// incoming reads the data of a Write call, and checks its offsets.
type incoming struct {
	stream  bspb.ByteStream_WriteServer
	message wire.Write
	name    string
	data    []byte
	// next is the write_offset that the next message must have.
	next int64
	// finished follows finish_write. Without it, the client either closed its side or the stream broke.
	finished, closed bool
	broken           error
}

func (in *incoming) begin() error {
	if err := in.stream.RecvMsg(&in.message); errors.Is(err, io.EOF) {
		return fmt.Errorf("%w: the write holds no message", cas.ErrInvalid)
	} else if err != nil {
		return err
	}
	in.name, in.next = in.message.Request.ResourceName, in.message.Request.WriteOffset
	return in.accept()
}

func (in *incoming) accept() error {
	req := &in.message.Request
	if req.WriteOffset != in.next {
		return fmt.Errorf("%w: write_offset is %d and must be %d", cas.ErrInvalid, req.WriteOffset, in.next)
	}
	if req.ResourceName != "" && req.ResourceName != in.name {
		return fmt.Errorf("%w: the resource name changed in mid-write", cas.ErrInvalid)
	}
	in.data, in.next, in.finished = req.Data, in.next+int64(len(req.Data)), req.FinishWrite
	return nil
}

func (in *incoming) fill() error {
	for len(in.data) == 0 {
		if in.finished || in.closed {
			return io.EOF
		}
		if err := in.stream.RecvMsg(&in.message); errors.Is(err, io.EOF) {
			in.closed = true
		} else if err != nil {
			in.broken = err
			return err
		} else if err := in.accept(); err != nil {
			return err
		}
	}
	return nil
}

func (in *incoming) Read(p []byte) (int, error) {
	if err := in.fill(); err != nil {
		return 0, err
	}
	n := copy(p, in.data)
	in.data = in.data[n:]
	return n, nil
}

func (in *incoming) WriteTo(w io.Writer) (total int64, err error) {
	for {
		if err := in.fill(); errors.Is(err, io.EOF) {
			return total, nil
		} else if err != nil {
			return total, err
		}
		n, err := w.Write(in.data)
		if total, in.data = total+int64(n), nil; err != nil {
			return total, err
		}
	}
}
