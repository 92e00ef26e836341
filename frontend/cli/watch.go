package cli

import (
	"cmp"
	"fmt"
	"io"
	"time"

	urfave "github.com/urfave/cli/v2"

	"github.com/ciresk/ciresk/frontend/api"
	"github.com/ciresk/ciresk/frontend/check"
	"github.com/ciresk/ciresk/frontend/home"
	"github.com/ciresk/ciresk/frontend/render"
	"github.com/ciresk/ciresk/frontend/watch"
)

func watchCommand() *urfave.Command {
	return &urfave.Command{
		Name: "watch", Usage: "Keep the tree's index current, and upload edits as they happen",
		Description: `With a watcher, a check takes the same time in a tree of any size.

Examples:
  ciresk ci watch --detach
  ciresk ci watch --detach --run check
  ciresk ci watch --stop`,
		Flags: []urfave.Flag{
			&urfave.BoolFlag{Name: "once", Usage: "sync the tree once, and exit"},
			&urfave.BoolFlag{Name: "detach", Usage: "watch in the background"},
			&urfave.BoolFlag{Name: "stop", Usage: "end this tree's watcher"},
			&urfave.StringFlag{Name: "run", Usage: "start the task `KIND` at the lowest priority whenever edits pause"},
			&urfave.BoolFlag{Name: "scan", Usage: "have each check look at every file, and not rely on file events alone"},
			actorFlag(),
			// A detached watcher inherits neither its starter's directory nor its identity.
			&urfave.StringFlag{Name: "in", Hidden: true},
			&urfave.StringFlag{Name: "session", Hidden: true},
			&urfave.BoolFlag{Name: "agent", Hidden: true},
		},
		Action: action(runWatch),
	}
}

type watchStatus struct {
	Running bool `json:"running"`
	Stopped bool `json:"stopped,omitempty"`
	watch.Status
	Log string `json:"log,omitempty"`
}

func runWatch(c *call) error {
	f := c.flags
	once, detach, stop, kind := f.Bool("once"), f.Bool("detach"), f.Bool("stop"), f.String("run")
	if once && stop || (once || stop) && (detach || f.IsSet("run")) {
		return api.Errorf(api.CodeUsage, "--once and --stop each go alone; give one of them, or --detach and --run")
	}
	if stop {
		return stopWatcher(c)
	}
	project, err := check.Open(cmp.Or(f.String("in"), "."))
	if err != nil {
		return err
	}
	if f.IsSet("run") {
		if _, err := project.Manifest.Plan(kind); err != nil {
			return api.Errorf(api.CodeUsage, "%v", err)
		}
	}
	cell, err := c.cellForTasks()
	if err != nil {
		return err
	}
	if once {
		tree, err := project.Sync(c.ctx, cell)
		if err != nil {
			return err
		}
		type synced struct {
			Tree api.Tree `json:"tree"`
		}
		actor, session, _ := c.actor()
		// A key that may upload but not read has no budget to show.
		spent, _ := cell.Budget(c.ctx, api.BudgetRequest{Actor: actor, Session: session})
		return respond(c, api.Reply[synced]{Data: synced{tree}, Budget: spent.Budget, Next: checkNext(project)}, func(w io.Writer) {
			fmt.Fprintf(w, "synced %s as %s; uploaded %s, %s\n",
				render.Count(tree.Files, "file"), tree.Root, render.Count(tree.UploadedBlobs, "blob"), render.Bytes(tree.UploadedBytes))
		})
	}
	o := watch.Options{Run: kind, Scan: f.Bool("scan")}
	o.Actor, o.Session, o.Agent = c.actor()
	o.Session, o.Agent = cmp.Or(f.String("session"), o.Session), o.Agent || f.Bool("agent")
	if detach {
		return detachWatcher(c, project, o)
	}
	// A cell that was stopped on purpose stays so until a person or an agent needs it.
	cell.Revive, cell.Patience = nil, watcherPatience
	o.Logf = func(format string, args ...any) {
		c.notef("%s %s", time.Now().Format(time.TimeOnly), render.Line(fmt.Sprintf(format, args...)))
	}
	o.Ready = func() {
		o.Logf("watching %s", project.Root)
		home.Ready()
	}
	if err := watch.Run(c.ctx, project, cell, o); err != nil {
		return err
	}
	return answer(c, watchStatus{Stopped: true, Status: watch.Status{Root: project.Root}}, "", func(io.Writer) {})
}

// watcherPatience is short, because nothing is lost when a watcher's call fails.
const watcherPatience = 5 * time.Second

// checkNext is the command that checks the project, if it has that task.
func checkNext(project *check.Project) string {
	if project.Manifest.Task("check") == nil {
		return ""
	}
	return "ciresk ci check"
}

func detachWatcher(c *call, project *check.Project, o watch.Options) error {
	s, err := watch.Detach(c.ctx, project, o)
	if err != nil {
		return err
	}
	log := watch.LogPath(project)
	return answer(c, watchStatus{Running: true, Status: s, Log: log}, checkNext(project), func(w io.Writer) {
		fmt.Fprintf(w, "watching %s\n  pid  %d\n  log  %s\n", render.Line(s.Root), s.PID, log)
		if s.Run != "" {
			fmt.Fprintf(w, "  run  %s\n", s.Run)
		}
	})
}

func stopWatcher(c *call) error {
	project, err := check.Locate(".")
	if err != nil {
		return err
	}
	s, stopped, err := watch.Stop(c.ctx, project)
	if err != nil {
		return err
	}
	s.Root = project.Root
	return answer(c, watchStatus{Stopped: stopped, Status: s}, "", func(w io.Writer) {
		if stopped {
			fmt.Fprintf(w, "stopped the watcher (pid %d)\n", s.PID)
		} else {
			fmt.Fprintln(w, "this tree has no watcher")
		}
	})
}
