package client_test

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/pem"
	"errors"
	"io"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	repb "github.com/bazelbuild/remote-apis/build/bazel/remote/execution/v2"
	"go.uber.org/goleak"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/ciresk/ciresk/cas"
	"github.com/ciresk/ciresk/cas/client"
	"github.com/ciresk/ciresk/cas/internal/castest"
	"github.com/ciresk/ciresk/cas/wire"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var must, blob = castest.Must, castest.Blob

// afterCalls lets a test change the server's unary replies.
func afterCalls(change func(ctx context.Context, reply any) error) grpc.ServerOption {
	return grpc.ChainUnaryInterceptor(func(ctx context.Context, req any, _ *grpc.UnaryServerInfo, next grpc.UnaryHandler) (any, error) {
		reply, err := next(ctx, req)
		if err == nil {
			err = change(ctx, reply)
		}
		return reply, err
	})
}

// onChunks shows a test each piece of a blob that is streamed, either way. An error breaks the stream.
func onChunks(see func(data []byte) error) grpc.ServerOption {
	return grpc.ChainStreamInterceptor(func(srv any, s grpc.ServerStream, _ *grpc.StreamServerInfo, next grpc.StreamHandler) error {
		return next(srv, watched{s, see})
	})
}

type watched struct {
	grpc.ServerStream
	see func([]byte) error
}

func (w watched) SendMsg(m any) error {
	if chunk, ok := m.(*wire.Chunk); ok {
		if err := w.see(chunk.Data.ReadOnlyData()); err != nil {
			return err
		}
	}
	return w.ServerStream.SendMsg(m)
}

func (w watched) RecvMsg(m any) error {
	err := w.ServerStream.RecvMsg(m)
	if write, ok := m.(*wire.Write); ok && err == nil {
		return w.see(write.Request.Data)
	}
	return err
}

func TestRequestsStayWithinTheServersLimits(t *testing.T) {
	t.Parallel()
	const limit = 300_000
	s := castest.Start(t, 0, grpc.MaxRecvMsgSize(limit), grpc.MaxSendMsgSize(limit), afterCalls(func(_ context.Context, reply any) error {
		if c, ok := reply.(*repb.ServerCapabilities); ok {
			c.CacheCapabilities.MaxBatchTotalSizeBytes, c.CacheCapabilities.MaxCasBlobSizeBytes = limit, 2<<20
		}
		return nil
	}))
	remote := s.Dial(castest.Owner).Blobs()
	blobs := []cas.Blob{cas.NewBlob(nil), blob(-1, limit), blob(-2, 1<<20), blob(0, 20)}
	for i := range 6000 {
		blobs = append(blobs, blob(i, 20))
	}
	if missing, err := remote.Missing(t.Context(), castest.Digests(blobs...)); err != nil || len(missing) != len(blobs)-2 {
		t.Fatalf("%d are missing: %v", len(missing), err)
	}
	must(t, remote.Put(t.Context(), blobs...))
	castest.WantBlobs(t, remote, blobs...)
	castest.WantMissing(t, remote, blob(-3, 10))
	castest.WantMissing(t, remote, blob(-3, limit))
	castest.WantError(t, "over the blob limit", remote.Put(t.Context(), blob(-4, 2<<20+1)), cas.ErrInvalid)
}

func TestStreamsResumeAfterABreak(t *testing.T) {
	t.Parallel()
	var chunks atomic.Int32
	s := castest.Start(t, 0, onChunks(func([]byte) error {
		if chunks.Add(1)%5 == 0 {
			return status.Error(codes.Unavailable, "the connection broke")
		}
		return nil
	}))
	remote, b := s.Dial(castest.Owner).Blobs(), blob(1, 10*wire.ChunkBytes)
	must(t, remote.Write(t.Context(), b.Digest, bytes.NewReader(b.Data)))
	castest.WantBlobs(t, remote, b)
	if n := chunks.Load(); n > 25 {
		t.Errorf("%d chunks moved, so a stream started again", n)
	}
	r, err := remote.Open(t.Context(), b.Digest, 1000)
	must(t, err)
	defer r.Close()
	if got, err := io.ReadAll(r); err != nil || !bytes.Equal(got, b.Data[1000:]) {
		t.Errorf("from an offset: %d bytes, %v", len(got), err)
	}

	other := blob(2, 10*wire.ChunkBytes)
	if err := remote.Write(t.Context(), other.Digest, io.MultiReader(bytes.NewReader(other.Data))); status.Code(err) != codes.Unavailable {
		t.Errorf("a source that cannot seek: got %v", err)
	}
}

func TestOnlyTransientFailuresAreRetried(t *testing.T) {
	t.Parallel()
	for code, want := range map[codes.Code]codes.Code{codes.Unavailable: codes.OK, codes.PermissionDenied: codes.PermissionDenied} {
		var calls atomic.Int32
		s := castest.Start(t, 0, afterCalls(func(_ context.Context, reply any) error {
			if batch, ok := reply.(*repb.BatchUpdateBlobsResponse); ok && calls.Add(1) == 1 {
				batch.Responses[0].Status = status.New(code, "not now").Proto()
			}
			return nil
		}))
		if err := s.Dial(castest.Owner).Blobs().Put(t.Context(), blob(1, 1)); status.Code(err) != want {
			t.Errorf("after one %s: got %v, want %s", code, err, want)
		}
	}
}

func TestWrongBytesFromTheServerAreAMiss(t *testing.T) {
	t.Parallel()
	s := castest.Start(t, 0, onChunks(func(data []byte) error { data[0]++; return nil }), afterCalls(func(_ context.Context, reply any) error {
		if batch, ok := reply.(*repb.BatchReadBlobsResponse); ok {
			batch.Responses[0].Data[0]++
		}
		return nil
	}))
	for _, b := range []cas.Blob{blob(1, 10), blob(2, 3<<20)} {
		must(t, s.Store.Blobs(castest.Owner.Org).Put(t.Context(), b))
		err := s.Dial(castest.Owner).Blobs().Read(t.Context(), castest.Digests(b), func(cas.Blob) error { return errors.New("visited") })
		castest.WantError(t, "Read", err, cas.ErrNotFound)
	}
}

func TestASourceOfTheWrongLengthIsRefused(t *testing.T) {
	t.Parallel()
	remote := castest.Start(t, 0).Dial(castest.Owner).Blobs()
	for _, b := range []cas.Blob{blob(1, 10), blob(2, 3<<19)} {
		for _, data := range [][]byte{b.Data[1:], append(bytes.Clone(b.Data), 0)} {
			castest.WantError(t, "Write", remote.Write(t.Context(), b.Digest, bytes.NewReader(data)), cas.ErrInvalid)
		}
	}
}

func TestResultsAreRecordedAndDropped(t *testing.T) {
	t.Parallel()
	results, action := castest.Start(t, 0).Dial(castest.Owner).Results(), blob(1, 1).Digest
	must(t, results.Put(t.Context(), action, &repb.ActionResult{ExitCode: 3}))
	if got, err := results.Get(t.Context(), action); err != nil || got.ExitCode != 3 {
		t.Fatalf("got %v, %v", got, err)
	}
	must(t, results.Drop(t.Context(), action))
	_, err := results.Get(t.Context(), action)
	castest.WantError(t, "Get", err, cas.ErrNotFound)
}

func TestTLSCarriesTheHeaders(t *testing.T) {
	t.Parallel()
	issuer := httptest.NewTLSServer(nil)
	issuer.Close()
	ca := filepath.Join(t.TempDir(), "ca.pem")
	must(t, os.WriteFile(ca, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: issuer.Certificate().Raw}), 0o600))
	s := castest.Start(t, 0, grpc.Creds(credentials.NewTLS(&tls.Config{Certificates: issuer.TLS.Certificates})), afterCalls(func(ctx context.Context, _ any) error {
		if got := metadata.ValueFromIncomingContext(ctx, "x-api-key"); len(got) != 1 || got[0] != "k" {
			return status.Error(codes.Unauthenticated, "no key")
		}
		return nil
	}))
	c, err := client.Dial(client.Config{Address: s.Address, CAFile: ca, Headers: map[string]string{"X-API-Key": "k"}})
	must(t, err)
	defer c.Close()
	must(t, c.Blobs().Put(t.Context(), blob(1, 1)))
}

func TestBadSettingsAreNamed(t *testing.T) {
	for want, cfg := range map[string]client.Config{
		"HOST:PORT":       {Address: "https://cache.example.com:443"},
		"choose one":      {Address: "grpcs://localhost:1", Insecure: true},
		"CA certificate":  {Address: "localhost:1", CAFile: filepath.Join(t.TempDir(), "absent")},
		"printable ASCII": {Address: "localhost:1", Token: "two\nlines"},
	} {
		if _, err := client.Dial(cfg); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%+v: got %v, want %q", cfg, err, want)
		}
	}
}
