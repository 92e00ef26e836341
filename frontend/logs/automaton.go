package logs

import (
	"encoding/binary"
	"regexp"
	"regexp/syntax"
	"slices"
	"unicode/utf8"
)

// An automaton answers as [regexp.Regexp.Match] does, with one table look-up a
// byte. Its states are made as a text reaches them. Some patterns have too many
// to keep, and are then left to the regexp.
type automaton struct {
	re   *regexp.Regexp
	prog *syntax.Prog
	room int

	byKey  map[string]stateID
	states []state
	// next has a row for each state, and holds the moves on ASCII.
	next []stateID
	wide map[wideMove]stateID
}

// A stateID is where a state's row starts. The zero value is a move not yet worked out.
type stateID uint32

const (
	rowLength = 256

	unknown stateID = 0
	matched stateID = 1
	start   stateID = rowLength

	automatonBytes = 4 << 20
	endOfText      = -1
)

type state struct {
	// waiting are the instructions that the text so far has led to.
	waiting []uint32
	// previous stands for the last character, of which assertions see only the class.
	previous rune
	// matchesAtEnd says that a text which stops here is a match.
	matchesAtEnd bool
}

type wideMove struct {
	from stateID
	on   rune
}

func newAutomaton(re *regexp.Regexp, parsed *syntax.Regexp) (*automaton, error) {
	prog, err := syntax.Compile(parsed)
	if err != nil {
		return nil, err
	}
	a := &automaton{
		re: re, prog: prog, room: automatonBytes, byKey: map[string]stateID{}, wide: map[wideMove]stateID{},
		states: make([]state, 1), next: make([]stateID, rowLength),
	}
	a.intern(state{previous: endOfText})
	return a, nil
}

func (a *automaton) match(text []byte) bool {
	at := start
	for rest := text; a.room > 0; {
		at, rest = follow(a.next, at, rest)
		if len(rest) == 0 {
			return a.states[at/rowLength].matchesAtEnd
		}
		r, size := utf8.DecodeRune(rest)
		if at, rest = a.move(at, r), rest[size:]; at == matched {
			return true
		}
	}
	return a.re.Match(text)
}

// follow stops before the first byte whose move is not to a known state.
func follow(next []stateID, at stateID, text []byte) (stateID, []byte) {
	for i, c := range text {
		// Most bytes leave the state as it is. As a branch, that does not make each look-up wait for the last.
		if to := next[at+stateID(c)]; to != at {
			if to < start {
				return at, text[i:]
			}
			at = to
		}
	}
	return at, nil
}

func (a *automaton) move(from stateID, r rune) stateID {
	if r < utf8.RuneSelf {
		if a.next[from+stateID(r)] == unknown {
			to := a.workOut(from, r)
			a.next[from+stateID(r)] = to
		}
		return a.next[from+stateID(r)]
	}
	to := a.wide[wideMove{from, r}]
	if to == unknown {
		to = a.workOut(from, r)
		a.wide[wideMove{from, r}] = to
		a.room -= 32
	}
	return to
}

func (a *automaton) workOut(from stateID, r rune) stateID {
	waiting, found := a.step(a.states[from/rowLength], r)
	switch {
	case found:
		return matched
	case syntax.IsWordChar(r):
		r = 'a'
	case r != '\n':
		r = ' '
	}
	slices.Sort(waiting)
	return a.intern(state{waiting: slices.Compact(waiting), previous: r})
}

// step reports whether a match ends before r, and else which instructions follow it.
func (a *automaton) step(s state, r rune) (waiting []uint32, found bool) {
	holds := syntax.EmptyOpContext(s.previous, r)
	seen := make([]bool, len(a.prog.Inst))
	for todo := append(slices.Clone(s.waiting), uint32(a.prog.Start)); len(todo) > 0; {
		pc := todo[len(todo)-1]
		if todo = todo[:len(todo)-1]; seen[pc] {
			continue
		}
		seen[pc] = true
		switch inst := &a.prog.Inst[pc]; inst.Op {
		case syntax.InstMatch:
			return nil, true
		case syntax.InstFail:
		case syntax.InstAlt, syntax.InstAltMatch:
			todo = append(todo, inst.Out, inst.Arg)
		case syntax.InstCapture, syntax.InstNop:
			todo = append(todo, inst.Out)
		case syntax.InstEmptyWidth:
			if syntax.EmptyOp(inst.Arg)&^holds == 0 {
				todo = append(todo, inst.Out)
			}
		case syntax.InstRune, syntax.InstRune1, syntax.InstRuneAny, syntax.InstRuneAnyNotNL:
			if inst.MatchRune(r) {
				waiting = append(waiting, inst.Out)
			}
		}
	}
	return waiting, false
}

func (a *automaton) intern(s state) stateID {
	key := []byte{byte(s.previous)}
	for _, pc := range s.waiting {
		key = binary.LittleEndian.AppendUint32(key, pc)
	}
	id, known := a.byKey[string(key)]
	if !known {
		id = stateID(len(a.next))
		_, s.matchesAtEnd = a.step(s, endOfText)
		a.byKey[string(key)], a.states, a.next = id, append(a.states, s), append(a.next, make([]stateID, rowLength)...)
		a.room -= 4*rowLength + 2*len(key)
	}
	return id
}
