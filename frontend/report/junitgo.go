package report

import (
	"strings"

	"github.com/ciresk/ciresk/frontend/api"
)

// maxHeldGoCases bounds the failures that wait for the end of a JUnit file.
const maxHeldGoCases = 2000

// explainGoOutput reads what gotestsum and go-junit-report copy from `go test -v`.
func (j *junitFile) explainGoOutput(pkg string, lines []string) finding {
	var crash goCrash
	var logged []string
	s := &stream{Evidence: j.Evidence, place: j.place}
	for _, line := range lines {
		text := unindented(line)
		if !crash.read(s, line, nil) && !strings.HasPrefix(text, "=== ") && !strings.HasPrefix(text, "--- ") {
			logged = append(logged, line)
		}
	}
	if crash.goroutine > 0 {
		return crash.finding("")
	}
	return explainGo(&j.place, pkg, logged)
}

// holdGo keeps back a failed Go test that may only echo its subtest's failure,
// or hold the panic that belongs to another. It reports whether it did.
func (j *junitFile) holdGo(scope string, t api.Test) bool {
	if t.Status != api.TestFailed {
		// A retry must be listed after the failure that it clears.
		if j.heldNames[testKey{scope, t.Suite, t.Name}] {
			j.releaseGo()
		}
		return false
	}
	if j.failedWithin == nil {
		j.failedWithin, j.heldNames = map[testKey]bool{}, map[testKey]bool{}
	}
	for parent, _, nested := cutLast(t.Name, "/"); nested && len(j.failedWithin) < MaxFailedTests; parent, _, nested = cutLast(parent, "/") {
		j.failedWithin[testKey{scope, t.Suite, parent}] = true
	}
	if t.File != "" && !isGoPanic(t) || len(j.held) == maxHeldGoCases {
		return false
	}
	t.Message = strings.Clone(shorten(t.Message, maxMessageBytes))
	j.held = append(j.held, scopedTest{scope, t})
	j.heldNames[testKey{scope, t.Suite, t.Name}] = true
	return true
}

func isGoPanic(t api.Test) bool { return strings.HasPrefix(t.Message, "panic: ") }

// releaseGo lists the leaves. A panic is printed under the top test, and a
// timeout under TestMain, so each goes to the leaves that give no cause.
func (j *junitFile) releaseGo() {
	isParent := func(t scopedTest) bool { return j.failedWithin[testKey{t.scope, t.Suite, t.Name}] }
	passedOn := map[int]bool{}
	for i, from := range j.held {
		if !isGoPanic(from.Test) {
			continue
		}
		for k := range j.held {
			leaf := &j.held[k]
			within := from.Name == "TestMain" || strings.HasPrefix(leaf.Name, from.Name+"/")
			if within && k != i && strings.HasPrefix(from.scope+"\x00", leaf.scope+"\x00") && leaf.File == "" && !strings.Contains(leaf.Message, "\n") && !isParent(*leaf) {
				leaf.File, leaf.Line, leaf.Message = from.File, from.Line, from.Message
				passedOn[i] = true
			}
		}
	}
	for i, t := range j.held {
		if !passedOn[i] && (!isParent(t) || t.File != "") {
			j.list(t.scope, t.Test)
		}
	}
	j.held = nil
	clear(j.heldNames)
}
