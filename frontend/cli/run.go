package cli

import (
	"context"
	"fmt"
	"io"
	"math"
	"strings"

	urfave "github.com/urfave/cli/v2"

	"github.com/ciresk/ciresk/frontend/api"
	"github.com/ciresk/ciresk/frontend/check"
	"github.com/ciresk/ciresk/frontend/client"
	"github.com/ciresk/ciresk/frontend/render"
)

func taskCommand(kind string) *urfave.Command {
	return &urfave.Command{
		Name: kind, Category: categoryRun,
		Usage: "Run the task `" + kind + "` on the working tree, and wait for the verdict",
		Description: strings.ReplaceAll(`Examples:
  ciresk ci KIND
  ciresk ci KIND -p api -p lib --fail-fast
  ciresk ci KIND --ref HEAD --clean --json`, "KIND", kind),
		Flags:  runFlags(),
		Action: action(func(c *call) error { return runTask(c, kind, true) }),
	}
}

func runCommand() *urfave.Command {
	return &urfave.Command{
		Name: "run", Usage: "Queue any task of the manifest", ArgsUsage: "KIND",
		Description: `Without --wait, exit code 0 means only that the job was queued.

Examples:
  ciresk ci run e2e --wait
  ciresk ci run e2e && ciresk ci wait last`,
		Flags: append(runFlags(), &urfave.BoolFlag{Name: "wait", Usage: "wait for the verdict"}),
		Action: action(func(c *call) error {
			return runTask(c, c.arg(0), c.flags.Bool("wait") || c.flags.IsSet("timeout") || c.flags.Bool("compare-base"))
		}),
	}
}

func runFlags() []urfave.Flag {
	return append([]urfave.Flag{
		&urfave.StringSliceFlag{Name: "package", Aliases: []string{"p"}, Usage: "run only `TARGET`; may be repeated"},
		&urfave.BoolFlag{Name: "full", Usage: "run every target"},
		&urfave.BoolFlag{Name: "affected", Usage: "run only the targets that the diff affects"},
		&urfave.StringFlag{Name: "base", Usage: "take the diff against `REV`"},
		&urfave.BoolFlag{Name: "compare-base", Usage: "if tests fail, run the base commit too, to tell which failures are new"},
		&urfave.BoolFlag{Name: "fail-fast", Usage: "end the job at the first failed task"},
		&urfave.BoolFlag{Name: "no-cache", Usage: "run the tasks even if their results are recorded"},
		&urfave.BoolFlag{Name: "no-dedup", Usage: "do not join an identical job that is under way"},
		timeoutFlag(),
	}, submitFlags()...)
}

// submitFlags apply to any job, a task or a command.
func submitFlags() []urfave.Flag {
	return []urfave.Flag{
		&urfave.StringFlag{Name: "ref", Usage: "use the tree of commit `REV` instead of the working tree"},
		&urfave.BoolFlag{Name: "clean", Usage: "use no warm state"},
		&urfave.BoolFlag{Name: "untrusted", Usage: "run in the untrusted tier"},
		&urfave.Float64Flag{Name: "budget", Usage: "stop the job once it has cost `UNITS` vCPU-seconds"},
		actorFlag(),
	}
}

// prepare reads the flags, and reaches the cell only once they and the manifest are in order.
func prepare(c *call, kind string, command []string) (*check.Project, *client.Client, check.Options, error) {
	f := c.flags
	o := check.Options{Base: f.String("base"), Ref: f.String("ref"), CompareBase: f.Bool("compare-base")}
	o.SubmitRequest = api.SubmitRequest{
		RequestID: c.requestID, Kind: kind, Command: command,
		Targets: f.StringSlice("package"), Full: f.Bool("full"), Affected: f.Bool("affected"),
		NoCache: f.Bool("no-cache"), NoDedup: f.Bool("no-dedup"), Clean: f.Bool("clean"),
		FailFast: f.Bool("fail-fast"), Untrusted: f.Bool("untrusted"), Budget: f.Float64("budget"),
	}
	o.Actor, o.Session, o.Agent = c.actor()
	if err := checkRunFlags(f, o); err != nil {
		return nil, nil, o, err
	}
	project, err := c.project()
	if err != nil {
		return nil, nil, o, err
	}
	if command == nil && o.Ref == "" {
		if _, err := project.Manifest.Plan(kind); err != nil {
			return nil, nil, o, api.Errorf(api.CodeUsage, "%v", err)
		}
	}
	cell, err := c.cellForTasks()
	return project, cell, o, err
}

func checkRunFlags(f *urfave.Context, o check.Options) error {
	if (o.Full && o.Affected) || (len(o.Targets) > 0 && (o.Full || o.Affected)) {
		return api.Errorf(api.CodeUsage, "-p, --full and --affected each choose the targets; give one of them")
	}
	if f.IsSet("budget") && (!(o.Budget > 0) || math.IsInf(o.Budget, 0)) {
		return api.Errorf(api.CodeUsage, "--budget is %v; give a number of vCPU-seconds above 0", o.Budget)
	}
	// An unset shell variable must not quietly check some other tree.
	for _, name := range []string{"ref", "base"} {
		if f.IsSet(name) && f.String(name) == "" {
			return api.Errorf(api.CodeUsage, "--%s is empty; give a branch, a tag or a commit", name)
		}
	}
	return nil
}

func runTask(c *call, kind string, wait bool) error {
	project, cell, o, err := prepare(c, kind, nil)
	if err != nil {
		return err
	}
	submit := func(ctx context.Context, p *progress) (api.Reply[api.Summary], error) {
		o.Wait, o.OnUpload, o.OnChange = wait, p.upload, p.change
		return project.Run(ctx, cell, o)
	}
	if wait {
		return await(c, cell, c.newProgress(""), submit)
	}
	p := c.newProgress("")
	reply, err := submit(c.ctx, p)
	p.close()
	if err != nil {
		return err
	}
	return respond(c, reply, func(w io.Writer) { fmt.Fprintln(w, render.Verdict(reply.Data, c.out.style)) })
}
