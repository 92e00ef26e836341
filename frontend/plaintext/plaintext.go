// Package plaintext makes what a command printed safe to show.
//
// Clean text is valid UTF-8. It holds no escape sequence, no control character
// but newline and tab, and nothing that reorders or hides the text around it.
// Cleaning keeps the number of lines, and changes nothing the second time.
package plaintext

import (
	"bytes"
	"encoding/binary"
	"unicode/utf8"
)

const (
	escape      = 0x1b
	bell        = 0x07
	replacement = "\ufffd"
)

// Clean returns s as clean text. Of a line that carriage returns redraw, the
// last drawing remains.
func Clean(s string) string {
	if IsClean([]byte(s)) {
		return s
	}
	return string(Append(make([]byte, 0, len(s)), []byte(s)))
}

// IsClean reports whether cleaning would leave text as it is.
func IsClean(text []byte) bool {
	for {
		if text = text[printableRun(text):]; len(text) == 0 {
			return true
		}
		r, size := utf8.DecodeRune(text)
		if r != '\n' && (isControl(r) || isDeceptive(r) || r == utf8.RuneError && size == 1) {
			return false
		}
		text = text[size:]
	}
}

// Append appends the clean form of text to dst.
func Append(dst, text []byte) []byte {
	lineStart := len(dst)
	redraw, damaged := false, false
	put := func(visible []byte) {
		if redraw {
			dst, redraw = dst[:lineStart], false
		}
		dst = append(dst, visible...)
	}
	for len(text) > 0 {
		if n := printableRun(text); n > 0 {
			put(text[:n])
			text, damaged = text[n:], false
			continue
		}
		r, size := utf8.DecodeRune(text)
		switch {
		case r == '\n':
			dst = append(dst, '\n')
			lineStart, redraw, damaged = len(dst), false, false
		case r == '\r':
			redraw, damaged = true, false
		case r == escape:
			size = escapeLength(text)
		case isControl(r):
		case isDeceptive(r) || r == utf8.RuneError && size == 1:
			if !damaged {
				put([]byte(replacement))
			}
			damaged = true
		default:
			put(text[:size])
			damaged = false
		}
		text = text[size:]
	}
	return dst
}

// Cut returns at most maxBytes from the start of s, ending on a character boundary.
func Cut(s string, maxBytes int) string {
	if len(s) <= maxBytes {
		return s
	}
	end := max(maxBytes, 0)
	for end > 0 && end > maxBytes-utf8.UTFMax+1 && !utf8.RuneStart(s[end]) {
		end--
	}
	return s[:end]
}

// printableRun counts the leading bytes that are printable ASCII or tabs, eight at a time where it can.
func printableRun(text []byte) int {
	const ones, highBits = 0x0101010101010101, 0x8080808080808080
	n := 0
	for n < len(text) {
		for ; n+8 <= len(text); n += 8 {
			word := binary.LittleEndian.Uint64(text[n:])
			if (word|(word+ones)|(word-' '*ones))&highBits != 0 {
				break
			}
		}
		for ; n < len(text) && ' ' <= text[n] && text[n] <= '~'; n++ {
		}
		if n == len(text) || text[n] != '\t' {
			break
		}
		n++
	}
	return n
}

func isControl(r rune) bool { return r < ' ' || 0x7f <= r && r <= 0x9f }

// isDeceptive covers the characters that set the direction of text, the
// separators that some viewers break lines at, and the invisible tag characters.
func isDeceptive(r rune) bool {
	return r == 0x061c || r == 0x200e || r == 0x200f || 0x2028 <= r && r <= 0x202e ||
		0x2066 <= r && r <= 0x2069 || 0xe0000 <= r && r <= 0xe007f
}

// escapeLength measures the ECMA-48 sequence that text starts with. None
// reaches past its line, so an unfinished one cannot hide the rest of a log.
func escapeLength(text []byte) int {
	if len(text) < 2 {
		return 1
	}
	n, lastInner := 1, byte(0x2f)
	switch text[1] {
	case ']', 'P', 'X', '^', '_':
		end := bytes.IndexAny(text[2:], "\a\x1b\n")
		if end < 0 {
			return len(text)
		}
		if text[2+end] == bell {
			end++
		}
		return 2 + end
	case '[':
		n, lastInner = 2, 0x3f
	}
	for n < len(text) && ' ' <= text[n] && text[n] <= lastInner {
		n++
	}
	if n < len(text) && ' ' <= text[n] && text[n] <= '~' {
		n++
	}
	return n
}
