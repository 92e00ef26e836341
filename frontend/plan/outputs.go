package plan

import (
	"context"
	"fmt"
	"io/fs"
	"slices"
	"strings"

	repb "github.com/bazelbuild/remote-apis/build/bazel/remote/execution/v2"

	"github.com/ciresk/ciresk/cas"
	"github.com/ciresk/ciresk/cas/merkle"
)

// An Output is a file, a link or an empty folder that a step left.
type Output struct {
	// Path is relative to the folder that the step ran in.
	Path string
	merkle.Entry
}

// Outputs lists all that a result holds, in order of path.
func Outputs(ctx context.Context, blobs cas.Blobs, result *repb.ActionResult) ([]Output, error) {
	var outputs []Output
	for _, f := range result.GetOutputFiles() {
		d, err := cas.FromProto(f.GetDigest())
		if err != nil {
			return nil, fmt.Errorf("output %s: %w", f.GetPath(), err)
		}
		outputs = append(outputs, Output{f.GetPath(), merkle.Entry{Kind: merkle.File, Digest: d, Executable: f.GetIsExecutable()}})
	}
	for _, link := range result.GetOutputSymlinks() {
		outputs = append(outputs, Output{link.GetPath(), merkle.Entry{Kind: merkle.Symlink, Target: link.GetTarget()}})
	}
	for _, dir := range result.GetOutputDirectories() {
		below, err := treeOutputs(ctx, blobs, dir)
		if err != nil {
			return nil, fmt.Errorf("output %s: %w", dir.GetPath(), err)
		}
		outputs = append(outputs, below...)
	}
	for _, o := range outputs {
		if !fs.ValidPath(o.Path) {
			return nil, fmt.Errorf("%w: output %q leaves the task's folder", cas.ErrInvalid, o.Path)
		}
	}
	slices.SortFunc(outputs, func(a, b Output) int { return strings.Compare(a.Path, b.Path) })
	return slices.CompactFunc(outputs, func(a, b Output) bool { return a.Path == b.Path }), nil
}

func treeOutputs(ctx context.Context, blobs cas.Blobs, dir *repb.OutputDirectory) ([]Output, error) {
	d, err := cas.FromProto(dir.GetTreeDigest())
	if err != nil {
		return nil, err
	}
	var tree repb.Tree
	if err := cas.Unmarshal(ctx, blobs, d, &tree); err != nil {
		return nil, err
	}
	editor := merkle.NewReader(blobs, nil).Edit()
	var root cas.Blob
	for _, directory := range append(tree.GetChildren(), tree.GetRoot()) {
		if root, err = cas.Marshal(directory); err != nil {
			return nil, err
		}
		editor.Adopt(root)
	}
	if root.Digest == cas.Empty {
		return []Output{{dir.GetPath(), merkle.Entry{Kind: merkle.Dir, Digest: cas.Empty}}}, nil
	}
	var outputs []Output
	err = editor.Walk(ctx, root.Digest, func(path string, e merkle.Entry) error {
		if e.Kind != merkle.Dir || e.Digest == cas.Empty {
			outputs = append(outputs, Output{merkle.Join(dir.GetPath(), path), e})
		}
		return nil
	})
	return outputs, err
}

// MissingOutput returns a declared output that the result lacks, or "".
func (s *Step) MissingOutput(result *repb.ActionResult) string {
	left := map[string]bool{}
	for _, f := range result.GetOutputFiles() {
		left[f.GetPath()] = true
	}
	for _, dir := range result.GetOutputDirectories() {
		left[dir.GetPath()] = true
	}
	for _, link := range result.GetOutputSymlinks() {
		left[link.GetPath()] = true
	}
	for _, path := range s.Task.Outputs {
		if !left[path] {
			return path
		}
	}
	return ""
}
