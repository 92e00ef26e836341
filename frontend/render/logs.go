package render

import (
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/ciresk/ciresk/frontend/api"
	"github.com/ciresk/ciresk/frontend/plaintext"
)

// Logs writes a slice of a job's output, and what was left out.
func Logs(w io.Writer, slice api.LogSlice, headings bool, st Style) {
	headings = headings || slices.ContainsFunc(slice.Parts, func(p api.LogPart) bool { return p.Task != slice.Parts[0].Task })
	stream := NewLogStream(w, headings, st)
	for _, part := range slice.Parts {
		_ = stream.Write(part) // Like the rest of the package, this leaves errors to w's owner.
	}
	_ = stream.Close()
	if slice.Note != "" {
		fmt.Fprintln(w, st.paint(yellow, "note:"), Line(slice.Note))
	}
}

// A LogStream writes tasks' output as it comes.
type LogStream struct {
	w        io.Writer
	headings bool
	style    Style
	task     string
	midLine  bool
}

// NewLogStream returns a stream onto w. With headings, it names the task whenever that changes.
func NewLogStream(w io.Writer, headings bool, st Style) *LogStream {
	return &LogStream{w: w, headings: headings, style: st}
}

// Write adds one part.
func (s *LogStream) Write(part api.LogPart) error {
	text := plaintext.Clean(part.Text)
	if text == "" {
		return nil
	}
	if s.headings && part.Task != s.task {
		if err := s.Close(); err != nil {
			return err
		}
		text = s.style.paint(bold, "==> "+Line(part.Task)+" <==") + "\n" + text
	}
	s.task, s.midLine = part.Task, !strings.HasSuffix(text, "\n")
	_, err := io.WriteString(s.w, text)
	return err
}

// Close ends an unfinished line.
func (s *LogStream) Close() error {
	if !s.midLine {
		return nil
	}
	s.midLine = false
	_, err := io.WriteString(s.w, "\n")
	return err
}
