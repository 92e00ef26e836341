package report

import (
	"path"
	"strings"

	"github.com/ciresk/ciresk/frontend/api"
)

// diagnostic places a message. One from outside the tree keeps its place in its text.
func (s *stream) diagnostic(severity api.Severity, kind string, ref reference, message string) *api.Diagnostic {
	d := &api.Diagnostic{Severity: severity, Kind: kind, Message: shorten(message, maxMessageBytes)}
	// Warnings come with passing runs too, which must not pay for a search of the tree.
	if d.File = s.place.nearby(ref.path); severity == api.SeverityError {
		d.File = s.place.find(ref.path)
	}
	if d.File == "" {
		d.Message = ref.String() + ": " + d.Message
	} else {
		d.Line, d.Column = ref.line, ref.column
	}
	return d
}

// cutSeverity takes "error: ", "warning: " and their forms with a code, as in "error[E0308]: " and "error TS2322: ".
func cutSeverity(text string) (severity api.Severity, code, message string, ok bool) {
	severity = api.SeverityError
	rest, ok := strings.CutPrefix(strings.TrimPrefix(text, "fatal "), "error")
	if !ok {
		severity = api.SeverityWarning
		if rest, ok = strings.CutPrefix(text, "warning"); !ok {
			return "", "", "", false
		}
	}
	code, message, ok = strings.Cut(rest, ": ")
	if inner, bracketed := cutAround(code, "[", "]"); bracketed {
		return severity, inner, message, ok
	}
	return severity, unindented(code), message, ok && (code == "" || strings.HasPrefix(code, " TS"))
}

// compiler reads the diagnostics that start with their place: those of go and
// vet, gcc and clang, tsc, and the many tools that follow them.
type compiler struct {
	// goPackage is from the "# package" line above go's errors. vetting is set if they are vet's.
	goPackage string
	vetting   bool
	// open may go on in lines that start with continuation.
	open         *api.Diagnostic
	continuation string
}

func (c *compiler) read(s *stream, line string) bool {
	if c.open != nil {
		if c.continuation != "" && strings.HasPrefix(line, c.continuation) {
			if len(c.open.Message) < maxMessageBytes {
				c.open.Message += "\n" + shorten(unindented(line), blockLineBytes)
			}
			return true
		}
		s.addDiagnostic(*c.open)
		c.open = nil
	}
	if header, ok := strings.CutPrefix(line, "# "); ok {
		pkg, _, _ := strings.Cut(header, " ")
		c.goPackage, c.vetting = strings.Trim(pkg, "[]"), strings.HasPrefix(pkg, "[")
		return true
	}
	colon := strings.IndexByte(line, ':')
	if colon < 1 || line[0] == ' ' || line[0] == '\t' {
		return false
	}
	c.open, c.continuation = c.parse(s, line, colon), ""
	if c.open != nil && strings.HasPrefix(c.open.Kind, "TS") {
		c.continuation = "  "
	} else if c.open != nil && (c.open.Kind == "go" || c.open.Kind == "vet") {
		c.continuation = "\t"
	}
	return c.open != nil
}

func (c *compiler) parse(s *stream, line string, colon int) *api.Diagnostic {
	if line[colon-1] == ')' {
		return parseTSC(s, line[:colon-1], line[colon+1:])
	}
	placed, vetting := strings.CutPrefix(line, "vet: ")
	ref, rest, ok := cutReference(placed)
	if !ok || !hasExtension(ref.path) {
		return parseLinker(line, colon)
	}
	text, ok := strings.CutPrefix(rest, ": ")
	if !ok {
		if text, ok = strings.CutPrefix(rest, " - "); !ok {
			return nil
		}
	}
	if severity, code, message, ok := cutSeverity(text); ok {
		if inner, flagged := strings.CutSuffix(message, "]"); flagged && code == "" {
			if before, flag, ok := cutLast(inner, " ["); ok && !strings.Contains(flag, " ") {
				message, code = strings.TrimSpace(before), strings.NewReplacer("-Werror=", "-W", "-Werror,", "").Replace(flag)
			}
		}
		if code == "" {
			code = toolFor(ref.path)
		}
		return s.diagnostic(severity, code, ref, message)
	}
	switch code, message, _ := strings.Cut(text, " "); {
	case ref.column == 0 && path.Base(ref.path) != "go.mod":
		// The log package prints "main.go:12: text".
	case strings.HasSuffix(ref.path, ".go") || path.Base(ref.path) == "go.mod":
		return c.parseGo(s, ref, text, vetting || c.vetting)
	case strings.HasSuffix(ref.path, ".py") && strings.ContainsAny(code, "0123456789"):
		return s.diagnostic(api.SeverityError, strings.TrimSuffix(code, ":"), ref, message)
	}
	return nil
}

func (c *compiler) parseGo(s *stream, ref reference, message string, vetting bool) *api.Diagnostic {
	kind := "go"
	if vetting {
		kind = "vet"
	}
	if c.goPackage != "" && !path.IsAbs(ref.path) {
		// The header is surer than the path, which is relative to wherever go ran.
		if file := s.place.goFile(path.Join(c.goPackage, path.Base(ref.path))); strings.HasSuffix("/"+file, "/"+path.Clean(ref.path)) {
			ref.path = s.place.root + file
		}
	}
	return s.diagnostic(api.SeverityError, kind, ref, message)
}

// parseTSC takes "src/a.ts(1,7" and " error TS2322: text".
func parseTSC(s *stream, where, text string) *api.Diagnostic {
	severity, code, message, ok := cutSeverity(unindented(text))
	file, position, _ := cutLast(where, "(")
	line, rest := cutNumber(position)
	column, _ := cutNumber(strings.TrimPrefix(rest, ","))
	if !ok || code == "" || line == 0 {
		return nil
	}
	return s.diagnostic(severity, code, reference{file, line, column}, message)
}

// parseLinker takes "a.c:(.text+0x5): undefined reference to `f'".
func parseLinker(line string, colon int) *api.Diagnostic {
	if !strings.HasPrefix(line[colon:], ":(") && !strings.HasSuffix(line[:colon], "/ld") {
		return nil
	}
	if !strings.Contains(line, ": undefined reference to ") && !strings.Contains(line, ": multiple definition of ") {
		return nil
	}
	return &api.Diagnostic{Severity: api.SeverityError, Kind: "ld", Message: shorten(line, maxMessageBytes)}
}

func toolFor(file string) string {
	switch path.Ext(file) {
	case ".rs":
		return "rustc"
	case ".c", ".h", ".cc", ".cpp", ".cxx", ".hh", ".hpp", ".m", ".mm":
		return "cc"
	}
	return "compiler"
}

func (c *compiler) finish(s *stream) {
	if c.open != nil {
		s.addDiagnostic(*c.open)
	}
	*c = compiler{}
}

// rustc reads rustc and clippy: a message, an arrow to its place, then quoted source up to a blank line.
type rustc struct {
	// severity is set while the arrow is awaited.
	severity      api.Severity
	code, message string
	open          *api.Diagnostic
	labelled      bool
}

func (r *rustc) read(s *stream, line string) bool {
	if severity, code, message, ok := cutSeverity(line); ok {
		r.finish(s)
		r.severity, r.code, r.message = severity, code, message
		return true
	}
	if r.severity != "" {
		severity := r.severity
		r.severity = ""
		where, ok := strings.CutPrefix(unindented(line), "--> ")
		ref, _, placed := cutReference(where)
		if ok && placed {
			r.open = s.diagnostic(severity, r.code, ref, r.message)
		}
		return r.open != nil
	}
	if r.open == nil {
		return false
	}
	text := unindented(line)
	if text == "" || !strings.Contains(text, "|") && !strings.ContainsAny(text[:1], "=-.:0123456789") &&
		!strings.HasPrefix(text, "help: ") && !strings.HasPrefix(text, "note: ") {
		r.finish(s)
		return false
	}
	if _, label, ok := cutLast(text, "^ "); ok && text[0] == '|' && !r.labelled {
		r.labelled = true
		if label = strings.TrimLeft(label, "- "); label != "" && !strings.HasPrefix(label, "help: ") {
			r.open.Message += ": " + label
		}
	}
	if r.open.Kind == "" && text[0] == '=' {
		r.open.Kind = rustLint(text)
	}
	return true
}

// rustLint finds a lint's name in the notes below it.
func rustLint(note string) string {
	if _, name, ok := strings.Cut(note, "/index.html#"); ok && strings.Contains(note, "rust-clippy") {
		return "clippy::" + name
	}
	if _, rest, ok := strings.Cut(note, "`#["); ok {
		_, rest, _ = strings.Cut(rest, "(")
		if name, _, ok := strings.Cut(rest, ")]`"); ok {
			return name
		}
	}
	return ""
}

func (r *rustc) finish(s *stream) {
	if r.open != nil {
		if r.open.Kind == "" {
			r.open.Kind = "rustc"
		}
		s.addDiagnostic(*r.open)
	}
	*r = rustc{}
}

// eslint reads the stylish format: a file's absolute path, then a line for each problem.
type eslint struct{ file string }

func (e *eslint) read(s *stream, line string) bool {
	if strings.HasPrefix(line, "/") && !strings.Contains(line, ":") {
		e.file = line
		return true
	}
	if e.file == "" {
		return false
	}
	row, rest := cutNumber(unindented(line))
	rest, ok := strings.CutPrefix(rest, ":")
	column, rest := cutNumber(rest)
	word, rest, _ := strings.Cut(unindented(rest), " ")
	severity := api.Severity(word)
	if !ok || severity != api.SeverityError && severity != api.SeverityWarning {
		if indentOf(line) == 0 {
			e.file = ""
		}
		return false
	}
	message, rule, named := cutLast(strings.TrimSpace(rest), "  ")
	if !named {
		rule = "eslint"
	}
	s.addDiagnostic(*s.diagnostic(severity, rule, reference{e.file, row, column}, strings.TrimSpace(message)))
	return true
}

func (e *eslint) finish(*stream) { e.file = "" }
