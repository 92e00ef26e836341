package logs

import (
	"math/rand/v2"
	"strings"
	"testing"
)

func TestTheAutomatonAgreesWithTheRegexp(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	some := func(most int, parts ...string) string {
		var text strings.Builder
		for range rng.IntN(most + 1) {
			text.WriteString(parts[rng.IntN(len(parts))])
		}
		return text.String()
	}
	for range 3000 {
		pattern := some(7, "a", "b", "k", "é", " ", ".", "[^a]", `\pL`, `\w`, `\b`, `\B`, "^", "$", `\z`, `\x{FFFD}`, `[^\x00-\x{10FFFF}]`,
			"*", "+", "?", "{2}", "|", "(a|bé)", "(?:b*)", "(?i)", "(?m)", "(?s)")
		s, err := newSearch(pattern, 0)
		if err != nil {
			continue
		}
		for range 30 {
			text := []byte(some(6, "a", "b", "A", "K", "\u212a", "é", "É", " ", "\n", "\x00", "\xff", "\xc3"))
			if got, want := s.automaton.match(text), s.re.Match(text); got != want {
				t.Fatalf("%q on %q: got %v, want %v", pattern, text, got, want)
			}
		}
	}
}

func TestAPatternWithTooManyStatesIsStillMatched(t *testing.T) {
	s, err := newSearch("a[ab]{20}$", 0)
	if err != nil {
		t.Fatal(err)
	}
	rng, text := rand.New(rand.NewPCG(1, 2)), make([]byte, 100)
	for range 200 {
		for i := range text {
			text[i] = "ab"[rng.IntN(2)]
		}
		if got, want := s.automaton.match(text), s.re.Match(text); got != want {
			t.Fatalf("on %s: got %v, want %v", text, got, want)
		}
	}
	if a := s.automaton; a.room > 0 || 4*len(a.next) > automatonBytes+8*rowLength {
		t.Errorf("the table takes %d bytes, with room for %d more", 4*len(a.next), a.room)
	}
}
