package cli

import (
	"cmp"
	"context"

	urfave "github.com/urfave/cli/v2"

	"github.com/ciresk/ciresk/frontend/api"
	"github.com/ciresk/ciresk/frontend/attribution"
	"github.com/ciresk/ciresk/frontend/check"
	"github.com/ciresk/ciresk/frontend/connect"
	"github.com/ciresk/ciresk/frontend/mcp"
)

func mcpCommand() *urfave.Command {
	return &urfave.Command{
		Name: "mcp", Usage: "Serve the MCP tools on standard input and output",
		Description: "An agent's client starts this. Its tool `run` syncs the working tree.\n\nExamples:\n  claude mcp add ciresk -- ciresk ci mcp",
		Action:      action(runMCP),
	}
}

func runMCP(c *call) error {
	opts := mcp.Options{Version: c.Version, Open: openForTool, Tree: agentTree{}}
	// Without a sign of an agent, Detect names the user, and the client's own name says more.
	if actor, session, agent := attribution.Detect(c.Getenv); agent {
		opts.Actor, opts.Session = actor, session
	} else {
		opts.Actor = c.Getenv("CIRESK_ACTOR")
	}
	return mcp.Serve(c.ctx, opts, c.Stdin, c.Stdout)
}

// openForTool chooses the cell anew for each call, since the server outlives cells and sign-ins.
func openForTool(ctx context.Context) (mcp.Cell, error) {
	cell, err := connect.Cell(ctx)
	if err != nil {
		return mcp.Cell{}, err
	}
	context.AfterFunc(ctx, cell.Close)
	who, err := cell.WhoAmI(ctx, api.None{})
	if err != nil {
		return mcp.Cell{}, err
	}
	return mcp.Cell{Jobs: cell, Blobs: cell.Blobs(), Principal: who.Data}, nil
}

type agentTree struct{}

func (agentTree) Submit(ctx context.Context, dir, ref string, req api.SubmitRequest) (none api.Reply[api.Summary], err error) {
	dir = cmp.Or(dir, ".")
	defer func() {
		if err != nil {
			check.NoteNoJob(dir)
		}
	}()
	project, err := check.Open(dir)
	if err != nil {
		return none, err
	}
	cell, err := connect.CellFor(ctx, connect.Options{RunsTasks: true})
	if err != nil {
		return none, err
	}
	defer cell.Close()
	return project.Run(ctx, cell, check.Options{SubmitRequest: req, Ref: ref})
}

func (agentTree) LastJob() (string, error) {
	project, err := check.Locate(".")
	if err != nil {
		return "", err
	}
	return project.LastJob()
}
