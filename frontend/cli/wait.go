package cli

import (
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"strconv"
	"time"

	urfave "github.com/urfave/cli/v2"

	"github.com/ciresk/ciresk/frontend/api"
	"github.com/ciresk/ciresk/frontend/attribution"
	"github.com/ciresk/ciresk/frontend/check"
	"github.com/ciresk/ciresk/frontend/client"
	"github.com/ciresk/ciresk/frontend/render"
)

func waitCommand() *urfave.Command {
	return &urfave.Command{
		Name: "wait", Usage: "Wait for a job, and exit as it does", ArgsUsage: "JOB",
		Description: `Examples:
  ciresk ci wait last
  ciresk ci wait last --timeout 90s`,
		Flags:  []urfave.Flag{timeoutFlag()},
		Action: action(runWait),
	}
}

func runWait(c *call) error {
	id, cell, err := c.job()
	if err != nil {
		return err
	}
	return await(c, cell, c.newProgress(id), func(ctx context.Context, p *progress) (api.Reply[api.Summary], error) {
		reply, err := cell.Wait(ctx, api.JobRequest{JobID: id}, p.change)
		if err == nil && reply.Data.FailingTestsTotal > 0 {
			// Outside a project the job can still be waited for, but has no known base.
			if project, err := check.Locate("."); err == nil {
				reply = project.WithHistory(ctx, cell, reply)
			}
		}
		return reply, err
	})
}

// A patience is a duration, or a number of seconds.
type patience struct{ time.Duration }

func (p *patience) Set(text string) (err error) {
	if _, err := strconv.ParseFloat(text, 64); err == nil {
		text += "s"
	}
	if p.Duration, err = time.ParseDuration(text); err != nil || p.Duration < 0 {
		return errors.New("give a duration such as 90s or 5m")
	}
	return nil
}

func timeoutFlag() urfave.Flag {
	return &urfave.GenericFlag{Name: "timeout", Value: new(patience), Usage: "stop waiting after `DURATION` and exit 7; the job goes on"}
}

// await waits for a job through wait, prints its summary and ends as the job does.
func await(c *call, cell *client.Client, p *progress, wait func(context.Context, *progress) (api.Reply[api.Summary], error)) error {
	ctx := c.ctx
	if c.flags.IsSet("timeout") {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, c.flags.Generic("timeout").(*patience).Duration)
		defer cancel()
	}
	reply, err := wait(ctx, p)
	p.close()
	if err != nil && ctx.Err() != nil && c.ctx.Err() == nil {
		if p.jobID == "" {
			return api.Errorf(api.CodeTimedOut, "--timeout passed before the job was queued; allow more time")
		}
		reply, err = cell.Summary(c.ctx, api.SummaryRequest{JobID: p.jobID})
	}
	if err != nil {
		return err
	}
	style := c.out.style
	if attribution.InGitHubActions(c.Getenv) {
		style.Lines = render.MaxLines - render.MaxAnnotations
		reportToGitHub(c, reply.Data)
	}
	return cmp.Or(showSummary(c, reply, style), error(exitForJob(reply.Data)))
}

func showSummary(c *call, reply api.Reply[api.Summary], style render.Style) error {
	summary := reply.Data
	reply.Next, summary.Next = cmp.Or(reply.Next, summary.Next), ""
	return respond(c, reply, func(w io.Writer) { render.Summary(w, summary, style) })
}

func reportToGitHub(c *call, s api.Summary) {
	// The runner takes commands from either stream, and under --json standard output is spoken for.
	commands := c.out.raw
	if c.json {
		commands = c.err.raw
	}
	render.Annotations(commands, s)
	path := c.Getenv("GITHUB_STEP_SUMMARY")
	if path == "" {
		return
	}
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o644)
	if err == nil {
		render.StepSummary(f, s)
		err = f.Close()
	}
	if err != nil {
		c.notef("note: cannot write the step summary: %v", err)
	}
}
