package main

import (
	"fmt"
	"os"
	"path/filepath"
	"time"
)

// editLoop is the time of a check of an unchanged tree, and of one after an edit.
type editLoop [2]float64

var loopCases = [...]string{"unchanged", "one edit"}

func (c *cell) timeLoop(t tree) (ms editLoop, err error) {
	check := c.cli(t.dir, "ci", "check")
	if ms[0], err = c.median(check, nil); err != nil {
		return ms, err
	}
	if ms[1], err = c.median(check, t.edit); err != nil {
		return ms, err
	}
	if err := t.edit(); err != nil {
		return ms, err
	}
	if err := expect(check, 1); err != nil {
		return ms, err
	}
	return ms, expect(check, 0)
}

// compareLoop reports the loop on t without a watcher, and returns it with one.
func (b *bench) compareLoop(name string, t tree) (watched editLoop, peers [][]figure, err error) {
	if peers, err = b.timePeers(t, nil, t.edit); err != nil {
		return watched, nil, err
	}
	err = b.withCell(func(c *cell) error {
		plain, err := c.timeLoop(t)
		if err != nil {
			return err
		}
		for i, change := range loopCases {
			report(name+", "+change, "ms", plain[i], 0.5, peers[i]...)
		}
		defer c.cli(t.dir, "ci", "watch", "--stop").cleanUp()
		if _, err := c.cli(t.dir, "ci", "watch", "--detach").run(); err != nil {
			return err
		}
		watched, err = c.timeLoop(t)
		return err
	})
	return watched, peers, err
}

func (b *bench) loop() error {
	var smallest editLoop
	for _, n := range b.sizes {
		t, err := b.monorepo(n)
		if err != nil {
			return err
		}
		name := fmt.Sprint(n, " files")
		watched, peers, err := b.compareLoop(name, t)
		if err != nil {
			return err
		}
		target := 0.5
		if n >= 100_000 {
			target = 0.1
		}
		for i, change := range loopCases {
			report(name+", watched, "+change, "ms", watched[i], target, peers[i]...)
			if n == b.sizes[0] {
				smallest = watched
			} else {
				report("", "ms", watched[i], 1.5, figure{fmt.Sprint("itself at ", b.sizes[0]), smallest[i]})
			}
		}
	}
	return nil
}

// slowRuns is how often a case of many seconds is timed.
func (b *bench) slowRuns() int { return min(3, b.runs) }

func (b *bench) firstCheck(t tree) (float64, error) {
	return medianOf(0, b.slowRuns(), func() (took time.Duration, err error) {
		err = b.withCell(func(c *cell) error {
			o, err := c.cli(t.dir, "ci", "check").run()
			took = o.took
			return err
		})
		return took, err
	})
}

// gitAdd times `git add -A` and `git write-tree` into an empty object store.
func (b *bench) gitAdd(t tree) (float64, error) {
	store := filepath.Join(b.work, "objects")
	return medianOf(0, b.slowRuns(), func() (time.Duration, error) {
		defer removeAll(store)
		if _, err := b.git(b.work, "init", "-q", "--bare", store).run(); err != nil {
			return 0, err
		}
		o, err := b.command(t.dir, "sh", "-c", "git add -A && git write-tree").
			with("GIT_DIR="+store, "GIT_WORK_TREE="+t.dir, "GIT_CONFIG_GLOBAL="+os.DevNull, "GIT_CONFIG_NOSYSTEM=1").run()
		return o.took, err
	})
}

func (b *bench) compareFirst(name string, t tree) error {
	theirs, err := b.gitAdd(t)
	if err != nil {
		return err
	}
	ours, err := b.firstCheck(t)
	if err == nil {
		report(name+", first check", "ms", ours, 0.5, figure{"git add, write-tree", theirs})
	}
	return err
}

func (b *bench) first() error {
	for _, n := range b.sizes {
		t, err := b.monorepo(n)
		if err != nil {
			return err
		}
		if err := b.compareFirst(fmt.Sprint(n, " files"), t); err != nil {
			return err
		}
	}
	return nil
}
