package toolchain

import (
	"bytes"
	"io/fs"
	"path"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"
)

const cargoHashChars = 16

// addCargo names what must go from a build folder, if dir is one. Cargo
// never clears the programs of targets that have gone, which tests run by their
// path, or the files that a build script no longer generates. Nor does it know
// what a macro reads, or a build script that names only some of its inputs.
func (d *Distrust) addCargo(w Workspace, dir string) {
	edited, known := w.Edited()
	if _, err := fs.Stat(w.Tree(), dir+"/.rustc_info.json"); err != nil || known && len(edited) == 0 {
		return
	}
	dir = strings.NewReplacer(`\`, `\\`, `*`, `\*`, `?`, `\?`, `[`, `\[`, `{`, `\{`).Replace(dir)
	// These are links to what lies in deps, which cargo makes again without compiling.
	d.Stale = append(d.Stale, dir+"/debug/*", dir+"/release/*")
	regenerate := !known || slices.ContainsFunc(edited, func(name string) bool { return mayEndGeneratedFile(w.Tree(), name) })
	unseen := slices.DeleteFunc(slices.Clone(edited), func(name string) bool { return !mayEscapeCargo(w.Tree(), name) })
	if !regenerate && len(unseen) == 0 {
		return
	}
	crates := cratesOf(w)
	owners := map[string]bool{"": !known}
	for _, name := range unseen {
		owners[ownerOf(crates, name)] = true
	}
	generated, compiled := map[string]bool{}, map[string]bool{}
	for folder, c := range crates {
		generated[c.name] = generated[c.name] || regenerate && c.hasScript
		compiled[c.name] = compiled[c.name] || owners[folder] || owners[""]
	}
	for kind, stale := range map[string]map[string]bool{"build": generated, ".fingerprint": compiled} {
		for _, profile := range []string{"/*/", "/*/*/"} { // The second has a target's name before it.
			units, _ := fs.Glob(w.Tree(), dir+profile+kind+"/*-"+strings.Repeat("?", cargoHashChars))
			d.StaleFolders = append(d.StaleFolders, slices.DeleteFunc(units, func(unit string) bool {
				return !stale[unit[len(path.Dir(unit))+1:strings.LastIndexByte(unit, '-')]]
			})...)
		}
	}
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
	name      string
	hasScript bool
}

func cratesOf(w Workspace) map[string]crate {
	crates := map[string]crate{}
	for name := range w.Inputs {
		if path.Base(name) != "Cargo.toml" {
			continue
		}
		if _, err := fs.Stat(w.Tree(), path.Join(path.Dir(name), ".cargo-checksum.json")); err == nil { // vendored
			continue
		}
		var file struct{ Package struct{ Name string } }
		data, _ := readEnd(w.Tree(), name, maxSourceBytes)
		_, noScript := fs.Stat(w.Tree(), path.Join(path.Dir(name), "build.rs"))
		// Cargo cannot have built what does not parse, such as a template.
		if toml.Unmarshal(bytes.TrimPrefix(data, []byte("\ufeff")), &file) == nil {
			crates[path.Dir(name)] = crate{name: file.Package.Name, hasScript: noScript == nil}
		}
	}
	return crates
}

// ownerOf returns the folder of the crate that has a file among its sources, or "" if any crate may use it.
func ownerOf(crates map[string]crate, name string) string {
	for ; name != "."; name = path.Dir(name) {
		if _, ok := crates[path.Dir(name)]; ok {
			if slices.Contains([]string{"src", "tests", "benches", "examples"}, path.Base(name)) {
				return path.Dir(name)
			}
			break
		}
	}
	return ""
}
