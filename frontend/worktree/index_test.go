//go:build unix

package worktree

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"sync"
	"testing"

	"github.com/ciresk/ciresk/frontend/worktree/treetest"
)

func fill(r treetest.Repo, folders, files int) {
	for i := range folders * files {
		r.Write(fmt.Sprintf("d%d/f%d", i/files, i%files), fmt.Sprint(i))
	}
}

func indexPath(r treetest.Repo) string { return filepath.Join(open(r).StateDir(), treeIndexName) }

func statIndex(r treetest.Repo) os.FileInfo {
	info, err := os.Stat(indexPath(r))
	must(r.T, err)
	return info
}

func TestAnEditAppendsLittleAndTheIndexStaysBounded(t *testing.T) {
	r := newRepo(t)
	fill(r, 20, 50)
	age()
	scan(r)
	whole := statIndex(r)
	if scan(r); !statIndex(r).ModTime().Equal(whole.ModTime()) {
		t.Error("an unchanged tree wrote the index")
	}
	r.Write("d0/f0", "edit")
	scan(r)
	if now := statIndex(r); !os.SameFile(now, whole) || now.Size()-whole.Size() > whole.Size()/10 {
		t.Errorf("one edit took the index from %d to %d bytes, in place: %t", whole.Size(), now.Size(), os.SameFile(now, whole))
	}
	for i := range 120 {
		r.Write("d0/f0", fmt.Sprint("edit ", i))
		scan(r)
	}
	if size := statIndex(r).Size(); size > 2*whole.Size()+slackBytes {
		t.Errorf("the index grew from %d to %d bytes", whole.Size(), size)
	}
	wantTwin(r)
}

func TestDamagedStateGivesTheSameTree(t *testing.T) {
	r, rng := newRepo(t), rand.New(rand.NewPCG(1, 1))
	fill(r, 4, 4)
	age()
	want := wantTwin(r).Root()
	for round := range 40 {
		path := indexPath(r)
		if round%8 == 0 {
			path = filepath.Join(filepath.Dir(path), factsName)
		}
		data, err := os.ReadFile(path)
		must(t, err)
		if at := rng.IntN(len(data)); round%3 == 0 {
			data = data[:at]
		} else {
			data[at] ^= 1 << rng.IntN(8)
		}
		must(t, os.WriteFile(path, data, 0o600))
		if got := scan(r).Root(); got != want {
			t.Fatalf("round %d: got root %s, want %s", round, got, want)
		}
	}
}

func TestAHomeThatCannotBeWritten(t *testing.T) {
	r := newRepo(t, "a", "1", ".git/file", "")
	t.Setenv("CIRESK_HOME", r.Path(".git/file/home"))
	wantTwin(r)
	r.Write("a", "2")
	if saved := wantTwin(r).Saved(); saved != (Saved{}) {
		t.Errorf("the snapshot claims to be saved at %v", saved)
	}
}

func TestConcurrentScansShareAnIndex(t *testing.T) {
	r := newRepo(t)
	fill(r, 8, 20)
	for round := range 10 {
		r.Write(fmt.Sprintf("d%d/f0", round%8), fmt.Sprint("round ", round))
		want := r.Root()
		var scans sync.WaitGroup
		for range 8 {
			tree := open(r)
			scans.Go(func() {
				if snap, err := tree.Scan(t.Context(), ScanOptions{}); err != nil || snap.Root() != want {
					t.Errorf("round %d: got %v, %v; want root %s", round, snap, err, want)
				}
			})
		}
		scans.Wait()
	}
}

func TestAdoptReadsAnotherScansSnapshot(t *testing.T) {
	r := newRepo(t, "a/b", "1")
	saved := scan(r).Saved()
	r.Write("c", "2")
	scan(r)
	snap, err := open(r).Adopt(saved)
	must(t, err)
	if got := paths(t, snap); len(got) != 1 || got[0] != "a/b" {
		t.Errorf("adopted %q, want the earlier tree", got)
	}
	must(t, os.Remove(indexPath(r)))
	scan(r)
	_, err = open(r).Adopt(saved)
	wantError(t, err, "replaced")
}

func TestStateOfARemovedTreeIsCleared(t *testing.T) {
	gone := newRepo(t, "a", "")
	scan(gone)
	index := indexPath(gone)
	gone.Remove("")
	scan(treetest.New(t, "a", ""))
	if _, err := os.Stat(index); !os.IsNotExist(err) {
		t.Errorf("the index of a removed tree: %v", err)
	}
}
