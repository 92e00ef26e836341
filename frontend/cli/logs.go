package cli

import (
	"cmp"
	"io"

	urfave "github.com/urfave/cli/v2"

	"github.com/ciresk/ciresk/frontend/api"
	"github.com/ciresk/ciresk/frontend/client"
	"github.com/ciresk/ciresk/frontend/render"
)

func logsCommand() *urfave.Command {
	return &urfave.Command{
		Name: "logs", Usage: "Show part of the failed tasks' output", ArgsUsage: "JOB",
		Description: `Without --grep or --offset, it shows the last 200 lines.

Examples:
  ciresk ci logs last
  ciresk ci logs last --task test --grep 'panic|FAIL' -C 5
  ciresk ci logs last --follow`,
		Flags: []urfave.Flag{
			taskFlag(),
			&urfave.BoolFlag{Name: "all", Usage: "every task, failed or not"},
			&urfave.StringFlag{Name: "grep", Usage: "only the lines that match the regular expression `RE`"},
			&urfave.IntFlag{Name: "context", Aliases: []string{"C"}, Usage: "`N` lines around each match"},
			&urfave.IntFlag{Name: "tail", Usage: "at most `N` lines"},
			&urfave.IntFlag{Name: "offset", Usage: "start at byte `N`"},
			&urfave.IntFlag{Name: "max-bytes", Usage: "at most `N` bytes, up to 256 KiB (default: 64 KiB)"},
			&urfave.BoolFlag{Name: "follow", Aliases: []string{"f"}, Usage: "stream the output until the job ends, and exit as the job does"},
		},
		Action: action(runLogs),
	}
}

func taskFlag() urfave.Flag {
	return &urfave.StringFlag{Name: "task", Usage: "only `TASK`"}
}

func runLogs(c *call) error {
	f := c.flags
	req := api.LogRequest{
		Task: f.String("task"), All: f.Bool("all"), Grep: f.String("grep"),
		Context: f.Int("context"), Tail: f.Int("tail"), MaxBytes: f.Int("max-bytes"),
	}
	if f.IsSet("offset") {
		req.Offset = new(int64(f.Int("offset")))
	}
	for _, name := range []string{"grep", "context", "tail", "offset", "max-bytes"} {
		if f.Bool("follow") && f.IsSet(name) {
			return api.Errorf(api.CodeUsage, "--follow streams all of the output; leave out --%s, or --follow", name)
		}
	}
	id, cell, err := c.job()
	if err != nil {
		return err
	}
	req.JobID = id
	if f.Bool("follow") {
		reply, err := streamLogs(c, cell, req, req.Task == "")
		if err != nil {
			return err
		}
		return closeStream(c, reply)
	}
	reply, err := cell.Logs(c.ctx, req)
	if err != nil {
		return err
	}
	return respond(c, reply, func(w io.Writer) { render.Logs(w, reply.Data, req.Task == "", c.out.style) })
}

// streamLogs prints a job's output as it comes, and returns the verdict.
func streamLogs(c *call, cell *client.Client, req api.LogRequest, headings bool) (api.Reply[api.Summary], error) {
	c.resume = "ciresk ci logs " + req.JobID + " --follow"
	stream := render.NewLogStream(c.Stdout, headings, c.out.style)
	if c.json {
		stream = render.NewLogStream(c.Stderr, headings, c.err.style)
	}
	if err := cmp.Or(cell.FollowLogs(c.ctx, req, stream.Write), stream.Close()); err != nil {
		return api.Reply[api.Summary]{}, err
	}
	return cell.Wait(c.ctx, api.JobRequest{JobID: req.JobID}, nil)
}

// closeStream keeps the verdict out of standard output, which was the job's own.
func closeStream(c *call, reply api.Reply[api.Summary]) error {
	s := reply.Data
	if c.json {
		return cmp.Or(writeEnvelope(c, reply, nil), error(exitForJob(s)))
	}
	c.noteBudget(reply.Budget)
	s.Tail, s.Next = "", cmp.Or(reply.Next, s.Next)
	if s.Verdict == api.Succeeded {
		s.Tasks = nil
	}
	render.Summary(c.Stderr, s, c.err.style)
	return exitForJob(s)
}
