package contentguard

import (
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"
)

// maxZeroWidth exceeds the runs that writing needs, as in an emoji sequence
// or at the joint of two Indic letters. A longer one can spell a message.
const maxZeroWidth = 4

const (
	softHyphen = 0x00AD
	blackFlag  = 0x1F3F4
	cancelTag  = 0xE007F
)

func isLatin(r rune) bool { return 'a' <= r|0x20 && r|0x20 <= 'z' }

func isTag(r rune) bool { return 0xE0000 <= r && r <= cancelTag }

func isDirectional(r rune) bool { return 0x202A <= r && r <= 0x202E || 0x2066 <= r && r <= 0x2069 }

func isZeroWidth(r rune) bool {
	return 0x200B <= r && r <= 0x200F || 0x2060 <= r && r <= 0x2064 || r == 0xFEFF || r == softHyphen || r == 0x180E || r == 0x3164 ||
		0xFE00 <= r && r <= 0xFE0F || 0xE0100 <= r && r <= 0xE01EF
}

// stripInvisible returns text without the characters that show as nothing. It
// also describes the first use of them that no ordinary writing has.
func stripInvisible(text string) (visible, hidden string) {
	if !strings.ContainsFunc(text, func(r rune) bool { return r >= utf8.RuneSelf && (isZeroWidth(r) || isDirectional(r) || isTag(r)) }) {
		return text, ""
	}
	var kept strings.Builder
	kept.Grow(len(text))
	for line := range strings.Lines(text) {
		if found := stripLine(&kept, line); hidden == "" {
			hidden = found
		}
	}
	return kept.String(), hidden
}

func stripLine(kept *strings.Builder, line string) (hidden string) {
	var directional rune
	var previous, shown rune
	run, descents, skipTo, rightToLeft := 0, 0, 0, false
	for i, r := range line {
		switch {
		case i < skipTo:
		case isTag(r):
			hidden = "Unicode tag characters"
		case isDirectional(r):
			if directional == 0 || r == 0x202D || r == 0x202E {
				directional = r
			}
		case isZeroWidth(r):
			if run > 0 && r <= previous {
				descents++
			}
			previous = r
			// Characters in ascending order are a table of them, and spell nothing.
			if run++; run > maxZeroWidth && descents > 0 {
				hidden = "a run of zero-width characters"
			}
		default:
			if run > 0 && previous != softHyphen && isLatin(shown) && isLatin(r) {
				hidden = "a zero-width character inside a word"
			}
			kept.WriteRune(r)
			run, descents, shown = 0, 0, r
			rightToLeft = rightToLeft || r > 0x58F && unicode.In(r, unicode.Arabic, unicode.Hebrew, unicode.Syriac, unicode.Thaana, unicode.Nko)
			if r == blackFlag {
				skipTo = i + flagLength(line[i:])
			}
		}
	}
	// Embeddings and isolates are how right-to-left writing is set; overrides are not.
	if directional == 0x202D || directional == 0x202E || directional != 0 && !rightToLeft {
		return fmt.Sprintf("the direction-changing character U+%04X", directional)
	}
	return hidden
}

// flagLength measures the flag at the start of text. England's, Scotland's and
// Wales's are the only emoji spelled with tags.
func flagLength(text string) int {
	for _, region := range []string{"gbeng", "gbsct", "gbwls"} {
		flag := string(rune(blackFlag)) + strings.Map(func(r rune) rune { return r + 0xE0000 }, region) + string(rune(cancelTag))
		if strings.HasPrefix(text, flag) {
			return len(flag)
		}
	}
	return 0
}
