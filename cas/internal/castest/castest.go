// Package castest starts a real store behind a real gRPC server, for the tests of the packages under cas.
package castest

import (
	"context"
	"encoding/binary"
	"errors"
	"math/rand/v2"
	"net"
	"strconv"
	"sync"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"

	"github.com/ciresk/ciresk/cas"
	"github.com/ciresk/ciresk/cas/client"
	"github.com/ciresk/ciresk/cas/server"
	"github.com/ciresk/ciresk/cas/store"
)

// Owner may do everything.
var Owner = cas.Caller{
	Org: "acme", Name: "owner", Partitions: []string{"trusted"},
	Rights: cas.RightRead | cas.RightUpload | cas.RightWriteResults | cas.RightExecute,
}

// A Server ends with its test.
type Server struct {
	Address string
	Store   *store.Store

	t       testing.TB
	mu      sync.Mutex
	callers []cas.Caller
}

// OpenStore returns a store that is closed when the test ends.
func OpenStore(t testing.TB, maxBytes int64) *store.Store {
	t.Helper()
	s, err := store.Open(t.TempDir(), store.Options{MaxBytes: maxBytes})
	Must(t, err)
	t.Cleanup(func() { Must(t, s.Close()) })
	return s
}

// Start serves a new store on loopback. A call without a token is the [Owner]'s.
func Start(t testing.TB, maxBytes int64, options ...grpc.ServerOption) *Server {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	Must(t, err)
	s := &Server{Address: listener.Addr().String(), Store: OpenStore(t, maxBytes), t: t}
	g := grpc.NewServer(append(append(server.GRPCOptions(), options...),
		grpc.WaitForHandlers(true),
		grpc.ChainUnaryInterceptor(func(ctx context.Context, req any, _ *grpc.UnaryServerInfo, next grpc.UnaryHandler) (any, error) {
			return next(s.admit(ctx), req)
		}),
		grpc.ChainStreamInterceptor(func(srv any, stream grpc.ServerStream, _ *grpc.StreamServerInfo, next grpc.StreamHandler) error {
			return next(srv, admitted{stream, s.admit(stream.Context())})
		}))...)
	stop := server.Register(g, s.Store, server.Options{})
	go g.Serve(listener) //nolint:errcheck // It ends with Stop.
	t.Cleanup(func() {
		g.Stop()
		stop()
	})
	return s
}

type admitted struct {
	grpc.ServerStream
	ctx context.Context
}

func (a admitted) Context() context.Context { return a.ctx }

func (s *Server) admit(ctx context.Context) context.Context {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, token := range metadata.ValueFromIncomingContext(ctx, "authorization") {
		if n, err := strconv.Atoi(token[len("Bearer "):]); err == nil {
			return cas.WithCaller(ctx, s.callers[n])
		}
	}
	return cas.WithCaller(ctx, Owner)
}

// Dial returns a client that calls as caller.
func (s *Server) Dial(caller cas.Caller) *client.Client {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.callers = append(s.callers, caller)
	c, err := client.Dial(client.Config{Address: s.Address, Token: strconv.Itoa(len(s.callers) - 1), Instance: "some/instance"})
	Must(s.t, err)
	s.t.Cleanup(func() { c.Close() })
	return c
}

// Blob returns incompressible bytes that depend only on seed.
func Blob(seed, size int) cas.Blob {
	var key [32]byte
	binary.LittleEndian.PutUint64(key[:], uint64(seed))
	data := make([]byte, size)
	_, _ = rand.NewChaCha8(key).Read(data)
	return cas.NewBlob(data)
}

// Must ends the test on an error.
func Must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// WantError ends the test unless got matches want.
func WantError(t testing.TB, what string, got, want error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

// WantBlobs ends the test unless from serves every one of blobs.
func WantBlobs(t testing.TB, from cas.Blobs, blobs ...cas.Blob) {
	t.Helper()
	digests, visits := Digests(blobs...), 0
	Must(t, from.Read(t.Context(), digests, func(b cas.Blob) error {
		visits++
		return b.Digest.Check(cas.Sum(b.Data))
	}))
	if visits != len(blobs) {
		t.Fatalf("read %d of %d blobs", visits, len(blobs))
	}
}

// WantMissing ends the test unless from neither vouches for b nor serves it.
func WantMissing(t testing.TB, from cas.Blobs, b cas.Blob) {
	t.Helper()
	if missing, err := from.Missing(t.Context(), Digests(b)); err != nil || len(missing) != 1 {
		t.Fatalf("%s is not reported missing: %v", b.Digest, err)
	}
	WantError(t, "Read", from.Read(t.Context(), Digests(b), func(cas.Blob) error { return nil }), cas.ErrNotFound)
	_, err := from.Open(t.Context(), b.Digest, 0)
	WantError(t, "Open", err, cas.ErrNotFound)
}

// Digests lists the digests of blobs.
func Digests(blobs ...cas.Blob) (digests []cas.Digest) {
	for _, b := range blobs {
		digests = append(digests, b.Digest)
	}
	return digests
}
