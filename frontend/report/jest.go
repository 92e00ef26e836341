package report

import (
	"strings"

	"github.com/ciresk/ciresk/frontend/api"
)

// A testFile is the file of tests that a JavaScript runner is reporting on.
type testFile struct {
	suite  string
	inTree bool
}

// openTestFile allows for a project's name before the path.
func openTestFile(at *place, printed string, failed bool) testFile {
	printed = strings.TrimSpace(printed)
	suite, inTree := at.suiteFile(printed, failed)
	if _, rest, named := strings.Cut(printed, " "); !inTree && named {
		if other, ok := at.suiteFile(unindented(rest), failed); ok {
			suite, inTree = other, true
		}
	}
	return testFile{ownName(suite), inTree}
}

func (file testFile) failure(name string, f finding) api.Test {
	if f.file == "" && file.inTree {
		f.file = file.suite
	}
	return f.test(file.suite, name)
}

// An outline follows the titles of nested groups by their indentation.
type outline []outlineLevel

type outlineLevel struct {
	indent int
	title  string
}

const maxOutlineDepth = 50

// name returns title with the groups around it, and closes those that it is not in.
func (o *outline) name(indent int, title, separator string) string {
	for len(*o) > 0 && (*o)[len(*o)-1].indent >= indent {
		*o = (*o)[:len(*o)-1]
	}
	var name strings.Builder
	for _, level := range *o {
		name.WriteString(level.title + separator)
	}
	return name.String() + title
}

func (o *outline) open(indent int, title string) {
	if o.name(indent, "", ""); len(*o) < maxOutlineDepth {
		*o = append(*o, outlineLevel{indent, ownName(title)})
	}
}

// jest reads the default reporter: a line for each file, its tests if verbose, then its failures.
type jest struct {
	file   testFile
	groups outline
	// failed is the test whose text follows. listing is set until the file's first "●".
	failed  string
	listing bool
	output  block
}

func (j *jest) read(s *stream, line string) bool {
	head := strings.TrimPrefix(line, " ")
	if failed := strings.HasPrefix(head, "FAIL "); failed || strings.HasPrefix(head, "PASS ") {
		printed, _ := cutTime(head[len("FAIL "):])
		if !hasExtension(printed) {
			return false
		}
		j.finish(s)
		j.file, j.listing = openTestFile(&s.place, printed, failed), true
		return true
	}
	if counts, ok := cutAround(line, "Tests:  ", " total"); ok {
		j.finish(s)
		s.announced += sumCounts(counts+" total", "total")
		return true
	}
	indent := indentOf(line)
	switch title, isHeading := strings.CutPrefix(line, "  ● "); {
	case j.file.suite == "":
		return false
	case indent == 0 && line != "":
		// A file's report is written at once, so this is something else.
		j.finish(s)
		return false
	case isHeading:
		j.flush(s)
		if j.listing = false; title != "Console" {
			j.failed = ownName(title)
		}
	case j.failed != "":
		j.output.add(line)
	case j.listing && line != "":
		j.readListing(s, indent, line[indent:])
	}
	return true
}

func (j *jest) readListing(s *stream, indent int, text string) {
	mark, title, _ := strings.Cut(text, " ")
	t := api.Test{Suite: j.file.suite}
	switch mark {
	case "✓", "√":
		t.Status = api.TestPassed
	case "○", "✎":
		t.Status = api.TestSkipped
		_, title, _ = strings.Cut(title, " ")
	case "✕", "×":
		return
	default:
		j.groups.open(indent, text)
		return
	}
	if strings.HasSuffix(title, ")") {
		title, t.DurationMS = cutTime(title)
	}
	t.Name = j.groups.name(indent, title, " › ")
	s.addTest("", t, false)
}

func (j *jest) flush(s *stream) {
	if j.failed != "" {
		s.addTest("", j.file.failure(j.failed, explainStack(&s.place, j.output.take())), false)
		j.failed = ""
	}
}

func (j *jest) finish(s *stream) {
	j.flush(s)
	*j = jest{}
}
