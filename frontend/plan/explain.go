package plan

import (
	"context"
	"maps"
	"slices"
	"strings"

	repb "github.com/bazelbuild/remote-apis/build/bazel/remote/execution/v2"

	"github.com/ciresk/ciresk/cas"
	"github.com/ciresk/ciresk/cas/merkle"
	"github.com/ciresk/ciresk/execution/lease"
	"github.com/ciresk/ciresk/frontend/api"
)

// A Key is all that a result is recorded under: an action, and the tools that ran it.
type Key struct {
	Action      cas.Digest
	Environment map[string]string
}

// Explain visits each difference between two keys, the files last.
func (pl *Planner) Explain(ctx context.Context, blobs cas.Blobs, before, after Key, visit func(api.KeyChange)) error {
	old, oldRoot, err := keyParts(ctx, blobs, before)
	if err != nil {
		return err
	}
	now, root, err := keyParts(ctx, blobs, after)
	if err != nil {
		return err
	}
	all := maps.Clone(old)
	maps.Copy(all, now)
	for _, p := range slices.SortedFunc(maps.Keys(all), func(a, b part) int { return strings.Compare(a.kind+a.name, b.kind+b.name) }) {
		was, had := old[p]
		is, has := now[p]
		if was != is || had != has {
			visit(api.KeyChange{Part: p.kind, Name: p.name, Change: change(had, has), Before: was, After: is})
		}
	}
	return pl.Reader(blobs).DiffFiles(ctx, oldRoot, root, func(c merkle.Change) error {
		file := api.KeyChange{Part: "file", Name: c.Path, Change: change(c.Old.Kind != 0, c.New.Kind != 0)}
		if c.Old.Kind == merkle.File && c.Old.Digest == c.New.Digest {
			file.Before, file.After = mode(c.Old), mode(c.New)
		}
		visit(file)
		return nil
	})
}

func change(had, has bool) string {
	switch {
	case !had:
		return "added"
	case !has:
		return "removed"
	}
	return "changed"
}

func mode(e merkle.Entry) string {
	if e.Executable {
		return "executable"
	}
	return "not executable"
}

type part struct{ kind, name string }

func keyParts(ctx context.Context, blobs cas.Blobs, key Key) (map[part]string, cas.Digest, error) {
	var action repb.Action
	var command repb.Command
	if err := cas.Unmarshal(ctx, blobs, key.Action, &action); err != nil {
		return nil, cas.Digest{}, err
	}
	d, err := cas.FromProto(action.GetCommandDigest())
	if err == nil {
		err = cas.Unmarshal(ctx, blobs, d, &command)
	}
	if err != nil {
		return nil, cas.Digest{}, err
	}
	parts := map[part]string{
		{kind: "timeout"}: action.GetTimeout().AsDuration().String(),
		{kind: "outputs"}: strings.Join(command.GetOutputPaths(), ", "),
	}
	if args := command.GetArguments(); len(args) > 0 {
		parts[part{kind: "command"}] = strings.NewReplacer(recheck, "", noteJob, "", waitForAll, "wait").Replace(strings.TrimPrefix(args[len(args)-1], joinStreams))
	}
	for _, v := range command.GetEnvironmentVariables() {
		parts[part{"env", v.GetName()}] = v.GetValue()
	}
	for name, identity := range key.Environment {
		parts[part{"toolchain", name}] = identity
	}
	for _, p := range action.GetPlatform().GetProperties() {
		name := part{"platform", strings.TrimPrefix(p.GetName(), "ciresk-")}
		if p.GetName() == lease.PropCollect {
			name.name = "reports"
		}
		parts[name] = strings.Join(lease.Values(action.GetPlatform(), p.GetName()), ", ")
	}
	root, err := cas.FromProto(action.GetInputRootDigest())
	return parts, root, err
}
