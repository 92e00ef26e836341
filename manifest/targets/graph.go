package targets

import (
	"fmt"
	"io/fs"
	"iter"
	"path"
	"slices"
	"strings"

	"github.com/ciresk/ciresk/manifest"
)

// A graph holds a project's packages, and which of them notice a change to which.
type graph struct {
	nodes []*node
	byDir map[string]*node
	// owners returns the packages that a file is part of.
	owners func(file string) []edge
	// readers are the packages whose source names a path, by that path.
	readers map[string][]edge
}

type node struct {
	// name is what a command takes. It is empty for a package that only links others.
	name string
	// alias is another name that -p takes.
	alias string
	// dir is set if the package was discovered, and files if it was declared.
	dir   string
	files *manifest.Matcher
	// dependents use this package.
	dependents []edge
	// alongside are the packages that must run whenever this one does.
	alongside []*node
	// global says why everything runs when the package is affected, if it does.
	global string
	// optional is set if it may not exist on the worker's platform, and so cannot be the only target.
	optional bool
}

// An edge leads to a package that is affected. If only its tests are, its own dependents are not.
type edge struct {
	*node
	testOnly bool
}

func newGraph() *graph { return &graph{byDir: map[string]*node{}, readers: map[string][]edge{}} }

func (g *graph) add(dir string) *node {
	n := &node{dir: dir}
	g.nodes = append(g.nodes, n)
	g.byDir[dir] = n
	return n
}

func (n *node) dependOn(other *node, testOnly bool) {
	other.dependents = append(other.dependents, edge{n, testOnly})
}

// reads makes n notice the package that holds a path, and all packages below
// it. Every package must have been added.
func (g *graph) reads(n *node, name string, testOnly bool) {
	if !fs.ValidPath(name) {
		return
	}
	g.readers[name] = append(g.readers[name], edge{n, testOnly})
	if holder := g.enclosing(name); holder != nil && holder != n {
		g.readers[holder.dir+"/"] = append(g.readers[holder.dir+"/"], edge{n, testOnly})
	}
}

func (g *graph) enclosing(name string) *node {
	for dir := range upwards(name) {
		if n := g.byDir[dir]; n != nil {
			return n
		}
	}
	return nil
}

// upwards yields a clean relative path and each folder above it, ending with ".".
func upwards(name string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for yield(name) && name != "." {
			if slash := strings.LastIndexByte(name, '/'); slash > 0 {
				name = name[:slash]
			} else {
				name = "."
			}
		}
	}
}

// within returns name relative to dir, if it is dir or lies in it.
func within(dir, name string) (string, bool) {
	switch dir {
	case name:
		return ".", true
	case ".":
		return name, true
	}
	return strings.CutPrefix(name, dir+"/")
}

func (g *graph) names() []string {
	var names []string
	for _, n := range g.nodes {
		if n.name != "" {
			names = append(names, n.name)
		}
	}
	slices.Sort(names)
	return names
}

// lookup takes a target's name, its folder, or a folder followed by "/...".
func (g *graph) lookup(dir, typed string) []string {
	if i := slices.IndexFunc(g.nodes, func(n *node) bool { return n.name == typed }); i >= 0 {
		return []string{typed}
	}
	folder, recursive := strings.CutSuffix(typed, "/...")
	folder = path.Join(dir, folder)
	var found []string
	for _, n := range g.nodes {
		if n.name == "" || n.dir == "" {
			continue
		}
		if _, below := within(folder, n.dir); n.alias == typed || n.dir == folder || recursive && below {
			found = append(found, n.name)
		}
	}
	return found
}

func (g *graph) affected(tree fs.FS, changed []string) Selection {
	var queue []edge
	owning := map[*node]bool{}
	for _, file := range changed {
		owners := g.owners(file)
		if len(owners) == 0 {
			return everything("no target owns %s", file)
		}
		for _, owner := range owners {
			if owner.name == "" {
				return everything("%s is in a package that is not a target", file)
			}
			if !owning[owner.node] && owner.files != nil && isGone(tree, owner.files, file) {
				return everything("target %s has no files left", owner.name)
			}
			owning[owner.node] = true
		}
		queue = append(queue, owners...)
	}

	// reached is true for a package once its dependents have been queued too.
	reached := map[*node]bool{}
	read := map[string]bool{}
	for len(queue) > 0 {
		e := queue[0]
		queue = queue[1:]
		spread, seen := reached[e.node]
		for i := 0; !seen && i < len(e.alongside); i++ {
			queue = append(queue, edge{e.alongside[i], true})
		}
		if !seen && e.dir != "" {
			queue = append(queue, g.readers[e.dir+"/"]...)
			for dir := range upwards(e.dir) {
				if !read[dir] {
					read[dir] = true
					queue = append(queue, g.readers[dir]...)
				}
			}
		}
		if reached[e.node] = spread || !e.testOnly; !spread && !e.testOnly {
			queue = append(queue, e.dependents...)
		}
	}

	var names []string
	certain := false
	for _, n := range g.nodes {
		if _, is := reached[n]; !is {
			continue
		}
		if n.global != "" {
			return everything("%s", n.global)
		}
		if n.name != "" {
			names = append(names, n.name)
			certain = certain || !n.optional
		}
	}
	if !certain {
		return everything("the affected packages build only with certain tags or platforms")
	}
	slices.Sort(names)
	what := changed[0]
	if len(changed) > 1 {
		what = fmt.Sprintf("%d changed files", len(changed))
	}
	return Selection{Targets: names, Why: fmt.Sprintf("%d of %d targets, affected by %s", len(names), len(g.names()), what)}
}

// isGone reports whether a declared target lost its last file along with this one.
func isGone(tree fs.FS, files *manifest.Matcher, file string) bool {
	if _, err := fs.Stat(tree, file); err == nil {
		return false
	}
	found := false
	_ = fs.WalkDir(tree, ".", func(name string, d fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err // Finding nothing runs everything.
		case d.IsDir() && files.Folder(name) == manifest.None:
			return fs.SkipDir
		case !d.IsDir() && files.Match(name):
			found = true
			return fs.SkipAll
		}
		return nil
	})
	return !found
}
