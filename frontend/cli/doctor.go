package cli

import (
	"cmp"
	"fmt"
	"io"
	"os/exec"
	"slices"
	"strings"

	urfave "github.com/urfave/cli/v2"

	"github.com/ciresk/ciresk/frontend/api"
	"github.com/ciresk/ciresk/frontend/client"
	"github.com/ciresk/ciresk/frontend/connect"
	"github.com/ciresk/ciresk/frontend/localcell"
	"github.com/ciresk/ciresk/frontend/render"
)

func doctorCommand() *urfave.Command {
	return &urfave.Command{
		Name: "doctor", Usage: "Check the set-up, and name each fix", Category: categorySetup,
		Description: "It exits as a check would for the first problem. Warnings leave it at 0.\n\nExamples:\n  ciresk ci doctor",
		Action:      action(runDoctor),
	}
}

type health string

const (
	healthy health = "ok"
	warning health = "warning"
	problem health = "problem"
)

type checkup struct {
	Name    string `json:"name"`
	Status  health `json:"status"`
	Message string `json:"message"`
}

type diagnosis struct {
	OK     bool      `json:"ok"`
	Checks []checkup `json:"checks"`
	exit   exitStatus
}

func (d *diagnosis) add(name string, status health, format string, args ...any) {
	d.Checks = append(d.Checks, checkup{name, status, fmt.Sprintf(format, args...)})
}

func (d *diagnosis) fail(c *call, name string, err error) {
	failure := connect.Explain(api.AsError(err), c.Getenv)
	d.add(name, problem, "%s", failure.Message)
	d.exit = cmp.Or(d.exit, exitForError(failure.Code))
}

func runDoctor(c *call) error {
	var d diagnosis
	d.examineGit()
	next := d.examineProject(c)
	d.examineAgents(c)
	if cell := d.examineCell(c); cell != nil {
		d.examineWorkers(c, cell)
	}
	if err := c.ctx.Err(); err != nil {
		return err
	}
	if d.OK = d.exit == exitPass; !d.OK {
		next = ""
	}
	err := answer(c, d, next, func(w io.Writer) {
		for _, check := range d.Checks {
			render.Checkup(w, string(check.Status), check.Name, check.Message, c.out.style)
		}
	})
	return cmp.Or(err, error(d.exit))
}

func (d *diagnosis) examineGit() {
	if version, err := exec.Command("git", "version").Output(); err != nil {
		d.add("git", warning, "%v; install git, which says what a repository ignores", err)
	} else {
		d.add("git", healthy, "%s", strings.TrimSpace(string(version)))
	}
}

// examineProject returns the command that runs the project's checks.
func (d *diagnosis) examineProject(c *call) string {
	project, err := c.project()
	if err != nil {
		d.fail(c, "manifest", err)
		return ""
	}
	tasks := project.Manifest.TaskNames()
	d.add("manifest", healthy, "%s: %s", render.Count(len(tasks), "task"), strings.Join(tasks, ", "))
	for _, w := range project.Manifest.Warnings {
		d.add("manifest", warning, "%s", w)
	}
	if !slices.Contains(tasks, "check") {
		d.add("manifest", warning, "no task `check`, which the push gate runs; add one, such as `check: {needs: [%s]}`", strings.Join(tasks, ", "))
		return ""
	}
	return "ciresk ci check"
}

func (d *diagnosis) examineCell(c *call) *client.Client {
	cell, err := c.cellForTasks()
	if err != nil {
		d.fail(c, "cell", err)
		return nil
	}
	me, err := cell.WhoAmI(c.ctx, api.None{})
	if err != nil {
		d.fail(c, "cell", err)
		return nil
	}
	if state, dir, local := localState(); !local {
		d.add("cell", healthy, "shared, at %s", cell.URL())
	} else if why := connect.Mismatch(state, true); why != "" {
		d.add("cell", warning, "local, but out of date: %s; run `ciresk cell stop`", why)
	} else {
		d.add("cell", healthy, "local, at %s (pid %d, data in %s)", state.URL, state.PID, dir)
	}
	if err := cmp.Or(me.Data.Require(api.ScopeJobsRun), me.Data.Require(api.ScopeJobsRead)); err != nil {
		d.fail(c, "access", err)
		return nil
	}
	actor, _, _ := c.actor()
	d.add("access", healthy, "%s, with the %s key %q of %s", cmp.Or(actor, me.Data.Name), me.Data.Tier, me.Data.Name, me.Data.Org)
	return cell
}

func localState() (state localcell.State, dir string, local bool) {
	if shared, err := connect.Shared(); err != nil || shared.URL != "" {
		return state, "", false
	}
	dir, _ = localcell.Dir() // The cell has answered, so it has one.
	state, err := localcell.Status(dir)
	return state, dir, err == nil
}

func (d *diagnosis) examineWorkers(c *call, cell *client.Client) {
	fleet, err := cell.Fleet(c.ctx, api.None{})
	if err == nil && len(fleet.Data.Workers) == 0 {
		err = api.Errorf(api.CodeUnavailable, "no worker is connected, so no task can run; start one with `ciresk worker`")
	}
	if err != nil {
		d.fail(c, "workers", err)
		return
	}
	var slots int
	var exposed []string
	for _, w := range fleet.Data.Workers {
		if slots += w.Slots; !w.Isolated {
			exposed = append(exposed, w.Name)
		}
	}
	d.add("workers", healthy, "%s with %s; %d running, %d queued",
		render.Count(len(fleet.Data.Workers), "worker"), render.Count(slots, "slot"), fleet.Data.Running, fleet.Data.Queued)
	_, _, local := localState()
	if len(exposed) == 0 {
		d.add("isolation", healthy, "tasks run in a sandbox")
		if local {
			if err := c.ProbeCaps(); err != nil {
				d.add("caps", warning, "%v", err)
			}
		}
		return
	}
	why := "ask the cell's operator to allow user namespaces there"
	if local {
		why = "a sandbox works here now; run `ciresk cell stop`, and the next cell uses it"
		if err := c.ProbeSandbox(); err != nil {
			why = err.Error()
		}
	}
	d.add("isolation", warning, "on %s, trusted tasks run unisolated, with the rights of the worker's user, and untrusted ones are refused: %s",
		strings.Join(exposed, ", "), why)
}
