package cli

import (
	"io"
	"os"

	"golang.org/x/term"

	"github.com/ciresk/ciresk/frontend/attribution"
	"github.com/ciresk/ciresk/frontend/render"
)

// A stream is what is known of standard output or standard error.
type stream struct {
	// raw bypasses the guard against workflow commands.
	raw io.Writer
	// terminal is nil for a pipe or a file.
	terminal *os.File
	style    render.Style
}

func (c *call) openStreams() {
	c.out, c.err = c.describe(c.Stdout), c.describe(c.Stderr)
	if attribution.InGitHubActions(c.Getenv) {
		c.Stdout, c.Stderr = guarded(c.Stdout), guarded(c.Stderr)
	}
}

func (c *call) describe(w io.Writer) stream {
	s := stream{raw: w}
	if f, ok := w.(*os.File); ok && c.Getenv("TERM") != "dumb" && term.IsTerminal(int(f.Fd())) {
		s.terminal, s.style.Color = f, c.Getenv("NO_COLOR") == ""
	}
	return s
}

// guarded leaves a file alone: the runner does not read it, and it may be a backup or a report.
func guarded(w io.Writer) io.Writer {
	if f, ok := w.(*os.File); ok {
		if info, err := f.Stat(); err == nil && info.Mode().IsRegular() {
			return w
		}
	}
	return render.NewCommandGuard(w)
}

func (s stream) rows() int {
	const usual = 24
	if _, rows, err := term.GetSize(int(s.terminal.Fd())); err == nil && rows > 0 {
		return rows
	}
	return usual
}
