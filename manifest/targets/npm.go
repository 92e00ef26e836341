package targets

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"regexp"
	"slices"
	"strings"
	"sync"

	"gopkg.in/yaml.v3"

	"github.com/ciresk/ciresk/manifest"
)

// A packageFile is the part of package.json that links packages.
type packageFile struct {
	Name string
	// Workspaces is a list of globs, or for yarn an object that holds one.
	Workspaces json.RawMessage
	Scripts    json.RawMessage

	Dependencies, DevDependencies, PeerDependencies, OptionalDependencies map[string]string
}

// dependencies includes those for development, which bundlers build into a package.
func (p *packageFile) dependencies() []string {
	var names []string
	for _, table := range []map[string]string{p.Dependencies, p.DevDependencies, p.PeerDependencies, p.OptionalDependencies} {
		for name, version := range table {
			names = append(names, name)
			// "workspace:real@*" and "npm:real@1" install a package under another name.
			if _, alias, ok := strings.Cut(version, ":"); ok && strings.LastIndex(alias, "@") > 0 {
				names = append(names, alias[:strings.LastIndex(alias, "@")])
			}
		}
	}
	return names
}

func npmReaderFor(name string) func(string, []byte) (*folder, error) {
	switch path.Ext(name) {
	case ".js", ".jsx", ".mjs", ".cjs", ".ts", ".tsx", ".mts", ".cts", ".vue", ".svelte", ".astro", ".css", ".scss":
		return readScript
	case ".json":
		if name == "package.json" {
			return func(_ string, data []byte) (*folder, error) {
				f := &folder{pkg: new(packageFile), code: uses{paths: upwardPaths(data)}}
				err := json.Unmarshal(data, f.pkg)
				// In a command, any word may be a path.
				f.code.paths = append(f.code.paths, upwardPaths(bytes.ReplaceAll(f.pkg.Scripts, []byte(" "), []byte(`" "`)))...)
				return f, err
			}
		}
		if strings.Contains(name, "config") || strings.HasSuffix(name, "rc.json") {
			return readScript
		}
	}
	return nil
}

// readScript finds imports, since a workspace lets a package import another without declaring it.
func readScript(name string, data []byte) (*folder, error) {
	f := &folder{code: uses{paths: upwardPaths(data)}}
	for _, keyword := range []string{"from", "import", "require", "extends", "mock", "resolve"} {
		for rest, found := data, true; found; {
			_, rest, found = bytes.Cut(rest, []byte(keyword))
			text := bytes.TrimPrefix(rest[:min(len(rest), maxLiteralSize)], []byte(`":`))
			text = bytes.TrimLeft(text, " \t\r\n(:[")
			if len(text) < 2 || !strings.ContainsRune(quotes, rune(text[0])) || text[1] == '.' {
				continue
			}
			if specifier, _, closed := bytes.Cut(text[1:], text[:1]); closed {
				f.code.imports = append(f.code.imports, packageOf(string(specifier)))
			}
		}
	}
	if strings.Contains(name, "config") {
		f.code.aliases = aliasesIn(data)
	}
	f.code.compact()
	return f, nil
}

// aliasesIn finds the quoted keys after tsconfig's "paths" or a bundler's "alias". Too many cost only time.
func aliasesIn(config []byte) []string {
	var aliases []string
	for _, setting := range []string{`"paths"`, "alias"} {
		_, rest, _ := bytes.Cut(config, []byte(setting))
		for before := range bytes.SplitSeq(rest, []byte(":")) {
			end := len(before) - 1
			if end < 1 || !strings.ContainsRune(quotes, rune(before[end])) {
				continue
			}
			key := before[bytes.LastIndexByte(before[:end], before[end])+1 : end]
			start, _, _ := strings.Cut(string(key), "*")
			aliases = append(aliases, strings.TrimSuffix(packageOf(start), "/"))
		}
	}
	return aliases
}

// packageOf returns "@scope/name" for "@scope/name/lib/a.js".
func packageOf(specifier string) string {
	name, rest, _ := strings.Cut(specifier, "/")
	if strings.HasPrefix(name, "@") {
		rest, _, _ = strings.Cut(rest, "/")
		return name + "/" + rest
	}
	return name
}

// workspaceGlobs returns the globs of the workspace whose root is dir, if it is one.
func workspaceGlobs(s *scanner, dir string, f *folder) ([]string, error) {
	var listed struct{ Packages []string }
	name := path.Join(dir, "pnpm-workspace.yaml")
	data, err := s.read(name)
	switch {
	case err == nil:
		if yaml.Unmarshal(data, &listed) != nil {
			return nil, fmt.Errorf("%s cannot be parsed", name)
		}
	case !errors.Is(err, fs.ErrNotExist):
		return nil, fmt.Errorf("the tree cannot be read: %w", err)
	case f != nil && f.pkg != nil && len(f.pkg.Workspaces) > 0:
		if json.Unmarshal(f.pkg.Workspaces, &listed.Packages) != nil && json.Unmarshal(f.pkg.Workspaces, &listed) != nil {
			return nil, fmt.Errorf("the workspaces of %s cannot be parsed", path.Join(dir, "package.json"))
		}
	}
	return listed.Packages, nil
}

// discoverNPM names packages as their package.json does. The workspace's root
// is no target, since its files configure all the others.
func discoverNPM(s *scanner, root *folder, dir string) (*graph, error) {
	folders := map[string]*folder{}
	root.walk(".", func(at string, f *folder) { folders[at] = f })
	var top string
	var globs []string
	for top = range upwards(dir) {
		if f := folders[top]; f != nil && f.broken != "" {
			return nil, brokenError(top, f)
		}
		var err error
		if globs, err = workspaceGlobs(s, top, folders[top]); err != nil {
			return nil, err
		} else if len(globs) > 0 {
			break
		}
	}
	var included, excluded []string
	for _, glob := range globs {
		if rest, negated := strings.CutPrefix(glob, "!"); negated {
			excluded = append(excluded, rest)
		} else {
			included = append(included, glob)
		}
	}

	g := newGraph()
	byName := map[string][]*node{}
	for _, at := range sortedKeys(folders) {
		f := folders[at]
		if rel, below := within(top, at); !below || at == top || !matchesAny(included, rel) || matchesAny(excluded, rel) {
			continue
		}
		if f.broken != "" {
			return nil, brokenError(at, f)
		}
		if f.pkg == nil {
			continue
		}
		n := g.add(at)
		if manifest.ValidTargetName(f.pkg.Name) && len(byName[f.pkg.Name]) == 0 {
			n.name = f.pkg.Name
		} else {
			n.global = "the package in " + at + " is affected, and has no name of its own"
		}
		byName[f.pkg.Name] = append(byName[f.pkg.Name], n)
	}
	var aliases []string
	for at, f := range folders {
		if g.enclosing(at) == nil {
			aliases = append(aliases, f.code.aliases...)
		}
	}
	for at, f := range folders {
		n := g.enclosing(at)
		if n == nil {
			continue
		}
		names := f.code.imports
		if f.pkg != nil {
			names = slices.Concat(names, f.pkg.dependencies())
		}
		for _, name := range names {
			for _, dep := range byName[name] {
				n.dependOn(dep, false)
			}
			// An alias set outside the package may lead into any other.
			if len(byName[name]) == 0 && slices.ContainsFunc(aliases, func(alias string) bool { return strings.HasPrefix(name, alias) }) {
				g.reads(n, ".", false)
			}
		}
	}
	linkFolders(g, root)
	linkSharedScripts(g, s, byName)
	if f := folders[top]; f != nil && f.pkg != nil {
		for _, name := range f.pkg.dependencies() {
			for _, n := range byName[name] {
				n.global = name + " is affected, and the workspace's root depends on it"
			}
		}
	}
	g.owners = func(file string) []edge {
		if n := g.enclosing(file); n != nil {
			return []edge{{node: n}}
		}
		return nil
	}
	return g, nil
}

var relativeImport = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`(?:from|import|require)[\s(]*["']\.\.?/`)
})

// linkSharedScripts is for packages that load a script from outside any
// package, which in turn may load one of them.
func linkSharedScripts(g *graph, s *scanner, byName map[string][]*node) {
	for _, name := range sortedKeys(g.readers) {
		if ext := path.Ext(name); strings.HasSuffix(name, "/") || ext == ".json" || g.enclosing(name) != nil {
			continue
		}
		// TypeScript imports its own files as .js.
		files := []string{name, strings.TrimSuffix(name, ".js") + ".ts"}
		for _, end := range []string{".js", ".mjs", ".cjs", ".jsx", ".tsx", "/index.js", "/index.ts"} {
			files = append(files, path.Clean(name+end))
		}
		leadsOn := func(file string) bool {
			if npmReaderFor(file) == nil {
				return false
			}
			data, _ := s.read(file) // What is absent is not loaded.
			f, _ := readScript("", data)
			return relativeImport().Match(data) || slices.ContainsFunc(f.code.imports, func(name string) bool { return byName[name] != nil })
		}
		if slices.ContainsFunc(files, leadsOn) {
			for _, reader := range g.readers[name] {
				g.reads(reader.node, ".", false)
			}
		}
	}
}

// WorkspacePackages returns the folders of the npm, pnpm, yarn or bun
// workspace at the root of tree, or nothing if there is none.
func WorkspacePackages(tree fs.FS) ([]string, error) {
	s := &scanner{tree: tree, ecosystem: manifest.NPM}
	root, err := s.root()
	if err != nil {
		return nil, err
	}
	g, err := discoverNPM(s, root, ".")
	if err != nil {
		return nil, err
	}
	return sortedKeys(g.byDir), nil
}
