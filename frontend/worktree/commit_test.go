//go:build unix

package worktree

import (
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/ciresk/ciresk/frontend/worktree/treetest"
)

// wantCheckout compares a commit's snapshot with a real clone, and reads all of its content.
func wantCheckout(r treetest.Repo, commit string, settings ...string) *Snapshot {
	t := r.T
	t.Helper()
	clone := treetest.Folder(t)
	clone.Git(slices.Concat([]string{"clone", "-q", "--no-checkout"}, settings, []string{r.Dir, "."})...)
	clone.Git("checkout", "-q", commit)
	if _, err := os.Stat(clone.Path(".gitmodules")); err == nil {
		clone.Git("submodule", "update", "-q", "--init")
	}
	snap, err := open(r).Commit(t.Context(), commit)
	must(t, err)
	if want := clone.Root(); snap.Root() != want {
		t.Fatalf("commit %s has root %s and files %q; a clone has %s", commit, snap.Root(), paths(t, snap), want)
	}
	contents, err := snap.Since(0)
	must(t, err)
	must(t, snap.ReadFiles(t.Context(), contents.Files, func(f File, content io.Reader) error {
		data, err := io.ReadAll(content)
		if want := clone.Read(f.Path); string(data) != want {
			t.Errorf("%s reads %q, want %q", f.Path, data, want)
		}
		return err
	}))
	return snap
}

func TestCommitsAgreeWithClonesAfterRandomChanges(t *testing.T) {
	r, rng := newRepo(t), rand.New(rand.NewPCG(3, 1))
	var commits []string
	for range 12 {
		for range 8 {
			r.Mutate(rng)
		}
		commits = append(commits, r.Commit())
		age()
		wantCheckout(r, commits[len(commits)-1])
	}
	wantCheckout(r, commits[0])
}

func TestACommitIsNotTakenFromFilesThatDifferOnDisk(t *testing.T) {
	r := newRepo(t, "same", "one\n", "edited", "two\n", "grown", "three\n", "gone", "four\n")
	commit := r.Commit()
	r.Write("edited", "TWO\n", "grown", "three\nmore\n")
	must(t, os.Remove(r.Path("gone")))
	wantCheckout(r, commit)
}

func TestACommitIsConvertedByItsOwnAttributes(t *testing.T) {
	r := newRepo(t, "sub/a.bat", "one\n", "sub/b.id", "$Id$\n", "sub/c.up", "quiet\n", "sub/plain", "two\n")
	filter := "filter.up.smudge=tr a-z A-Z"
	r.Git("config", "filter.up.smudge", "tr a-z A-Z")
	plain := r.Commit()
	r.Write(".gitattributes", "*.bat eol=crlf\n*.id ident\n*.up filter=up\n")
	converted := r.Commit()
	age()
	wantCheckout(r, plain, "-c", filter)
	r.Write(".gitattributes", "")
	wantCheckout(r, converted, "-c", filter)
	r.Git("config", "core.autocrlf", "true")
	wantCheckout(r, plain, "-c", filter, "-c", "core.autocrlf=true")
}

func TestALaterCommitIsConvertedByTheRulesAboveEachChangedFile(t *testing.T) {
	r := newRepo(t, ".gitattributes", "[attr]dos eol=crlf\n*.bat dos\n", "a/.gitattributes", "*.id ident\n", "a/b/.gitattributes", "lf.bat eol=lf\n", "c/x", "")
	first := r.Commit()
	age()
	wantCheckout(r, first)
	r.Write("a/b/x.bat", "one\n", "a/b/lf.bat", "two\n", "a/b/x.id", "$Id$\n", "c/x.id", "$Id$\n")
	second := r.Commit()
	wantCheckout(r, second)

	r.Write("a/b/plain", "three\n")
	third := r.Commit()
	for _, command := range spyOnGit(t)(func() { _, _ = open(r).Commit(t.Context(), third) }) {
		if strings.Contains(command, "read-tree") {
			t.Errorf("one plain file cost git %s", command)
		}
	}
	wantCheckout(r, third)
}

func TestACommitHoldsItsSubmodulesAsRecorded(t *testing.T) {
	r := newRepo(t, "a", "a")
	lib := treetest.New(t, "lib.go", "recorded", ".gitattributes", "*.go eol=crlf\n")
	lib.Commit()
	r.Git("submodule", "add", "-q", lib.Dir, "deps/lib")
	commit := r.Commit()
	r.Git("submodule", "deinit", "-q", "-f", "deps/lib")
	age()
	snap, err := open(r).Commit(t.Context(), commit)
	must(t, err)
	if snap.Root() != scan(r).Root() {
		t.Errorf("with the submodule not checked out, the commit has %q", paths(t, snap))
	}
	r.Git("submodule", "update", "-q", "--init")
	r.Write("deps/lib/lib.go", "edited")
	changed, err := scan(r).Changed(t.Context(), wantCheckout(r, commit))
	if err != nil || !slices.Equal(changed, []string{"deps/lib/lib.go"}) {
		t.Errorf("changed: got %q, %v", changed, err)
	}
}

func TestACommitOfASHA256Repository(t *testing.T) {
	treetest.Isolate(t)
	r := treetest.Folder(t)
	r.Git("init", "-q", "--object-format=sha256")
	r.Write("a/b", "1")
	wantCheckout(r, r.Commit())
}

func TestChangedCountsMovesDeletionsAndUncommittedFiles(t *testing.T) {
	r := newRepo(t, "one/moved", "m", "one/same", "s", "deleted", "d", "mode", "x")
	base, err := open(r).Commit(t.Context(), r.Commit())
	must(t, err)
	r.Remove("one/moved")
	r.Write("two/moved", "m")
	r.Commit()
	r.Remove("deleted")
	r.Write("untracked", "")
	must(t, os.Chmod(r.Path("mode"), 0o755))
	got, err := scan(r).Changed(t.Context(), base)
	if want := []string{"deleted", "mode", "one/moved", "two/moved", "untracked"}; err != nil || !slices.Equal(got, want) {
		t.Errorf("got %q, %v; want %q", got, err, want)
	}
}

func TestWithAddsAFileToACommit(t *testing.T) {
	r := newRepo(t, "sub/a", "1")
	snap, err := open(r).Commit(t.Context(), r.Commit())
	must(t, err)
	snap, err = snap.With("sub/new/file", []byte("2"))
	must(t, err)
	r.Write("sub/new/file", "2")
	contents, err := snap.Since(0)
	must(t, err)
	var all strings.Builder
	must(t, snap.ReadFiles(t.Context(), contents.Files, func(_ File, r io.Reader) error {
		_, err := io.Copy(&all, r)
		return err
	}))
	if snap.Root() != r.Root() || all.Len() != 2 {
		t.Errorf("got files %q with content %q", paths(t, snap), all.String())
	}
}

func TestBase(t *testing.T) {
	origin := newRepo(t)
	base := func(r treetest.Repo, against string) Base {
		age()
		head, err := open(r).Head(t.Context())
		must(t, err)
		b, err := open(r).Base(t.Context(), head.Commit, against)
		must(t, err)
		return b
	}
	want := func(got Base, commit, missing string) {
		t.Helper()
		if got.Commit != commit || !strings.Contains(got.Missing, missing) {
			t.Errorf("got %+v, want commit %q, or missing %q", got, commit, missing)
		}
	}
	want(base(treetest.Folder(t), ""), "", "not in a git repository")
	want(base(origin, ""), "", "no commit")
	first := origin.Commit()
	origin.Git("switch", "-qc", "trunk")
	origin.Write("a", "")
	second := origin.Commit()
	want(base(origin, ""), first, "")
	origin.Git("branch", "-qD", "main")
	want(base(origin, ""), "", "--base")

	clone := treetest.Folder(t)
	clone.Git("clone", "-q", origin.Dir, ".")
	clone.Git("switch", "-qc", "work")
	clone.Write("b", "")
	third := clone.Commit()
	want(base(clone, ""), second, "")
	want(base(clone, first), first, "")
	clone.Git("update-ref", "refs/remotes/origin/trunk", third)
	want(base(clone, ""), third, "")
	clone.Git("config", "remote.origin.promisor", "true")
	clone.Git("config", "core.sparseCheckout", "true")
	want(base(clone, ""), "", "sparse clone")
	clone.Git("config", "core.sparseCheckout", "false")
	clone.Git("switch", "-q", "--orphan", "apart")
	clone.Write("c", "")
	apart := clone.Commit()
	want(base(clone, ""), "", "no merge base")
	if head, _ := open(clone).Head(t.Context()); head != (Head{"apart", apart}) {
		t.Errorf("head: got %+v", head)
	}
	_, err := open(clone).Resolve(t.Context(), "--nonsense")
	wantError(t, err, "--nonsense", "git fetch")
}

func TestHeadIsWhatGitSays(t *testing.T) {
	r, linked := newRepo(t, "a", ""), treetest.Folder(t)
	first := r.Commit()
	r.Write("b", "")
	second := r.Commit()
	spy := spyOnGit(t)
	for _, step := range []struct {
		git     []string
		in      treetest.Repo
		want    Head
		asksGit bool
	}{
		{[]string{"switch", "-qc", "café/x", first}, r, Head{"café/x", first}, false},
		{[]string{"worktree", "add", "-q", linked.Dir, "main"}, linked, Head{"main", second}, false},
		{[]string{"pack-refs", "--all"}, r, Head{"café/x", first}, true},
		{[]string{"reset", "-q", "--hard", second}, r, Head{"café/x", second}, false},
		{[]string{"symbolic-ref", "refs/heads/café/x", "refs/heads/main"}, r, Head{"main", second}, true},
		{[]string{"switch", "-q", "--detach", first}, r, Head{"", first}, false},
		{[]string{"switch", "-q", "--orphan", "new"}, r, Head{"new", ""}, true},
	} {
		r.Git(step.git...)
		asked := spy(func() {
			if got, err := open(step.in).Head(t.Context()); err != nil || got != step.want {
				t.Errorf("after git %q: got %+v, %v; want %+v", step.git, got, err, step.want)
			}
		})
		if len(asked) > 0 != step.asksGit {
			t.Errorf("after git %q: asked git %q", step.git, asked)
		}
	}
}

func TestClonesAndWorktreesHaveOneName(t *testing.T) {
	r := newRepo(t, "a", "")
	first := r.Commit()
	clone, linked := treetest.Folder(t), treetest.Folder(t)
	clone.Git("clone", "-q", r.Dir, ".")
	clone.Git("worktree", "add", "-q", "--detach", linked.Dir)
	wantName := func(want string) {
		age()
		for _, r := range []treetest.Repo{r, clone, linked} {
			if got, err := open(r).Name(t.Context()); err != nil || got != want {
				t.Errorf("%s: got %q, %v; want %q", r.Dir, got, err, want)
			}
		}
	}
	wantName(fmt.Sprintf("local/%.12s", first))
	r.Git("remote", "add", "origin", "https://user:hunter2@example.com/team/app.git")
	wantName("example.com/team/app")
	if data, err := os.ReadFile(open(r).facts.path()); err != nil || strings.Contains(string(data), "hunter2") {
		t.Errorf("the remembered facts hold the password, or cannot be read: %v", err)
	}
}

func TestRepoName(t *testing.T) {
	for _, url := range []string{
		"https://Example.com/team/app", "https://example.com:8443/team/app.git/", "https://token@example.com/team/app.git",
		"https://user:p@s/s#@example.com/team/app", "https://example.com/team/app?token=secret",
		"ssh://git@example.com:22/team/app.git", "git@example.com:team/app.git", "example.com:/team/app",
	} {
		if got := RepoName(url); got != "example.com/team/app" {
			t.Errorf("%s: got %q", url, got)
		}
	}
	for _, path := range []string{"/srv/app.git", "../app", "./a:b", `C:\app`, "file:///srv/app"} {
		if got := RepoName(path); got != "" {
			t.Errorf("%s: got %q for a local path", path, got)
		}
	}
}
