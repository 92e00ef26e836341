// Package starter writes a first manifest for a repository.
//
// The manifest always has a task named check. That task runs only what a
// healthy repository passes, so a linter that the project has not chosen is
// left out of it. It never passes without checking anything: where nothing to
// run is found, it fails and says what to edit.
package starter

import (
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/ciresk/ciresk/manifest"
)

// A Starter is a manifest, with what its user should know about it.
type Starter struct {
	Text string
	// Found names the kinds of project that it checks. Without any, check fails until it is edited.
	Found []string
	Notes []string
}

// A project is how to check one kind of project in one folder.
type project struct {
	// kind is short, since it tells apart the tasks of several projects.
	kind     string
	dir      string
	discover manifest.Ecosystem
	// setup is shell text that several tasks share, through the variable of that name.
	setup, setupName string
	tasks            []task
	notes            []string
}

type task struct {
	// role is test, lint or build. Variant tells apart tasks of one role.
	role, variant string
	comment       string
	run           []string
	// targetsArg and fullArg apply only if the project's targets are the manifest's.
	targetsArg, fullArg string
	keep                []string
	inCheck             bool
}

// A folder is a candidate project's root.
type folder struct{ fs.FS }

func (f folder) has(name string) bool {
	_, err := fs.Stat(f, name)
	return err == nil
}

// text returns a file's content, or "" if there is none to read.
func (f folder) text(name string) string {
	data, _ := fs.ReadFile(f, name)
	return string(manifest.WithoutBOM(data))
}

func (f folder) existing(names ...string) []string {
	return slices.DeleteFunc(names, func(name string) bool { return !f.has(name) })
}

// files lists the files whose names match, outside the folders that tools pass over.
func (f folder) files(match func(base string) bool) []string {
	var names []string
	_ = fs.WalkDir(f, ".", func(name string, d fs.DirEntry, err error) error {
		switch {
		case err != nil:
		case d.IsDir() && name != "." && isSideFolder(d.Name()):
			return fs.SkipDir
		case !d.IsDir() && match(d.Name()):
			names = append(names, name)
		}
		return nil
	})
	return names
}

func isSideFolder(name string) bool {
	return name[0] == '.' || name[0] == '_' && name != "__tests__" ||
		slices.Contains([]string{"node_modules", "vendor", "testdata", "third_party"}, name)
}

// recognise returns the projects at the top of a folder.
func recognise(tree fs.FS, dir string) ([]*project, error) {
	sub, err := fs.Sub(tree, dir)
	if err != nil {
		return nil, err
	}
	var found []*project
	for _, detect := range []func(folder) (*project, error){goProject, cargoProject, nodeProject, pythonProject} {
		p, err := detect(folder{sub})
		if err != nil {
			return nil, err
		}
		if p != nil {
			found = append(found, p)
		}
	}
	// Beside a language's own tests, a Makefile usually wraps them.
	if !slices.ContainsFunc(found, (*project).hasTests) {
		if p := nativeProject(folder{sub}); p != nil && (len(found) == 0 || p.hasTests()) {
			found = append(found, p)
		}
	}
	for _, p := range found {
		p.dir = dir
	}
	return found, nil
}

func (p *project) hasTests() bool {
	return slices.ContainsFunc(p.tasks, func(t task) bool { return t.role == "test" })
}

// IsProject reports whether the top of tree holds a project that [For] can check.
func IsProject(tree fs.FS) bool {
	found, err := recognise(tree, ".")
	return len(found) > 0 || err != nil
}

// For writes the manifest for the top of tree, which must hold only the files that a task will see.
func For(tree fs.FS) (*Starter, error) {
	projects, err := recognise(tree, ".")
	if err != nil {
		return nil, err
	}
	entries, err := fs.ReadDir(tree, ".")
	if err != nil {
		return nil, err
	}
	s := new(Starter)
	atTop := slices.Clone(projects)
	for _, entry := range entries {
		if !entry.IsDir() || isSideFolder(entry.Name()) {
			continue
		}
		below, err := recognise(tree, entry.Name())
		if err != nil && len(atTop) == 0 {
			return nil, fmt.Errorf("in %s: %w", entry.Name(), err)
		}
		for _, p := range below {
			if len(atTop) == 0 {
				projects = append(projects, p)
			} else if p.hasTests() && p.kind != "make" && !slices.ContainsFunc(atTop, func(top *project) bool { return top.kind == p.kind }) {
				s.Notes = append(s.Notes, fmt.Sprintf("check leaves out the %s project in %s; run `ciresk ci init` there, or add a task for it", p.kind, p.dir))
			}
		}
	}
	for _, p := range projects {
		if p.dir == "." {
			s.Found = append(s.Found, p.kind)
		} else {
			s.Found = append(s.Found, p.kind+" in "+p.dir)
		}
		s.Notes = append(s.Notes, p.notes...)
	}
	if len(projects) == 0 {
		s.Notes = append(s.Notes, "no tests were recognised, so check fails until you put their command in "+manifest.Path)
	}
	s.Text = render(projects, s.Notes)
	return s, nil
}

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
	for _, role := range []string{"test", "lint", "build"} {
		if len(byRole[role]) > 0 {
			fmt.Fprintf(&out, "  %s:\n    needs: %s\n", role, list(byRole[role]))
		}
	}
	return out.String() + body.String()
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
