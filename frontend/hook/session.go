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

// An origin is where and when a session began. The agent may have moved since.
type origin struct {
	Version int       `json:"version"`
	Dir     string    `json:"dir"`
	Time    time.Time `json:"time"`
}

func load[T any](file string) (record T) {
	if data, err := os.ReadFile(file); err != nil || json.Unmarshal(data, &record) != nil {
		return *new(T)
	}
	return record
}

func store[T any](file string, record T) error {
	data, err := json.Marshal(record)
	if err != nil {
		return err
	}
	return home.WriteFile(file, data)
}

// originOf is zero if the start was not seen.
func originOf(e *event) (o origin, file string, err error) {
	if file, err = statePath("sessions", e.SessionID); err != nil || e.SessionID == "" {
		return o, file, err
	}
	if o = load[origin](file); o.Version != sessionVersion {
		o = origin{}
	}
	return o, file, nil
}

// noteOrigin takes a nil project for a session that starts outside any.
func noteOrigin(e *event, p *check.Project) error {
	o, file, err := originOf(e)
	if err != nil || !o.Time.IsZero() {
		return err
	}
	sweep(filepath.Dir(file), sessionLifetime)
	if o = (origin{Version: sessionVersion, Time: time.Now()}); p != nil {
		o.Dir = filepath.Join(p.Root, p.Dir)
	}
	return store(file, o)
}

// openSession returns no project for a folder outside any.
func openSession(e *event, dir string) (*check.Project, *session, error) {
	if _, err := findManifest(dir); errors.Is(err, fs.ErrNotExist) {
		return nil, nil, nil
	}
	p, err := check.Locate(dir)
	if err != nil {
		return nil, nil, err
	}
	file, err := statePath("sessions", e.SessionID, p.Root, p.Dir)
	if err != nil {
		return nil, nil, err
	}
	s := load[session](file)
	if s.Version != sessionVersion {
		s = session{Version: sessionVersion}
	}
	s.file = file
	return p, &s, nil
}

func (s *session) save() error { return store(s.file, s) }

// SessionStart notes the tree that the agent starts from, and starts the watcher.
func (h Hook) SessionStart(ctx context.Context) error {
	e, err := h.read()
	if err != nil {
		return err
	}
	p, s, err := openSession(e, e.Cwd)
	if err = errors.Join(err, noteOrigin(e, p)); err != nil || p == nil {
		return err
	}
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
	began, _, err := originOf(e)
	if err != nil {
		return err
	}
	dirs := []string{e.Cwd}
	if _, err := os.Stat(began.Dir); err == nil {
		dirs = append(dirs, began.Dir)
	}
	var judged *check.Project
	for _, dir := range dirs {
		p, s, err := openSession(e, dir)
		if err != nil {
			return err
		}
		if p == nil || judged != nil && standsFor(ctx, judged, p) {
			continue
		}
		judged = p
		if unchecked, err := s.judge(ctx, e, p, began); err != nil {
			return err
		} else if unchecked {
			return h.object(e, reminder(e, dir, s.Returns))
		}
	}
	return nil
}

// standsFor reports whether p is the first project again, or is in a checkout
// that the agent has left for a worktree. Changes there are someone else's.
func standsFor(ctx context.Context, first, p *check.Project) bool {
	if first.Root == p.Root {
		return first.Dir == p.Dir
	}
	a, errA := first.Tree.Name(ctx)
	b, errB := p.Tree.Name(ctx)
	return a == b && errA == nil && errB == nil
}

// judge reports whether to send the agent back, and counts that.
func (s *session) judge(ctx context.Context, e *event, p *check.Project, began origin) (unchecked bool, err error) {
	root, err := p.TreeRoot(ctx)
	if err != nil || root == s.Settled && s.Returns == 0 {
		return false, err
	}
	if root == s.Settled || s.Returns >= maxReturns || p.Passed(root) || s.Settled == (cas.Digest{}) && isUntouched(ctx, p, began) || lacksGateTask(p) {
		s.Settled, s.Returns = root, 0
		return false, s.save()
	}
	s.Returns++
	// Without the count, the client's own flag is all that ends the loop.
	if err := s.save(); err != nil && e.StopHookActive {
		return false, err
	}
	return true, nil
}

func reminder(e *event, dir string, returns int) string {
	command := "ciresk ci check"
	if dir != e.Cwd {
		command = "cd " + manifest.ShellQuote(dir) + " && " + command
	}
	return fmt.Sprintf("Ciresk: the files have changed, and `check` has not passed on them as they are now. "+
		"Run `%s` and fix what it reports. If you cannot, say so and quote the job id. (Reminder %d of %d.)", command, returns, maxReturns)
}

// isUntouched stands in for a starting tree that was not seen, as in a worktree that the agent made.
func isUntouched(ctx context.Context, p *check.Project, began origin) bool {
	if status, err := worktree.Git(ctx, p.Root, nil, "status", "--porcelain"); err == nil && status != "" {
		return false
	}
	if began.Time.IsZero() {
		return true
	}
	committed, _ := worktree.Git(ctx, p.Root, nil, "rev-list", "-1", fmt.Sprintf("--max-age=%d", began.Time.Unix()), "HEAD", "--not", "--remotes")
	return committed == ""
}

func lacksGateTask(p *check.Project) bool {
	m, err := manifest.Load(os.DirFS(filepath.Join(p.Root, p.Dir)), manifest.Path)
	return err == nil && m.Task(gateTask) == nil
}
