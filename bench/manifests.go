package main

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/ciresk/ciresk/frontend/api"
	"github.com/ciresk/ciresk/frontend/worktree"
)

// manyTasks gives Ciresk and turbo the same tasks, each with a folder of 100 files as its inputs.
func (b *bench) manyTasks() error {
	t, err := b.tree(fmt.Sprint("tasks-", b.tasks), func(dir string) error {
		var ours, theirs strings.Builder
		names := make([]string, b.tasks)
		for i := range names {
			names[i] = fmt.Sprintf(`"t%d"`, i)
			fmt.Fprintf(&ours, "  t%d: {run: \"true\", inputs: [src/%[1]d]}\n", i)
			fmt.Fprintf(&theirs, `"t%d": {"command": ["true"], "outputs": [], "inputs": ["src/%[1]d/**"]}, `, i)
		}
		all := strings.Join(names, ", ")
		return errors.Join(newGenerator().write(dir, numbered("src/%d/%d.go", 100*b.tasks)), writeFiles(dir,
			".ciresk/ci.yaml", fmt.Sprintf("tasks:\n%s  check: {needs: [%s]}\n", &ours, all),
			"turbo.json", fmt.Sprintf(`{"futureFlags": {"experimentalTaskCommand": true}, "tasks": {%s"check": {"dependsOn": [%s], "inputs": ["turbo.json"]}}}`, &theirs, all)))
	})
	if err != nil {
		return err
	}
	turbo := *b
	turbo.peers = slices.DeleteFunc(slices.Clone(b.peers), func(name string) bool { return name != "turbo" })
	return turbo.compareShape(fmt.Sprint(b.tasks, " narrow tasks"), t)
}

// writePackages makes a Go module in which each package imports an earlier one.
func writePackages(dir string, n int) error {
	files := []string{
		"go.mod", "module bench\n", "p0/0.go", "package p0\n",
		".ciresk/ci.yaml", "targets: {discover: go}\ntasks:\n  check: {run: \"true\", targets_arg: \"{target}\"}\n",
	}
	for i := 1; i < n; i++ {
		for f := range 10 {
			files = append(files, fmt.Sprintf("p%d/%d.go", i, f), fmt.Sprintf("package p%d\n\nimport _ \"bench/p%d\"\n\nconst C%d = 0\n", i, i/2, f))
		}
	}
	return writeFiles(dir, files...)
}

// manyTargets times the choice of the affected packages.
func (b *bench) manyTargets() error {
	t, err := b.tree(fmt.Sprint("targets-", b.targets), func(dir string) error { return writePackages(dir, b.targets) })
	if err != nil {
		return err
	}
	name := fmt.Sprint(b.targets, " targets")
	first, err := b.firstCheck(t)
	if err != nil {
		return err
	}
	report(name+", first check", "ms", first, 0)
	return b.withCell(func(c *cell) error {
		check := c.cli(t.dir, "ci", "check")
		affected, err := b.median(check, t.edit)
		if err != nil {
			return err
		}
		var job api.Summary
		if err := decode(check, &job); err != nil || len(job.Targets) == 0 {
			return errors.Join(err, fmt.Errorf("job %s chose no targets", job.ID))
		}
		full, err := b.median(c.cli(t.dir, "ci", "check", "--full"), t.edit)
		if err == nil {
			report(name+", one edit", "ms", affected, 0, figure{"itself with --full", full})
		}
		return err
	})
}

// madeFolder times a task after which file events are not proof enough, so that the worker checks every input.
func (b *bench) madeFolder() error {
	for _, n := range b.sizes {
		t, err := b.monorepo(n)
		if err == nil {
			err = writeFiles(t.dir, ".ciresk/ci.yaml", trueManifest+"  folder:\n    run: mkdir made\n")
		}
		if err != nil {
			return err
		}
		err = b.withCell(func(c *cell) error {
			ms, err := b.medians(t.edit, c.cli(t.dir, "ci", "run", "folder", "--wait"), c.cli(t.dir, "ci", "check"))
			if err == nil {
				report(fmt.Sprint(n, " files, one edit, mkdir"), "ms", ms[0], 0, figure{"itself with true", ms[1]})
			}
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// baseCommit times the first reading of a commit, which the choice of targets and a failing test's history need.
func (b *bench) baseCommit() error {
	for _, n := range b.sizes {
		t, err := b.monorepo(n)
		if err != nil {
			return err
		}
		ms, err := medianOf(0, b.slowRuns(), func() (time.Duration, error) {
			start := time.Now()
			stateless, err := worktree.Open(t.dir, "")
			if err != nil {
				return 0, err
			}
			head, err := stateless.Head(b.ctx)
			if err == nil {
				_, err = stateless.Commit(b.ctx, head.Commit)
			}
			return time.Since(start), err
		})
		if err != nil {
			return err
		}
		report(fmt.Sprint(n, " files, first read of a commit"), "ms", ms, 0)
	}
	return nil
}
