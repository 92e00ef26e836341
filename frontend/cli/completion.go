package cli

import (
	"fmt"
	"io"
	"strings"

	urfave "github.com/urfave/cli/v2"

	"github.com/ciresk/ciresk/frontend/api"
	"github.com/ciresk/ciresk/frontend/check"
)

// The scripts only pass the words on, so they stay right across releases.
const (
	bashCompletion = `_ciresk() {
  local IFS=$'\n'
  COMPREPLY=($("${COMP_WORDS[0]}" __complete "${COMP_WORDS[@]:1:COMP_CWORD}" 2>/dev/null))
}
complete -o default -F _ciresk ciresk
`
	zshCompletion = `#compdef ciresk
_ciresk() {
  local -a found
  found=(${(f)"$("${words[1]}" __complete "${(@)words[2,CURRENT]}" 2>/dev/null)"})
  if (( $#found )); then compadd -a found; else _files; fi
}
if [[ $funcstack[1] == _ciresk ]]; then _ciresk; else compdef _ciresk ciresk; fi
`
	fishCompletion = `function __ciresk_complete
    set -l words (commandline -opc)
    set -l current (commandline -ct)
    $words[1] __complete $words[2..-1] "$current" 2>/dev/null
end
complete -c ciresk -f -a '(__ciresk_complete)'
`
)

func completionCommand() *urfave.Command {
	return &urfave.Command{
		Name: "completion", Usage: "Print a shell's completion script", ArgsUsage: "bash|zsh|fish",
		Description: `Examples:
  source <(ciresk completion bash)
  ciresk completion fish > ~/.config/fish/completions/ciresk.fish`,
		Action: action(runCompletion),
	}
}

func runCompletion(c *call) error {
	data := struct {
		Script string `json:"script"`
	}{map[string]string{"bash": bashCompletion, "zsh": zshCompletion, "fish": fishCompletion}[c.arg(0)]}
	if data.Script == "" {
		return api.Errorf(api.CodeUsage, "no completion for %q; use bash, zsh or fish", c.arg(0))
	}
	return answer(c, data, "", func(w io.Writer) { fmt.Fprint(w, data.Script) })
}

func completeCommand() *urfave.Command {
	return &urfave.Command{Name: "__complete", Hidden: true, SkipFlagParsing: true, Action: action(runComplete)}
}

// runComplete prints what the last, unfinished word could become.
func runComplete(c *call) error {
	words := c.flags.Args().Slice()
	if len(words) == 0 {
		words = []string{""}
	}
	before, partial := words[:len(words)-1], words[len(words)-1]
	for _, word := range candidates(c.root, before, partial) {
		if strings.HasPrefix(word, partial) {
			fmt.Fprintln(c.Stdout, word)
		}
	}
	return nil
}

func candidates(root *urfave.Command, before []string, partial string) []string {
	line, _ := parse(root, before) // An unfinished line is full of mistakes.
	cmd := line.command()
	if n := len(before); n > 0 && strings.HasPrefix(before[n-1], "-") {
		if flag := findFlag(cmd, strings.TrimLeft(before[n-1], "-")); takesValue(flag) {
			spelling, _ := describeFlag(flag)
			return valuesOf(spelling[strings.LastIndexByte(spelling, ' ')+1:])
		}
	}
	switch {
	case strings.HasPrefix(partial, "-"):
		return flagNames(cmd)
	case len(cmd.Subcommands) > 0:
		return commandNames(cmd)
	}
	if wanted := strings.Fields(cmd.ArgsUsage); len(line.positionals) < len(wanted) {
		return valuesOf(strings.Trim(wanted[len(line.positionals)], "[]"))
	}
	return nil
}

// valuesOf knows what the placeholders of help stand for.
func valuesOf(placeholder string) []string {
	switch {
	case placeholder == "JOB":
		return []string{"last"}
	case strings.Contains(placeholder, "|"):
		return strings.Split(placeholder, "|")
	case placeholder == "KIND" || placeholder == "TASK":
		if project, err := check.Open("."); err == nil {
			return project.Manifest.TaskNames()
		}
	}
	return nil
}
