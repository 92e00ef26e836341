package worker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"time"
	"unicode/utf8"

	repb "github.com/bazelbuild/remote-apis/build/bazel/remote/execution/v2"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/ciresk/ciresk/cas"
	"github.com/ciresk/ciresk/cas/merkle"
	"github.com/ciresk/ciresk/worker/workspace"
)

// lastWords is how long a stopped run may take to store its logs.
const lastWords = 30 * time.Second

// publish stores the logs, and the files too if the command ran to its end.
func (r *run) publish(ctx context.Context, e *execution, damage *workspace.Damage, finished bool) (err error) {
	r.times.OutputUploadStartTimestamp = timestamppb.Now()
	if finished {
		err = r.storeFiles(ctx, e, damage)
	}
	if ctx.Err() != nil {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(context.WithoutCancel(ctx), lastWords)
		defer cancel()
	}
	stdout, outErr := e.stdout.store(ctx, &r.store)
	stderr, errErr := e.stderr.store(ctx, &r.store)
	storeErr := errors.Join(outErr, errErr, r.store.flush(ctx))
	if storeErr != nil || err != nil {
		// A result may name only what was stored.
		r.result, r.report.Collected, r.report.Changes = &repb.ActionResult{ExitCode: r.result.GetExitCode()}, nil, nil
	}
	if storeErr != nil {
		return fmt.Errorf("store the command's output: %w", storeErr)
	}
	r.result.StdoutDigest, r.result.StderrDigest = stdout.Proto(), stderr.Proto()
	if cut := e.stdout.cutBytes() + e.stderr.cutBytes(); cut > 0 {
		r.notef("%d bytes were cut from the middle of the output", cut)
	}
	r.times.OutputUploadCompletedTimestamp = timestamppb.Now()
	return err
}

func (r *run) storeFiles(ctx context.Context, e *execution, damage *workspace.Damage) error {
	for _, o := range r.outputs {
		err := r.space.Visit(o.path, func(n workspace.Node) error { return r.storeOutput(ctx, o, n) })
		if _, leaks := errors.AsType[*leakError](err); leaks {
			// Masked or left out in silence, the output would mislead whatever uses it.
			r.notef("output %s was not stored, and the task fails: %v; keep secrets out of outputs", o.name, err)
			e.stdout.keep(fmt.Appendf(nil, "\nciresk: %s\n", r.report.Notes[len(r.report.Notes)-1]))
			r.result.ExitCode = cmp.Or(r.result.ExitCode, 1)
		} else if errors.Is(err, workspace.ErrTooDeep) {
			return status.Errorf(codes.FailedPrecondition, "output %q: %v", o.name, err)
		} else if err != nil {
			return err
		}
	}
	if err := r.collectReports(ctx, damage); err != nil {
		return fmt.Errorf("collect reports: %w", err)
	}
	if err := r.captureChanges(ctx, damage); err != nil {
		return fmt.Errorf("store the command's changes: %w", err)
	}
	return nil
}

//nolint:staticcheck // Clients before REAPI 2.1 read only the older symlink fields.
func (r *run) storeOutput(ctx context.Context, o output, n workspace.Node) error {
	result := r.result
	switch {
	case n.IsLink():
		link, err := r.readLink(n)
		if err != nil {
			return err
		}
		link.Path = o.name
		result.OutputSymlinks = append(result.OutputSymlinks, link)
		if o.kind == merkle.Dir || o.kind == 0 && r.space.IsFolder(o.path) {
			result.OutputDirectorySymlinks = append(result.OutputDirectorySymlinks, link)
		} else {
			result.OutputFileSymlinks = append(result.OutputFileSymlinks, link)
		}
	case n.Mode().IsRegular() && o.kind != merkle.Dir:
		d, err := r.storeFile(ctx, n)
		if err != nil {
			return err
		}
		result.OutputFiles = append(result.OutputFiles, &repb.OutputFile{Path: o.name, Digest: d.Proto(), IsExecutable: n.Executable()})
	case n.IsDir() && o.kind != merkle.File:
		dir, err := r.storeTree(ctx, n)
		if err != nil {
			return err
		}
		dir.Path = o.name
		result.OutputDirectories = append(result.OutputDirectories, dir)
	default:
		return status.Errorf(codes.FailedPrecondition, "output %q is not the kind of file that was declared: its mode is %s", o.name, n.Mode())
	}
	return nil
}

// checkText refuses a name or a link's target that a result cannot carry.
func (r *run) checkText(n workspace.Node, text string) error {
	if !utf8.ValidString(text) {
		return status.Errorf(codes.FailedPrecondition, "%q cannot be stored, since %q is not UTF-8", n.Path, text)
	}
	if r.secrets.in([]byte(text)) {
		return &leakError{n.Path}
	}
	return nil
}

func (r *run) readLink(n workspace.Node) (*repb.OutputSymlink, error) {
	target, err := n.Target()
	if err != nil {
		return nil, err
	}
	return &repb.OutputSymlink{Path: n.Path, Target: target}, r.checkText(n, target)
}

func (r *run) storeTree(ctx context.Context, n workspace.Node) (*repb.OutputDirectory, error) {
	t := treeBuilder{run: r, seen: map[cas.Digest]bool{}}
	root, err := t.add(ctx, n)
	if err != nil {
		return nil, err
	}
	// A folder is finished after all that it holds, so the reverse order puts parents first.
	slices.Reverse(t.dirs)
	var tree []byte
	for i, dir := range t.dirs {
		const rootField, childrenField = 1, 2
		field := protowire.Number(childrenField)
		if i == 0 {
			field = rootField
		}
		tree = protowire.AppendBytes(protowire.AppendTag(tree, field, protowire.BytesType), dir.Data)
	}
	blobs := []cas.Blob{cas.NewBlob(tree)}
	out := &repb.OutputDirectory{TreeDigest: blobs[0].Digest.Proto(), IsTopologicallySorted: true}
	if r.lease.GetCommand().GetOutputDirectoryFormat() != repb.Command_TREE_ONLY {
		out.RootDirectoryDigest, blobs = root.Proto(), append(blobs, t.dirs...)
	}
	for _, b := range blobs {
		if err := r.store.put(ctx, b); err != nil {
			return nil, err
		}
	}
	return out, nil
}

type treeBuilder struct {
	*run
	dirs []cas.Blob
	seen map[cas.Digest]bool
}

// add leaves out sockets and pipes, which a Directory cannot describe.
func (t *treeBuilder) add(ctx context.Context, dir workspace.Node) (cas.Digest, error) {
	var entries []merkle.Entry
	err := dir.Children(func(n workspace.Node) (err error) {
		e := merkle.Entry{Name: path.Base(n.Path)}
		if err := cmp.Or(ctx.Err(), t.checkText(n, e.Name)); err != nil {
			return err
		}
		switch {
		case n.IsDir():
			e.Kind = merkle.Dir
			e.Digest, err = t.add(ctx, n)
		case n.IsLink():
			var link *repb.OutputSymlink
			link, err = t.readLink(n)
			e.Kind, e.Target = merkle.Symlink, link.GetTarget()
		case n.Mode().IsRegular():
			e.Kind, e.Executable = merkle.File, n.Executable()
			e.Digest, err = t.storeFile(ctx, n)
		default:
			return nil
		}
		entries = append(entries, e)
		return err
	})
	blob := merkle.Encode(entries)
	if !t.seen[blob.Digest] {
		t.seen[blob.Digest], t.dirs = true, append(t.dirs, blob)
	}
	return blob.Digest, err
}
