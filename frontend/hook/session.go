package hook

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/ciresk/ciresk/cas"
	"github.com/ciresk/ciresk/frontend/check"
	"github.com/ciresk/ciresk/frontend/home"
	"github.com/ciresk/ciresk/frontend/watch"
	"github.com/ciresk/ciresk/frontend/worktree"
	"github.com/ciresk/ciresk/manifest"
)

const (
	// maxReturns is how often in a row an agent is sent back.
	maxReturns      = 3
	sessionVersion  = 1
	sessionLifetime = 30 * 24 * time.Hour
)

// A session is what is remembered of one agent in one project.
type session struct {
	Version int `json:"version"`
	// Settled is the last tree that asked nothing of the agent.
	Settled cas.Digest `json:"settled,omitzero"`
	Returns int        `json:"returns"`

	file string
}

// openSession returns no project for an event outside any.
func openSession(e *event) (*check.Project, *session, error) {
	if _, err := findManifest(e.Cwd); errors.Is(err, fs.ErrNotExist) {
		return nil, nil, nil
	}
	p, err := check.Locate(e.Cwd)
	if err != nil {
		return nil, nil, err
	}
	file, err := statePath("sessions", e.SessionID, p.Root, p.Dir)
	if err != nil {
		return nil, nil, err
	}
	s := &session{file: file}
	if data, err := os.ReadFile(file); err != nil || json.Unmarshal(data, s) != nil || s.Version != sessionVersion {
		s = &session{Version: sessionVersion, file: file}
	}
	return p, s, nil
}

func (s *session) save() error {
	data, err := json.Marshal(s)
	if err != nil {
		return err
	}
	return home.WriteFile(s.file, data)
}

// SessionStart notes the tree that the agent starts from, and starts the watcher.
func (h Hook) SessionStart(ctx context.Context) error {
	e, err := h.read()
	if err != nil {
		return err
	}
	p, s, err := openSession(e)
	if p == nil {
		return err
	}
	sweep(filepath.Dir(s.file), sessionLifetime)
	// The event repeats after a compaction, which must not excuse earlier edits.
	if s.Settled == (cas.Digest{}) {
		if s.Settled, err = p.TreeRoot(ctx); err != nil {
			return err
		}
		if err := s.save(); err != nil {
			return err
		}
	}
	// No one chose this watcher, so it must give no answer that a scan would not.
	_, err = watch.Detach(ctx, p, watch.Options{Scan: true})
	return err
}

// Stop sends back an agent that has changed the tree without a passing check of it.
func (h Hook) Stop(ctx context.Context) error {
	e, err := h.read()
	if err != nil || e.Status == "aborted" || e.Status == "error" {
		return err
	}
	e.Name = stopEvent
	p, s, err := openSession(e)
	if p == nil {
		return err
	}
	root, err := p.TreeRoot(ctx)
	if err != nil || root == s.Settled && s.Returns == 0 {
		return err
	}
	if root == s.Settled || s.Returns >= maxReturns || p.Passed(root) || s.Settled == (cas.Digest{}) && isClean(ctx, p) || lacksGateTask(p) {
		s.Settled, s.Returns = root, 0
		return s.save()
	}
	s.Returns++
	// Without the count, the client's own flag is all that ends the loop.
	if err := s.save(); err != nil && e.StopHookActive {
		return err
	}
	return h.object(e, fmt.Sprintf("Ciresk: the files have changed, and `check` has not passed on them as they are now. "+
		"Run `ciresk ci check` and fix what it reports. If you cannot, say so and quote the job id. (Reminder %d of %d.)", s.Returns, maxReturns))
}

// isClean stands in for the starting tree of a session whose start was not seen.
func isClean(ctx context.Context, p *check.Project) bool {
	status, err := worktree.Git(ctx, p.Root, nil, "status", "--porcelain")
	return err != nil || status == ""
}

func lacksGateTask(p *check.Project) bool {
	m, err := manifest.Load(os.DirFS(filepath.Join(p.Root, p.Dir)), manifest.Path)
	return err == nil && m.Task(gateTask) == nil
}
