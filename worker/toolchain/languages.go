package toolchain

import (
	"cmp"
	"context"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"
)

// An install is one version of a known toolchain on the host.
type install struct {
	Name, Version string
	// Hash digests the files that make up the toolchain.
	Hash string
	// Program is the real compiler or interpreter, past any shim.
	Program string
	// Default marks the one that PATH leads to.
	Default bool
}

func (i install) identity() string { return i.Version + " " + i.Hash }

// A language says how to recognise a toolchain's installs.
type language struct {
	name, program string
	// parts are globs below the install's prefix of its other defining files.
	parts []string
	// versionFile, below the prefix, saves starting the program where it exists.
	versionFile, versionFlag string
	// others lists the prefixes of versions that a manager keeps.
	others func(*survey) []string
}

func languages() []language {
	return []language{
		{name: "go", program: "go", parts: []string{"pkg/tool/*/*", "go.env"}, versionFile: "VERSION", versionFlag: "version",
			others: func(v *survey) []string { return v.glob(v.env.dir("", "sdk"), "go*") }},
		{name: "rust", program: "rustc", parts: []string{"bin/cargo", "lib/librustc_driver*", "lib/rustlib/components"}, versionFlag: "--version",
			others: func(v *survey) []string { return v.glob(v.env.dir("RUSTUP_HOME", ".rustup"), "toolchains/*") }},
		{name: "node", program: "node", versionFlag: "--version",
			others: func(v *survey) []string { return v.glob(v.env.dir("NVM_DIR", ".nvm"), "versions/node/*") }},
		{name: "python", program: "python3", parts: []string{"lib/libpython3*"}, versionFlag: "--version",
			others: func(v *survey) []string { return v.glob(v.env.dir("PYENV_ROOT", ".pyenv"), "versions/*") }},
		{name: "cc", program: "cc", versionFlag: "--version"},
		{name: "java", program: "java", parts: []string{"release", "lib/modules"}, versionFile: "release", versionFlag: "-version"},
	}
}

// readToolchains returns the identity of each default toolchain, and every install.
func (v *survey) readToolchains() (map[string]string, []install) {
	var found []*install
	var probes sync.WaitGroup
	for _, lang := range languages() {
		chosen := v.defaultProgram(lang)
		programs := []string{chosen}
		if lang.others != nil {
			for _, prefix := range lang.others(v) {
				programs = append(programs, filepath.Join(prefix, "bin", lang.program))
			}
		}
		for n, program := range programs {
			if slices.Index(programs, program) < n || !isProgram(v.stat(program)) || !v.mayShow(program) {
				continue
			}
			i := v.readInstall(lang, program)
			i.Default = program == chosen
			found = append(found, i)
			if i.Version == "" {
				probes.Go(func() { i.Version = cmp.Or(firstVersion(v.ask(program, lang.versionFlag)), "unknown") })
			}
		}
	}
	probes.Wait()
	tools := map[string]string{}
	var installs []install
	for _, i := range found {
		installs = append(installs, *i)
		if i.Default {
			tools[i.Name] = i.identity()
		} else {
			v.note(i.Name, i.identity())
		}
	}
	return tools, installs
}

func (v *survey) readInstall(lang language, program string) *install {
	prefix := filepath.Dir(filepath.Dir(realPath(program)))
	v.showPrograms(filepath.Dir(program))
	v.showLinkTargets(program)
	parts := []string{v.fingerprint(program)}
	for _, pattern := range lang.parts {
		for _, path := range v.glob(prefix, pattern) {
			parts = append(parts, path[len(prefix):], v.fingerprint(path))
		}
	}
	i := &install{Name: lang.name, Program: program, Hash: digest(parts...)}
	switch lang.name {
	case "go":
		i.Version = firstVersion(v.read(filepath.Join(prefix, lang.versionFile)))
	case "java":
		i.Version = parseSettings(v.read(filepath.Join(prefix, lang.versionFile)))["JAVA_VERSION"]
	}
	return i
}

// defaultProgram sees through shims by reading their managers' settings, which
// is both quicker than running them and leaves stamps.
func (v *survey) defaultProgram(lang language) string {
	program := v.lookPath(lang.program)
	if program == "" {
		return ""
	}
	if lang.name == "rust" && v.isFile(filepath.Join(filepath.Dir(program), "rustup")) {
		return v.rustupDefault(program)
	}
	for _, m := range managers() {
		root := v.taskEnv[m.rootVar]
		if root == "" || m.choiceVar == "" || filepath.Dir(program) != filepath.Join(root, "shims") {
			continue
		}
		choices := strings.ReplaceAll(v.env[m.choiceVar], ":", " ") + " " + v.read(filepath.Join(root, "version"))
		for choice := range strings.FieldsSeq(choices) {
			if chosen := filepath.Join(root, "versions", choice, "bin", lang.program); v.isFile(chosen) {
				return chosen
			}
		}
	}
	return program
}

func (v *survey) rustupDefault(proxy string) string {
	root := v.env.dir("RUSTUP_HOME", ".rustup")
	if !v.show(root) {
		return proxy
	}
	v.taskEnv["RUSTUP_HOME"] = root
	// The folder is read-only, so a toolchain that is missing cannot be added.
	v.taskEnv["RUSTUP_AUTO_INSTALL"] = "0"
	name := parseSettings(v.read(filepath.Join(root, "settings.toml")))["default_toolchain"]
	for _, pattern := range []string{name, name + "-*"} {
		if found := v.glob(root, "toolchains/"+pattern+"/bin/rustc"); len(found) > 0 {
			return found[0]
		}
	}
	return proxy
}

// ask returns a program's output, or nothing if it fails.
func (v *survey) ask(program string, args ...string) string {
	ctx, cancel := context.WithTimeout(context.Background(), 30*time.Second)
	defer cancel()
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Dir, cmd.Env, cmd.WaitDelay = "/", append(v.env.list(), "GOTOOLCHAIN=local", "LC_ALL=C", "COLUMNS=500", "NPM_CONFIG_UPDATE_NOTIFIER=false"), time.Second
	out, err := cmd.CombinedOutput()
	if err != nil {
		return ""
	}
	return string(out)
}

// firstVersion returns the first dotted number in text, with any mark of a
// pre-release such as "rc1" or "-nightly".
func firstVersion(text string) string { return versionPattern().FindString(text) }

var versionPattern = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`\d+(\.\d+)+(-?(a|b|rc|alpha|beta|pre)\.?\d+|-(nightly|beta|dev|pre))?`)
})
