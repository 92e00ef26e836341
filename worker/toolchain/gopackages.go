package toolchain

import (
	"bytes"
	"go/parser"
	"go/token"
	"io/fs"
	"iter"
	"path"
	"slices"
	"strings"

	"golang.org/x/mod/modfile"
)

// goPackages are a tree's module paths, and the imports of its packages, by folder.
type goPackages struct {
	Modules     map[string]string
	Code, Tests map[string][]string
}

// read brings up to date the folders that hold the named files.
func (p *goPackages) read(tree fs.FS, names iter.Seq[string]) {
	if p.Modules == nil || p.Code == nil || p.Tests == nil {
		*p = goPackages{Modules: map[string]string{}, Code: map[string][]string{}, Tests: map[string][]string{}}
	}
	done := map[string]bool{}
	for name := range names {
		if dir := path.Dir(name); describesPackage(path.Base(name)) && !done[dir] && !strings.Contains("/"+name, "/vendor/") {
			done[dir] = true
			p.readFolder(tree, dir)
		}
	}
}

func describesPackage(name string) bool {
	return name == "go.mod" || path.Ext(name) == ".go" || path.Ext(name) == ".s"
}

// readFolder passes over what it cannot read, as that is in no test's binary.
func (p *goPackages) readFolder(tree fs.FS, dir string) {
	delete(p.Modules, dir)
	delete(p.Code, dir)
	delete(p.Tests, dir)
	entries, _ := fs.ReadDir(tree, dir)
	for _, e := range entries {
		if !describesPackage(e.Name()) {
			continue
		}
		switch source, _ := readEnd(tree, path.Join(dir, e.Name()), maxSourceBytes); {
		case e.Name() == "go.mod":
			p.Modules[dir] = modfile.ModulePath(source)
		case path.Ext(e.Name()) == ".s":
			p.Code[dir] = with(p.Code[dir], includesFiles)
		case strings.HasSuffix(e.Name(), "_test.go"):
			p.Tests[dir] = withImports(p.Tests[dir], source)
			if bytes.Contains(source, []byte(`.go")`)) { // It may read source as a parser would.
				p.Tests[dir] = with(p.Tests[dir], "go/parser")
			}
		default:
			p.Code[dir] = withImports(p.Code[dir], source)
		}
	}
}

// withImports adds to a sorted list.
func withImports(imports []string, source []byte) []string {
	file, _ := parser.ParseFile(token.NewFileSet(), "", source, parser.ImportsOnly|parser.SkipObjectResolution)
	if file == nil {
		return imports
	}
	for _, spec := range file.Imports {
		imports = with(imports, strings.Trim(spec.Path.Value, "\"`"))
	}
	return imports
}

func with(sorted []string, name string) []string {
	if i, found := slices.BinarySearch(sorted, name); !found {
		return slices.Insert(sorted, i, name)
	}
	return sorted
}

// includesFiles is among the imports of a package with cgo or assembly.
const includesFiles = "C"

// mayIncludeUnseen reports whether a package may be built from a file outside
// its own folder, which is all that go looks at. A name that has gone may have
// been a folder of headers.
func (p *goPackages) mayIncludeUnseen(tree fs.FS, name string) bool {
	isHeader := slices.Contains([]string{".h", ".hh", ".hpp", ".hxx", ".inc", ".inl", ".def", ".a", ".so"}, path.Ext(name))
	gone := false
	if path.Ext(name) != ".go" {
		_, err := fs.Stat(tree, name)
		gone = err != nil
	}
	isHeader = isHeader || gone
	if !isHeader && !slices.Contains([]string{".c", ".cc", ".cpp", ".cxx", ".m", ".s", ".S"}, path.Ext(name)) {
		return false
	}
	if !isHeader && slices.Contains(p.Code[path.Dir(name)], includesFiles) {
		return false
	}
	for dir, imports := range p.Code {
		if (gone || dir != path.Dir(name)) && slices.Contains(imports, includesFiles) {
			return true
		}
	}
	return false
}

// importPath returns "" for a folder outside any module.
func (p *goPackages) importPath(dir string) string {
	if module, ok := p.Modules[dir]; ok || dir == "." {
		return module
	}
	if above := p.importPath(path.Dir(dir)); above != "" {
		return above + "/" + path.Base(dir)
	}
	return ""
}

// starters returns the sorted folders whose tests can start a program, by their
// own imports or through the tree's packages, and the import paths of the other tests.
func (p *goPackages) starters() (starters []string, others map[string]bool) {
	importers := map[string][]string{}
	for dir, imports := range p.Code {
		importPath := p.importPath(dir)
		for _, imported := range imports {
			importers[imported] = append(importers[imported], importPath)
		}
	}
	starts := map[string]bool{}
	// What parses source may do so before go keeps its record, or in another module.
	for queue := []string{"os/exec", "golang.org/x/sys/execabs", "golang.org/x/tools/go/packages", "go/parser", "go/build"}; len(queue) > 0; queue = queue[1:] {
		if !starts[queue[0]] {
			starts[queue[0]] = true
			queue = append(queue, importers[queue[0]]...)
		}
	}
	others = map[string]bool{}
	for dir, imports := range p.Tests {
		importPath := p.importPath(dir)
		if importPath == "" || starts[importPath] || slices.ContainsFunc(imports, func(imported string) bool { return starts[imported] }) {
			starters = append(starters, dir)
		} else {
			others[importPath] = true
		}
	}
	for _, dir := range starters { // Two modules may have one path.
		delete(others, p.importPath(dir))
	}
	slices.Sort(starters)
	return starters, others
}
