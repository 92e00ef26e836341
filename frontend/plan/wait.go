package plan

import (
	"slices"
	"strings"

	"mvdan.cc/sh/v3/syntax"
)

const (
	noteJob    = ` ciresk_jobs="${ciresk_jobs-} $!"; `
	waitForAll = `{ for ciresk_job in ${ciresk_jobs-}; do wait "$ciresk_job" || exit; done; ciresk_jobs=; wait; }`
)

// strictWait makes `lint & test & wait` fail if either does: a bare wait always
// succeeds. A script that kills or waits for single jobs is left to judge them itself.
func strictWait(script string) string {
	if !strings.Contains(script, "wait") || strings.Contains(script, "kill") {
		return script
	}
	file, err := syntax.NewParser().Parse(strings.NewReader(script), "")
	if err != nil {
		return script
	}
	type edit struct {
		from, to uint
		text     string
	}
	var edits []edit
	var waits, bare int
	syntax.Walk(file, func(node syntax.Node) bool {
		stmt, ok := node.(*syntax.Stmt)
		if !ok {
			return true
		}
		if stmt.Background {
			after := stmt.Semicolon.Offset() + 1
			edits = append(edits, edit{after, after, noteJob})
		}
		if call, ok := stmt.Cmd.(*syntax.CallExpr); ok && len(call.Args) > 0 && call.Args[0].Lit() == "wait" {
			if waits++; len(call.Args) == 1 && slices.Contains(file.Stmts, stmt) {
				bare++
				edits = append(edits, edit{call.Pos().Offset(), call.End().Offset(), waitForAll})
			}
		}
		return true
	})
	if bare == 0 || bare < waits {
		return script
	}
	slices.SortStableFunc(edits, func(a, b edit) int { return int(b.to) - int(a.to) })
	for _, e := range edits {
		script = script[:e.from] + e.text + script[e.to:]
	}
	return script
}
