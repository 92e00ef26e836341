package server

import (
	"context"
	"slices"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	"github.com/ciresk/ciresk/cas/wire"
)

type loanKey struct{}

// withLoans lets BatchReadBlobs build its reply in a pooled buffer. Only the
// codec knows when that is free again, and the generated handler can tell it nothing.
func withLoans(service grpc.ServiceDesc) *grpc.ServiceDesc {
	service.Methods = slices.Clone(service.Methods)
	method := &service.Methods[slices.IndexFunc(service.Methods, func(m grpc.MethodDesc) bool { return m.MethodName == "BatchReadBlobs" })]
	generated := method.Handler
	method.Handler = func(srv any, ctx context.Context, decode func(any) error, interceptor grpc.UnaryServerInterceptor) (any, error) {
		loan := &wire.Loan{}
		reply, err := generated(srv, context.WithValue(ctx, loanKey{}, loan), decode, interceptor)
		loan.Message, _ = reply.(proto.Message)
		return loan, err
	}
	return &service
}

// borrow returns an empty buffer that lasts until the call's reply is encoded.
func borrow(ctx context.Context, room int) []byte {
	loan := ctx.Value(loanKey{}).(*wire.Loan)
	loan.Buffer = wire.Pool.Get(room)
	return (*loan.Buffer)[:0]
}
