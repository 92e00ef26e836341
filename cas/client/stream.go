package client

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"hash"
	"io"

	bspb "google.golang.org/genproto/googleapis/bytestream"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/ciresk/ciresk/cas"
	"github.com/ciresk/ciresk/cas/wire"
)

// Open resumes after a broken connection. From offset 0, it holds back the last
// bytes of a blob that does not match its digest, and reports the blob missing.
func (b blobs) Open(ctx context.Context, d cas.Digest, offset int64) (io.ReadCloser, error) {
	if offset < 0 || offset > d.Size {
		return nil, fmt.Errorf("%w: offset %d is outside blob %s", cas.ErrInvalid, offset, d)
	}
	if offset == d.Size {
		missing, err := b.Missing(ctx, []cas.Digest{d})
		if err != nil {
			return nil, err
		} else if len(missing) > 0 {
			return nil, &cas.MissingError{Digests: missing}
		}
		return io.NopCloser(bytes.NewReader(nil)), nil
	}
	r := &download{ctx: ctx, client: b.Client, digest: d, received: offset}
	if offset == 0 {
		r.hash = sha256.New()
	}
	if err := r.fill(); err != nil {
		r.Close()
		return nil, err
	}
	return r, nil
}

type download struct {
	ctx      context.Context
	client   *Client
	digest   cas.Digest
	hash     hash.Hash
	stream   bspb.ByteStream_ReadClient
	watchdog watchdog
	received int64
	rest     []byte
	err      error
}

func (r *download) Read(p []byte) (int, error) {
	for len(r.rest) == 0 && r.err == nil {
		r.err = r.fill()
	}
	if r.err != nil {
		return 0, r.err
	}
	n := copy(p, r.rest)
	r.rest = r.rest[n:]
	return n, nil
}

func (r *download) fill() error {
	if r.received == r.digest.Size {
		return io.EOF
	}
	missing := &cas.MissingError{Digests: []cas.Digest{r.digest}}
	if err := retry(r.ctx, r.receive); errors.Is(err, cas.ErrNotFound) || errors.Is(err, io.EOF) {
		return missing
	} else if err != nil {
		return fmt.Errorf("read blob %s: %w", r.digest, err)
	}
	if r.received += int64(len(r.rest)); r.received > r.digest.Size {
		return missing
	}
	if r.hash != nil {
		if r.hash.Write(r.rest); r.received == r.digest.Size && !bytes.Equal(r.hash.Sum(nil), r.digest.Hash[:]) {
			return missing
		}
	}
	return nil
}

func (r *download) receive() error {
	if r.stream == nil {
		r.watchdog = newWatchdog(r.ctx)
	}
	err := r.watchdog.await(func() (err error) {
		if r.stream == nil {
			name := wire.Resource{Digest: r.digest}.Name(r.client.instance)
			if r.stream, err = r.client.streams.Read(r.watchdog.ctx, &bspb.ReadRequest{ResourceName: name, ReadOffset: r.received}); err != nil {
				return err
			}
		}
		reply, err := r.stream.Recv()
		r.rest = reply.GetData()
		return err
	})
	if err != nil {
		r.Close()
	}
	return err
}

func (r *download) Close() error {
	r.watchdog.cancel(nil)
	r.stream = nil
	return nil
}

func newUUID() string {
	var b [16]byte
	rand.Read(b[:])
	b[6], b[8] = b[6]&0x0f|0x40, b[8]&0x3f|0x80
	return fmt.Sprintf("%x-%x-%x-%x-%x", b[:4], b[4:6], b[6:8], b[8:10], b[10:])
}

// stream uploads one blob by ByteStream, from where the server says that it left off.
func (b blobs) stream(ctx context.Context, d cas.Digest, r io.Reader) error {
	capabilities, err := b.Capabilities(ctx)
	if err != nil {
		return err
	}
	if limit := capabilities.GetCacheCapabilities().GetMaxCasBlobSizeBytes(); limit > 0 && d.Size > limit {
		return fmt.Errorf("%w: blob %s is over the server's limit of %d bytes", cas.ErrInvalid, d, limit)
	}
	u := &upload{client: b.Client, name: wire.Resource{Digest: d, Upload: newUUID()}.Name(b.instance), size: d.Size, from: r}
	var failure error
	err = retry(ctx, func() error {
		if u.offset > 0 {
			if done, err := u.rewind(ctx); errors.Is(err, errors.ErrUnsupported) {
				return nil // The failure of the last attempt stands.
			} else if err != nil || done {
				failure = err
				return err
			}
		}
		failure = u.send(ctx)
		return failure
	})
	if err = cmp.Or(err, translate(failure)); err != nil {
		return fmt.Errorf("upload blob %s: %w", d, err)
	}
	return nil
}

type upload struct {
	client       *Client
	name         string
	from         io.Reader
	size, offset int64 // offset is how much of from has been read
}

func (u *upload) rewind(ctx context.Context) (done bool, err error) {
	reply, err := once(ctx, u.client.streams.QueryWriteStatus, &bspb.QueryWriteStatusRequest{ResourceName: u.name})
	if transient(err) || reply.GetComplete() {
		return err == nil, err
	}
	// A server that keeps no partial uploads may answer with an error, which means 0.
	to := min(max(reply.GetCommittedSize(), 0), u.offset)
	seeker, ok := u.from.(io.Seeker)
	if !ok {
		return false, errors.ErrUnsupported
	}
	if _, err := seeker.Seek(to-u.offset, io.SeekCurrent); err != nil {
		return false, err
	}
	u.offset = to
	return false, nil
}

func (u *upload) send(ctx context.Context) error {
	w := newWatchdog(ctx)
	defer w.cancel(nil)
	stream, err := u.client.streams.Write(w.ctx)
	if err != nil {
		return err
	}
	buf := wire.Pool.Get(wire.ChunkBytes)
	defer wire.Pool.Put(buf)
	for name, last := u.name, false; !last; name = "" {
		req := &bspb.WriteRequest{ResourceName: name, WriteOffset: u.offset, Data: (*buf)[:min(wire.ChunkBytes, u.size-u.offset)]}
		if last, err = u.read(req.Data); err != nil {
			return err
		}
		req.FinishWrite = last
		// EOF means that the server has answered: it has the blob already, or has failed.
		if err := w.await(func() error { return stream.Send(req) }); errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return err
		}
	}
	return w.await(func() error {
		reply, err := stream.CloseAndRecv()
		if err == nil && reply.CommittedSize != u.size {
			return status.Errorf(codes.Aborted, "the server took %d of %d bytes", reply.CommittedSize, u.size)
		}
		return err
	})
}

// read fills chunk from the source, which must end exactly at the blob's size.
func (u *upload) read(chunk []byte) (last bool, err error) {
	n, err := io.ReadFull(u.from, chunk)
	u.offset += int64(n)
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return false, fmt.Errorf("%w: fewer bytes than the digest states", cas.ErrInvalid)
	}
	if err != nil || u.offset < u.size {
		return false, err
	}
	if n, _ := io.ReadFull(u.from, make([]byte, 1)); n > 0 {
		return false, fmt.Errorf("%w: more bytes than the digest states", cas.ErrInvalid)
	}
	return true, nil
}
