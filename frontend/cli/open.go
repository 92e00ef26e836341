package cli

import (
	"fmt"
	"io"

	urfave "github.com/urfave/cli/v2"

	"github.com/ciresk/ciresk/frontend/api"
	"github.com/ciresk/ciresk/frontend/client"
	"github.com/ciresk/ciresk/frontend/render"
)

func openCommand() *urfave.Command {
	return &urfave.Command{
		Name: "open", Usage: "Sign a browser in, and show a job's page or the list of jobs", ArgsUsage: "[JOB]",
		Flags: []urfave.Flag{&urfave.BoolFlag{Name: "print", Usage: "print the link, and start no browser"}},
		Description: `The link works once, and only for a short time.

Examples:
  ciresk ci open last
  ciresk ci open --print`,
		Action: action(runOpen),
	}
}

func runOpen(c *call) error {
	cell, path, err := c.pageToOpen()
	if err != nil {
		return err
	}
	link, err := cell.SignInLink(c.ctx, api.SignInLinkRequest{Path: path})
	if err != nil {
		return err
	}
	if !c.flags.Bool("print") && !c.json {
		c.openBrowser(link.Data.URL)
	}
	return respond(c, link, func(w io.Writer) { fmt.Fprintln(w, render.Line(link.Data.URL)) })
}

func (c *call) pageToOpen() (cell *client.Client, path string, err error) {
	if c.flags.NArg() == 0 {
		cell, err = c.cell()
		return cell, "/jobs", err
	}
	id, cell, err := c.job()
	if err != nil {
		return nil, "", err
	}
	job, err := cell.Summary(c.ctx, api.SummaryRequest{JobID: id})
	return cell, "/jobs/" + job.Data.ID, err
}
