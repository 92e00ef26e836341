package main

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	mathrand "math/rand/v2"
	"os"
	"path/filepath"
)

func (b *bench) memory() error {
	n := b.sizes[len(b.sizes)-1]
	t, err := b.monorepo(n)
	if err != nil {
		return err
	}
	err = b.withCell(func(c *cell) error {
		idle, err := c.mebibytes("VmRSS")
		if err != nil {
			return err
		}
		report("memory of an idle cell", "MiB", idle, 1, figure{"limit", 50})
		var cli float64
		for range 3 {
			o, err := c.cli(t.dir, "ci", "check").run()
			if err := errors.Join(err, t.edit()); err != nil {
				return err
			}
			cli = max(cli, peakMebibytes(o.state))
		}
		peak, err := c.mebibytes("VmHWM")
		report(fmt.Sprintf("peak of the CLI at %d files", n), "MiB", cli, 1, figure{"limit", 150})
		report(fmt.Sprintf("peak of the cell at %d files", n), "MiB", peak, 1, figure{"limit", 300})
		return err
	})
	if err != nil {
		return err
	}
	return errors.Join(
		b.added("blob", func(dir string) error { return writeNoise(filepath.Join(dir, "blob"), b.largeBytes) }),
		b.added("log", func(dir string) error {
			_, err := b.project(filepath.Base(dir), printLog(b.largeBytes))
			return err
		}))
}

// added reports how far the peaks rise between a check of a tiny tree and one after grow.
func (b *bench) added(what string, grow func(dir string) error) error {
	dir, err := b.project(what, "true")
	if err != nil {
		return err
	}
	defer removeAll(dir)
	return b.withCell(func(c *cell) error {
		peaks := func() (cli, cell float64, err error) {
			o, err := c.cli(dir, "ci", "check").run()
			if err != nil {
				return 0, 0, err
			}
			cell, err = c.mebibytes("VmHWM")
			return peakMebibytes(o.state), cell, err
		}
		cliBefore, cellBefore, err := peaks()
		if err := errors.Join(err, grow(dir)); err != nil {
			return err
		}
		cli, cell, err := peaks()
		if err == nil {
			name := fmt.Sprintf("a %s of %d MiB adds", what, b.largeBytes>>20)
			report(name+" to the CLI", "MiB", max(0, cli-cliBefore), 1, figure{"limit", 64})
			report(name+" to the cell", "MiB", cell-cellBefore, 1, figure{"limit", 64})
		}
		return err
	})
}

// writeNoise writes a file that does not compress.
func writeNoise(path string, size int64) error {
	f, err := os.Create(path)
	if err != nil {
		return err
	}
	var seed [32]byte
	_, _ = rand.Read(seed[:])
	_, err = io.CopyN(f, mathrand.NewChaCha8(seed), size)
	return errors.Join(err, f.Close())
}
