package shellguard

import (
	"strings"

	"mvdan.cc/sh/v3/syntax"
)

func (w *walker) bash(text string) {
	text = strings.ReplaceAll(strings.TrimPrefix(text, "\ufeff"), "\r\n", "\n")
	if w.parsed(text, syntax.LangBash) || w.parsed(text, syntax.LangZsh) {
		return
	}
	// A shell runs the lines before a syntax error, and may accept what the
	// parser does not, so judge whatever pieces make sense.
	for line := range strings.Lines(text) {
		if w.parsed(line, syntax.LangBash) {
			continue
		}
		for piece := range strings.FieldsFuncSeq(line, func(r rune) bool { return strings.ContainsRune(";&|", r) }) {
			w.parsed(piece, syntax.LangBash)
		}
	}
}

func (w *walker) parsed(text string, variant syntax.LangVariant) bool {
	file, err := syntax.NewParser(syntax.Variant(variant)).Parse(strings.NewReader(text), "")
	if err == nil {
		w.statements(file.Stmts)
	}
	return err == nil
}

func (w *walker) statements(list []*syntax.Stmt) {
	for _, stmt := range list {
		w.statement(stmt)
	}
}

func (w *walker) statement(stmt *syntax.Stmt) {
	if !w.spend(0) {
		return
	}
	input, writes := w.input, w.writes
	for _, r := range stmt.Redirs {
		w.redirect(r)
	}
	if stmt.Background {
		w.subshell(func() { w.command(stmt.Cmd) })
	} else {
		w.command(stmt.Cmd)
	}
	w.input, w.writes = input, writes
}

func (w *walker) redirect(r *syntax.Redirect) {
	target := w.word(r.Word)
	switch r.Op {
	case syntax.Hdoc, syntax.DashHdoc:
		w.input = ""
		if r.Hdoc != nil {
			w.input = w.parts(r.Hdoc.Parts, true)
		}
	case syntax.WordHdoc:
		w.input = target
	case syntax.RdrIn, syntax.DplIn, syntax.DplOut:
	default:
		w.writes = w.writes || !strings.HasPrefix(target, "/dev/")
	}
}

func (w *walker) command(cmd syntax.Command) {
	switch cmd := cmd.(type) {
	case nil:
		if w.writes {
			w.record(":", nil)
		}
	case *syntax.CallExpr:
		w.call(cmd)
	case *syntax.Subshell:
		w.subshell(func() { w.statements(cmd.Stmts) })
	case *syntax.BinaryCmd:
		w.binary(cmd)
	case *syntax.DeclClause:
		w.assign(cmd.Args)
	case *syntax.FuncDecl:
		if w.functions == nil {
			w.functions = map[string]func(){}
		}
		if cmd.Name != nil {
			w.functions[cmd.Name.Value] = func() { w.statement(cmd.Body) }
		}
	default:
		w.inside(cmd)
	}
}

// inside visits the statements and substitutions of a compound command or an expansion.
func (w *walker) inside(outer syntax.Node) {
	syntax.Walk(outer, func(node syntax.Node) bool {
		switch node := node.(type) {
		case *syntax.Stmt:
			w.statement(node)
			return false
		case *syntax.Word:
			w.word(node)
			return false
		case *syntax.WordIter:
			w.set(node.Name.Value, unknown)
		}
		return true
	})
}

func (w *walker) binary(cmd *syntax.BinaryCmd) {
	if cmd.Op == syntax.AndStmt || cmd.Op == syntax.OrStmt {
		w.statement(cmd.X)
		w.statement(cmd.Y)
		return
	}
	before := len(w.found)
	w.subshell(func() { w.statement(cmd.X) })
	w.subshell(func() {
		w.input = ""
		if left := w.found[before:]; len(left) == 1 && (left[0].Name == "echo" || left[0].Name == "printf") {
			w.input = strings.Join(left[0].Args, " ")
		}
		w.statement(cmd.Y)
	})
}

func (w *walker) call(call *syntax.CallExpr) {
	var words []string
	for _, arg := range call.Args {
		text := w.word(arg)
		if _, bare := arg.Parts[0].(*syntax.ParamExp); bare && len(arg.Parts) == 1 {
			words = append(words, strings.Fields(text)...)
		} else {
			words = append(words, text)
		}
	}
	switch {
	case len(call.Args) == 0:
		w.assign(call.Assigns)
	case len(call.Assigns) == 0:
		w.run(words)
	default:
		w.subshell(func() {
			w.assign(call.Assigns)
			w.run(words)
		})
	}
}

func (w *walker) assign(list []*syntax.Assign) {
	for _, a := range list {
		value := ""
		if a.Value != nil {
			value = w.word(a.Value)
		}
		if a.Array != nil {
			w.inside(a.Array)
		}
		if a.Append || a.Array != nil {
			value = unknown
		}
		if a.Name != nil && !a.Naked {
			w.set(a.Name.Value, value)
		}
	}
}

// word expands what it can, and visits the commands that the rest would run.
func (w *walker) word(word *syntax.Word) string {
	if word == nil || len(word.Parts) == 0 {
		return ""
	}
	text := w.parts(word.Parts, false)
	if lit, ok := word.Parts[0].(*syntax.Lit); ok && (lit.Value == "~" || strings.HasPrefix(lit.Value, "~/")) {
		return w.get("HOME") + text[1:]
	}
	return text
}

func (w *walker) parts(parts []syntax.WordPart, quoted bool) string {
	var text strings.Builder
	for _, part := range parts {
		switch part := part.(type) {
		case *syntax.Lit:
			w.spend(len(part.Value))
			text.WriteString(unescape(part.Value, quoted))
		case *syntax.SglQuoted:
			w.spend(len(part.Value))
			if part.Dollar {
				text.WriteString(strings.NewReplacer(`\\`, `\`, `\n`, "\n", `\t`, "\t", `\'`, "'").Replace(part.Value))
			} else {
				text.WriteString(part.Value)
			}
		case *syntax.DblQuoted:
			text.WriteString(w.parts(part.Parts, true))
		case *syntax.CmdSubst:
			before := len(w.found)
			w.substitute(part.Stmts)
			text.WriteString(w.output(w.found[before:]))
		case *syntax.ProcSubst:
			w.substitute(part.Stmts)
			text.WriteString(unknown)
		case *syntax.ParamExp:
			text.WriteString(w.parameter(part))
		default:
			w.inside(part)
			text.WriteString(unknown)
		}
	}
	return text.String()
}

func (w *walker) substitute(list []*syntax.Stmt) {
	w.subshell(func() {
		w.writes = false
		w.nested(func() { w.statements(list) })
	})
}

func (w *walker) parameter(p *syntax.ParamExp) string {
	// $NAME and ${NAME} are the only forms as short as this.
	if p.Param != nil && (p.Short || int(p.End().Offset()-p.Pos().Offset()) == len("${}")+len(p.Param.Value)) {
		return w.get(p.Param.Value)
	}
	w.inside(p)
	return unknown
}

func unescape(text string, quoted bool) string {
	if !strings.Contains(text, `\`) {
		return text
	}
	var plain strings.Builder
	for i := 0; i < len(text); i++ {
		if text[i] == '\\' && i+1 < len(text) && (!quoted || strings.IndexByte("$`\"\\", text[i+1]) >= 0) {
			i++
		}
		plain.WriteByte(text[i])
	}
	return plain.String()
}
