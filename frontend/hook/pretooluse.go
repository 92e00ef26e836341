package hook

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/ciresk/ciresk/frontend/api"
	"github.com/ciresk/ciresk/frontend/render"
	"github.com/ciresk/ciresk/frontend/shellguard"
	"github.com/ciresk/ciresk/frontend/worktree"
	"github.com/ciresk/ciresk/manifest"
)

// DefaultDeadline ends the push gate before the 600 s after which a client, by
// default, gives up on a hook and runs the command.
const DefaultDeadline = 9 * time.Minute

// PreToolUse is the command guard and, if full, the push gate.
func (h Hook) PreToolUse(ctx context.Context, full bool, deadline time.Duration) error {
	e, err := h.read()
	e.Name = preToolEvent
	g := &gate{connect: h.Connect, request: api.SubmitRequest{Actor: h.actor(e), Session: e.SessionID, Agent: true}}
	var reason string
	if err == nil {
		ctx, cancel := context.WithTimeoutCause(ctx, deadline, fmt.Errorf("there was no verdict within %s", deadline))
		defer cancel()
		reason, err = inTime(ctx, func() (string, error) { return h.judgeCommand(ctx, e, g, full) })
	}
	// Refusing every command would leave the agent no way to repair the hook.
	mayPush := g.started.Load() || full && (strings.Contains(e.raw, "push") || strings.Contains(e.raw, "pr create"))
	if err != nil && mayPush {
		reason = "Ciresk denied this command: it publishes commits, and " + g.explain(err)
	} else if err != nil {
		fmt.Fprintf(h.Stderr, "ciresk: the command was not judged: %v\n", err)
	}
	if reason == "" {
		return nil
	}
	return h.object(e, reason)
}

func (h Hook) judgeCommand(ctx context.Context, e *event, g *gate, full bool) (reason string, err error) {
	script, isShell, err := e.script()
	if !isShell || err != nil {
		return "", err
	}
	script.Home = h.Getenv("HOME")
	if full {
		script.GitAlias = func(dir, name string) string {
			alias, _ := worktree.Git(ctx, dir, nil, "config", "--get", "alias."+name)
			return alias
		}
	}
	commands, err := shellguard.Commands(script)
	if err != nil {
		return "", err
	}
	projects := projects{}
	for _, c := range commands {
		denial, denied := shellguard.DenyWorkspaceWide(c)
		if full {
			m, inProject := projects.at(c.Dir)
			denial, denied = shellguard.Deny(c, m)
			denied = denied && inProject
		}
		if denied {
			return fmt.Sprintf("Ciresk denied `%s`: here that work runs on the cell, which caches it and answers with a short summary. Nothing in this command was run. Use `%s` instead.",
				render.Line(denial.Command), render.Line(denial.Use)), nil
		}
	}
	for _, push := range shellguard.Pushes(commands) {
		if !full {
			break
		}
		var gated bool
		if push.Dir, gated = projects.gating(push.Dir, script.Dir, h.Getenv("CLAUDE_PROJECT_DIR")); !gated {
			continue
		}
		if reason, err := g.judgeAgentPush(ctx, push); reason != "" || err != nil {
			return fmt.Sprintf("Ciresk denied `%s`, and nothing in this command was run: %s", push.Label, reason), err
		}
	}
	return "", nil
}

// script returns the shell text of a tool call. It starts in the document's
// folder: CLAUDE_PROJECT_DIR stays behind when the agent moves to a worktree.
func (e *event) script() (s shellguard.Script, isShell bool, err error) {
	switch e.ToolName {
	case "Bash", "Shell":
	case "PowerShell":
		s.Shell = shellguard.PowerShell
	default:
		return s, false, nil
	}
	input := struct {
		Command string `json:"command"`
		Workdir string `json:"workdir"`
	}{Command: e.Command}
	if len(e.ToolInput) > 0 {
		if err := json.Unmarshal(e.ToolInput, &input); err != nil {
			return s, true, fmt.Errorf("read the tool's input: %w", err)
		}
	}
	if s.Text, s.Dir = input.Command, input.Workdir; !filepath.IsAbs(s.Dir) {
		s.Dir, err = filepath.Abs(filepath.Join(e.Cwd, s.Dir))
	}
	return s, true, err
}

// projects remembers the manifest that governs each folder.
type projects map[string]project

type project struct {
	manifest *manifest.Manifest
	found    bool
}

// at returns nil for a broken manifest, which must not stop the agent from repairing it.
func (known projects) at(dir string) (m *manifest.Manifest, found bool) {
	p, seen := known[dir]
	if !seen {
		if root, err := findManifest(dir); err == nil {
			p.found = true
			p.manifest, _ = manifest.Load(os.DirFS(root), manifest.Path)
		}
		known[dir] = p
	}
	return p.manifest, p.found
}

// gating returns the folder whose manifest gates a push from dir, if any. A push
// publishes the whole repository, so outside any project that is the first of
// the agent's own folders that is in a project of the same working tree.
func (known projects) gating(dir string, own ...string) (string, bool) {
	if _, inProject := known.at(dir); inProject {
		return dir, true
	}
	pushed, err := worktree.Open(dir, "")
	if err != nil {
		return "", false
	}
	for _, other := range own {
		if _, inProject := known.at(other); other == "" || !inProject {
			continue
		}
		if tree, err := worktree.Open(other, ""); err == nil && tree.Root == pushed.Root {
			return other, true
		}
	}
	return "", false
}

// findManifest follows links first, as git and the check do.
func findManifest(dir string) (string, error) {
	if resolved, err := filepath.EvalSymlinks(dir); err == nil {
		dir = resolved
	}
	return manifest.Find(dir)
}
