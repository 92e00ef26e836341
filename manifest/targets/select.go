// Package targets chooses the parts of a project that a job checks.
//
// A selection that is too small is a false pass. So a selection is never
// empty, and every doubt ends in a full run with its reason: a file that no
// target owns, a lock file, a project file that cannot be read. Discovery only
// reads the tree. It runs no tool, and takes every platform's imports at once.
package targets

import (
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"

	"github.com/ciresk/ciresk/manifest"
)

// Past these limits everything runs.
const (
	// MaxChanged bounds the files that are traced to their targets.
	MaxChanged = 5000
	// MaxArgumentBytes keeps a command below what the kernel takes as one argument.
	MaxArgumentBytes = 96 << 10
)

// A Request is what a job asks for.
type Request struct {
	Kind string
	// Named are the targets given with -p.
	Named          []string
	Full, Affected bool
	// Changed lists added, changed and deleted files, relative to the tree's root.
	Changed []string
	// NoDiff says why there is no such list.
	NoDiff string
}

// A Selection is either Full, or at least one target, sorted.
type Selection struct {
	Targets []string
	Full    bool
	Why     string
}

// An UnknownTargetError reports a name that is no target.
type UnknownTargetError struct {
	Name string
	// Fix is "did you mean", or the reason why no target is known.
	Fix string
}

func (e *UnknownTargetError) Error() string { return fmt.Sprintf("no target %q; %s", e.Name, e.Fix) }

func everything(format string, args ...any) Selection {
	return Selection{Full: true, Why: "everything: " + fmt.Sprintf(format, args...)}
}

// Select chooses targets. The tree is the whole repository, dir is the folder
// in it that holds .ciresk, and cache may be nil. Its only error is an
// [*UnknownTargetError].
func Select(tree fs.FS, dir string, m *manifest.Manifest, req Request, cache *Cache) (Selection, error) {
	dir = path.Clean(dir)
	switch {
	case req.Full:
		return everything("a full run was asked for"), nil
	case len(req.Named) > 0:
		return selectNamed(tree, dir, m, req.Named, cache)
	case m.Targets.Discover == "" && len(m.Targets.Declared) == 0:
		return everything("the manifest has no targets"), nil
	case req.Kind == "test" && !req.Affected:
		return everything("test is narrowed only by --affected or -p"), nil
	case req.NoDiff != "":
		return everything("%s", req.NoDiff), nil
	case len(req.Changed) == 0:
		return everything("nothing differs from the base"), nil
	case len(req.Changed) > MaxChanged:
		return everything("more than %d files changed", MaxChanged), nil
	}
	for _, file := range req.Changed {
		if !fs.ValidPath(file) || affectsEverything(file, m.Targets.Discover) {
			return everything("%s changed", file), nil
		}
	}
	g, err := load(tree, dir, m, cache)
	if err != nil {
		return everything("%v", err), nil
	}
	selection := g.affected(tree, req.Changed)
	for _, t := range m.Tasks {
		if t.TargetsArg != "" && len(t.Command(selection.Targets, selection.Full)) > MaxArgumentBytes {
			return everything("too many targets are affected for one command line"), nil
		}
	}
	return selection, nil
}

// affectsEverything covers the files that can change how any target builds.
// Project files are among them, since they can rename, move or remove a target.
func affectsEverything(file string, discovered manifest.Ecosystem) bool {
	switch path.Base(file) {
	case "go.sum", "go.work", "go.work.sum", "Cargo.lock", "package-lock.json", "npm-shrinkwrap.json", "pnpm-lock.yaml",
		"pnpm-workspace.yaml", "yarn.lock", "bun.lock", "bun.lockb", "uv.lock", "poetry.lock", "Pipfile.lock", "Gemfile.lock", "composer.lock":
		return true
	case "go.mod", "Cargo.toml", "package.json":
		return discovered != ""
	}
	return strings.Contains("/"+file, "/.ciresk/")
}

// List returns the names of all targets, sorted.
func List(tree fs.FS, dir string, m *manifest.Manifest, cache *Cache) ([]string, error) {
	g, err := load(tree, path.Clean(dir), m, cache)
	if err != nil {
		return nil, err
	}
	return g.names(), nil
}

func load(tree fs.FS, dir string, m *manifest.Manifest, cache *Cache) (*graph, error) {
	var discover func(*scanner, *folder, string) (*graph, error)
	switch m.Targets.Discover {
	case manifest.Go:
		discover = discoverGo
	case manifest.Cargo:
		discover = discoverCargo
	case manifest.NPM:
		discover = discoverNPM
	default:
		return declared(dir, m.Targets.Declared), nil
	}
	s := &scanner{tree: tree, ecosystem: m.Targets.Discover, cache: cache}
	root, err := s.root()
	if err != nil {
		return nil, err
	}
	g, err := discover(s, root, dir)
	if err == nil && len(g.names()) == 0 {
		err = errors.New("no " + string(m.Targets.Discover) + " packages were found")
	}
	return g, err
}

func selectNamed(tree fs.FS, dir string, m *manifest.Manifest, named []string, cache *Cache) (Selection, error) {
	for _, name := range named {
		if !manifest.ValidTargetName(name) {
			return Selection{}, &UnknownTargetError{name, "use printable text that does not start with -"}
		}
	}
	// With no list to check them against, the names are the command's to judge.
	chosen := slices.Clone(named)
	if m.Targets.Discover != "" || len(m.Targets.Declared) > 0 {
		g, err := load(tree, dir, m, cache)
		if err != nil {
			return Selection{}, &UnknownTargetError{named[0], err.Error() + "; mend that, or use --full"}
		}
		chosen = nil
		for _, name := range named {
			found := g.lookup(dir, name)
			if len(found) == 0 {
				return Selection{}, &UnknownTargetError{name, manifest.Suggest(name, g.names())}
			}
			chosen = append(chosen, found...)
		}
	}
	slices.Sort(chosen)
	return Selection{Targets: slices.Compact(chosen), Why: "named with -p"}, nil
}

func declared(dir string, targets []manifest.Target) *graph {
	g := new(graph)
	byName := make(map[string]*node, len(targets))
	for _, t := range targets {
		n := &node{name: t.Name, files: manifest.NewMatcher(dir, t.Paths)}
		byName[t.Name] = n
		g.nodes = append(g.nodes, n)
	}
	for _, t := range targets {
		for _, dep := range t.Deps {
			byName[t.Name].dependOn(byName[dep], false)
		}
	}
	g.owners = func(file string) (owners []edge) {
		for _, n := range g.nodes {
			if n.files.Match(file) {
				owners = append(owners, edge{node: n})
			}
		}
		return owners
	}
	return g
}
