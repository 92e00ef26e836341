package targets

import (
	"bytes"
	"errors"
	"fmt"
	"go/build"
	"go/parser"
	"go/token"
	"io"
	"io/fs"
	"path"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/mod/modfile"
)

type goModule struct {
	path string
	// replaced maps module paths to the folders that stand in for them.
	replaced map[string]string
}

func goReaderFor(name string) func(string, []byte) (*folder, error) {
	switch {
	case name == "go.mod":
		return readGoMod
	case strings.HasSuffix(name, ".go") && name[0] != '_' && name[0] != '.':
		return readGoFile
	}
	return nil
}

func readGoMod(name string, data []byte) (*folder, error) {
	file, err := modfile.Parse(name, data, nil)
	if err != nil {
		return nil, err
	}
	// An empty go.mod only keeps its folder out of the module above.
	module := &goModule{replaced: map[string]string{}}
	if file.Module != nil {
		module.path = file.Module.Mod.Path
	}
	for _, r := range file.Replace {
		if r.New.Version == "" {
			module.replaced[r.Old.Path] = r.New.Path
		}
	}
	return &folder{module: module}, nil
}

func readGoFile(name string, data []byte) (*folder, error) {
	file, err := parser.ParseFile(token.NewFileSet(), name, data, parser.ImportsOnly|parser.SkipObjectResolution)
	if err != nil {
		return nil, err
	}
	f := &folder{hasGo: true}
	u := &f.code
	if strings.HasSuffix(name, "_test.go") {
		u = &f.tests
	}
	if u.marks = isGoFile; bytes.Contains(data, []byte("testdata")) {
		u.marks |= namesTestdata
	}
	for _, spec := range file.Imports {
		imported, err := strconv.Unquote(spec.Path.Value)
		if err != nil {
			return nil, err
		}
		u.imports = append(u.imports, imported)
	}
	if slices.Contains(u.imports, "embed") {
		u.embeds = embedPatterns(data)
	}
	// Elsewhere such paths are the running program's, not the repository's.
	if u == &f.tests || slices.Contains(u.imports, "testing") || slices.Contains(u.imports, "C") {
		u.paths = append(upwardPaths(data), downwardPaths(data)...)
	}
	if seesAnyPackage(u.imports, u == &f.tests, data) {
		u.imports = append(u.imports, anyPackage)
	}
	constrained := bytes.Contains(data[:file.Package-1], []byte("go:build")) || bytes.Contains(data[:file.Package-1], []byte("+build"))
	f.portable = !constrained && !slices.Contains(u.imports, "C") && suitsAnyPlatform(name)
	f.builds = f.portable && u == &f.code
	return f, nil
}

// anyPackage stands among the imports of a file that may use any package of the tree.
const anyPackage = "*"

// seesAnyPackage reports whether a file can use packages that it does not
// import: it runs the go command, or in a test runs any program or reads source.
func seesAnyPackage(imports []string, isTest bool, source []byte) bool {
	runs := slices.Contains(imports, "os/exec")
	if !isTest && !slices.Contains(imports, "testing") {
		return runs && bytes.Contains(source, []byte(`"go"`))
	}
	return runs || slices.ContainsFunc(imports, func(name string) bool {
		return name == "go/parser" || name == "go/build" || name == "golang.org/x/tools/go/packages"
	})
}

// suitsAnyPlatform lets go/build judge a name such as a_linux.go, for a platform that does not exist.
func suitsAnyPlatform(name string) bool {
	nowhere := build.Context{GOOS: "none", GOARCH: "none", OpenFile: func(string) (io.ReadCloser, error) {
		return io.NopCloser(strings.NewReader("package p")), nil
	}}
	if !strings.Contains(strings.TrimSuffix(name, "_test.go"), "_") {
		return true
	}
	suits, err := nowhere.MatchFile("", name)
	return suits && err == nil
}

func embedPatterns(source []byte) []string {
	var patterns []string
	for line := range bytes.Lines(source) {
		list, ok := bytes.CutPrefix(bytes.TrimSpace(line), []byte("//go:embed"))
		if !ok {
			continue
		}
		for rest := strings.TrimSpace(string(list)); rest != ""; rest = strings.TrimSpace(rest) {
			word := strings.Fields(rest)[0]
			pattern := word
			if quoted, err := strconv.QuotedPrefix(rest); err == nil {
				word = quoted
				pattern, _ = strconv.Unquote(quoted) // QuotedPrefix has checked it.
			}
			patterns, rest = append(patterns, strings.TrimPrefix(pattern, "all:")), rest[len(word):]
		}
	}
	return patterns
}

func embeds(patterns []string, file string) bool {
	for _, pattern := range patterns {
		for name := range upwards(file) {
			if matched, _ := path.Match(pattern, name); matched && name != "." {
				return true
			}
		}
	}
	return false
}

// goTree is a tree's packages and modules, by folder.
type goTree struct {
	packages map[string]*folder
	modules  map[string]*goModule
}

func (t *goTree) moduleOf(dir string) string {
	for above := range upwards(dir) {
		if t.modules[above] != nil {
			return above
		}
	}
	return ""
}

// discoverGo names each package by its folder, as in "./api". Only packages
// that the go command accepts in dir are targets, but all link the others.
func discoverGo(s *scanner, root *folder, dir string) (*graph, error) {
	g := newGraph()
	t := &goTree{packages: map[string]*folder{}, modules: map[string]*goModule{}}
	broken := map[string]*folder{}
	root.walk(".", func(at string, f *folder) {
		if f.module != nil {
			t.modules[at] = f.module
		}
		if f.broken != "" {
			broken[at] = f
		}
		if f.hasGo {
			t.packages[at] = f
			g.add(at)
		}
	})
	main, err := mainModules(s, t, dir)
	if err != nil {
		return nil, err
	}
	isMain := func(module string) bool { return len(main) == 0 || main[module] }
	for _, at := range sortedKeys(broken) {
		if isMain(t.moduleOf(at)) {
			return nil, brokenError(at, broken[at])
		}
	}

	// A module answers to its own path, and to any that is replaced by its folder.
	pathsOf, known := map[string][]string{}, map[string]bool{}
	for at, module := range t.modules {
		pathsOf[at] = append(pathsOf[at], module.path)
		known[module.path] = true
		for old, folder := range module.replaced {
			folder = path.Join(at, folder)
			pathsOf[folder] = append(pathsOf[folder], old)
		}
	}
	byImport := make(map[string][]*node, len(g.nodes))
	for _, n := range g.nodes {
		module := t.moduleOf(n.dir)
		if module == "" {
			continue
		}
		inModule, _ := within(module, n.dir)
		n.alias = path.Join(t.modules[module].path, inModule)
		for _, modulePath := range pathsOf[module] {
			importPath := path.Join(modulePath, inModule)
			byImport[importPath] = append(byImport[importPath], n)
		}
		if rel, below := within(dir, n.dir); below && isMain(module) {
			if n.name = "./" + rel; rel == "." {
				n.name = "."
			}
			// The go command refuses to be given a package with no file for it to build, but skips it in a pattern.
			if n.optional = !t.packages[n.dir].portable; !t.packages[n.dir].builds {
				n.name += "/..."
			}
		}
	}
	for _, n := range g.nodes {
		f := t.packages[n.dir]
		linkGo(g, n, f.code, false, byImport, known)
		linkGo(g, n, f.tests, true, byImport, known)
		if f.broken != "" {
			g.reads(n, ".", false)
		}
	}
	linkScripts(g, t)
	g.owners = func(file string) []edge { return goOwners(g, t, file) }
	return g, nil
}

func linkGo(g *graph, n *node, u uses, testOnly bool, byImport map[string][]*node, modules map[string]bool) {
	for _, imported := range u.imports {
		if imported == anyPackage {
			g.reads(n, ".", testOnly)
		}
		for _, dep := range byImport[imported] {
			n.dependOn(dep, testOnly)
		}
		if len(byImport[imported]) > 0 {
			continue
		}
		// A package of ours that was not seen is generated or hidden, and may import anything.
		for module := range upwards(imported) {
			if modules[module] {
				g.reads(n, ".", testOnly)
				break
			}
		}
	}
	for _, name := range u.paths {
		g.reads(n, path.Join(n.dir, name), testOnly)
	}
}

// linkScripts is for tests that name a path and use code that runs programs:
// the path may be a script, which can build any package.
func linkScripts(g *graph, t *goTree) {
	var queue []edge
	for _, n := range g.nodes {
		if slices.Contains(t.packages[n.dir].code.imports, "os/exec") {
			queue = append(queue, edge{node: n})
		}
	}
	for seen := map[edge]bool{}; len(queue) > 0; queue = queue[1:] {
		e := queue[0]
		if seen[e] {
			continue
		}
		if seen[e] = true; len(t.packages[e.dir].tests.paths) > 0 {
			g.reads(e.node, ".", true)
		}
		if !e.testOnly {
			queue = append(queue, e.dependents...)
		}
	}
}

// mainModules returns the folders of the modules that the go command works on in dir.
func mainModules(s *scanner, t *goTree, dir string) (map[string]bool, error) {
	for above := range upwards(dir) {
		name := path.Join(above, "go.work")
		data, err := s.read(name)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err != nil {
			return nil, fmt.Errorf("the tree cannot be read: %w", err)
		}
		work, err := modfile.ParseWork(name, data, nil)
		if err != nil {
			return nil, fmt.Errorf("%s cannot be parsed", name)
		}
		main := map[string]bool{}
		for _, use := range work.Use {
			main[path.Join(above, use.Path)] = true
		}
		return main, nil
	}
	if module := t.moduleOf(dir); module != "" {
		return map[string]bool{module: true}, nil
	}
	return nil, nil
}

// goOwners gives a package its Go files, what it embeds, and its testdata. Any
// other file, such as a linter's settings or a C header, may matter to all.
func goOwners(g *graph, t *goTree, file string) []edge {
	var owners []edge
	dir := path.Dir(file)
	if before, _, isData := strings.Cut("/"+file, "/testdata/"); isData {
		if n := g.byDir[path.Join(".", before)]; n != nil {
			f := t.packages[n.dir]
			// Other packages find such data by a path that they compute.
			if t.modules[n.dir] != nil || !f.tests.has(isGoFile) {
				return nil
			}
			// A package that helps tests may hand its data to the tests of others.
			owners = append(owners, edge{n, !slices.Contains(f.code.imports, "testing") && !f.code.has(namesTestdata)})
		}
	} else if goReaderFor(path.Base(file)) != nil {
		n := g.byDir[dir]
		if n == nil {
			return nil
		}
		owners = append(owners, edge{n, strings.HasSuffix(file, "_test.go")})
	}
	for above := range upwards(dir) {
		if f := t.packages[above]; f != nil {
			rel, _ := within(above, file)
			if inCode := embeds(f.code.embeds, rel); inCode || embeds(f.tests.embeds, rel) {
				owners = append(owners, edge{g.byDir[above], !inCode})
			}
		}
	}
	return owners
}
