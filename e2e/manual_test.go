package e2e

import (
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/ciresk/ciresk/e2e/need"
)

var updateManual = flag.Bool("update", false, "rewrite the command reference in docs/cli.md")

type helpEntry struct{ Name, Summary string }

// A reference collects the help of every command.
type reference struct {
	commands strings.Builder
	// users lists the commands that have each flag; flags keeps their order.
	users map[helpEntry][]string
	flags []helpEntry
}

func (r *reference) add(w *world, path ...string) {
	help := ask[struct {
		Synopsis, Summary string
		Commands, Flags   []helpEntry
	}](w, 0, slices.Concat(path, []string{"--help"})...).Data
	for _, sub := range help.Commands {
		r.add(w, slices.Concat(path, []string{sub.Name})...)
	}
	if len(help.Commands) > 0 {
		return
	}
	synopsis := strings.NewReplacer("ciresk ", "", " [flags]", "").Replace(help.Synopsis)
	r.commands.WriteString(tableRow("`"+synopsis+"`", help.Summary+"."))
	for _, f := range help.Flags {
		if f.Name == "--json" {
			continue
		} else if r.users[f] == nil {
			r.flags = append(r.flags, f)
		}
		r.users[f] = append(r.users[f], "`"+strings.TrimPrefix(strings.Join(path, " "), "ci ")+"`")
	}
}

func tableRow(cells ...string) string {
	for i, cell := range cells {
		cells[i] = strings.ReplaceAll(cell, "|", `\|`)
	}
	return "| " + strings.Join(cells, " | ") + " |\n"
}

func (r *reference) String() string {
	text := fmt.Sprintf("\n| `ciresk` … | Does |\n| --- | --- |\n%s\n## Flags\n\n| Flag | Effect | Commands |\n| --- | --- | --- |\n", &r.commands)
	for _, f := range r.flags {
		text += tableRow("`"+f.Name+"`", f.Summary, strings.Join(r.users[f], ", "))
	}
	return text
}

func TestManualListsEveryCommandAndFlag(t *testing.T) {
	t.Parallel()
	const path, marker = "../docs/cli.md", "-update -->\n"
	w := newWorld(t, "")
	page, err := os.ReadFile(path)
	w.must(err)
	prose, listed, _ := strings.Cut(strings.ReplaceAll(string(page), "\r\n", "\n"), marker)
	r := &reference{users: map[helpEntry][]string{}}
	r.add(w)
	if *updateManual {
		w.must(os.WriteFile(path, []byte(prose+marker+r.String()), 0o644))
	} else if listed != r.String() {
		t.Error("docs/cli.md is behind the commands; run: go test ./e2e -run TestManual -update")
	}
}

func TestShellsCompleteCommandsFlagsAndTasks(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "tasks: {check: {run: x}, e2e: {run: x}, editor: {run: x}}\n")
	for line, want := range map[string]string{
		"ciresk ci expl":               "explain-miss",
		"ciresk ci run e":              "e2e editor",
		"ciresk ci logs last --ta":     "--task --tail",
		"ciresk ci logs l --task c":    "check",
		"ciresk ci wait ''":            "last",
		"ciresk completion ''":         "bash zsh fish",
		"ciresk ci run check --ref ''": "",
	} {
		r := w.sh(`source <(ciresk completion bash); COMP_WORDS=(` + line + `); COMP_CWORD=$((${#COMP_WORDS[@]} - 1)); _ciresk; echo "${COMPREPLY[*]}"`)
		if got := strings.TrimSpace(r.exits(0).stdout); got != want {
			t.Errorf("%s: got %q, want %q", line, got, want)
		}
	}
	t.Run("fish", func(t *testing.T) {
		need.Tool(t, "fish")
		w.under(t).sh(`fish --no-config -c 'ciresk completion fish | source; complete -C "ciresk ci run "'`).exits(0).says("e2e\n", "editor\n")
	})
	t.Run("zsh", func(t *testing.T) {
		need.Tool(t, "zsh")
		// Outside the line editor, the two built-ins that the script calls are stood in for.
		w.under(t).sh(`zsh -fc 'compdef() { : }; compadd() { print -l ${(P)2} }; source <(ciresk completion zsh); words=(ciresk ci run ""); CURRENT=4; _ciresk'`).
			exits(0).says("e2e\n", "editor\n")
	})
}
