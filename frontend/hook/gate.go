package hook

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/ciresk/ciresk/cas"
	"github.com/ciresk/ciresk/frontend/api"
	"github.com/ciresk/ciresk/frontend/attribution"
	"github.com/ciresk/ciresk/frontend/check"
	"github.com/ciresk/ciresk/frontend/client"
	"github.com/ciresk/ciresk/frontend/render"
	"github.com/ciresk/ciresk/frontend/shellguard"
	"github.com/ciresk/ciresk/frontend/worktree"
)

const (
	// gateTask is the task that must pass.
	gateTask = "check"
	// maxCommits bounds the checks of one push.
	maxCommits = 16
)

// A gate runs the check on what is about to be published.
type gate struct {
	connect func(context.Context) (*client.Client, error)
	request api.SubmitRequest
	// announce, if set, hears each job's id as soon as it exists.
	announce func(t tip, job string)

	// These two are read after a deadline, while a check may still be running.
	started atomic.Bool
	job     atomic.Pointer[string]
}

// A tip is a commit that a push publishes, and the branch or tag it goes by.
type tip struct {
	commit, name string
	// foreseen marks a stand-in for a commit that the command has yet to make.
	foreseen bool
}

func (t tip) String() string {
	switch {
	case t.commit == "":
		return "the working tree"
	case t.foreseen:
		return "the commit that it would make"
	}
	return fmt.Sprintf("commit %.12s", t.commit)
}

// run checks a tip, or the working tree if it has no commit.
func (g *gate) run(ctx context.Context, p *check.Project, t tip) (api.Summary, error) {
	g.job.Store(nil)
	cell, err := g.connect(ctx)
	if err != nil {
		return api.Summary{}, err
	}
	opts := check.Options{SubmitRequest: g.request, Ref: t.commit, Wait: true, OnChange: func(s api.Summary) {
		if g.job.Swap(&s.ID) == nil && g.announce != nil {
			g.announce(t, s.ID)
		}
	}}
	opts.Kind, opts.SubmitRequest.Ref = gateTask, t.name
	if opts.Full, err = publishesBase(ctx, p, t); err != nil {
		return api.Summary{}, err
	}
	reply, err := p.Run(ctx, cell, opts)
	return reply.Data, err
}

// publishesBase reports whether no remote has the commit that a tip's targets
// would be measured from. Nothing then says that the other targets pass.
func publishesBase(ctx context.Context, p *check.Project, t tip) (bool, error) {
	if t.commit == "" || !p.Manifest.UsesTargets(gateTask) {
		return false, nil
	}
	base, err := p.Tree.Base(ctx, t.commit, "")
	if err != nil || base.Commit == "" {
		return false, err
	}
	left, err := unpublished(ctx, p, []tip{{commit: base.Commit}})
	return len(left) > 0, err
}

// explain words a failure to get a verdict.
func (g *gate) explain(err error) string {
	next := "ciresk ci doctor"
	if job := g.job.Load(); job != nil {
		next = "ciresk ci wait " + render.Line(*job)
	} else if code := api.AsError(err).Code; code == api.CodeInvalidManifest {
		next = "ciresk ci validate"
	} else if code == api.CodeBudgetExceeded || code == api.CodeConcurrencyLimited {
		next = "ciresk ci budget"
	}
	return fmt.Sprintf("`%s` has not passed on them: %v\nnext: %s", gateTask, err, next)
}

func evidence(t tip, s api.Summary, advice string) string {
	var text strings.Builder
	fmt.Fprintf(&text, "`%s` did not pass on %s.%s\n", gateTask, t, advice)
	render.Summary(&text, s, render.Style{TailLines: 20, Lines: 70})
	return strings.TrimSuffix(text.String(), "\n")
}

// checkTips returns the reason to refuse the first tip that fails, and the trees of those that passed.
func (g *gate) checkTips(ctx context.Context, p *check.Project, tips []tip, head string) (reason string, passed []cas.Digest, err error) {
	slices.SortStableFunc(tips, func(a, b tip) int { return strings.Compare(a.commit, b.commit) })
	if tips = slices.CompactFunc(tips, func(a, b tip) bool { return a.commit == b.commit }); len(tips) > maxCommits {
		return fmt.Sprintf("it has %d different commits to check, and the limit is %d. Push fewer branches or tags at a time.", len(tips), maxCommits), nil, nil
	}
	for _, t := range tips {
		s, err := g.run(ctx, p, t)
		if err != nil {
			return "", nil, err
		}
		if s.Verdict == api.Succeeded {
			passed = append(passed, s.Tree.Root)
			continue
		}
		advice := ""
		if root, err := p.TreeRoot(ctx); t.commit == head && err == nil && root != s.Tree.Root {
			advice = " The working tree differs from it: a fix counts only once it is committed."
		}
		return evidence(t, s, advice), nil, nil
	}
	return "", passed, nil
}

// judgeAgentPush runs before any of the agent's command has. An agent that
// pushes its own branch says that its work passes, so the working tree must too.
func (g *gate) judgeAgentPush(ctx context.Context, push shellguard.Push) (reason string, err error) {
	g.started.Store(true)
	if push.Unforeseeable != "" {
		return push.Unforeseeable + ", so the check cannot see its commits yet. Run the rest first, then push in a command of its own, with folder and branch spelled out.", nil
	}
	p, err := check.Open(push.Dir)
	if err != nil {
		return "", err
	}
	f, err := foresee(ctx, p, push)
	if err != nil {
		return "", err
	}
	reason, passed, err := g.checkTips(ctx, p, f.tips, f.head.commit)
	if reason != "" || err != nil || !f.pushesHead || push.Stashed && len(passed) > 0 {
		return reason, err
	}
	if root, err := p.TreeRoot(ctx); err != nil || slices.Contains(passed, root) {
		return "", err
	}
	s, err := g.run(ctx, p, tip{})
	if err != nil || s.Verdict == api.Succeeded {
		return "", err
	}
	advice := ""
	if len(passed) > 0 {
		advice = " The commit itself passes, and the two differ: fix the uncommitted changes, or set them aside with `git stash -u`."
	}
	return evidence(tip{}, s, advice), nil
}

// PrePush is the gate as git's hook, run in dir. It reports whether the push may go on.
func (h Hook) PrePush(ctx context.Context, dir string) bool {
	g := &gate{connect: h.Connect, announce: func(t tip, job string) {
		fmt.Fprintf(h.Stderr, "ciresk: checking %s as job %s\n", t, render.Line(job))
	}}
	g.request.Actor, g.request.Session, g.request.Agent = attribution.Detect(h.Getenv)
	reason, err := inTime(ctx, func() (string, error) { return h.judgeGitPush(ctx, g, dir) })
	if err != nil {
		reason = "it publishes commits, and " + g.explain(err)
	}
	if reason != "" {
		fmt.Fprintln(h.Stderr, bound("ciresk: the push is refused: "+reason))
	}
	return reason == ""
}

func (h Hook) judgeGitPush(ctx context.Context, g *gate, dir string) (reason string, err error) {
	var branches, tags []tip
	lines := bufio.NewScanner(h.Stdin)
	for lines.Scan() {
		// LOCAL-REF LOCAL-ID REMOTE-REF REMOTE-ID. The first may hold spaces.
		fields := strings.Fields(lines.Text())
		if len(fields) == 0 {
			continue
		}
		if len(fields) < 4 {
			return "", errors.New("standard input is not git's list of refs")
		}
		id, ref := fields[len(fields)-3], fields[len(fields)-2]
		switch tag, isTag := strings.CutPrefix(ref, "refs/tags/"); {
		case strings.Trim(id, "0") == "", strings.HasPrefix(ref, "refs/notes/"):
		case isTag:
			tags = append(tags, tip{commit: id, name: tag})
		default:
			branches = append(branches, tip{commit: id, name: strings.TrimPrefix(ref, "refs/heads/")})
		}
	}
	if _, err := findManifest(dir); errors.Is(err, fs.ErrNotExist) || lines.Err() != nil || len(branches)+len(tags) == 0 {
		return "", lines.Err()
	}
	if h.Broken != nil {
		return "", h.Broken
	}
	p, err := check.Open(dir)
	if err != nil {
		return "", err
	}
	if tags, err = unpublished(ctx, p, tags); err != nil {
		return "", err
	}
	head, err := p.Tree.Head(ctx)
	if err != nil {
		return "", err
	}
	reason, _, err = g.checkTips(ctx, p, append(branches, tags...), head.Commit)
	return reason, err
}

// unpublished keeps the tips whose commits no remote has yet, so that pushing
// every tag does not check the whole history. It peels tags to their commits.
func unpublished(ctx context.Context, p *check.Project, tips []tip) ([]tip, error) {
	var kept []tip
	for _, t := range tips {
		commit, err := worktree.Git(ctx, p.Root, nil, "rev-list", "--max-count=1", t.commit, "--not", "--remotes")
		if err != nil {
			return nil, err
		}
		if t.commit = commit; commit != "" {
			kept = append(kept, t)
		}
	}
	return kept, nil
}
