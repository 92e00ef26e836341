package report

import (
	"strings"

	"github.com/ciresk/ciresk/frontend/api"
)

// nodeTest reads `node --test`: TAP, its default in a pipe before Node 23, and
// the list of failures that ends the spec reporter.
type nodeTest struct {
	inTAP  bool
	groups outline
	// result is the test whose details follow.
	result *api.Test
	// field is the key in those details whose text follows, and fieldIndent that of the keys.
	field       string
	fieldIndent int
	isGroup     bool
	defined     reference
	output      block

	inSpecFailures bool
}

func (n *nodeTest) read(s *stream, line string) bool {
	switch {
	case strings.HasPrefix(line, "TAP version "):
		n.finish(s)
		n.inTAP = true
	case line == "✖ failing tests:":
		n.finish(s)
		n.inSpecFailures = true
	case strings.HasPrefix(line, "ℹ tests "), n.inTAP && strings.HasPrefix(line, "# tests "):
		n.finish(s)
		_, count, _ := cutLast(line, " ")
		total, _ := cutNumber(count)
		s.announced += total
	case n.inTAP:
		return n.readTAP(s, line)
	case n.inSpecFailures:
		return n.readSpec(s, line)
	default:
		return false
	}
	return true
}

func (n *nodeTest) readSpec(s *stream, line string) bool {
	if where, ok := strings.CutPrefix(line, "test at "); ok {
		n.flush(s)
		n.defined, _, _ = cutReference(ownName(where))
	} else if title, ok := strings.CutPrefix(line, "✖ "); ok {
		if n.result != nil {
			n.flush(s)
		}
		name, ms := cutTime(title)
		n.result = &api.Test{Name: ownName(name), Status: api.TestFailed, DurationMS: ms}
	} else if line == "" || line[0] == ' ' {
		n.output.add(line)
	} else {
		n.finish(s)
		return false
	}
	return true
}

func (n *nodeTest) readTAP(s *stream, line string) bool {
	indent := indentOf(line)
	text := line[indent:]
	if n.result != nil && (indent >= n.fieldIndent || text == "") {
		n.readDetail(indent, text)
		return true
	}
	n.flush(s)
	if title, ok := strings.CutPrefix(text, "# Subtest: "); ok {
		n.groups.open(indent, title)
		return true
	}
	text, failed := strings.CutPrefix(text, "not ")
	text, ok := strings.CutPrefix(text, "ok ")
	if !ok {
		return false
	}
	_, text = cutNumber(text)
	title, directive, _ := strings.Cut(strings.TrimPrefix(unindented(text), "- "), " # ")
	t := api.Test{Name: ownName(n.groups.name(indent, strings.ReplaceAll(title, `\#`, "#"), " > ")), Status: api.TestPassed}
	if strings.HasPrefix(directive, "SKIP") || strings.HasPrefix(directive, "TODO") {
		t.Status = api.TestSkipped
	} else if failed {
		t.Status = api.TestFailed
	}
	n.result, n.fieldIndent = &t, indent+2
	return true
}

func (n *nodeTest) readDetail(indent int, text string) {
	if indent == n.fieldIndent && text != "" {
		key, value, _ := strings.Cut(text, ": ")
		if n.field, text = ownName(key), strings.Trim(value, `'"`); text == "|-" {
			return
		}
	}
	switch n.field {
	case "type", "failureType":
		n.isGroup = n.isGroup || text == "suite" && n.result.Status != api.TestFailed || text == "subtestsFailed"
	case "location":
		n.defined, _, _ = cutReference(ownName(text))
	case "error":
		n.output.add(text)
	case "stack":
		n.output.add("at " + strings.TrimPrefix(text, "at "))
	}
}

func (n *nodeTest) flush(s *stream) {
	lines := n.output.take()
	if t := n.result; t != nil && !n.isGroup {
		if t.Status == api.TestFailed {
			f := explainStack(&s.place, lines)
			defined, _ := s.place.locate(n.defined)
			f.location = firstKnown(f.location, defined)
			t.Suite, t.File, t.Line, t.Message = defined.file, f.file, f.line, joinMessage(f.message)
		}
		s.addTest("", *t, false)
	}
	n.result, n.field, n.isGroup, n.defined = nil, "", false, reference{}
}

func (n *nodeTest) finish(s *stream) {
	n.flush(s)
	*n = nodeTest{}
}
