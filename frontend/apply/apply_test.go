//go:build unix

package apply_test

import (
	"os"
	"strings"
	"testing"

	"github.com/ciresk/ciresk/cas"
	"github.com/ciresk/ciresk/cas/store"
	"github.com/ciresk/ciresk/frontend/api"
	"github.com/ciresk/ciresk/frontend/apply"
	"github.com/ciresk/ciresk/frontend/worktree/treetest"
)

type fixture struct {
	treetest.Repo
	blobs cas.Blobs
}

func newFixture(t *testing.T, files ...string) fixture {
	treetest.Isolate(t)
	s, err := store.Open(t.TempDir(), store.Options{})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { s.Close() })
	return fixture{treetest.New(t, files...), s.Blobs("org")}
}

func (f fixture) file(content string) *api.File {
	blob := cas.NewBlob([]byte(content))
	if err := f.blobs.Put(f.T.Context(), blob); err != nil {
		f.T.Fatal(err)
	}
	return &api.File{Digest: blob.Digest, Executable: strings.HasPrefix(content, "#!")}
}

func change(path string, before, after *api.File) api.Change {
	return api.Change{Path: path, Before: before, After: after}
}

func (f fixture) apply(dryRun bool, changes ...api.Change) apply.Result {
	f.T.Helper()
	result, err := apply.Apply(f.T.Context(), f.Dir, api.Changes{Changes: changes}, f.blobs, dryRun)
	if err != nil {
		f.T.Fatal(err)
	}
	return result
}

// refuses also checks that a harmless change beside the others is not made.
func (f fixture) refuses(says string, changes ...api.Change) {
	f.T.Helper()
	before := f.Root()
	changes = append(changes, change("0-harmless", nil, f.file("")))
	_, err := apply.Apply(f.T.Context(), f.Dir, api.Changes{Changes: changes}, f.blobs, false)
	if err == nil || !strings.Contains(err.Error(), says) || !strings.Contains(err.Error(), "nothing was written") || f.Root() != before {
		f.T.Errorf("%s: got %v, want a refusal with %q; tree unchanged: %t", changes[0].Path, err, says, f.Root() == before)
	}
}

func TestEveryKindOfChange(t *testing.T) {
	f := newFixture(t, "edited", "old", "gone/file", "x", "was-file", "x", "was-dir/file", "x", "tool", "sh", ".gitignore", "build/\n")
	f.Link("was-link", "gone")
	if err := os.Chmod(f.Path("edited"), 0o600); err != nil {
		t.Fatal(err)
	}
	large := strings.Repeat("large", 1<<20)
	changes := []api.Change{
		change("edited", f.file("old"), f.file("new")), change("gone/file", f.file("x"), nil),
		change("new dir/é", nil, f.file(large)), change("empty", nil, f.file("")), change("tool", f.file("sh"), f.file("#!sh")),
		change("was-file", f.file("x"), nil), change("was-file/inner", nil, f.file("1")),
		change("was-dir/file", f.file("x"), nil), change("was-dir", nil, f.file("2")),
		change("was-link", &api.File{Target: "gone"}, nil), change("was-link/inner", nil, f.file("3")),
		change("link", nil, &api.File{Target: "edited"}), change("build/out", nil, f.file("junk")),
	}
	want := treetest.New(t, "edited", "new", "new dir/é", large, "empty", "", "tool", "#!sh", "was-file/inner", "1",
		"was-dir", "2", "was-link/inner", "3", ".gitignore", "build/\n")
	want.Link("link", "edited")
	if err := os.Chmod(want.Path("tool"), 0o755); err != nil {
		t.Fatal(err)
	}
	if result := f.apply(false, changes...); len(result.Files) != 12 || result.Ignored != 1 || f.Root() != want.Root() {
		t.Fatalf("got %+v and the files %q", result, f.Git("ls-files", "--others"))
	}
	for _, absent := range []string{"build", "gone"} {
		if _, err := os.Lstat(f.Path(absent)); err == nil {
			t.Errorf("%s exists", absent)
		}
	}
	if info, _ := os.Stat(f.Path("edited")); info.Mode().Perm() != 0o600 {
		t.Errorf("a private file became %v", info.Mode())
	}
	if again := f.apply(false, changes...); len(again.Files) != 0 || again.Current != 12 {
		t.Errorf("the second time: %+v", again)
	}
}

func TestDryRunShowsADiffAndWritesNothing(t *testing.T) {
	f := newFixture(t, "a.go", "same\nold\n", "image", "\x00a")
	before := f.Root()
	result := f.apply(true, change("a.go", f.file("same\nold\n"), f.file("same\nnew\x1b[2J\n")), change("image", f.file("\x00a"), f.file("\x00bc")))
	for _, want := range []string{"--- a/a.go\n+++ b/a.go\n", " same\n-old\n+new\n", "+[3 bytes"} {
		if !strings.Contains(result.Diff, want) {
			t.Errorf("the diff lacks %q:\n%s", want, result.Diff)
		}
	}
	long := f.apply(true, change("long", nil, f.file(strings.Repeat("line\n", 100_000))))
	if !long.DiffCut || len(long.Diff) > 65<<10 || !strings.Contains(long.Diff, "[cut at") || f.Root() != before {
		t.Errorf("a long diff has %d bytes, cut: %t; tree unchanged: %t", len(long.Diff), long.DiffCut, f.Root() == before)
	}
}

func TestLocalChangesAreLeftAlone(t *testing.T) {
	f := newFixture(t, "edited", "mine", "dir/mine", "")
	f.refuses(`"edited" changed here`, change("edited", f.file("synced"), f.file("formatted")))
	f.refuses(`"edited" changed here`, change("edited", f.file("synced"), nil))
	f.refuses(`"edited" changed here`, change("edited", nil, f.file("generated")))
	f.refuses(`"deleted" changed here`, change("deleted", f.file("synced"), f.file("formatted")))
	f.refuses(`"dir" changed here`, change("dir", nil, f.file("generated")))
	f.refuses("no longer has", change("evicted", nil, &api.File{Digest: cas.Sum([]byte("evicted"))}))
}

func TestNothingIsWrittenOutsideIntoGitOrThroughALink(t *testing.T) {
	f := newFixture(t, "real/file", "x")
	outside := treetest.Folder(t)
	f.Link("out", outside.Dir)
	f.Link("in", "real")
	f.Link("to-git", ".git")
	for _, path := range []string{"../escape", outside.Path("abs"), "a/../../escape", "", ".", ".git/hooks/new", "sub/.git", ".GIT/new", ".g\u200cit/new", "git~1/new"} {
		f.refuses("outside the tree", change(path, nil, f.file("x")))
	}
	f.refuses("beyond a link", change("new", nil, &api.File{Target: outside.Dir}), change("new/file", nil, f.file("x")))
	for _, path := range []string{"out/file", "in/new", "to-git/hooks/new"} {
		f.refuses(path, change(path, nil, f.file("x")))
	}
	f.refuses("in/file", change("in/file", f.file("x"), f.file("y")))

	outside.Write("shared", "x")
	if err := os.Link(outside.Path("shared"), f.Path("hard")); err != nil {
		t.Fatal(err)
	}
	f.apply(false, change("hard", f.file("x"), f.file("y")))
	if left, _ := os.ReadDir(outside.Dir); len(left) != 1 || outside.Read("shared") != "x" {
		t.Errorf("outside the tree there are %v, and the linked file holds %q", left, outside.Read("shared"))
	}
}
