package main

import (
	"encoding/json"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"mvdan.cc/sh/v3/expand"
	"mvdan.cc/sh/v3/syntax"

	"github.com/ciresk/ciresk/frontend/api"
)

// commandsIn returns the arguments of each call of ciresk in a script, however deeply it is nested.
func commandsIn(t *testing.T, script string) (commands [][]string) {
	t.Helper()
	parsed, err := syntax.NewParser().Parse(strings.NewReader(script), "")
	if err != nil {
		t.Errorf("%s: %v", script, err)
		return nil
	}
	config := &expand.Config{
		CmdSubst:  func(io.Writer, *syntax.CmdSubst) error { return nil },
		ProcSubst: func(*syntax.ProcSubst) (string, error) { return "", nil },
	}
	syntax.Walk(parsed, func(node syntax.Node) bool {
		if call, ok := node.(*syntax.CallExpr); ok {
			if words, _ := expand.Fields(config, call.Args...); len(words) > 0 && words[0] == "ciresk" {
				commands = append(commands, words[1:])
			}
		}
		return true
	})
	return commands
}

func TestCommandsInTheDocsParse(t *testing.T) {
	pages, _ := filepath.Glob("../../docs/*.md")
	count := 0
	for _, page := range append(pages, "../../README.md") {
		text, err := os.ReadFile(page)
		if err != nil {
			t.Fatal(err)
		}
		for i, part := range strings.Split(string(text), "```") {
			inProse, scripts := i%2 == 0, []string(nil)
			if inProse {
				scripts = slices.DeleteFunc(strings.Split(part, "`"), func(span string) bool { return !strings.HasPrefix(span, "ciresk ") })
			} else if language, script, _ := strings.Cut(part, "\n"); strings.TrimSpace(language) == "sh" {
				scripts = []string{script}
			}
			for _, args := range commandsIn(t, strings.Join(scripts, "\n")) {
				count++
				// Prose may name a command without its arguments.
				if err := program().Validate(args); err != nil && (!inProse || !isIncomplete(err)) {
					t.Errorf("%s: ciresk %s: %v", page, strings.Join(args, " "), err)
				}
			}
		}
	}
	if count < 100 {
		t.Errorf("found only %d commands", count)
	}
}

func isIncomplete(err error) bool {
	return strings.HasPrefix(err.Error(), "missing ") || strings.HasPrefix(err.Error(), "choose a command")
}

func TestExamplesInTheHelpParse(t *testing.T) {
	help := func(args ...string) string {
		var out strings.Builder
		p := program()
		p.Stdout, p.Getenv = &out, func(string) string { return "" }
		p.Run(t.Context(), append(slices.Clip(args), "--help"))
		return out.String()
	}
	count := 0
	for queue := [][]string{nil}; len(queue) > 0; queue = queue[1:] {
		var listed api.Envelope[struct{ Commands []struct{ Name string } }]
		if err := json.Unmarshal([]byte(help(slices.Concat(queue[0], []string{"--json"})...)), &listed); err != nil {
			t.Fatal(err)
		}
		for _, sub := range listed.Data.Commands {
			queue = append(queue, slices.Concat(queue[0], []string{sub.Name}))
		}
		for line := range strings.Lines(help(queue[0]...)) {
			if !strings.HasPrefix(line, "  ciresk ") {
				continue
			}
			example, _, _ := strings.Cut(strings.TrimSpace(line), "  ") // An explanation may follow.
			for _, args := range commandsIn(t, example) {
				count++
				if err := program().Validate(args); err != nil {
					t.Errorf("%s: %v", example, err)
				}
			}
		}
	}
	if count < 30 {
		t.Errorf("found only %d examples", count)
	}
}
