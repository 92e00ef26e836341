package localcell

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"time"

	"github.com/ciresk/ciresk/frontend/home"
)

const (
	startTimeout = 2 * time.Minute
	// stopGrace is how long a cell may take to end before it is killed.
	stopGrace = 30 * time.Second
)

// Start returns the cell that serves dir, after starting one in the background if there is none.
func Start(ctx context.Context, dir string) (State, error) {
	if s, err := Status(dir); !errors.Is(err, ErrNotRunning) {
		return s, err
	}
	return exclusively(ctx, dir, start)
}

// Replace stops the cell old and starts another, unless someone else already has.
func Replace(ctx context.Context, dir string, old State) (State, error) {
	return exclusively(ctx, dir, func(ctx context.Context, dir string) (State, error) {
		if s, err := Status(dir); err == nil && s.same(old) {
			if _, err := stop(ctx, dir); err != nil && !errors.Is(err, ErrNotRunning) {
				return s, err
			}
		}
		return start(ctx, dir)
	})
}

// Stop ends the cell that serves dir and returns what it was, or [ErrNotRunning].
func Stop(ctx context.Context, dir string) (State, error) {
	if _, err := os.Stat(dir); errors.Is(err, os.ErrNotExist) {
		return State{}, ErrNotRunning
	}
	return exclusively(ctx, dir, stop)
}

// Revive waits out a replacement and restarts a background cell that crashed.
// For one that was stopped, it returns [ErrNotRunning].
func Revive(ctx context.Context, dir string) (State, error) { return exclusively(ctx, dir, revive) }

// Dial connects to the HTTP listener of the cell that serves dir, and to nothing else.
func Dial(ctx context.Context, dir string) (net.Conn, error) {
	before, err := Status(dir)
	if err != nil {
		return nil, err
	}
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", before.Address)
	if err != nil {
		return nil, err
	}
	if after, err := Status(dir); err != nil || !after.same(before) {
		conn.Close()
		return nil, ErrNotRunning
	}
	return conn, nil
}

func (s State) same(other State) bool {
	return s.PID == other.PID && s.StartedAt.Equal(other.StartedAt)
}

func exclusively(ctx context.Context, dir string, step func(context.Context, string) (State, error)) (State, error) {
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	lock, err := home.Lock(ctx, filepath.Join(dir, startLock))
	if err != nil {
		return State{}, fmt.Errorf("%w; set %s to a folder that you can write to", err, home.Variable)
	}
	defer lock.Close()
	return step(ctx, dir)
}

func revive(ctx context.Context, dir string) (State, error) {
	var left State
	if err := readJSON(filepath.Join(dir, stateFile), &left, &left.Version); err != nil || !left.Background {
		return Status(dir)
	}
	return start(ctx, dir)
}

func start(ctx context.Context, dir string) (State, error) {
	if s, err := Status(dir); !errors.Is(err, ErrNotRunning) {
		return s, err
	}
	// The directory may belong to a cell that is on its way up or down: one in
	// the foreground, or one whose starter was interrupted. Only the second
	// case can be waited for, so look at the first from time to time.
	for !awaitRelease(ctx, dir, time.Second) {
		if s, err := Status(dir); !errors.Is(err, ErrNotRunning) {
			return s, err
		} else if ctx.Err() != nil {
			return s, fmt.Errorf("a process holds %s but serves nothing; end it", filepath.Join(dir, claimLock))
		}
	}
	if _, err := home.Start(ctx, []string{"cell", "serve", "--data", dir}, LogPath(dir), "PATH="+toolPath()); err != nil {
		return State{}, err
	}
	return Status(dir)
}

func stop(ctx context.Context, dir string) (State, error) {
	s, err := Status(dir)
	if err != nil {
		return s, err
	}
	pid, held, err := holder(filepath.Join(dir, servingLock))
	if err != nil || !held {
		return s, err
	} else if pid == 0 {
		return s, fmt.Errorf("the cell (pid %d) is outside this sandbox or container; stop it from there", s.PID)
	}
	p, err := os.FindProcess(pid)
	if err != nil {
		return s, err
	}
	defer p.Release() //nolint:errcheck // It only closes a handle.
	for _, end := range []func(*os.Process) error{terminate, (*os.Process).Kill} {
		if err := end(p); err != nil && !errors.Is(err, os.ErrProcessDone) {
			return s, fmt.Errorf("stop the cell (pid %d): %w", pid, err)
		}
		if awaitRelease(ctx, dir, stopGrace) {
			// A killed cell leaves its state, which would pass for a crash.
			return s, os.RemoveAll(filepath.Join(dir, stateFile))
		} else if ctx.Err() != nil {
			break
		}
	}
	return s, fmt.Errorf("the cell (pid %d) has not ended yet; see %s", pid, LogPath(dir))
}

// awaitRelease reports whether dir was without a cell within patience.
func awaitRelease(ctx context.Context, dir string, patience time.Duration) bool {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	lock, err := home.Lock(ctx, filepath.Join(dir, claimLock))
	if err != nil {
		// Any other trouble with the file is for the next cell to report.
		return ctx.Err() == nil
	}
	lock.Close()
	return true
}
