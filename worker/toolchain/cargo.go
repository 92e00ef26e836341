package toolchain

import (
	"bytes"
	"io/fs"
	"path"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"
)

// staleForCargo names what must go from a build folder, if dir is one. Cargo
// never clears the programs of targets that have gone, which tests run by their
// path, or the files that a build script no longer generates. Nor does it know
// what a macro reads, or a build script that names only some of its inputs.
func staleForCargo(w Workspace, dir string) []string {
	edited, known := w.Edited()
	if _, err := fs.Stat(w.Tree(), dir+"/.rustc_info.json"); err != nil || known && len(edited) == 0 {
		return nil
	}
	dir = strings.NewReplacer(`\`, `\\`, `*`, `\*`, `?`, `\?`, `[`, `\[`, `{`, `\{`).Replace(dir)
	// These are links to what lies in deps, which cargo makes again without compiling.
	stale := []string{dir + "/debug/*", dir + "/release/*"}
	forget := func(kind string, c crate) {
		made := "/" + kind + "/" + c.name + "-" + strings.Repeat("?", 16) + "/**"
		stale = append(stale, dir+"/*"+made, dir+"/*/*"+made)
	}
	regenerate := !known || slices.ContainsFunc(edited, func(name string) bool { return mayEndGeneratedFile(w.Tree(), name) })
	unseen := slices.DeleteFunc(slices.Clone(edited), func(name string) bool { return !mayEscapeCargo(w.Tree(), name) })
	if !regenerate && len(unseen) == 0 {
		return stale
	}
	crates := cratesOf(w)
	owners := map[string]bool{}
	for _, name := range unseen {
		owners[ownerOf(crates, name)] = true
	}
	for folder, c := range crates {
		if c.name != "" && regenerate && c.hasScript {
			forget("build", c)
		}
		if c.name != "" && (!known || owners[folder] || owners[""]) {
			forget(".fingerprint", c)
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

// mayEscapeCargo reports whether a file can change a build that cargo takes for fresh.
func mayEscapeCargo(tree fs.FS, edited string) bool {
	module, isRust := strings.CutSuffix(edited, ".rs")
	if !isRust {
		return path.Ext(edited) != ".md" && path.Base(edited) != "Cargo.toml" && path.Base(edited) != "Cargo.lock"
	}
	// A second file for one module is an error, but only to a compiler that is run.
	rival := module + "/mod.rs"
	if path.Base(module) == "mod" {
		rival = path.Dir(module) + ".rs"
	}
	_, err := fs.Stat(tree, rival)
	return err == nil
}

// A crate is a folder with a Cargo.toml.
type crate struct {
	// name is empty for a workspace that is no package.
	name                   string
	hasScript, isWorkspace bool
}

func cratesOf(w Workspace) map[string]crate {
	crates := map[string]crate{}
	for name := range w.Inputs {
		if path.Base(name) != "Cargo.toml" {
			continue
		}
		var file struct {
			Package   struct{ Name string }
			Workspace *struct{}
		}
		data, _ := readEnd(w.Tree(), name, maxSourceBytes)
		_, noScript := fs.Stat(w.Tree(), path.Join(path.Dir(name), "build.rs"))
		// Cargo cannot have built what does not parse, such as a template.
		if toml.Unmarshal(bytes.TrimPrefix(data, []byte("\ufeff")), &file) == nil && !strings.ContainsAny(file.Package.Name, `\*?[{`) {
			crates[path.Dir(name)] = crate{name: file.Package.Name, hasScript: noScript == nil, isWorkspace: file.Workspace != nil}
		}
	}
	return crates
}

// ownerOf returns the folder of the crate that holds a file, or "" if any crate may use it.
func ownerOf(crates map[string]crate, name string) string {
	for name != "." {
		name = path.Dir(name)
		if c, ok := crates[name]; ok && c.isWorkspace {
			break
		} else if ok {
			return name
		}
	}
	return ""
}
