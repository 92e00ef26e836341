// Package starter writes a first manifest for a repository.
//
// The manifest always has a task named check. That task runs only what a
// healthy repository passes, so linters, whose findings change with their
// versions, are left for the user to add. It never passes without checking anything: where nothing to
// run is found, it fails and says what to edit.
package starter

import (
	"fmt"
	"io/fs"
	"slices"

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
	// pin is the toolchains value that the project asks for elsewhere.
	pin   string
	tasks []task
	notes []string
}

type task struct {
	// role is test, typecheck, lint or build. Variant tells apart tasks of one role.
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
