package shellguard

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/ciresk/ciresk/manifest"
)

const testManifest = `
targets: {discover: cargo}
guard:
  deny:
    - {command: make test, use: ciresk ci test}
    - {command: npx jest, use: ciresk ci run unit --wait}
    - {command: pytest, use: ciresk ci test}
tasks:
  check: {needs: [lint, test]}
  lint: {run: cargo clippy}
  build: {run: cargo build}
  test: {run: cargo test, targets_arg: "-p {target}"}
`

func parseManifest(t testing.TB, text string) *manifest.Manifest {
	t.Helper()
	m, err := manifest.Parse("ci.yaml", []byte(text))
	if err != nil {
		t.Fatal(err)
	}
	return m
}

func layout(t testing.TB) (home string) {
	t.Helper()
	home = t.TempDir()
	for _, dir := range []string{"repo/.git", "repo/sub", "other/.git", "with space"} {
		if err := os.MkdirAll(filepath.Join(home, dir), 0o755); err != nil {
			t.Fatal(err)
		}
	}
	return home
}

// judge words the outcome as the table does: the replacement, or each push as
// "push FOLDER REVISIONS" with a mark for each earlier step, or "?" if unforeseeable.
func judge(t testing.TB, m *manifest.Manifest, home string, shell Shell, text string) string {
	t.Helper()
	aliases := map[string]string{"p": "push", "ship": "!git add -A && git commit -m x && git push", "st": "status"}
	commands, err := Commands(Script{
		Shell: shell, Text: text, Dir: filepath.Join(home, "repo"), Home: home,
		GitAlias: func(_, name string) string { return aliases[name] },
	})
	if err != nil {
		return "error"
	}
	for _, c := range commands {
		if d, ok := Deny(c, m); ok {
			return d.Use
		}
	}
	var outcomes []string
	for _, p := range Pushes(commands) {
		dir, _ := filepath.Rel(home, p.Dir)
		outcome := fmt.Sprintf("push %s %s", filepath.ToSlash(dir), strings.Join(append(p.Revisions, p.Globs...), ","))
		for _, step := range p.Steps {
			outcome += " +" + []string{"stage", "commit", "label", "branch"}[step.Kind]
		}
		if p.Unforeseeable != "" {
			outcome = "?"
		}
		outcomes = append(outcomes, outcome)
	}
	return strings.Join(outcomes, "; ")
}

func TestShellLines(t *testing.T) {
	m, home := parseManifest(t, testManifest), layout(t)
	for file, shell := range map[string]Shell{"bash.txt": Bash, "powershell.txt": PowerShell} {
		data, err := os.ReadFile(filepath.Join("testdata", file))
		if err != nil {
			t.Fatal(err)
		}
		want := ""
		for n, line := range strings.Split(string(data), "\n") {
			if heading, ok := strings.CutPrefix(line, "== "); ok {
				want = strings.TrimPrefix(heading, "allow")
			} else if line != "" {
				if got := judge(t, m, home, shell, strings.NewReplacer("⏎", "\n", "␍", "\r").Replace(line)); got != want {
					t.Errorf("%s:%d: %s\n got %q\nwant %q", file, n+1, line, got, want)
				}
			}
		}
	}
}

func TestWithoutAManifestOnlyWorkspaceWideCargoIsDenied(t *testing.T) {
	for text, want := range map[string]string{
		"cargo build --workspace":               "ciresk ci build",
		"cargo check --all-targets --workspace": "ciresk ci check",
		"cargo +nightly clippy --all":           "ciresk ci lint",
		"cd /; cargo test --workspace | tail":   "ciresk ci test",
		"cargo nextest run --workspace":         "ciresk ci test",
		"cargo test":                            "",
		"cargo test -p core":                    "",
		"cargo test --all-features":             "",
		"cargo test -- --workspace":             "",
		"cargo fmt --all":                       "",
		"cargo update --workspace":              "",
		"npm test --workspace x":                "",
		"echo cargo test --workspace":           "",
	} {
		commands, err := Commands(Script{Text: text, Dir: "/"})
		if err != nil {
			t.Fatal(err)
		}
		got := ""
		for _, c := range commands {
			if d, ok := DenyWorkspaceWide(c); ok {
				got = d.Use
			}
		}
		if got != want {
			t.Errorf("%s: got %q, want %q", text, got, want)
		}
	}
}

func TestReplacementIsATaskThatExists(t *testing.T) {
	for tasks, want := range map[string]string{
		"tasks: {test: {run: x}}":  "ciresk ci test",
		"tasks: {check: {run: x}}": "ciresk ci check",
		"tasks: {docs: {run: x}}":  "ciresk ci exec -- cargo test -p core 'a b'",
	} {
		if got := judge(t, parseManifest(t, tasks), layout(t), Bash, `cargo test -p core "a b"`); got != want {
			t.Errorf("%s: got %q, want %q", tasks, got, want)
		}
	}
}

func TestScriptsThatMultiplyAreRefused(t *testing.T) {
	calls := "f0() { :; }\n"
	for i := 1; i < 30; i++ {
		calls += fmt.Sprintf("f%d() { f%d; f%d; }\n", i, i-1, i-1)
	}
	for name, s := range map[string]Script{
		"too long":  {Text: strings.Repeat("x", MaxBytes+1)},
		"functions": {Text: calls + "f29"},
		"variables": {Text: "a=xx\n" + strings.Repeat("a=$a$a\n", 60)},
		"wrappers":  {Text: strings.Repeat("env ", 10_000) + "git push"},
		"groups":    {Shell: PowerShell, Text: strings.Repeat("(", 100_000)},
	} {
		if _, err := Commands(s); err == nil {
			t.Errorf("%s: accepted", name)
		}
	}
}

func FuzzCommands(f *testing.F) {
	for _, seed := range []string{"cd sub && git push -u origin a:b", "x=$(cargo t) bash <<E\n${y:-`z`}\nE", "if ($?) { & 'git' push } # c", "env -S -= -C"} {
		f.Add(seed)
	}
	m, home := parseManifest(f, testManifest), layout(f)
	f.Fuzz(func(t *testing.T, text string) {
		for _, shell := range []Shell{Bash, PowerShell} {
			if got := judge(t, m, home, shell, text); !Known(got) {
				t.Errorf("%q: the outcome %q shows a placeholder", text, got)
			}
		}
		if got := judge(t, m, home, Bash, "echo "+manifest.ShellQuote(text)); got != "" && len(text) < MaxBytes/8 && strings.ToValidUTF8(text, "") == text {
			t.Errorf("quoted text %q was taken for a command: %s", text, got)
		}
	})
}
