package cli

import (
	"fmt"
	"io"

	urfave "github.com/urfave/cli/v2"

	"github.com/ciresk/ciresk/frontend/api"
	"github.com/ciresk/ciresk/frontend/apply"
	"github.com/ciresk/ciresk/frontend/render"
)

func applyCommand() *urfave.Command {
	return &urfave.Command{
		Name: "apply", Usage: "Bring back what a job changed in the source files", ArgsUsage: "JOB",
		Description: `If one of those files has changed here since the job's tree was synced, nothing is written.

Examples:
  ciresk ci exec -- gofmt -w . && ciresk ci apply last
  ciresk ci apply last --dry-run`,
		Flags:  []urfave.Flag{&urfave.BoolFlag{Name: "dry-run", Usage: "show the diff, and write nothing"}},
		Action: action(runApply),
	}
}

func runApply(c *call) error {
	project, err := c.project()
	if err != nil {
		return err
	}
	id, cell, err := c.job()
	if err != nil {
		return err
	}
	summary, err := cell.Summary(c.ctx, api.SummaryRequest{JobID: id})
	if err != nil {
		return err
	}
	job := summary.Data.Job
	if !job.State.Done() {
		return api.Errorf(api.CodeUsage, "job %s has not finished; run `ciresk ci wait %[1]s` first", job.ID)
	}
	// The repository's name changes with its first commit or remote, so its own last job always counts.
	if last, _ := project.LastJob(); job.Repo != project.Repo && job.ID != last {
		return api.Errorf(api.CodeUsage, "job %s ran on %q, and this is %q; apply it in a clone of that repository", job.ID, job.Repo, project.Repo)
	}
	changes, err := cell.Changes(c.ctx, api.JobRequest{JobID: job.ID})
	if err != nil {
		return err
	}
	result, err := apply.Apply(c.ctx, project.Root, changes.Data, cell.Blobs(), c.flags.Bool("dry-run"))
	if err != nil {
		return err
	}
	reply := api.Reply[apply.Result]{Data: result, Budget: changes.Budget, Truncated: result.DiffCut, Next: checkNext(project)}
	if result.DryRun && len(result.Files) > 0 {
		reply.Next = "ciresk ci apply " + job.ID
	}
	return respond(c, reply, func(w io.Writer) { writeApplied(w, job.ID, result) })
}

func writeApplied(w io.Writer, job string, r apply.Result) {
	const named = 100
	fmt.Fprint(w, r.Diff)
	for _, f := range r.Files[:min(named, len(r.Files))] {
		fmt.Fprintf(w, "%-9s %s\n", f.Action, render.Line(f.Path))
	}
	if len(r.Files) > named {
		fmt.Fprintf(w, "and %d more; --json lists them all\n", len(r.Files)-named)
	}
	switch {
	case len(r.Files) == 0:
		fmt.Fprintf(w, "job %s has nothing to apply\n", job)
	case r.DryRun:
		fmt.Fprintf(w, "would change %s\n", render.Count(len(r.Files), "file"))
	default:
		fmt.Fprintf(w, "changed %s\n", render.Count(len(r.Files), "file"))
	}
	if r.Current > 0 {
		fmt.Fprintf(w, "already applied: %s\n", render.Count(r.Current, "file"))
	}
	if r.Ignored > 0 {
		fmt.Fprintf(w, "skipped %s that git ignores\n", render.Count(r.Ignored, "new file"))
	}
}
