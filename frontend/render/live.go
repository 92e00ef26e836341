package render

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/ciresk/ciresk/frontend/api"
)

const (
	frameInterval = 100 * time.Millisecond
	barWidth      = 24
	maxLiveTests  = 5
)

// Live keeps a picture of the upload, and then of the tasks, at the foot of a
// terminal. A job that ends within the first frame draws nothing.
type Live struct {
	w     io.Writer
	style Style
	rows  func() int
	stop  func()

	mu          sync.Mutex
	done, total int64
	job         *api.Summary
	started     map[string]time.Time
	frame       int
	drawn       int
}

// NewLive draws on w, a terminal whose height rows returns, until Close.
func NewLive(w io.Writer, st Style, rows func() int) *Live {
	l := &Live{w: w, style: st, rows: rows, started: map[string]time.Time{}}
	closed := make(chan struct{})
	var drawing sync.WaitGroup
	drawing.Go(func() {
		ticker := time.NewTicker(frameInterval)
		defer ticker.Stop()
		for {
			select {
			case now := <-ticker.C:
				l.draw(now)
			case <-closed:
				return
			}
		}
	})
	l.stop = sync.OnceFunc(func() {
		close(closed)
		drawing.Wait()
	})
	return l
}

// Upload notes how many bytes have been sent.
func (l *Live) Upload(done, total int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.done, l.total = done, total
}

// Job notes how the job stands.
func (l *Live) Job(s api.Summary) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.job = &s
	for _, t := range s.Tasks {
		if t.State != api.Running {
			delete(l.started, t.Name)
		} else if _, known := l.started[t.Name]; !known {
			l.started[t.Name] = time.Now().Add(-time.Duration(t.DurationMS) * time.Millisecond)
		}
	}
}

// Write prints whole lines above the picture.
func (l *Live) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.show(nil)
	return l.w.Write(p)
}

// Close removes the picture.
func (l *Live) Close() {
	l.stop()
	l.mu.Lock()
	defer l.mu.Unlock()
	l.show(nil)
}

func (l *Live) draw(now time.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.frame++
	spinner := []rune("⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏")
	lines := l.picture(now)
	lines[0] = l.style.paint(cyan, string(spinner[l.frame%len(spinner)])) + " " + lines[0]
	// What scrolls off the top could not be erased.
	l.show(lines[:min(len(lines), max(1, l.rows()-1))])
}

func (l *Live) picture(now time.Time) []string {
	if l.job == nil && l.total == 0 {
		return []string{"syncing the tree"}
	} else if l.job == nil {
		filled := int(barWidth * min(l.done, l.total) / l.total)
		bar := l.style.paint(cyan, strings.Repeat("█", filled)) + l.style.paint(dim, strings.Repeat("░", barWidth-filled))
		return []string{fmt.Sprintf("uploading %s %s of %s", bar, Bytes(l.done), Bytes(l.total))}
	}
	tasks, finished := slices.Clone(l.job.Tasks), 0
	for i, t := range tasks {
		if t.State.Done() {
			finished++
		} else if since, running := l.started[t.Name]; running {
			tasks[i].DurationMS = now.Sub(since).Milliseconds()
		}
	}
	var failing []finding
	for _, t := range l.job.FailingTests {
		failing = append(failing, finding{head: l.style.testFinding(t, false).head})
	}
	tests := l.style.section("failing test", failing, l.job.FailingTestsTotal, maxLiveTests+1)
	var rows [][]cell
	for _, t := range mostTelling(tasks, l.rows()-2-len(tests)) {
		rows = append(rows, taskRow(t))
	}
	title := fmt.Sprintf("%s: %d of %s done", l.style.paint(bold, Line(l.job.Kind)), finished, Count(len(tasks), "task"))
	return slices.Concat([]string{title}, l.style.table("  ", rows), tests)
}

// show replaces the picture in one write. Wrapping is off meanwhile, so that a line is one row.
func (l *Live) show(lines []string) {
	if l.drawn == 0 && len(lines) == 0 {
		return
	}
	text := "\r"
	if l.drawn > 0 {
		text += fmt.Sprintf("\x1b[%dA", l.drawn)
	}
	text += "\x1b[J\x1b[?7l"
	for _, line := range lines {
		text += line + "\n"
	}
	fmt.Fprint(l.w, text+"\x1b[?7h")
	l.drawn = len(lines)
}
