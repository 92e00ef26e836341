package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"

	urfave "github.com/urfave/cli/v2"

	"github.com/ciresk/ciresk/frontend/api"
	"github.com/ciresk/ciresk/frontend/hook"
	"github.com/ciresk/ciresk/frontend/render"
	"github.com/ciresk/ciresk/frontend/setup"
	"github.com/ciresk/ciresk/frontend/worktree"
	"github.com/ciresk/ciresk/manifest"
)

func noGuardFlag() urfave.Flag {
	return &urfave.BoolFlag{Name: "no-guard", Usage: "leave out the content guard's hooks"}
}

func setupCommand() *urfave.Command {
	return &urfave.Command{
		Name: "setup", Usage: "Connect a coding agent, or git, to this project", ArgsUsage: "CLIENT", Category: categorySetup,
		Description: `CLIENT is claude-code, codex, cursor or git. An agent gets instructions, hooks and the
MCP entry; git gets the pre-push hook. Everything else in their files stays as it is.

Examples:
  ciresk ci setup claude-code
  ciresk ci setup codex --no-mcp --dry-run
  ciresk ci setup git --remove`,
		Flags: []urfave.Flag{
			&urfave.BoolFlag{Name: "dry-run", Usage: "show what would change, and change nothing"},
			&urfave.BoolFlag{Name: "remove", Usage: "take out what setup put in"},
			&urfave.BoolFlag{Name: "no-instructions", Usage: "leave out the instructions"},
			&urfave.BoolFlag{Name: "no-hooks", Usage: "leave out all hooks"},
			noGuardFlag(),
			&urfave.BoolFlag{Name: "no-mcp", Usage: "leave out the MCP entry"},
		},
		Action: action(runSetup),
	}
}

func claudeSettingsCommand() *urfave.Command {
	return &urfave.Command{
		Name: "claude-settings", Usage: "Print Claude Code's hooks, to merge into its settings by hand", Category: categorySetup,
		Description: "The commands name this release. After an upgrade, `ciresk ci doctor` says to print them again.\n\nExamples:\n  ciresk ci claude-settings",
		Flags:       []urfave.Flag{noGuardFlag()},
		Action:      action(runClaudeSettings),
	}
}

type setupResult struct {
	Client  hook.Client    `json:"client"`
	Dir     string         `json:"dir"`
	DryRun  bool           `json:"dry_run"`
	Changes []setup.Change `json:"changes"`
	Notes   []string       `json:"notes,omitempty"`
}

func runSetup(c *call) error {
	o := setup.Options{
		Client: hook.Client(c.arg(0)), Release: c.Version, Remove: c.flags.Bool("remove"),
		Instructions: !c.flags.Bool("no-instructions"), Hooks: !c.flags.Bool("no-hooks"), Guard: !c.flags.Bool("no-guard"), MCP: !c.flags.Bool("no-mcp"),
	}
	var onPath bool
	var err error
	if o.Program, onPath, err = setup.Program(); err != nil {
		return err
	}
	dir, hasManifest, err := c.setupDir()
	if err != nil {
		return err
	}
	if o.Dir = dir; hasManifest && !o.Remove {
		if o.Manifest, err = manifest.Load(os.DirFS(dir), manifest.Path); err != nil {
			return api.Errorf(api.CodeInvalidManifest, "%v", err)
		}
	}
	result := setupResult{Client: o.Client, Dir: dir, DryRun: c.flags.Bool("dry-run")}
	if result.Changes, err = setup.Plan(c.ctx, o); err != nil {
		return err
	}
	next := ""
	if !o.Remove {
		result.Notes = setupNotes(o, onPath)
	}
	if !result.DryRun {
		if err := setup.Apply(dir, result.Changes); err != nil {
			return err
		}
		if next = "ciresk ci doctor"; o.Remove {
			next = ""
		} else if !hasManifest {
			next = "ciresk ci init"
		}
	}
	return answer(c, result, next, result.write)
}

// setupDir is the manifest's folder. Without one, it is where `ci init` would put it.
func (c *call) setupDir() (dir string, hasManifest bool, err error) {
	if dir, err = manifest.Find("."); !errors.Is(err, fs.ErrNotExist) {
		return dir, true, err
	}
	top, _ := worktree.Git(c.ctx, ".", nil, "rev-parse", "--show-toplevel")
	here, err := os.Getwd()
	return cmp.Or(top, here), false, err
}

func setupNotes(o setup.Options, onPath bool) []string {
	var notes []string
	if !onPath {
		notes = append(notes, "PATH does not lead to this ciresk, so the entries name it by its path; put it on PATH, where an agent will look for it, and run setup again")
	}
	if o.Hooks && o.Manifest != nil && o.Manifest.Task("check") == nil {
		notes = append(notes, "the manifest has no task `check`, so the gate will refuse every push; add one")
	}
	if o.Client == hook.Codex {
		notes = append(notes, "Codex skips hooks until you trust them in /hooks",
			`Codex's sandbox cannot reach the cell; add prefix_rule(pattern=["ciresk"], decision="allow") to ~/.codex/rules/default.rules, or let it use the MCP tools`)
	}
	return notes
}

func (r setupResult) write(w io.Writer) {
	for _, change := range r.Changes {
		verb := string(change.Action)
		if change.Action != setup.Unchanged && r.DryRun {
			verb = "would " + verb
		} else if change.Action != setup.Unchanged {
			verb += "d"
		}
		fmt.Fprintf(w, "%s %s (%s)\n", verb, render.Line(change.Path), change.What)
	}
	for _, note := range r.Notes {
		fmt.Fprintf(w, "note: %s\n", note)
	}
}

func runClaudeSettings(c *call) error {
	program, _, err := setup.Program()
	if err != nil {
		return err
	}
	settings, err := setup.ClaudeSettings(program, c.Version, !c.flags.Bool("no-guard"))
	if err != nil {
		return err
	}
	return answer(c, settings, "", func(w io.Writer) { fmt.Fprintf(w, "%s", settings) })
}

// examineAgents covers the hooks that are installed, and the content guard's settings.
func (d *diagnosis) examineAgents(c *call) {
	dir, _, _ := c.setupDir()
	userHome, _ := os.UserHomeDir()
	reports := setup.Examine(dir, userHome, c.Version)
	for _, r := range reports {
		if r.Problem != "" {
			d.add("hooks", warning, "%s: %s", r.File, r.Problem)
		} else {
			d.add("hooks", healthy, "%s, in %s", r.Client, r.File)
		}
	}
	file, guard, err := hook.GuardSettings(c.Getenv)
	switch {
	case err != nil:
		d.fail(c, "guard", api.Errorf(api.CodeUsage, "the content guard refuses everything until this is repaired: %v", err))
	case guard.Classifies():
		d.add("guard", healthy, "local checks and a classifier, as set in %s", file)
	case len(reports) > 0:
		d.add("guard", healthy, "local checks only; prompt injection and hazards need a classifier in %s", file)
	}
}
