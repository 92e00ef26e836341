package rig

import (
	"context"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/ciresk/ciresk/cas"
)

// Callers authenticates gRPC requests by token, which is also the caller's name.
type Callers map[string]cas.Caller

// As sends token with the requests made under ctx.
func As(ctx context.Context, token string) context.Context {
	return metadata.AppendToOutgoingContext(ctx, "authorization", "Bearer "+token)
}

func (c Callers) authenticate(ctx context.Context) (context.Context, error) {
	token := strings.TrimPrefix(strings.Join(metadata.ValueFromIncomingContext(ctx, "authorization"), ""), "Bearer ")
	caller, ok := c[token]
	if !ok {
		return nil, status.Error(codes.Unauthenticated, "unknown token")
	}
	caller.Name = token
	return cas.WithCaller(ctx, caller), nil
}

// Unary is a server interceptor.
func (c Callers) Unary(ctx context.Context, req any, _ *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
	ctx, err := c.authenticate(ctx)
	if err != nil {
		return nil, err
	}
	return handler(ctx, req)
}

// Stream is a server interceptor.
func (c Callers) Stream(srv any, stream grpc.ServerStream, _ *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
	ctx, err := c.authenticate(stream.Context())
	if err != nil {
		return err
	}
	return handler(srv, calledStream{stream, ctx})
}

type calledStream struct {
	grpc.ServerStream
	ctx context.Context
}

func (s calledStream) Context() context.Context { return s.ctx }
