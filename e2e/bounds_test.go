package e2e

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"

	"github.com/ciresk/ciresk/frontend/api"
)

func plain(r result) result {
	r.t.Helper()
	text := r.stdout + r.stderr
	if !utf8.ValidString(text) || strings.ContainsFunc(text, func(c rune) bool { return unicode.IsControl(c) && c != '\n' && c != '\t' }) {
		r.t.Fatalf("the output is not plain text: %q", shorten(text))
	}
	return r
}

// nextOf returns the command on the last line.
func nextOf(r result) string {
	r.t.Helper()
	lines := strings.Split(strings.TrimSuffix(r.stdout, "\n"), "\n")
	next, ok := strings.CutPrefix(lines[len(lines)-1], "next: ")
	if !ok {
		r.t.Fatalf("the output does not end in a next line: %s", r)
	}
	return next
}

func within(r result, lines, bytes int) result {
	r.t.Helper()
	if n := strings.Count(r.stdout+r.stderr, "\n"); n >= lines || len(r.stdout) > bytes {
		r.t.Fatalf("%d lines and %d bytes, want under %d and %d: %s", n, len(r.stdout), lines, bytes, r)
	}
	return r
}

// staysBounded runs a check that fails, then every reader of it, and the next commands that they print.
func staysBounded(w *world) api.Summary {
	w.t.Helper()
	const summaryBytes, logBytes, framing = 2000 * 4, 64 << 10, 2 << 10
	const logLines = 200 + 15 // with the tasks' names, the note, the budget and the next command
	w.sh(nextOf(within(plain(w.run("ci", "check").exits(1)), 120, summaryBytes+framing))).exits(0)
	for _, reader := range []string{"tests", "warnings", "artifacts", "explain-miss"} {
		r := within(plain(w.ok("ci", reader, "last")), 120, logBytes)
		within(plain(w.sh(nextOf(r)).exits(0)), logLines, logBytes+framing)
	}
	for _, flags := range []string{"", "--all", "--offset 0", "--grep . -C2"} {
		r := within(plain(w.sh("ciresk ci logs last "+flags).exits(0)), logLines, logBytes+framing)
		within(plain(w.sh(nextOf(r)).exits(0)), logLines, logBytes+framing)
	}
	within(w.ok("ci", "logs", "last", "--tail", "1000000", "--max-bytes", "262144"), 1<<20, 256<<10+framing)
	within(w.ok("ci", "summary", "last", "--detailed", "--json"), 2, 8000*4)
	return envelope[api.Summary](within(w.ok("ci", "summary", "last", "--json"), 2, summaryBytes)).Data
}

func failingScript(t *testing.T, script string) *world {
	t.Helper()
	w := newWorld(t, "tasks: {check: {run: 'bash script; false'}}\n")
	w.write("script", script)
	return w
}

func TestBoundsHoldForTenThousandFailingTests(t *testing.T) {
	t.Parallel()
	w := failingScript(t, `for ((i = 0; i < 10000; i++)); do
  printf -- '--- FAIL: TestCase%d (0.00s)\n    a_test.go:7: got\n        one\n        two\n        three\n        four\n        five\n        six\n' $i
done
printf 'FAIL\nFAIL\tdemo\t0.1s\n'`)
	if s := staysBounded(w); s.FailingTestsTotal != 10000 || len(s.FailingTests) == 0 || len(s.FailingTests) > 20 {
		t.Errorf("%d failing tests of %d", len(s.FailingTests), s.FailingTestsTotal)
	}
	w.ok("ci", "summary", "last").says("10000 failing tests, the first")
	if n := strings.Count(w.ok("ci", "tests", "last", "--junit").stdout, "<testcase "); n != 10000 {
		t.Errorf("the export has %d cases", n)
	}
}

func TestBoundsHoldForAHugeLog(t *testing.T) {
	t.Parallel()
	size := 16 << 20
	if long() {
		size = 1 << 30
	}
	w := failingScript(t, fmt.Sprintf("echo the start; yes 'a line of no interest to anyone at all' | head -c %d; echo; echo the end", size))
	if s := staysBounded(w); !strings.HasSuffix(strings.TrimSpace(s.Tail), "the end") {
		t.Errorf("the tail is %q", s.Tail)
	}
	w.ok("ci", "logs", "last", "--grep", "^the (start|end)").says("the start", "the end")
}

func TestBoundsHoldForOneHugeLine(t *testing.T) {
	t.Parallel()
	staysBounded(failingScript(t, `yes é | tr -d '\n' | head -c 10000000`))
}

func TestBinaryOutputAndEscapesNeverArriveRaw(t *testing.T) {
	t.Parallel()
	w := failingScript(t, `head -c 300000 /bin/sh; echo
printf -- '--- FAIL: Test\033[31mRed (0.00s)\n    a_test.go:1: \033]0;title\007\033[2Jwiped\r\302\233 1A\nFAIL\nFAIL\tdemo\t0.1s\n'`)
	staysBounded(w)
	plain(w.run("ci", "logs", "last", "--follow").exits(1))
	plain(w.ok("ci", "exec", "bash", "script"))
}

func TestBoundsHoldForTwoHundredTasks(t *testing.T) {
	t.Parallel()
	var names []string
	var tasks strings.Builder
	for i := range 200 {
		names = append(names, fmt.Sprint("task-", i))
		fmt.Fprintf(&tasks, "  task-%d: {run: 'seq 30; test %d -lt 50'}\n", i, i)
	}
	w := newWorld(t, "tasks:\n  check: {needs: ["+strings.Join(names, ", ")+"]}\n"+tasks.String())
	if s := staysBounded(w); s.TasksTotal < 200 {
		t.Errorf("the summary counts %d tasks", s.TasksTotal)
	}
}

func TestCompilerErrorsLeadWhenNoTestRan(t *testing.T) {
	t.Parallel()
	w := failingScript(t, `printf '# demo\n./main.go:3:2: undefined: missing\nFAIL\tdemo [build failed]\n'`)
	w.write("main.go", "package main\n")
	r := w.run("ci", "check").exits(1)
	if lines := strings.Split(r.stdout, "\n"); lines[1] != "1 error:" || !strings.HasPrefix(lines[2], "  main.go:3:2: undefined: missing") {
		t.Errorf("the error does not lead: %s", r)
	}
}

func TestGitHubActionsGetsAnnotationsButNoTaskCommands(t *testing.T) {
	t.Parallel()
	w := failingScript(t, `printf -- '--- FAIL: TestA (0.00s)\n    a_test.go:7: 100%% wrong\n        ::set-output name=x::y\nFAIL\nFAIL\tdemo\t0.1s\n'
echo '::add-mask::x'; echo ' ##[add-path]/tmp'; echo '`+"```"+`'`)
	w.write("go.mod", "module demo\n")
	w.write("a_test.go", "package demo\n")
	page := filepath.Join(w.home, "summary.md")
	w = w.with("GITHUB_ACTIONS=true", "GITHUB_ACTOR=octo", "GITHUB_STEP_SUMMARY="+page)

	w.run("ci", "check").exits(1).says("::error file=a_test.go,line=7,title=TestA::", "100%25 wrong%0A")
	if text := w.read(page); !strings.Contains(text, "TestA") || !strings.Contains(text, "``````text\n") {
		t.Errorf("the step summary:\n%s", text)
	}
	if s := w.summary(1, "ci", "wait", "last"); s.Actor != "ci:github-actions:octo" || !strings.Contains(s.Tail, "##[add-path]") {
		t.Errorf("the envelope has actor %s and tail %q", s.Actor, s.Tail)
	}
	for _, command := range []string{"wait last", "wait last --json", "logs last", "logs last --follow", "tests last", "exec bash script"} {
		r := w.sh("ciresk ci " + command)
		for line := range strings.Lines(r.stdout + r.stderr) {
			if !strings.HasPrefix(line, "::error file=a_test.go") && (strings.HasPrefix(strings.TrimSpace(line), "::") || strings.Contains(line, "##[")) {
				t.Errorf("%s printed the command %q", command, line)
			}
		}
	}
}
