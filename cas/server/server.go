// Package server serves a [cas.Storage] as the Capabilities, CAS, ByteStream
// and ActionCache services of the Remote Execution API.
//
// Invariants: the caller in the context, never the instance name, decides the
// organization and the rights; a refused write is refused openly; nothing is
// decompressed beyond the size that its digest declares.
package server

import (
	"context"
	"runtime"
	"time"

	repb "github.com/bazelbuild/remote-apis/build/bazel/remote/execution/v2"
	"github.com/bazelbuild/remote-apis/build/bazel/semver"
	bspb "google.golang.org/genproto/googleapis/bytestream"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/experimental"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/status"

	"github.com/ciresk/ciresk/cas"
	"github.com/ciresk/ciresk/cas/wire"
)

const (
	// MinPriority and MaxPriority bound the priority of an execution. Lower runs first.
	MinPriority, MaxPriority = -1000, 1000
	// MaxRequestBytes bounds one gRPC message from a client.
	MaxRequestBytes = 16 << 20

	// maxBatchBytes is advertised. It counts only blob bytes, so it leaves room for the digests.
	maxBatchBytes = 2 << 20
	// maxReplyBytes is just under what gRPC clients accept by default.
	maxReplyBytes = 4<<20 - 4<<10
)

// Options configure the services.
type Options struct {
	// CacheOnly says that no Execution service is registered beside these.
	CacheOnly bool
}

// Register adds the services to s, which must have been made with [GRPCOptions].
// Call stop after s has stopped: it abandons the uploads that wait to be resumed.
func Register(s *grpc.Server, storage cas.Storage, opts Options) (stop func()) {
	streams := &byteStream{storage: storage, uploads: newUploads()}
	repb.RegisterCapabilitiesServer(s, capabilities{opts: opts})
	s.RegisterService(withLoans(repb.ContentAddressableStorage_ServiceDesc), &blobService{storage: storage})
	repb.RegisterActionCacheServer(s, &actionCache{storage: storage})
	bspb.RegisterByteStreamServer(s, streams)
	return streams.uploads.close
}

// GRPCOptions returns the codec and the transport settings that the services need.
func GRPCOptions() []grpc.ServerOption {
	return []grpc.ServerOption{
		grpc.ForceServerCodecV2(wire.Codec{}),
		experimental.BufferPool(wire.Pool),
		grpc.MaxRecvMsgSize(MaxRequestBytes),
		grpc.MaxConcurrentStreams(4096),
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: 5 * time.Second, PermitWithoutStream: true}),
		grpc.KeepaliveParams(keepalive.ServerParameters{Time: time.Minute, Timeout: time.Minute}),
		// Fixed windows spare each small call the pings that size a dynamic one.
		grpc.StaticStreamWindowSize(4 << 20),
		grpc.StaticConnWindowSize(16 << 20),
		grpc.ReadBufferSize(256 << 10),
		grpc.WriteBufferSize(256 << 10),
		// Standing workers keep their grown stacks from one call to the next.
		grpc.NumStreamWorkers(uint32(max(32, 4*runtime.GOMAXPROCS(0)))),
	}
}

// authorize returns the caller if it holds right.
func authorize(ctx context.Context, right cas.Right, function repb.DigestFunction_Value) (cas.Caller, error) {
	c := cas.CallerFrom(ctx)
	if c.Org == "" || !c.Can(right) {
		what := "read blobs and results"
		switch right {
		case cas.RightUpload:
			what = "upload blobs"
		case cas.RightWriteResults:
			what = "write action results (in Bazel, pass --noremote_upload_local_results)"
		}
		return c, status.Errorf(codes.PermissionDenied, "this key may not %s; `ciresk key create --scopes` makes one that may", what)
	}
	if function != repb.DigestFunction_UNKNOWN && function != repb.DigestFunction_SHA256 {
		return c, status.Errorf(codes.InvalidArgument, "digest function %s is not supported; use SHA256", function)
	}
	return c, nil
}

type capabilities struct {
	repb.UnimplementedCapabilitiesServer
	opts Options
}

func (c capabilities) GetCapabilities(ctx context.Context, _ *repb.GetCapabilitiesRequest) (*repb.ServerCapabilities, error) {
	caller := cas.CallerFrom(ctx)
	if caller.Rights == 0 {
		return nil, status.Error(codes.PermissionDenied, "this key may not use the Remote Execution API; `ciresk key create` makes one that may")
	}
	sha256 := []repb.DigestFunction_Value{repb.DigestFunction_SHA256}
	zstd := []repb.Compressor_Value{repb.Compressor_ZSTD}
	priorities := &repb.PriorityCapabilities{Priorities: []*repb.PriorityCapabilities_PriorityRange{{MinPriority: MinPriority, MaxPriority: MaxPriority}}}
	return &repb.ServerCapabilities{
		LowApiVersion:  &semver.SemVer{Major: 2},
		HighApiVersion: &semver.SemVer{Major: 2, Minor: 11},
		CacheCapabilities: &repb.CacheCapabilities{
			DigestFunctions:                 sha256,
			ActionCacheUpdateCapabilities:   &repb.ActionCacheUpdateCapabilities{UpdateEnabled: caller.Can(cas.RightWriteResults)},
			CachePriorityCapabilities:       priorities,
			MaxBatchTotalSizeBytes:          maxBatchBytes,
			SymlinkAbsolutePathStrategy:     repb.SymlinkAbsolutePathStrategy_ALLOWED,
			SupportedCompressors:            zstd,
			SupportedBatchUpdateCompressors: zstd,
			SplitBlobSupport:                true,
			SpliceBlobSupport:               true,
			FastCdc_2020Params:              &repb.FastCdc2020Params{AvgChunkSizeBytes: averageChunkBytes},
		},
		ExecutionCapabilities: &repb.ExecutionCapabilities{
			ExecEnabled:                   !c.opts.CacheOnly && caller.Can(cas.RightExecute),
			DigestFunction:                repb.DigestFunction_SHA256,
			DigestFunctions:               sha256,
			ExecutionPriorityCapabilities: priorities,
		},
	}, nil
}
