package report

import (
	"slices"
	"strings"

	"github.com/ciresk/ciresk/frontend/api"
)

// pytest prints each failure under a short title, and full names only in a
// closing summary, so failures are held until then.
type pytest struct {
	section pytestSection
	// inSession is set between the opening banner and the first section.
	inSession bool
	title     string
	// captured is set in the output that follows a traceback.
	captured bool
	output   block
	held     []pytestFailure
	// byTitle lists the held failures that no summary line has claimed.
	byTitle   map[string][]int
	heldBytes int
}

type pytestSection int

const (
	pytestOther pytestSection = iota
	pytestFailures
	pytestSummary
)

type pytestFailure struct {
	api.Test
	claimed bool
}

func (p *pytest) read(s *stream, line string) bool {
	if banner, ok := cutAround(line, "=", "="); ok && p.readBanner(s, strings.Trim(banner, "= ")) {
		return true
	}
	switch {
	case p.section != pytestOther && p.readTotals(s, line):
	case p.section == pytestFailures:
		if title, ok := cutAround(line, "_", "_"); ok && isPytestTitle(title) {
			p.hold(s)
			_, title, _ = strings.Cut(title, " ")
			title, _, _ = cutLast(title, " ")
			p.title = ownName(title)
		} else if strings.HasPrefix(line, "--") && (strings.Contains(line, "- Captured ") || strings.Contains(line, "- generated ")) {
			p.captured = true
		} else if !p.captured {
			p.output.add(line)
		}
	case p.section == pytestSummary:
		return p.readSummary(s, line)
	case p.inSession:
		return p.readProgress(s, line)
	default:
		// With -q a run that passes has no banner at all.
		return strings.HasSuffix(line, "s") && strings.Contains(line, " passed") && p.readTotals(s, line)
	}
	return true
}

// isPytestTitle tells "___ test_a ___" from the "_ _ _" between frames.
func isPytestTitle(inner string) bool {
	title := strings.Trim(inner, "_")
	return strings.HasPrefix(title, " ") && strings.HasSuffix(title, " ") && strings.Trim(title, "_ ") != ""
}

func (p *pytest) readBanner(s *stream, banner string) bool {
	switch {
	case banner == "test session starts":
		if p.captured {
			return false
		}
		p.finish(s)
		p.inSession = true
		return true
	case p.readTotals(s, banner):
		return true
	case banner == "FAILURES" || banner == "ERRORS":
		p.section = pytestFailures
	case banner == "short test summary info":
		p.section = pytestSummary
	case p.section == pytestFailures && !p.captured && banner != "", banner == "warnings summary", banner == "PASSES", banner == "XFAILURES":
		p.section = pytestOther
	default:
		return false
	}
	p.inSession = false
	p.hold(s)
	return true
}

// readTotals takes "2 failed, 3 passed in 0.22s".
func (p *pytest) readTotals(s *stream, text string) bool {
	if text == "" || text[0] < '1' || text[0] > '9' || !strings.Contains(text, " in ") {
		return false
	}
	total := sumCounts(text, "passed", "failed", "skipped", "xfailed", "xpassed", "error", "errors")
	if total > 0 {
		s.announced += total
		p.finish(s)
	}
	return total > 0
}

// readProgress takes the lines of -v, with or without xdist.
func (p *pytest) readProgress(s *stream, line string) bool {
	if dir, ok := strings.CutPrefix(line, "rootdir: "); ok {
		dir, _, _ = strings.Cut(dir, ", ")
		s.place.enter(dir)
		return true
	}
	if !strings.Contains(line, ".py::") {
		return false
	}
	for _, word := range []string{" PASSED", " SKIPPED", " XFAIL", " XPASS"} {
		id, rest, ok := cutLast(line, word)
		if !ok {
			continue
		}
		if strings.HasPrefix(line, "[gw") {
			id, rest = rest, ""
		}
		file, name, _ := strings.Cut(strings.TrimSpace(id), "::")
		t := api.Test{Name: name, Status: api.TestPassed}
		t.Suite, _ = s.place.suiteFile(file, false)
		if word == " SKIPPED" || word == " XFAIL" {
			reason, _, _ := cutLast(rest, ")")
			t.Status, t.Message = api.TestSkipped, strings.TrimPrefix(reason, " (")
			if !strings.HasPrefix(rest, " (") {
				t.Message = ""
			}
		}
		s.addTest("", t, false)
		return true
	}
	return false
}

func (p *pytest) hold(s *stream) {
	title, lines := p.title, p.output.take()
	p.title, p.captured = "", false
	if title == "" || len(p.held) == MaxFailedTests {
		return
	}
	for _, phase := range []string{"ERROR at setup of ", "ERROR at teardown of ", "ERROR collecting ", "[doctest] "} {
		title = strings.TrimPrefix(title, phase)
	}
	t := explainPython(&s.place, lines).test("", title)
	limit := maxMessageBytes
	if p.heldBytes > messageBudget {
		limit = shortMessageBytes
	}
	t.Message = strings.Clone(shorten(t.Message, limit))
	p.heldBytes += len(t.Message)
	if p.byTitle == nil {
		p.byTitle = map[string][]int{}
	}
	p.byTitle[title] = append(p.byTitle[title], len(p.held))
	p.held = append(p.held, pytestFailure{Test: t})
}

// readSummary takes "FAILED tests/test_a.py::TestA::test_b[x - y] - message".
func (p *pytest) readSummary(s *stream, line string) bool {
	word, rest, _ := strings.Cut(line, " ")
	if word != "FAILED" && word != "ERROR" {
		return false
	}
	id, message, _ := strings.Cut(rest, " - ")
	if _, name, _ := strings.Cut(id, "::"); strings.Contains(name, "[") {
		if id, message = rest, ""; strings.Contains(rest, "] - ") {
			id, message, _ = strings.Cut(rest, "] - ")
			id += "]"
		}
	}
	file, name, isTest := strings.Cut(id, "::")
	if !isTest {
		name = file
	}
	t := api.Test{Status: api.TestFailed, Message: message}
	function, parameters, _ := strings.Cut(name, "[")
	title := strings.ReplaceAll(function, "::", ".")
	if len(function) < len(name) {
		title += "[" + parameters
	}
	if waiting := p.byTitle[title]; len(waiting) > 0 {
		p.byTitle[title], p.held[waiting[0]].claimed = waiting[1:], true
		t = p.held[waiting[0]].Test
	}
	suite, inTree := s.place.suiteFile(file, true)
	if t.Name, t.Suite = name, suite; t.File == "" && inTree {
		t.File = suite
	}
	s.addTest("", t, false)
	return true
}

func (p *pytest) finish(s *stream) {
	p.hold(s)
	for _, failure := range p.held {
		if !failure.claimed {
			failure.Suite = failure.File
			s.addTest("", failure.Test, false)
		}
	}
	*p = pytest{}
}

// explainPython reads a traceback of pytest or of Python itself. Both put the innermost frame last.
func explainPython(at *place, lines []string) finding {
	var f finding
	var frames []location
	var afterFrames []string
	marked := false
	for _, line := range lines {
		text, isError := strings.CutPrefix(line, "E  ")
		isError = isError || line == "E"
		if isError && !marked {
			f.message = nil // Of chained exceptions, the last was the one raised.
		}
		if marked = isError; isError && line != "E" {
			f.message = append(f.message, text)
		}
		ref, isFrame := pythonFrame(text)
		if !isFrame {
			if len(afterFrames) > 0 || indentOf(line) == 0 {
				afterFrames = append(afterFrames, line)
			}
			continue
		}
		afterFrames = nil
		if here, ok := at.locate(ref); ok && !strings.Contains(here.file, "site-packages/") {
			frames = append(frames, here)
		}
	}
	if f.message = dedent(f.message); len(f.message) == 0 {
		f.message = dedent(afterFrames)
	} else if cause := slices.IndexFunc(f.message, func(line string) bool { return indentOf(line) == 0 }); cause > 0 {
		// A syntax error quotes the source above its message.
		f.message = slices.Concat(f.message[cause:], f.message[:cause])
	}
	for _, frame := range slices.Backward(frames) {
		f.addFrame(frame)
	}
	return f
}

func pythonFrame(line string) (reference, bool) {
	if rest, ok := strings.CutPrefix(unindented(line), `File "`); ok {
		file, rest, ok := strings.Cut(rest, `", line `)
		number, _ := cutNumber(rest)
		return reference{path: file, line: number}, ok
	}
	ref, rest, ok := cutReference(line)
	return ref, ok && indentOf(line) == 0 && hasExtension(ref.path) && (rest == "" || rest[0] == ':')
}

// unittest reads the failures of Python's own runner.
type unittest struct {
	afterRule bool
	failed    *api.Test
	output    block
}

const (
	unittestHeavyRule = "======================================================================"
	unittestLightRule = "----------------------------------------------------------------------"
)

func (u *unittest) read(s *stream, line string) bool {
	afterRule := u.afterRule
	u.afterRule = line == unittestHeavyRule
	switch {
	case u.afterRule:
		u.finish(s)
	case afterRule && (strings.HasPrefix(line, "FAIL: ") || strings.HasPrefix(line, "ERROR: ")):
		_, title, _ := strings.Cut(line, ": ")
		name, rest, _ := strings.Cut(title, " (")
		class, parameters, _ := strings.Cut(rest, ")")
		u.failed = &api.Test{Suite: ownName(strings.TrimSuffix(class, "."+name)), Name: ownName(name + parameters)}
	case strings.HasPrefix(line, "Ran ") && strings.Contains(line, " in "):
		u.finish(s)
		s.announced += sumCounts(line, "test", "tests")
	case u.failed == nil:
		return false
	case line != unittestLightRule:
		u.output.add(line)
	}
	return true
}

func (u *unittest) finish(s *stream) {
	if u.failed != nil {
		s.addTest("", explainPython(&s.place, u.output.take()).test(u.failed.Suite, u.failed.Name), false)
		u.failed = nil
	}
}
