package e2e

import (
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/ciresk/ciresk/frontend/api"
)

func wantCache(t *testing.T, s api.Summary, hits, misses int) {
	t.Helper()
	if s.Cache.Hits != hits || s.Cache.Misses != misses {
		t.Fatalf("got %+v, want %d hits and %d misses; tasks: %+v", s.Cache, hits, misses, s.Tasks)
	}
}

func TestBreakFixAndHit(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "tasks: {check: {run: 'cat answer; grep -q yes answer'}}\n")
	w.write("answer", "yes\n")
	first := w.summary(0, "ci", "check")
	wantCache(t, first, 0, 1)
	w.write("answer", "no!\n")
	if s := w.summary(1, "ci", "check"); s.FirstFailedTask != "check" || !strings.Contains(s.Tail, "no!") {
		t.Errorf("the failure's evidence: %+v", s)
	}
	w.write("answer", "yes\n")
	wantCache(t, w.summary(0, "ci", "check"), 1, 0)
	w.ok("ci", "summary", "last", "--detailed").says("from job " + first.ID)
	w.ok("ci", "drop", "last").says("check")
	wantCache(t, w.summary(0, "ci", "check"), 0, 1)
}

func TestIdenticalSubmissionsAreOneJob(t *testing.T) {
	t.Parallel()
	w := newWorld(t, endlessCheck)
	first := w.summary(0, "ci", "run", "check")
	if first.Deduplicated || first.Tree.Root.IsZero() {
		t.Errorf("the first submission: %+v", first)
	}
	if second := w.summary(0, "ci", "run", "check"); second.ID != first.ID || !second.Deduplicated {
		t.Errorf("the second is job %s (deduplicated: %v), want %s", second.ID, second.Deduplicated, first.ID)
	}
	for _, flag := range []string{"--no-dedup", "--no-cache", "--untrusted"} {
		r := w.run("ci", "run", "check", flag, "--json")
		if envelope[api.Summary](r).Data.ID == first.ID {
			t.Errorf("%s joined the first job", flag)
		}
	}
}

func TestTaskThatChangesATrackedFileIsNotRecorded(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "tasks: {check: {run: 'echo more >> notes.txt'}}\n")
	w.write("notes.txt", "one\n")
	w.commit("start")
	for range 2 {
		s := w.summary(0, "ci", "check")
		if note := taskOf(t, s, "check").CacheNote; s.Cache.Hits+s.Cache.Writes != 0 || !strings.Contains(note, "notes.txt") {
			t.Fatalf("cache %+v, note %q", s.Cache, note)
		}
	}
	w.ok("ci", "explain-miss", "last").says("notes.txt")
	if got := w.read("notes.txt"); got != "one\n" {
		t.Errorf("the local file became %q", got)
	}
}

func TestExplainMissNamesWhatChanged(t *testing.T) {
	t.Parallel()
	manifest := "tasks: {check: {run: 'cat src/*', inputs: [src/**], env: {MODE: fast}}}\n"
	w := newWorld(t, manifest)
	w.write("src/a", "1")
	w.write("src/b", "1")
	w.ok("ci", "check")
	w.ok("ci", "explain-miss", "last").says("first")

	w.write("README", "outside the inputs")
	wantCache(t, w.summary(0, "ci", "check"), 1, 0)

	w.write("src/b", "2")
	w.ok("ci", "check")
	w.ok("ci", "explain-miss", "last").says("changed file src/b").omits("src/a", "README")

	w.write(".ciresk/ci.yaml", strings.Replace(manifest, "fast", "slow", 1))
	w.ok("ci", "check")
	w.ok("ci", "explain-miss", "last").says("changed env MODE").omits("src/b")

	w.ok("ci", "check", "--no-cache")
	w.ok("ci", "explain-miss", "last").says("--no-cache")
}

func TestUpgradedToolIsAMissThatNamesIt(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "tasks: {check: {run: node}}\n")
	w = w.with("PATH=" + w.home + "/bin:" + os.Getenv("PATH"))
	w.write(w.home+"/bin/node", "#!/bin/sh\necho v20.0.0\n")
	w.ok("ci", "check")
	w.write(w.home+"/bin/node", "#!/bin/sh\necho v22.10.0\n")
	wantCache(t, w.summary(0, "ci", "check"), 0, 1)
	w.ok("ci", "explain-miss", "last").says("toolchain", "node")
}

func TestOutputsReachDependentsAndDownloads(t *testing.T) {
	t.Parallel()
	w := newWorld(t, `
tasks:
  build:
    run: |
      mkdir -p "out/é dir"
      printf '#!/bin/sh\necho built\n' > out/tool && chmod +x out/tool
      echo data > "out/é dir/a b.txt"
      ln -s tool out/alias
    outputs: [out]
    inputs: [src]
  test: {needs: [build], run: 'test $(out/alias) = built'}
`)
	w.write("src", "1")
	wantCache(t, w.summary(0, "ci", "test"), 0, 2)
	w.write("other", "only the test sees this")
	wantCache(t, w.summary(0, "ci", "test"), 1, 1)

	w.ok("ci", "artifacts", "last").says("out/tool", "out/é dir/a b.txt", "out/alias -> tool")
	w.ok("ci", "artifacts", "--download", "../got", "last")
	w.sh("../got/out/alias && cat '../got/out/é dir/a b.txt'").exits(0).says("built\ndata\n")
}

func TestFailedNeedSkipsItsDependents(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "tasks: {build: {run: 'exit 3'}, test: {needs: [build], run: 'true'}}\n")
	s := w.summary(1, "ci", "test")
	if build := taskOf(t, s, "build"); *build.ExitCode != 3 || taskOf(t, s, "test").State != api.Skipped {
		t.Errorf("tasks: %+v", s.Tasks)
	}
}

func TestFailFastEndsTheJobAtTheFirstFailure(t *testing.T) {
	t.Parallel()
	w := newWorld(t, `
tasks:
  check: {needs: [quick, slow]}
  quick: {run: 'printf -- "--- FAIL: TestQuick (0.00s)\nFAIL\nFAIL\tdemo\t0.1s\n"; false'}
  slow: {run: sleep 3000}
`)
	cell := w.serve("worker: {slots: 2}\n")
	w = w.using(cell, cell.token)
	s := w.summary(1, "ci", "check", "--fail-fast")
	if s.FirstFailedTask != "quick" || s.FailingTestsTotal != 1 || !taskOf(t, s, "slow").State.Done() {
		t.Errorf("got %+v", s)
	}

	// Without the flag the job goes on, and shows the failure meanwhile.
	s = w.summary(0, "ci", "run", "check")
	for taskOf(t, s, "quick").State != api.Failed {
		s = w.summary(7, "ci", "wait", s.ID, "--timeout", "100ms")
	}
	w.ok("ci", "summary", s.ID).says("running", "TestQuick")
}

func TestShardsAreToldApart(t *testing.T) {
	t.Parallel()
	w := newWorld(t, `
tasks:
  test: {shards: 3, run: 'echo shard $CIRESK_SHARD_INDEX of $CIRESK_SHARD_COUNT; test $CIRESK_SHARD_INDEX != 1'}
`)
	s := w.summary(1, "ci", "test")
	w.sh(s.Next).exits(0).says("shard 1 of 3").omits("shard 0")
	w.ok("ci", "logs", s.ID, "--all").says("shard 0 of 3", "shard 2 of 3")
	wantCache(t, w.summary(1, "ci", "test"), 2, 1)
}

// failsOnce passes from its second run on, by a mark in the task's warm home.
const failsOnce = `if [ ! -e ~/ran ]; then touch ~/ran; exit 1; fi`

func TestRetriesRerunAFailure(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "tasks:\n  test: {retries: 2, run: '"+failsOnce+"'}\n  lint: {retries: 2, run: 'false'}\n")
	if task := taskOf(t, w.summary(0, "ci", "test"), "test"); task.Attempts != 2 {
		t.Errorf("a task that failed once took %d attempts", task.Attempts)
	}
	w.run("ci", "lint").exits(1).says("3 attempts")
}

func TestCleanUsesNoWarmState(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "tasks: {check: {keep: [warm], run: 'mkdir -p warm; ls warm/mark ~/mark || true; touch warm/mark ~/mark'}}\n")
	w.ok("ci", "check")
	w.ok("ci", "check", "--no-cache")
	w.ok("ci", "logs", "last", "--all").omits("No such file")
	w.ok("ci", "check", "--clean")
	if r := w.ok("ci", "logs", "last", "--all"); strings.Count(r.stdout, "No such file") != 2 {
		t.Errorf("want both marks gone: %s", r)
	}
}

func TestRefRunsTheCommitNotTheWorkingTree(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "tasks: {check: {run: 'grep -q yes answer'}}\n")
	w.write("answer", "no\n")
	w.commit("broken")
	w.write("answer", "yes\n")
	w.ok("ci", "check")
	w.run("ci", "check", "--ref", "HEAD").exits(1)
	w.commit("fixed")
	w.write("answer", "no\n")
	wantCache(t, w.summary(0, "ci", "check", "--ref", "main"), 1, 0)
	w.run("ci", "check", "--ref", "nowhere").exits(2).says("nowhere")
}

func TestLogsOutliveACancelAndATimeout(t *testing.T) {
	t.Parallel()
	w := newWorld(t, endlessCheck)
	job := w.underway()
	if c := ask[api.Cancellation](w, 0, "ci", "cancel", job).Data; !c.Cancelled {
		t.Errorf("got %+v", c)
	}
	w.sh(w.summary(6, "ci", "wait", job).Next).omits("ciresk:")
	w.ok("ci", "logs", job, "--task", "check").says("underway")
	w.ok("ci", "cancel", job).says("already ended")

	w.write(".ciresk/ci.yaml", strings.Replace(endlessCheck, "run:", "timeout: 3s, run:", 1))
	if s := w.summary(7, "ci", "check"); s.Verdict != api.TimedOut || !strings.Contains(s.Tail, "underway") {
		t.Errorf("got %+v", s)
	}
	w.ok("ci", "logs", "last").says("underway")
}

func TestExecStreamsACommandsOwnOutput(t *testing.T) {
	t.Parallel()
	w := newWorld(t, passingCheck)
	w.write("sub/file", "")
	r := w.in("sub").ok("ci", "exec", "sh", "-c", `ls; printf '%s|' "$@"`, "-", "a b", "--json", "$HOME")
	if want := "file\na b|--json|$HOME|\n"; r.stdout != want {
		t.Errorf("want %q: %s", want, r)
	}
	w.run("ci", "exec", "--", "sh", "-c", "exit 42").exits(1).says("exit 42")
	for range 2 {
		if s := w.summary(0, "ci", "exec", "--", "echo", "hello"); s.Cache.Hits+s.Cache.Writes != 0 {
			t.Errorf("exec used the cache: %+v", s.Cache)
		}
	}
	live := w.start("ci", "exec", "--", "sh", "-c", "echo under''way; sleep 3000")
	live.await("underway")
	w.ok("ci", "cancel", "last")
	live.wait().exits(6)
}

func TestJobsAreAttributed(t *testing.T) {
	t.Parallel()
	w := newWorld(t, passingCheck)
	w.ok("ci", "check")
	w.with("CLAUDE_CODE_CHILD_SESSION=1", "CLAUDE_CODE_SESSION_ID=s1").ok("ci", "check")
	w.with("CIRESK_ACTOR=ignored").ok("ci", "check", "--actor", "release")
	var got []string
	for _, job := range ask[api.JobList](w, 0, "ci", "jobs").Data.Jobs {
		got = append(got, job.Actor+"/"+job.Session)
	}
	if want := []string{"release/", "agent:claude-code/s1", "user:tester/"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
	w.ok("ci", "budget").says("user:tester", "resets")
}

func TestAPassWithoutItsDeclaredOutputIsNotRecorded(t *testing.T) {
	t.Parallel()
	w := newWorld(t, `tasks: {check: {run: "true", outputs: [app]}}`)
	if s := w.summary(0, "ci", "check"); s.Cache.Writes != 0 || !strings.Contains(s.Tasks[0].CacheNote, "no output app") {
		t.Errorf("cache %+v, note %q", s.Cache, s.Tasks[0].CacheNote)
	}
}
