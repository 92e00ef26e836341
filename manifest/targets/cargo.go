package targets

import (
	"bytes"
	"errors"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"
	"github.com/pelletier/go-toml/v2"

	"github.com/ciresk/ciresk/manifest"
)

// A cargoFile is the part of Cargo.toml that links crates.
type cargoFile struct {
	Package *struct {
		Name string
		// Build is a path or a boolean.
		Build any
	}
	Workspace *struct {
		Members, Exclude []string
		Dependencies     cargoTable
	}
	cargoDependencies
	Target  map[string]cargoDependencies
	Patch   map[string]cargoTable
	Replace cargoTable

	Lib                       cargoSource
	Bin, Test, Bench, Example []cargoSource
}

type cargoDependencies struct {
	Dependencies cargoTable
	Build        cargoTable `toml:"build-dependencies"`
	Dev          cargoTable `toml:"dev-dependencies"`
	OldBuild     cargoTable `toml:"build_dependencies"`
	OldDev       cargoTable `toml:"dev_dependencies"`
}

// A cargoTable gives each dependency a version, or a table of its own.
type cargoTable map[string]any

type cargoSource struct{ Name, Path string }

// source returns a dependency's folder, or that it is the workspace's to say.
func (t cargoTable) source(name string) (dir string, inherited bool) {
	detail, _ := t[name].(map[string]any)
	dir, _ = detail["path"].(string)
	inherited, _ = detail["workspace"].(bool)
	return dir, inherited
}

var runningSigns = []string{"cargo_bin", "escargot", "current_exe", `"CARGO")`, "target/debug"}

// quotedNames finds what may name a program, as in "tool" or "target/debug/tool".
func quotedNames(source []byte) (names []string) {
	for text := range bytes.SplitSeq(source, []byte(`"`)) {
		if name := text[bytes.LastIndexByte(text, '/')+1:]; len(name) < 100 && !bytes.ContainsAny(name, " \n(),") {
			names = append(names, string(name))
		}
	}
	return names
}

func cargoReaderFor(name string) func(string, []byte) (*folder, error) {
	switch {
	case name == "Cargo.toml":
		return func(_ string, data []byte) (*folder, error) {
			f := &folder{crate: new(cargoFile)}
			return f, toml.Unmarshal(data, f.crate)
		}
	case strings.HasSuffix(name, ".rs"):
		return func(_ string, data []byte) (*folder, error) {
			paths := upwardPaths(data)
			f := &folder{code: uses{paths: paths, rootPaths: paths}}
			if slices.ContainsFunc(runningSigns, func(sign string) bool { return bytes.Contains(data, []byte(sign)) }) {
				f.code.marks, f.code.imports = runsBuiltPrograms, quotedNames(data)
			}
			return f, nil
		}
	}
	return nil
}

func sortedKeys[V any](m map[string]V) []string { return slices.Sorted(maps.Keys(m)) }

// cargoTree is every folder that leads to a Cargo.toml.
type cargoTree map[string]*folder

// workspaceOf returns the folder of the nearest workspace at or above dir, or "".
func (t cargoTree) workspaceOf(dir string) string {
	for above := range upwards(dir) {
		if f := t[above]; f != nil && f.crate != nil && f.crate.Workspace != nil {
			return above
		}
	}
	return ""
}

// dependencies calls visit with the folder of each crate that the one in dir uses by path.
func (t cargoTree) dependencies(dir string, visit func(dir string, testOnly bool)) {
	crate, workspace := t[dir].crate, t.workspaceOf(dir)
	for _, d := range append(slices.Collect(maps.Values(crate.Target)), crate.cargoDependencies) {
		for i, table := range []cargoTable{d.Dev, d.OldDev, d.Dependencies, d.Build, d.OldBuild} {
			for name := range table {
				from := dir
				rel, inherited := table.source(name)
				if inherited && workspace != "" {
					from = workspace
					rel, _ = t[workspace].crate.Workspace.Dependencies.source(name)
				}
				if rel != "" {
					visit(path.Join(from, rel), i < 2)
				}
			}
		}
	}
}

func discoverCargo(s *scanner, root *folder, dir string) (*graph, error) {
	t := cargoTree{}
	root.walk(".", func(at string, f *folder) { t[at] = f })
	for above := range upwards(dir) {
		if f := t[above]; f != nil && f.broken != "" {
			return nil, brokenError(above, f)
		}
	}
	top, queue := t.workspaceOf(dir), []string{dir}
	var excluded []string
	if top != "" {
		workspace := t[top].crate.Workspace
		queue, excluded = []string{top}, workspace.Exclude
		for _, at := range sortedKeys(t) {
			if rel, below := within(top, at); below && matchesAny(workspace.Members, rel) {
				queue = append(queue, at)
			}
		}
	} else if top = dir; t[dir] == nil || t[dir].crate == nil {
		return nil, errors.New("no Cargo.toml was found")
	}

	g := newGraph()
	for ; len(queue) > 0; queue = queue[1:] {
		at := queue[0]
		f := t[at]
		if f != nil && f.broken != "" {
			return nil, brokenError(at, f)
		}
		if g.byDir[at] != nil || f == nil || f.crate == nil || f.crate.Package == nil {
			continue
		}
		n := g.add(at)
		// What a member uses by path is a member too, if it lies in the workspace.
		rel, below := within(top, at)
		isExcluded := slices.ContainsFunc(excluded, func(dir string) bool { _, in := within(path.Clean(dir), rel); return in })
		if below && !isExcluded && (at == top || t.workspaceOf(at) == top) && manifest.ValidTargetName(f.crate.Package.Name) {
			n.name = f.crate.Package.Name
		}
		t.dependencies(at, func(dep string, _ bool) { queue = append(queue, dep) })
	}
	for _, n := range g.nodes {
		linkCrate(g, t, n)
	}
	linkFolders(g, root)
	linkPrograms(g, t, s.tree)
	// A crate from a registry may use a patched one, which this graph cannot show.
	for _, table := range append(slices.Collect(maps.Values(t[top].crate.Patch)), t[top].crate.Replace) {
		for name := range table {
			if rel, _ := table.source(name); rel != "" && g.byDir[path.Join(top, rel)] != nil {
				g.byDir[path.Join(top, rel)].global = name + " is affected, and patches a crate that any other may use"
			}
		}
	}
	g.owners = func(file string) []edge { return cargoOwners(g, top, file) }
	return g, nil
}

func linkCrate(g *graph, t cargoTree, n *node) {
	t.dependencies(n.dir, func(dir string, testOnly bool) {
		if dep := g.byDir[dir]; dep != nil {
			n.dependOn(dep, testOnly)
		} else {
			g.reads(n, ".", testOnly)
		}
	})
	crate := t[n.dir].crate
	script, _ := crate.Package.Build.(string)
	for _, source := range slices.Concat(crate.Bin, crate.Test, crate.Bench, crate.Example, []cargoSource{crate.Lib, {Path: script}}) {
		if strings.HasPrefix(source.Path, "..") {
			g.reads(n, path.Join(n.dir, source.Path), false)
		}
	}
}

// linkPrograms is for a crate that runs another's program from the build folder.
// It cannot declare a dependency on it, and needs it built alongside. One
// without programs of its own may run any; the others, those that they name.
func linkPrograms(g *graph, t cargoTree, tree fs.FS) {
	runners := slices.DeleteFunc(slices.Clone(g.nodes), func(n *node) bool { return !t[n.dir].code.has(runsBuiltPrograms) })
	if len(runners) == 0 {
		return
	}
	programs := map[*node][]string{}
	for _, n := range g.nodes {
		if names := programsOf(t[n.dir].crate, tree, n.dir); len(names) > 0 {
			programs[n] = names
		}
	}
	for _, runner := range runners {
		isNamed := func(name string) bool {
			_, found := slices.BinarySearch(t[runner.dir].code.imports, name)
			return found
		}
		for owner, names := range programs {
			if owner != runner && (programs[runner] == nil || slices.ContainsFunc(names, isNamed)) {
				runner.dependOn(owner, false)
				runner.alongside = append(runner.alongside, owner)
			}
		}
	}
}

func programsOf(crate *cargoFile, tree fs.FS, dir string) (names []string) {
	for _, bin := range crate.Bin {
		names = append(names, bin.Name)
	}
	if _, err := fs.Stat(tree, path.Join(dir, "src/main.rs")); err == nil {
		names = append(names, crate.Package.Name)
	}
	entries, _ := fs.ReadDir(tree, path.Join(dir, "src/bin")) // Most crates have none.
	for _, entry := range entries {
		names = append(names, strings.TrimSuffix(entry.Name(), ".rs"))
	}
	return names
}

// linkFolders gives the paths that each folder names to the package that holds the folder.
func linkFolders(g *graph, root *folder) {
	root.walk(".", func(at string, f *folder) {
		n := g.enclosing(at)
		if n == nil {
			return
		}
		if f.broken != "" {
			g.reads(n, ".", false)
		}
		for _, name := range f.code.paths {
			g.reads(n, path.Join(at, name), false)
		}
		for _, name := range f.code.rootPaths {
			g.reads(n, path.Join(n.dir, name), false)
		}
	})
}

// cargoOwners gives a crate its folder. One at the workspace's root gets only
// the usual source folders, since settings for all crates lie beside them.
func cargoOwners(g *graph, top, file string) []edge {
	n := g.enclosing(file)
	if n == nil {
		return nil
	}
	rel, _ := within(n.dir, file)
	first, _, _ := strings.Cut(rel, "/")
	if n.dir == top && !slices.Contains([]string{"src", "tests", "benches", "examples", "build.rs"}, first) {
		return nil
	}
	return []edge{{node: n}}
}

func matchesAny(patterns []string, dir string) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool {
		matched, _ := doublestar.Match(path.Clean(pattern), dir) // A bad pattern has no members, whose files then run everything.
		return matched
	})
}
