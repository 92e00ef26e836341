//go:build unix

package e2e

import (
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/ciresk/ciresk/frontend/api"
	"github.com/ciresk/ciresk/frontend/watch"
)

const showValue = "tasks: {check: {run: 'cat src/*; false'}}\n"

// wantSeen checks what the task of showValue found in the tree.
func wantSeen(w *world, want string) {
	w.t.Helper()
	if s := w.summary(1, "ci", "check"); strings.TrimSpace(s.Tail) != want {
		w.t.Fatalf("the task saw %q, want %q", s.Tail, want)
	}
}

func TestWatchedChecksNeverSeeAStaleTree(t *testing.T) {
	t.Parallel()
	w := newWorld(t, showValue)
	w.write("src/value", "main")
	w.commit("base")
	watcher := w.start("ci", "watch")
	watcher.await("synced")
	rounds := 30
	if long() {
		rounds = 1000
	}
	w.git("switch", "-qc", "work")
	for round := range rounds {
		w.write("src/value", fmt.Sprintf("%04d", round))
		wantSeen(w, fmt.Sprintf("%04d", round))
	}
	w.commit("work")
	w.git("switch", "-q", "main")
	w.write("src/x", "+x")
	wantSeen(w, "main+x")
	w.write(".gitignore", "x\n")
	wantSeen(w, "main")

	watcher.signal(syscall.SIGSTOP)
	w.write("src/value", "stopped")
	wantSeen(w, "stopped")
	watcher.signal(syscall.SIGCONT)
	w.write("src/value", "resumed")
	wantSeen(w, "resumed")
	watcher.signal(syscall.SIGKILL)
	watcher.wait()
	w.write("src/value", "killed")
	wantSeen(w, "killed")
	w.ok("ci", "watch", "--stop").says("no watcher")
}

func TestACheckAfterWatchUploadsNothing(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "tasks: {check: {run: 'true'}}\n")
	w.write("a", "1")
	w.ok("ci", "watch", "--once").says("synced 2 files", "budget: ")
	if tree := w.summary(0, "ci", "check").Tree; tree.UploadedBlobs != 0 {
		t.Errorf("after --once, the check sent %+v", tree)
	}
	watcher := w.start("ci", "watch")
	watcher.await("synced 2 files")
	w.write("../b", "2")
	w.must(os.Rename(w.path("../b"), w.path("b")))
	watcher.await("synced 3 files")
	if tree := w.summary(0, "ci", "check").Tree; tree.UploadedBlobs != 0 || tree.Files != 3 {
		t.Errorf("with a watcher, the check sent %+v", tree)
	}
	w.run("ci", "watch").exits(2).says("--stop")
	w.must(os.RemoveAll(w.dir))
	watcher.wait().exits(0).says("the working tree is gone")
}

func TestDetachKeepsOneWatcherAndHoldsNoPipe(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "tasks: {check: {run: 'true'}}\n")
	t.Cleanup(func() { w.ok("ci", "watch", "--stop") })
	var starts []*process
	for range 4 {
		starts = append(starts, w.start("ci", "watch", "--detach", "--json"))
	}
	pids := map[int]bool{}
	for _, start := range starts {
		pids[envelope[watch.Status](start.wait().exits(0)).Data.PID] = true
	}
	running := ask[watch.Status](w, 0, "ci", "watch", "--detach", "--run", "check").Data
	if len(pids) != 1 || pids[running.PID] || running.Run != "check" {
		t.Errorf("four starts gave the watchers %v, and --run gave %+v", pids, running)
	}
	w.run("ci", "watch", "--detach", "--run", "chek").exits(2).says("check")
	w.ok("ci", "watch", "--stop").says(fmt.Sprint(running.PID))
}

// startedJob returns the job that a watcher started after logging marker.
func startedJob(watcher *process, marker string) string {
	watcher.t.Helper()
	for {
		_, after, _ := strings.Cut(watcher.await(marker).stderr, marker)
		if _, rest, ok := strings.Cut(after, "as job "); ok && strings.Contains(rest, "\n") {
			return strings.Fields(rest)[0]
		}
		select {
		case <-watcher.printed:
		case <-time.After(patience):
			watcher.t.Fatalf("no job was started: %s", watcher.soFar())
		}
	}
}

func TestWatchRunsAheadAndCancelsOnlyWhatNoOneWaitsFor(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "tasks: {check: {run: 'if [ -e slow ]; then sleep 600; fi'}}\n")
	w.write("slow", "")
	watcher := w.start("ci", "watch", "--run", "check")
	unclaimed := startedJob(watcher, "synced 2 files")
	w.write("third", "")
	claimed := startedJob(watcher, "synced 3 files")
	w.summary(6, "ci", "wait", unclaimed)

	waiting := w.start("ci", "check")
	waiting.await(claimed)
	w.must(os.Remove(w.path("slow")))
	w.write("a", "")
	w.write("b", "")
	ahead := startedJob(watcher, "synced 4 files")
	if s := w.summary(0, "ci", "summary", claimed); s.State.Done() {
		t.Errorf("the job that a check waits for is %s", s.State)
	}
	w.ok("ci", "cancel", claimed)
	waiting.wait().exits(6)

	w.ok("ci", "wait", ahead)
	if s := w.summary(0, "ci", "check"); s.Cache.Misses != 0 && !s.Deduplicated {
		t.Errorf("the check ran again: %+v", s.Cache)
	}
}

func TestRapidEditsCostAtMostTwoRuns(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "tasks: {check: {run: 'true'}}\n")
	watcher := w.start("ci", "watch", "--run", "check")
	startedJob(watcher, "synced 1 files")
	for i := range 20 {
		w.write(fmt.Sprint("edit", i), "")
	}
	startedJob(watcher, "synced 21 files")
	if jobs := ask[api.JobList](w, 0, "ci", "jobs").Data.Jobs; len(jobs) > 1+2 {
		t.Errorf("twenty edits cost %d jobs", len(jobs)-1)
	}
}
