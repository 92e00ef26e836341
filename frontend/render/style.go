// Package render writes the job service's answers for a reader: an agent
// behind a pipe, a person at a terminal, or GitHub Actions.
//
// Invariants: whatever a job printed, a summary stays within its bound and
// states every cut; text from the cell is cleaned here again, since a shared
// cell is someone else's program; the only escapes are this package's own.
package render

import (
	"fmt"
	"io"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/ciresk/ciresk/frontend/api"
	"github.com/ciresk/ciresk/frontend/plaintext"
)

const (
	// MaxLines is the default bound. With the job, budget and next lines, a command prints under 120.
	MaxLines = 114
	// maxLineBytes keeps one minified line from filling the reader's screen.
	maxLineBytes = 400
)

// A Style's zero value suits a pipe.
type Style struct {
	Color bool
	// Lines bounds the output in place of [MaxLines].
	Lines int
	// TailLines, if set, shortens the failed task's output.
	TailLines int
}

func (st Style) lines() int {
	if st.Lines > 0 {
		return st.Lines
	}
	return MaxLines
}

type color string

const (
	bold   color = "1"
	dim    color = "2"
	red    color = "1;31"
	green  color = "32"
	yellow color = "33"
	cyan   color = "36"
)

func (st Style) paint(c color, text string) string {
	if !st.Color || text == "" {
		return text
	}
	return "\x1b[" + string(c) + "m" + text + "\x1b[0m"
}

func stateColor(state api.State) color {
	switch state {
	case api.Succeeded:
		return green
	case api.Failed, api.TimedOut, api.InfraError:
		return red
	case api.Running:
		return cyan
	case api.Cancelled:
		return yellow
	}
	return dim
}

// Next writes the line that closes a command's output, if there is a next command.
func Next(w io.Writer, command string, st Style) {
	if command != "" {
		fmt.Fprintln(w, "next:", st.paint(bold, strings.ReplaceAll(plaintext.Clean(command), "\n", " ")))
	}
}

// Line makes foreign text one clean line of bounded length.
func Line(text string) string {
	return clip(strings.ReplaceAll(strings.TrimSpace(plaintext.Clean(text)), "\n", " "))
}

func clip(line string) string {
	if len(line) <= maxLineBytes {
		return line
	}
	kept := plaintext.Cut(line, maxLineBytes)
	return fmt.Sprintf("%s [+%d bytes]", kept, len(line)-len(kept))
}

// block splits foreign text into clean lines of bounded length.
func block(text string) []string {
	text = strings.Trim(plaintext.Clean(text), "\n")
	if strings.TrimSpace(text) == "" {
		return nil
	}
	lines := strings.Split(text, "\n")
	for i, line := range lines {
		lines[i] = clip(strings.TrimRight(line, " \t"))
	}
	return lines
}

func write(w io.Writer, lines []string) {
	if len(lines) > 0 {
		fmt.Fprintln(w, strings.Join(lines, "\n"))
	}
}

// A cell is one column of a row.
type cell struct {
	text  string
	color color
}

// table aligns rows. Unlike text/tabwriter, it does not count colour as width.
func (st Style) table(indent string, rows [][]cell) []string {
	// One long name should not push every row's last column off the screen.
	const maxWidth = 48
	var widths []int
	for _, row := range rows {
		for i, c := range row {
			if i == len(widths) {
				widths = append(widths, 0)
			}
			widths[i] = max(widths[i], min(utf8.RuneCountInString(c.text), maxWidth))
		}
	}
	lines := make([]string, len(rows))
	for r, row := range rows {
		line := indent
		for i, c := range row {
			if widths[i] == 0 {
				continue
			}
			padding := strings.Repeat(" ", 2+max(0, widths[i]-utf8.RuneCountInString(c.text)))
			if c.color != "" {
				c.text = st.paint(c.color, c.text)
			}
			line += c.text + padding
		}
		lines[r] = strings.TrimRight(line, " ")
	}
	return lines
}

// Count returns "1 task" or "2 tasks".
func Count(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return strconv.Itoa(n) + " " + noun
}

// Bytes returns a size with a binary unit.
func Bytes(n int64) string {
	if n < 1024 {
		return fmt.Sprintf("%d B", n)
	}
	size, unit := float64(n)/1024, 0
	for ; size >= 1024 && unit < 3; unit++ {
		size /= 1024
	}
	return fmt.Sprintf("%.1f %ciB", size, "KMGT"[unit])
}

// Duration returns milliseconds in the unit that suits them.
func Duration(ms int64) string {
	switch {
	case ms < 1000:
		return fmt.Sprintf("%dms", ms)
	case ms < 60_000:
		return fmt.Sprintf("%.1fs", float64(ms)/1000)
	}
	return (time.Duration(ms) * time.Millisecond).Round(time.Second).String()
}

func location(file string, line, column int) string {
	place := Line(file)
	for _, n := range []int{line, column} {
		if place == "" || n <= 0 {
			break
		}
		place += ":" + strconv.Itoa(n)
	}
	return place
}

// join leaves out the parts that are empty.
func join(separator string, parts ...string) string {
	var kept []string
	for _, part := range parts {
		if part != "" {
			kept = append(kept, part)
		}
	}
	return strings.Join(kept, separator)
}
