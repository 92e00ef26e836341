package worker

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"html"
	"net/url"
	"slices"
	"strings"
)

const (
	maskText = "***"
	// A part or an encoding of a secret is masked only from this length, since a shorter one could be anything.
	minDerivedBytes = 8
)

// secrets are the byte strings that must not leave the worker.
type secrets [][]byte

// newSecrets adds to each value its lines and the encodings that tools print by
// accident. It cannot stop a command that means to leak.
func newSecrets(values map[string]string) (s secrets) {
	add := func(form string, minBytes int) {
		if len(form) >= minBytes && !slices.ContainsFunc(s, func(have []byte) bool { return string(have) == form }) {
			s = append(s, []byte(form))
		}
	}
	for _, value := range values {
		value = strings.TrimSpace(value)
		add(value, 1)
		quoted, _ := json.Marshal(value)
		for _, form := range []string{string(quoted[1 : len(quoted)-1]), url.QueryEscape(value), html.EscapeString(value)} {
			add(form, minDerivedBytes)
		}
		for line := range strings.Lines(value) {
			add(strings.TrimSpace(line), minDerivedBytes)
		}
		// Inside longer base64, such as a Basic header, it may start at any of three offsets.
		for skip := range min(3, len(value)) {
			rest := value[skip:]
			add(base64.StdEncoding.EncodeToString([]byte(rest[:len(rest)/3*3])), minDerivedBytes)
		}
	}
	return s
}

func (s secrets) in(data []byte) bool {
	return slices.ContainsFunc(s, func(secret []byte) bool { return bytes.Contains(data, secret) })
}

// text returns valid UTF-8 with the secrets masked.
func (s secrets) text(text string) string {
	var out strings.Builder
	m := masker{secrets: s, emit: func(p []byte) { out.Write(p) }}
	m.write([]byte(text))
	m.flush()
	return strings.ToValidUTF8(out.String(), "\uFFFD")
}

// A masker replaces secrets in a stream, wherever it is cut into chunks. It
// holds back only what could be the start of one.
type masker struct {
	secrets secrets
	emit    func([]byte)
	found   bool

	held    []byte
	covered int  // how much of held lies within a secret that has ended
	masking bool // the last thing emitted was a mask
}

func (m *masker) write(chunk []byte) {
	if len(m.secrets) == 0 {
		m.emit(chunk)
		return
	}
	m.held = append(m.held, chunk...)
	m.release(m.firstUnfinished())
}

func (m *masker) flush() { m.release(len(m.held)) }

// firstUnfinished returns where the longest ending of held starts that more bytes could turn into a secret.
func (m *masker) firstUnfinished() int {
	first := len(m.held)
	for _, secret := range m.secrets {
		for i := max(len(m.held)-len(secret)+1, 0); i < first; i++ {
			if m.held[i] == secret[0] && bytes.HasPrefix(secret, m.held[i:]) {
				first = i
			}
		}
	}
	return first
}

// release emits the first n held bytes, with one mask for each stretch of secrets.
func (m *masker) release(n int) {
	spans := [][2]int{{0, m.covered}}
	for _, secret := range m.secrets {
		for from := 0; ; from++ {
			i := bytes.Index(m.held[from:], secret)
			if from += i; i < 0 || from >= n {
				break
			}
			spans = append(spans, [2]int{from, from + len(secret)})
		}
	}
	slices.SortFunc(spans, func(a, b [2]int) int { return a[0] - b[0] })
	var out []byte
	done := 0
	for _, span := range append(spans, [2]int{n, n}) {
		if span[0] > done {
			out, m.masking = append(out, m.held[done:span[0]]...), false
		}
		if span[1] > span[0] && !m.masking {
			out, m.masking, m.found = append(out, maskText...), true, true
		}
		done = max(done, span[1])
	}
	m.held, m.covered = m.held[:copy(m.held, m.held[n:])], done-n
	if len(out) > 0 {
		m.emit(out)
	}
}

// Write lets a masker look through a file.
func (m *masker) Write(chunk []byte) (int, error) {
	m.write(chunk)
	return len(chunk), nil
}
