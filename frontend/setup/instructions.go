package setup

import (
	"fmt"
	"slices"
	"strings"

	"github.com/ciresk/ciresk/frontend/render"
	"github.com/ciresk/ciresk/manifest"
)

// maxListed keeps the block short: an agent reads it on every turn.
const maxListed = 8

func (o Options) editInstructions(text string) (string, error) {
	if o.Remove {
		return markdownBlock.remove(text)
	}
	return markdownBlock.put(text, instructions(o.Manifest), len(text))
}

func (o Options) editCursorRule(text string) (string, error) {
	const header = "---\ndescription: How to check changes with Ciresk CI\nalwaysApply: true\n---\n"
	if text == "" && !o.Remove {
		text = header
	}
	text, err := o.editInstructions(text)
	if text == header {
		text = ""
	}
	return text, err
}

func taskCommand(name string) string {
	if slices.Contains([]string{"check", "test", "build", "lint"}, name) {
		return "ciresk ci " + name
	}
	return "ciresk ci run " + manifest.ShellQuote(name) + " --wait"
}

func instructions(m *manifest.Manifest) string {
	main := "check"
	if m != nil && m.Task(main) == nil {
		main = m.Tasks[0].Name
	}
	lines := []string{
		"## Checking changes with Ciresk CI",
		"",
		fmt.Sprintf("- After editing, run `%s`. It checks the files as they are on disk, uncommitted ones too, and skips what has passed before.", taskCommand(main)),
	}
	if m == nil {
		lines = append(lines, "- If there is no `"+manifest.Path+"` yet, `ciresk ci init` writes one.")
	} else {
		lines = append(lines, projectLines(m, main)...)
	}
	return strings.Join(append(lines,
		"- On a failure, read the summary first. Then `ciresk ci tests JOB` lists the failing tests with `file:line`. Then run the `next` command as printed.",
		"- Never ask for a whole log. Narrow it: `ciresk ci logs JOB --grep PATTERN -C 5`, or `--tail 50`.",
		"- If the command is cut off, the job goes on: resume with `ciresk ci wait JOB`.",
		"- Quote the job id when you report a result. Say that the checks pass only if the verdict is `succeeded`, and nothing was edited since.",
		"- When the remaining budget is 0, or a command exits with 5, start no more jobs, and tell the user.",
	), "\n")
}

func projectLines(m *manifest.Manifest, main string) []string {
	var lines, others []string
	for _, name := range m.TaskNames() {
		if name != main {
			others = append(others, "`"+taskCommand(name)+"`")
		}
	}
	if len(others) > maxListed {
		others = append(others[:maxListed], "and more in `"+manifest.Path+"`")
	}
	if len(others) > 0 {
		lines = append(lines, "- Use these tasks instead of running their tools yourself: "+strings.Join(others, ", ")+".")
	}
	if slices.ContainsFunc(m.Tasks, func(t *manifest.Task) bool { return t.TargetsArg != "" }) {
		lines = append(lines, "- `-p TARGET` narrows a run to one package, and `--full` runs them all.")
	}
	for _, rule := range m.Guard.Deny[:min(len(m.Guard.Deny), maxListed)] {
		line := fmt.Sprintf("- Instead of `%s`, run `%s`.", render.Line(rule.Command), render.Line(rule.Use))
		lines = append(lines, strings.ReplaceAll(line, "<!--", "&lt;!--"))
	}
	return lines
}
