package report

import "strings"

// mocha reads the numbered failures that follow mocha's totals.
type mocha struct {
	// left counts the failures still to come, and next is the number of the first of them.
	left, next int
	// title gathers the groups and the name, which ends in a colon.
	title  []string
	named  bool
	output block
}

func (m *mocha) read(s *stream, line string) bool {
	rest, indented := strings.CutPrefix(line, "  ")
	number, rest := cutNumber(rest)
	switch {
	case indented && number > 0 && m.title == nil && (strings.HasPrefix(rest, " passing (") || rest == " pending" || rest == " failing"):
		s.announced += number
		if rest == " failing" {
			m.left, m.next = number, 1
		}
		return true
	case indented && m.left > 0 && number == m.next && strings.HasPrefix(rest, ") "):
		m.flush(s)
		m.left, m.next = m.left-1, m.next+1
		line = rest[len(") "):]
	case m.title == nil:
		return false
	case m.left == 0 && line != "" && !indented && m.sawFrame():
		m.finish(s)
		return false
	case m.named:
		m.output.add(line)
		return true
	}
	title, named := strings.CutSuffix(unindented(line), ":")
	m.title = append(m.title, ownName(title))
	m.named = named || len(m.title) == maxOutlineDepth
	return true
}

// sawFrame reports whether the message, whose own lines may start anywhere, is over.
func (m *mocha) sawFrame() bool {
	for _, line := range m.output.head {
		if _, isFrame := stackFrame(unindented(line)); isFrame {
			return true
		}
	}
	return len(m.output.tail) > 0
}

func (m *mocha) flush(s *stream) {
	if m.title != nil {
		lines := m.output.take()
		for i := range lines {
			lines[i] = unindented(lines[i])
		}
		s.addTest("", explainStack(&s.place, lines).test("", strings.Join(m.title, " > ")), false)
	}
	m.title, m.named = nil, false
}

func (m *mocha) finish(s *stream) {
	m.flush(s)
	*m = mocha{}
}
