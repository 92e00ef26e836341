package remote

import (
	"context"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/ciresk/ciresk/cas"
)

// leaseHeader names the lease that a worker's blob request is made under.
const leaseHeader = "ciresk-lease"

// Unary gives a worker's requests the blob rights of the lease that they name.
func (h *Hub) Unary(ctx context.Context, req any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
	ctx, done, err := h.underLease(ctx, info.FullMethod)
	if err != nil {
		return nil, err
	}
	defer done()
	return handler(ctx, req)
}

// Stream is [Hub.Unary] for streams.
func (h *Hub) Stream(srv any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
	ctx, done, err := h.underLease(stream.Context(), info.FullMethod)
	if err != nil {
		return err
	}
	defer done()
	return handler(srv, leasedStream{stream, ctx})
}

type leasedStream struct {
	grpc.ServerStream
	ctx context.Context
}

func (s leasedStream) Context() context.Context { return s.ctx }

// underLease returns a context that ends with the lease, or ctx itself if the request names none.
func (h *Hub) underLease(ctx context.Context, method string) (_ context.Context, done func(), _ error) {
	ids := metadata.ValueFromIncomingContext(ctx, leaseHeader)
	if len(ids) == 0 {
		return ctx, func() {}, nil
	}
	caller, held := cas.CallerFrom(ctx), h.find(ids[0])
	if held == nil || !caller.Can(cas.RightWork) || caller.Name != held.session.caller.Name || caller.Org != held.session.caller.Org {
		return nil, nil, status.Error(codes.PermissionDenied, "this worker holds no such lease, or it has ended")
	}
	switch service, _, _ := strings.Cut(strings.TrimPrefix(method, "/"), "/"); service {
	case "google.bytestream.ByteStream",
		"build.bazel.remote.execution.v2.ContentAddressableStorage",
		"build.bazel.remote.execution.v2.Capabilities":
	default:
		return nil, nil, status.Errorf(codes.PermissionDenied, "a lease gives access to blobs only, not to %s", method)
	}
	ctx, cancel := context.WithCancel(cas.WithCaller(ctx, cas.Caller{Org: held.org, Name: caller.Name, Rights: cas.RightRead | cas.RightUpload}))
	unhook := context.AfterFunc(held.ctx, cancel)
	return ctx, func() { unhook(); cancel() }, nil
}
