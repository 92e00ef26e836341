package watch

import (
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/ciresk/ciresk/cas"
	"github.com/ciresk/ciresk/e2e/need"
	"github.com/ciresk/ciresk/frontend/check"
	"github.com/ciresk/ciresk/frontend/watch/link"
	"github.com/ciresk/ciresk/frontend/worktree"
	"github.com/ciresk/ciresk/frontend/worktree/treetest"
)

var seeds = flag.Int("seeds", 2, "how many seeds the property test tries")

// A fixture is a watcher without its loop, so that only questions make it scan.
type fixture struct {
	treetest.Repo
	*watcher
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newFixture(t *testing.T, files ...string) fixture {
	treetest.Isolate(t)
	// A socket's address has no room for this path.
	t.Setenv("CIRESK_HOME", filepath.Join(t.TempDir(), strings.Repeat("long", 30)))
	r := treetest.New(t, append(files, ".ciresk/ci.yaml", "tasks: {check: {run: 'true'}}")...)
	p, err := check.Open(r.Dir)
	must(t, err)
	must(t, p.Tree.MakeStateDir())
	f := fixture{r, newWatcher(p, nil, Options{Logf: t.Logf})}
	t.Cleanup(f.events.close)
	f.settle()
	need.That(t, !f.events.blind(), "file events in the temporary folder")
	return f
}

// age lets the clock pass what was just written, so that its stamps are trusted.
func age() { time.Sleep(30 * time.Millisecond) }

// settle scans once stamps can be trusted, so that later scans have only events to go by.
func (f fixture) settle() {
	age()
	f.events.lose()
	f.wantFresh()
}

func (f fixture) wantFresh() {
	f.T.Helper()
	snap, err := f.Catch(f.T.Context())
	must(f.T, err)
	if want := f.Root(); snap.Root() != want {
		f.T.Fatalf("the watcher has root %s; git and hashing give %s", snap.Root(), want)
	}
}

func TestWatchedAgreesWithGitAfterRandomChanges(t *testing.T) {
	for seed := range *seeds {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			f, rng := newFixture(t), rand.New(rand.NewPCG(uint64(seed), 2))
			for range 60 {
				for range 1 + rng.IntN(4) {
					t.Log(f.Mutate(rng))
				}
				if rng.IntN(2) == 0 {
					age()
				}
				f.wantFresh()
			}
		})
	}
}

func TestAThousandEditsAreEachSeenAtOnce(t *testing.T) {
	f := newFixture(t, "a/b/file", "", "c/file", "")
	listener, err := link.Listen(f.project.Tree)
	must(t, err)
	var serving sync.WaitGroup
	defer serving.Wait()
	defer listener.Close()
	serving.Go(func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			link.Answer(t.Context(), conn, f.watcher)
		}
	})
	command, err := check.Locate(f.Dir)
	must(t, err)
	for round := 0; round < 1000; {
		path, content := []string{"a/b/file", "c/file"}[round%2], fmt.Sprintf("%04d", round)
		f.Write(path, content)
		snap, err := link.Snapshot(t.Context(), command.Tree)
		if errors.Is(err, os.ErrDeadlineExceeded) {
			continue // On a loaded machine, a command would now scan by itself.
		}
		must(t, err)
		if file, err := snap.Lookup(path); err != nil || file.Digest != cas.Sum([]byte(content)) {
			t.Fatalf("round %d saw a stale %s: %v", round, path, err)
		}
		round++
	}
}

func TestAnEditVisitsOnlyTheFoldersAboveIt(t *testing.T) {
	f := newFixture(t, "a/b/file", "", "a/other/file", "", "c/file", "")
	f.Write("a/b/file", "edit")
	f.Git("add", "-A")
	var mu sync.Mutex
	var entered []string
	_, err := f.project.Tree.Scan(t.Context(), worktree.ScanOptions{Only: f.events.take(t.Context()), Enter: func(path string) {
		mu.Lock()
		defer mu.Unlock()
		entered = append(entered, path)
	}})
	must(t, err)
	if want := []string{"", "a", "a/b"}; !slices.Equal(entered, want) {
		t.Errorf("entered %q, want %q", entered, want)
	}
}

func TestBranchSwitchAndNewRules(t *testing.T) {
	f := newFixture(t, "a/x", "1", "a/y.log", "", "gone/x", "")
	f.Commit()
	f.Git("switch", "-qc", "other")
	f.Remove("gone")
	f.Write("a/x", "2", "new/deep/x", "")
	f.Commit()
	f.settle()
	for _, change := range []func(){
		func() { f.Git("switch", "-q", "main") },
		func() { f.Write("a/z.log", "", ".gitignore", "*.log\nout\n", "out/deep/x", "1") },
		func() { f.Write("out/deep/x", "2", ".gitignore", "") },
		func() { f.Write("out/deep/x", "3") },
		func() { f.Write(".git/info/exclude", "deep\n") },
		func() { f.Git("add", "--force", "out/deep/x") },
	} {
		change()
		age()
		f.wantFresh()
	}
}

func TestOverflowForcesAScan(t *testing.T) {
	f := newFixture(t, "busy/a", "", "busy/b", "", "quiet/file", "1")
	text, err := os.ReadFile("/proc/sys/fs/inotify/max_queued_events")
	limit, _ := strconv.Atoi(strings.TrimSpace(string(text)))
	need.That(t, err == nil && limit <= 1<<20, "a queue of file events that is small enough to fill")
	// While the lock is held, the queue is read once at most.
	f.events.mu.Lock()
	for i := range limit + 5000 {
		must(t, os.Chmod(f.Path([]string{"busy/a", "busy/b"}[i%2]), 0o644))
	}
	f.Write("quiet/file", "2")
	f.events.mu.Unlock()
	f.wantFresh()
	f.Write("quiet/file", "3")
	f.wantFresh()
}

func TestWithoutEventsEveryAnswerIsAScan(t *testing.T) {
	f := newFixture(t, "a/file", "1")
	f.events.mu.Lock()
	f.events.giveUp(errors.New("too many folders"))
	f.events.mu.Unlock()
	for _, content := range []string{"2", "3"} {
		f.Write("a/file", content)
		f.wantFresh()
	}
}

func TestChangesThatRaiseNoEventInTheirFolder(t *testing.T) {
	f := newFixture(t, "a/file", "1", "b/file", "1", "c/keep", "", "sub/repo/.gitignore", "x\n", "sub/repo/x", "")
	outside := treetest.Folder(t)
	must(t, os.Link(f.Path("a/file"), outside.Path("name")))
	f.In("sub/repo").Init()
	f.settle()
	outside.Write("name", "2")
	f.wantFresh()

	must(t, os.Link(f.Path("b/file"), f.Path("c/name")))
	f.Write("c/name", "2")
	f.wantFresh()

	f.In("sub/repo").Git("add", "--force", "x")
	f.wantFresh()

	parent := filepath.Dir(f.Dir)
	must(t, os.Rename(parent, parent+"-moved"))
	must(t, os.CopyFS(parent, os.DirFS(parent+"-moved")))
	f.Write(".ciresk/ci.yaml", "another")
	f.wantFresh()
}

func TestAScanningWatcherSeesAWriteThatRaisesNoEvent(t *testing.T) {
	f := newFixture(t, "a/file", "before")
	f.Scan = true
	outside := filepath.Join(t.TempDir(), "link")
	must(t, os.Link(filepath.Join(f.Dir, "a", "file"), outside))
	must(t, os.WriteFile(outside, []byte("after"), 0o644))
	f.wantFresh()
}
