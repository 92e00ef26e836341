package toolchain

import (
	"io/fs"
	"path"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"
)

// staleForCargo names what cargo never clears from a build folder, if dir is
// one: the programs of targets that have gone, which tests run by their path,
// and the files that a build script no longer generates.
func staleForCargo(w Workspace, dir string) []string {
	edited, known := w.Edited()
	if _, err := fs.Stat(w.Tree(), dir+"/.rustc_info.json"); err != nil || known && len(edited) == 0 {
		return nil
	}
	dir = strings.NewReplacer(`\`, `\\`, `*`, `\*`, `?`, `\?`, `[`, `\[`, `{`, `\{`).Replace(dir)
	// These are links to what lies in deps, which cargo makes again without compiling.
	stale := []string{dir + "/debug/*", dir + "/release/*"}
	if known && !slices.ContainsFunc(edited, func(name string) bool { return mayEndGeneratedFile(w.Tree(), name) }) {
		return stale
	}
	for name := range w.Inputs {
		if path.Base(name) != "build.rs" {
			continue
		}
		var crate struct{ Package struct{ Name string } }
		data, _ := fs.ReadFile(w.Tree(), path.Join(path.Dir(name), "Cargo.toml"))
		if toml.Unmarshal(data, &crate) == nil && crate.Package.Name != "" {
			made := "/build/" + crate.Package.Name + "-" + strings.Repeat("?", 16) + "/**"
			stale = append(stale, dir+"/*"+made, dir+"/*/*"+made)
		}
	}
	return stale
}

func mayEndGeneratedFile(tree fs.FS, edited string) bool {
	if path.Ext(edited) == ".rs" {
		return path.Base(edited) == "build.rs"
	}
	_, err := fs.Stat(tree, edited)
	return err != nil || path.Ext(edited) == ".proto"
}
