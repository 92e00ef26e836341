package store

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	repb "github.com/bazelbuild/remote-apis/build/bazel/remote/execution/v2"

	"github.com/ciresk/ciresk/cas"
)

// whereIs returns the file and the offset of a blob's first byte.
func whereIs(t *testing.T, s *Store, d cas.Digest) (path string, offset int64) {
	t.Helper()
	it, ok := s.index.peek(s.blobsOf(org).space.key(d))
	if !ok {
		t.Fatalf("%s is not in the index", d)
	}
	if it.kind == kindFile {
		return s.path(it.file.name()), 0
	}
	return s.path(packName(it.pack, packSuffix)), int64(it.offset) + int64(headerBytes)
}

func flip(t *testing.T, path string, offset int64) {
	t.Helper()
	f, err := os.OpenFile(path, os.O_RDWR, 0)
	must(t, err)
	defer f.Close()
	b := make([]byte, 1)
	_, err = f.ReadAt(b, offset)
	must(t, err)
	_, err = f.WriteAt([]byte{b[0] ^ 0x10}, offset)
	must(t, err)
}

// copyOf stands for the disk as a crash would leave it.
func copyOf(t *testing.T, dir string) string {
	t.Helper()
	to := t.TempDir()
	must(t, os.CopyFS(to, os.DirFS(dir)))
	return to
}

// wantRightOrMissing returns how many of blobs are served.
func wantRightOrMissing(t *testing.T, s *Store, blobs ...cas.Blob) (served int) {
	t.Helper()
	for _, b := range blobs {
		_ = s.Blobs(org).Read(t.Context(), []cas.Digest{b.Digest}, func(got cas.Blob) error {
			must(t, b.Digest.Check(cas.Sum(got.Data)))
			return nil
		})
		got, err := readFrom(s, b.Digest, 0)
		switch {
		case !bytes.HasPrefix(b.Data, got):
			t.Fatalf("blob %s: a wrong byte was served", b.Digest)
		case err == nil && len(got) == len(b.Data):
			served++
		case !errors.Is(err, cas.ErrNotFound) || !isMissing(t, s, b.Digest):
			t.Fatalf("blob %s: got %d bytes and error %v, and it is not reported missing", b.Digest, len(got), err)
		}
	}
	return served
}

func TestADamagedBlobIsAMissUntilItIsUploadedAgain(t *testing.T) {
	damages := map[string]func(t *testing.T, path string, offset, size int64){
		"flipped": func(t *testing.T, path string, offset, size int64) { flip(t, path, offset+size-1) },
		"cut":     func(t *testing.T, path string, offset, size int64) { must(t, os.Truncate(path, offset+size/2)) },
	}
	for name, damage := range damages {
		for _, size := range []int{1000, large} {
			t.Run(name, func(t *testing.T) {
				s, sound, b, action := openStore(t), seeded(1, 100), seeded(2, size), seeded(3, 1).Digest
				must(t, s.Results(org, "").Put(t.Context(), action, resultOf(b)))
				put(t, s, sound)
				put(t, s, b)
				path, offset := whereIs(t, s, b.Digest)
				damage(t, path, offset, b.Digest.Size)

				if _, err := readFrom(openAt(t, copyOf(t, s.dir), 0), b.Digest, 0); err == nil || wantRightOrMissing(t, s, b) != 0 {
					t.Fatal("the damaged blob was served")
				}
				_, err := s.Results(org, "").Get(t.Context(), action)
				wantError(t, "a result that names it", err, cas.ErrNotFound)
				put(t, s, b)
				wantBlobs(t, reopen(t, s), sound, b)
			})
		}
	}
}

func TestAVanishedFileIsReportedMissing(t *testing.T) {
	s, b := openStore(t), seeded(1, large)
	put(t, s, b)
	path, _ := whereIs(t, s, b.Digest)
	must(t, os.Remove(path))
	if !isMissing(t, s, b.Digest) {
		t.Fatal("the blob is still vouched for")
	}
}

func TestNoDamageToAPackOrItsListingServesAWrongByte(t *testing.T) {
	s, blobs := openStore(t), []cas.Blob{seeded(1, 9), seeded(2, 9), seeded(3, 9)}
	put(t, s, blobs...)
	must(t, s.Close())
	pack, listing := packName(0, packSuffix), packName(0, listingSuffix)
	try := func(atLeast int, damage func(dir string)) {
		t.Helper()
		dir := copyOf(t, s.dir)
		damage(dir)
		damaged, err := open(dir, Options{}, disk{func(*os.File) error { return nil }, freeSpace})
		must(t, err)
		defer damaged.Close()
		if served := wantRightOrMissing(t, damaged, blobs...); served < atLeast {
			t.Fatalf("%d blobs are left, want at least %d", served, atLeast)
		}
	}
	each := int64(headerBytes + 9)
	for at := each; at < 2*each; at += 3 {
		try(2, func(dir string) { flip(t, filepath.Join(dir, pack), at) })
		try(1, func(dir string) { must(t, os.Truncate(filepath.Join(dir, pack), at)) })
		try(3, func(dir string) { flip(t, filepath.Join(dir, listing), at-each) })
	}
}

func TestStartingReadsListingsAndVerifyReadsBlobs(t *testing.T) {
	s, sound, small, big := openStore(t), seeded(1, 100), seeded(2, 100), seeded(3, large)
	put(t, s, sound, small, big)
	for _, b := range []cas.Blob{small, big} {
		path, offset := whereIs(t, s, b.Digest)
		flip(t, path, offset)
	}
	if s = reopen(t, s); s.Stats().Blobs != 3 {
		t.Fatalf("starting noticed the damage, so it read the blobs: %+v", s.Stats())
	}
	found, err := s.Verify(t.Context())
	if want := (Verification{Blobs: 1, Bytes: 100, Damaged: 2}); err != nil || found != want {
		t.Fatalf("Verify: got %+v, %v; want %+v", found, err, want)
	}
	if s = reopen(t, s); !isMissing(t, s, small.Digest) || !isMissing(t, s, big.Digest) {
		t.Error("a damaged blob came back after a restart")
	}
	wantBlobs(t, s, sound)
}

func TestWhatWasAcknowledgedSurvivesTheLossOfUnsyncedData(t *testing.T) {
	var mu sync.Mutex
	synced := map[string][]byte{}
	s, err := open(t.TempDir(), Options{MaxBytes: 8 << 20}, disk{free: freeSpace, sync: func(f *os.File) (err error) {
		mu.Lock()
		defer mu.Unlock()
		synced[filepath.Base(f.Name())], err = os.ReadFile(f.Name())
		return err
	}})
	must(t, err)
	defer s.Close()
	var blobs []cas.Blob
	var writers sync.WaitGroup
	for i := range 40 {
		b := seeded(i, 1+i*i*i*3)
		blobs = append(blobs, b)
		writers.Go(func() {
			results := s.Results(org, "")
			if err := errors.Join(s.Blobs(org).Put(t.Context(), b), results.Put(t.Context(), b.Digest, resultOf(b))); err != nil {
				t.Error(err)
			}
		})
	}
	writers.Wait()
	must(t, s.Results(org, "").Drop(t.Context(), blobs[0].Digest))

	dir := copyOf(t, s.dir)
	must(t, filepath.WalkDir(dir, func(path string, e fs.DirEntry, err error) error {
		if err != nil || e.IsDir() || e.Name() == formatName {
			return err
		}
		// A file's new length may reach the disk without its data.
		if filepath.Ext(path) == packSuffix {
			return os.WriteFile(path, append(synced[e.Name()], make([]byte, 4096)...), 0o600)
		}
		return os.WriteFile(path, synced[e.Name()], 0o600)
	}))
	after := openAt(t, dir, 0)
	wantBlobs(t, after, blobs...)
	for i, b := range blobs {
		if _, err := after.Results(org, "").Get(t.Context(), b.Digest); (err == nil) != (i != 0) {
			t.Errorf("result %d: %v", i, err)
		}
	}
}

func TestAFullDiskIsAClearErrorAndLosesNothing(t *testing.T) {
	var full atomic.Bool
	s, err := open(t.TempDir(), Options{}, disk{free: freeSpace, sync: func(*os.File) error {
		if full.Load() {
			return syscall.ENOSPC
		}
		return nil
	}})
	must(t, err)
	before, after := seeded(1, 100), seeded(2, 10)
	put(t, s, before)
	used := s.Stats().Bytes

	full.Store(true)
	for _, b := range []cas.Blob{seeded(3, 1000), seeded(4, large)} {
		wantError(t, "Put", s.Blobs(org).Put(t.Context(), b), cas.ErrFull)
	}
	if stats := s.Stats(); stats.Blobs != 1 || stats.Bytes != used {
		t.Errorf("refused writes left something behind: %+v", stats)
	}
	full.Store(false)
	put(t, s, after)
	wantBlobs(t, reopen(t, s), before, after)
}

func TestAnInterruptedUploadIsClearedAway(t *testing.T) {
	s, b := openStore(t), seeded(1, large)
	r, w := io.Pipe()
	done := make(chan error)
	go func() { done <- s.Blobs(org).Write(t.Context(), b.Digest, r) }()
	_, err := w.Write(b.Data[:large-1])
	must(t, err)
	crashed := openAt(t, copyOf(t, s.dir), 0)
	w.CloseWithError(io.ErrNoProgress)
	wantError(t, "Write", <-done, io.ErrNoProgress)

	for _, s := range []*Store{s, crashed} {
		if files, _ := os.ReadDir(s.path(filesDir)); len(files) != 0 || !isMissing(t, s, b.Digest) || s.Stats().Bytes != 0 {
			t.Errorf("left %d files and %+v", len(files), s.Stats())
		}
	}
}

func TestAZeroedRecordIsNotAnEmptyResult(t *testing.T) {
	s, action := openStore(t), seeded(1, 1).Digest
	must(t, s.Results(org, "").Put(t.Context(), action, &repb.ActionResult{ExitCode: 1}))
	must(t, os.WriteFile(s.path(packName(0, packSuffix)), make([]byte, 4096), 0o600))
	_, err := s.Results(org, "").Get(t.Context(), action)
	wantError(t, "Get", err, cas.ErrNotFound)
}

func TestAReplacedResultStaysGoneWhenItsSuccessorIsReclaimedFirst(t *testing.T) {
	s, action := openStore(t), seeded(1, 1).Digest
	must(t, s.Results(org, "").Put(t.Context(), action, &repb.ActionResult{StdoutRaw: []byte("poisoned")}))
	s = reopen(t, s)
	must(t, s.Results(org, "").Put(t.Context(), action, &repb.ActionResult{StdoutRaw: []byte("repaired")}))
	must(t, s.exclusively(t.Context(), func() error { return s.rewrite(t.Context(), s.allPacks()[1:], s.clock.now()) }))

	_, err := reopen(t, s).Results(org, "").Get(t.Context(), action)
	wantError(t, "Get", err, cas.ErrNotFound)
}

func TestABackupUnderLoadRestores(t *testing.T) {
	s, action := openAt(t, t.TempDir(), 16<<20), seeded(0, 1).Digest
	blobs := []cas.Blob{seeded(1, large)}
	for i := range 100 {
		blobs = append(blobs, seeded(2+i, 10_000))
	}
	put(t, s, blobs...)
	must(t, s.Results(org, "").Put(t.Context(), action, resultOf(blobs...)))

	dir, n := t.TempDir(), 1000
	must(t, s.Backup(t.Context(), func(name string, size int64, content io.Reader) error {
		// Between any two files, write more and remove every pack that was there.
		n++
		put(t, s, seeded(n, 10_000))
		must(t, s.exclusively(t.Context(), func() error { return s.rewrite(t.Context(), s.allPacks(), 0) }))
		data, err := io.ReadAll(content)
		if int64(len(data)) != size {
			t.Errorf("%s: %d bytes, announced as %d", name, len(data), size)
		}
		path := filepath.Join(dir, name)
		return errors.Join(err, os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, data, 0o600))
	}))
	restored := openAt(t, dir, 0)
	wantBlobs(t, restored, blobs...)
	_, err := restored.Results(org, "").Get(t.Context(), action)
	must(t, err)
}
