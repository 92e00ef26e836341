package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
)

// shapes are trees and changes unlike those of the loop.
func shapes() []row {
	generated := func(format string, n int) func(*bench, string) error {
		return func(_ *bench, dir string) error { return newGenerator().write(dir, numbered(format, n)) }
	}
	return []row{
		shape("goroot", "Go's own source", func(b *bench, dir string) error {
			root, err := b.command("", "go", "env", "GOROOT").output()
			if err != nil {
				return err
			}
			return os.CopyFS(filepath.Join(dir, "src"), os.DirFS(filepath.Join(root, "src")))
		}),
		shape("flat", "50000 files in a folder", generated("src/file_%d_%d.go", 50_000)),
		shape("deep", "200 folders deep", func(_ *bench, dir string) error {
			g := newGenerator()
			for depth := range 200 {
				if err := g.write(dir, numbered(strings.Repeat("d/", depth)+"f%d_%d.go", 20)); err != nil {
					return err
				}
			}
			return nil
		}),
		shape("large", "two 1 GiB files", func(b *bench, dir string) error {
			return errors.Join(generated("src/%d/%d.go", 1000)(b, dir),
				writeNoise(filepath.Join(dir, "one.bin"), 1<<30), writeNoise(filepath.Join(dir, "two.bin"), 1<<30))
		}),
		shape("ignored", "100000 ignored files", func(b *bench, dir string) error {
			return errors.Join(generated("src/%d/%d.go", 1000)(b, dir), generated("node_modules/p%d/%d.js", 100_000)(b, dir))
		}),
		{"switch", (*bench).branchSwitch},
		{"pause", (*bench).afterPause},
		{"worktrees", (*bench).worktrees},
		{"folder", (*bench).madeFolder},
		{"base", (*bench).baseCommit},
		{"tasks", (*bench).manyTasks},
		{"targets", (*bench).manyTargets},
	}
}

func shape(name, label string, fill func(b *bench, dir string) error) row {
	return row{name, func(b *bench) error {
		t, err := b.tree(name, func(dir string) error { return fill(b, dir) })
		if err != nil {
			return err
		}
		return b.compareShape(label, t)
	}}
}

func (b *bench) compareShape(label string, t tree) error {
	watched, peers, err := b.compareLoop(label, t)
	if err != nil {
		return err
	}
	for i, change := range loopCases {
		report(label+", watched, "+change, "ms", watched[i], 0.5, peers[i]...)
	}
	return nil
}

// branchSwitch goes back and forth between branches that differ in 5,000 of 10,000 files, and edits one more.
func (b *bench) branchSwitch() error {
	t, err := b.tree("switch", func(dir string) error {
		g := newGenerator()
		paths := slices.Collect(g.paths(10_000))
		if err := errors.Join(g.write(dir, slices.Values(paths)), b.commit(dir)); err != nil {
			return err
		}
		if _, err := b.git(dir, "branch", "other").run(); err != nil {
			return err
		}
		return g.write(dir, slices.Values(paths[:5000]))
	})
	if err != nil {
		return err
	}
	change := func() error {
		_, err := b.git(t.dir, "checkout", "-qf", "-").run()
		return errors.Join(err, t.edit())
	}
	if _, err := b.git(t.dir, "checkout", "-qf", "other").run(); err != nil {
		return err
	}
	peers, err := b.timePeers(t, change)
	if err != nil {
		return err
	}
	return b.withCell(func(c *cell) error {
		ms, err := b.median(c.cli(t.dir, "ci", "check"), change)
		if err == nil {
			report("a switch of 5000 files", "ms", ms, 0.5, peers[0]...)
		}
		return err
	})
}

// afterPause times a check as an agent makes it: after 20 s of thought, with the processor's caches cold.
func (b *bench) afterPause() error {
	t, err := b.monorepo(b.sizes[0])
	if err != nil {
		return err
	}
	think := func() error {
		time.Sleep(20 * time.Second)
		return t.edit()
	}
	seldom := *b
	seldom.runs = min(5, b.runs)
	peers, err := seldom.timePeers(t, think)
	if err != nil {
		return err
	}
	return seldom.withCell(func(c *cell) error {
		ms, err := c.median(c.cli(t.dir, "ci", "check"), think)
		if err == nil {
			report(fmt.Sprint(b.sizes[0], " files, one edit after a pause"), "ms", ms, 0.5, peers[0]...)
		}
		return err
	})
}

// worktrees times eight checks at once, each after an edit in its own worktree of 10,000 files.
func (b *bench) worktrees() error {
	main, err := b.monorepo(10_000)
	if err != nil {
		return err
	}
	defer b.git(main.dir, "worktree", "prune").cleanUp()
	trees := make([]tree, 8)
	for i := range trees {
		trees[i] = tree{filepath.Join(b.work, fmt.Sprint("worktree", i)), main.edited}
		defer removeAll(trees[i].dir)
		if _, err := b.git(main.dir, "worktree", "add", "-qf", "--detach", trees[i].dir).run(); err != nil {
			return err
		}
	}
	together := func(check func(dir string) (command, error)) (float64, error) {
		return medianOf(warmUps, b.runs, func() (time.Duration, error) {
			var g errgroup.Group
			start := time.Now()
			for _, t := range trees {
				g.Go(func() error {
					c, err := check(t.dir)
					if err = errors.Join(err, t.edit()); err == nil {
						_, err = c.run()
					}
					return err
				})
			}
			err := g.Wait()
			return time.Since(start), err
		})
	}
	var peers []figure
	if slices.Contains(b.peers, "turbo") {
		if _, err := b.modules(); err != nil {
			return err
		}
		ms, err := together(func(dir string) (command, error) {
			check, _, _, err := b.peer("turbo", dir)
			return check, err
		})
		if err != nil {
			return err
		}
		peers = append(peers, figure{"turbo " + turboVersion, ms})
	}
	return b.withCell(func(c *cell) error {
		ms, err := together(func(dir string) (command, error) { return c.cli(dir, "ci", "check"), nil })
		if err == nil {
			report("eight worktrees at once, one edit each", "ms", ms, 0.5, peers...)
		}
		return err
	})
}
