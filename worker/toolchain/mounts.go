package toolchain

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// isSystem reports whether every task sees path anyway.
func isSystem(path string) bool {
	return slices.ContainsFunc([]string{"/usr", "/bin", "/sbin", "/lib", "/lib64", "/etc"},
		func(dir string) bool { return within(path, dir) })
}

// mayShow reports whether a task may see all of path.
func (v *survey) mayShow(path string) bool {
	path = realPath(path)
	for _, dir := range v.private {
		if within(path, dir) || within(dir, path) && !isSystem(path) {
			return false
		}
	}
	// Every folder that holds one of these, the home included, stays hidden.
	for _, secret := range []string{".ssh", ".config/gh", ".local/share/keyrings", ".cargo/credentials.toml", ".m2/settings.xml", ".gradle/gradle.properties"} {
		if within(v.env.dir("", secret), path) || within(filepath.Join(realPath(v.env["HOME"]), secret), path) {
			return false
		}
	}
	switch filepath.Dir(path) {
	case "/home", "/Users":
		return false
	}
	return !slices.Contains([]string{"/", "/home", "/Users", "/root", "/tmp", "/var", "/run"}, path)
}

// show mounts path if it exists and may be seen, and reports whether tasks see it.
func (v *survey) show(path string) bool {
	if v.stat(path) == nil || !v.mayShow(path) {
		return false
	}
	if !isSystem(path) {
		v.mounts[path] = true
	}
	return true
}

// showPrograms shows a folder of programs with what they load.
func (v *survey) showPrograms(dir string) {
	if v.programDirs[dir] {
		return
	}
	v.programDirs[dir] = true
	v.show(dir)
	if filepath.Base(dir) == "bin" {
		v.showPrefix(filepath.Dir(dir))
		v.showPrefix(filepath.Dir(realPath(dir)))
	}
}

// showPrefix shows an install. Unless it is a plain distribution, that means
// only the folders of code: settings with credentials live beside them.
func (v *survey) showPrefix(prefix string) {
	if v.prefixes[prefix] || prefix == "/" || prefix == filepath.Clean(v.env["HOME"]) {
		return
	}
	v.prefixes[prefix] = true
	v.readLibraries(prefix)
	in := func(name string) string { return filepath.Join(prefix, name) }
	if prefix == v.env.dir("", ".local") {
		if len(v.glob(prefix, "lib/python*")) > 0 && v.show(in("lib")) {
			v.taskEnv["PYTHONUSERBASE"] = prefix
		}
		return
	}
	if isSystem(prefix) {
		return
	}
	isGo, isJava := v.isFile(in("VERSION")) && v.isDir(in("pkg/tool")), v.isFile(in("release")) && v.isDir(in("lib"))
	if (isGo || isJava) && v.show(prefix) {
		return
	}
	for _, name := range []string{"bin", "lib", "lib64", "libexec", "include", "share", "boot", "pyvenv.cfg"} {
		v.show(in(name))
	}
	if v.isDir(in("conda-meta")) {
		for _, dir := range append(v.glob(prefix, "*-linux-gnu"), in("ssl"), in("go")) {
			v.show(dir)
		}
	}
	if v.isDir(in("Cellar")) {
		v.show(in("Cellar"))
		v.show(in("opt"))
	}
	if base := parseSettings(v.read(in("pyvenv.cfg")))["home"]; filepath.IsAbs(base) {
		v.showPrograms(filepath.Clean(base))
	}
}

// showLinkTargets shows every stop on the way from a link to its program.
func (v *survey) showLinkTargets(path string) {
	const maxHops = 16
	for range maxHops {
		target, ok := linkTarget(path)
		if !ok {
			return
		}
		path = target
		if before, _, found := strings.Cut(path, "/node_modules/"); found {
			v.show(before + "/node_modules")
		} else if dir := filepath.Dir(path); filepath.Base(dir) == "bin" {
			v.showPrograms(dir)
		} else if !isSystem(path) {
			v.show(path)
		}
	}
}

// linkTarget follows one link.
func linkTarget(path string) (string, bool) {
	target, err := os.Readlink(path)
	if err != nil {
		return "", false
	}
	if filepath.IsAbs(target) {
		return filepath.Clean(target), true
	}
	dir := filepath.Dir(path)
	if strings.HasPrefix(target, "..") {
		dir = realPath(dir)
	}
	return filepath.Join(dir, target), true
}

// outermost drops each path that lies inside another.
func outermost(paths []string) []string {
	return slices.DeleteFunc(slices.Clone(paths), func(path string) bool {
		return slices.ContainsFunc(paths, func(dir string) bool { return dir != path && within(path, dir) })
	})
}
