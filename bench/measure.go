package main

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/ciresk/ciresk/frontend/attribution"
)

// A command can be run any number of times.
type command struct {
	ctx   context.Context
	dir   string
	args  []string
	env   []string
	stdin string
	// status is the exit status of a run that went as it should.
	status int
}

// command passes on no setting that would point Ciresk at the user's own cell or budget.
func (b *bench) command(dir string, args ...string) command {
	env := slices.DeleteFunc(os.Environ(), func(variable string) bool {
		name, _, _ := strings.Cut(variable, "=")
		return strings.HasPrefix(name, "CIRESK_") || attribution.OwnsVariable(name)
	})
	return command{ctx: b.ctx, dir: dir, args: args, env: env}
}

func (c command) with(env ...string) command {
	c.env = slices.Concat(c.env, env)
	return c
}

func (c command) exiting(status int) command {
	c.status = status
	return c
}

// cleanUp runs c even after an interrupt.
func (c command) cleanUp() {
	c.ctx = context.WithoutCancel(c.ctx)
	if _, err := c.run(); err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
	}
}

type outcome struct {
	stdout string
	took   time.Duration
	state  *os.ProcessState
}

func (c command) process() *exec.Cmd {
	cmd := exec.CommandContext(c.ctx, c.args[0], c.args[1:]...)
	cmd.Dir, cmd.Env = c.dir, c.env
	return cmd
}

func (c command) run() (outcome, error) {
	cmd := c.process()
	var stdout, stderr bytes.Buffer
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if c.stdin != "" {
		cmd.Stdin = strings.NewReader(c.stdin)
	}
	start := time.Now()
	err := cmd.Run()
	o := outcome{stdout.String(), time.Since(start), cmd.ProcessState}
	if o.state.ExitCode() == c.status {
		return o, nil
	}
	return o, fmt.Errorf("%s: %w\n%.2000s%.2000s", strings.Join(c.args, " "), cmp.Or(err, errors.New("exit status 0")), o.stdout, stderr.String())
}

func (c command) output() (string, error) {
	o, err := c.run()
	return strings.TrimSpace(o.stdout), err
}

// warmUps are not timed. The first fills caches, and the second lets them settle.
const warmUps = 2

// median times c in milliseconds. Before, if not nil, prepares each run and is not timed.
func (b *bench) median(c command, before func() error) (float64, error) {
	ms, err := b.medians(before, c)
	if err != nil {
		return 0, err
	}
	return ms[0], nil
}

// medians times commands in turn, so that a change in the machine's speed meets them all alike.
func (b *bench) medians(before func() error, commands ...command) ([]float64, error) {
	times := make([][]time.Duration, len(commands))
	for range warmUps + b.runs {
		for i, c := range commands {
			if before != nil {
				if err := before(); err != nil {
					return nil, err
				}
			}
			o, err := c.run()
			if err != nil {
				return nil, err
			}
			times[i] = append(times[i], o.took)
		}
	}
	ms := make([]float64, len(commands))
	for i := range ms {
		ms[i] = milliseconds(middle(times[i][warmUps:]))
	}
	return ms, nil
}

func milliseconds(d time.Duration) float64 { return float64(d) / float64(time.Millisecond) }

func medianOf(untimed, runs int, once func() (time.Duration, error)) (float64, error) {
	var times []time.Duration
	for range untimed + runs {
		took, err := once()
		if err != nil {
			return 0, err
		}
		times = append(times, took)
	}
	return milliseconds(middle(times[untimed:])), nil
}

func middle[T cmp.Ordered](values []T) T { return slices.Sorted(slices.Values(values))[len(values)/2] }

// A figure is a measurement and whose it is.
type figure struct {
	name  string
	value float64
}

const columns = "%-44s %13s  %-22s %13s %7s  %s\n"

func printHeading() { fmt.Printf(columns, "case", "ciresk", "against", "", "ratio", "target") }

// report prints ours beside each of others. The target, if not zero, is the most that the ratio to the best may be.
func report(name, unit string, ours, target float64, others ...figure) {
	amount := func(v float64) string { return fmt.Sprintf("%.1f %s", v, unit) }
	if len(others) == 0 {
		fmt.Printf(columns, name, amount(ours), "", "", "", "")
	}
	slices.SortFunc(others, func(a, b figure) int { return cmp.Compare(a.value, b.value) })
	for i, other := range others {
		ratio, verdict := ours/other.value, ""
		if i == 0 && target > 0 {
			if verdict = fmt.Sprintf("%g met", target); ratio > target {
				verdict = fmt.Sprintf("%g MISSED", target)
			}
		}
		fmt.Printf(columns, name, amount(ours), other.name, amount(other.value), fmt.Sprintf("%.2f", ratio), verdict)
		name = ""
	}
}

// removeAll also removes read-only folders, such as those of Go's module cache.
func removeAll(dir string) {
	if os.RemoveAll(dir) == nil {
		return
	}
	_ = filepath.WalkDir(dir, func(path string, e fs.DirEntry, _ error) error {
		if e != nil && e.IsDir() {
			_ = os.Chmod(path, 0o700)
		}
		return nil
	})
	_ = os.RemoveAll(dir)
}
