package store

import (
	"runtime"
	"slices"
	"testing"

	"github.com/ciresk/ciresk/cas"
	"github.com/ciresk/ciresk/cas/merkle"
)

// putTree stores 100,000 files in 1,000 folders, and returns the folders.
func putTree(b *testing.B, s *Store) (folders []cas.Blob) {
	files := make([]cas.Blob, 100_000)
	for i := range files {
		files[i] = seeded(i, 64)
	}
	for some := range slices.Chunk(files, 100) {
		folders = append(folders, folder(merkle.File, some...))
	}
	put(b, s, append(files, folders...)...)
	return folders
}

func BenchmarkOpenWith100kBlobs(b *testing.B) {
	s := openStore(b)
	putTree(b, s)
	must(b, s.Close())
	dir, heap := s.dir, func() float64 {
		var m runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&m)
		return float64(m.HeapAlloc)
	}
	for b.Loop() {
		again, err := Open(dir, Options{})
		must(b, err)
		must(b, again.Close())
	}
	before := heap()
	s = openAt(b, dir, 0)
	b.ReportMetric((heap()-before)/float64(s.Stats().Blobs), "heap-B/blob")
}

func BenchmarkHold100kFiles(b *testing.B) {
	s := openStore(b)
	root := folder(merkle.Dir, putTree(b, s)...)
	put(b, s, root)
	for name, prepare := range map[string]func(){"unseen": s.holds.forgetComplete, "seen": func() {}} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				prepare()
				release, err := s.Hold(b.Context(), org, cas.Holding{Trees: []cas.Digest{root.Digest}})
				must(b, err)
				release()
			}
		})
	}
}
