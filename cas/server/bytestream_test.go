package server_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"slices"
	"testing"

	repb "github.com/bazelbuild/remote-apis/build/bazel/remote/execution/v2"
	"github.com/klauspost/compress/zstd"
	bspb "google.golang.org/genproto/googleapis/bytestream"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/ciresk/ciresk/cas"
	"github.com/ciresk/ciresk/cas/internal/castest"
)

func uploadName(b cas.Blob) string {
	return "a/b/uploads/id/blobs/" + b.Digest.String() + "/some/metadata"
}
func zstdName(b cas.Blob) string { return "uploads/id/compressed-blobs/zstd/" + b.Digest.String() }

func deflate(t *testing.T, data []byte) []byte {
	e, err := zstd.NewWriter(nil, zstd.WithEncoderConcurrency(1), zstd.WithEncoderLevel(zstd.SpeedFastest))
	must(t, err)
	return e.EncodeAll(data, nil)
}

func inflate(t *testing.T, data []byte) []byte {
	d, err := zstd.NewReader(nil, zstd.WithDecoderConcurrency(1))
	must(t, err)
	data, err = d.DecodeAll(data, nil)
	must(t, err)
	return data
}

func receiveAll[T any](receive func() (T, error)) (all []T, err error) {
	for {
		m, err := receive()
		if errors.Is(err, io.EOF) {
			return all, nil
		} else if err != nil {
			return all, err
		}
		all = append(all, m)
	}
}

func (p *peer) read(req *bspb.ReadRequest) (data []byte, err error) {
	stream, err := p.Read(p.ctx, req)
	if err != nil {
		return nil, err
	}
	replies, err := receiveAll(stream.Recv)
	for _, r := range replies {
		data = append(data, r.Data...)
	}
	return data, err
}

// send opens a write and sends data in messages of an awkward size.
func (p *peer) send(ctx context.Context, name string, offset int64, finish bool, data []byte) bspb.ByteStream_WriteClient {
	stream, err := p.Write(ctx)
	must(p.t, err)
	for first := true; first || len(data) > 0; first, name = false, "" {
		n := min(len(data), 70_001)
		if stream.Send(&bspb.WriteRequest{ResourceName: name, WriteOffset: offset, Data: data[:n], FinishWrite: finish && n == len(data)}) != nil {
			break
		}
		offset, data = offset+int64(n), data[n:]
	}
	return stream
}

func (p *peer) write(name string, offset int64, finish bool, data []byte) (int64, error) {
	reply, err := p.send(p.ctx, name, offset, finish, data).CloseAndRecv()
	return reply.GetCommittedSize(), err
}

func (p *peer) wantWrite(name string, offset int64, finish bool, data []byte, committed int) {
	p.t.Helper()
	if got, err := p.write(name, offset, finish, data); err != nil || got != int64(committed) {
		p.t.Fatalf("write from %d: committed %d, want %d: %v", offset, got, committed, err)
	}
}

func (p *peer) wantStatus(name string, committed int, complete bool) {
	p.t.Helper()
	if got, err := p.QueryWriteStatus(p.ctx, &bspb.QueryWriteStatusRequest{ResourceName: name}); err != nil || got.CommittedSize != int64(committed) || got.Complete != complete {
		p.t.Fatalf("QueryWriteStatus: got %v, %v; want %d, %t", got, err, committed, complete)
	}
}

func TestAWrongWriteStoresNothing(t *testing.T) {
	p := start(t)
	for _, size := range []int{100, 700_000} {
		b := blob(1, size)
		for what, data := range map[string][]byte{"other": blob(2, size).Data, "short": b.Data[1:], "long": append(b.Data[:size:size], 0)} {
			wantCode(t, what, errorOf(p.write(uploadName(b), 0, true, data)), codes.InvalidArgument)
			wantCode(t, what+" compressed", errorOf(p.write(zstdName(b), 0, true, deflate(t, data))), codes.InvalidArgument)
		}
		wantCode(t, "not zstd", errorOf(p.write(zstdName(b), 0, true, b.Data)), codes.InvalidArgument)
		wantCode(t, "a gap", errorOf(p.write(uploadName(b), 1, true, b.Data[1:])), codes.InvalidArgument)
		wantCode(t, "a download's name", errorOf(p.write("blobs/"+b.Digest.String(), 0, true, b.Data)), codes.InvalidArgument)

		stream := p.send(p.ctx, uploadName(b), 0, false, b.Data[:50])
		must(t, stream.Send(&bspb.WriteRequest{WriteOffset: 49, Data: b.Data[50:], FinishWrite: true}))
		wantCode(t, "a wrong later offset", errorOf(stream.CloseAndRecv()), codes.InvalidArgument)
		p.wantStatus(uploadName(b), 0, false)
	}
	if stats := p.Store.Stats(); stats.Blobs != 0 || stats.Bytes != 0 {
		t.Errorf("left behind: %+v", stats)
	}
}

func TestWritingAStoredBlobIsAnsweredAtOnce(t *testing.T) {
	p, b := start(t), blob(1, 1000)
	p.put(b)
	for name, want := range map[string]int64{uploadName(b): 1000, zstdName(b): -1} {
		var reply bspb.WriteResponse
		if err := p.send(p.ctx, name, 0, false, b.Data[:1]).RecvMsg(&reply); err != nil || reply.CommittedSize != want {
			t.Errorf("%s: got %d, %v", name, reply.CommittedSize, err)
		}
		p.wantStatus(name, 1000, true)
	}
}

func TestCompressedFramesMayBeCutAnywhere(t *testing.T) {
	p, b := start(t), cas.NewBlob(slices.Concat(blob(1, 300_000).Data, make([]byte, 400_000), blob(2, 100_000).Data))
	frames := slices.Concat(deflate(t, b.Data[:1]), deflate(t, b.Data[1:500_000]), deflate(t, b.Data[500_000:]))
	p.wantWrite(zstdName(b), 0, true, frames, len(frames))
	castest.WantBlobs(t, p.blobs, b)
}

func TestAnUploadResumesWhereTheServerSays(t *testing.T) {
	p, b, packed := start(t), blob(1, 900_000), blob(2, 900_000)
	p.wantStatus(uploadName(b), 0, false)
	p.wantWrite(uploadName(b), 0, false, b.Data[:300_000], 300_000)
	p.wantStatus(uploadName(b), 300_000, false)
	stranger := castest.Owner
	stranger.Name = "stranger"
	p.as(stranger).wantStatus(uploadName(b), 0, false)
	castest.WantMissing(t, p.blobs, b)
	p.wantWrite(uploadName(b), 200_000, false, b.Data[200_000:400_000], 400_000)
	p.wantWrite(uploadName(b), 400_000, true, b.Data[400_000:], 900_000)

	// The first offset counts uncompressed bytes, and later ones add compressed bytes to it.
	p.wantWrite(zstdName(packed), 0, false, deflate(t, packed.Data[:300_000]), 300_000)
	rest := deflate(t, packed.Data[300_000:])
	p.wantWrite(zstdName(packed), 300_000, true, rest, 300_000+len(rest))
	castest.WantBlobs(t, p.blobs, b, packed)
}

func TestAnUploadResumesWhetherOrNotItsBreakWasNoticed(t *testing.T) {
	p := start(t)
	for seed, noticed := range []bool{true, false} {
		b := blob(seed, 900_000)
		ctx, cancel := context.WithCancel(p.ctx)
		defer cancel()
		p.send(ctx, uploadName(b), 0, false, b.Data[:600_000])
		var at int64
		for at == 0 {
			reply, err := p.QueryWriteStatus(p.ctx, &bspb.QueryWriteStatusRequest{ResourceName: uploadName(b)})
			must(t, err)
			at = reply.CommittedSize
		}
		if noticed {
			cancel()
		}
		p.wantWrite(uploadName(b), at, true, b.Data[at:], 900_000)
		castest.WantBlobs(t, p.blobs, b)
	}
}

func TestCompressionBombsAreRefused(t *testing.T) {
	p, small := start(t), blob(1, 100)
	gigabytes := bytes.Repeat(deflate(t, make([]byte, 16<<20)), 1000)
	hugeWindow := []byte{0x28, 0xb5, 0x2f, 0xfd, 0, 20 << 3, 1, 0, 0}
	huge := cas.Blob{Digest: cas.Digest{Size: 1 << 50}}
	for _, bomb := range [][]byte{gigabytes, hugeWindow} {
		wantCode(t, "a stream", errorOf(p.write(zstdName(small), 0, true, bomb)), codes.InvalidArgument)
		for _, d := range protos(small, huge) {
			reply, err := p.BatchUpdateBlobs(p.ctx, &repb.BatchUpdateBlobsRequest{Requests: []*repb.BatchUpdateBlobsRequest_Request{
				{Digest: d, Data: bomb, Compressor: repb.Compressor_ZSTD}}})
			must(t, err)
			wantCode(t, "a batch", status.ErrorProto(reply.Responses[0].Status), codes.InvalidArgument)
		}
	}
	wantCode(t, "a bomb that declares its size", errorOf(p.write(zstdName(huge), 0, true, gigabytes)), codes.ResourceExhausted)
}

func TestABlobOverTheStoresLimitIsResourceExhausted(t *testing.T) {
	p, kept, b := startWithLimit(t, 1<<20), blob(1, 10), blob(2, 2<<20)
	p.put(kept)
	wantCode(t, "Write", errorOf(p.write(uploadName(b), 0, true, b.Data)), codes.ResourceExhausted)
	castest.WantBlobs(t, p.blobs, kept)
}

func TestReadsHonourOffsetAndLimit(t *testing.T) {
	p, b := start(t), blob(1, 900_000)
	p.put(b)
	plain, packed := "an/instance/blobs/"+b.Digest.String(), "compressed-blobs/zstd/"+b.Digest.String()
	for _, span := range [][3]int64{{0, 0, 900_000}, {300_001, 0, 900_000}, {5, 600_000, 600_005}, {899_999, 10, 900_000}, {900_000, 0, 900_000}} {
		if got, err := p.read(&bspb.ReadRequest{ResourceName: plain, ReadOffset: span[0], ReadLimit: span[1]}); err != nil || !bytes.Equal(got, b.Data[span[0]:span[2]]) {
			t.Errorf("%v: got %d bytes, %v", span, len(got), err)
		}
		if got, err := p.read(&bspb.ReadRequest{ResourceName: packed, ReadOffset: span[0]}); err != nil || !bytes.Equal(inflate(t, got), b.Data[span[0]:]) {
			t.Errorf("compressed from %d: %v", span[0], err)
		}
	}
	wantCode(t, "a compressed limit", errorOf(p.read(&bspb.ReadRequest{ResourceName: packed, ReadLimit: 1})), codes.InvalidArgument)
	wantCode(t, "past the end", errorOf(p.read(&bspb.ReadRequest{ResourceName: plain, ReadOffset: 900_001})), codes.OutOfRange)
	other := p.as(cas.Caller{Org: "other", Rights: cas.RightRead})
	wantCode(t, "another organization", errorOf(other.read(&bspb.ReadRequest{ResourceName: plain})), codes.NotFound)
}
