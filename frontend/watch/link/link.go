// Package link is the conversation between a command and the watcher of its
// working tree, over a socket in the tree's state folder.
//
// Invariant: a command never depends on a watcher. One that is absent, silent,
// of another version or set up differently gives an error, and the command
// scans by itself.
package link

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"os"
	"path/filepath"
	"time"

	"github.com/ciresk/ciresk/frontend/worktree"
)

const (
	socketName = "watch.sock"
	version    = 1

	// A watcher that is at work says so at every beat. Mistaking a slow one for
	// a stopped one costs only a scan, so a command's patience is short.
	beat     = 50 * time.Millisecond
	patience = 5 * beat
	// maxWait bounds the wait for a watcher that beats but does not finish.
	maxWait = 2 * time.Minute
)

type verb uint8

const (
	askSnapshot verb = iota + 1
	askToStop
)

type request struct {
	Version     uint8
	Verb        verb
	Environment uint64
}

// An answer is any number of working, and then done or declined.
const (
	working  = '.'
	done     = 'y'
	declined = 'n'
)

// ErrDeclined reports a watcher that cannot vouch for the tree.
var ErrDeclined = errors.New("the watcher declined")

// Snapshot returns the tree as the watcher sees it once it has caught up with
// everything that happened before the call.
func Snapshot(ctx context.Context, tree *worktree.Tree) (*worktree.Snapshot, error) {
	var saved worktree.Saved
	if err := ask(ctx, tree, askSnapshot, patience, &saved); err != nil {
		return nil, err
	}
	return tree.Adopt(saved)
}

// Stop asks the watcher to end, and waits for it to agree.
func Stop(ctx context.Context, tree *worktree.Tree, wait time.Duration) error {
	return ask(ctx, tree, askToStop, wait, &worktree.Saved{})
}

func ask(ctx context.Context, tree *worktree.Tree, v verb, wait time.Duration, saved *worktree.Saved) error {
	if _, err := os.Lstat(filepath.Join(tree.StateDir(), socketName)); err != nil || tree.StateDir() == "" {
		return os.ErrNotExist
	}
	conn, err := atSocket(tree.StateDir(), func(path string) (net.Conn, error) { return net.DialTimeout("unix", path, wait) })
	if err != nil {
		return err
	}
	defer conn.Close()
	ctx, cancel := context.WithTimeout(ctx, maxWait)
	defer cancel()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	if err := binary.Write(conn, binary.LittleEndian, request{version, v, worktree.Environment()}); err != nil {
		return err
	}
	for state := [1]byte{working}; state[0] != done; {
		_ = conn.SetReadDeadline(time.Now().Add(wait))
		if _, err := io.ReadFull(conn, state[:]); err != nil {
			return err
		}
		if state[0] != working && state[0] != done {
			return ErrDeclined
		}
	}
	return binary.Read(conn, binary.LittleEndian, saved)
}

// Listen opens the tree's socket. The caller must hold the watcher's lock.
func Listen(tree *worktree.Tree) (net.Listener, error) {
	path := filepath.Join(tree.StateDir(), socketName)
	_ = os.Remove(path)
	l, err := atSocket(tree.StateDir(), func(path string) (*net.UnixListener, error) {
		return net.ListenUnix("unix", &net.UnixAddr{Net: "unix", Name: path})
	})
	if err != nil {
		return nil, err
	}
	l.SetUnlinkOnClose(false)
	return listener{l, path}, nil
}

type listener struct {
	net.Listener
	path string
}

func (l listener) Close() error {
	_ = os.Remove(l.path)
	return l.Listener.Close()
}

// A Watcher is the answering side.
type Watcher interface {
	// Catch returns a snapshot that holds every change made before the call.
	Catch(ctx context.Context) (*worktree.Snapshot, error)
	Stop()
}

// Answer serves one connection, and closes it.
func Answer(ctx context.Context, conn net.Conn, w Watcher) {
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(maxWait))
	defer context.AfterFunc(ctx, func() { _ = conn.SetReadDeadline(time.Now()) })()
	var req request
	if binary.Read(conn, binary.LittleEndian, &req) != nil {
		return
	}
	var saved worktree.Saved
	state := byte(declined)
	switch {
	case req.Verb == askToStop:
		defer w.Stop()
		state = done
	case req == request{version, askSnapshot, worktree.Environment()}:
		if saved = catch(ctx, conn, w); saved != (worktree.Saved{}) {
			state = done
		}
	}
	answer, _ := binary.Append([]byte{state}, binary.LittleEndian, saved)
	_, _ = conn.Write(answer)
}

func catch(ctx context.Context, conn net.Conn, w Watcher) worktree.Saved {
	caught := make(chan worktree.Saved)
	go func() {
		var saved worktree.Saved
		if snap, err := w.Catch(ctx); err == nil {
			saved = snap.Saved()
		}
		caught <- saved
	}()
	beats := time.NewTicker(beat)
	defer beats.Stop()
	for {
		select {
		case saved := <-caught:
			return saved
		case <-beats.C:
			_, _ = conn.Write([]byte{working})
		}
	}
}
