package starter

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/ciresk/ciresk/e2e/need"
	"github.com/ciresk/ciresk/manifest"
)

// treeOf makes files from "name: content" lines, in which "|" is a newline.
func treeOf(listing string) fstest.MapFS {
	tree := fstest.MapFS{}
	for line := range strings.Lines(strings.TrimSpace(listing)) {
		name, content, _ := strings.Cut(strings.TrimSpace(line), ":")
		tree[name] = &fstest.MapFile{Data: []byte(strings.ReplaceAll(strings.TrimSpace(content), "|", "\n"))}
	}
	return tree
}

func start(t *testing.T, tree fstest.MapFS) (*Starter, *manifest.Manifest) {
	t.Helper()
	s, err := For(tree)
	if err != nil {
		t.Fatal(err)
	}
	m, err := manifest.Parse("ci.yaml", []byte(s.Text))
	if err != nil || len(m.Warnings) > 0 {
		t.Fatalf("%v in:\n%s", err, s.Text)
	}
	return s, m
}

// fullCheck joins all that a full run of check involves.
func fullCheck(t *testing.T, s *Starter, m *manifest.Manifest) string {
	t.Helper()
	plan, err := m.Plan("check")
	if err != nil {
		t.Fatal(err)
	}
	text := strings.Join(s.Notes, "\n") + "\ndiscover=" + string(m.Targets.Discover) + "\n"
	for _, task := range plan {
		text += task.Command(nil, true) + "\nkeep=" + strings.Join(task.Keep, ",") + "\n"
		for _, value := range task.Env {
			text += value
		}
	}
	return text
}

func TestCheckRunsEachKindOfProject(t *testing.T) {
	const tested, python = `{"scripts": {"test": "jest"}}`, "\ntests/test_a.py:"
	for name, c := range map[string]struct {
		files string
		// want lists text that check holds, or after "!" does not.
		want []string
	}{
		"go":           {"go.mod: module a\na_test.go:\nMakefile: test:", []string{"go test ./...", "discover=go", "!go vet", "!make"}},
		"go untested":  {"go.mod: module a\na.go:", []string{"no Go tests yet"}},
		"go modules":   {"go.mod: module a\na.go:\nmy sdk/go.mod:\nmy sdk/x/a_test.go:\ntestdata/go.mod:\ntestdata/a_test.go:", []string{"go test -C './my sdk' ./...", "!testdata"}},
		"go.work":      {"go.work: use ./a|use ./b\na/go.mod:\na/a_test.go:\nb/go.mod:", []string{"go test ./a/... ./b/...", "!GOWORK"}},
		"crate":        {"Cargo.toml: [package]", []string{"cargo test --no-fail-fast\n", "keep=target", "!clippy"}},
		"crates":       {"Cargo.toml: [workspace]", []string{"cargo test --no-fail-fast --workspace", "discover=cargo"}},
		"npm":          {"package.json: " + tested + "\npackage-lock.json:", []string{"npm ci", "npm run test", "keep=node_modules"}},
		"npm, no lock": {"package.json: \ufeff" + tested, []string{"--no-package-lock", "!npm ci"}},
		"npm library":  {`package.json: {"main": "dist/a.js", "scripts": {"test": "jest", "build": "tsc", "prepare": "husky"}}`, []string{"npm run build\nnpm run test", "!run prepare"}},
		"npm workspace": {`package.json: {"workspaces": ["p/*", "site"]}` + "\np/a/package.json: " + tested + "\nsite/package.json: {}",
			[]string{"npm run test --if-present --workspaces", "keep=node_modules,p/*/node_modules,site/node_modules", "p/*/package.json", "discover=npm"}},
		"pnpm": {`package.json: {"packageManager": "pnpm@9.1.0+sha512.f"}` + "\npnpm-lock.yaml:\npnpm-workspace.yaml: packages: [p/*]\np/a/package.json: " + tested,
			[]string{"pnpm@9.1.0\n", "pnpm install --frozen-lockfile", "pnpm --recursive run --if-present test"}},
		"yarn":        {"package.json: " + tested + "\nyarn.lock:", []string{"yarn install --frozen-lockfile", "yarn run test"}},
		"modern yarn": {"package.json: " + tested + "\nyarn.lock:\n.yarnrc.yml:", []string{"yarn install --immutable"}},
		"bun":         {"package.json: {}\nbun.lock:\na.test.ts:", []string{"bun install --frozen-lockfile", "bun test"}},
		"python":      {"pyproject.toml: [project]|dependencies = []\nsrc/a.py:" + python, []string{`PYTHONPATH="$PWD/src:$PWD"`, "!-e ."}},
		"pip": {`pyproject.toml: [build-system]|[project]|dependencies = ["attrs"]|[project.optional-dependencies]|test = ["hypothesis"]` + python,
			[]string{"pytest -e '.[test]'", "python -m pytest"}},
		"requirements":  {"requirements.txt: flask==3\nrequirements-dev.txt: pytest" + python, []string{"-r requirements.txt -r requirements-dev.txt", "!-e ."}},
		"uv":            {`pyproject.toml: [dependency-groups]|dev = ["pytest>=8"]` + "\nuv.lock:" + python, []string{"uv run --frozen --exact $copied python -m pytest", "keep=.venv"}},
		"make":          {"Makefile: CC := cc|all: a|check: all", []string{"make all\nmake check"}},
		"make untested": {"Makefile: app: a.c", []string{"only builds", "make\n"}},
		"cmake":         {"CMakeLists.txt: enable_testing()", []string{"--no-tests=error", `rm -rf "$HOME/build"`}},
		"uv, compiled":  {`pyproject.toml: [project]|name = "a"|[build-system]|requires = ["maturin"]` + "\nuv.lock:" + python, []string{"--reinstall-package a "}},
		"included requirements": {"requirements.txt: -r deps/a.txt|./lib\ndeps/a.txt: --constraint=b.txt|-r a.txt\ndeps/b.txt:" + python,
			[]string{"cat requirements.txt deps/a.txt deps/b.txt;", "--no-deps ./lib"}},
		"two venvs":  {"a/requirements.txt: attrs\na/test_a.py:\nb/pytest.ini:\nb/test_b.py:", []string{"$HOME/project-1/venv", "$HOME/project-2/venv", "!$HOME/venv"}},
		"two kinds":  {"go.mod: module a\na_test.go:\npackage.json: " + tested, []string{"go test ./...", "npm run test", "discover=\n"}},
		"subfolders": {"back énd/Cargo.toml:\nweb/package.json: " + tested, []string{"cd './back énd'\ncargo test", "keep=back énd/target", "cd ./web\neval"}},
		"left out":   {"go.mod: module a\na_test.go:\nweb/package.json: " + tested, []string{"leaves out the node project in web"}},
	} {
		t.Run(name, func(t *testing.T) {
			s, m := start(t, treeOf(c.files))
			got := fullCheck(t, s, m)
			for _, want := range c.want {
				if text, absent := strings.CutPrefix(want, "!"); strings.Contains(got, text) == absent {
					t.Errorf("want %q in:\n%s", want, got)
				}
			}
		})
	}
}

func TestCheckFailsWhenThereIsNothingToRun(t *testing.T) {
	for _, files := range []string{
		"README.md:",
		`package.json: {"scripts": {"test": "echo \"Error: no test specified\" && exit 1"}}`,
		`package.json: {"workspaces": ["p/*"]}` + "\n" + `p/a/package.json: {"scripts": {"test": "exit 0"}}`,
		"Makefile: help:|deploy:",
		"go.mod: module a",
		"pyproject.toml:\na.py:",
	} {
		s, m := start(t, treeOf(files))
		if got := fullCheck(t, s, m); len(s.Found) > 0 || !strings.Contains(got, "\nexit 1\n") {
			t.Errorf("%s: found %q, and check is:\n%s", files, s.Found, got)
		}
	}
}

func TestInstallRunsOnlyWhenTheLockChangedOrItFailed(t *testing.T) {
	bash, dir := need.Tool(t, "bash"), t.TempDir()
	script := whenChanged("cat lock", "stamp", "echo installing", "grep -qv broken lock")
	for i, step := range []struct {
		lock     string
		installs bool
	}{{"one", true}, {"one", false}, {"broken", true}, {"one", true}, {"two", true}, {"two", false}} {
		if err := os.WriteFile(filepath.Join(dir, "lock"), []byte(step.lock), 0o644); err != nil {
			t.Fatal(err)
		}
		cmd := exec.Command(bash, "-e", "-o", "pipefail", "-c", script)
		cmd.Dir = dir
		out, err := cmd.CombinedOutput()
		if strings.Contains(string(out), "installing") != step.installs || (err != nil) != (step.lock == "broken") {
			t.Fatalf("step %d with lock %s: %v, %s", i, step.lock, err, out)
		}
	}
}

func TestRootIsTheProjectOrItsWorkspace(t *testing.T) {
	tree := treeOf(`
		api/go.mod:
		api/pkg/a.go:
		rust/Cargo.toml: [workspace]
		rust/crates/a/Cargo.toml: [package]
		rust/docs/package.json: {}
		rust/own/.ciresk/ci.yaml:
		c/Makefile: test:
		notes/a.txt:`)
	for dir, want := range map[string]string{
		"api/pkg": "api", "rust/crates/a": "rust", "rust/docs": "rust/docs", "rust/own": "rust/own", "c": "c", "notes": ".", "": ".",
	} {
		if got := Root(tree, dir); got != want {
			t.Errorf("Root(%q) = %q, want %q", dir, got, want)
		}
	}
}
