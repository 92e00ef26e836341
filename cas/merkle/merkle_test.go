package merkle_test

import (
	"bytes"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	repb "github.com/bazelbuild/remote-apis/build/bazel/remote/execution/v2"
	"pgregory.net/rapid"

	"github.com/ciresk/ciresk/cas"
	"github.com/ciresk/ciresk/cas/merkle"
	"github.com/ciresk/ciresk/e2e/seeded"
)

type memory map[cas.Digest][]byte

func (m memory) Read(_ context.Context, digests []cas.Digest, visit func(cas.Blob) error) error {
	for _, d := range digests {
		data, ok := m[d]
		if !ok {
			return &cas.MissingError{Digests: []cas.Digest{d}}
		}
		if err := visit(cas.Blob{Digest: d, Data: data}); err != nil {
			return err
		}
	}
	return nil
}

func encode(t *testing.T, dir *repb.Directory) []byte {
	t.Helper()
	b, err := cas.Marshal(dir)
	if err != nil {
		t.Fatal(err)
	}
	return b.Data
}

func TestEncodingIsThatOfTheGeneratedMessage(t *testing.T) {
	big := cas.Sum(make([]byte, 70_000))
	entries := []merkle.Entry{
		{Name: "a", Kind: merkle.Symlink, Target: "../x"},
		{Name: "b", Kind: merkle.Dir, Digest: cas.Empty},
		{Name: "c é", Kind: merkle.File, Digest: big, Executable: true},
		{Name: "d", Kind: merkle.File, Digest: cas.Empty},
	}
	want := encode(t, &repb.Directory{
		Files:       []*repb.FileNode{{Name: "c é", Digest: big.Proto(), IsExecutable: true}, {Name: "d", Digest: cas.Empty.Proto()}},
		Directories: []*repb.DirectoryNode{{Name: "b", Digest: cas.Empty.Proto()}},
		Symlinks:    []*repb.SymlinkNode{{Name: "a", Target: "../x"}},
	})
	if got := merkle.Encode(entries).Data; !bytes.Equal(got, want) {
		t.Errorf("Encode:\n got %x\nwant %x", got, want)
	}
	if got, err := merkle.Decode(want); err != nil || !slices.Equal(got, entries) {
		t.Errorf("Decode: got %v, %v", got, err)
	}
}

func TestUnsafeNamesAreRefused(t *testing.T) {
	for _, name := range []string{"", ".", "..", "a/b", "a\x00", "twice", strings.Repeat("x", 256)} {
		_, err := merkle.Decode(encode(t, &repb.Directory{
			Files:    []*repb.FileNode{{Name: name, Digest: cas.Empty.Proto()}},
			Symlinks: []*repb.SymlinkNode{{Name: "twice", Target: "x"}},
		}))
		if !errors.Is(err, cas.ErrInvalid) {
			t.Errorf("name %q: got %v, want %v", name, err, cas.ErrInvalid)
		}
	}
}

func TestDiffListsExactlyTheFilesThatDiffer(t *testing.T) {
	paths := rapid.SampledFrom([]string{"a", "a/b", "a/b/c", "a/d", "e", "e/f", "g/h/i"})
	seeded.Check(t, func(rt *rapid.T) {
		editor := merkle.NewReader(memory{}, merkle.NewCache()).Edit()
		draw := func() (cas.Digest, map[string]cas.Digest) {
			root, files := cas.Empty, map[string]cas.Digest{}
			for _, path := range rapid.SliceOf(paths).Draw(rt, "paths") {
				maps.DeleteFunc(files, func(other string, _ cas.Digest) bool {
					return strings.HasPrefix(other, path+"/") || strings.HasPrefix(path, other+"/")
				})
				files[path] = cas.Sum([]byte{rapid.ByteMax(1).Draw(rt, "content")})
				var err error
				root, err = editor.Graft(t.Context(), root, map[string]merkle.Entry{path: {Kind: merkle.File, Digest: files[path]}})
				if err != nil {
					rt.Fatal(err)
				}
			}
			return root, files
		}
		before, files := draw()
		after, want := draw()
		err := editor.DiffFiles(t.Context(), before, after, func(c merkle.Change) error {
			if files[c.Path] != c.Old.Digest || c.Old == c.New {
				rt.Errorf("wrong change %+v", c)
			}
			if files[c.Path] = c.New.Digest; c.New.Kind == 0 {
				delete(files, c.Path)
			}
			return nil
		})
		if err != nil || !maps.Equal(files, want) {
			rt.Fatalf("applying the diff gave %v, %v; want %v", files, err, want)
		}
	})
}

func TestFSBehavesAsAFileSystem(t *testing.T) {
	text := cas.NewBlob([]byte("text"))
	editor := merkle.NewReader(memory{text.Digest: text.Data}, nil).Edit()
	root, err := editor.Graft(t.Context(), cas.Empty, map[string]merkle.Entry{
		"a/b.txt": {Kind: merkle.File, Digest: text.Digest},
		"empty":   {Kind: merkle.File, Digest: cas.Empty},
	})
	if err != nil {
		t.Fatal(err)
	}
	if err := fstest.TestFS(editor.FS(t.Context(), root), "a/b.txt", "empty"); err != nil {
		t.Fatal(err)
	}
}

func TestATreePastTheDepthLimitIsRefused(t *testing.T) {
	editor := merkle.NewReader(memory{}, nil).Edit()
	root := cas.Empty
	for range merkle.MaxDepth + 2 {
		root = editor.Add([]merkle.Entry{{Name: "d", Kind: merkle.Dir, Digest: root}})
	}
	err := editor.Walk(t.Context(), root, func(string, merkle.Entry) error { return nil })
	if !errors.Is(err, cas.ErrInvalid) {
		t.Fatalf("got %v, want %v", err, cas.ErrInvalid)
	}
}
