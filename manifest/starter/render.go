package starter

import (
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/ciresk/ciresk/manifest"
)

const nothingFound = `tasks:
  check:
    needs: [test]
  test:
    run: |
      echo "Replace these two lines of ` + manifest.Path + ` with the command that runs the tests."
      exit 1
`

func render(projects []*project, notes []string) string {
	var out strings.Builder
	out.WriteString("# `ciresk ci check` runs the task named check on the files as they are now.\n")
	out.WriteString("# After an edit here, run `ciresk ci validate`.\n")
	for _, note := range notes {
		fmt.Fprintf(&out, "# Note: %s.\n", strings.ReplaceAll(strings.Trim(strconv.Quote(note), `"`), `\"`, `"`))
	}
	fmt.Fprintf(&out, "version: %d\n\n", manifest.Version)
	if len(projects) == 0 {
		return out.String() + nothingFound
	}

	if i := slices.IndexFunc(projects, func(p *project) bool { return p.pin != "" }); i >= 0 {
		fmt.Fprintf(&out, "# Tasks use the worker's own tools. To use the project's version instead:\n# toolchains: %s\n\n", projects[i].pin)
	}

	// With several projects, a change to one would narrow the checks of another.
	narrowed := len(projects) == 1 && projects[0].dir == "." && projects[0].discover != ""
	if narrowed {
		out.WriteString("# check covers the packages that your changes affect, and all of them when in doubt.\n")
		fmt.Fprintf(&out, "targets: {discover: %s}\n\n", projects[0].discover)
	}
	var env, body strings.Builder
	var checked, unchecked []string
	byRole := map[string][]string{}
	for i, p := range projects {
		setupName := p.setupName
		if len(projects) > 1 {
			setupName += "_" + strconv.Itoa(i+1)
		}
		if p.setup != "" {
			fmt.Fprintf(&env, "  %s: %s", setupName, block(p.setup, "    "))
		}
		for _, t := range p.tasks {
			name := taskName(projects, p, t)
			if name != t.role {
				byRole[t.role] = append(byRole[t.role], name)
			}
			if t.inCheck {
				checked = append(checked, name)
			} else if t.role == "lint" {
				unchecked = append(unchecked, name)
			}
			if len(projects) > 1 {
				t.run = inOwnHome(t.run, i+1)
			}
			renderTask(&body, name, p, t, setupName, narrowed)
		}
	}
	if env.Len() > 0 {
		out.WriteString("env:\n  # Installs dependencies, unless the files that list them are unchanged.\n" + env.String() + "\n")
	}
	out.WriteString("tasks:\n  check:\n    needs: " + list(checked))
	if len(unchecked) > 0 {
		out.WriteString("  # add " + strings.Join(unchecked, ", ") + " once it passes")
	}
	out.WriteString("\n")
	for _, role := range []string{"test", "typecheck", "lint", "build"} {
		if len(byRole[role]) > 0 {
			fmt.Fprintf(&out, "  %s:\n    needs: %s\n", role, list(byRole[role]))
		}
	}
	return out.String() + body.String()
}

// inOwnHome keeps a project from finding what another installed in the home that they share.
func inOwnHome(run []string, number int) []string {
	own := make([]string, len(run))
	for i, line := range run {
		own[i] = strings.ReplaceAll(line, "$HOME/", "$HOME/project-"+strconv.Itoa(number)+"/")
	}
	return own
}

// taskName is the role alone if no other task has it.
func taskName(projects []*project, p *project, t task) string {
	alike := 0
	for _, other := range projects {
		for _, u := range other.tasks {
			if u.role == t.role {
				alike++
			}
		}
	}
	if alike == 1 {
		return t.role
	}
	name := t.role + "-" + p.kind
	if t.variant != "" {
		name += "-" + t.variant
	}
	if p.dir == "." {
		return name
	}
	for _, r := range p.dir {
		if r > 'z' || manifest.ShellQuote(string(r)) != string(r) || strings.ContainsRune("@+,%", r) {
			return name + "-" + strconv.Itoa(slices.Index(projects, p)+1)
		}
	}
	return name + "-" + p.dir[:min(len(p.dir), 60)]
}

func renderTask(out *strings.Builder, name string, p *project, t task, setupName string, narrowed bool) {
	var lines []string
	if p.dir != "." {
		lines = append(lines, "cd "+manifest.ShellQuote("./"+p.dir))
	}
	if p.setup != "" {
		lines = append(lines, `eval "$`+setupName+`"`)
	}
	run := strings.Join(append(lines, t.run...), "\n")
	if !narrowed {
		run = strings.ReplaceAll(run, "{targets}", t.fullArg)
	}
	fmt.Fprintf(out, "  %s:\n", name)
	if t.comment != "" {
		fmt.Fprintf(out, "    # %s\n", t.comment)
	}
	out.WriteString("    run: " + block(run, "      "))
	if narrowed && t.targetsArg != "" {
		fmt.Fprintf(out, "    targets_arg: %s\n    full_arg: %s\n", scalar(t.targetsArg), scalar(t.fullArg))
	}
	if len(t.keep) > 0 {
		keep := make([]string, len(t.keep))
		for i, folder := range t.keep {
			keep[i] = path.Join(p.dir, folder)
		}
		fmt.Fprintf(out, "    keep: %s\n", list(keep))
	}
}

// block writes text as a YAML value, with its closing newline.
func block(text, indent string) string {
	if !strings.Contains(text, "\n") {
		return scalar(text) + "\n"
	}
	return "|\n" + indent + strings.ReplaceAll(strings.TrimSpace(text), "\n", "\n"+indent) + "\n"
}

func scalar(text string) string {
	if text == "" || strings.ContainsAny(text[:1], "{[*&!|>'\"%@`,?") || strings.ContainsAny(text, ":#\t") {
		return strconv.Quote(text)
	}
	return text
}

func list(items []string) string {
	quoted := make([]string, len(items))
	for i, item := range items {
		if quoted[i] = scalar(item); strings.ContainsAny(item, ",[]{}?") {
			quoted[i] = strconv.Quote(item)
		}
	}
	return "[" + strings.Join(quoted, ", ") + "]"
}

func shellWords(words []string) string {
	quoted := make([]string, len(words))
	for i, word := range words {
		quoted[i] = manifest.ShellQuote(word)
	}
	return strings.Join(quoted, " ")
}

// whenChanged runs install unless what the command fingerprint prints is as it
// was after the last install. The stamp goes first, so that half an install never counts.
func whenChanged(fingerprint, stamp string, install ...string) string {
	return fmt.Sprintf(`wanted=$({ %s; } | cksum)
if [ "$wanted" != "$(cat %s 2>/dev/null)" ]; then
  rm -f %[2]s
  %s
  echo "$wanted" > %[2]s
fi`, fingerprint, stamp, strings.Join(install, "\n  "))
}
