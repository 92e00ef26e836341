package render

import (
	"cmp"
	"fmt"
	"io"
	"strconv"
	"strings"
	"sync"
	"unicode/utf8"

	"github.com/ciresk/ciresk/frontend/api"
)

// MaxAnnotations is how many errors GitHub shows for one step.
const MaxAnnotations = 10

// Annotations writes a workflow command for each of a job's first errors and failing tests.
func Annotations(w io.Writer, s api.Summary) {
	var lines []string
	for _, d := range s.Errors {
		lines = append(lines, annotation(d.File, d.Line, cmp.Or(d.Kind, d.Task), d.Message))
	}
	for _, t := range s.FailingTests {
		lines = append(lines, annotation(t.File, t.Line, t.Name, cmp.Or(t.Message, "the test failed")))
	}
	if len(lines) == 0 && s.Verdict.Done() && s.Verdict != api.Succeeded {
		lines = append(lines, annotation("", 0, cmp.Or(s.FirstFailedTask, s.Kind), Verdict(s, Style{})))
	}
	write(w, lines[:min(len(lines), MaxAnnotations)])
}

func annotation(file string, line int, title, message string) string {
	data := strings.NewReplacer("%", "%25", "\n", "%0A")
	property := strings.NewReplacer("%", "%25", ":", "%3A", ",", "%2C")
	var properties []string
	if file != "" {
		properties = append(properties, "file="+property.Replace(Line(file)))
		if line > 0 {
			properties = append(properties, "line="+strconv.Itoa(line))
		}
	}
	properties = append(properties, "title="+property.Replace(Line(title)))
	return "::error " + strings.Join(properties, ",") + "::" + data.Replace(strings.Join(block(message), "\n"))
}

// StepSummary writes a job's summary as Markdown, with all foreign text in a block that it cannot close.
func StepSummary(w io.Writer, s api.Summary) {
	var text strings.Builder
	Summary(&text, s, Style{})
	fence := "```"
	for strings.Contains(text.String(), fence) {
		fence += fence
	}
	title := "did not pass"
	if s.Verdict == api.Succeeded {
		title = "passed"
	}
	fmt.Fprintf(w, "### Ciresk CI: %s\n\n%stext\n%s%s\n\n", title, fence, text.String(), fence)
}

// A CommandGuard keeps what is written through it from being read as a
// workflow command: `::` at the start of a line, or `##[` anywhere. It puts a
// space into each, wherever writes are cut.
type CommandGuard struct {
	w  io.Writer
	mu sync.Mutex
	// lead is the first visible byte of the line, if that is all there is so far.
	lead    byte
	midLine bool
	hashes  int
}

// NewCommandGuard returns a guard onto w.
func NewCommandGuard(w io.Writer) *CommandGuard { return &CommandGuard{w: w} }

func (g *CommandGuard) Write(p []byte) (int, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	safe := make([]byte, 0, len(p)+8)
	for _, b := range p {
		if (b == ':' && g.lead == ':') || (b == '[' && g.hashes >= 2) {
			safe = append(safe, ' ')
		}
		safe = append(safe, b)
		if g.hashes++; b != '#' {
			g.hashes = 0
		}
		g.lead = 0
		switch {
		case b == '\n' || b == '\r':
			g.midLine = false
		case !g.midLine && b > ' ' && b < utf8.RuneSelf: // The runner trims spaces beyond ASCII too.
			g.lead, g.midLine = b, true
		}
	}
	if _, err := g.w.Write(safe); err != nil {
		return 0, err
	}
	return len(p), nil
}
