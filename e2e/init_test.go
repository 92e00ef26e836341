package e2e

import (
	"slices"
	"strings"
	"testing"

	"github.com/ciresk/ciresk/e2e/need"
)

func TestInitWritesAManifestThatFindsABrokenTest(t *testing.T) {
	t.Parallel()
	need.Tool(t, "make")
	w := newWorld(t, "")
	w.write("my é/Makefile", "test:\n\tgrep -q right answer\n")
	w.write("my é/answer", "right")
	w.ok("ci", "init", "--dry-run").says("make test")
	w.run("ci", "validate").exits(2).says("ciresk ci init")

	w.ok("ci", "init").says("for make in my é", "next: ciresk ci check")
	w.ok("ci", "check")
	w.write("my é/answer", "wrong")
	w.run("ci", "check").exits(1)

	w.write(".ciresk/ci.yaml", "mine")
	w.in("my é").run("ci", "init").exits(2).says("--force")
	if got := w.read(".ciresk/ci.yaml"); got != "mine" {
		t.Fatalf("init replaced the manifest with %q", got)
	}
	w.ok("ci", "init", "--force")
	w.ok("ci", "validate").says("is valid")
}

func TestInitNeverWritesACheckThatPassesOnNothing(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "")
	w.ok("ci", "init").says("check fails until")
	w.run("ci", "check").exits(1).says("Replace these two lines")
}

func TestInitDoesNotRelyOnAnIgnoredLockFile(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "")
	w.write("package.json", `{"scripts": {"test": "jest"}}`)
	w.write("package-lock.json", "{}")
	w.ok("ci", "init", "--dry-run").says("npm ci")
	w.write(".gitignore", "package-lock.json\n")
	w.ok("ci", "init", "--dry-run").omits("npm ci")
}

func TestValidateNamesFaultsAndGlobsThatMatchNothing(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "tasks:\n  check:\n    run: x\n    inputs: [src, built]\n")
	w.write("src/a", "")
	w.write("built/a", "")
	w.write(".gitignore", "built\n")
	w.ok("ci", "validate").says(`"built" matches no file`).omits(`"src"`)
	w.write("other.yaml", "tasks:\n  check:\n    rnu: x\n")
	w.run("ci", "validate", "other.yaml").exits(2).says(`other.yaml:3:5: unknown key "rnu"; did you mean "run"?`)
	w.ok("ci", "validate", "--schema").says(`"targets_arg"`)
}

func TestWindowsFilesUnderAnOddPathGiveTheSameEvidence(t *testing.T) {
	t.Parallel()
	windows := func(text string) string { return "\ufeff" + strings.ReplaceAll(text, "\n", "\r\n") }
	w := newWorld(t, "")
	w.write("café app/.ciresk/ci.yaml", windows(`x-report: &report
  reports: [my out/*.xml]
tasks:
  check:
    <<: *report
    env: {VERSION: 1.20}
    run: |
      mkdir "my out"
      cp saved.txt "my out/é.xml"
      test "$VERSION" != 1.20
`))
	w.write("café app/my test.js", "")
	w.write("café app/saved.txt", windows(`<?xml version="1.0"?>
<testsuite><testcase classname="cart" name="adds"><failure>wrong total
    at f (my test.js:7:1)</failure></testcase></testsuite>
`))
	failing := w.in("café app").summary(1, "ci", "check").FailingTests
	if len(failing) != 1 || failing[0].File != "café app/my test.js" || failing[0].Line != 7 || failing[0].Message != "wrong total" {
		t.Fatalf("failing tests: %+v", failing)
	}
}

func TestAnEditChecksItsTargetAndTheDependents(t *testing.T) {
	t.Parallel()
	w := newWorld(t, `targets: {discover: go}
tasks:
  check: {run: echo, targets_arg: "{target}"}
  test: {needs: check}
`)
	w.write("go.mod", "module m\n")
	w.write("lib/lib.go", "package lib\n")
	w.write("api/api.go", "package api\nimport \"m/lib\"\n")
	w.write("tool/tool.go", "package tool\n")
	w.commit("start")
	w.write("lib/lib.go", "package lib // edited\n")
	for args, want := range map[string][]string{
		"check": {"./api", "./lib"}, "test": nil, "test --affected": {"./api", "./lib"}, "test -p tool": {"./tool"}, "check --full": nil,
	} {
		if s := w.summary(0, strings.Fields("ci "+args)...); !slices.Equal(s.Targets, want) {
			t.Errorf("ci %s: targets %q (%s), want %q", args, s.Targets, s.TargetsNote, want)
		}
	}
	w.run("ci", "test", "-p", "./tol").exits(2).says(`did you mean "./tool"?`)
}

// newNarrowedWorld has targets that pass while their file says good.
func newNarrowedWorld(t *testing.T) *world {
	t.Helper()
	w := newWorld(t, `targets: {declare: {a: {paths: [a]}, b: {paths: [b]}}}
tasks:
  check: {run: "for t in {targets}; do grep -q good $t/f; done", targets_arg: "{target}", full_arg: a b}
  test: {needs: check}
`)
	w.write("a/f", "good")
	w.write("b/f", "good")
	w.commit("start")
	return w
}

func (w *world) checksOnly(code int, targets string, flags ...string) {
	w.t.Helper()
	if s := w.summary(code, append([]string{"ci", "check"}, flags...)...); strings.Join(s.Targets, " ") != targets {
		w.t.Errorf("targets %q (%s), want %q", s.Targets, s.TargetsNote, targets)
	}
}

func TestCommittingToALocalBaseHidesNoFault(t *testing.T) {
	t.Parallel()
	w := newNarrowedWorld(t)
	w.write("a/f", "good, edited")
	w.checksOnly(0, "a")
	w.commit("checked")
	w.write("b/f", "good, edited")
	w.checksOnly(0, "b")

	w.write("a/f", "bad")
	w.commit("unchecked")
	w.write("b/f", "good again")
	w.checksOnly(1, "a b")
	w.checksOnly(0, "b", "--base", "HEAD")
	// A fix that is not committed does not clear the base.
	w.write("a/f", "good now")
	w.checksOnly(0, "a b")
	w.git("checkout", "a/f")
	w.checksOnly(1, "a b")

	w.write("a/f", "good at last")
	w.commit("fixed, unchecked")
	w.write("b/other", "1")
	w.checksOnly(0, "a b")
	w.write("b/other", "2")
	w.checksOnly(0, "a b")
	w.ok("ci", "test", "--affected")
	w.write("a/other", "1")
	w.checksOnly(0, "a b")
	w.ok("ci", "test", "--affected")
	w.commit("checked")
	w.write("b/other", "3")
	w.checksOnly(0, "b")
	if s := w.summary(0, "ci", "test", "--affected"); !slices.Equal(s.Targets, []string{"b"}) {
		t.Errorf("another kind has the targets %q, want only b", s.Targets)
	}
}

func TestNarrowingDoesNotOverruleAFailureOfTheSameFiles(t *testing.T) {
	t.Parallel()
	w := newNarrowedWorld(t)
	w.write("a/f", "bad")
	w.commit("a fault that no selection will find")
	for _, full := range []string{"check --full", "test"} {
		w.write("b/f", "good before "+full)
		w.checksOnly(0, "b")
		w.summary(1, strings.Fields("ci "+full)...)
		w.checksOnly(1, "")
		w.checksOnly(0, "b", "--affected")
	}
}
