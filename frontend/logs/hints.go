package logs

import (
	"bytes"
	"regexp/syntax"
	"slices"
	"strings"
	"unicode/utf8"
)

const maxHints = 16

// Hints are strings of which every match of a pattern holds one. Looking for
// them first skips most of a log at the speed of bytes.Index.
type hints struct {
	words [][]byte
	// fold says that the words are lower case and stand for any case.
	fold bool

	block, lowered []byte
	// found holds each word's next place in block.
	found []int
}

// newHints returns nil for a pattern that has none.
func newHints(re *syntax.Regexp) *hints {
	h := &hints{}
	words := h.required(re)
	if words == nil {
		return nil
	}
	for _, word := range words {
		if h.fold {
			word = string(lowerASCII(nil, []byte(word)))
		}
		h.words = append(h.words, []byte(word))
	}
	h.found = make([]int, len(words))
	return h
}

func (h *hints) required(re *syntax.Regexp) []string {
	switch re.Op {
	case syntax.OpLiteral:
		word := string(re.Rune)
		folds := re.Flags&syntax.FoldCase != 0
		if strings.ContainsFunc(word, func(r rune) bool { return r == utf8.RuneError || folds && r >= utf8.RuneSelf }) {
			return nil
		}
		h.fold = h.fold || folds
		return []string{word}
	case syntax.OpCapture, syntax.OpPlus:
		return h.required(re.Sub[0])
	case syntax.OpConcat:
		var best []string
		for _, sub := range re.Sub {
			if words := h.required(sub); shortest(words) > shortest(best) {
				best = words
			}
		}
		return best
	case syntax.OpAlternate:
		var all []string
		for _, sub := range re.Sub {
			words := h.required(sub)
			if all = append(all, words...); words == nil || len(all) > maxHints {
				return nil
			}
		}
		return all
	default:
		return nil
	}
}

func shortest(words []string) int {
	if len(words) == 0 {
		return 0
	}
	return len(slices.MinFunc(words, func(a, b string) int { return len(a) - len(b) }))
}

// lowerASCII keeps every offset, which bytes.ToLower does not.
func lowerASCII(dst, src []byte) []byte {
	dst = append(dst[:0], src...)
	for i, c := range dst {
		if c-'A' < 26 {
			c += 'a' - 'A'
		}
		dst[i] = c
	}
	return dst
}

func (h *hints) load(block []byte) {
	if h.block = block; h.fold {
		h.lowered = lowerASCII(h.lowered, block)
		h.block = h.lowered
	}
	for i := range h.found {
		h.found[i] = -1
	}
}

// next returns the first place of a hint at or after at, or -1.
func (h *hints) next(at int) int {
	for i, word := range h.words {
		if h.found[i] >= at {
			continue
		}
		if h.found[i] = len(h.block); at < len(h.block) {
			if n := bytes.Index(h.block[at:], word); n >= 0 {
				h.found[i] = at + n
			}
		}
	}
	if first := slices.Min(h.found); first < len(h.block) {
		return first
	}
	return -1
}
