package cas

import (
	"slices"
	"testing"

	repb "github.com/bazelbuild/remote-apis/build/bazel/remote/execution/v2"
)

func TestDecodeTakesALargeTreeButNotAFloodOfEmptyEntries(t *testing.T) {
	usual := &repb.FileNode{Name: "f", Digest: Empty.Proto()}
	for _, c := range []struct {
		file  *repb.FileNode
		count int
		ok    bool
	}{{usual, 150_000, true}, {&repb.FileNode{}, 1_000_000, false}} {
		b, err := Marshal(&repb.Tree{Root: &repb.Directory{Files: slices.Repeat([]*repb.FileNode{c.file}, c.count)}})
		if err != nil {
			t.Fatal(err)
		}
		if err := Decode(b.Data, &repb.Tree{}); (err == nil) != c.ok {
			t.Errorf("%d files in %d bytes: %v", c.count, len(b.Data), err)
		}
	}
}
