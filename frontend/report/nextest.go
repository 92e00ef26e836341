package report

import (
	"strings"
	"time"

	"github.com/ciresk/ciresk/frontend/api"
)

// nextest reads cargo-nextest, which prints a status line and then a failure's output.
type nextest struct {
	// failed is the test whose output follows.
	failed *api.Test
	output block
}

func (n *nextest) read(s *stream, line string) bool {
	// Status words are right-aligned in a column of 12.
	if len(line) > 14 && line[12] == ' ' && line[13] == '[' && n.readStatus(s, strings.TrimSpace(line[:12]), line[14:]) {
		return true
	}
	if n.failed == nil {
		return false
	}
	if strings.HasPrefix(line, "────") || line == "------------" {
		n.finish(s)
	} else if !isHarnessLine(unindented(line), n.failed.Name) {
		n.output.add(line)
	}
	return true
}

func (n *nextest) readStatus(s *stream, word, rest string) bool {
	elapsed, rest, ok := strings.Cut(rest, "] ")
	if !ok {
		return false
	}
	if word == "Summary" {
		n.finish(s)
		ran, _ := cutNumber(rest)
		s.announced += ran + sumCounts(rest, "skipped")
		return true
	}
	retry := strings.HasPrefix(word, "TRY ")
	if retry {
		_, word, _ = cutLast(word, " ")
	}
	if strings.HasPrefix(rest, "(") {
		_, rest, _ = strings.Cut(rest, ") ")
	}
	suite, name, _ := strings.Cut(unindented(rest), " ")
	d, _ := time.ParseDuration(unindented(elapsed))
	t := api.Test{Suite: ownName(suite), Name: ownName(name), DurationMS: d.Milliseconds()}
	switch {
	case word == "PASS" || word == "LEAK":
		t.Status = api.TestPassed
	case word == "SKIP":
		t.Status = api.TestSkipped
	case strings.HasPrefix(word, "FLAKY "):
		t.Status = api.TestFlaky
	case word == "TIMEOUT" || word == "TMT":
		t.Status, t.Message = api.TestFailed, "timed out"
	case strings.HasPrefix(word, "SIG") || word == "ABORT":
		t.Status, t.Message = api.TestFailed, "ended by "+word
	case strings.Contains(word, "FAIL"):
		t.Status = api.TestFailed
	case word != "SLOW" && word != "TERMINATING" && word != "START" && !strings.HasPrefix(word, "RETRY"):
		return false
	}
	n.finish(s)
	if t.Status == api.TestFailed {
		n.failed = &t
	} else if t.Status != "" {
		s.addTest("", t, retry)
	}
	return true
}

func (n *nextest) finish(s *stream) {
	if n.failed == nil {
		return
	}
	f := explainRust(&s.place, n.output.take())
	f.message = append([]string{n.failed.Message}, f.message...)
	t := f.test(n.failed.Suite, n.failed.Name)
	t.DurationMS = n.failed.DurationMS
	s.addTest("", t, true)
	n.failed = nil
}

// isHarnessLine recognises what nextest and the harness print around a test's own output.
func isHarnessLine(text, test string) bool {
	return text == test || text == "running 1 test" || text == "failures:" || text == "(test timed out)" ||
		strings.HasPrefix(text, "test "+test) || strings.HasPrefix(text, "test result: ") ||
		strings.HasPrefix(text, "--- STD") || strings.HasPrefix(text, "---- ") || strings.HasSuffix(text, " ───") ||
		strings.HasPrefix(text, "Cancelling due to ") || text == "error: test run failed"
}
