package report

import (
	"slices"
	"strconv"
	"strings"

	"github.com/ciresk/ciresk/frontend/api"
)

func (j *junitFile) addCase(c *junitCase) {
	name, suite := ownName(c.name), ownName(c.class)
	scope := "junit\x00" + strings.Join(j.suites, "\x00")
	failed := c.status == api.TestFailed || c.status == api.TestFlaky
	var file testFile
	switch {
	case suite == "test":
		// Node's runner calls every class "test", and nests a suite for each group.
		suite, name = "", strings.Join(append(slices.Clone(j.suites), name), " > ")
	case strings.ContainsAny(suite, "/.") && hasExtension(suite) && j.place.nearby(suite) != "":
		file = openTestFile(&j.place, suite, failed)
		if suite = file.suite; c.name == c.class {
			name = suite
		}
	case suite == "" || strings.HasPrefix(name, suite+" ") || name == suite:
		// jest-junit repeats the name, so only the element tells one file's tests from another's.
		suite, scope = "", scope+"\x00"+strconv.Itoa(j.suiteCount)
	}
	t := api.Test{Suite: suite, Name: name, Message: c.summary}
	if failed {
		t = file.failure(name, j.explain(c))
		t.Suite = suite
	}
	if strings.HasPrefix(t.Message, "=== RUN ") {
		t.Message = joinMessage(j.explainGoOutput(c.class, strings.Split(t.Message, "\n")).message)
	}
	t.Status, t.DurationMS = c.status, c.ms

	if isGoTestName(name) && j.holdGo(scope, t) {
		return
	}
	j.list(scope, t)
}

func (j *junitFile) list(scope string, t api.Test) {
	key := testKey{scope, t.Suite, t.Name}
	retry := j.seen[key]
	if len(j.seen) < MaxFailedTests+MaxOtherTests {
		j.seen[key] = true
	}
	if _, listed := j.testAt[key]; !listed {
		if i, logged := j.claimLogged(t); logged {
			j.testAt[key] = i
		}
	}
	if i, listed := j.testAt[key]; listed {
		j.mergeTest(&j.Tests[i], t, retry)
	} else {
		j.addTest(scope, t, retry)
	}
}

// explain tells the language by the failure's text.
func (j *junitFile) explain(c *junitCase) finding {
	lines, output := c.details.take(), c.output.take()
	if len(dedent(lines)) == 0 {
		lines = strings.Split(c.summary, "\n")
	}
	holds := func(lines []string, text string) bool {
		return slices.ContainsFunc(lines, func(line string) bool { return strings.Contains(line, text) })
	}
	var f finding
	isPython := strings.HasSuffix(c.file, ".py")
	switch {
	case holds(lines, " panicked at "):
		f = explainRust(&j.place, lines)
	case holds(output, "running 1 test"):
		output = slices.DeleteFunc(output, func(line string) bool { return isHarnessLine(unindented(line), c.name) })
		f = explainRust(&j.place, output)
	case isGoTestName(c.name) && (holds(lines, "--- FAIL: ") || holds(lines, "=== RUN ") || holds(lines, ".go:")):
		f = j.explainGoOutput(c.class, lines)
	case isPython || holds(lines, "Traceback (most recent") || slices.ContainsFunc(lines, func(line string) bool { return strings.HasPrefix(line, "E   ") }):
		f = explainPython(&j.place, lines)
	default:
		// Some writers put the cause in the attribute, and only a trace in the text.
		f = explainStack(&j.place, lines)
		if f.file == "" && strings.Contains(c.summary, " ") && !holds(f.message, strings.TrimSpace(firstLine(c.summary))) {
			f.message = append([]string{c.summary}, f.message...)
		}
	}
	if len(dedent(f.message)) == 0 {
		f.message = []string{c.summary}
	}
	if f.file == "" && c.file != "" {
		// The attributes mark the definition, and pytest counts its line from 0.
		if isPython && c.line > 0 {
			c.line++
		}
		f.location, _ = j.place.locate(reference{path: c.file, line: c.line})
	}
	return f
}

func firstLine(text string) string {
	line, _, _ := strings.Cut(text, "\n")
	return line
}

// loggedTests finds the log's own account of a test that a JUnit file lists too.
type loggedTests struct {
	// byID is keyed by suite and name, and byName by the name alone, for files that give no suite.
	byID, byName map[string][]int
	claimed      map[int]bool
}

// fold makes equal the ways in which tools join the parts of a test's name.
func fold(suite, name string) string {
	if name == suite || strings.HasSuffix(name, ".py") {
		suite, name = name, ""
	}
	return strings.Join(strings.FieldsFunc(strings.TrimSuffix(suite, ".py")+" "+name, func(r rune) bool {
		return strings.ContainsRune(" ./:>›", r)
	}), " ")
}

func (j *junitFile) claimLogged(t api.Test) (int, bool) {
	if j.fromLog == 0 {
		return 0, false
	}
	if j.logged == nil {
		j.logged = &loggedTests{byID: map[string][]int{}, byName: map[string][]int{}, claimed: map[int]bool{}}
		for i, logged := range j.Tests[:j.fromLog] {
			j.logged.index(i, logged)
		}
	}
	// Equal names are claimed in order, so the first few hold the match if any does.
	const lookAhead = 100
	claim := func(lists map[string][]int, key string, fits func(api.Test) bool) (int, bool) {
		for len(lists[key]) > 0 && j.logged.claimed[lists[key][0]] {
			lists[key] = lists[key][1:]
		}
		for _, i := range lists[key][:min(len(lists[key]), lookAhead)] {
			if !j.logged.claimed[i] && fits(j.Tests[i]) {
				j.logged.claimed[i] = true
				return i, true
			}
		}
		return 0, false
	}
	agrees := func(logged api.Test) bool {
		return logged.Status == t.Status || t.Status == api.TestFlaky || t.Status == api.TestFailed && logged.Status == api.TestFlaky
	}
	if i, ok := claim(j.logged.byID, fold(t.Suite, t.Name), agrees); ok {
		return i, true
	}
	return claim(j.logged.byName, fold("", t.Name), func(logged api.Test) bool {
		samePlace := t.Line > 0 && t.File == logged.File && t.Line == logged.Line
		unplaced := (t.Suite == "" || logged.Suite == "") && (t.File == "" || logged.File == "" || t.File == logged.File)
		return agrees(logged) && (samePlace || unplaced)
	})
}

func (l *loggedTests) index(i int, t api.Test) {
	name := fold("", t.Name)
	l.byName[name] = append(l.byName[name], i)
	// A JUnit file may name a suite from a folder below the root.
	for suite, more := t.Suite, true; more; _, suite, more = strings.Cut(suite, "/") {
		id := fold(suite, t.Name)
		l.byID[id] = append(l.byID[id], i)
		if !strings.HasSuffix(suite, ".py") {
			break
		}
	}
}
