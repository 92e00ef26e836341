package upstream

import (
	"context"
	"slices"
	"strings"

	repb "github.com/bazelbuild/remote-apis/build/bazel/remote/execution/v2"

	"github.com/ciresk/ciresk/cas"
	"github.com/ciresk/ciresk/cas/merkle"
)

// A listing is the files and links below a folder, by their paths from it.
type listing struct {
	files []*repb.OutputFile
	links []*repb.OutputSymlink
}

func listTree(ctx context.Context, blobs cas.Blobs, tree *repb.Digest) (listing, error) {
	var l listing
	reader, root, err := merkle.OpenTree(ctx, blobs, tree)
	if err != nil {
		return l, err
	}
	err = reader.Walk(ctx, root, func(path string, e merkle.Entry) error {
		switch e.Kind {
		case merkle.File:
			l.files = append(l.files, &repb.OutputFile{Path: path, Digest: e.Digest.Proto(), IsExecutable: e.Executable})
		case merkle.Symlink:
			l.links = append(l.links, &repb.OutputSymlink{Path: path, Target: e.Target})
		}
		return nil
	})
	slices.SortFunc(l.files, func(a, b *repb.OutputFile) int { return strings.Compare(a.GetPath(), b.GetPath()) })
	return l, err
}

func (l listing) below(prefix string) listing {
	var sub listing
	for _, f := range l.files {
		if p, ok := strings.CutPrefix(f.GetPath(), prefix); ok {
			sub.files = append(sub.files, &repb.OutputFile{Path: p, Digest: f.GetDigest(), IsExecutable: f.GetIsExecutable()})
		}
	}
	for _, link := range l.links {
		if p, ok := strings.CutPrefix(link.GetPath(), prefix); ok {
			sub.links = append(sub.links, &repb.OutputSymlink{Path: p, Target: link.GetTarget()})
		}
	}
	return sub
}
