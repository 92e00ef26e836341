package cli

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/ciresk/ciresk/cas"
	"github.com/ciresk/ciresk/cas/store"
	"github.com/ciresk/ciresk/frontend/api"
)

// downloadSite returns a store that holds one blob, and the folder "in" beside the file "victim".
func downloadSite(t *testing.T) (blobs cas.Blobs, file func(name string) api.Artifact, dir string) {
	t.Helper()
	s, err := store.Open(t.TempDir(), store.Options{})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { s.Close() })
	blob, parent := cas.NewBlob([]byte("new")), t.TempDir()
	dir = filepath.Join(parent, "in")
	for _, err := range []error{
		s.Blobs("org").Put(t.Context(), blob),
		os.MkdirAll(filepath.Join(dir, ".git"), 0o755),
		os.WriteFile(filepath.Join(parent, "victim"), []byte("old"), 0o644),
	} {
		if err != nil {
			t.Fatal(err)
		}
	}
	t.Cleanup(func() {
		outside, _ := os.ReadDir(parent)
		inGit, _ := os.ReadDir(filepath.Join(dir, ".git"))
		if victim, _ := os.ReadFile(filepath.Join(parent, "victim")); string(victim) != "old" || len(outside) != 2 || len(inGit) != 0 {
			t.Errorf("the download left its folder: victim %q, beside it %v, in .git %v", victim, outside, inGit)
		}
	})
	return s.Blobs("org"), func(name string) api.Artifact { return api.Artifact{Name: name, Digest: blob.Digest, Size: 3} }, dir
}

func TestDownloadSkipsWhatLeadsOut(t *testing.T) {
	blobs, file, dir := downloadSite(t)
	bad := []api.Artifact{
		file("../victim"), file(filepath.Join(dir, "..", "victim")), file("a/../../victim"), file(".git/config"), file("sub/.GIT/x"), file("."),
		{Name: "up", Target: "../victim"}, {Name: "abs", Target: "/"}, {Name: "git", Target: ".git"},
		{Name: "through", Target: "sub/top/../victim"},
	}
	good := []api.Artifact{file("sub/file"), file("sub/file"), {Name: "sub/top", Target: ".."}, {Name: "bin/tool", Target: "../sub/file"}}
	result, err := download(t.Context(), blobs, slices.Concat(bad, good), dir)
	if err != nil || result.Files != 3 || len(result.Skipped) != len(bad) {
		t.Fatalf("got %+v, %v", result, err)
	}
	if got, err := os.ReadFile(filepath.Join(dir, "bin", "tool")); string(got) != "new" {
		t.Errorf("through the link: %q, %v", got, err)
	}
}

func TestDownloadWritesThroughNoExistingLink(t *testing.T) {
	blobs, file, dir := downloadSite(t)
	for name, target := range map[string]string{"soft": "../victim", "out": "..", "hooks": ".git"} {
		if err := os.Symlink(target, filepath.Join(dir, name)); err != nil {
			t.Fatal(err)
		}
	}
	if err := os.Link(filepath.Join(dir, "..", "victim"), filepath.Join(dir, "hard")); err != nil {
		t.Fatal(err)
	}
	if _, err := download(t.Context(), blobs, []api.Artifact{file("soft"), file("hard")}, dir); err != nil {
		t.Errorf("replacing links: %v", err)
	}
	for _, name := range []string{"out/victim", "hooks/pre-push"} {
		if _, err := download(t.Context(), blobs, []api.Artifact{file(name)}, dir); err == nil {
			t.Errorf("%s was written", name)
		}
	}
}

func TestDownloadBringsEveryBatchAndEveryLargeFile(t *testing.T) {
	blobs, _, dir := downloadSite(t)
	contents := []cas.Blob{cas.NewBlob(nil), cas.NewBlob([]byte("small")), cas.NewBlob(make([]byte, streamFrom))}
	if err := blobs.Put(t.Context(), contents...); err != nil {
		t.Fatal(err)
	}
	artifacts := []api.Artifact{{Name: "large", Digest: contents[2].Digest, Size: streamFrom}}
	for i := range batchFiles + 3 {
		d := contents[i%2].Digest
		artifacts = append(artifacts, api.Artifact{Name: fmt.Sprintf("a/%d/%d", i%5, i), Digest: d, Size: d.Size})
	}
	if _, err := download(t.Context(), blobs, artifacts, dir); err != nil {
		t.Fatal(err)
	}
	for _, a := range artifacts {
		if got, err := os.ReadFile(filepath.Join(dir, a.Name)); err != nil || cas.Sum(got) != a.Digest {
			t.Errorf("%s: got %d bytes, %v; want %d", a.Name, len(got), err, a.Size)
		}
	}
}

func TestDownloadRefusesTwoVersionsOfAFile(t *testing.T) {
	blobs, file, dir := downloadSite(t)
	_, err := download(t.Context(), blobs, []api.Artifact{file("a"), {Name: "a", Digest: cas.Empty}}, dir)
	if _, written := os.Stat(filepath.Join(dir, "a")); err == nil || !strings.Contains(err.Error(), "--task") || written == nil {
		t.Errorf("got %v; the file: %v", err, written)
	}
}
