package report

import (
	"strings"

	"github.com/ciresk/ciresk/frontend/api"
)

// vitest reads the default and the verbose reporter. Failures come at the end, between rules.
type vitest struct {
	running, inFailures bool
	// sharing are the tests above one error, which vitest prints once if it is the same.
	sharing   []vitestCase
	unhandled bool
	output    block
}

type vitestCase struct {
	file testFile
	name string
}

func (v *vitest) read(s *stream, line string) bool {
	if strings.HasPrefix(line, "⎯") {
		v.flush(s)
		title := strings.Trim(line, "⎯ ")
		v.inFailures = v.inFailures || strings.HasPrefix(title, "Failed ")
		v.unhandled = title == "Unhandled Rejection" || title == "Uncaught Exception" || title == "Unhandled Error" || title == "Startup Error"
		return true
	}
	if rest, ok := strings.CutPrefix(line, " RUN  v"); ok {
		v.finish(s)
		_, dir, _ := strings.Cut(rest, " ")
		s.place.enter(dir)
		v.running = true
		return true
	}
	if counts, ok := cutAround(line, "      Tests  ", ")"); ok {
		v.finish(s)
		_, total, _ := cutLast(counts, "(")
		n, _ := cutNumber(total)
		s.announced += n
		return true
	}
	if id, ok := strings.CutPrefix(line, " FAIL  "); ok && v.inFailures {
		file, name, isTest := strings.Cut(id, " > ")
		if !isTest {
			file, _, _ = strings.Cut(id, " [ ")
		}
		c := vitestCase{openTestFile(&s.place, file, true), ownName(name)}
		if !isTest {
			c.name = c.file.suite
		}
		if len(v.sharing) < MaxFailedTests {
			v.sharing = append(v.sharing, c)
		} else {
			s.addTest("", c.file.failure(c.name, finding{}), false)
		}
		return true
	}
	if len(v.sharing) > 0 || v.unhandled {
		v.output.add(line)
		return true
	}
	return v.running && v.readListing(s, line)
}

func (v *vitest) readListing(s *stream, line string) bool {
	t := api.Test{Status: api.TestPassed}
	id, ok := strings.CutPrefix(line, " ✓ ")
	if !ok {
		t.Status = api.TestSkipped
		id, ok = strings.CutPrefix(line, " ↓ ")
	}
	file, name, isTest := strings.Cut(id, " > ")
	if !ok || !isTest {
		return false
	}
	name, _, retried := strings.Cut(name, " (retry x")
	if t.Name, t.Suite = name, openTestFile(&s.place, file, false).suite; t.Status == api.TestPassed {
		t.Name, t.DurationMS = cutTime(name)
	}
	if retried {
		t.Status = api.TestFlaky
	}
	s.addTest("", t, false)
	return true
}

func (v *vitest) flush(s *stream) {
	if len(v.sharing) == 0 && !v.unhandled {
		return
	}
	f := explainStack(&s.place, v.output.take())
	for _, c := range v.sharing {
		s.addTest("", c.file.failure(c.name, f), false)
	}
	if v.unhandled {
		s.addError("unhandled error", f)
	}
	v.sharing, v.unhandled = nil, false
}

func (v *vitest) finish(s *stream) {
	v.flush(s)
	*v = vitest{}
}
