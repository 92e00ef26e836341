package shellguard

import (
	"path/filepath"
	"strings"
)

// A powerShellReader knows enough of the language to tell commands from
// strings, comments and expressions. The Bash parser would take its
// backslashes for escapes and its backticks for substitutions.
type powerShellReader struct {
	*walker
	rest string
}

func (w *walker) powerShell(text string) {
	(&powerShellReader{walker: w, rest: strings.ReplaceAll(strings.TrimPrefix(text, "\ufeff"), "\r\n", "\n")}).block(0)
}

func (r *powerShellReader) skip(prefix string) bool {
	rest, ok := strings.CutPrefix(r.rest, prefix)
	r.rest = rest
	return ok
}

func (r *powerShellReader) until(end string) string {
	text, rest, _ := strings.Cut(r.rest, end)
	r.rest = rest
	return text
}

// block reads statements up to the closing byte, or to the end.
func (r *powerShellReader) block(closing byte) {
	for r.rest != "" && r.spend(0) {
		switch c := r.rest[0]; c {
		case closing, ')', '}':
			if r.rest = r.rest[1:]; c == closing {
				return
			}
		case '\n', ';', '|':
			r.rest = r.rest[1:]
		default:
			r.statement()
		}
	}
}

func (r *powerShellReader) statement() {
	var words []string
	// A statement that starts with a string or a variable is only a value, unless & calls it.
	called, value, writes := false, false, false
	for r.rest != "" && r.spend(0) && !strings.ContainsRune("\n;|)}", rune(r.rest[0])) && !r.skip("&&") {
		switch {
		case r.skip(" "), r.skip("\t"), r.skip("`\n"), r.skip("2>&1"), r.skip("*>&1"):
		case r.skip("<#"):
			r.until("#>")
		case r.rest[0] == '#':
			r.rest = r.rest[len(r.rest)-len(strings.TrimLeftFunc(r.rest, func(c rune) bool { return c != '\n' })):]
		case r.skip("&"), len(words) == 0 && r.skip(". "):
			called = called || len(words) == 0
		case r.skip("2>"), r.skip("*>"), r.skip(">"):
			r.rest = strings.TrimLeft(r.rest, "> ")
			writes = !r.skip("$null") && r.word() != "" || writes
		case len(words) == 0 && r.assignment():
		default:
			if len(words) == 0 {
				value = strings.ContainsRune(`'"$@({[`, rune(r.rest[0]))
			}
			words = append(words, r.word())
		}
	}
	if len(words) == 0 || value && !called {
		return
	}
	switch strings.ToLower(words[0]) {
	case "if", "elseif", "else", "foreach", "for", "while", "do", "try", "catch", "finally", "switch", "function":
	default:
		outer := r.writes
		r.writes = outer || writes
		r.run(words)
		r.writes = outer
	}
}

// assignment reads `$name =`, which a command may follow.
func (r *powerShellReader) assignment() bool {
	start := r.rest
	if r.skip("$") {
		name := r.variableName()
		if r.rest = strings.TrimLeft(r.rest, " \t"); r.skip("=") {
			r.rest = strings.TrimLeft(r.rest, " \t")
			value := unknown
			if r.rest != "" && (r.rest[0] == '\'' || r.rest[0] == '"') {
				value = r.word()
			}
			r.set(name, value)
			return true
		}
	}
	r.rest = start
	return false
}

func (r *powerShellReader) variableName() string {
	rest := strings.TrimLeft(r.rest, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_:")
	name := strings.ToUpper(r.rest[:len(r.rest)-len(rest)])
	r.rest = rest
	return strings.TrimPrefix(name, "ENV:")
}

func (r *powerShellReader) word() string {
	var text strings.Builder
	if r.skip("~") {
		text.WriteString(r.get("HOME"))
	}
	for r.rest != "" && !r.exhausted && !strings.ContainsRune(" \t\n;|&)}>", rune(r.rest[0])) && !strings.HasPrefix(r.rest, "`\n") {
		switch {
		case r.skip("@'\n"):
			text.WriteString(r.until("\n'@"))
		case r.skip("@\"\n"):
			text.WriteString(r.expandable("\n\"@"))
		case r.skip("'"):
			for text.WriteString(r.until("'")); r.skip("'"); {
				text.WriteString("'" + r.until("'"))
			}
		case r.skip(`"`):
			for text.WriteString(r.expandable(`"`)); r.skip(`"`); {
				text.WriteString(`"` + r.expandable(`"`))
			}
		case r.skip("("):
			text.WriteString(r.group(')'))
		case r.skip("{"):
			text.WriteString(r.group('}'))
		case r.skip(`\`):
			text.WriteByte(filepath.Separator)
		default:
			r.character(&text)
		}
	}
	return text.String()
}

func (r *powerShellReader) expandable(end string) string {
	var text strings.Builder
	for r.rest != "" && !r.exhausted && !r.skip(end) {
		r.character(&text)
	}
	return text.String()
}

// character reads one character, escape, variable or subexpression.
func (r *powerShellReader) character(text *strings.Builder) {
	switch {
	case r.skip("$("):
		text.WriteString(r.group(')'))
	case r.skip("$"):
		text.WriteString(r.get(r.variableName()))
	case r.skip("`") && r.rest == "":
	default:
		text.WriteByte(r.rest[0])
		r.rest = r.rest[1:]
	}
}

func (r *powerShellReader) group(closing byte) string {
	before := len(r.found)
	r.nested(func() { r.block(closing) })
	return r.output(r.found[before:])
}
