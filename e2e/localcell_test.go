package e2e

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/ciresk/ciresk/e2e/need"
	"github.com/ciresk/ciresk/frontend/api"
	"github.com/ciresk/ciresk/frontend/home"
	"github.com/ciresk/ciresk/frontend/localcell"
)

const (
	passingCheck = "tasks: {check: {run: 'true'}}\n"
	// endlessCheck runs until it is stopped. The quotes keep its marker out of anything that repeats the command.
	endlessCheck = "tasks: {check: {run: 'echo under\"\"way; sleep 3000'}}\n"
)

type localStatus struct {
	Running bool   `json:"running"`
	URL     string `json:"url"`
	GRPC    string `json:"grpc"`
	PID     int    `json:"pid"`
	Dir     string `json:"dir"`
}

func (w *world) localCell(command string) localStatus {
	w.t.Helper()
	return ask[localStatus](w, 0, "cell", command).Data
}

// underway queues endlessCheck, and returns its job once the task has printed.
func (w *world) underway(flags ...string) string {
	w.t.Helper()
	id := w.summary(0, append([]string{"ci", "run", "check"}, flags...)...).ID
	follower := w.start("ci", "logs", id, "--follow")
	follower.await("underway")
	follower.stop()
	return id
}

func (w *world) crash(cell localStatus) {
	w.t.Helper()
	p, err := os.FindProcess(cell.PID)
	w.must(err)
	w.must(p.Kill())
	lock, err := home.Lock(w.t.Context(), filepath.Join(cell.Dir, "cell.lock"))
	w.must(err)
	w.must(lock.Close())
}

func TestEightRacingCommandsStartOneCell(t *testing.T) {
	t.Parallel()
	w := newWorld(t, passingCheck)
	var racers []*process
	for range 8 {
		racers = append(racers, w.start("ci", "check", "--no-dedup"))
	}
	for _, racer := range racers {
		racer.wait().exits(0)
	}
	cell := w.localCell("status")
	if jobs := ask[api.JobList](w, 0, "ci", "jobs").Data.Jobs; len(jobs) != 8 {
		t.Errorf("the cell has %d jobs, want 8", len(jobs))
	}
	// Each start moves the log before it aside.
	if _, err := os.Stat(localcell.LogPath(cell.Dir) + ".old"); err == nil {
		t.Error("a second cell was started")
	}
}

func TestLocalCellIsPrivateAndKeepsItsPorts(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "")
	if w.localCell("status").Running {
		t.Fatal("a cell is running before any was started")
	}
	first := w.localCell("start")
	if !strings.HasPrefix(first.URL, "http://127.0.0.1:") || !strings.HasPrefix(first.GRPC, "127.0.0.1:") {
		t.Errorf("not on loopback: %+v", first)
	}
	if info, err := os.Stat(filepath.Join(first.Dir, "token")); err != nil || info.Mode().Perm() != 0o600 {
		t.Errorf("the token's file: %v, %v", info, err)
	}
	w.with("CIRESK_CI_URL="+first.URL).run("ci", "jobs").exits(3).says("ciresk login")
	w.with("CIRESK_CI_TOKEN=wrong").run("ci", "jobs").exits(3)
	if again := w.localCell("start"); again != first {
		t.Errorf("a second start gave %+v, want %+v", again, first)
	}

	w.ok("cell", "stop").says("stopped")
	w.ok("cell", "stop").says("not running")
	second := w.localCell("start")
	// Another test may have been handed one of the ports meanwhile, but hardly both.
	if second.PID == first.PID || (second.URL != first.URL && second.GRPC != first.GRPC) {
		t.Errorf("after a restart: %+v, before: %+v", second, first)
	}
}

func TestTokenNeverReachesWhoeverTookADeadCellsPort(t *testing.T) {
	t.Parallel()
	w := newWorld(t, passingCheck)
	dead := w.localCell("start")
	w.crash(dead)
	squatter, err := net.Listen("tcp", strings.TrimPrefix(dead.URL, "http://"))
	if err != nil {
		t.Skipf("something else took the port first: %v", err)
	}
	heard := make(chan []byte)
	go func() {
		var all bytes.Buffer
		for {
			conn, err := squatter.Accept()
			if err != nil {
				heard <- all.Bytes()
				return
			}
			_, _ = io.CopyN(&all, conn, 1)
			conn.Close()
		}
	}()

	w.ok("ci", "check")
	w.must(squatter.Close())
	if got := <-heard; len(got) > 0 {
		t.Errorf("the squatter was sent %q", got)
	}
	if fresh := w.localCell("status"); fresh.URL == dead.URL {
		t.Errorf("the new cell claims the squatter's address %s", fresh.URL)
	}
}

func TestLocalCellKeepsNothingOfItsStarter(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "")
	// The line ends only if the cell holds neither the standard streams nor the extra descriptor.
	w.with("CLAUDE_CODE_SESSION_ID=s1", "CODEX_THREAD_ID=s2", "ANTHROPIC_API_KEY=dummy", "GIT_DIR=.git").
		sh("ciresk cell start 7>&1 2>&1 | cat").exits(0)

	need.That(t, runtime.GOOS == "linux", "/proc")
	proc := fmt.Sprintf("/proc/%d/", w.localCell("status").PID)
	env, err := os.ReadFile(proc + "environ")
	if os.IsPermission(err) {
		return // The cell hides itself from its user's other processes.
	}
	w.must(err)
	for _, name := range []string{"CLAUDE", "CODEX", "ANTHROPIC", "GIT_DIR"} {
		if bytes.Contains(env, []byte("\x00"+name)) {
			t.Errorf("the cell inherited %s", name)
		}
	}
	if dir, err := os.Readlink(proc + "cwd"); dir != "/" {
		t.Errorf("the cell runs in %q (%v), want /", dir, err)
	}
}

func TestFailedStartShowsTheCause(t *testing.T) {
	t.Parallel()
	w := newWorld(t, passingCheck)
	w.write(filepath.Join(w.state, "cell", "cell.yaml"), "storag: {}\n")
	w.run("ci", "check").exits(8).says("cannot start the local cell", "cell.yaml", `"storag"`)
}

// withOwnBinary returns the world with a copy of ciresk, and a function that "upgrades" it.
func (w *world) withOwnBinary() (*world, func()) {
	other := *w
	other.program = filepath.Join(w.home, "ciresk")
	w.must(copyProgram(w.program, other.program))
	return &other, func() { w.must(os.Chtimes(other.program, time.Time{}, time.Now().Add(time.Hour))) }
}

func TestNewBinaryReplacesTheCellOnceItIsIdle(t *testing.T) {
	t.Parallel()
	w, upgrade := newWorld(t, endlessCheck).withOwnBinary()
	job := w.underway()
	old := w.localCell("status")
	upgrade()

	w.ok("ci", "summary", job).says("running", "the local cell is in use")
	w.ok("ci", "cancel", job)
	w.run("ci", "wait", job).exits(6)
	w.ok("ci", "logs", job, "--all").says("underway")
	fresh := w.localCell("start")
	if fresh.PID == old.PID {
		t.Fatal("the idle cell was not replaced")
	}
	if again := w.localCell("start"); again.PID != fresh.PID {
		t.Error("the new cell was replaced as well")
	}
}

func TestForegroundCellIsUsedAndNeverReplaced(t *testing.T) {
	t.Parallel()
	w, upgrade := newWorld(t, passingCheck).withOwnBinary()
	served := w.serveFrom(filepath.Join(w.state, "cell"), "")
	upgrade()
	w.ok("ci", "check").omits("note:")
	if pid := w.localCell("status").PID; pid != served.cmd.Process.Pid {
		t.Errorf("the local cell is pid %d, want the one in the foreground, %d", pid, served.cmd.Process.Pid)
	}
	w.run("cell", "serve").exits(2).says("another cell is using")
}

func TestTasksFindTheToolsOnTheCallersPath(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "tasks: {check: {run: 'test $(greet) = new'}}\n")
	withTools := func(version string) *world {
		dir := filepath.Join(w.home, version, "bin")
		w.write(filepath.Join(dir, "greet"), "#!/bin/sh\necho "+version+"\n")
		return w.with("PATH=" + dir + string(filepath.ListSeparator) + os.Getenv("PATH"))
	}
	withTools("old").run("ci", "check").exits(1)
	withTools("new").ok("ci", "check").says("PATH now finds another greet")

	before := w.localCell("status")
	if after := w.with("PATH=" + os.Getenv("PATH")).localCell("start"); after.PID != before.PID {
		t.Error("a caller with fewer tools replaced the cell")
	}
}

func TestWaitingCommandOutlivesACrashButNotAStop(t *testing.T) {
	t.Parallel()
	w := newWorld(t, endlessCheck)
	job := w.underway()
	waiter := w.start("ci", "wait", job)
	waiter.await("job " + job)
	w.crash(w.localCell("status"))
	w.ok("ci", "cancel", job)
	if r := waiter.wait(); r.code == 0 || !strings.Contains(r.stdout, job) {
		t.Errorf("want the job's own verdict: %s", r)
	}

	job = w.underway()
	waiter = w.start("ci", "wait", job)
	waiter.await("job " + job)
	w.ok("cell", "stop")
	if r := waiter.wait(); r.code == 0 || w.localCell("status").Running {
		t.Errorf("want a failure, and the cell left stopped: %s", r)
	}
}

func TestCellEndsWhenItsFolderIsDeleted(t *testing.T) {
	t.Parallel()
	w := newWorld(t, passingCheck)
	old := w.localCell("start")
	kept := filepath.Join(w.home, "cell.lock")
	w.must(os.Link(filepath.Join(old.Dir, "cell.lock"), kept))
	w.must(os.Rename(w.state, w.state+".gone")) // In one step, as the cell may be writing there.
	w.ok("ci", "check")
	fresh := w.localCell("status")

	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	lock, err := home.Lock(ctx, kept)
	w.must(err)
	w.must(lock.Close())
	if now := w.localCell("status"); now != fresh || fresh.PID == old.PID {
		t.Errorf("after the old cell ended: %+v, want %+v", now, fresh)
	}
	w.ok("ci", "check", "--no-cache")
}
