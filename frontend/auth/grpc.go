package auth

import (
	"context"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/grpc/tap"

	"github.com/ciresk/ciresk/cas"
)

const healthService = "/grpc.health.v1.Health/"

func (s *Store) admitCall(ctx context.Context) (*Pass, error) {
	return s.admitHeader(metadata.ValueFromIncomingContext(ctx, "authorization"))
}

func (s *Store) admitHeader(values []string) (*Pass, error) {
	var token string
	if len(values) > 0 {
		token = Bearer(values[0])
	}
	pass, err := s.Admit(token, ForAPI)
	return pass, unauthenticated(err)
}

func unauthenticated(err error) error {
	if err == nil {
		return nil
	}
	return status.Error(codes.Unauthenticated, err.Error())
}

// Tap turns a stranger away before its request is read: gRPC decodes a unary
// request, at up to fifty times its size, before any interceptor sees it.
func (s *Store) Tap(ctx context.Context, info *tap.Info) (context.Context, error) {
	if strings.HasPrefix(info.FullMethodName, healthService) {
		return ctx, nil
	}
	_, err := s.admitHeader(info.Header["authorization"])
	return ctx, err
}

// Unary is the interceptor that sets [cas.Caller]. Only the health service needs no key.
func (s *Store) Unary(ctx context.Context, req any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
	if strings.HasPrefix(info.FullMethod, healthService) {
		return handler(ctx, req)
	}
	pass, err := s.admitCall(ctx)
	if err != nil {
		return nil, err
	}
	return handler(cas.WithCaller(ctx, pass.caller), req)
}

// Stream is [Store.Unary] for streams. When the key ends, so does the stream's
// context, and no further message passes either way.
func (s *Store) Stream(srv any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
	if strings.HasPrefix(info.FullMethod, healthService) {
		return handler(srv, stream)
	}
	pass, err := s.admitCall(stream.Context())
	if err != nil {
		return err
	}
	ctx, release := pass.Bind(cas.WithCaller(stream.Context(), pass.caller))
	defer release()
	err = handler(srv, &admittedStream{ServerStream: stream, ctx: ctx, pass: pass})
	if ended := pass.Err(); ended != nil {
		return unauthenticated(ended)
	}
	return err
}

type admittedStream struct {
	grpc.ServerStream
	ctx  context.Context
	pass *Pass
}

func (s *admittedStream) Context() context.Context { return s.ctx }

func (s *admittedStream) SendMsg(m any) error {
	if err := s.pass.Err(); err != nil {
		return unauthenticated(err)
	}
	return s.ServerStream.SendMsg(m)
}

func (s *admittedStream) RecvMsg(m any) error {
	if err := s.ServerStream.RecvMsg(m); err != nil {
		return err
	}
	return unauthenticated(s.pass.Err())
}
