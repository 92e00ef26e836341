package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	urfave "github.com/urfave/cli/v2"

	"github.com/ciresk/ciresk/frontend/connect"
	"github.com/ciresk/ciresk/frontend/hook"
)

// Clients read a hook's exit status their own way, so none of the contract's applies.
const (
	// hookFailed is shown to the user, and stops no agent. It does stop git.
	hookFailed exitStatus = 1
	hookBlocks exitStatus = 2
)

func (p Program) hookCommand() *urfave.Command {
	return &urfave.Command{
		Name: "hook", Usage: "Answer a hook of a coding agent or of git", Category: categorySetup,
		Description:  "A hook reads its client's document on standard input, and prints nothing if it has no\nobjection. `ciresk ci setup` installs them.",
		OnUsageError: func(_ *urfave.Context, err error, _ bool) error { return p.hookExit(err) },
		Subcommands: []*urfave.Command{
			p.preToolUseCommand(),
			p.agentHookCommand("guard", "Hold back secrets, hidden text and what the classifier flags", hook.Hook.Guard),
			p.agentHookCommand("session-start", "Note the tree that an agent starts from, and start the watcher", hook.Hook.SessionStart),
			p.agentHookCommand("stop", "Send an agent back until its changes have passed the check", hook.Hook.Stop),
			p.prePushCommand(),
		},
	}
}

func (p Program) agentHookCommand(name, usage string, run func(hook.Hook, context.Context) error) *urfave.Command {
	return &urfave.Command{
		Name: name, Usage: usage,
		Flags: []urfave.Flag{
			&urfave.StringFlag{Name: "client", Usage: "answer in the format of `NAME`: claude-code, codex or cursor (default: as the document suggests)"},
			&urfave.StringFlag{Name: "release", Usage: "the `VERSION` that wrote this command, which doctor compares"},
		},
		Action: action(func(c *call) error { return p.hookExit(run(c.hook(), c.ctx)) }),
		OnUsageError: func(_ *urfave.Context, err error, _ bool) error {
			return p.hookExit(run(p.newHook(err), context.Background()))
		},
	}
}

func (p Program) preToolUseCommand() *urfave.Command {
	cmd := p.agentHookCommand("pretooluse", "Deny commands that belong on the cell, and check before a push", func(h hook.Hook, ctx context.Context) error {
		return h.PreToolUse(ctx, true, hook.DefaultDeadline)
	})
	cmd.Flags = append(cmd.Flags,
		&urfave.BoolFlag{Name: "full", Usage: "apply every rule and the push gate, where there is a manifest"},
		&urfave.DurationFlag{Name: "timeout", Value: hook.DefaultDeadline, Usage: "deny a push that has no verdict after `DURATION`; keep it below the client's timeout"},
	)
	cmd.Action = action(func(c *call) error {
		return p.hookExit(c.hook().PreToolUse(c.ctx, c.flags.Bool("full"), max(c.flags.Duration("timeout"), time.Millisecond)))
	})
	return cmd
}

func (p Program) prePushCommand() *urfave.Command {
	run := func(ctx context.Context, h hook.Hook) error {
		// git puts its own programs first on a hook's PATH. A cell started with
		// those would count as having other tools, and miss the cache.
		path := strings.TrimPrefix(p.Getenv("PATH"), p.Getenv("GIT_EXEC_PATH")+string(os.PathListSeparator))
		if os.Setenv("PATH", path) != nil || !h.PrePush(ctx, ".") {
			return hookFailed
		}
		return nil
	}
	return &urfave.Command{
		Name: "pre-push", Usage: "As git's hook, check the commits being pushed", ArgsUsage: "[REMOTE] [URL]",
		Action:       action(func(c *call) error { return run(c.ctx, p.newHook(nil)) }),
		OnUsageError: func(_ *urfave.Context, err error, _ bool) error { return run(context.Background(), p.newHook(err)) },
	}
}

func (p Program) newHook(broken error) hook.Hook {
	return hook.Hook{
		Stdin: p.Stdin, Stdout: p.Stdout, Stderr: p.Stderr, Getenv: p.Getenv, Broken: broken,
		// A hook's PATH is seldom its agent's, so it takes the local cell as it is.
		Connect: connect.Cell,
	}
}

func (c *call) hook() hook.Hook {
	h := c.newHook(nil)
	if h.Client = hook.Client(c.flags.String("client")); !slices.Contains([]hook.Client{"", hook.ClaudeCode, hook.Codex, hook.Cursor}, h.Client) {
		h.Client, h.Broken = "", fmt.Errorf("unknown --client %q; use claude-code, codex or cursor", h.Client)
	}
	return h
}

func (p Program) hookExit(err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, hook.ErrUnanswered):
		return hookBlocks
	}
	fmt.Fprintf(p.Stderr, "ciresk: %v\n", err)
	return hookFailed
}
