package server_test

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"testing"
	"time"

	repb "github.com/bazelbuild/remote-apis/build/bazel/remote/execution/v2"
	"go.uber.org/goleak"
	"golang.org/x/net/http2"
	bspb "google.golang.org/genproto/googleapis/bytestream"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/ciresk/ciresk/cas"
	"github.com/ciresk/ciresk/cas/internal/castest"
	"github.com/ciresk/ciresk/cas/server"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var must, blob = castest.Must, castest.Blob

// A peer calls a server through the generated stubs, with gRPC's default codec and limits.
type peer struct {
	*castest.Server
	repb.ContentAddressableStorageClient
	repb.ActionCacheClient
	repb.CapabilitiesClient
	bspb.ByteStreamClient
	t     *testing.T
	ctx   context.Context
	blobs cas.Blobs
}

func start(t *testing.T) *peer { return startWithLimit(t, 0) }

func startWithLimit(t *testing.T, maxBytes int64) *peer {
	t.Parallel()
	s := castest.Start(t, maxBytes)
	conn, err := grpc.NewClient("passthrough:///"+s.Address, grpc.WithTransportCredentials(insecure.NewCredentials()))
	must(t, err)
	t.Cleanup(func() { conn.Close() })
	return peerOn(t, s, conn)
}

func peerOn(t *testing.T, s *castest.Server, conn *grpc.ClientConn) *peer {
	return &peer{s, repb.NewContentAddressableStorageClient(conn), repb.NewActionCacheClient(conn), repb.NewCapabilitiesClient(conn),
		bspb.NewByteStreamClient(conn), t, t.Context(), s.Store.Blobs(castest.Owner.Org)}
}

func (p *peer) as(caller cas.Caller) *peer { return peerOn(p.t, p.Server, p.Dial(caller).Conn()) }

func (p *peer) put(blobs ...cas.Blob) { must(p.t, p.blobs.Put(p.ctx, blobs...)) }

func (p *peer) putMessage(m proto.Message) cas.Blob {
	b, err := cas.Marshal(m)
	must(p.t, err)
	p.put(b)
	return b
}

func wantCode(t *testing.T, what string, err error, want codes.Code) {
	t.Helper()
	if status.Code(err) != want {
		t.Errorf("%s: got %v, want %s", what, err, want)
	}
}

func errorOf[T any](_ T, err error) error { return err }

func protos(blobs ...cas.Blob) (list []*repb.Digest) {
	for _, b := range blobs {
		list = append(list, b.Digest.Proto())
	}
	return list
}

func TestCapabilitiesSuitEveryBazelAndTheCallersRights(t *testing.T) {
	p := start(t)
	c, err := p.GetCapabilities(p.ctx, &repb.GetCapabilitiesRequest{})
	must(t, err)
	cache, exec := c.CacheCapabilities, c.ExecutionCapabilities
	for what, ok := range map[string]bool{
		"versions 2.0 to 2.11": c.LowApiVersion.Major == 2 && c.LowApiVersion.Minor == 0 && c.HighApiVersion.Major == 2 && c.HighApiVersion.Minor == 11,
		"both digest fields":   exec.DigestFunction == repb.DigestFunction_SHA256 && len(exec.DigestFunctions) == 1 && len(cache.DigestFunctions) == 1,
		"a priority range":     exec.ExecutionPriorityCapabilities.Priorities[0].MinPriority < 0 && len(cache.CachePriorityCapabilities.Priorities) == 1,
		"a modest batch":       cache.MaxBatchTotalSizeBytes > 0 && cache.MaxBatchTotalSizeBytes <= 3<<20,
		"the owner's rights":   exec.ExecEnabled && cache.ActionCacheUpdateCapabilities.UpdateEnabled,
	} {
		if !ok {
			t.Errorf("want %s in %v", what, c)
		}
	}
	c, err = p.as(cas.Caller{Org: "acme", Rights: cas.RightRead}).GetCapabilities(p.ctx, &repb.GetCapabilitiesRequest{})
	if err != nil || c.ExecutionCapabilities.ExecEnabled || c.CacheCapabilities.ActionCacheUpdateCapabilities.UpdateEnabled {
		t.Errorf("for a reader: %v, %v", c, err)
	}
}

func TestEachCallNeedsItsOwnRight(t *testing.T) {
	owner, b := start(t), blob(1, 10)
	owner.put(b)
	d := b.Digest.Proto()
	calls := func(p *peer) map[cas.Right][]error {
		_, tree := p.getTree(&repb.GetTreeRequest{RootDigest: cas.Empty.Proto()})
		return map[cas.Right][]error{
			cas.RightRead: {
				errorOf(p.BatchReadBlobs(p.ctx, &repb.BatchReadBlobsRequest{Digests: protos(b)})),
				errorOf(p.read(&bspb.ReadRequest{ResourceName: "blobs/" + b.Digest.String()})),
				errorOf(p.GetActionResult(p.ctx, &repb.GetActionResultRequest{ActionDigest: d})),
				errorOf(p.SplitBlob(p.ctx, &repb.SplitBlobRequest{BlobDigest: d})), tree,
			},
			cas.RightUpload: {
				errorOf(p.BatchUpdateBlobs(p.ctx, &repb.BatchUpdateBlobsRequest{})),
				errorOf(p.write(uploadName(b), 0, true, b.Data)),
				errorOf(p.QueryWriteStatus(p.ctx, &bspb.QueryWriteStatusRequest{ResourceName: uploadName(b)})),
				errorOf(p.SpliceBlob(p.ctx, &repb.SpliceBlobRequest{BlobDigest: d, ChunkDigests: protos(b)})),
			},
			cas.RightWriteResults: {errorOf(p.UpdateActionResult(p.ctx, &repb.UpdateActionResultRequest{ActionDigest: d, ActionResult: &repb.ActionResult{}}))},
		}
	}
	for _, caller := range []cas.Caller{
		{Org: "acme", Rights: cas.RightRead}, {Org: "acme", Rights: cas.RightUpload}, {Org: "acme", Rights: cas.RightWriteResults},
		{Org: "acme", Rights: cas.RightExecute | cas.RightWork}, {Rights: castest.Owner.Rights},
	} {
		caller.Partitions = []string{"p"}
		for right, errs := range calls(owner.as(caller)) {
			for i, err := range errs {
				if denied := status.Code(err) == codes.PermissionDenied; denied == (caller.Can(right) && caller.Org != "") {
					t.Errorf("%+v, call %d of right %d: %v", caller, i, right, err)
				}
			}
		}
	}
}

func TestPingsWithNoStreamOpenAreTolerated(t *testing.T) {
	if os.Getenv("CIRESK_TEST_LONG") == "" {
		t.Skip("takes 20 seconds; set CIRESK_TEST_LONG")
	}
	conn, err := net.Dial("tcp", start(t).Address)
	must(t, err)
	defer conn.Close()
	must(t, errorOf(io.WriteString(conn, http2.ClientPreface)))
	frames := http2.NewFramer(conn, conn)
	must(t, frames.WriteSettings())
	// Under gRPC's default policy the fourth of these ends the connection.
	pace := time.NewTicker(5100 * time.Millisecond)
	defer pace.Stop()
	for i := range 5 {
		if i > 0 {
			<-pace.C
		}
		must(t, frames.WritePing(false, [8]byte{}))
		for answered := false; !answered; {
			frame, err := frames.ReadFrame()
			must(t, err)
			if frame.Header().Type == http2.FrameGoAway {
				t.Fatalf("ping %d: %v", i, frame)
			}
			answered = frame.Header().Type == http2.FramePing
		}
	}
}

func TestMissingBlobsBecomeAPreconditionFailureThatFitsTheTrailers(t *testing.T) {
	missing := &cas.MissingError{}
	for i := range 100_000 {
		missing.Digests = append(missing.Digests, cas.Digest{Size: int64(i)})
	}
	s := status.Convert(server.Status(fmt.Errorf("hold: %w", missing)))
	first := s.Details()[0].(*errdetails.PreconditionFailure).Violations[0]
	if s.Code() != codes.FailedPrecondition || len(s.Details()) != 1 || first.Type != "MISSING" ||
		first.Subject != "blobs/"+missing.Digests[0].String() || proto.Size(s.Proto())*4/3 > 7<<10 {
		t.Errorf("got %v, of %d bytes", s, proto.Size(s.Proto()))
	}
}

func TestTheEmptyBlobIsAlwaysThere(t *testing.T) {
	p, empty := start(t), cas.NewBlob(nil)
	found, err := p.FindMissingBlobs(p.ctx, &repb.FindMissingBlobsRequest{BlobDigests: protos(empty)})
	must(t, err)
	batch, err := p.BatchReadBlobs(p.ctx, &repb.BatchReadBlobsRequest{Digests: protos(empty)})
	must(t, err)
	pages, err := p.getTree(&repb.GetTreeRequest{RootDigest: empty.Digest.Proto()})
	must(t, err)
	if len(found.MissingBlobDigests) != 0 || batch.Responses[0].Status.GetCode() != 0 || len(pages[0].Directories) != 1 {
		t.Errorf("got %v, %v and %v", found, batch, pages)
	}
	must(t, errorOf(p.read(&bspb.ReadRequest{ResourceName: "blobs/" + empty.Digest.String()})))
	must(t, errorOf(p.write(uploadName(empty), 0, true, nil)))
	p.record(empty, &repb.ActionResult{StdoutDigest: empty.Digest.Proto(), OutputDirectories: []*repb.OutputDirectory{{TreeDigest: empty.Digest.Proto()}}})
	must(t, errorOf(p.result(empty)))
}

func TestEachBlobOfABatchHasItsOwnStatus(t *testing.T) {
	p, good, packed, bad := start(t), blob(1, 100), cas.NewBlob(bytes.Repeat([]byte("text "), 1000)), blob(2, 100)
	type entry = repb.BatchUpdateBlobsRequest_Request
	reply, err := p.BatchUpdateBlobs(p.ctx, &repb.BatchUpdateBlobsRequest{Requests: []*entry{
		{Digest: bad.Digest.Proto(), Data: good.Data},
		{Digest: good.Digest.Proto(), Data: good.Data},
		{Digest: &repb.Digest{Hash: bad.Digest.Hex(), SizeBytes: 99}, Data: bad.Data},
		{Digest: packed.Digest.Proto(), Data: deflate(t, packed.Data), Compressor: repb.Compressor_ZSTD},
		{Data: bad.Data},
		{Digest: bad.Digest.Proto(), Data: bad.Data, Compressor: repb.Compressor_ZSTD},
		{Digest: bad.Digest.Proto(), Data: bad.Data, Compressor: repb.Compressor_BROTLI},
	}})
	must(t, err)
	for i, r := range reply.Responses {
		want := map[bool]codes.Code{true: codes.OK, false: codes.InvalidArgument}[i == 1 || i == 3]
		wantCode(t, fmt.Sprint("entry ", i), status.ErrorProto(r.Status), want)
	}
	if stored := p.Store.Stats().Blobs; stored != 2 {
		t.Errorf("%d blobs are stored", stored)
	}

	read, err := p.BatchReadBlobs(p.ctx, &repb.BatchReadBlobsRequest{
		Digests: append(protos(good, bad, packed, good), &repb.Digest{Hash: "x"}), AcceptableCompressors: []repb.Compressor_Value{repb.Compressor_ZSTD}})
	must(t, err)
	for i, want := range []codes.Code{codes.OK, codes.NotFound, codes.OK, codes.OK, codes.InvalidArgument} {
		wantCode(t, fmt.Sprint("read ", i), status.ErrorProto(read.Responses[i].Status), want)
	}
	if r := read.Responses; !bytes.Equal(r[0].Data, good.Data) || !bytes.Equal(r[3].Data, good.Data) ||
		r[2].Compressor != repb.Compressor_ZSTD || !bytes.Equal(inflate(t, r[2].Data), packed.Data) {
		t.Error("the wrong bytes were read")
	}
}

func TestRequestsMayBeLargeButRepliesFitTheDefaultLimit(t *testing.T) {
	p, blobs := start(t), []cas.Blob{blob(1, 2<<20), blob(2, 2<<20), blob(3, 2<<20)}
	update := &repb.BatchUpdateBlobsRequest{}
	for _, b := range blobs {
		update.Requests = append(update.Requests, &repb.BatchUpdateBlobsRequest_Request{Digest: b.Digest.Proto(), Data: b.Data})
	}
	must(t, errorOf(p.BatchUpdateBlobs(p.ctx, update)))
	castest.WantBlobs(t, p.blobs, blobs...)
	must(t, errorOf(p.BatchReadBlobs(p.ctx, &repb.BatchReadBlobsRequest{Digests: protos(blobs[0])})))
	wantCode(t, "reading 4 MiB", errorOf(p.BatchReadBlobs(p.ctx, &repb.BatchReadBlobsRequest{Digests: protos(blobs[:2]...)})), codes.InvalidArgument)

	absent := blob(4, 1)
	found, err := p.FindMissingBlobs(p.ctx, &repb.FindMissingBlobsRequest{BlobDigests: append(slices.Repeat(protos(blobs[0]), 100_000), absent.Digest.Proto())})
	if err != nil || len(found.MissingBlobDigests) != 1 || found.MissingBlobDigests[0].Hash != absent.Digest.Hex() {
		t.Errorf("FindMissingBlobs: %v, %v", found, err)
	}
	wantCode(t, "another digest function", errorOf(p.FindMissingBlobs(p.ctx, &repb.FindMissingBlobsRequest{DigestFunction: repb.DigestFunction_BLAKE3})), codes.InvalidArgument)
}

func (p *peer) getTree(req *repb.GetTreeRequest) (pages []*repb.GetTreeResponse, err error) {
	stream, err := p.GetTree(p.ctx, req)
	if err != nil {
		return nil, err
	}
	return receiveAll(stream.Recv)
}

func TestGetTreePagesAndLeavesOutWhatIsMissing(t *testing.T) {
	p := start(t)
	root := &repb.Directory{Directories: []*repb.DirectoryNode{{Name: "absent", Digest: blob(1, 5).Digest.Proto()}}}
	for i := range 8 {
		sub := p.putMessage(&repb.Directory{Symlinks: []*repb.SymlinkNode{{Name: fmt.Sprint(i % 4), Target: "x"}}})
		root.Directories = append(root.Directories, &repb.DirectoryNode{Name: fmt.Sprint("d", i), Digest: sub.Digest.Proto()})
	}
	d := p.putMessage(root).Digest.Proto()

	all, err := p.getTree(&repb.GetTreeRequest{RootDigest: d})
	if err != nil || len(all) != 1 || len(all[0].Directories) != 5 || all[0].NextPageToken != "" {
		t.Fatalf("one page: %v, %v", all, err)
	}
	pages, err := p.getTree(&repb.GetTreeRequest{RootDigest: d, PageSize: 2})
	if err != nil || len(pages) != 3 {
		t.Fatalf("pages of two: %v, %v", pages, err)
	}
	rest, err := p.getTree(&repb.GetTreeRequest{RootDigest: d, PageToken: pages[0].NextPageToken})
	if err != nil || !proto.Equal(rest[0], &repb.GetTreeResponse{Directories: all[0].Directories[2:]}) {
		t.Errorf("from a token: %v, %v", rest, err)
	}
	wantCode(t, "an absent root", errorOf(p.getTree(&repb.GetTreeRequest{RootDigest: blob(1, 5).Digest.Proto()})), codes.NotFound)
	wantCode(t, "a bad token", errorOf(p.getTree(&repb.GetTreeRequest{RootDigest: d, PageToken: "x"})), codes.InvalidArgument)
}

func TestAnEditedBlobSharesChunksAndASpliceIsVerified(t *testing.T) {
	p, before := start(t), blob(1, 5<<20)
	after := cas.NewBlob(append([]byte("a new first line\n"), before.Data...))
	p.put(before, after)
	var chunks [2][]*repb.Digest
	for i, b := range []cas.Blob{before, after} {
		reply, err := p.SplitBlob(p.ctx, &repb.SplitBlobRequest{BlobDigest: b.Digest.Proto()})
		must(t, err)
		chunks[i] = reply.ChunkDigests
	}
	if len(chunks[0]) < 4 || !slices.EqualFunc(chunks[0][1:], chunks[1][1:], func(a, b *repb.Digest) bool { return a.Hash == b.Hash }) {
		t.Fatalf("only the first chunk should differ: %v", chunks)
	}
	tail := blob(2, 10)
	longer := cas.NewBlob(slices.Concat(before.Data, tail.Data))
	splice := func(chunks ...[]*repb.Digest) error {
		return errorOf(p.SpliceBlob(p.ctx, &repb.SpliceBlobRequest{BlobDigest: longer.Digest.Proto(), ChunkDigests: slices.Concat(chunks...)}))
	}
	wantCode(t, "an absent chunk", splice(chunks[0], protos(tail)), codes.NotFound)
	p.put(tail)
	wantCode(t, "too few chunks", splice(chunks[0]), codes.InvalidArgument)
	wantCode(t, "the wrong order", splice(protos(tail), chunks[0]), codes.InvalidArgument)
	castest.WantMissing(t, p.blobs, longer)
	must(t, splice(chunks[0], protos(tail)))
	castest.WantBlobs(t, p.blobs, longer)
	wantCode(t, "splitting an absent blob", errorOf(p.SplitBlob(p.ctx, &repb.SplitBlobRequest{BlobDigest: blob(3, 1).Digest.Proto()})), codes.NotFound)
}
