package plan

import (
	"slices"
	"strings"

	"mvdan.cc/sh/v3/syntax"

	"github.com/ciresk/ciresk/manifest"
)

// joinStreams keeps the log in the order in which it was printed.
const joinStreams = "exec 2>&1; "

// shell returns the command that runs a script.
func shell(task *manifest.Task, script string) []string {
	script = joinStreams + script
	if task.Image == "" {
		return []string{"bash", "-e", "-o", "pipefail", "-c", script}
	}
	// Small images have no bash, and their sh knows pipefail.
	return []string{"/bin/sh", "-c", `exec "$(command -v bash || echo /bin/sh)" -e -o pipefail -c "$0"`, script}
}

// recheck fails with the last status, which `set -e` then acts on.
const recheck = "(exit $?); "

// strict closes the gaps in `set -e`, which lets `lint && test` and `! grep x`
// fail unnoticed unless they end the script. A list that starts with a test,
// as in `[ -f x ] && rm x`, is a condition, and is left alone.
func strict(script string) string {
	script = strictWait(script)
	if !strings.Contains(script, "&&") && !strings.Contains(script, "!") {
		return script
	}
	file, err := syntax.NewParser().Parse(strings.NewReader(script), "")
	if err != nil {
		return script // The shell will report it, and fail.
	}
	var at []int
	// After a list, the check goes at end. Without one, the list's status is its parent's.
	guard := func(list []*syntax.Stmt, end syntax.Pos) {
		for i, stmt := range list {
			next := end
			if i+1 < len(list) {
				next = list[i+1].Pos()
			}
			if next.IsValid() && escapesErrexit(stmt) {
				at = append(at, int(next.Offset()))
			}
		}
	}
	syntax.Walk(file, func(node syntax.Node) bool {
		switch n := node.(type) {
		case *syntax.File:
			guard(n.Stmts, syntax.Pos{})
		case *syntax.Subshell:
			guard(n.Stmts, syntax.Pos{})
		case *syntax.Block:
			guard(n.Stmts, n.Rbrace)
		case *syntax.ForClause:
			guard(n.Do, n.DonePos)
		case *syntax.WhileClause:
			guard(n.Do, n.DonePos)
		case *syntax.IfClause:
			if n.Else != nil {
				guard(n.Then, n.Else.Position)
			} else {
				guard(n.Then, n.FiPos)
			}
		case *syntax.CaseItem:
			guard(n.Stmts, syntax.Pos{})
		}
		return true
	})
	slices.Sort(at)
	var out strings.Builder
	from := 0
	for _, offset := range at {
		// A closing word may follow a compound command with no separator.
		if before := strings.TrimRight(script[:offset], " \t"); strings.HasSuffix(before, ";") || strings.HasSuffix(before, "\n") {
			out.WriteString(script[from:offset] + recheck)
		} else {
			out.WriteString(script[from:offset] + "; " + recheck)
		}
		from = offset
	}
	return out.String() + script[from:]
}

func escapesErrexit(stmt *syntax.Stmt) bool {
	if stmt.Background {
		return false
	}
	if clause, ok := stmt.Cmd.(*syntax.CaseClause); ok {
		return slices.ContainsFunc(clause.Items, func(item *syntax.CaseItem) bool {
			return len(item.Stmts) > 0 && escapesErrexit(item.Stmts[len(item.Stmts)-1])
		})
	}
	list, ok := stmt.Cmd.(*syntax.BinaryCmd)
	return stmt.Negated || ok && list.Op == syntax.AndStmt && !isCondition(list.X)
}

func isCondition(stmt *syntax.Stmt) bool {
	switch cmd := stmt.Cmd.(type) {
	case *syntax.TestClause, *syntax.ArithmCmd:
		return true
	case *syntax.BinaryCmd:
		return isCondition(cmd.X) && isCondition(cmd.Y)
	case *syntax.CallExpr:
		return len(cmd.Args) > 0 && slices.Contains([]string{"[", "test", "command", "which", "type"}, cmd.Args[0].Lit())
	}
	return false
}
