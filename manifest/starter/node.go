package starter

import (
	"cmp"
	"encoding/json"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/ciresk/ciresk/manifest"
	"github.com/ciresk/ciresk/manifest/targets"
)

type packageFile struct {
	PackageManager             string
	Scripts                    map[string]string
	Main, Module, Exports, Bin json.RawMessage
}

func readPackage(f folder, dir string) (*packageFile, error) {
	name := path.Join(dir, "package.json")
	pkg := new(packageFile)
	if err := json.Unmarshal([]byte(f.text(name)), pkg); err != nil {
		return nil, fmt.Errorf("parse %s: %w", name, err)
	}
	return pkg, nil
}

// has rules out the placeholders that only print something, such as the test script of `npm init`.
func (p *packageFile) has(script string) bool {
	for command := range strings.FieldsFuncSeq(p.Scripts[script], func(r rune) bool { return r == '&' || r == ';' || r == '|' }) {
		if words := strings.Fields(command); len(words) > 0 && !slices.Contains([]string{"echo", "exit", "true", ":"}, words[0]) {
			return true
		}
	}
	return false
}

// A manager is npm, pnpm, yarn or bun.
type manager struct {
	name, lockFile, install string
	// release is what to take from the registry on a worker that lacks the program.
	release string
	// modern is set for Yarn 2 and later.
	modern bool
}

func detectManager(f folder, pkg *packageFile) manager {
	name, version, _ := strings.Cut(pkg.PackageManager, "@")
	version, _, _ = strings.Cut(version, "+")
	locks := map[string][]string{
		"pnpm": f.existing("pnpm-lock.yaml"), "yarn": f.existing("yarn.lock"),
		"bun": f.existing("bun.lock", "bun.lockb"), "npm": f.existing("npm-shrinkwrap.json", "package-lock.json"),
	}
	if _, known := locks[name]; !known {
		name, version = "npm", ""
		if f.has("pnpm-workspace.yaml") {
			name = "pnpm"
		}
		for _, candidate := range []string{"bun", "yarn", "npm", "pnpm"} {
			if len(locks[candidate]) > 0 {
				name = candidate
			}
		}
	}
	m := manager{name: name}
	locked, unlocked := name+" install --frozen-lockfile", name+" install --no-lockfile"
	switch name {
	case "npm":
		locked, unlocked = "npm ci --no-audit --no-fund", "npm install --no-audit --no-fund --no-package-lock"
	case "pnpm":
		major, lock := "10", strings.ReplaceAll(f.text("pnpm-lock.yaml"), "'", "")
		if strings.HasPrefix(lock, "lockfileVersion: 6") {
			major = "8"
		} else if strings.HasPrefix(lock, "lockfileVersion: 5") {
			major = "7"
		}
		m.release = "pnpm@" + cmp.Or(version, major)
	case "yarn":
		m.release = "yarn@" + cmp.Or(version, "1")
		if m.modern = f.has(".yarnrc.yml") || version != "" && !strings.HasPrefix(version, "1."); m.modern {
			m.release, locked, unlocked = "@yarnpkg/cli-dist@"+cmp.Or(version, "4"), "yarn install --immutable", "yarn install --no-immutable"
		}
	case "bun":
		m.release, unlocked = "bun@"+cmp.Or(version, "1"), "bun install --no-save"
	}
	if m.install = unlocked; len(locks[name]) > 0 {
		m.lockFile, m.install = locks[name][0], locked
	}
	return m
}

// setup returns the shell text that makes the manager and the dependencies available.
func (m manager) setup(f folder, memberGlobs []string) string {
	var lines []string
	if m.release != "" {
		present := "command -v " + m.name + " >/dev/null"
		if m.modern {
			// The yarn on PATH is usually the classic one, which refuses such a project.
			present = `[ -x "$HOME/tools/node_modules/.bin/yarn" ]`
		}
		lines = append(lines, `export PATH="$HOME/tools/node_modules/.bin:$PATH"`,
			present+` || npm install --silent --prefix "$HOME/tools" `+manifest.ShellQuote(m.release))
	}
	if m.modern {
		// Its install writes files beside node_modules, and is quick when it has nothing to do.
		return strings.Join(append(lines, m.install), "\n")
	}
	sources := shellWords(f.existing("package.json", cmp.Or(m.lockFile, "package-lock.json"), "pnpm-workspace.yaml", ".npmrc", ".yarnrc", ".pnpmfile.cjs", "bunfig.toml"))
	members := ""
	for _, glob := range memberGlobs {
		members += " " + shellGlob(glob+"/package.json")
	}
	sources += members
	if f.has("patches") {
		sources += " $(find patches -type f | sort)"
	}
	// Prisma's own install script generates a client from these.
	if schemas := f.files(func(base string) bool { return path.Ext(base) == ".prisma" }); len(schemas) > 0 {
		sources += " " + shellWords(schemas)
	}
	runtime := "node -v"
	if m.name == "bun" {
		runtime = "bun -v"
	}
	fingerprint, install := runtime+"; cat "+sources+" 2>/dev/null || true", []string{m.install, "mkdir -p node_modules"}
	if m.name != "npm" {
		// npm links a dependency that is a folder of the tree. The others copy it, and then take it for current.
		fingerprint += `
  grep -Ho '"file:[^"]*' package.json` + members + ` 2>/dev/null | sed 's/package.json:"file://' |
    while read -r copied; do find "$copied" -name node_modules -prune -o -type f -exec cksum {} +; done 2>/dev/null | sort || true`
		install = slices.Insert(install, 0, "rm -rf node_modules"+strings.ReplaceAll(members, "/package.json", "/node_modules"))
	}
	setup := whenChanged(fingerprint, "node_modules/.ciresk-installed", install...)
	return strings.Join(append(lines, strings.TrimSuffix(setup, "fi")+"else\n"+m.generateAgain(members)+"\nfi"), "\n")
}

// generateAgain runs the scripts that an install would: what they made is gone,
// or may be out of date. Those that only install git hooks are not worth the time.
func (m manager) generateAgain(members string) string {
	run := m.name + " run --if-present"
	if m.name == "yarn" {
		run = "npm run --if-present"
	}
	lines := []string{
		`  generates() {`,
		`    [ -n "$(grep -sho "\"$script\" *: *\"[^\"]*" "$@" | grep -Ev '"(husky|simple-git-hooks|lefthook)( install)?$')" ] &&`,
		`      ! grep -qsiE '^[^#;]*ignore-?scripts.*true' .npmrc .yarnrc pnpm-workspace.yaml bunfig.toml`,
		`  }`,
	}
	const usualOrder = "install postinstall prepare"
	add := func(order, files, command string) {
		lines = append(lines, "  for script in "+order+"; do if generates"+files+"; then "+command+" $script; fi; done")
	}
	if members != "" && m.name == "npm" {
		add("prepare install postinstall", members, run+" --workspaces")
	} else if members != "" {
		add(usualOrder, members, run+" "+map[string]string{"pnpm": "--recursive", "bun": "--filter '*'", "yarn": "--workspaces"}[m.name])
	}
	add(usualOrder, " package.json", run)
	return strings.Join(lines, "\n")
}

func shellGlob(glob string) string {
	parts := strings.Split(glob, "*")
	for i, part := range parts {
		if part != "" {
			parts[i] = manifest.ShellQuote(part)
		}
	}
	return strings.Join(parts, "*")
}

// everyPackage returns the task that runs a script in each package of a workspace that has it.
func (m manager) everyPackage(script string) task {
	switch {
	case m.name == "pnpm":
		return task{run: []string{"pnpm {targets} run --if-present " + script}, targetsArg: "--filter {target}", fullArg: "--recursive"}
	case m.name == "bun":
		return task{run: []string{"bun run --filter '*' " + script}}
	case m.modern:
		return task{run: []string{"yarn workspaces foreach --all --topological-dev run " + script}}
	}
	// Classic yarn fails on a package that lacks the script, and npm reads the same workspaces.
	return task{run: []string{"npm run " + script + " --if-present {targets}"}, targetsArg: "--workspace {target}", fullArg: "--workspaces"}
}

// memberGlobs covers the packages of a workspace, and any that are added beside them.
func memberGlobs(members []string) []string {
	var globs []string
	for _, dir := range members {
		if parent := path.Dir(dir); parent != "." && !slices.Contains(members, parent) {
			dir = parent + "/*"
		}
		globs = append(globs, dir)
	}
	slices.Sort(globs)
	return slices.Compact(globs)
}

func nodeProject(f folder) (*project, error) {
	if !f.has("package.json") {
		return nil, nil
	}
	root, err := readPackage(f, ".")
	if err != nil {
		return nil, err
	}
	dirs, err := targets.WorkspacePackages(f.FS)
	if err != nil {
		return nil, err
	}
	var members []*packageFile
	for _, dir := range dirs {
		pkg, err := readPackage(f, dir)
		if err != nil {
			return nil, err
		}
		members = append(members, pkg)
	}
	m, globs := detectManager(f, root), memberGlobs(dirs)
	keep := []string{"node_modules"}
	for _, glob := range globs {
		keep = append(keep, glob+"/node_modules")
	}
	p := &project{kind: "node", setupName: "INSTALL", setup: m.setup(f, globs)}
	if version := strings.TrimPrefix(strings.TrimSpace(cmp.Or(f.text(".nvmrc"), f.text(".node-version"))), "v"); version != "" && strings.Trim(version, "0123456789.") == "" {
		p.pin = `{node: "` + version + `"}`
	}

	// The root's script knows best. Without one, each package runs its own.
	find := func(scripts ...string) (task, bool) {
		for _, script := range scripts {
			if root.has(script) {
				return task{run: []string{m.name + " run " + script}}, true
			}
			if slices.ContainsFunc(members, func(pkg *packageFile) bool { return pkg.has(script) }) {
				return m.everyPackage(script), true
			}
		}
		return task{}, false
	}
	build, builds := find("build")
	if builds {
		build.run[0], build.targetsArg = strings.ReplaceAll(build.run[0], "{targets}", build.fullArg), ""
	}
	test, tested := find("test", "test:unit")
	if !tested && m.name == "bun" && len(f.files(func(base string) bool { return strings.Contains(base, ".test.") })) > 0 {
		test, tested = task{run: []string{"bun test"}}, true
	}
	// Tests and types of a library, or of packages that use each other, often need the built files.
	isLibrary := len(members) > 0 || len(root.Main)+len(root.Module)+len(root.Exports)+len(root.Bin) > 0
	add := func(t task, role string, needsBuild bool) {
		t.role, t.keep = role, keep
		t.inCheck = role == "test" || role == "typecheck" || !tested
		if needsBuild && builds && isLibrary {
			t.run = append([]string{build.run[0]}, t.run...)
		}
		if t.targetsArg != "" {
			p.discover = manifest.NPM
		}
		p.tasks = append(p.tasks, t)
	}
	if tested {
		add(test, "test", !strings.Contains(root.Scripts["pretest"]+root.Scripts["test"], "build"))
	}
	if lint, ok := find("lint"); ok {
		add(lint, "lint", false)
	}
	if types, ok := find("typecheck", "type-check", "check-types"); ok {
		add(types, "typecheck", true)
	}
	if builds {
		add(build, "build", false)
	}
	if len(p.tasks) == 0 {
		return nil, nil
	}
	if !tested {
		p.notes = append(p.notes, "package.json has no test script, so check runs no JavaScript tests")
	}
	return p, nil
}
