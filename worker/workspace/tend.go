package workspace

import (
	"fmt"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"time"
)

const (
	// An idle workspace gives up its attachment, and later its memory and watches.
	detachAfter = 15 * time.Second
	unloadAfter = 10 * time.Minute
	// The latest few keep theirs until then: an agent thinks for a while between two checks.
	stayAttached = 4
	// measureEvery bounds how often a workspace's size is added up.
	measureEvery = 5 * time.Minute

	// With less than minFreeBytes on the disk, all but the latest workspace may go.
	minFreeBytes = 2 << 30
	worthFreeing = 64 << 20
)

func (p *Pool) tendUntilClosed() {
	var due <-chan time.Time
	for {
		select {
		case <-p.closing:
			return
		case <-p.wake:
		case <-due:
		}
		if due = nil; p.tend(time.Now()) {
			due = time.After(detachAfter / 3)
		}
	}
}

// tend applies the pool's bounds, and reports whether it has more to do later.
func (p *Pool) tend(now time.Time) (again bool) {
	p.mu.Lock()
	p.tending = false
	all := slices.Clone(p.all)
	slices.SortFunc(all, func(a, b *Workspace) int { return b.label.Used.Compare(a.label.Used) })
	p.mu.Unlock()

	var total int64
	short := minFreeBytes - freeBytes(p.dir.Name())
	reasons := make([]string, len(all))
	sizes := make([]int64, len(all))
	for rank, w := range all {
		sizes[rank] = p.size(w, now)
		if total += sizes[rank]; rank >= p.options.MaxCount {
			reasons[rank] = fmt.Sprintf("the worker keeps only %d workspaces", p.options.MaxCount)
		} else if total > p.options.MaxBytes && rank > 0 {
			reasons[rank] = fmt.Sprintf("the worker keeps only %d MiB of workspaces", p.options.MaxBytes>>20)
		}
	}
	for rank := len(all) - 1; rank > 0 && short > 0; rank-- {
		if sizes[rank] >= worthFreeing {
			reasons[rank], short = "the worker's disk was nearly full", short-sizes[rank]
		}
	}
	attached := 0
	for rank, w := range all {
		again = p.tendOne(w, now, reasons[rank], &attached) || again
	}
	if again {
		p.mu.Lock()
		p.tending = true
		p.mu.Unlock()
	}
	return again
}

// tendOne leaves the workspace free to take: whoever does so waits a moment, and so keeps it warm.
func (p *Pool) tendOne(w *Workspace, now time.Time, dropReason string, attached *int) (loaded bool) {
	p.mu.Lock()
	if w.taken {
		p.mu.Unlock()
		return true
	}
	w.held.Lock()
	l := w.label
	l.Names = maps.Clone(l.Names)
	idle := now.Sub(l.Used)
	// One that was used after it was ranked is no longer the least recent.
	drop := dropReason != "" && idle >= 0 || l.transient && idle >= unloadAfter
	w.taken = drop
	p.mu.Unlock()
	if drop {
		p.Drop(w, dropReason)
		return false
	}
	defer w.held.Unlock()
	if w.Attachment != nil {
		if *attached++; *attached > p.options.MaxAttached || idle >= unloadAfter || idle >= detachAfter && *attached > stayAttached {
			w.Detach()
		}
	}
	if w.root != nil && idle >= unloadAfter {
		if err := w.save(l); err != nil {
			p.options.Log.Warn("cannot save a workspace", "dir", w.dir, "error", err)
		}
		w.unload()
	}
	return w.root != nil
}

// size may measure while a command runs, so it only reads, and skips what it cannot.
func (p *Pool) size(w *Workspace, now time.Time) int64 {
	p.mu.Lock()
	l := w.label
	p.mu.Unlock()
	if l.measured.IsZero() { // new: leave the processors to its first commands
		l.measured = now.Add(detachAfter - measureEvery)
	} else if now.Sub(l.measured) >= measureEvery && (l.Bytes == 0 || l.Used.After(l.measured)) {
		l.Bytes, l.measured = 1, now
		_ = filepath.WalkDir(w.dir, func(_ string, e fs.DirEntry, err error) error {
			select {
			case <-p.closing:
				return fs.SkipAll
			default:
			}
			if err != nil {
				return nil
			}
			if info, err := e.Info(); err == nil {
				l.Bytes += diskBytes(info)
			}
			return nil
		})
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	w.label.Bytes, w.label.measured = l.Bytes, l.measured
	return l.Bytes
}
