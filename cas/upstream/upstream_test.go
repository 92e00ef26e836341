package upstream

import (
	"bytes"
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"testing"

	repb "github.com/bazelbuild/remote-apis/build/bazel/remote/execution/v2"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/ciresk/ciresk/cas"
	"github.com/ciresk/ciresk/cas/internal/castest"
	"github.com/ciresk/ciresk/cas/merkle"
)

var must, blob = castest.Must, castest.Blob

// A cache is one flat namespace, as bazel-remote is.
type cache struct {
	*castest.Server
	t       *testing.T
	failing atomic.Bool
}

func startCache(t *testing.T) *cache {
	t.Parallel()
	c := &cache{t: t}
	c.Server = castest.Start(t, 0, grpc.ChainUnaryInterceptor(func(ctx context.Context, req any, _ *grpc.UnaryServerInfo, next grpc.UnaryHandler) (any, error) {
		if c.failing.Load() {
			return nil, status.Error(codes.Unknown, "out of order")
		}
		return next(ctx, req)
	}))
	return c
}

func (c *cache) cellWith(secret string) *Storage {
	s, err := New(castest.OpenStore(c.t, 0), c.Dial(castest.Owner), Options{Secret: []byte(strings.Repeat(secret, MinSecretBytes))})
	must(c.t, err)
	return s
}

func (c *cache) cell() *Storage { return c.cellWith("s") }

var action = blob(0, 1).Digest

func record(t *testing.T, s *Storage, output cas.Blob) {
	t.Helper()
	must(t, s.Results("a", "ci").Put(t.Context(), action, &repb.ActionResult{StdoutDigest: output.Digest.Proto()}))
}

func produce(t *testing.T, s *Storage, output cas.Blob) {
	t.Helper()
	must(t, s.Blobs("a").Put(t.Context(), output))
	record(t, s, output)
}

func wantHit(t *testing.T, s *Storage, output cas.Blob) {
	t.Helper()
	if got, err := s.Results("a", "ci").Get(t.Context(), action); err != nil || got.StdoutDigest.GetHash() != output.Digest.Hex() {
		t.Fatalf("got %v, %v; want the output %s", got, err, output.Digest)
	}
	castest.WantBlobs(t, s.local.Blobs("a"), output)
}

func wantMiss(t *testing.T, results cas.Results) {
	t.Helper()
	_, err := results.Get(t.Context(), action)
	castest.WantError(t, "Get", err, cas.ErrNotFound)
}

func TestCellsShareBlobsAndTrees(t *testing.T) {
	c, small, large, absent := startCache(t), blob(1, 10), blob(2, 3<<20), blob(3, 10)
	sub := merkle.Encode([]merkle.Entry{{Name: "large", Kind: merkle.File, Digest: large.Digest}, {Name: "small", Kind: merkle.File, Digest: small.Digest}})
	root := merkle.Encode([]merkle.Entry{{Name: "sub", Kind: merkle.Dir, Digest: sub.Digest}})
	first := c.cell().Blobs("a")
	must(t, first.Put(t.Context(), small, sub, root))
	must(t, first.Write(t.Context(), large.Digest, bytes.NewReader(large.Data)))

	second := c.cell().Blobs("a")
	if missing, err := second.Missing(t.Context(), castest.Digests(small, absent, large)); err != nil || len(missing) != 1 || missing[0] != absent.Digest {
		t.Fatalf("Missing: %v, %v", missing, err)
	}
	r, err := second.Open(t.Context(), large.Digest, 1)
	must(t, err)
	r.Close()
	castest.WantBlobs(t, second, small, large)

	third := c.cell()
	_, err = third.Hold(t.Context(), "a", cas.Holding{Trees: castest.Digests(root), Blobs: castest.Digests(absent)})
	if missing, ok := errors.AsType[*cas.MissingError](err); !ok || len(missing.Digests) != 1 {
		t.Fatalf("Hold with an absent blob: %v", err)
	}
	release, err := third.Hold(t.Context(), "a", cas.Holding{Trees: castest.Digests(root)})
	must(t, err)
	release()
	castest.WantBlobs(t, third.local.Blobs("a"), small, large)
}

func TestOrganizationsAndPartitionsStayApart(t *testing.T) {
	c, output := startCache(t), blob(1, 10)
	first := c.cell()
	produce(t, first, output)
	for _, s := range []*Storage{first, c.cell()} {
		wantMiss(t, s.Results("b", "ci"))
		wantMiss(t, s.Results("a", "ci/untrusted"))
		// Neither naming the blob in a result nor failing to upload it earns a claim.
		must(t, s.Results("b", "own").Put(t.Context(), action, &repb.ActionResult{StdoutDigest: output.Digest.Proto()}))
		wantMiss(t, s.Results("b", "own"))
		castest.WantError(t, "Put", s.Blobs("b").Put(t.Context(), cas.Blob{Digest: output.Digest}), cas.ErrInvalid)
		castest.WantMissing(t, s.Blobs("b"), output)
		wantHit(t, s, output)
	}
	stranger := c.cellWith("x")
	wantMiss(t, stranger.Results("a", "ci"))
	castest.WantMissing(t, stranger.Blobs("a"), output)
}

func TestAnotherWriterOfTheCacheCannotForgeAResult(t *testing.T) {
	c, output := startCache(t), blob(1, 10)
	writer, honest, stranger := c.Dial(castest.Owner).Results(), c.cell(), c.cellWith("x")
	entryOf := func(s *Storage, partition string) *repb.ActionResult {
		r := s.Results("a", partition).(results)
		must(t, s.Blobs("a").Put(t.Context(), output))
		must(t, r.Put(t.Context(), action, &repb.ActionResult{StdoutDigest: output.Digest.Proto()}))
		entry, err := writer.Get(t.Context(), r.key(action))
		must(t, err)
		return entry
	}
	victim := c.cell().Results("a", "ci").(results)
	for _, forgery := range []*repb.ActionResult{{}, {StdoutDigest: output.Digest.Proto()}, entryOf(stranger, "ci"), entryOf(honest, "ci/untrusted")} {
		must(t, writer.Put(t.Context(), victim.key(action), forgery))
		wantMiss(t, victim)
	}

	genuine := entryOf(honest, "ci")
	must(t, victim.Drop(t.Context(), action))
	must(t, writer.Put(t.Context(), victim.key(action), genuine))
	wantMiss(t, victim)
	wantMiss(t, honest.Results("a", "ci"))
}

func TestADropOrANewResultReachesCellsThatHadTheOldOne(t *testing.T) {
	c, poisoned, repaired := startCache(t), blob(1, 10), blob(2, 10)
	first, second := c.cell(), c.cell()
	produce(t, first, poisoned)
	wantHit(t, second, poisoned)
	must(t, first.Results("a", "ci").Drop(t.Context(), action))
	wantMiss(t, second.Results("a", "ci"))
	produce(t, second, repaired)
	wantHit(t, first, repaired)
}

func TestACellCarriesOnThroughAnOutageAndCatchesUp(t *testing.T) {
	c, old, output := startCache(t), blob(1, 10), blob(2, 10)
	s := c.cell()
	produce(t, s, old)
	c.failing.Store(true)
	if err := s.Results("a", "ci").Drop(t.Context(), action); err == nil || !strings.Contains(err.Error(), "not upstream") {
		t.Errorf("a drop that no other cell hears of: %v", err)
	}
	produce(t, s, output)
	wantHit(t, s, output)
	castest.WantMissing(t, s.Blobs("a"), blob(3, 10))

	c.failing.Store(false)
	wantHit(t, s, output)
	wantHit(t, c.cell(), output)
}
