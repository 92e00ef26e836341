package home

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
)

// ErrLocked reports that someone else holds a lock.
var ErrLocked = errors.New("locked")

// TryLock takes the exclusive lock at path, or returns [ErrLocked]. The lock
// lasts until the file is closed or the process ends.
func TryLock(path string) (*os.File, error) { return lockPath(path, false) }

// Lock is [TryLock], but waits for the lock until ctx ends.
func Lock(ctx context.Context, path string) (*os.File, error) {
	type outcome struct {
		file *os.File
		err  error
	}
	// The system call cannot be interrupted, so an abandoned attempt ends, and
	// gives the lock back, only once it has got it.
	taken := make(chan outcome)
	go func() {
		f, err := lockPath(path, true)
		select {
		case taken <- outcome{f, err}:
		case <-ctx.Done():
			f.Close()
		}
	}()
	select {
	case o := <-taken:
		return o.file, o.err
	case <-ctx.Done():
		return nil, fmt.Errorf("wait for %s: %w", path, ctx.Err())
	}
}

func lockPath(path string, wait bool) (*os.File, error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return nil, err
	}
	f, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	if err := lockFile(f, wait); err != nil {
		f.Close()
		return nil, fmt.Errorf("lock %s: %w", path, err)
	}
	return f, nil
}
