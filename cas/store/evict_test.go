package store

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	repb "github.com/bazelbuild/remote-apis/build/bazel/remote/execution/v2"

	"github.com/ciresk/ciresk/cas"
	"github.com/ciresk/ciresk/cas/merkle"
)

// openQuick skips the syncs, which eviction does not depend on.
func openQuick(t *testing.T, opts Options) *Store {
	t.Helper()
	s, err := open(t.TempDir(), opts, disk{func(*os.File) error { return nil }, freeSpace})
	must(t, err)
	t.Cleanup(func() { s.Close() })
	return s
}

// onDisk counts whole blocks. No room is given back while it counts, so nothing is counted twice.
func onDisk(t *testing.T, s *Store) (total int64) {
	t.Helper()
	err := s.exclusively(t.Context(), func() error {
		return filepath.WalkDir(s.dir, func(_ string, e fs.DirEntry, err error) error {
			if err == nil && !e.IsDir() {
				if info, err := e.Info(); err == nil {
					total += (info.Size() + blockBytes - 1) / blockBytes * blockBytes
				}
			}
			return err
		})
	})
	if err != nil {
		t.Error(err)
	}
	return total
}

// flood writes the given multiple of the limit, calling between after each twentieth of it.
func flood(t *testing.T, s *Store, times int, between func()) {
	t.Helper()
	for range 20 * times {
		for written := 0; written < int(s.room.limit/20); {
			n := int(s.clock.now())
			b := seeded(n, []int{3000, 8000, 20_000}[written%3])
			put(t, s, b)
			written += len(b.Data) + 1
		}
		between()
	}
}

func TestWritingTenTimesTheLimitStaysWithinIt(t *testing.T) {
	t.Parallel()
	const limit, writers, each = 4 << 20, 4, 100
	s := openQuick(t, Options{MaxBytes: limit})
	results := s.Results(org, "")
	outputs := func(n int) []cas.Blob {
		return []cas.Blob{seeded(3*n, 300), seeded(3*n+1, 35_000), seeded(3*n+2, 70_000)}
	}
	var group sync.WaitGroup
	for w := range writers {
		group.Go(func() {
			for n := w * each; n < (w+1)*each; n++ {
				blobs := outputs(n)
				if err := errors.Join(s.Blobs(org).Put(t.Context(), blobs...), results.Put(t.Context(), blobs[0].Digest, resultOf(blobs...))); err != nil {
					t.Error(err)
				}
				if used := onDisk(t, s); used > limit {
					t.Errorf("%d bytes on disk", used)
				}
			}
		})
	}
	group.Wait()
	s = reopen(t, s)
	_, err := s.GC(t.Context())
	must(t, err)
	hits := 0
	for n := range writers * each {
		blobs := outputs(n)
		if _, err := s.Results(org, "").Get(t.Context(), blobs[0].Digest); err == nil {
			wantBlobs(t, s, blobs...)
			hits++
		}
	}
	if used := onDisk(t, s); hits < 10 || used > limit {
		t.Errorf("%d hits are left, in %d bytes", hits, used)
	}
}

func TestFindingAndHittingRenewWhatTheyVouchFor(t *testing.T) {
	t.Parallel()
	var log bytes.Buffer
	s := openQuick(t, Options{MaxBytes: smallest, Log: slog.New(slog.NewTextHandler(&log, nil))})
	found, output, inTree, unused := seeded(1, 1000), seeded(2, 30_000), seeded(3, 1000), seeded(4, 1000)
	tree, err := cas.Marshal(&repb.Tree{Root: &repb.Directory{}, Children: []*repb.Directory{{Files: []*repb.FileNode{{Name: "f", Digest: inTree.Digest.Proto()}}}}})
	must(t, err)
	put(t, s, found, output, inTree, tree, unused)
	result := resultOf(output)
	result.OutputDirectories = []*repb.OutputDirectory{{Path: "d", TreeDigest: tree.Digest.Proto()}}
	must(t, s.Results(org, "").Put(t.Context(), found.Digest, result))

	flood(t, s, 3, func() {
		if _, err := s.Results(org, "").Get(t.Context(), found.Digest); err != nil || isMissing(t, s, found.Digest) {
			t.Fatalf("something in use was evicted: %v", err)
		}
	})
	if !isMissing(t, s, unused.Digest) {
		t.Error("the unused blob outlived three times the limit")
	}
	must(t, s.Close())
	if !strings.Contains(log.String(), "less than 3 hours ago") {
		t.Errorf("the operator was not told:\n%s", &log)
	}
}

func TestTheOrderOfUseSurvivesARestartWithALowerLimit(t *testing.T) {
	s := openAt(t, t.TempDir(), 4*smallest)
	var blobs []cas.Blob
	for i := range 20 {
		blobs = append(blobs, seeded(i, 100_000))
		put(t, s, blobs[i])
	}
	wantBlobs(t, s, blobs[0])
	must(t, s.Close())

	s = openAt(t, s.dir, smallest)
	_, err := s.GC(t.Context())
	must(t, err)
	wantBlobs(t, s, blobs[0], blobs[19])
	if used := onDisk(t, s); used > smallest || !isMissing(t, s, blobs[1].Digest) {
		t.Errorf("%d bytes are on disk, or the oldest blob is", used)
	}
}

func TestTheStoreFitsADiskThatIsSmallerThanItsLimit(t *testing.T) {
	t.Parallel()
	const diskBytes = 2 << 20
	s, err := open(t.TempDir(), Options{MaxBytes: 4 << 20}, disk{func(*os.File) error { return nil }, func(dir string) (free, total int64, err error) {
		free = diskBytes
		files, err := filepath.Glob(filepath.Join(dir, "*", "*"))
		for _, name := range files {
			if info, err := os.Stat(name); err == nil {
				free -= info.Size()
			}
		}
		return free, diskBytes, err
	}})
	must(t, err)
	defer s.Close()
	flood(t, s, 2, func() {
		if used := onDisk(t, s); used > diskBytes {
			t.Fatalf("%d bytes on a disk of %d", used, diskBytes)
		}
	})
	kept := seeded(2, 10)
	put(t, s, kept)
	defer wantBlobs(t, s, kept)
	err = s.Blobs(org).Put(t.Context(), seeded(1, 3<<20))
	if wantError(t, "a blob larger than the disk", err, cas.ErrFull); !strings.Contains(err.Error(), "its disk") {
		t.Errorf("the error does not name the disk: %v", err)
	}
}

func TestGCFreesReplacedResultsAndKeepsTheRest(t *testing.T) {
	s, b := openQuick(t, Options{}), seeded(1, 1000)
	put(t, s, b)
	for i := range 50 {
		must(t, s.Results(org, "").Put(t.Context(), b.Digest, &repb.ActionResult{ExitCode: int32(i), StdoutRaw: make([]byte, 10_000)}))
	}
	if freed, err := s.GC(t.Context()); err != nil || freed < 480_000 || onDisk(t, s) > 30_000+padBytes {
		t.Fatalf("GC freed %d bytes and left %d: %v", freed, onDisk(t, s), err)
	}
	s = reopen(t, s)
	wantBlobs(t, s, b)
	if r, err := s.Results(org, "").Get(t.Context(), b.Digest); err != nil || r.ExitCode != 49 {
		t.Fatalf("Get: exit code %d, %v", r.GetExitCode(), err)
	}
}

func folder(kind merkle.Kind, blobs ...cas.Blob) cas.Blob {
	var entries []merkle.Entry
	for i, b := range blobs {
		entries = append(entries, merkle.Entry{Name: fmt.Sprintf("%04d", i), Kind: kind, Digest: b.Digest})
	}
	return merkle.Encode(entries)
}

func holdTree(t *testing.T, s *Store, root cas.Blob) (func(), error) {
	return s.Hold(t.Context(), org, cas.Holding{Trees: []cas.Digest{root.Digest}})
}

func TestAHeldTreeOutlivesEvictionUntilItIsReleased(t *testing.T) {
	t.Parallel()
	s, small, big := openQuick(t, Options{MaxBytes: smallest}), seeded(1, 100), seeded(2, 50_000)
	sub := folder(merkle.File, small, big)
	root := folder(merkle.Dir, sub)
	put(t, s, small, big, sub, root)
	release, err := holdTree(t, s, root)
	must(t, err)
	release()
	// This hold is answered from the memo, so it renews no file itself.
	release, err = holdTree(t, s, root)
	must(t, err)

	flood(t, s, 2, func() {})
	wantBlobs(t, s, small, big, sub, root)
	release()
	flood(t, s, 3, func() {})
	_, err = holdTree(t, s, root)
	wantError(t, "a hold after eviction", err, cas.ErrNotFound)
}

func TestWritersFailClearlyWhenEverythingIsHeld(t *testing.T) {
	s := openQuick(t, Options{MaxBytes: smallest})
	var releases []func()
	var err error
	for n := 0; err == nil; n++ {
		b := seeded(n, 10_000)
		if err = s.Blobs(org).Put(t.Context(), b); err == nil {
			// Eviction may take the blob before it is held, since nothing else can go.
			if release, err := s.Hold(t.Context(), org, cas.Holding{Blobs: []cas.Digest{b.Digest}}); err == nil {
				releases = append(releases, release)
			}
		}
	}
	wantError(t, "Put", err, cas.ErrFull)
	for _, release := range releases {
		release()
	}
	put(t, s, seeded(-1, 10_000))
}

func TestHoldListsWhatIsMissingAndForgetsATreeThatLostAFile(t *testing.T) {
	s, here, absent := openStore(t), seeded(1, 100), seeded(2, 100)
	sub, unsent := folder(merkle.File, here, absent, absent, cas.NewBlob(nil)), folder(merkle.File, here)
	root := folder(merkle.Dir, sub, unsent, sub, cas.NewBlob(nil))
	put(t, s, here, sub, root)
	wantMissing := func(want ...cas.Digest) {
		t.Helper()
		_, err := holdTree(t, s, root)
		if missing, ok := errors.AsType[*cas.MissingError](err); !ok || fmt.Sprint(missing.Digests) != fmt.Sprint(want) {
			t.Fatalf("got %v, want %v missing", err, want)
		}
	}
	wantMissing(absent.Digest, unsent.Digest)
	put(t, s, absent, unsent)
	release, err := holdTree(t, s, root)
	must(t, err)
	release()
	if _, err := s.Hold(t.Context(), "other", cas.Holding{Trees: []cas.Digest{root.Digest}}); err == nil {
		t.Error("another organization holds the tree")
	}

	path, offset := whereIs(t, s, here.Digest)
	flip(t, path, offset)
	wantRightOrMissing(t, s, here)
	wantMissing(here.Digest)
	if holds := s.Stats().Holds; holds != 0 {
		t.Errorf("%d holds are left", holds)
	}
}

func TestHostileTreesAreRefused(t *testing.T) {
	s, file := openStore(t), seeded(1, 1)
	nest := func(inner cas.Blob, depth, width int) cas.Blob {
		all := []cas.Blob{file, inner}
		for range depth {
			subs := make([]cas.Blob, width)
			for i := range subs {
				subs[i] = inner
			}
			inner = folder(merkle.Dir, subs...)
			all = append(all, inner)
		}
		put(t, s, all...)
		return inner
	}
	named := func(names ...string) cas.Blob {
		var entries []merkle.Entry
		for _, name := range names {
			entries = append(entries, merkle.Entry{Name: name, Kind: merkle.File, Digest: file.Digest})
		}
		return nest(merkle.Encode(entries), 1, 1)
	}
	deepest := nest(folder(merkle.File, file), merkle.MaxDepth, 1)
	release, err := holdTree(t, s, deepest)
	must(t, err)
	release()
	for name, root := range map[string]cas.Blob{
		"bomb":                 nest(folder(merkle.File, file), 12, 10),
		"bomb of absent files": nest(folder(merkle.File, seeded(2, 1)), 40, 2),
		"deep":                 nest(cas.NewBlob(nil), 2000, 1),
		"deep over a memo":     nest(deepest, 1, 1),
		"parent":               named(".."),
		"twice":                named("a", "a"),
		"slash":                named("a/b"),
		"not a directory":      nest(cas.NewBlob([]byte("\xff\xff")), 1, 1),
	} {
		_, err := holdTree(t, s, root)
		wantError(t, name, err, cas.ErrInvalid)
	}
}
