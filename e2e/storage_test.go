package e2e

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	repb "github.com/bazelbuild/remote-apis/build/bazel/remote/execution/v2"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/ciresk/ciresk/cas"
	reapi "github.com/ciresk/ciresk/cas/client"
	"github.com/ciresk/ciresk/cas/wire"
	"github.com/ciresk/ciresk/frontend/api"
)

func storageClient(w *world, c *servedCell) *reapi.Client {
	w.t.Helper()
	conn, err := reapi.Dial(reapi.Config{Address: c.grpc, Token: c.token})
	w.must(err)
	w.t.Cleanup(func() { conn.Close() })
	return conn
}

func TestCellsShareResultsThroughAnUpstreamCache(t *testing.T) {
	t.Parallel()
	w := newWorld(t, `
tasks:
  check: {run: 'grep -q good data; mkdir -p out; echo built >out/file', outputs: [out]}
`)
	w.write("data", "good\n")
	cache := w.serve("worker: {enabled: false}")
	secret := filepath.Join(w.home, "secret")
	w.write(secret, strings.Repeat("5e", 32)+"\r\n")
	settings := fmt.Sprintf("upstream: {storage: {address: %q, token_file: %q, secret_file: %q}}", cache.grpc, filepath.Join(cache.data, "token"), secret)
	first, second := w.serve(settings), w.serve(settings)
	a, b := w.using(first, first.token), w.using(second, second.token)
	wantHits := func(on *world, code, hits int) {
		t.Helper()
		if s := on.summary(code, "ci", "check"); s.Cache.Hits != hits {
			t.Fatalf("got %+v, want %d hits", s.Cache, hits)
		}
	}

	wantHits(a, 0, 0)
	wantHits(b, 0, 1)
	b.ok("ci", "artifacts", "last", "--download", filepath.Join(w.home, "got"))
	b.sh("cat $(find ~/got -name file)").says("built")

	b.ok("ci", "drop", "last")
	wantHits(a, 0, 0)
	w.write("data", "bad\n")
	wantHits(b, 1, 0)

	blob := cas.NewBlob([]byte("uploaded to the first cell"))
	w.must(storageClient(w, first).Blobs().Put(t.Context(), blob))
	w.must(storageClient(w, second).Blobs().Read(t.Context(), []cas.Digest{blob.Digest}, func(cas.Blob) error { return nil }))
}

func TestAnOperatorRepairsTheStoreOfARunningCell(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "")
	c := w.serve("worker: {enabled: false}")
	w = w.using(c, c.token)
	conn, ctx := storageClient(w, c), t.Context()
	sound, doomed := cas.NewBlob([]byte("this blob stays")), cas.NewBlob([]byte("this blob rots"))
	w.must(conn.Blobs().Put(ctx, sound, doomed))
	w.must(conn.Results().Put(ctx, sound.Digest, &repb.ActionResult{StdoutRaw: make([]byte, 10_000)}))
	w.ok("cell", "verify").says("found no damage", "2 blobs and 1 result")

	w.ok("cell", "drop", sound.Digest.String()).says("dropped the result")
	w.ok("cell", "drop", sound.Digest.String()).says("no result is cached")
	w.run("cell", "drop", "nonsense").exits(2).says("HASH/SIZE")
	if _, err := conn.Results().Get(ctx, sound.Digest); !errors.Is(err, cas.ErrNotFound) {
		t.Errorf("the dropped result: %v", err)
	}
	if r := ask[api.StoreReport](w, 0, "cell", "gc").Data; r.FreedBytes < 5000 || r.Blobs != 2 {
		t.Errorf("gc: %+v", r)
	}

	packs, err := filepath.Glob(filepath.Join(c.data, "store", "packs", "*.pack"))
	w.must(err)
	for _, pack := range packs {
		w.must(os.WriteFile(pack, bytes.ReplaceAll([]byte(w.read(pack)), []byte("rots"), []byte("ROTS")), 0o600))
	}
	w.ok("cell", "verify").says("dropped 1 damaged record")
	if missing, err := conn.Blobs().Missing(ctx, []cas.Digest{sound.Digest, doomed.Digest}); err != nil || len(missing) != 1 || missing[0] != doomed.Digest {
		t.Errorf("missing after the repair: %v, %v", missing, err)
	}

	key := ask[struct{ Token string }](w, 0, "key", "create", "--name", "reader", "--scopes", "cache:read").Data
	for _, args := range [][]string{{"cell", "verify"}, {"cell", "gc"}, {"cell", "drop", sound.Digest.String()}} {
		w.using(c, key.Token).run(args...).exits(3)
	}
}

func TestAStrangerIsRefusedBeforeItsRequestIsDecoded(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "")
	c := w.serve("worker: {enabled: false}")
	c.token = "unknown"
	// Decoding this would fail with another code.
	flood := &repb.FindMissingBlobsRequest{BlobDigests: make([]*repb.Digest, 2*wire.MaxEntries)}
	_, err := repb.NewContentAddressableStorageClient(storageClient(w, c).Conn()).FindMissingBlobs(t.Context(), flood)
	if status.Code(err) != codes.Unauthenticated || !strings.Contains(err.Error(), "ciresk key create") {
		t.Errorf("got %v", err)
	}
}
