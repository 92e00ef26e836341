package starter

import (
	"io/fs"
	"path"
	"strings"

	"github.com/ciresk/ciresk/manifest"
)

// Root returns the folder of tree whose manifest should cover dir: the nearest
// project at or above it, or the workspace that this project is part of.
func Root(tree fs.FS, dir string) string {
	dir = path.Clean(dir)
	f := folder{tree}
	root := ""
	for at := dir; ; at = path.Dir(at) {
		has := func(name string) bool { return f.has(path.Join(at, name)) }
		holds := func(name, text string) bool { return strings.Contains(f.text(path.Join(at, name)), text) }
		if root == "" && has(manifest.Path) {
			return at
		}
		if root == "" && (has("go.mod") || has("go.work") || has("Cargo.toml") || has("package.json") || has("pyproject.toml") || has("setup.py")) {
			root = at
		}
		// A member's lock file and build folder lie at its workspace's root.
		ownsCrate := f.has(path.Join(root, "Cargo.toml")) && holds("Cargo.toml", "[workspace")
		ownsPackage := f.has(path.Join(root, "package.json")) && (has("pnpm-workspace.yaml") || holds("package.json", `"workspaces"`))
		if root != "" && (ownsCrate || ownsPackage) {
			return at
		}
		if at == "." {
			break
		}
	}
	if root != "" {
		return root
	}
	// Makefiles lie in many folders of one project, so the top one comes first.
	if top, _ := recognise(tree, "."); len(top) == 0 {
		if here, _ := recognise(tree, dir); len(here) > 0 {
			return dir
		}
	}
	return "."
}
