package report

import (
	"strconv"
	"strings"
	"time"
)

// A block gathers the text of one failure. Of a long one it keeps both ends,
// since some tools give the cause first and others last.
type block struct {
	head, tail []string
	bytes      int
}

const (
	blockEndLines  = 100
	blockLineBytes = 500
)

func (b *block) add(line string) {
	line = strings.Clone(shorten(line, blockLineBytes))
	b.bytes += len(line)
	if len(b.head) < blockEndLines {
		b.head = append(b.head, line)
		return
	}
	if len(b.tail) == blockEndLines {
		b.bytes -= len(b.tail[0])
		b.tail = b.tail[1:]
	}
	b.tail = append(b.tail, line)
}

// take returns the lines and empties the block.
func (b *block) take() []string {
	lines := append(b.head, b.tail...)
	*b = block{}
	return lines
}

func indentOf(line string) int {
	n := 0
	for n < len(line) && (line[n] == ' ' || line[n] == '\t') {
		n++
	}
	return n
}

func unindented(line string) string { return line[indentOf(line):] }

// cutNumber takes the digits that s starts with. It gives 0 and s if there are none, or too many.
func cutNumber(s string) (n int, rest string) {
	end := 0
	for end < len(s) && '0' <= s[end] && s[end] <= '9' {
		n = n*10 + int(s[end]-'0')
		if end++; end > 9 {
			return 0, s
		}
	}
	return n, s[end:]
}

// cutAround returns what lies between a prefix and a suffix.
func cutAround(s, prefix, suffix string) (string, bool) {
	if s, ok := strings.CutPrefix(s, prefix); ok {
		return strings.CutSuffix(s, suffix)
	}
	return "", false
}

func cutLast(s, separator string) (before, after string, found bool) {
	if i := strings.LastIndex(s, separator); i >= 0 {
		return s[:i], s[i+len(separator):], true
	}
	return s, "", false
}

// cutTime removes a closing duration, written " (1.5 s)" or " 3ms".
func cutTime(s string) (rest string, ms int64) {
	rest, text, found := cutLast(s, " ")
	if inner, closed := strings.CutSuffix(s, ")"); closed {
		rest, text, found = cutLast(inner, " (")
	}
	if !found || !strings.HasSuffix(text, "s") {
		return s, 0
	}
	d, err := time.ParseDuration(strings.ReplaceAll(text, " ", ""))
	if err != nil {
		return s, 0
	}
	return rest, d.Milliseconds()
}

// sumCounts adds up the numbers that stand before any of the words, as in "2 passed, 1 failed".
func sumCounts(text string, words ...string) int {
	sum, last := 0, 0
	for field := range strings.FieldsSeq(text) {
		for _, word := range words {
			if strings.TrimRight(field, ",;") == word {
				sum += last
			}
		}
		last, _ = cutNumber(field)
	}
	return sum
}

// A reference is a place as a tool printed it.
type reference struct {
	path         string
	line, column int
}

func (r reference) String() string { return r.path + ":" + strconv.Itoa(r.line) }

// cutReference takes the "path:line" or "path:line:column" that s starts with.
func cutReference(s string) (ref reference, rest string, ok bool) {
	s = strings.TrimPrefix(s, "file://")
	colon := strings.IndexByte(s, ':')
	if colon <= 0 {
		return ref, s, false
	}
	ref.path = s[:colon]
	if ref.line, rest = cutNumber(s[colon+1:]); ref.line == 0 {
		return ref, s, false
	}
	if after, more := strings.CutPrefix(rest, ":"); more {
		if column, beyond := cutNumber(after); beyond != after {
			ref.column, rest = column, beyond
		}
	}
	return ref, rest, true
}

// hasExtension tells a file's name from the times and addresses that also precede a colon.
func hasExtension(name string) bool {
	dot := strings.LastIndexByte(name, '.')
	if dot < 1 || dot == len(name)-1 || len(name)-dot > 8 {
		return false
	}
	letter := name[dot+1] | 0x20
	return 'a' <= letter && letter <= 'z' && !strings.ContainsAny(name[dot:], " /")
}
