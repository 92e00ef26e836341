package manifest

import (
	"strings"

	"mvdan.cc/sh/v3/syntax"
)

const (
	targetsMark = "{targets}"
	targetMark  = "{target}"
)

// Command returns the shell text to run. Having no targets means a full run,
// so that an empty list can never narrow one.
func (t *Task) Command(targets []string, full bool) string {
	if t.TargetsArg == "" {
		return t.Run
	}
	args := t.FullArg
	if !full && len(targets) > 0 {
		each := make([]string, len(targets))
		for i, target := range targets {
			each[i] = strings.Join(cutAtMark(t.TargetsArg, targetMark), ShellQuote(target))
		}
		args = strings.Join(each, " ")
	}
	return strings.Join(t.aroundTargets, args)
}

// ShellQuote returns s as one word of a POSIX shell, with quotes only if it needs them.
func ShellQuote(s string) string {
	plain := s != "" && !strings.ContainsFunc(s, func(r rune) bool {
		return !isASCIIAlnum(r) && !strings.ContainsRune("_-./:@+,%", r)
	})
	if plain {
		return s
	}
	return "'" + strings.ReplaceAll(s, "'", `'\''`) + "'"
}

// cutAtMark splits text at each mark, except where a "$" makes it a shell variable.
func cutAtMark(text, mark string) []string {
	var parts []string
	start := 0
	for from := 0; ; {
		i := strings.Index(text[from:], mark)
		if i < 0 {
			return append(parts, text[start:])
		}
		at := from + i
		from = at + len(mark)
		if at == 0 || text[at-1] != '$' {
			parts = append(parts, text[start:at])
			start = from
		}
	}
}

// cutForTargets splits run where targets go: at each mark, or else after the
// last word of the last command, ahead of a comment or a here-document that
// would swallow them. It returns nil if the text does not end in a plain command.
func cutForTargets(run string) []string {
	if parts := cutAtMark(run, targetsMark); len(parts) > 1 {
		return parts
	}
	script, err := syntax.NewParser().Parse(strings.NewReader(run), "")
	if err != nil || len(script.Stmts) == 0 {
		return nil
	}
	last := script.Stmts[len(script.Stmts)-1]
	for {
		switch cmd := last.Cmd.(type) {
		case *syntax.BinaryCmd:
			if cmd.Op != syntax.AndStmt {
				return nil
			}
			last = cmd.Y
		case *syntax.TimeClause:
			if last = cmd.Stmt; last == nil {
				return nil
			}
		case *syntax.CallExpr:
			end := int(cmd.End().Offset())
			if len(cmd.Args) == 0 || end > len(run) {
				return nil
			}
			return []string{run[:end] + " ", run[end:]}
		default:
			return nil
		}
	}
}
