// Package plan turns a request and the manifest in its tree into REAPI actions.
//
// Invariants: everything that can change a task's result is in its action, and
// nothing else is: no job, commit, time or absolute path. Planning costs in
// proportion to what changed since the planner last saw the repository.
package plan

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"

	"github.com/ciresk/ciresk/cas"
	"github.com/ciresk/ciresk/cas/merkle"
	"github.com/ciresk/ciresk/cas/recent"
	"github.com/ciresk/ciresk/frontend/api"
	"github.com/ciresk/ciresk/manifest"
	"github.com/ciresk/ciresk/manifest/targets"
)

// A Planner remembers what it worked out for earlier trees. It is safe for concurrent use.
type Planner struct {
	dirs      *merkle.Cache
	manifests *recent.Map[manifestKey, *manifest.Manifest]
	filtered  *recent.Map[filterKey, cas.Digest]
	graphs    *targets.Cache
}

type manifestKey struct {
	name    string
	content cas.Digest
}

// NewPlanner returns a Planner with nothing remembered.
func NewPlanner() *Planner {
	return &Planner{
		dirs:      merkle.NewCache(),
		manifests: recent.New[manifestKey, *manifest.Manifest](4 << 20),
		filtered:  recent.New[filterKey, cas.Digest](100_000),
		graphs:    targets.NewCache(),
	}
}

// Reader reads trees that the owner of blobs is known to hold.
func (pl *Planner) Reader(blobs cas.Blobs) *merkle.Reader { return merkle.NewReader(blobs, pl.dirs) }

// A Selection is the targets that a job covers. Its JSON is stored with the job.
type Selection struct {
	Targets []string `json:"targets,omitempty"`
	Full    bool     `json:"full,omitempty"`
	Why     string   `json:"why,omitempty"`
}

// A Plan is a job's steps, each after those that it needs.
type Plan struct {
	Steps     []*Step
	Selection Selection

	planner *Planner
	org     string
	storage cas.Storage
	root    cas.Digest
	dir     string
}

// A Step is one command: a task, or one shard of a task.
type Step struct {
	Name  string
	Task  *manifest.Task
	Shard int
	// Needs are the steps that must pass first.
	Needs []int
	// Sources are the steps whose outputs appear in this one's tree, in order.
	Sources []int
	// Feeds is set on a step that is another's source.
	Feeds bool
	// WarmName is the task whose workspace suits this step best.
	WarmName string
	// Recipe is equal for steps that may share warm state.
	Recipe string

	argv    []string
	workDir string
}

// Plan reads the manifest from the request's tree, which the caller holds.
// It selects the targets, unless the caller has a selection from before.
func (pl *Planner) Plan(ctx context.Context, storage cas.Storage, org string, req api.SubmitRequest, selected *Selection) (*Plan, error) {
	for _, dir := range []string{req.Dir, req.WorkDir} {
		if dir != "" && (dir == "." || !fs.ValidPath(dir)) {
			return nil, api.Errorf(api.CodeUsage, "folder %.200q: give a clean path from the tree's root, or nothing for the root", dir)
		}
	}
	p := &Plan{planner: pl, org: org, storage: storage, root: req.Tree.Root, dir: req.Dir}
	m, err := p.manifest(ctx)
	if err != nil {
		return nil, err
	}
	if req.Command != nil {
		p.Steps, p.Selection = []*Step{execStep(m, req)}, Selection{Full: true}
		return p, nil
	}
	tasks, err := m.Plan(req.Kind)
	if err != nil {
		return nil, api.Errorf(api.CodeUsage, "%v", err)
	}
	if selected != nil {
		p.Selection = *selected
	} else if p.Selection, err = p.choose(ctx, m, req); err != nil {
		return nil, err
	}
	p.expand(tasks, recipes(m, p.dir))
	return p, nil
}

func (p *Plan) reader() *merkle.Reader { return p.planner.Reader(p.storage.Blobs(p.org)) }

func (p *Plan) manifest(ctx context.Context) (*manifest.Manifest, error) {
	name := path.Join(p.dir, manifest.Path)
	entry, err := p.reader().Lookup(ctx, p.root, name)
	if errors.Is(err, fs.ErrNotExist) || err == nil && entry.Kind != merkle.File {
		return nil, api.Errorf(api.CodeInvalidManifest, "the tree has no regular file %s; `ciresk ci init` writes one, and a commit needs it committed", name)
	}
	if err != nil {
		return nil, fmt.Errorf("find the manifest: %w", err)
	}
	key := manifestKey{name, entry.Digest}
	if m, ok := p.planner.manifests.Get(key); ok {
		return m, nil
	}
	if entry.Digest.Size > manifest.MaxBytes {
		return nil, api.Errorf(api.CodeInvalidManifest, "%s is over the limit of %d bytes; move long commands into scripts", name, manifest.MaxBytes)
	}
	m, err := manifest.Load(p.reader().FS(ctx, p.root), name)
	if _, invalid := errors.AsType[*manifest.Error](err); invalid {
		return nil, api.Errorf(api.CodeInvalidManifest, "%v", err)
	}
	if err != nil {
		return nil, fmt.Errorf("read the manifest: %w", err)
	}
	p.planner.manifests.Put(key, m, int(entry.Digest.Size)+1024*len(m.Tasks))
	return m, nil
}

func (p *Plan) choose(ctx context.Context, m *manifest.Manifest, req api.SubmitRequest) (Selection, error) {
	ask := targets.Request{Kind: req.Kind, Named: req.Targets, Full: req.Full, Affected: req.Affected}
	if ask.NoDiff = "the request came with no diff"; req.Diff != nil {
		ask.Changed, ask.NoDiff = req.Diff.Changed, req.Diff.Unknown
	}
	chosen, err := targets.Select(p.reader().FS(ctx, p.root), p.dir, m, ask, p.planner.graphs)
	if err != nil {
		return Selection{}, api.Errorf(api.CodeUsage, "%v", err)
	}
	if !m.UsesTargets(req.Kind) && len(req.Targets) == 0 && !req.Affected {
		chosen.Why = ""
	}
	return Selection{Targets: chosen.Targets, Full: chosen.Full || len(chosen.Targets) == 0, Why: chosen.Why}, nil
}

// expand makes a step of each shard. A group has none, and passes its needs on.
func (p *Plan) expand(tasks []*manifest.Task, recipeOf func(*manifest.Task) string) {
	// For each task: the steps that stand for it, and those whose outputs it passes on.
	stands, passes := map[string][]int{}, map[string][]int{}
	for _, task := range tasks {
		var needs, sources []int
		for _, name := range task.Needs {
			needs, sources = append(needs, stands[name]...), append(sources, passes[name]...)
		}
		needs, sources = sortedSet(needs), sortedSet(sources)
		stands[task.Name], passes[task.Name] = needs, sources
		if task.Run == "" {
			continue
		}
		for _, source := range sources {
			p.Steps[source].Feeds = true
		}
		argv := shell(task, strict(task.Command(p.Selection.Targets, p.Selection.Full)))
		var own []int
		for shard := range task.Shards {
			name := task.Name
			if task.Shards > 1 {
				name = fmt.Sprintf("%s#%d", task.Name, shard)
			}
			own = append(own, len(p.Steps))
			p.Steps = append(p.Steps, &Step{
				Name: name, Task: task, Shard: shard, Needs: needs, Sources: sources,
				WarmName: name, Recipe: recipeOf(task), argv: argv, workDir: p.dir,
			})
		}
		if stands[task.Name] = own; len(task.Outputs) > 0 {
			passes[task.Name] = slices.Concat(sources, own)
		}
	}
}

func sortedSet[T int | string](values []T) []T {
	slices.Sort(values)
	return slices.Compact(values)
}

// execStep borrows the tools, variables and warm folders of the task that does
// the project's building, so that a command finds what that task installed.
func execStep(m *manifest.Manifest, req api.SubmitRequest) *Step {
	like := &manifest.Task{}
	for _, task := range m.Tasks {
		if task.Run != "" && (like.Run == "" || len(like.Keep) == 0 && len(task.Keep) > 0) {
			like = task
		}
	}
	task := &manifest.Task{
		Name: api.KindExec, Settings: like.Settings, Keep: like.Keep, Platform: like.Platform,
		CPU: like.CPU, Memory: like.Memory, Shards: 1, Timeout: manifest.DefaultTimeout,
	}
	argv := append([]string{"/bin/sh", "-c", `exec "$@" 2>&1`, "ciresk"}, req.Command...)
	return &Step{Name: api.KindExec, Task: task, WarmName: like.Name, Recipe: recipes(m, req.Dir)(like), argv: argv, workDir: req.WorkDir}
}
