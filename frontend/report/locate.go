package report

import (
	"encoding/json"
	"io"
	"io/fs"
	"net/url"
	"path"
	"strings"

	"golang.org/x/mod/modfile"
)

// Paths say where a task ran, to turn the paths it printed into paths of the repository.
type Paths struct {
	// Root is the absolute path that the tree had where the task ran.
	Root string
	// Dir is the task's folder, relative to the root.
	Dir string
	// Tree is the repository. Without it nothing is located.
	Tree fs.FS
}

// A location is a file of the tree, with a line unless that is 0.
type location struct {
	file string
	line int
}

const (
	maxIndexedEntries = 500000
	maxRemembered     = 20000
	maxNamesakes      = 2000
	maxSourceBytes    = 1 << 20
)

// A locator answers questions about the tree, and remembers a bounded number of answers.
type locator struct {
	tree fs.FS
	// root ends in a slash.
	root, dir string

	isFileMemo map[string]bool
	searched   map[[2]string]string
	// byName lists the tree's files by base name. Only a failure that cannot
	// be placed otherwise pays for it.
	byName map[string][]string
	// modules maps Go module paths to folders: those above dir, then all.
	modules    map[string]string
	allModules bool
	sourceName string
	source     []string
}

func newLocator(p Paths) *locator {
	return &locator{tree: p.Tree, root: strings.TrimSuffix(p.Root, "/") + "/", dir: path.Clean(p.Dir)}
}

func (l *locator) isFile(name string) bool {
	if l.tree == nil || !fs.ValidPath(name) {
		return false
	}
	is, known := l.isFileMemo[name]
	if !known {
		info, err := fs.Stat(l.tree, name)
		is = err == nil && !info.IsDir()
		if l.isFileMemo == nil || len(l.isFileMemo) >= maxRemembered {
			l.isFileMemo = map[string]bool{}
		}
		l.isFileMemo[strings.Clone(name)] = is
	}
	return is
}

// read returns the start of a file, or nothing: evidence is the best that can be had.
func (l *locator) read(name string) []byte {
	if !l.isFile(name) {
		return nil
	}
	f, err := l.tree.Open(name)
	if err != nil {
		return nil
	}
	defer f.Close()
	data, _ := io.ReadAll(io.LimitReader(f, maxSourceBytes))
	return data
}

func (l *locator) sourceLine(at location) string {
	if l.sourceName != at.file {
		l.sourceName, l.source = at.file, strings.Split(string(l.read(at.file)), "\n")
	}
	if at.line < 1 || at.line > len(l.source) {
		return ""
	}
	return l.source[at.line-1]
}

func (l *locator) named(base string) []string {
	if l.byName == nil && l.tree != nil {
		l.byName = map[string][]string{}
		entries := 0
		_ = fs.WalkDir(l.tree, ".", func(name string, d fs.DirEntry, err error) error {
			if entries++; err != nil || entries > maxIndexedEntries {
				// Part of a tree cannot show that a name is unique.
				clear(l.byName)
				return fs.SkipAll
			}
			if !d.IsDir() {
				l.byName[d.Name()] = append(l.byName[d.Name()], name)
			} else if d.Name() == "node_modules" || d.Name() == ".git" {
				return fs.SkipDir
			}
			return nil
		})
	}
	return l.byName[base]
}

// search returns the only file whose path ends in name, within the npm package
// of that name if one is given.
func (l *locator) search(name, npmPackage string) string {
	for strings.HasPrefix(name, "../") {
		name = name[len("../"):]
	}
	key := [2]string{name, npmPackage}
	found, known := l.searched[key]
	namesakes := l.named(path.Base(name))
	if known || len(namesakes) > maxNamesakes || len(l.searched) >= maxRemembered {
		return found
	}
	for _, file := range namesakes {
		dir, ok := strings.CutSuffix("/"+file, "/"+name)
		if !ok || npmPackage != "" && l.packageName(path.Join(".", dir)) != npmPackage {
			continue
		}
		if found != "" {
			found = ""
			break
		}
		found = file
	}
	if l.searched == nil {
		l.searched = map[[2]string]string{}
	}
	key[0] = strings.Clone(name)
	l.searched[key] = found
	return found
}

func (l *locator) packageName(dir string) string {
	var pkg struct{ Name string }
	_ = json.Unmarshal(l.read(path.Join(dir, "package.json")), &pkg) // An unreadable one has no name.
	return pkg.Name
}

// goFile returns the file that an import path followed by a file's name stands for, or "".
func (l *locator) goFile(name string) string {
	addModule := func(goMod string) {
		if module := modfile.ModulePath(l.read(goMod)); module != "" && l.modules[module] == "" {
			l.modules[module] = path.Dir(goMod)
		}
	}
	if l.modules == nil {
		l.modules = map[string]string{}
		for dir := range ancestors(l.dir) {
			addModule(path.Join(dir, "go.mod"))
		}
	}
	for module := range ancestors(name) {
		if dir, ok := l.modules[module]; ok && len(module) < len(name) {
			if file := path.Join(dir, name[len(module):]); l.isFile(file) {
				return file
			}
		}
	}
	if l.allModules {
		return ""
	}
	l.allModules = true
	for _, goMod := range l.named("go.mod") {
		addModule(goMod)
	}
	return l.goFile(name)
}

// ancestors yields name and each folder above it.
func ancestors(name string) func(yield func(string) bool) {
	return func(yield func(string) bool) {
		for yield(name) && name != path.Dir(name) {
			name = path.Dir(name)
		}
	}
}

// A place is where a tool ran, as far as its output tells.
type place struct {
	*locator
	// cwd is relative to the root. It is empty until the output names a folder.
	cwd string
	// npmPackage is the package whose script runs, when npm gives only its name.
	npmPackage string
}

// enter notes an absolute folder that a tool says it runs in.
func (p *place) enter(dir string) {
	if rel, ok := strings.CutPrefix(path.Clean(dir)+"/", p.root); ok && len(rel) < blockLineBytes {
		p.cwd, p.npmPackage = strings.Clone(path.Clean(rel)), ""
	}
}

// nearby resolves a printed path without searching the tree.
func (p *place) nearby(printed string) string {
	if len(printed) > blockLineBytes || strings.Contains(printed, "node_modules/") {
		return ""
	}
	if path.IsAbs(printed) {
		rel, ok := strings.CutPrefix(path.Clean(printed), p.root)
		if !ok {
			return ""
		}
		if p.isFile(rel) {
			return strings.Clone(rel)
		}
		// Node prints modules as URLs.
		if rel, err := url.PathUnescape(rel); err == nil && p.isFile(rel) {
			return strings.Clone(rel)
		}
		return ""
	}
	for _, start := range []string{p.cwd, p.dir} {
		if start == "" {
			continue
		}
		// cargo prints paths from its workspace's root, which may lie above.
		for dir := range ancestors(start) {
			if file := path.Join(dir, printed); p.isFile(file) {
				return file
			}
		}
	}
	return ""
}

// find resolves a printed path. If the tool ran in a folder that it did not
// name, the path counts when just one file of the tree ends in it.
func (p *place) find(printed string) string {
	searchable := hasExtension(printed) && !path.IsAbs(printed) && len(printed) <= blockLineBytes &&
		!strings.Contains(printed, "node_modules/")
	if searchable && p.npmPackage != "" {
		if file := p.search(path.Clean(printed), p.npmPackage); file != "" {
			return file
		}
	}
	if file := p.nearby(printed); file != "" || !searchable {
		return file
	}
	return p.search(path.Clean(printed), "")
}

func (p *place) locate(ref reference) (location, bool) {
	if file := p.find(ref.path); file != "" {
		return location{file, ref.line}, true
	}
	return location{}, false
}

// suiteFile names a test file by its path in the repository if it can, else as printed.
func (p *place) suiteFile(printed string, failed bool) (suite string, inTree bool) {
	file := p.nearby(printed)
	if failed {
		file = p.find(printed)
	}
	if file == "" {
		return printed, false
	}
	return file, true
}
