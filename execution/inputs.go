package execution

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	repb "github.com/bazelbuild/remote-apis/build/bazel/remote/execution/v2"

	"github.com/ciresk/ciresk/cas"
	"github.com/ciresk/ciresk/execution/lease"
)

// An action and its command stay in memory while they wait, at many times their
// size. Linux takes 2 MiB of arguments and variables; the rest is for output paths.
const maxActionBytes, maxCommandBytes = 1 << 20, 8 << 20

// Inputs are an action and its command, with everything that they need held in the store.
type Inputs struct {
	Digest  cas.Digest
	Action  *repb.Action
	Command *repb.Command
	Root    cas.Digest
	Release func()
}

// LoadInputs checks an action, and reports at once all the blobs that it lacks.
func LoadInputs(ctx context.Context, storage cas.Storage, org string, d cas.Digest) (*Inputs, error) {
	in := &Inputs{Digest: d, Action: new(repb.Action), Command: new(repb.Command)}
	if d.Size > maxActionBytes {
		return nil, fmt.Errorf("%w: action %s is over the limit of %d bytes; shorten its platform and salt", cas.ErrInvalid, d, maxActionBytes)
	}
	blobs := storage.Blobs(org)
	if err := cas.Unmarshal(ctx, blobs, d, in.Action); err != nil {
		return nil, err
	}
	command, err := cas.FromProto(in.Action.GetCommandDigest())
	if err != nil {
		return nil, fmt.Errorf("the action's command: %w", err)
	}
	if command.Size > maxCommandBytes {
		return nil, fmt.Errorf("%w: command %s is over the limit of %d bytes; put its arguments in a file", cas.ErrInvalid, command, maxCommandBytes)
	}
	if in.Root, err = cas.FromProto(in.Action.GetInputRootDigest()); err != nil {
		return nil, fmt.Errorf("the action's input root: %w", err)
	}
	in.Release, err = storage.Hold(ctx, org, cas.Holding{Trees: []cas.Digest{in.Root}, Blobs: []cas.Digest{d, command}})
	if err != nil {
		return nil, err
	}
	err = cas.Unmarshal(ctx, blobs, command, in.Command)
	if err == nil && len(in.Command.GetArguments()) == 0 {
		err = fmt.Errorf("%w: command %s has no arguments; the first names the program", cas.ErrInvalid, command)
	}
	if asked := in.Command.GetOutputNodeProperties(); err == nil && len(asked) > 0 {
		err = fmt.Errorf("%w: output node property %.40q: this cell supports none; leave them out", cas.ErrInvalid, asked[0])
	}
	if err != nil {
		in.Release()
		return nil, err
	}
	return in, nil
}

// Platform is what the action asks of its worker.
func (in *Inputs) Platform() *repb.Platform { return lease.PlatformOf(in.Action, in.Command) }

// TimeoutOf returns how long an action's command may run. It never shortens what the action states.
func (o Options) TimeoutOf(action *repb.Action) (time.Duration, error) {
	most := cmp.Or(o.MaxTimeout, DefaultMaxTimeout)
	switch timeout := action.GetTimeout().AsDuration(); {
	case timeout == 0:
		return min(cmp.Or(o.Timeout, DefaultTimeout), most), nil
	case timeout < 0 || timeout > most:
		return 0, fmt.Errorf("%w: timeout %s: want one above 0 and up to this cell's maximum of %s", cas.ErrInvalid, timeout, most)
	default:
		return timeout, nil
	}
}

// HoldOutputs checks that the store has every blob that a result names, and keeps them there until release.
func HoldOutputs(ctx context.Context, storage cas.Storage, org string, result *repb.ActionResult) (release func(), err error) {
	digests, err := outputBlobs(ctx, storage.Blobs(org), result)
	if err != nil {
		return nil, err
	}
	return storage.Hold(ctx, org, cas.Holding{Blobs: digests})
}

func outputBlobs(ctx context.Context, blobs cas.Blobs, result *repb.ActionResult) ([]cas.Digest, error) {
	report := lease.ReportOf(result)
	files := slices.Concat(result.GetOutputFiles(), report.GetCollected())
	if report.GetChanges() != nil {
		var changes lease.Changes
		d, err := cas.FromProto(report.GetChanges())
		if err == nil {
			err = cas.Unmarshal(ctx, blobs, d, &changes)
		}
		if err != nil {
			return nil, err
		}
		files = append(append(files, changes.GetFiles()...), &repb.OutputFile{Digest: report.GetChanges()})
	}
	return cas.ResultBlobs(ctx, blobs, &repb.ActionResult{
		OutputFiles: files, OutputDirectories: result.GetOutputDirectories(),
		StdoutDigest: result.GetStdoutDigest(), StderrDigest: result.GetStderrDigest(),
	})
}
