package e2e

import (
	"maps"
	"strings"
	"testing"

	"github.com/ciresk/ciresk/frontend/api"
)

// suite reports as `go test -v` does. Each file in cases/ is a test that runs as a script.
const suite = `#!/bin/bash
code=0
for file in cases/*; do
  name=Test${file#cases/}
  echo "=== RUN   $name"
  if bash "$file"; then echo "--- PASS: $name (0.00s)"; else echo "--- FAIL: $name (0.00s)"; code=1; fi
done
if [ $code = 0 ]; then printf 'PASS\nok  \tdemo\t0.01s\n'; else printf 'FAIL\nFAIL\tdemo\t0.01s\n'; fi
exit $code
`

func newSuite(t *testing.T) *world {
	t.Helper()
	w := newWorld(t, "tasks: {test: {run: ./suite}}\n")
	w.write("suite", suite)
	return w
}

func wantHistory(t *testing.T, s api.Summary, want map[string]api.History) {
	t.Helper()
	got := map[string]api.History{}
	for _, test := range s.FailingTests {
		got[test.Name] = test.History
	}
	if !maps.Equal(got, want) {
		t.Fatalf("got %v, want %v; notes: %q", got, want, s.Notes)
	}
}

func TestHistoryTellsNewFailuresFromOld(t *testing.T) {
	t.Parallel()
	w := newSuite(t)
	w.write("cases/AlreadyBroken", "false")
	w.write("cases/Mine", "true")
	w.commit("base")
	w.git("switch", "-qc", "work")
	w.write("cases/Mine", "false")

	wantHistory(t, w.summary(1, "ci", "test"), map[string]api.History{"TestAlreadyBroken": api.HistoryUnknown, "TestMine": api.HistoryUnknown})

	known := map[string]api.History{"TestAlreadyBroken": api.HistoryFailingOnBase, "TestMine": api.HistoryNew}
	s := w.summary(1, "ci", "test", "--compare-base")
	wantHistory(t, s, known)
	if s.FailingTests[0].Name != "TestMine" {
		t.Errorf("the new failure is not first: %+v", s.FailingTests)
	}
	if last := w.summary(0, "ci", "summary", "last"); last.ID != s.ID {
		t.Errorf("`last` is %s, want %s and not the base's job", last.ID, s.ID)
	}

	// From now on the record answers, however the job was waited for.
	w.write("unrelated", "")
	w.run("ci", "test").exits(1).says("TestMine [new]", "TestAlreadyBroken [failing_on_base]")
	w.write("unrelated", "again")
	w.ok("ci", "run", "test")
	wantHistory(t, w.summary(1, "ci", "wait", "last"), known)
}

func TestHistoryCallsATestFlakyAndStillFails(t *testing.T) {
	t.Parallel()
	w := newSuite(t)
	w.write("cases/Moody", "[ ! -e ~/ran ] && touch ~/ran")
	w.commit("base")
	w.ok("ci", "test")
	wantHistory(t, w.summary(1, "ci", "test", "--no-cache"), map[string]api.History{"TestMoody": api.HistoryFlaky})
}

func TestReportsAreReadReplayedAndExported(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "tasks: {test: {run: 'mkdir -p out; cp results out/junit.xml; ! grep -q failure results', reports: [out/*.xml]}}\n")
	w.write("lib/calc.py", strings.Repeat("\n", 20))
	w.write("results", `<testsuite><testcase classname="calc" name="adds"/><testcase classname="calc" name="divides &lt;0&gt;">`+
		`<failure message="ZeroDivisionError">lib/calc.py:12: ZeroDivisionError</failure></testcase></testsuite>`)
	w.run("ci", "test").exits(1).says("lib/calc.py:12: ", "divides <0>")
	w.ok("ci", "tests", "last").says("2 tests, 1 failing", "passed")
	w.ok("ci", "tests", "last", "--junit").says("<testsuites", "divides &lt;0&gt;", "<failure").omits("next:")

	w.write("results", `<testsuite><testcase classname="calc" name="adds"/></testsuite>`)
	w.ok("ci", "test")
	wantCache(t, w.summary(0, "ci", "test"), 1, 0)
	if page := ask[api.TestPage](w, 0, "ci", "tests", "last").Data; page.Total != 1 || page.FailedTotal != 0 {
		t.Errorf("a hit replayed %+v", page)
	}
}
