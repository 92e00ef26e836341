// Package report finds test results and compiler diagnostics in a task's output
// and in its JUnit files.
//
// It gathers evidence and gives no verdict: that is the exit code's alone.
// Memory is bounded whatever the input, and every cut is stated in a note. A
// location names a file of the tree, relative to its root, or is left empty.
// All text is clean in the sense of package plaintext.
package report

import (
	"fmt"
	"slices"
	"strings"

	"github.com/ciresk/ciresk/frontend/api"
	"github.com/ciresk/ciresk/frontend/plaintext"
)

// The limits of one task's evidence. Tests past them are counted, but not listed.
const (
	MaxFailedTests = 20000
	MaxOtherTests  = 50000
	// MaxDiagnostics applies to errors and to warnings, each.
	MaxDiagnostics = 5000

	maxNameBytes    = 400
	maxMessageLines = 30
	maxMessageBytes = 2000
	// Once messages add up to messageBudget, the rest are cut to shortMessageBytes.
	messageBudget     = 8 << 20
	shortMessageBytes = 200
	maxNotes          = 10
)

// Evidence is what one run of a task showed. The zero value is empty and ready
// for [Evidence.AddJUnit]. The Task and Shard of its items are the caller's to set.
type Evidence struct {
	// Tests are in order of appearance, each listed once.
	Tests []api.Test
	// Diagnostics are distinct, and count their repeats.
	Diagnostics []api.Diagnostic
	// Notes state what was cut or could not be read.
	Notes []string

	// Total counts test cases, also those that a tool counts without naming
	// them and those past the limits. FailedTotal counts the failed ones.
	Total, FailedTotal int

	testAt       map[testKey]int
	diagnosticAt map[api.Diagnostic]int
	// fromLog is how many of Tests came from the log. They come first.
	fromLog int
	logged  *loggedTests
	locator *locator
	// growing is set if the log has not ended, so that a test without a result has not failed.
	growing bool

	// announced adds up the totals that tools printed.
	announced                int
	failed, errors           int
	unlisted, unlistedFailed int
	messageBytes             int
}

// A testKey tells tests apart. Scope separates equal names that are different tests.
type testKey struct{ scope, suite, name string }

// A finding is what a failure's text says, and where.
type finding struct {
	location
	message []string
}

func (f finding) test(suite, name string) api.Test {
	return api.Test{Suite: suite, Name: name, Status: api.TestFailed, File: f.file, Line: f.line, Message: joinMessage(f.message)}
}

// addTest lists a test. If it is listed already a failure stands, unless this
// is known to be a retry of it.
func (e *Evidence) addTest(scope string, t api.Test, retry bool) {
	t.Name, t.Suite = ownName(t.Name), ownName(t.Suite)
	if t.Name == "" {
		return
	}
	key := testKey{scope, t.Suite, t.Name}
	i, listed := e.testAt[key]
	if listed && !retry && t.File != "" && e.Tests[i].File != "" && t.File != e.Tests[i].File {
		key.scope += "\x00" + t.File
		i, listed = e.testAt[key]
	}
	if listed {
		e.mergeTest(&e.Tests[i], t, retry)
		return
	}
	failed := t.Status == api.TestFailed
	if failed && e.failed >= MaxFailedTests || !failed && len(e.Tests)-e.failed >= MaxOtherTests {
		e.unlisted++
		if failed {
			e.unlistedFailed++
		}
		return
	}
	if failed {
		e.failed++
	}
	if e.testAt == nil {
		e.testAt = map[testKey]int{}
	}
	t.Message = e.ownMessage(t.Message)
	e.testAt[key] = len(e.Tests)
	e.Tests = append(e.Tests, t)
}

func (e *Evidence) mergeTest(old *api.Test, t api.Test, retry bool) {
	switch wasFailed := old.Status == api.TestFailed; {
	case wasFailed && (t.Status == api.TestFlaky || retry && t.Status == api.TestPassed):
		old.Status = api.TestFlaky
		e.failed--
	case !wasFailed && t.Status == api.TestFailed:
		old.Status, old.Message = t.Status, ""
		e.failed++
	case old.Status == api.TestSkipped && t.Status == api.TestPassed, old.Status == api.TestPassed && t.Status == api.TestFlaky:
		old.Status, old.Message = t.Status, ""
	case t.Status != old.Status:
		return
	}
	if old.Message == "" {
		old.Message = e.ownMessage(t.Message)
	}
	if old.Line == 0 && t.File != "" {
		old.File, old.Line = t.File, t.Line
	}
	old.DurationMS = max(old.DurationMS, t.DurationMS)
}

func (e *Evidence) addDiagnostic(d api.Diagnostic) {
	d.Kind = ownName(d.Kind)
	d.Message = e.relative(plaintext.Cut(d.Message, maxMessageBytes))
	if i, listed := e.diagnosticAt[d]; listed {
		e.Diagnostics[i].Count++
		return
	}
	alike := e.errors
	if d.Severity != api.SeverityError {
		alike = len(e.Diagnostics) - e.errors
	}
	if alike >= MaxDiagnostics {
		e.note("only the first %d distinct %ss are listed", MaxDiagnostics, d.Severity)
		return
	}
	if d.Severity == api.SeverityError {
		e.errors++
	}
	if e.diagnosticAt == nil {
		e.diagnosticAt = map[api.Diagnostic]int{}
	}
	d.Message = strings.Clone(d.Message)
	e.diagnosticAt[d] = len(e.Diagnostics)
	d.Count = 1
	e.Diagnostics = append(e.Diagnostics, d)
}

// addError records a failure that belongs to no test.
func (e *Evidence) addError(kind string, f finding) {
	e.addDiagnostic(api.Diagnostic{
		Severity: api.SeverityError, Kind: kind, File: f.file, Line: f.line, Message: joinMessage(f.message),
	})
}

func (e *Evidence) note(format string, args ...any) {
	note := plaintext.Cut(plaintext.Clean(fmt.Sprintf(format, args...)), maxNameBytes)
	switch {
	case slices.Contains(e.Notes, note):
	case len(e.Notes) < maxNotes:
		e.Notes = append(e.Notes, note)
	case len(e.Notes) == maxNotes:
		e.Notes = append(e.Notes, "further notes about reports are left out")
	}
}

const faultNote = "the evidence is incomplete, because of a fault in Ciresk"

// conclude is deferred, and sets the totals. The parsers take any text that a
// task prints and decide no verdict, so a fault in one must not end the cell.
func (e *Evidence) conclude() {
	if fault := recover(); fault != nil {
		e.note("%s (%v); read the log", faultNote, fault)
	}
	e.Total = max(len(e.Tests)+e.unlisted, e.announced)
	e.FailedTotal = e.failed + e.unlistedFailed
	if e.unlistedFailed > 0 {
		e.note("only the first %d failing tests are listed", MaxFailedTests)
	}
	if e.unlisted > e.unlistedFailed {
		e.note("only the first %d tests that did not fail are listed", MaxOtherTests)
	}
}

// ownName copies a name, so that it does not hold on to the chunk of log around it.
func ownName(name string) string {
	return strings.Clone(shorten(strings.TrimSpace(strings.ReplaceAll(name, "\n", " ")), maxNameBytes))
}

func (e *Evidence) ownMessage(message string) string {
	limit := maxMessageBytes
	if e.messageBytes > messageBudget {
		limit = shortMessageBytes
	}
	message = shorten(e.relative(message), limit)
	e.messageBytes += len(message)
	return strings.Clone(message)
}

// relative rewrites paths of the worker as paths of the repository.
func (e *Evidence) relative(text string) string {
	if e.locator == nil || e.locator.root == "/" {
		return text
	}
	text = strings.ReplaceAll(text, "file://"+e.locator.root, "")
	for _, before := range []string{" ", "\t", "\n", "(", "'", `"`} {
		text = strings.ReplaceAll(text, before+e.locator.root, before)
	}
	return strings.TrimPrefix(text, e.locator.root)
}

func shorten(text string, maxBytes int) string {
	if len(text) <= maxBytes {
		return text
	}
	return plaintext.Cut(text, maxBytes-len("…")) + "…"
}

// joinMessage drops blank lines and shared indentation, since a summary shows only a few lines.
func joinMessage(lines []string) string {
	lines = dedent(lines)
	if len(lines) > maxMessageLines {
		lines = append(lines[:maxMessageLines], "…")
	}
	return strings.Join(lines, "\n")
}

// dedent returns the lines that are not blank, without the indentation that they share.
func dedent(lines []string) []string {
	var kept []string
	shared := 0
	for _, line := range lines {
		if line = strings.TrimRight(line, " \t"); line == "" {
			continue
		}
		if indent := indentOf(line); len(kept) == 0 || indent < shared {
			shared = indent
		}
		kept = append(kept, line)
	}
	for i := range kept {
		kept[i] = kept[i][shared:]
	}
	return kept
}
