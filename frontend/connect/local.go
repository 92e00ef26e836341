package connect

import (
	"context"
	"errors"
	"net"
	"time"

	"github.com/ciresk/ciresk/frontend/api"
	"github.com/ciresk/ciresk/frontend/client"
	"github.com/ciresk/ciresk/frontend/localcell"
)

// busyTimeout bounds the question whether a cell has work.
const busyTimeout = 10 * time.Second

// Local returns the local cell, running. One that does not match this program
// or its tools is replaced, but only while that interrupts no one's job.
func Local(ctx context.Context, o Options) (localcell.State, error) {
	dir, err := localcell.Dir()
	if err != nil {
		return localcell.State{}, api.Errorf(api.CodeUsage, "%v", err)
	}
	state, err := localcell.Start(ctx, dir)
	if err != nil {
		return state, api.Errorf(api.CodeUnavailable, "cannot start the local cell: %v", err)
	}
	why := Mismatch(state, o.RunsTasks)
	if why == "" {
		return state, nil
	}
	if o.Notef == nil {
		o.Notef = func(string, ...any) {}
	}
	if !state.Background || !idle(ctx, state) {
		o.Notef("note: the local cell is in use, so it stays although %s; `ciresk cell stop` ends it", why)
		return state, nil
	}
	fresh, err := localcell.Replace(ctx, dir, state)
	if err == nil {
		o.Notef("note: restarted the local cell because %s", why)
		return fresh, nil
	}
	// From inside a sandbox, the cell can be used but not stopped.
	if state, stillErr := localcell.Status(dir); stillErr == nil {
		o.Notef("note: the local cell stays although %s: %v", why, err)
		return state, nil
	}
	return fresh, api.Errorf(api.CodeUnavailable, "cannot restart the local cell: %v", err)
}

// Mismatch says how a background cell differs from the one that this process would start, or is empty.
func Mismatch(state localcell.State, tools bool) string {
	if state.OtherBinary() {
		return "ciresk has changed"
	}
	if tools && state.Background {
		if name := state.OtherTool(); name != "" {
			return "PATH now finds another " + name
		}
	}
	return ""
}

// idle takes a cell that cannot answer for idle: it is of no use as it is.
func idle(ctx context.Context, state localcell.State) bool {
	ctx, cancel := context.WithTimeout(ctx, busyTimeout)
	defer cancel()
	c, err := localClient(state, "")
	if err != nil {
		return true
	}
	defer c.Close()
	// The fleet knows of other clients' actions; the list, of a job that is between two tasks.
	fleet, _ := c.Fleet(ctx, api.None{})
	jobs, _ := c.List(ctx, api.ListRequest{State: api.Running, Limit: 1})
	return fleet.Data.Queued+fleet.Data.Running+len(jobs.Data.Jobs) == 0
}

func localClient(state localcell.State, token string) (*client.Client, error) {
	dir, err := localcell.Dir()
	if err == nil && token == "" {
		token, err = localcell.Token(dir)
	}
	if err != nil {
		return nil, api.Errorf(api.CodeUnauthenticated, "read the local cell's token: %v; run `ciresk cell stop`, and the next cell makes a new one", err)
	}
	c := client.New(state.URL, token)
	c.AllowCleartext = true // Whatever the URL says, connections stay on this machine.
	c.Transport.Proxy = nil
	c.Transport.DialContext = func(ctx context.Context, network, _ string) (net.Conn, error) {
		conn, err := localcell.Dial(ctx, dir)
		if errors.Is(err, localcell.ErrNotRunning) {
			err = &net.OpError{Op: "dial", Net: network, Err: err}
		}
		return conn, err
	}
	c.Revive = func(ctx context.Context) (string, error) {
		state, err := localcell.Revive(ctx, dir)
		if errors.Is(err, localcell.ErrNotRunning) {
			return "", api.Errorf(api.CodeUnavailable, "the local cell was stopped; run the command again, or `ciresk cell start`")
		} else if err != nil {
			return "", api.Errorf(api.CodeUnavailable, "cannot reach the local cell: %v", err)
		}
		return state.URL, nil
	}
	return c, nil
}
