package cli

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"strings"

	urfave "github.com/urfave/cli/v2"

	"github.com/ciresk/ciresk/frontend/api"
	"github.com/ciresk/ciresk/frontend/client"
	"github.com/ciresk/ciresk/frontend/render"
	"github.com/ciresk/ciresk/frontend/report"
)

// bulkPage is the size of page to ask for when all of them are wanted.
const bulkPage = 1000

func pageFlags() []urfave.Flag {
	return []urfave.Flag{
		&urfave.IntFlag{Name: "limit", Usage: "at most `N` on a page"},
		&urfave.StringFlag{Name: "cursor", Usage: "go on from `CURSOR`, which the previous page gave"},
	}
}

// limit is --limit; or else, for text, the rows that keep it within its bound.
func (c *call) limit(rows int) int {
	if c.json {
		rows = 0
	}
	return cmp.Or(c.flags.Int("limit"), rows)
}

func (c *call) page(rows int) (api.PageRequest, *client.Client, error) {
	id, cell, err := c.job()
	return api.PageRequest{JobID: id, Task: c.flags.String("task"), Cursor: c.flags.String("cursor"), Limit: c.limit(rows)}, cell, err
}

// allPages collects the items of every page from req's on.
func allPages[Page, Item any](
	ctx context.Context, req api.PageRequest,
	get func(context.Context, api.PageRequest) (api.Reply[Page], error),
	split func(Page) (items []Item, nextCursor string),
) ([]Item, *api.Budget, error) {
	var all []Item
	for req.Limit = bulkPage; ; {
		reply, err := get(ctx, req)
		if err != nil {
			return nil, nil, err
		}
		var items []Item
		items, req.Cursor = split(reply.Data)
		if all = append(all, items...); req.Cursor == "" {
			return all, reply.Budget, nil
		}
	}
}

func testsCommand() *urfave.Command {
	return &urfave.Command{
		Name: "tests", Usage: "List a job's test cases, failing ones first", ArgsUsage: "JOB",
		Description: `Examples:
  ciresk ci tests last
  ciresk ci tests last --limit 1
  ciresk ci tests last --junit > report.xml`,
		Flags: append(pageFlags(), taskFlag(),
			&urfave.BoolFlag{Name: "junit", Usage: "print every test as JUnit XML"}),
		Action: action(runTests),
	}
}

func runTests(c *call) error {
	req, cell, err := c.page(25)
	if err != nil {
		return err
	} else if c.flags.Bool("junit") {
		return exportJUnit(c, cell, req)
	}
	reply, err := cell.Tests(c.ctx, req)
	if err != nil {
		return err
	}
	return respond(c, reply, func(w io.Writer) { render.Tests(w, reply.Data, c.out.style) })
}

func exportJUnit(c *call, cell *client.Client, req api.PageRequest) error {
	tests, budget, err := allPages(c.ctx, req, cell.Tests, func(p api.TestPage) ([]api.Test, string) { return p.Tests, p.NextCursor })
	if err != nil {
		return err
	}
	var xml strings.Builder
	if err := report.WriteJUnit(&xml, tests); err != nil {
		return err
	}
	type export struct {
		JUnit string `json:"junit"`
	}
	return respond(c, api.Reply[export]{Data: export{xml.String()}, Budget: budget}, func(w io.Writer) { fmt.Fprint(w, xml.String()) })
}

func warningsCommand() *urfave.Command {
	return &urfave.Command{
		Name: "warnings", Usage: "List a job's compiler and linter diagnostics, errors first", ArgsUsage: "JOB",
		Description: "Examples:\n  ciresk ci warnings last --task lint",
		Flags:       append(pageFlags(), taskFlag()),
		Action:      action(runWarnings),
	}
}

func runWarnings(c *call) error {
	req, cell, err := c.page(50)
	if err != nil {
		return err
	}
	reply, err := cell.Warnings(c.ctx, req)
	if err != nil {
		return err
	}
	return respond(c, reply, func(w io.Writer) { render.Warnings(w, reply.Data, c.out.style) })
}

func artifactsCommand() *urfave.Command {
	return &urfave.Command{
		Name: "artifacts", Usage: "List or download a job's outputs", ArgsUsage: "JOB",
		Description: `Examples:
  ciresk ci artifacts last
  ciresk ci artifacts last --task build --download dist`,
		Flags: append(pageFlags(), taskFlag(),
			&urfave.StringFlag{Name: "download", Usage: "write them all into `DIR`"}),
		Action: action(runArtifacts),
	}
}

func runArtifacts(c *call) error {
	req, cell, err := c.page(100)
	if err != nil {
		return err
	} else if c.flags.IsSet("download") {
		return downloadArtifacts(c, cell, req, c.flags.String("download"))
	}
	reply, err := cell.Artifacts(c.ctx, req)
	if err != nil {
		return err
	}
	return respond(c, reply, func(w io.Writer) { render.Artifacts(w, reply.Data, c.out.style) })
}

func downloadArtifacts(c *call, cell *client.Client, req api.PageRequest, dir string) error {
	artifacts, budget, err := allPages(c.ctx, req, cell.Artifacts, func(p api.ArtifactPage) ([]api.Artifact, string) { return p.Artifacts, p.NextCursor })
	if err != nil {
		return err
	}
	result, err := download(c.ctx, cell.Blobs(), artifacts, dir)
	if err != nil {
		return err
	}
	return respond(c, api.Reply[downloaded]{Data: result, Budget: budget}, func(w io.Writer) {
		fmt.Fprintf(w, "downloaded %s (%s) into %s\n", render.Count(result.Files, "file"), render.Bytes(result.Bytes), render.Line(dir))
		if len(result.Skipped) > 0 {
			fmt.Fprintf(w, "note: skipped %s that would lead out of it or into .git: %s\n",
				render.Count(len(result.Skipped), "artifact"), render.Line(strings.Join(result.Skipped, ", ")))
		}
	})
}
