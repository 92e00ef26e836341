// Package cli is the command line: a thin view of the job service. Each command
// is a constructor and a run function, and is listed in commands.go.
//
// Invariants: with --json, standard output holds one envelope and nothing else,
// whatever went wrong; exit codes are decided in exit.go alone; a command that
// waits for a job exits 0 only if the job succeeded.
package cli

import (
	"context"
	"crypto/rand"
	"io"
	"slices"
	"strings"

	urfave "github.com/urfave/cli/v2"

	"github.com/ciresk/ciresk/frontend/api"
	"github.com/ciresk/ciresk/frontend/attribution"
	"github.com/ciresk/ciresk/frontend/check"
)

// A Program is ciresk with everything that it takes from outside.
type Program struct {
	Version        string
	Stdin          io.Reader
	Stdout, Stderr io.Writer
	Getenv         func(string) string
	// Commands and CellCommands join `ciresk` and `ciresk cell`. They are the
	// ones that need more than the frontend.
	Commands, CellCommands []*urfave.Command
	// ProbeSandbox and ProbeCaps say why this machine cannot isolate tasks, or
	// cap what they use, and return nil if it can.
	ProbeSandbox, ProbeCaps func() error
}

// submitting are the commands whose job becomes `last`.
var submitting = []string{"ci check", "ci test", "ci build", "ci lint", "ci run", "ci exec"}

// Run executes args, which follow the program's name, and returns the exit code.
func (p Program) Run(ctx context.Context, args []string) int {
	root := p.root()
	line, err := parse(root, args)
	c := &call{
		Program: p, ctx: ctx, root: root,
		name: strings.Join(line.names(), " "), json: line.json, requestID: rand.Text(),
	}
	c.openStreams()
	switch {
	case line.help:
		err = showHelp(c, line)
	case line.version:
		err = runVersion(c)
	case err == nil:
		err = c.dispatch(line)
	default:
		err = line.refuse(err)
	}
	if err != nil && c.resume == "" && slices.Contains(submitting, c.name) {
		check.NoteNoJob(".")
	}
	return c.finish(err)
}

// Validate says why args are not a command with its flags and arguments. It runs nothing.
func (p Program) Validate(args []string) error {
	line, err := parse(p.root(), args)
	if line.help || line.version {
		return nil
	}
	return err
}

type callKey struct{}

func (c *call) dispatch(line commandLine) error {
	cmd := line.command()
	cmd.HideHelp, cmd.Subcommands = true, nil
	cmd.OnUsageError = line.usageHandler()
	app := &urfave.App{
		Name: "ciresk", Version: c.Version, HideVersion: true, HideHelp: true, Commands: []*urfave.Command{cmd},
		Reader: c.Stdin, Writer: c.Stdout, ErrWriter: c.Stderr,
		ExitErrHandler: func(*urfave.Context, error) {},
	}
	return app.RunContext(context.WithValue(c.ctx, callKey{}, c), append([]string{"ciresk", cmd.Name}, line.args()...))
}

// action adapts a command's run function.
func action(run func(*call) error) urfave.ActionFunc {
	return func(parsed *urfave.Context) error {
		c := parsed.Context.Value(callKey{}).(*call)
		c.flags = parsed
		actor, session, _ := attribution.Detect(c.Getenv)
		c.ctx = api.WithActor(c.ctx, api.BudgetRequest{Actor: actor, Session: session})
		// Every whole number that a command takes is a count or a position.
		for _, flag := range parsed.Command.Flags {
			if count, ok := flag.(*urfave.IntFlag); ok && parsed.Int(count.Name) < 0 {
				return api.Errorf(api.CodeUsage, "--%s is %d; give 0 or more", count.Name, parsed.Int(count.Name))
			}
		}
		return run(c)
	}
}
