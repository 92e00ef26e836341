// Package logs cuts bounded, plain slices out of task output of any size.
//
// Invariants: memory does not grow with the log; no terminal escape gets
// through; and every cut is stated.
package logs

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"strings"

	"github.com/ciresk/ciresk/frontend/api"
	"github.com/ciresk/ciresk/frontend/plaintext"
)

// The bounds of one slice.
const (
	defaultLines = 200
	defaultBytes = 64 << 10
	maxBytes     = 256 << 10
	// maxTails is how many tasks share a slice of log ends.
	maxTails = 10
	// maxLine bounds a line of a tail or of a match. Reading by offset cuts nothing.
	maxLine = 2000
)

// A Log is one task's output so far.
type Log struct {
	Task string
	Size int64
	// Open reads from offset on. It may give more than Size allows.
	Open func(offset int64) (io.ReadCloser, error)
}

func (l Log) read(offset, n int64) ([]byte, error) {
	if n == 0 {
		return nil, nil
	}
	r, err := l.Open(offset)
	if err != nil {
		return nil, err
	}
	defer r.Close()
	data := make([]byte, n)
	if _, err := io.ReadFull(r, data); err != nil {
		return nil, fmt.Errorf("read the log of %s: %w", l.Task, err)
	}
	return data, nil
}

// room is what a slice may still hold.
type room struct{ lines, bytes int }

// Slice answers a request from the chosen logs.
func Slice(logs []Log, req api.LogRequest) (api.LogSlice, error) {
	if req.Tail < 0 || req.Context < 0 || req.MaxBytes < 0 || req.Offset != nil && *req.Offset < 0 {
		return api.LogSlice{}, api.Errorf(api.CodeUsage, "tail, context, offset and max_bytes cannot be negative")
	}
	left := room{cmp.Or(req.Tail, defaultLines), min(max(cmp.Or(req.MaxBytes, defaultBytes), 256), maxBytes)}
	s := api.LogSlice{Parts: []api.LogPart{}}
	for _, l := range logs {
		s.TotalBytes += l.Size
	}
	var offset int64
	if req.Offset != nil {
		offset = min(*req.Offset, s.TotalBytes)
	}
	switch {
	case req.Grep != "":
		search, err := newSearch(req.Grep, req.Context)
		if err != nil {
			return s, err
		}
		if err := forward(&s, logs, offset, &left, search.from); err != nil {
			return s, err
		}
		if len(s.Parts) == 0 {
			s.Note = "no line matches"
		}
		return s, nil
	case req.Offset != nil:
		return s, forward(&s, logs, offset, &left, textFrom)
	default:
		return s, tails(&s, logs, left)
	}
}

// A taker returns text from an offset of a log, and the offset that it stopped at.
type taker func(l Log, offset int64, left *room) (text string, end int64, err error)

func forward(s *api.LogSlice, logs []Log, offset int64, left *room, take taker) error {
	var start int64
	s.NextByteOffset = s.TotalBytes
	for _, l := range logs {
		if from := max(0, offset-start); from < l.Size {
			text, end, err := take(l, from, left)
			if err != nil {
				return err
			}
			if text != "" {
				s.Parts = append(s.Parts, api.LogPart{Task: l.Task, Text: text})
			}
			if end < l.Size {
				s.NextByteOffset, s.Truncated = start+end, true
				s.Note = fmt.Sprintf("stopped at byte %d of %d", s.NextByteOffset, s.TotalBytes)
				return nil
			}
		}
		start += l.Size
	}
	return nil
}

func textFrom(l Log, offset int64, left *room) (string, int64, error) {
	if left.lines <= 0 || left.bytes < 64 {
		return "", offset, nil
	}
	data, err := l.read(offset, min(l.Size-offset, int64(left.bytes)))
	if err != nil {
		return "", 0, err
	}
	var text strings.Builder
	for line := range bytes.Lines(data) {
		whole := line[len(line)-1] == '\n' || offset+int64(len(line)) == l.Size
		clean := plaintext.Clean(string(line))
		if fits := whole && len(clean) <= left.bytes; !fits {
			if text.Len() > 0 {
				break
			}
			// A line longer than the slice comes in pieces, and cleaning can lengthen it.
			for line = wholeRunes(line); ; line = wholeRunes(line[:len(line)/2]) {
				if clean = plaintext.Clean(string(line)); len(clean) <= left.bytes {
					break
				}
			}
			left.lines = 1
		}
		text.WriteString(clean)
		offset += int64(len(line))
		left.bytes -= len(clean)
		if left.lines--; left.lines == 0 {
			break
		}
	}
	return text.String(), offset, nil
}

// wholeRunes drops a character that the end of b may have split.
func wholeRunes(b []byte) []byte {
	for back := 1; back <= 3 && back < len(b) && b[len(b)-back] >= 0x80; back++ {
		if b[len(b)-back] >= 0xC0 {
			return b[:len(b)-back]
		}
	}
	return b
}

func tails(s *api.LogSlice, logs []Log, left room) error {
	s.NextByteOffset = s.TotalBytes
	var printed []Log
	for _, l := range logs {
		if l.Size > 0 {
			printed = append(printed, l)
		}
	}
	var notes []string
	shown := min(len(printed), maxTails, left.lines)
	if shown < len(printed) {
		notes = append(notes, fmt.Sprintf("showing %d of %d tasks; choose one with --task", shown, len(printed)))
	}
	cut := false
	for _, l := range printed[:shown] {
		text, whole, err := Tail(l, left.lines/shown, left.bytes/shown)
		if err != nil {
			return err
		}
		s.Parts = append(s.Parts, api.LogPart{Task: l.Task, Text: text})
		cut = cut || !whole
	}
	if cut {
		notes = append(notes, fmt.Sprintf("showing the end of %d bytes; search with --grep, or read from --offset 0", s.TotalBytes))
	}
	s.Truncated, s.Note = len(notes) > 0, strings.Join(notes, "; ")
	return nil
}

// Tail returns the closing lines of a log, and whether they are all of it.
func Tail(l Log, lines, size int) (text string, whole bool, err error) {
	// Escapes and long lines shrink, so read more than is kept.
	n := min(l.Size, int64(max(4*size, defaultBytes)))
	data, err := l.read(l.Size-n, n)
	if err != nil {
		return "", false, err
	}
	if i := bytes.IndexByte(data, '\n'); n < l.Size && i >= 0 && i < len(data)-1 {
		data = data[i+1:]
	}
	text, whole = LastLines(plaintext.Clean(string(data)), lines, size)
	return text, whole && n == l.Size, nil
}

// LastLines keeps the end of clean text, within a count of lines and of bytes.
func LastLines(text string, lines, size int) (end string, whole bool) {
	var kept []string
	whole = true
	for rest := strings.TrimSuffix(text, "\n"); rest != ""; {
		start := strings.LastIndexByte(rest, '\n') + 1
		line := shorten(rest[start:], 0, min(maxLine, max(size/2, 1)))
		if len(kept) == lines || len(line) >= size && len(kept) > 0 {
			whole = false
			break
		}
		whole = whole && line == rest[start:]
		kept = append(kept, line)
		size -= len(line) + 1
		if rest = rest[:max(0, start-1)]; size < minLine && rest != "" {
			whole = false
			break
		}
	}
	var b strings.Builder
	for i := len(kept) - 1; i >= 0; i-- {
		b.WriteString(kept[i] + "\n")
	}
	return b.String(), whole
}

// minLine is the least room in which part of a line is worth showing.
const minLine = 160

// shorten keeps about size bytes of a line around the byte at focus, and says what it cut.
func shorten(line string, focus, size int) string {
	if len(line) <= size {
		return line
	}
	start := max(0, min(focus-size/4, len(line)-size))
	kept := strings.ToValidUTF8(line[start:start+size], "")
	if start > 0 {
		kept = "[…] " + kept
	}
	return fmt.Sprintf("%s [%d bytes cut]", kept, len(line)-size)
}
