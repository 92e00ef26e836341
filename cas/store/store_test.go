package store

import (
	"bytes"
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	repb "github.com/bazelbuild/remote-apis/build/bazel/remote/execution/v2"

	"github.com/ciresk/ciresk/cas"
)

const (
	org      = "acme"
	smallest = MinMaxBytes
	// large is a size that gets a file of its own, and ends in part of a chunk.
	large = maxPackedBytes + chunkBytes + 1000
)

func openAt(t testing.TB, dir string, limit int64) *Store {
	t.Helper()
	s, err := Open(dir, Options{MaxBytes: limit})
	must(t, err)
	t.Cleanup(func() { s.Close() })
	return s
}

func openStore(t testing.TB) *Store { return openAt(t, t.TempDir(), 0) }

func reopen(t testing.TB, s *Store) *Store {
	t.Helper()
	must(t, s.Close())
	return openAt(t, s.dir, s.room.limit)
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t testing.TB, what string, got, want error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

func seeded(seed, size int) cas.Blob {
	var key [32]byte
	le.PutUint64(key[:], uint64(seed))
	data := make([]byte, size)
	_, _ = rand.NewChaCha8(key).Read(data)
	return cas.NewBlob(data)
}

func put(t testing.TB, s *Store, blobs ...cas.Blob) {
	t.Helper()
	must(t, s.Blobs(org).Put(t.Context(), blobs...))
}

func readFrom(s *Store, d cas.Digest, offset int64) ([]byte, error) {
	r, err := s.Blobs(org).Open(context.Background(), d, offset)
	if err != nil {
		return nil, err
	}
	defer r.Close()
	return io.ReadAll(r)
}

func wantBlobs(t testing.TB, s *Store, blobs ...cas.Blob) {
	t.Helper()
	for _, b := range blobs {
		if got, err := readFrom(s, b.Digest, 0); err != nil || !bytes.Equal(got, b.Data) {
			t.Fatalf("blob %s: got %d bytes and error %v", b.Digest, len(got), err)
		}
	}
}

func isMissing(t testing.TB, s *Store, d cas.Digest) bool {
	t.Helper()
	missing, err := s.Blobs(org).Missing(t.Context(), []cas.Digest{d})
	must(t, err)
	return len(missing) == 1
}

func resultOf(outputs ...cas.Blob) *repb.ActionResult {
	r := &repb.ActionResult{}
	for _, b := range outputs {
		r.OutputFiles = append(r.OutputFiles, &repb.OutputFile{Path: b.Digest.Hex(), Digest: b.Digest.Proto()})
	}
	return r
}

func TestBlobsReadBackFromAnyOffsetAfterARestart(t *testing.T) {
	s := openStore(t)
	var blobs []cas.Blob
	for i, size := range []int{0, 1, 4096, maxPackedBytes, maxPackedBytes + 1, 3 * chunkBytes, large} {
		streamed, whole := seeded(2*i, size), seeded(2*i+1, size)
		must(t, s.Blobs(org).Write(t.Context(), streamed.Digest, io.MultiReader(bytes.NewReader(streamed.Data[:size/3]), bytes.NewReader(streamed.Data[size/3:]))))
		put(t, s, whole)
		blobs = append(blobs, streamed, whole)
	}
	s = reopen(t, s)
	for _, b := range blobs {
		for _, offset := range []int64{0, b.Digest.Size / 2, b.Digest.Size} {
			if got, err := readFrom(s, b.Digest, offset); err != nil || !bytes.Equal(got, b.Data[offset:]) {
				t.Errorf("%s from %d: got %d bytes and error %v", b.Digest, offset, len(got), err)
			}
		}
		must(t, s.Blobs(org).Read(t.Context(), []cas.Digest{b.Digest}, func(got cas.Blob) error {
			return b.Digest.Check(cas.Sum(got.Data))
		}))
	}
}

func TestAFileReadsTheSamePastThePageCacheAndThroughIt(t *testing.T) {
	s := openStore(t)
	for _, b := range []cas.Blob{seeded(1, directBytes), seeded(2, directBytes+chunkBytes+1001)} {
		must(t, s.Blobs(org).Write(t.Context(), b.Digest, iotest.HalfReader(bytes.NewReader(b.Data))))
		for _, offset := range []int64{0, b.Digest.Size - 3*chunkBytes - 7} {
			s = reopen(t, s)
			for _, read := range []string{"first", "second"} {
				if got, err := readFrom(s, b.Digest, offset); err != nil || !bytes.Equal(got, b.Data[offset:]) {
					t.Errorf("%s read of %s from %d: got %d bytes and error %v", read, b.Digest, offset, len(got), err)
				}
			}
		}
		s = reopen(t, s)
		r, err := s.Blobs(org).Open(t.Context(), b.Digest, 0)
		must(t, err)
		unaligned := make([]byte, 1+b.Digest.Size)[1:]
		if _, err := io.ReadFull(r, unaligned); err != nil || !bytes.Equal(unaligned, b.Data) {
			t.Errorf("read of %s into an unaligned buffer: got other bytes, or error %v", b.Digest, err)
		}
		must(t, r.Close())
	}
}

func TestBlobsAskedForTogetherAreWhatEachIsAlone(t *testing.T) {
	s, random := openAt(t, t.TempDir(), 64<<20), rand.New(rand.NewPCG(1, 2))
	sizes := []int{0, 1, 100, 100, 2000, 2000, 2000, maxGapBytes + 1, maxStretchBytes + 1, large}
	var digests []cas.Digest
	for i := range 150 {
		b := seeded(i, sizes[random.IntN(len(sizes))])
		if digests = append(digests, b.Digest); i%7 != 0 {
			put(t, s, b)
		}
	}
	for round := range 6 {
		asked := slices.DeleteFunc(slices.Clone(digests), func(cas.Digest) bool { return random.IntN(6) < round })
		if round%2 == 1 {
			random.Shuffle(len(asked), func(i, j int) { asked[i], asked[j] = asked[j], asked[i] })
		}
		var present, absent, visited []cas.Digest
		for _, d := range asked {
			if _, err := readFrom(s, d, 0); err == nil {
				present = append(present, d)
			} else {
				absent = append(absent, d)
			}
		}
		_ = s.Blobs(org).Read(t.Context(), asked, func(b cas.Blob) error {
			visited = append(visited, cas.Sum(b.Data))
			return nil
		})
		missing, err := s.Blobs(org).Missing(t.Context(), asked)
		if err != nil || !slices.Equal(visited, present) || !slices.Equal(missing, absent) {
			t.Errorf("round %d: read %d of %d blobs and missed %d of %d; error %v", round, len(visited), len(present), len(missing), len(absent), err)
		}
	}
}

func TestBytesThatDoNotMatchLeaveNothingBehind(t *testing.T) {
	s := openStore(t)
	for _, size := range []int{100, large} {
		b := seeded(1, size)
		for name, data := range map[string][]byte{
			"other": seeded(2, size).Data, "short": b.Data[1:], "long": append(slices.Clone(b.Data), 0),
		} {
			wantError(t, "Put "+name, s.Blobs(org).Put(t.Context(), cas.Blob{Digest: b.Digest, Data: data}), cas.ErrInvalid)
			wantError(t, "Write "+name, s.Blobs(org).Write(t.Context(), b.Digest, bytes.NewReader(data)), cas.ErrInvalid)
		}
	}
	if stats := s.Stats(); stats.Blobs != 0 || stats.Bytes != 0 {
		t.Errorf("after refused writes: %+v", stats)
	}
}

func TestOrganizationsAndPartitionsAreApart(t *testing.T) {
	s, b, action := openStore(t), seeded(1, 10), seeded(2, 10).Digest
	put(t, s, b)
	must(t, s.Results(org, "x").Put(t.Context(), action, &repb.ActionResult{}))

	_, err := s.Blobs("other").Open(t.Context(), b.Digest, 0)
	wantError(t, "another organization's blob", err, cas.ErrNotFound)
	for _, name := range [][2]string{{"other", "x"}, {org, "y"}, {org + "x", ""}} {
		_, err := s.Results(name[0], name[1]).Get(t.Context(), action)
		wantError(t, strings.Join(name[:], "/"), err, cas.ErrNotFound)
	}
	if !isMissing(t, s, action) {
		t.Error("a result passes for a blob")
	}
}

func TestANewerFormatIsRefused(t *testing.T) {
	dir := t.TempDir()
	must(t, os.WriteFile(filepath.Join(dir, formatName), []byte("2\n"), 0o600))
	if _, err := Open(dir, Options{}); err == nil || !strings.Contains(err.Error(), "upgrade ciresk") {
		t.Fatalf("got %v", err)
	}
}
