package cli

import (
	"cmp"

	urfave "github.com/urfave/cli/v2"

	"github.com/ciresk/ciresk/frontend/api"
	"github.com/ciresk/ciresk/frontend/attribution"
	"github.com/ciresk/ciresk/frontend/check"
	"github.com/ciresk/ciresk/frontend/client"
	"github.com/ciresk/ciresk/frontend/connect"
)

// cell returns a client of the chosen cell, and starts the local one if need be.
func (c *call) cell() (*client.Client, error) {
	return connect.CellFor(c.ctx, connect.Options{Notef: c.notef})
}

// cellForTasks is cell for a command that runs tasks, which should find the caller's tools.
func (c *call) cellForTasks() (*client.Client, error) {
	return connect.CellFor(c.ctx, connect.Options{RunsTasks: true, Notef: c.notef})
}

// project returns the project of the current directory.
func (c *call) project() (*check.Project, error) {
	return check.Open(".")
}

// job resolves the first argument, a job's id or `last`, and reaches the cell.
func (c *call) job() (id string, cell *client.Client, err error) {
	switch id = c.arg(0); id {
	case "":
		return "", nil, api.Errorf(api.CodeUsage, "JOB is empty; give an id from `ciresk ci jobs`, or `last`")
	case "last":
		project, err := check.Locate(".")
		if err != nil {
			return "", nil, err
		}
		if id, err = project.LastJob(); err != nil {
			return "", nil, err
		}
	}
	cell, err = c.cell()
	return id, cell, err
}

func actorFlag() urfave.Flag {
	return &urfave.StringFlag{Name: "actor", Usage: "act as `NAME` instead of the detected agent or user"}
}

// actor is who runs the command, by the name in --actor if there is one.
func (c *call) actor() (actor, session string, agent bool) {
	actor, session, agent = attribution.Detect(c.Getenv)
	return cmp.Or(c.flags.String("actor"), actor), session, agent
}
