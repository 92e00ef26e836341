package report

import (
	"path"
	"slices"
	"strings"

	"github.com/ciresk/ciresk/frontend/api"
)

// cargoTest reads the text of Rust's test harness.
type cargoTest struct {
	suite   string
	running bool
	// awaited has printed its name but not yet its result, as with --nocapture.
	awaited string
	// slow were said to be running for long, and have not ended.
	slow []string
	// owner is the test whose output is being gathered.
	owner    string
	captured bool
	output   block
}

const maxSlowTests = 100

func (c *cargoTest) read(s *stream, line string) bool {
	if !c.running {
		return c.readStart(line)
	}
	if counts, ok := strings.CutPrefix(line, "test result: "); ok {
		s.announced += sumCounts(counts, "passed", "failed", "ignored")
		c.finish(s)
		return true
	}
	if name, ok := cutAround(line, "---- ", " stdout ----"); ok {
		c.flush(s)
		c.owner, c.captured = strings.Clone(name), true
		return true
	}
	if line == "failures:" || line == "successes:" {
		c.flush(s)
		c.captured = false
		return true
	}
	if c.captured {
		c.output.add(line)
		return true
	}
	if strings.HasPrefix(line, "error: ") {
		if strings.HasPrefix(line, "error: test failed") {
			c.finish(s)
		}
		return false
	}
	if c.readResult(s, line) {
		return true
	}
	if thread, ok := strings.CutPrefix(line, "thread '"); ok {
		c.flush(s)
		name, _, _ := strings.Cut(thread, "'")
		c.owner = strings.Clone(name)
		if strings.HasSuffix(line, "has overflowed its stack") {
			c.add(s, name, api.TestFailed, "")
		}
	}
	if c.owner != "" {
		c.output.add(line)
	}
	return c.owner != ""
}

func (c *cargoTest) readStart(line string) bool {
	if count, ok := strings.CutPrefix(line, "running "); ok {
		_, rest := cutNumber(count)
		c.running = rest == " test" || rest == " tests"
		return c.running
	}
	if binary, ok := cutAround(line, "     Running ", ")"); ok {
		crate, _, _ := cutLast(path.Base(binary), "-")
		c.suite = ownName(crate)
		return true
	}
	if crate, ok := strings.CutPrefix(line, "   Doc-tests "); ok {
		c.suite = ownName(crate)
		return true
	}
	return false
}

func (c *cargoTest) readResult(s *stream, line string) bool {
	name, result := c.awaited, line
	if rest, ok := strings.CutPrefix(line, "test "); ok {
		if slow, _, ok := strings.Cut(rest, " has been running for over "); ok && len(c.slow) < maxSlowTests {
			c.slow = append(c.slow, ownName(slow))
			return true
		}
		if name, result, ok = strings.Cut(rest, " ... "); !ok {
			return false
		}
		name = strings.TrimSuffix(strings.TrimSuffix(name, " - should panic"), " - compile fail")
		name = strings.TrimSuffix(name, " - compile")
	} else if quiet, ok := strings.CutSuffix(line, " --- FAILED"); ok {
		name, result = quiet, "FAILED"
	} else if name == "" || line != "ok" && line != "FAILED" {
		return false
	}
	c.awaited = ""
	switch word, reason, _ := strings.Cut(result, ", "); word {
	case "ok":
		c.add(s, name, api.TestPassed, "")
	case "FAILED":
		c.add(s, name, api.TestFailed, "")
	case "ignored":
		c.add(s, name, api.TestSkipped, reason)
	default:
		c.flush(s)
		if !strings.HasPrefix(result, "bench:") {
			c.awaited, c.owner = ownName(name), ownName(name)
			c.output.add(result)
		}
	}
	return true
}

func (c *cargoTest) add(s *stream, name string, status api.TestStatus, message string) {
	c.slow = slices.DeleteFunc(c.slow, func(slow string) bool { return slow == name })
	s.addTest("", api.Test{Suite: c.suite, Name: name, Status: status, Message: message}, false)
}

// flush explains the owner if it failed. A test that passes may panic too, or print.
func (c *cargoTest) flush(s *stream) {
	if c.owner == "" || c.owner == c.awaited && !c.captured {
		return
	}
	name, lines := c.owner, c.output.take()
	c.owner = ""
	i, listed := s.testAt[testKey{"", c.suite, ownName(name)}]
	if !listed || s.Tests[i].Status != api.TestFailed {
		return
	}
	f := explainRust(&s.place, lines)
	// A doc test's panic counts lines of generated code, but its name holds the real place.
	if file, rest, ok := strings.Cut(name, " - "); ok {
		_, number, _ := cutLast(rest, "(line ")
		line, _ := cutNumber(number)
		f.location, _ = s.place.locate(reference{path: file, line: line})
	}
	s.addTest("", f.test(c.suite, name), false)
}

func (c *cargoTest) finish(s *stream) {
	for _, name := range append(slices.Clone(c.slow), c.awaited) {
		if name != "" && !s.growing {
			c.add(s, name, api.TestFailed, "the test was still running when its output ended")
		}
	}
	c.awaited = ""
	c.flush(s)
	*c = cargoTest{}
}

// explainRust reads a panic, in each shape that Rust has printed it, or else takes the text as it is.
func explainRust(at *place, lines []string) finding {
	var f finding
	lines = dedent(lines)
	start := slices.IndexFunc(lines, func(line string) bool {
		return strings.Contains(line, "thread '") && strings.Contains(line, " panicked at ")
	})
	if start >= 0 {
		_, where, _ := strings.Cut(lines[start], " panicked at ")
		lines = lines[start+1:]
		// Before Rust 1.73 the message came first, in quotes.
		if quoted, old := strings.CutPrefix(where, "'"); old {
			lines = append([]string{quoted}, lines...)
			if end := slices.IndexFunc(lines, func(line string) bool { return strings.Contains(line, "', ") }); end >= 0 {
				lines[end], where, _ = cutLast(lines[end], "', ")
			}
		}
		if ref, _, ok := cutReference(where); ok {
			if f.location, ok = at.locate(ref); !ok {
				f.message = []string{"panicked at " + ref.String()}
			}
		}
	} else if returned := slices.IndexFunc(lines, func(line string) bool { return strings.HasPrefix(line, "Error: ") }); returned >= 0 {
		lines = lines[returned:]
	}
	inBacktrace := false
	for _, line := range lines {
		text := unindented(line)
		inBacktrace = inBacktrace || text == "stack backtrace:"
		if !inBacktrace && !strings.HasPrefix(text, "note: run with `RUST_BACKTRACE") {
			f.message = append(f.message, line)
		}
		if _, where, ok := cutLast(" "+text, " at "); ok && f.file == "" {
			if ref, _, ok := cutReference(where); ok {
				f.location, _ = at.locate(ref)
			}
		}
	}
	return f
}
