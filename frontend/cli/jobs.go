package cli

import (
	"fmt"
	"io"
	"strings"
	"time"

	urfave "github.com/urfave/cli/v2"

	"github.com/ciresk/ciresk/frontend/api"
	"github.com/ciresk/ciresk/frontend/attribution"
	"github.com/ciresk/ciresk/frontend/render"
)

func jobsCommand() *urfave.Command {
	return &urfave.Command{
		Name: "jobs", Usage: "List jobs, newest first", Category: categoryJobs,
		Description: `Examples:
  ciresk ci jobs --state failed --actor agent:claude-code`,
		Flags: append([]urfave.Flag{
			&urfave.StringFlag{Name: "repo", Usage: "only the jobs of `REPO`"},
			&urfave.StringFlag{Name: "ref", Usage: "only the jobs of branch `REF`"},
			&urfave.StringFlag{Name: "actor", Usage: "only the jobs of `NAME`"},
			&urfave.StringFlag{Name: "state", Usage: "only the jobs in `STATE`, such as running or failed"},
		}, pageFlags()...),
		Action: action(runJobs),
	}
}

func runJobs(c *call) error {
	cell, err := c.cell()
	if err != nil {
		return err
	}
	f := c.flags
	reply, err := cell.List(c.ctx, api.ListRequest{
		Repo: f.String("repo"), Ref: f.String("ref"), Actor: f.String("actor"), State: api.State(f.String("state")),
		Cursor: f.String("cursor"), Limit: c.limit(20),
	})
	if err != nil {
		return err
	}
	// A list belongs to no job, so the cell does not know whose budget should go with it.
	actor, session, _ := attribution.Detect(c.Getenv)
	if own, err := cell.Budget(c.ctx, api.BudgetRequest{Actor: actor, Session: session}); err == nil {
		reply.Budget = own.Budget
	}
	return respond(c, reply, func(w io.Writer) { render.Jobs(w, reply.Data.Jobs, time.Now(), c.out.style) })
}

func summaryCommand() *urfave.Command {
	return &urfave.Command{
		Name: "summary", Usage: "Show how a job stands", ArgsUsage: "JOB",
		Description: `It exits 0 whatever the verdict. To exit as the job does, use ` + "`ciresk ci wait`" + `.

Examples:
  ciresk ci summary last
  ciresk ci summary last --detailed --json`,
		Flags:  []urfave.Flag{&urfave.BoolFlag{Name: "detailed", Usage: "allow 8,000 tokens instead of 2,000"}},
		Action: action(runSummary),
	}
}

func runSummary(c *call) error {
	id, cell, err := c.job()
	if err != nil {
		return err
	}
	reply, err := cell.Summary(c.ctx, api.SummaryRequest{JobID: id, Detailed: c.flags.Bool("detailed")})
	if err != nil {
		return err
	}
	return showSummary(c, reply, c.out.style)
}

func cancelCommand() *urfave.Command {
	return &urfave.Command{
		Name: "cancel", Usage: "Stop a job; its output so far is kept", ArgsUsage: "JOB",
		Description: "Examples:\n  ciresk ci cancel last",
		Action:      action(runCancel),
	}
}

func runCancel(c *call) error {
	id, cell, err := c.job()
	if err != nil {
		return err
	}
	reply, err := cell.Cancel(c.ctx, api.CancelRequest{JobID: id})
	if err != nil {
		return err
	}
	return respond(c, reply, func(w io.Writer) {
		if reply.Data.Cancelled {
			fmt.Fprintln(w, "cancelled job", render.Line(reply.Data.ID))
		} else {
			fmt.Fprintf(w, "job %s had already ended: %s\n", render.Line(reply.Data.ID), render.Line(string(reply.Data.State)))
		}
	})
}

func explainMissCommand() *urfave.Command {
	return &urfave.Command{
		Name: "explain-miss", Usage: "Say why each task ran instead of coming from the cache", ArgsUsage: "JOB",
		Description: "Examples:\n  ciresk ci explain-miss last",
		Action:      action(runExplainMiss),
	}
}

func runExplainMiss(c *call) error {
	id, cell, err := c.job()
	if err != nil {
		return err
	}
	reply, err := cell.ExplainMiss(c.ctx, api.JobRequest{JobID: id})
	if err != nil {
		return err
	}
	return respond(c, reply, func(w io.Writer) { render.Misses(w, reply.Data, c.out.style) })
}

func dropCommand() *urfave.Command {
	return &urfave.Command{
		Name: "drop", Usage: "Forget the cached results that a job used or recorded", ArgsUsage: "JOB",
		Description: "Examples:\n  ciresk ci drop last --task test",
		Flags:       []urfave.Flag{taskFlag()},
		Action:      action(runDrop),
	}
}

func runDrop(c *call) error {
	id, cell, err := c.job()
	if err != nil {
		return err
	}
	reply, err := cell.Drop(c.ctx, api.DropRequest{JobID: id, Task: c.flags.String("task")})
	if err != nil {
		return err
	}
	return respond(c, reply, func(w io.Writer) {
		if tasks := reply.Data.Tasks; len(tasks) == 0 {
			fmt.Fprintln(w, "the job has no cached results")
		} else {
			fmt.Fprintf(w, "dropped %s: %s\n", render.Count(len(tasks), "cached result"), render.Line(strings.Join(tasks, " ")))
		}
	})
}

func budgetCommand() *urfave.Command {
	return &urfave.Command{
		Name: "budget", Usage: "Show what you have spent, and the limits",
		Description: "Examples:\n  ciresk ci budget --actor agent:codex",
		Flags:       []urfave.Flag{actorFlag()},
		Action:      action(runBudget),
	}
}

func runBudget(c *call) error {
	cell, err := c.cell()
	if err != nil {
		return err
	}
	actor, session, _ := c.actor()
	reply, err := cell.Budget(c.ctx, api.BudgetRequest{Actor: actor, Session: session})
	if err != nil {
		return err
	}
	return respond(c, reply, func(w io.Writer) { render.Budget(w, reply.Data, c.out.style) })
}
