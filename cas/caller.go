package cas

import "context"

// A Right is something that a REAPI caller may do. Rights combine with |.
type Right uint8

// The rights of a REAPI caller.
const (
	RightRead         Right = 1 << iota // read blobs and results
	RightUpload                         // write blobs
	RightExecute                        // run actions
	RightWriteResults                   // write action results
	RightWork                           // lease actions, as a worker
)

// A Caller is who a gRPC request is from, as far as the backend needs to know.
type Caller struct {
	// Org owns the blobs and results that the caller sees. It is empty for a
	// worker of the shared pool, which sees only the organizations of its leases.
	Org string
	// Name tells callers apart in fair shares and logs.
	Name   string
	Rights Right
	// Untrusted callers share no warm state with trusted ones.
	Untrusted bool
	// Partitions of the action cache, in the order that they are read.
	// Writes go to the first.
	Partitions []string
}

// Can reports whether the caller holds every one of rights.
func (c Caller) Can(rights Right) bool { return c.Rights&rights == rights }

type callerKey struct{}

// WithCaller attaches an authenticated caller to a request.
func WithCaller(ctx context.Context, c Caller) context.Context {
	return context.WithValue(ctx, callerKey{}, c)
}

// CallerFrom returns the request's caller. Without one, the result has no rights.
func CallerFrom(ctx context.Context) Caller {
	c, _ := ctx.Value(callerKey{}).(Caller)
	return c
}
