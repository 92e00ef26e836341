package render

import (
	"fmt"
	"strings"

	"github.com/ciresk/ciresk/frontend/api"
)

// A finding is a failing test or a diagnostic: a headline, and detail that may be cut.
type finding struct {
	head   string
	detail []string
}

func (st Style) testFinding(t api.Test, withTask bool) finding {
	place := location(t.File, t.Line, 0)
	if place == "" {
		place = Line(t.Suite)
	}
	var task string
	if withTask {
		task = "in " + Line(t.Task)
	}
	history := t.History
	if history == api.HistoryUnknown {
		history = ""
	}
	tags := join(", ", Line(string(history)), task)
	if tags != "" {
		tags = st.paint(yellow, "["+tags+"]")
	}
	return finding{join(" ", join(": ", st.paint(cyan, place), st.paint(bold, Line(t.Name))), tags), block(t.Message)}
}

func (st Style) diagnosticFinding(d api.Diagnostic, withSeverity bool) finding {
	var severity, first, kind, count string
	if withSeverity {
		severity = Line(string(d.Severity))
	}
	lines := block(d.Message)
	if len(lines) > 0 {
		first, lines = lines[0], lines[1:]
	}
	if d.Count > 1 {
		count = fmt.Sprintf("%d times", d.Count)
	}
	if kind = join(", ", Line(d.Kind), count); kind != "" {
		kind = st.paint(dim, "["+kind+"]")
	}
	return finding{join(" ", join(": ", st.paint(cyan, location(d.File, d.Line, d.Column)), severity, first), kind), lines}
}

// fit lists every finding, with as much of each one's detail as room allows.
func (st Style) fit(findings []finding, room int) []string {
	each := 0
	for used := len(findings); ; each++ {
		longer := 0
		for _, f := range findings {
			if len(f.detail) > each {
				longer++
			}
		}
		if used += longer; longer == 0 || used > room {
			break
		}
	}
	var lines []string
	for _, f := range findings {
		lines = append(lines, "  "+f.head)
		for _, line := range f.detail[:min(each, len(f.detail))] {
			lines = append(lines, strings.TrimRight("    "+line, " "))
		}
		if cut := len(f.detail) - each; cut > 0 {
			lines[len(lines)-1] += st.paint(dim, " [+"+Count(cut, "line")+"]")
		}
	}
	return lines
}

// section puts findings, of which there are total, under a heading within room lines.
func (st Style) section(noun string, findings []finding, total, room int) []string {
	if len(findings) == 0 || room < 1 {
		return nil
	}
	total = max(total, len(findings))
	findings = findings[:min(len(findings), room-1)]
	heading := Count(total, noun)
	if len(findings) < total {
		heading += fmt.Sprintf(", the first %d", len(findings))
	}
	return append([]string{st.paint(bold, heading+":")}, st.fit(findings, room-1)...)
}
