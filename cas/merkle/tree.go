package merkle

import (
	"context"

	repb "github.com/bazelbuild/remote-apis/build/bazel/remote/execution/v2"

	"github.com/ciresk/ciresk/cas"
)

// OpenTree reads the Tree message of an output directory, and returns a Reader of its directories and their root.
func OpenTree(ctx context.Context, blobs cas.Blobs, message *repb.Digest) (*Reader, cas.Digest, error) {
	d, err := cas.FromProto(message)
	if err != nil {
		return nil, cas.Digest{}, err
	}
	var tree repb.Tree
	if err := cas.Unmarshal(ctx, blobs, d, &tree); err != nil {
		return nil, cas.Digest{}, err
	}
	editor := NewReader(blobs, nil).Edit()
	var last cas.Blob
	for _, dir := range append(tree.GetChildren(), tree.GetRoot()) {
		if last, err = cas.Marshal(dir); err != nil {
			return nil, cas.Digest{}, err
		}
		editor.Adopt(last)
	}
	return editor.Reader, last.Digest, nil
}
