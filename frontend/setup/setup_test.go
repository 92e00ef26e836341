package setup

import (
	"encoding/json"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/ciresk/ciresk/e2e/seeded"
	"github.com/ciresk/ciresk/frontend/hook"
	"github.com/ciresk/ciresk/frontend/worktree/treetest"
	"github.com/ciresk/ciresk/manifest"
)

type files = map[string]string

func project(t *testing.T, client hook.Client, content files) Options {
	t.Helper()
	o := Options{Client: client, Dir: t.TempDir(), Program: "ciresk", Release: "v1.0.0", Instructions: true, Hooks: true, Guard: true, MCP: true}
	for name, text := range content {
		path := filepath.Join(o.Dir, name)
		must(t, os.MkdirAll(filepath.Dir(path), 0o755))
		must(t, os.WriteFile(path, []byte(text), 0o600))
	}
	return o
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// run returns every file afterwards.
func run(t *testing.T, o Options) (files, error) {
	t.Helper()
	changes, err := Plan(t.Context(), o)
	if err == nil {
		err = Apply(o.Dir, changes)
	}
	after := files{}
	must(t, fs.WalkDir(os.DirFS(o.Dir), ".", func(name string, _ fs.DirEntry, err error) error {
		if data, err := os.ReadFile(filepath.Join(o.Dir, name)); err == nil {
			after[name] = string(data)
		}
		return err
	}))
	return after, err
}

const usersSettings = `{
	"zeta": 1.50, "big": 12345678901234567890,
	"hooks": {
		"PreToolUse": [{"matcher": "Bash", "hooks": [{"type": "command", "command": "lint && ciresk ci hook pretooluse"}]}],
		"Notification": []
	},
	"env": {"A": "<\u00e9>"}
}
`

func TestSetupKeepsWhatTheUserWroteAndRemoveRestoresIt(t *testing.T) {
	for name, c := range map[string]struct {
		client hook.Client
		before files
	}{
		"nothing there": {hook.ClaudeCode, files{}},
		"claude-code":   {hook.ClaudeCode, files{"CLAUDE.md": "# Mine\n", ".claude/settings.json": usersSettings, ".mcp.json": `{"mcpServers":{"other":{"url":"x"}}}`}},
		"windows":       {hook.ClaudeCode, files{".claude/CLAUDE.md": "\ufeffé\r\nno end", ".claude/settings.json": "\ufeff" + strings.ReplaceAll(usersSettings, "\n", "\r\n")}},
		"own entry":     {hook.ClaudeCode, files{".mcp.json": `{"mcpServers":{"ciresk":{"type":"http","url":"x"}}}`}},
		"codex":         {hook.Codex, files{"AGENTS.override.md": "mine\n\n", ".codex/config.toml": "# note\nmodel = 'x'\n[mcp_servers.other]\nurl = 'y'\n"}},
		"codex's own":   {hook.Codex, files{".codex/config.toml": "[mcp_servers.ciresk]\nurl = 'y'\n"}},
		"cursor":        {hook.Cursor, files{".cursor/hooks.json": `{"version":1,"hooks":{"stop":[{"command":"mine"}]}}`}},
		"bare cursor":   {hook.Cursor, files{}},
	} {
		t.Run(name, func(t *testing.T) {
			o := project(t, c.client, c.before)
			first, err := run(t, o)
			must(t, err)
			hooks := strings.TrimPrefix(first[hooksFile(c.client)], "\ufeff")
			if len(first) != 3 || !json.Valid([]byte(hooks)) || strings.Count(hooks, "--full") != 1 {
				t.Fatalf("installed %q", first)
			}
			if second, err := run(t, o); err != nil || !maps.Equal(first, second) {
				t.Errorf("the second run (%v) gave\n%q, after\n%q", err, second, first)
			}
			o.Remove = true
			for range 2 {
				if after, err := run(t, o); err != nil || !maps.Equal(after, c.before) {
					t.Errorf("remove (%v) left\n%q, want\n%q", err, after, c.before)
				}
			}
		})
	}
}

func TestNothingIsWrittenIfOneFileCannotBeUnderstood(t *testing.T) {
	for _, c := range []struct {
		client           hook.Client
		name, text, want string
	}{
		{hook.ClaudeCode, ".mcp.json", "{\n// note\n}", "line 2"},
		{hook.ClaudeCode, ".mcp.json", "[]", "JSON object"},
		{hook.ClaudeCode, ".claude/settings.json", `{"hooks":{"Stop":{}}}`, "hooks.Stop"},
		{hook.ClaudeCode, "CLAUDE.md", markdownBlock.begin + "\nmine", "one pair"},
		{hook.ClaudeCode, "CLAUDE.md", "\xff\xfea\x00", "UTF-8"},
		{hook.Codex, ".codex/config.toml", "a = ", "TOML"},
		{hook.Codex, ".codex/config.toml", "mcp_servers = {}\n", "--no-mcp"},
	} {
		before := files{c.name: c.text}
		after, err := run(t, project(t, c.client, before))
		if err == nil || !strings.Contains(err.Error(), c.name) || !strings.Contains(err.Error(), c.want) || !maps.Equal(after, before) {
			t.Errorf("%s holding %q: got %v and %q, want an error with %q", c.name, c.text, err, after, c.want)
		}
	}
}

func TestLinksAreFollowedOnlyWithinTheProject(t *testing.T) {
	o := project(t, hook.ClaudeCode, files{"AGENTS.md": "shared\n"})
	must(t, os.Symlink("AGENTS.md", filepath.Join(o.Dir, "CLAUDE.md")))
	after, err := run(t, o)
	if info, _ := os.Stat(filepath.Join(o.Dir, "AGENTS.md")); err != nil || !strings.Contains(after["AGENTS.md"], "ciresk ci check") ||
		!isSymlink(filepath.Join(o.Dir, "CLAUDE.md")) || info.Mode().Perm() != 0o600 {
		t.Errorf("got %v, %q", err, after)
	}
	o.Client = hook.Cursor
	must(t, os.Symlink(t.TempDir(), filepath.Join(o.Dir, ".cursor")))
	if _, err := run(t, o); err == nil || !strings.Contains(err.Error(), "outside the project") {
		t.Errorf("a link out of the project gave %v", err)
	}
}

func TestUpgradeRenewsTheReleaseAndKeepsTheUsersFlags(t *testing.T) {
	o := project(t, hook.ClaudeCode, nil)
	o.Program = "/opt/my tools/ciresk"
	first, err := run(t, o)
	must(t, err)
	tuned := strings.Replace(first[".claude/settings.json"], "--full", "--full --timeout 20m", 1)
	o = project(t, hook.ClaudeCode, files{".claude/settings.json": tuned})
	if reports := Examine(o.Dir, "", "v1.0.0"); len(reports) != 1 || !strings.Contains(reports[0].Problem, "not there") {
		t.Errorf("a missing program gave %+v", reports)
	}
	o.Release = "v2.0.0"
	second, err := run(t, o)
	if want := strings.NewReplacer("v1.0.0", "v2.0.0", "'/opt/my tools/ciresk'", "ciresk").Replace(tuned); err != nil || second[".claude/settings.json"] != want {
		t.Errorf("got %v and\n%s\nwant\n%s", err, second[".claude/settings.json"], want)
	}
}

func TestInstructionsFitTheManifest(t *testing.T) {
	m, err := manifest.Parse("ci.yaml", []byte(`{guard: {deny: [{command: make e2e, use: ciresk ci run e2e --wait}]}, tasks: {check: {needs: [lint]}, lint: {run: x}, docs: {run: x}}}`))
	must(t, err)
	text := instructions(m)
	for _, want := range []string{"`ciresk ci check`", "`ciresk ci lint`", "`ciresk ci run docs --wait`", "Instead of `make e2e`", "job id", "`succeeded`", "budget is 0"} {
		if !strings.Contains(text, want) {
			t.Errorf("no %q in\n%s", want, text)
		}
	}
	if strings.Contains(text, "-p TARGET") || strings.Contains(text, "ciresk ci build") {
		t.Errorf("it offers what the manifest lacks:\n%s", text)
	}
}

func TestGitHookOfAnotherKindIsLeftAlone(t *testing.T) {
	treetest.Isolate(t)
	for text, want := range map[string]string{"#!/usr/bin/env python3\npass\n": "not a shell script", "#!/bin/sh\ntrue\n": "not executable"} {
		o := Options{Client: Git, Dir: treetest.New(t).Path("."), Hooks: true}
		must(t, os.MkdirAll(filepath.Join(o.Dir, ".git", "hooks"), 0o755))
		must(t, os.WriteFile(filepath.Join(o.Dir, ".git", "hooks", "pre-push"), []byte(text), 0o600))
		if _, err := Plan(t.Context(), o); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
	}
}

func TestAnyTextSurvivesTheBlock(t *testing.T) {
	seeded.Check(t, func(t *rapid.T) {
		text := rapid.StringOfN(rapid.SampledFrom([]rune("a\n\r \ufeff")), 0, 6, -1).Draw(t, "text")
		with, _ := editPlain(text, Options{}.editInstructions)
		if without, err := editPlain(with, Options{Remove: true}.editInstructions); err != nil || without != text {
			t.Fatalf("got %q, %v", without, err)
		}
	})
}
