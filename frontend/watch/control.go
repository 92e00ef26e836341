package watch

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"time"

	"github.com/ciresk/ciresk/frontend/api"
	"github.com/ciresk/ciresk/frontend/check"
	"github.com/ciresk/ciresk/frontend/home"
	"github.com/ciresk/ciresk/frontend/watch/link"
)

const (
	lockName   = "watch.lock"
	statusName = "watch.v1.json"
	logName    = "watch.log"

	// claimWait outlasts the moment for which [Running] holds the lock.
	claimWait = 500 * time.Millisecond
	stopWait  = 10 * time.Second
)

// A Status describes a running watcher.
type Status struct {
	PID  int    `json:"pid,omitempty"`
	Root string `json:"root"`
	// Run is the task that it starts, of the manifest in Dir.
	Run  string `json:"run,omitempty"`
	Dir  string `json:"dir,omitempty"`
	Scan bool   `json:"scan,omitempty"`
}

func stateFile(p *check.Project, name string) string { return filepath.Join(p.Tree.StateDir(), name) }

// LogPath is where a detached watcher writes.
func LogPath(p *check.Project) string { return stateFile(p, logName) }

// claimed is the right to be the tree's watcher.
type claimed struct {
	lock   *os.File
	status string
}

func makeState(p *check.Project) error {
	if err := p.Tree.MakeStateDir(); err != nil {
		return api.Errorf(api.CodeUsage, "a watcher needs a folder to write to: %v; set CIRESK_HOME to one", err)
	}
	return nil
}

func claim(ctx context.Context, p *check.Project, s Status) (*claimed, error) {
	if err := makeState(p); err != nil {
		return nil, err
	}
	lock, err := home.TryLock(stateFile(p, lockName))
	if errors.Is(err, home.ErrLocked) {
		ctx, cancel := context.WithTimeout(ctx, claimWait)
		defer cancel()
		if lock, err = home.Lock(ctx, stateFile(p, lockName)); err != nil {
			return nil, api.Errorf(api.CodeUsage, "%s has a watcher already; end it with `ciresk ci watch --stop`", p.Root)
		}
	}
	if err != nil {
		return nil, err
	}
	held := &claimed{lock, stateFile(p, statusName)}
	data, _ := json.Marshal(s)
	if err := home.WriteFile(held.status, data); err != nil {
		held.release()
		return nil, err
	}
	return held, nil
}

// stands is false once the lock file is gone, since another watcher could then start.
func (c *claimed) stands() bool {
	held, _ := c.lock.Stat()
	there, err := os.Stat(c.lock.Name())
	return err == nil && os.SameFile(held, there)
}

func (c *claimed) release() {
	if c.stands() {
		_ = os.Remove(c.status)
	}
	_ = c.lock.Close()
}

// Running reports whether the project's tree has a watcher.
func Running(p *check.Project) (s Status, running bool) {
	data, err := os.ReadFile(stateFile(p, statusName))
	if err != nil || p.Tree.StateDir() == "" || json.Unmarshal(data, &s) != nil {
		return Status{}, false
	}
	lock, err := home.TryLock(stateFile(p, lockName))
	if err == nil {
		_ = lock.Close()
	}
	if !errors.Is(err, home.ErrLocked) {
		return Status{}, false
	}
	return s, true
}

// Detach returns once the tree has a watcher in the background. A running one
// is kept, unless opts name a task that it does not start, or it scans and need not.
func Detach(ctx context.Context, p *check.Project, opts Options) (Status, error) {
	if s, running := Running(p); running && (opts.Run == "" || s.Run == opts.Run && s.Dir == p.Dir) && (opts.Scan || !s.Scan) {
		return s, nil
	} else if running {
		if _, _, err := Stop(ctx, p); err != nil {
			return Status{}, err
		}
	}
	if err := makeState(p); err != nil {
		return Status{}, err
	}
	args := []string{"ci", "watch", "--in=" + filepath.Join(p.Root, filepath.FromSlash(p.Dir))}
	if opts.Run != "" {
		args = append(args, "--run="+opts.Run, "--actor="+opts.Actor, "--session="+opts.Session)
	}
	if opts.Scan {
		args = append(args, "--scan")
	}
	if opts.Agent {
		args = append(args, "--agent")
	}
	_, err := home.Start(ctx, args, LogPath(p))
	// Of two that start at once, either will do.
	if s, running := Running(p); running {
		return s, nil
	}
	if err == nil {
		err = errors.New("it ended at once; see " + LogPath(p))
	}
	return Status{}, api.Errorf(api.CodeUnavailable, "start the watcher: %v", err)
}

// Stop ends the tree's watcher, if it has one, and waits until it has gone.
func Stop(ctx context.Context, p *check.Project) (s Status, stopped bool, err error) {
	s, running := Running(p)
	if !running {
		return s, false, nil
	}
	ctx, cancel := context.WithTimeout(ctx, stopWait)
	defer cancel()
	// Only the lock says that it has gone. It may be ending by itself, and deaf already.
	_ = link.Stop(ctx, p.Tree, stopWait)
	lock, err := home.Lock(ctx, stateFile(p, lockName))
	if err != nil {
		return s, false, api.Errorf(api.CodeUnavailable, "the watcher does not answer; end it with `kill -9 %d`", s.PID)
	}
	return s, true, lock.Close()
}
