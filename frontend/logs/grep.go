package logs

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"regexp"
	"regexp/syntax"
	"strings"

	"github.com/ciresk/ciresk/frontend/api"
	"github.com/ciresk/ciresk/frontend/plaintext"
)

const (
	blockSize = 256 << 10
	// overlap is searched twice where a line is longer than a block, so that
	// a match up to this long is found across the split.
	overlap    = 4 << 10
	maxContext = 50
	maxPattern = 1000
)

// A search finds lines a block at a time.
type search struct {
	re        *regexp.Regexp
	automaton *automaton
	hints     *hints
	context   int
}

func newSearch(pattern string, context int) (*search, error) {
	if len(pattern) > maxPattern {
		return nil, api.Errorf(api.CodeUsage, "the pattern is over %d bytes; use a shorter one", maxPattern)
	}
	re, err := regexp.Compile(pattern)
	if err != nil {
		return nil, api.Errorf(api.CodeUsage, "%v; use RE2 syntax, with a backslash before literal punctuation", err)
	}
	parsed, err := syntax.Parse(pattern, syntax.Perl)
	if err != nil {
		return nil, err
	}
	parsed = parsed.Simplify()
	a, err := newAutomaton(re, parsed)
	return &search{re: re, automaton: a, hints: newHints(parsed), context: min(context, maxContext)}, err
}

// from is a taker of matching lines and their context.
func (s *search) from(l Log, offset int64, left *room) (string, int64, error) {
	r, err := l.Open(offset)
	if err != nil {
		return "", 0, err
	}
	defer r.Close()
	p := printer{search: s, left: left, printed: -1}
	buf := make([]byte, blockSize)
	// buf starts at offset. Its first `seen` bytes stay only as context.
	held, seen := 0, 0
	for {
		n, err := io.ReadFull(r, buf[held:min(int64(len(buf)), l.Size-offset)])
		if err != nil && !errors.Is(err, io.EOF) {
			return "", 0, fmt.Errorf("read the log of %s: %w", l.Task, err)
		}
		held += n
		last := err != nil || offset+int64(held) == l.Size
		end := held
		if i := bytes.LastIndexByte(buf[seen:held], '\n'); !last && i >= 0 {
			end = seen + i + 1
		}
		if stop, full := p.block(buf[:end], seen, offset); full {
			return p.text.String(), offset + int64(stop), nil
		}
		if last {
			return p.text.String(), l.Size, nil
		}
		keep := max(linesBack(buf[:end], end, s.context), end-blockSize/4)
		if seen = end - keep; buf[end-1] != '\n' {
			keep, seen = end-overlap, 0
		}
		held = copy(buf, buf[keep:held])
		offset += int64(keep)
	}
}

// linesBack returns the start of the line that lies n lines before the one at start.
func linesBack(block []byte, start, n int) int {
	for ; n > 0 && start > 0; n-- {
		start = bytes.LastIndexByte(block[:start-1], '\n') + 1
	}
	return start
}

func lineEnd(block []byte, start int) int {
	if i := bytes.IndexByte(block[start:], '\n'); i >= 0 {
		return start + i + 1
	}
	return len(block)
}

// A printer collects the lines of one log that a search shows.
type printer struct {
	*search
	left *room
	text strings.Builder
	// printed is the log offset up to which lines were shown, and owed the
	// count of context lines still to follow.
	printed int64
	owed    int
}

// block searches block[at:], which starts at offset in the log. Once the slice is full, it says where to go on.
func (p *printer) block(block []byte, at int, offset int64) (stop int, full bool) {
	// An escape in mid-word would hide a hint, so such blocks are matched line by line.
	escapes := bytes.IndexByte(block[at:], 0x1b) >= 0
	hinted := p.hints != nil && !escapes
	if hinted {
		p.hints.load(block)
	}
	for at < len(block) {
		if hinted && p.owed == 0 {
			hit := p.hints.next(at)
			if hit < 0 {
				break
			}
			at += bytes.LastIndexByte(block[at:hit], '\n') + 1
		}
		end := lineEnd(block, at)
		line := bytes.TrimRight(block[at:end], "\r\n")
		if escapes && bytes.IndexByte(line, 0x1b) >= 0 {
			line = []byte(plaintext.Clean(string(line)))
		}
		switch {
		case p.automaton.match(line):
			if !p.match(block, at, end, offset) {
				return at, true
			}
		case p.owed > 0:
			if p.owed--; !p.show(p.render(block[at:end]), 1, offset+int64(end)) {
				return at, true
			}
		}
		at = end
	}
	return 0, false
}

// match shows block[start:end] after its context, or nothing if they do not fit.
func (p *printer) match(block []byte, start, end int, offset int64) bool {
	from := min(start, max(linesBack(block, start, p.context), int(max(0, p.printed-offset))))
	var text strings.Builder
	lines := 0
	if p.context > 0 && p.printed >= 0 && offset+int64(from) > p.printed {
		text.WriteString("--\n")
		lines++
	}
	for line := range bytes.Lines(block[from:end]) {
		text.WriteString(p.render(line))
		lines++
	}
	p.owed = p.context
	if p.show(text.String(), lines, offset+int64(end)) {
		return true
	}
	// The first match must get through, or the next call would stop at it again.
	if p.text.Len() > 0 || p.left.lines == 0 || p.left.bytes < minLine {
		return false
	}
	alone := plaintext.Cut(p.render(block[start:end]), p.left.bytes-1)
	return p.show(strings.TrimSuffix(alone, "\n")+"\n", 1, offset+int64(end))
}

func (p *printer) show(text string, lines int, upTo int64) bool {
	if lines > p.left.lines || len(text) > p.left.bytes {
		return false
	}
	p.left.lines -= lines
	p.left.bytes -= len(text)
	p.text.WriteString(text)
	p.printed = upTo
	return true
}

func (p *printer) render(raw []byte) string {
	line, focus := plaintext.Clean(string(bytes.TrimRight(raw, "\r\n"))), 0
	if len(line) > maxLine {
		if loc := p.re.FindStringIndex(line); loc != nil {
			focus = loc[0]
		}
	}
	return shorten(line, focus, maxLine) + "\n"
}
