package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/ciresk/ciresk/frontend/api"
	"github.com/ciresk/ciresk/frontend/client"
)

// project makes a folder whose only task, check, is line.
func (b *bench) project(name, line string) (string, error) {
	dir := filepath.Join(b.work, name)
	return dir, writeFiles(dir, ".ciresk/ci.yaml", fmt.Sprintf("tasks:\n  check:\n    run: %q\n", line))
}

func (b *bench) hook() error {
	dir, err := b.project("hook", "true")
	if err == nil {
		err = writeFiles(dir, "go.mod", "module nothing\n", "empty/main.go", "package main\n\nfunc main() {}\n")
	}
	if err != nil {
		return err
	}
	empty, err := b.build(dir, "./empty")
	if err != nil {
		return err
	}
	// These take milliseconds, so they need many runs and can afford them.
	often := *b
	often.runs *= 10
	cwd, _ := json.Marshal(dir)
	for _, args := range [][]string{{"pretooluse"}, {"pretooluse", "--full"}, {"guard"}} {
		hook := b.command(dir, append([]string{b.ciresk, "ci", "hook"}, args...)...).with("CIRESK_HOME=" + filepath.Join(b.work, "hook-home"))
		hook.stdin = fmt.Sprintf(`{"hook_event_name": "PreToolUse", "session_id": "bench", "cwd": %s, "tool_name": "Bash", "tool_input": {"command": "git status && ls -l"}}`, cwd)
		ms, err := often.medians(nil, hook, b.command(dir, empty))
		if err != nil {
			return err
		}
		report("hook "+strings.Join(args, " "), "ms", ms[0], 6, figure{"an empty Go program", ms[1]})
	}
	return nil
}

func (b *bench) storedJobs() error {
	dir, err := b.project("jobs", `printf '=== RUN   TestOne\n--- PASS: TestOne (0.00s)\nPASS\nok  \tone\t0.1s\n'`)
	if err != nil {
		return err
	}
	return b.withCell(func(c *cell) error {
		var job api.Summary
		if err := decode(c.cli(dir, "ci", "check"), &job); err != nil {
			return err
		}
		token, err := c.token()
		if err != nil {
			return err
		}
		const few = 10
		commands := [][]string{{"ci", "summary", job.ID}, {"ci", "tests", job.ID}, {"ci", "jobs"}}
		withFew := make([]float64, len(commands))
		for round, more := range []int{few - 1, b.jobs - few} {
			if err := b.repeat(client.New(c.URL, token), job, more); err != nil {
				return err
			}
			for i, args := range commands {
				ms, err := b.median(c.cli(dir, args...), nil)
				if err != nil {
					return err
				}
				if round == 0 {
					withFew[i] = ms
				} else {
					report(fmt.Sprintf("%s with %d jobs", args[1], b.jobs), "ms", ms, 1.5, figure{fmt.Sprint("itself with ", few), withFew[i]})
				}
			}
		}
		return nil
	})
}

// repeat submits job again n times, each of them a cache hit.
func (b *bench) repeat(cell *client.Client, job api.Summary, n int) error {
	defer cell.Close()
	g, ctx := errgroup.WithContext(b.ctx)
	g.SetLimit(8)
	for i := 0; i < n && ctx.Err() == nil; i++ {
		g.Go(func() error {
			_, err := cell.SubmitWith(ctx, api.SubmitRequest{Kind: job.Kind, Repo: job.Repo, Tree: job.Tree, NoDedup: true}, nil, true, nil)
			return err
		})
	}
	return g.Wait()
}

// printLog is shell text that prints about size bytes of numbered lines, and one that stands out.
func printLog(size int64) string {
	const lineBytes = 64
	return fmt.Sprintf("seq -f 'compiling unit %%012.0f of the generated workspace: all good' %d; echo 'error: code 4711'", size/lineBytes)
}

func (b *bench) grep() error {
	line := printLog(200e6)
	dir, err := b.project("grep", line)
	if err != nil {
		return err
	}
	if _, err := b.command(b.work, "sh", "-c", "{ "+line+"; } >log").run(); err != nil {
		return err
	}
	return b.withCell(func(c *cell) error {
		if _, err := c.cli(dir, "ci", "check").run(); err != nil {
			return err
		}
		return errors.Join(
			c.compareGrep(dir, "words", "(error|panic): code [0-9]+"),
			c.compareGrep(dir, "a common word", "(compiling|code) [0-9]{4}"),
			c.compareGrep(dir, "no literal", "[[:space:]][1-9][0-9]{3}$"))
	})
}

// compareGrep takes a pattern that only the last line matches.
func (c *cell) compareGrep(dir, name, pattern string) error {
	theirs, err := c.median(c.command(c.work, "grep", "-E", pattern, "log").with("LC_ALL=C"), nil)
	if err != nil {
		return err
	}
	search := c.cli(dir, "ci", "logs", "last", "--all", "--grep", pattern)
	var found api.LogSlice
	if err := decode(search, &found); err != nil {
		return err
	}
	if len(found.Parts) == 0 || !strings.Contains(found.Parts[0].Text, "4711") {
		return fmt.Errorf("the search for %s found %v", pattern, found.Parts)
	}
	ours, err := c.median(search, nil)
	if err == nil {
		report(fmt.Sprintf("logs --grep on %d MB, %s", (found.TotalBytes+5e5)/1e6, name), "ms", ours, 2, figure{"grep -E on 200 MB", theirs})
	}
	return err
}
