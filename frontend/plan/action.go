package plan

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	repb "github.com/bazelbuild/remote-apis/build/bazel/remote/execution/v2"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ciresk/ciresk/cas"
	"github.com/ciresk/ciresk/cas/merkle"
	"github.com/ciresk/ciresk/execution/lease"
	"github.com/ciresk/ciresk/manifest"
)

// An Action is a step in REAPI's terms.
type Action struct {
	Digest cas.Digest
	// Input is the tree that the command sees.
	Input    cas.Digest
	Platform *repb.Platform
	// Network is what the task asks to reach, as [lease.PropNetwork] has it.
	Network string

	blobs   []cas.Blob
	matched cas.Digest
}

// Action describes a step whose sources have the given outputs. Most lookups
// end in a hit, so nothing is stored for it until [Plan.Store].
func (p *Plan) Action(ctx context.Context, step *Step, sources []Output) (*Action, error) {
	matched, err := p.filter(ctx, step.Task.InputMatcher(p.dir), true)
	if err != nil {
		return nil, fmt.Errorf("choose the inputs of %s: %w", step.Name, err)
	}
	editor := p.reader().Edit()
	a := &Action{Network: string(cmp.Or(step.Task.Network, manifest.NetworkPublic)), matched: matched}
	if a.Input, err = p.graft(ctx, editor, matched, step.workDir, sources); err != nil {
		return nil, fmt.Errorf("add the outputs that %s needs: %w", step.Name, err)
	}
	a.Platform = platform(step.Task, a.Network, step.Task.KeepFolders(editor.FS(ctx, a.Input), p.dir), step.Task.ReportGlobs(p.dir))
	command, err := cas.Marshal(&repb.Command{
		Arguments:            step.argv,
		EnvironmentVariables: environment(step),
		OutputPaths:          sortedSet(slices.Clone(step.Task.Outputs)),
		WorkingDirectory:     step.workDir,
	})
	if err != nil {
		return nil, err
	}
	action, err := cas.Marshal(&repb.Action{
		CommandDigest:   command.Digest.Proto(),
		InputRootDigest: a.Input.Proto(),
		Timeout:         durationpb.New(step.Task.Timeout),
		Platform:        a.Platform,
	})
	a.Digest, a.blobs = action.Digest, append(editor.Blobs(), command, action)
	return a, err
}

// Store makes the action one that an executor can run.
func (p *Plan) Store(ctx context.Context, step *Step, a *Action) (release func(), err error) {
	if err := p.storage.Blobs(p.org).Put(ctx, a.blobs...); err != nil {
		return nil, fmt.Errorf("store the action of %s: %w", step.Name, err)
	}
	holding := cas.Holding{Trees: []cas.Digest{a.Input}}
	if release, err = p.storage.Hold(ctx, p.org, holding); err == nil || a.matched == p.root {
		return release, err
	}
	// Directories that an earlier job's filter made have been evicted.
	if _, err := p.filter(ctx, step.Task.InputMatcher(p.dir), false); err != nil {
		return nil, err
	}
	return p.storage.Hold(ctx, p.org, holding)
}

// Unmatched returns the step's input globs that match nothing.
func (p *Plan) Unmatched(ctx context.Context, step *Step, a *Action) []string {
	if matcher := step.Task.InputMatcher(p.dir); matcher != nil {
		return matcher.Unmatched(p.reader().FS(ctx, a.matched))
	}
	return nil
}

// graft adds outputs to a tree, and the folder that the command runs in.
func (p *Plan) graft(ctx context.Context, editor *merkle.Editor, root cas.Digest, workDir string, outputs []Output) (cas.Digest, error) {
	at := map[string]merkle.Entry{}
	ensure := func(dir string) {
		if e, err := editor.Lookup(ctx, root, dir); err != nil || e.Kind != merkle.Dir {
			at[dir] = merkle.Entry{Kind: merkle.Dir, Digest: cas.Empty}
		}
	}
	ensure(workDir)
	for _, o := range outputs {
		if path := merkle.Join(p.dir, o.Path); o.Kind == merkle.Dir {
			ensure(path)
		} else {
			at[path] = o.Entry
		}
	}
	return editor.Graft(ctx, root, at)
}

func environment(step *Step) []*repb.Command_EnvironmentVariable {
	env := map[string]string{"CI": "true"}
	maps.Copy(env, step.Task.Env)
	env["CIRESK_SHARD_INDEX"] = strconv.Itoa(step.Shard)
	env["CIRESK_SHARD_COUNT"] = strconv.Itoa(step.Task.Shards)
	var list []*repb.Command_EnvironmentVariable
	for _, name := range slices.Sorted(maps.Keys(env)) {
		list = append(list, &repb.Command_EnvironmentVariable{Name: name, Value: env[name]})
	}
	return list
}

func platform(task *manifest.Task, network string, keep, reports []string) *repb.Platform {
	var p repb.Platform
	add := func(name string, values ...string) {
		for _, value := range values {
			p.Properties = append(p.Properties, &repb.Platform_Property{Name: name, Value: value})
		}
	}
	add(lease.PropHostTools, "true")
	add(lease.PropNetwork, network)
	add(lease.PropKeep, keep...)
	add(lease.PropCollect, reports...)
	for name, version := range task.Toolchains {
		add(lease.PropToolchain, name+"@"+version)
	}
	for name, value := range task.Platform {
		add(name, value)
	}
	if task.Image != "" {
		add(lease.PropImage, "docker://"+strings.TrimPrefix(task.Image, "docker://"))
	}
	if task.CPU > 0 {
		add(lease.PropCPU, strconv.FormatFloat(task.CPU, 'f', -1, 64))
	}
	if task.Memory > 0 {
		add(lease.PropMemory, strconv.FormatInt(task.Memory, 10))
	}
	slices.SortFunc(p.Properties, func(a, b *repb.Platform_Property) int {
		return cmp.Or(strings.Compare(a.GetName(), b.GetName()), strings.Compare(a.GetValue(), b.GetValue()))
	})
	return &p
}
