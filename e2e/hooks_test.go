package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/ciresk/ciresk/frontend/api"
)

// gatedManifest passes only while the file "answer" holds 42.
const gatedManifest = `
guard:
  deny: [{command: make test, use: ciresk ci test}]
tasks:
  check: {needs: [test]}
  test: {run: bash test.sh}
`

func newGatedWorld(t *testing.T, answer string) *world {
	t.Helper()
	w := newWorld(t, gatedManifest)
	w.write("go.mod", "module example.com/quiz\n")
	w.write("quiz_test.go", "package quiz\n"+strings.Repeat("\n", 10))
	w.write("test.sh", `seq -f 'noise %g' 100
[ "$(cat answer)" = 42 ] && exit
printf -- '--- FAIL: TestAnswer (0.00s)\n    quiz_test.go:7: got %s\nFAIL\nFAIL\texample.com/quiz\t0.01s\n' "$(cat answer)"
exit 1
`)
	w.write("answer", answer)
	w.commit("start")
	w.git("init", "-q", "--bare", "../remote.git")
	w.git("remote", "add", "origin", "../remote.git")
	t.Cleanup(func() { w.run("ci", "watch", "--stop") })
	return w
}

func (w *world) pushed() string {
	return w.git("--git-dir=../remote.git", "for-each-ref", "--format=%(objectname)", "refs/heads/main")
}

func (w *world) hookDocument(event, fields string) string {
	return fmt.Sprintf(`{"session_id":"s1","cwd":%q,"hook_event_name":%q,"new_key":[1],%s}`, w.dir, event, fields)
}

func (w *world) aboutToRun(command string) *world {
	text, _ := json.Marshal(command)
	return w.feeding(w.hookDocument("PreToolUse", `"tool_name":"Bash","tool_input":{"command":`+string(text)+`}`))
}

func (w *world) gate(command string, flags ...string) result {
	w.t.Helper()
	return w.aboutToRun(command).ok(append([]string{"ci", "hook", "pretooluse", "--full"}, flags...)...)
}

func (r result) isSilent() {
	r.t.Helper()
	if r.stdout+r.stderr != "" {
		r.t.Fatalf("want no output: %s", r)
	}
}

func (r result) denies(texts ...string) result {
	r.t.Helper()
	return r.exits(0).says(`{"hookSpecificOutput":{"hookEventName":"PreToolUse","permissionDecision":"deny"`).says(texts...)
}

func TestHooksWithoutObjectionPrintNothingAndLeaveNothing(t *testing.T) {
	t.Parallel()
	w := newGatedWorld(t, "41")
	w.gate("cargo check -p core && git stash push").isSilent()
	w.in(w.home).gate("cargo test; git push").isSilent()
	w.aboutToRun("cargo test; git push").ok("ci", "hook", "pretooluse").isSilent()
	w.aboutToRun("ls").ok("ci", "hook", "guard").isSilent()
	w.gate("make test").denies("`ciresk ci test`")
	w.in(w.home).aboutToRun("cargo clippy --workspace").ok("ci", "hook", "pretooluse").denies("`ciresk ci lint`")
	if _, err := os.Stat(w.state); err == nil {
		t.Error("the hooks made local state")
	}
}

func TestEachClientGetsItsOwnFormat(t *testing.T) {
	t.Parallel()
	w := newGatedWorld(t, "42")
	cursor := fmt.Sprintf(`{"hook_event_name":"beforeShellExecution","cursor_version":"2.0","command":"cargo test","cwd":"","workspace_roots":[%q]}`, w.dir)
	w.in(w.home).feeding(cursor).ok("ci", "hook", "pretooluse", "--full").says(`{"permission":"deny"`, `"agent_message"`).omits("hookSpecificOutput")
	w.gate("cargo test", "--client", "codex").denies().omits(`"permission"`)
	w.feeding(w.hookDocument("PreToolUse", `"tool_name":"PowerShell","tool_input":{"command":"& cargo.exe test"}`)).ok("ci", "hook", "pretooluse", "--full").denies()
	w.feeding(w.hookDocument("PreToolUse", `"tool_name":"Write","tool_input":{"command":"cargo test"}`)).ok("ci", "hook", "pretooluse", "--full").isSilent()
}

func TestPushGateChecksWhatWouldBePushed(t *testing.T) {
	t.Parallel()
	w := newGatedWorld(t, "41")
	denial := w.gate("git push origin main").denies("quiz_test.go:7", "TestAnswer", "check failed", "noise 100", "next: ciresk ci ").omits("noise 70")
	job := ask[api.JobList](w, 0, "ci", "jobs").Data.Jobs[0]
	if denial.says(job.ID); job.Actor != "agent:claude-code" || job.Session != "s1" {
		t.Errorf("the gate's job is %s's in session %q", job.Actor, job.Session)
	}
	w.gate("gh pr create --fill").denies("quiz_test.go:7")
	w.in(w.home).gate("cd ../repo && git push").denies("quiz_test.go:7")

	w.write("answer", "42")
	w.gate("git push").denies("only once it is committed")
	w.write("other", "x")
	w.gate("git add other && git commit -m half && git push").denies("the commit that it would make", "quiz_test.go:7")
	w.gate("git checkout -b topic && git commit -am fix && git push origin main").denies("quiz_test.go:7")
	w.gate("git checkout -b topic && git commit -am fix && git push origin topic").isSilent()
	w.gate("sed -i s/2/3/ answer && git commit -am fix && git push").denies("command of its own")
	if status := w.git("status", "--porcelain", "--branch"); status != "## main\n M answer\n?? other" {
		t.Errorf("the gate changed the repository:\n%s", status)
	}

	w.git("branch", "broken")
	w.commit("fix")
	w.gate("git push").isSilent()
	w.gate("git push origin broken").denies("quiz_test.go:7")
	w.gate("git push --all").denies("quiz_test.go:7")
	w.write("answer", "43")
	w.gate("git push").denies("the working tree", "got 43", "The commit itself passes")
	w.gate("git stash -u && git push; git stash pop").isSilent()
	w.git("config", "push.default", "matching")
	w.gate("git push").denies("got 41")
}

func TestPushGateDeniesWhenThereIsNoVerdict(t *testing.T) {
	t.Parallel()
	w := newGatedWorld(t, "42")
	w.with("CIRESK_CI_URL=not a url", "CIRESK_CI_TOKEN=x").gate("git push").denies("has not passed", "next: ciresk ci doctor")
	w.gate("git push", "--from-a-later-release").denies("unknown flag")
	w.gate("ls", "--from-a-later-release").omits("deny")
	w.feeding(`{"tool_input":{"command":"git push"`).ok("ci", "hook", "pretooluse", "--full").denies("not a client's hook document")

	w.write(".ciresk/ci.yaml", "tasks: [")
	w.gate("git push").denies("ci.yaml", "next: ciresk ci validate")
	w.gate("vi .ciresk/ci.yaml").isSilent()

	w.write(".ciresk/ci.yaml", "tasks: {check: {run: sleep 1000}}")
	w.commit("slow")
	w.gate("git push", "--timeout", "1s").denies("no verdict within 1s")

	refs := "refs/heads/main " + w.git("rev-parse", "HEAD") + " refs/heads/main " + strings.Repeat("0", 40) + "\n"
	waiting := w.feeding(refs).start("ci", "hook", "pre-push", "origin", "url")
	waiting.await("as job")
	waiting.signal(syscall.SIGINT)
	waiting.wait().exits(1).says("interrupted", "next: ciresk ci wait ")
}

func TestGitHookGatesCommitsAndKeepsTheUsersHook(t *testing.T) {
	t.Parallel()
	w := newGatedWorld(t, "41")
	const theirs = "#!/usr/bin/env bash\ncat > ../refs-seen\n"
	w.write(".git/hooks/pre-push", theirs)
	w.ok("ci", "setup", "git").says("updated")
	w.write("answer", "42")
	w.sh("git push origin main").exits(1).says("quiz_test.go:7", "only once it is committed")

	fixed := w.commit("fix")
	w.ok("ci", "check")
	w.write("answer", "work in progress")
	w.sh("git push origin main").exits(0)
	if s := w.summary(0, "ci", "summary", "last"); w.pushed() != fixed || s.Cache.Hits != 1 {
		t.Errorf("pushed %q with cache %+v; want %s from the cache", w.pushed(), s.Cache, fixed)
	}
	if seen := w.read("../refs-seen"); !strings.HasPrefix(seen, "refs/heads/main "+fixed) {
		t.Errorf("the user's hook read %q", seen)
	}

	w.git("worktree", "add", "-q", "-b", "side", "../side")
	side := w.in("../side")
	side.write("answer", "40")
	side.commit("break")
	side.sh("git push origin side").exits(1).says("got 40")
	side.sh("git tag -a -m old v0 main~1 && git push origin v0 && git push origin :v0").exits(0).omits("ciresk")

	w.ok("ci", "setup", "git", "--remove")
	if got := w.read(".git/hooks/pre-push"); got != theirs {
		t.Errorf("after --remove the hook is %q", got)
	}
}

func TestStopSendsBackOnlyUncheckedChanges(t *testing.T) {
	t.Parallel()
	w := newGatedWorld(t, "41")
	w.write("the-users-own-edit", "x")
	start, stop := w.feeding(w.hookDocument("SessionStart", `"source":"startup"`)), w.feeding(w.hookDocument("Stop", `"stop_hook_active":false`))
	start.ok("ci", "hook", "session-start").isSilent()
	stop.ok("ci", "hook", "stop").isSilent()

	w.write("answer", "42")
	start.ok("ci", "hook", "session-start").isSilent()
	stop.ok("ci", "hook", "stop").says(`"decision":"block"`, "ciresk ci check")
	w.ok("ci", "check")
	stop.ok("ci", "hook", "stop").isSilent()

	w.write("answer", "43")
	w.run("ci", "check").exits(1)
	for n := 1; n <= 3; n++ {
		stop.ok("ci", "hook", "stop").says(fmt.Sprintf("Reminder %d of 3", n))
	}
	stop.ok("ci", "hook", "stop").isSilent()
	stop.ok("ci", "hook", "stop").isSilent()
	w.ok("ci", "watch", "--stop").says("stopped")
}

func TestStopFollowsAnAgentThatMoves(t *testing.T) {
	t.Parallel()
	w := newGatedWorld(t, "42")
	stopIn := func(dir string) result {
		there := *w
		there.dir = dir
		return w.feeding(there.hookDocument("Stop", `"stop_hook_active":false`)).ok("ci", "hook", "stop")
	}
	w.feeding(w.hookDocument("SessionStart", `"source":"startup"`)).ok("ci", "hook", "session-start")
	defer w.ok("ci", "watch", "--stop")

	other := filepath.Join(t.TempDir(), "other")
	w.git("worktree", "add", "-q", "-b", "topic", other)
	w.must(os.WriteFile(filepath.Join(other, "answer"), []byte("43"), 0o644))
	w.git("-C", other, "commit", "-qam", "break")
	stopIn(other).says(`"decision":"block"`, "Run `ciresk ci check`")

	outside := t.TempDir()
	stopIn(outside).isSilent()
	w.write("answer", "44")
	stopIn(outside).says(`"decision":"block"`, "Run `cd ")
	w.git("-C", other, "reset", "-q", "--hard", "HEAD~")
	w.in(other).ok("ci", "check")
	stopIn(other).isSilent()
}

func TestSetupFromTheCommandLine(t *testing.T) {
	t.Parallel()
	w := newGatedWorld(t, "42").with("CIRESK_CI_TOKEN=must-not-be-written")
	for _, client := range []string{"claude-code", "codex", "cursor", "git"} {
		w.ok("ci", "setup", client, "--dry-run").says("would create")
		w.ok("ci", "setup", client).says("created").omits("PATH")
		w.ok("ci", "setup", client).says("unchanged").omits("created", "updated")
		w.sh("grep -r must-not-be-written .").exits(1)
		w.ok("ci", "setup", client, "--remove").says("deleted")
		w.sh("git clean -nd; git status --porcelain").isSilent()
	}
	w.run("ci", "setup", "emacs").exits(2).says("claude-code, codex, cursor or git")
}

func TestDoctorNoticesHooksOfAnotherRelease(t *testing.T) {
	t.Parallel()
	w := newGatedWorld(t, "42")
	printed, settings := w.ok("ci", "claude-settings").stdout, filepath.Join(w.home, ".claude", "settings.json")
	w.write(settings, printed)
	w.ok("ci", "doctor").says("claude-code, in "+settings, "local checks only").omits("print them again")
	w.write(settings, strings.ReplaceAll(printed, "--release ", "--release v0.0.1-"))
	w.ok("ci", "doctor").says("v0.0.1-", "print them again")
	w.write(filepath.Join(w.state, "guard.yaml"), "secret: false")
	w.run("ci", "doctor").exits(2).says("guard.yaml", `unknown key "secret"`)
}

func TestPushGateChecksEveryTargetWhenTheBaseIsUnpublished(t *testing.T) {
	t.Parallel()
	w := newWorld(t, `targets: {declare: {a: {paths: [a]}, b: {paths: [b]}}}
tasks: {check: {run: "! grep broken", targets_arg: "{target}", full_arg: a b}}`)
	w.write("a", "broken")
	w.write("b", "1")
	w.commit("break a")
	w.git("checkout", "-qb", "topic")
	w.write("b", "2")
	w.commit("edit b")
	w.ok("ci", "check")
	w.gate("git push origin topic").denies("check failed")
}

func TestPushGateFollowsAnAgentOutOfItsProjectsFolder(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "")
	w.write("app/.ciresk/ci.yaml", `tasks: {check: {run: "false"}}`)
	w.commit("broken")
	w.in("app").gate("cd .. && git push").denies("check failed")
	w.with("CLAUDE_PROJECT_DIR=" + w.path("app")).gate("git push").denies("check failed")
	w.git("init", "-q", "../unrelated")
	w.in("app").gate("cd ../../unrelated && git push").isSilent()
}
