package cell

import (
	"context"
	"fmt"
	"path/filepath"

	"github.com/ciresk/ciresk/execution"
	"github.com/ciresk/ciresk/frontend/auth"
	"github.com/ciresk/ciresk/worker"
)

func (c *cell) startScheduler() error {
	options := execution.Options{Log: c.log}
	if c.personal() && c.config.Worker.Enabled {
		// Such a cell has often just started, and any other worker is on this machine.
		options.Reconnect = execution.DefaultGrace
	}
	c.scheduler = execution.New(c.storage, options)
	c.executor = c.scheduler
	var builtIn *worker.Worker
	c.onClose(func() error {
		if c.scheduler.Close(); builtIn != nil {
			return builtIn.Close()
		}
		return nil
	})
	settings := c.config.Worker
	if !settings.Enabled {
		return nil
	}
	unisolated := c.personal()
	if settings.AllowUnisolated != nil {
		unisolated = *settings.AllowUnisolated
	}
	builtIn, err := worker.New(worker.Config{
		Dir: filepath.Join(c.data, workerDir), Name: "built-in", Slots: settings.Slots, Labels: settings.Labels,
		AllowUnisolated: unisolated, Private: c.privatePaths(), AllowPrivate: c.config.Defaults.Network.AllowPrivate,
		MaxMemoryBytes: int64(settings.MaxMemory), MaxWorkspaces: settings.MaxWorkspaces, MaxWorkspaceBytes: int64(settings.MaxWorkspaceSize),
		// A person's registry logins serve their own cell, and no shared one.
		MayLogIn: func(org string) bool { return c.personal() && org == auth.DefaultOrg },
		Log:      c.log,
	})
	if err != nil {
		return fmt.Errorf("start the built-in worker: %w; in the cell's settings, worker.enabled: false does without it", err)
	}
	// Without isolation a task could read the whole cell, so only the owner's organization may run one.
	org := ""
	if !builtIn.Offer().GetIsolated() {
		org = auth.DefaultOrg
	}
	c.scheduler.Attach(context.Background(), org, builtIn)
	return nil
}

// privatePaths are what no task may see.
func (c *cell) privatePaths() []string {
	paths := []string{c.data, c.config.file}
	for _, file := range append(c.config.Upstream.secretFiles(), c.config.TLS.Key) {
		if file != "" {
			paths = append(paths, c.config.path(file))
		}
	}
	if oidc := c.config.OIDC; oidc != nil && oidc.ClientSecretFile != "" {
		paths = append(paths, oidc.ClientSecretFile)
	}
	return paths
}
