// Package setup connects a coding agent, or git, to a project.
//
// Invariants: only Ciresk's own entries change, and every other byte of a file
// stays. If one file cannot be understood, none is written. A second run changes
// nothing. No file gets a token, and no link leads a write out of the project.
package setup

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"unicode/utf8"

	"github.com/ciresk/ciresk/frontend/api"
	"github.com/ciresk/ciresk/frontend/hook"
	"github.com/ciresk/ciresk/manifest"
)

// Git is the one client that is no agent.
const Git hook.Client = "git"

// Options say what to install, and where.
type Options struct {
	Client hook.Client
	// Dir holds the manifest, or would. Manifest is nil if there is none.
	Dir      string
	Manifest *manifest.Manifest
	// Program is what the entries start, and Release its version.
	Program, Release string
	// A part that is not chosen is left as it is. Guard is one of the hooks.
	Instructions, Hooks, Guard, MCP bool
	Remove                          bool
}

// An Action is what happens to a file.
type Action string

// The actions.
const (
	Create    Action = "create"
	Update    Action = "update"
	Delete    Action = "delete"
	Unchanged Action = "unchanged"
)

// A Change is what one file will hold.
type Change struct {
	// Path is relative to the project's folder.
	Path   string `json:"path"`
	Action Action `json:"action"`
	// What names the part that the file carries.
	What string `json:"what"`

	target, text string
	mode         fs.FileMode
}

// A part is one file, and how to put Ciresk into its text or take it out.
type part struct {
	path, what string
	edit       func(text string) (string, error)
}

// Plan works out the changes, and makes none.
func Plan(ctx context.Context, o Options) ([]Change, error) {
	parts, err := o.parts(ctx)
	if err != nil {
		return nil, err
	}
	changes := []Change{}
	for _, p := range parts {
		c, err := o.change(p)
		if err != nil {
			return nil, api.Errorf(api.CodeUsage, "%s: %v; no file was changed", c.Path, err)
		}
		changes = append(changes, c)
	}
	return changes, nil
}

func (o Options) parts(ctx context.Context) ([]part, error) {
	var instructions, hooks, mcp part
	switch o.Client {
	case hook.ClaudeCode:
		instructions = part{path: "CLAUDE.md", edit: o.editInstructions}
		if !o.has("CLAUDE.md") && o.has(".claude/CLAUDE.md") {
			instructions.path = ".claude/CLAUDE.md"
		}
		mcp = part{path: ".mcp.json", edit: o.editServers}
	case hook.Codex:
		instructions = part{path: "AGENTS.md", edit: o.editInstructions}
		if o.has("AGENTS.override.md") {
			instructions.path = "AGENTS.override.md" // Codex then ignores the other.
		}
		mcp = part{path: ".codex/config.toml", edit: o.editCodexConfig}
	case hook.Cursor:
		instructions = part{path: ".cursor/rules/ciresk.mdc", edit: o.editCursorRule}
		mcp = part{path: ".cursor/mcp.json", edit: o.editServers}
	case Git:
		if !o.Hooks {
			return nil, nil
		}
		p, err := o.gitHook(ctx)
		return []part{p}, err
	default:
		return nil, api.Errorf(api.CodeUsage, "unknown client %q; use claude-code, codex, cursor or git", o.Client)
	}
	hooks = part{path: hooksFile(o.Client), edit: o.editHooks}
	instructions.what, hooks.what, mcp.what = "instructions", "hooks", "MCP entry"
	var parts []part
	if o.Instructions {
		parts = append(parts, instructions)
	}
	if o.Hooks {
		parts = append(parts, hooks)
	}
	if o.MCP {
		parts = append(parts, mcp)
	}
	return parts, nil
}

func (o Options) has(name string) bool {
	_, err := os.Lstat(filepath.Join(o.Dir, name))
	return err == nil
}

func (o Options) change(p part) (c Change, err error) {
	c = Change{Path: p.path, What: p.what, target: p.path, mode: 0o644}
	if p.what == gitHookPart {
		c.mode = 0o755
	}
	if filepath.IsAbs(p.path) {
		c.Path, _ = filepath.Rel(o.Dir, p.path)
	} else if c.target, err = o.locate(p.path); err != nil {
		return c, err
	}
	data, err := os.ReadFile(c.target)
	exists := err == nil
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return c, err
	}
	if !utf8.Valid(data) {
		return c, errors.New("it is not UTF-8 text; convert it, or add the entries by hand")
	}
	if c.text, err = editPlain(string(data), p.edit); err != nil {
		return c, err
	}
	switch {
	case c.text == string(data):
		c.Action = Unchanged
	case !exists:
		c.Action = Create
	case c.text == "" && !isSymlink(filepath.Join(o.Dir, p.path)):
		c.Action = Delete
	default:
		c.Action = Update
	}
	return c, nil
}

// editPlain lets edit work on text without a byte order mark or, if it has
// them throughout, carriage returns.
func editPlain(text string, edit func(string) (string, error)) (string, error) {
	text, hasMark := strings.CutPrefix(text, "\ufeff")
	crlf := strings.Contains(text, "\r\n") && strings.Count(text, "\r\n") == strings.Count(text, "\n")
	if crlf {
		text = strings.ReplaceAll(text, "\r\n", "\n")
	}
	text, err := edit(text)
	if crlf {
		text = strings.ReplaceAll(text, "\n", "\r\n")
	}
	if hasMark {
		text = "\ufeff" + text
	}
	return text, err
}

// locate follows links, such as CLAUDE.md to AGENTS.md, within the project. A
// cloned repository must not be able to aim them at the user's other files.
func (o Options) locate(name string) (string, error) {
	root, err := filepath.EvalSymlinks(o.Dir)
	if err != nil {
		return "", err
	}
	path := root
	for element := range strings.SplitSeq(name, "/") {
		if path = filepath.Join(path, element); !isSymlink(path) {
			continue
		}
		if path, err = filepath.EvalSymlinks(path); err != nil {
			return "", errors.New("it is a broken link; remove the link, or create its target")
		}
		if !inside(path, root) || strings.Contains(filepath.ToSlash(path[len(root):])+"/", "/.git/") {
			return "", fmt.Errorf("it leads to %s, outside the project's files; replace the link, or add the entries by hand", path)
		}
	}
	return path, nil
}

func isSymlink(path string) bool {
	_, err := os.Readlink(path)
	return err == nil
}

func inside(path, dir string) bool {
	rel, err := filepath.Rel(dir, path)
	return err == nil && filepath.IsLocal(rel)
}

// Apply makes the changes.
func Apply(dir string, changes []Change) error {
	for _, c := range changes {
		var err error
		switch c.Action {
		case Create, Update:
			err = c.write()
		case Delete:
			err = os.Remove(c.target)
			if c.What != gitHookPart {
				removeEmptyParents(dir, c.Path)
			}
		}
		if err != nil {
			return api.Errorf(api.CodeUsage, "%s %s: %v", c.Action, c.Path, err)
		}
	}
	return nil
}

func removeEmptyParents(root, name string) {
	for dir := filepath.Dir(name); dir != "."; dir = filepath.Dir(dir) {
		if path := filepath.Join(root, dir); isSymlink(path) || os.Remove(path) != nil {
			return
		}
	}
}

// write replaces the file in one step, so that a full disk cannot cut short what the user wrote.
func (c Change) write() error {
	if info, err := os.Stat(c.target); err == nil {
		c.mode = info.Mode().Perm()
	}
	if err := os.MkdirAll(filepath.Dir(c.target), 0o755); err != nil {
		return err
	}
	f, err := os.CreateTemp(filepath.Dir(c.target), ".ciresk-*")
	if err != nil {
		return err
	}
	defer os.Remove(f.Name())
	_, err = f.WriteString(c.text)
	if err := errors.Join(err, f.Chmod(c.mode), f.Sync(), f.Close()); err != nil {
		return err
	}
	return os.Rename(f.Name(), c.target)
}
