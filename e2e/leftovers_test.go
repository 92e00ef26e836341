package e2e

import (
	"os"
	"strings"
	"testing"

	"github.com/ciresk/ciresk/e2e/need"
)

// failsAfter checks that a tree passes, and that warm state does not hide what edit breaks.
func failsAfter(w *world, edit func()) {
	w.t.Helper()
	w.ok("ci", "check", "--no-cache")
	edit()
	w.run("ci", "check").exits(1)
}

func TestKeptObjectsDoNotHideWhatMakeCannotSee(t *testing.T) {
	t.Parallel()
	need.Tool(t, "make")
	const (
		manifest = "tasks: {check: {run: make test, keep: [build]}}"
		makefile = `test: build/app
	grep -q needed $< && ! grep -q broken $<
build/app: $(patsubst %.c,build/%.o,$(wildcard *.c lib/*.c))
	cat $^ > $@
build/%.o: %.c
	mkdir -p $(@D) && echo $(FLAGS) | cat $< - > $@
`
	)
	for name, edit := range map[string]func(*world){
		"a deleted folder": func(w *world) { w.must(os.RemoveAll(w.path("lib"))) },
		"the makefile":     func(w *world) { w.write("Makefile", makefile+"FLAGS = broken\n") },
		"the command":      func(w *world) { w.write(".ciresk/ci.yaml", strings.Replace(manifest, "test", "test FLAGS=broken", 1)) },
		"a variable":       func(w *world) { w.write(".ciresk/ci.yaml", manifest+"\nenv: {FLAGS: broken}") },
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, manifest)
			w.write("Makefile", makefile)
			w.write("main.c", "main\n")
			w.write("lib/lib.c", "needed\n")
			failsAfter(w, func() { edit(w) })
		})
	}
}

func TestTasksWithOtherVariablesShareNoKeptFolder(t *testing.T) {
	t.Parallel()
	w := newWorld(t, `tasks:
  lax: {run: mkdir build, keep: [build]}
  check: {needs: [lax], run: test ! -e build, keep: [build], env: {STRICT: "1"}}`)
	w.ok("ci", "check")
}

func TestAKeptFileIsNoOutputOfACommandThatDidNotMakeIt(t *testing.T) {
	t.Parallel()
	w := newWorld(t, `tasks:
  build: {run: mkdir -p target && touch target/$(cat name), keep: [target], outputs: [target/app]}
  check: {needs: [build], run: cat target/app}`)
	w.write("name", "app")
	failsAfter(w, func() { w.write("name", "renamed") })
}

func TestWhatExecInstallsDoesNotReachATask(t *testing.T) {
	t.Parallel()
	w := newWorld(t, `tasks:
  check:
    run: mkdir -p deps; echo run >> deps/runs; echo "runs=$(grep -c run deps/runs)"; test ! -e deps/extra; test ! -e ~/extra
    keep: [deps]`)
	w.ok("ci", "check")
	w.ok("ci", "exec", "--", "sh", "-ec", "cat deps/runs; mkdir -p ~/.cache; touch ~/.cache/harmless new")
	w.ok("ci", "check", "--no-cache")
	w.ok("ci", "logs", "last", "--all").says("runs=2")
	for _, file := range []string{"deps/extra", "~/extra"} {
		w.ok("ci", "exec", "--", "sh", "-c", "touch "+file)
		w.ok("ci", "exec", "--", "sh", "-c", "test -e "+file)
		w.ok("ci", "check", "--no-cache")
	}
}

func TestWhatAFailedRecipeLeftIsNotUpToDate(t *testing.T) {
	t.Parallel()
	need.Tool(t, "make")
	w := newWorld(t, "tasks: {check: {run: make, keep: [build]}}")
	need.That(t, w.sh("make --eval=a: a").code == 0, "GNU make 4")
	w.write("Makefile", "build/results:\n\tmkdir -p build; false > $@\n")
	w.run("ci", "check").exits(1)
	w.run("ci", "check").exits(1)
}
