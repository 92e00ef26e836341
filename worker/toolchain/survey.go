package toolchain

import (
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
)

// A survey looks over the host once.
type survey struct {
	stamps
	env     environ
	private []string

	path       []string
	taskEnv    environ
	mounts     map[string]bool
	homeFiles  map[string][]byte
	registries map[string]bool
	// These have been shown already. Hundreds of links lead to the same few.
	prefixes, programDirs map[string]bool
	// system collects what the "system" identity digests.
	system []string
}

func (s *Set) survey() *snapshot {
	v := &survey{
		stamps: stamps{}, env: s.env, taskEnv: environ{}, prefixes: map[string]bool{}, programDirs: map[string]bool{},
		mounts: map[string]bool{}, homeFiles: map[string][]byte{}, registries: map[string]bool{},
	}
	for _, dir := range s.private {
		if abs, err := filepath.Abs(dir); err == nil {
			v.private = append(v.private, realPath(abs))
		}
	}
	v.readPath()
	v.readManagers()
	tools, installs := v.readToolchains()
	v.readSettings()
	tools["system"] = digest(v.system...)
	return &snapshot{
		Version: formatVersion, Inputs: s.inputs(), Stamps: v.stamps, Installs: installs,
		Host: Host{
			Tools: tools, Path: v.path, Env: v.taskEnv.list(), Mounts: outermost(sortedKeys(v.mounts)),
			HomeFiles: v.homeFiles, Registries: sortedKeys(v.registries),
		},
	}
}

// note adds a fact to the system's identity. Machines that differ only in the
// name of the worker's user still agree.
func (v *survey) note(name, value string) {
	if home := v.env["HOME"]; len(home) > 1 {
		value = strings.ReplaceAll(value, home+"/", "~/")
	}
	v.system = append(v.system, name, value)
}

func (v *survey) readPath() {
	packaged := v.readPackageDatabase()
	var seen []string
	for _, dir := range filepath.SplitList(v.env["PATH"]) {
		dir = filepath.Clean(dir)
		if slices.Contains(v.path, dir) || !v.isDir(dir) || !v.mayShow(dir) {
			continue
		}
		v.path = append(v.path, dir)
		v.showPrograms(dir)
		if resolved := realPath(dir); !slices.Contains(seen, resolved) {
			seen = append(seen, resolved)
			v.readPrograms(dir, packaged && isSystem(resolved) && !within(resolved, "/usr/local"))
		}
	}
}

// readPrograms notes a folder's programs. Where a package database vouches for
// their content, sizes and times are enough to notice one replaced by hand.
func (v *survey) readPrograms(dir string, packaged bool) {
	self, _ := os.Executable()
	for _, entry := range v.list(dir) {
		if name := entry.Name(); strings.TrimSuffix(name, ".exe") == "ciresk" || name == filepath.Base(self) {
			continue
		}
		path := filepath.Join(dir, entry.Name())
		info := v.stat(path)
		if !isProgram(info) {
			continue
		}
		if packaged {
			v.note(entry.Name(), outline(info))
		} else {
			v.note(entry.Name(), v.fingerprint(path))
		}
		if entry.Type()&fs.ModeSymlink != 0 {
			v.showLinkTargets(path)
		}
	}
}

func isProgram(info fs.FileInfo) bool {
	return info != nil && info.Mode().IsRegular() && (info.Mode()&0o111 != 0 || runtime.GOOS == "windows")
}

// readPackageDatabase notes every installed package, which covers the libraries
// and headers that no PATH shows. It reports whether there is a database.
func (v *survey) readPackageDatabase() bool {
	for _, file := range []string{
		"/etc/os-release", "/System/Library/CoreServices/SystemVersion.plist",
		// On macOS the compilers on PATH are stubs, which outlive an upgrade of these.
		"/Library/Developer/CommandLineTools/usr/bin/clang", "/var/db/xcode_select_link/Toolchains/XcodeDefault.xctoolchain/usr/bin/clang",
	} {
		v.note("release", v.fingerprint(file))
	}
	for _, link := range v.glob("/snap", "*/current") {
		v.note("snap", realPath(link))
	}
	before := len(v.system)
	for _, file := range []string{"/var/lib/dpkg/status", "/lib/apk/db/installed"} {
		if text := v.read(file); text != "" {
			v.note("packages", digest(text))
		}
	}
	for _, file := range []string{"/var/lib/rpm/rpmdb.sqlite", "/var/lib/rpm/Packages", "/var/lib/rpm/Packages.db"} {
		if v.isFile(file) {
			v.note("packages", v.fingerprint(file))
		}
	}
	for _, entry := range v.list("/var/lib/pacman/local") {
		v.note("package", entry.Name())
	}
	found := len(v.system) > before
	for _, path := range slices.Concat(v.glob("/usr/local", "lib/*"), v.glob("/usr/local", "include/*")) {
		if info := v.stat(path); info != nil && !info.IsDir() {
			v.note(path, outline(info))
		}
	}
	return found
}

// readLibraries notes the packages installed beside an interpreter, which a
// task can import.
func (v *survey) readLibraries(prefix string) {
	for _, pattern := range []string{"lib/python*/*-packages/*", "lib/ruby/gems/*/specifications/*", "conda-meta/*.json", "Cellar/*/*"} {
		for _, path := range v.glob(prefix, pattern) {
			if filepath.Base(path) != "__pycache__" {
				v.note("library", path[len(prefix):])
			}
		}
	}
	for _, path := range slices.Concat(v.glob(prefix, "lib/node_modules/*/package.json"), v.glob(prefix, "lib/node_modules/@*/*/package.json")) {
		v.note(path[len(prefix):], v.fingerprint(path))
	}
}

// lookPath finds a program as the task will.
func (v *survey) lookPath(name string) string {
	for _, dir := range v.path {
		if path := filepath.Join(dir, name); isProgram(v.stat(path)) {
			return path
		}
	}
	return ""
}

// A manager keeps several versions of a tool, and picks one through shims on
// PATH. A repository can ask it for any of them, so all are in the identity.
type manager struct {
	rootVar, root string // The variable that names its folder, and the default below the home.
	installs      string // A glob of its installs, below its folder.
	choiceVar     string // The variable that overrides its default version.
	homeFile      string // Where it keeps its default version, if not in its folder.
}

func managers() []manager {
	return []manager{
		{rootVar: "PYENV_ROOT", root: ".pyenv", installs: "versions/*", choiceVar: "PYENV_VERSION"},
		{rootVar: "RBENV_ROOT", root: ".rbenv", installs: "versions/*", choiceVar: "RBENV_VERSION"},
		{rootVar: "NODENV_ROOT", root: ".nodenv", installs: "versions/*", choiceVar: "NODENV_VERSION"},
		{rootVar: "GOENV_ROOT", root: ".goenv", installs: "versions/*", choiceVar: "GOENV_VERSION"},
		{rootVar: "ASDF_DATA_DIR", root: ".asdf", installs: "installs/*/*", homeFile: ".tool-versions"},
		{rootVar: "MISE_DATA_DIR", root: ".local/share/mise", installs: "installs/*/*", homeFile: ".tool-versions"},
	}
}

func (v *survey) readManagers() {
	for _, m := range managers() {
		root := v.env.dir(m.rootVar, m.root)
		if root == "" || !slices.Contains(v.path, filepath.Join(root, "shims")) || !v.show(root) {
			continue
		}
		v.taskEnv[m.rootVar] = root
		if m.rootVar == "PYENV_ROOT" {
			// Its wrapper of pip fails every install unless it can rewrite the
			// shims, which are read-only to a task. This bash function stands in for that step.
			v.taskEnv["BASH_FUNC_pyenv-rehash%%"] = "() { :; }"
		}
		if choice := v.env[m.choiceVar]; choice != "" {
			v.taskEnv[m.choiceVar] = choice
		}
		if m.homeFile != "" {
			v.addHomeFile(m.homeFile, v.read(v.env.dir("", m.homeFile)))
		}
		v.note(m.rootVar, v.read(filepath.Join(root, "version")))
		for _, prefix := range v.glob(root, m.installs) {
			v.note("install", prefix[len(root):])
			v.readPrograms(filepath.Join(prefix, "bin"), false)
			v.showPrefix(prefix)
		}
	}
}
