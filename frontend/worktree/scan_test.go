//go:build unix

package worktree

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/ciresk/ciresk/cas"
	"github.com/ciresk/ciresk/cas/merkle"
	"github.com/ciresk/ciresk/frontend/worktree/treetest"
)

var seeds = flag.Int("seeds", 2, "how many seeds the property test tries")

func TestScanAgreesWithGitAfterRandomChanges(t *testing.T) {
	for seed := range *seeds {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			r, rng := newRepo(t), rand.New(rand.NewPCG(uint64(seed), 1))
			for range 60 {
				for range 1 + rng.IntN(4) {
					t.Log(r.Mutate(rng))
				}
				if rng.IntN(3) > 0 {
					age()
				}
				wantTwin(r)
			}
		})
	}
}

func TestGitChoosesTheFiles(t *testing.T) {
	r := newRepo(t,
		".gitignore", "*.log\r\nbuild/\r\n", "src/.gitignore", "gen.go\n!wanted.log\n",
		"src/main.go", "", "src/gen.go", "", "src/wanted.log", "", "gen.go", "", "gone.go", "",
		"tracked.log", "", "other.log", "", "build/deep/kept", "", "build/deep/junk", "", "build/junk/x", "",
		".git/info/exclude", "mine\n", "mine", "", "global", "")
	treetest.Repo{T: t, Dir: os.Getenv("HOME")}.Write(".config/git/ignore", "global\n")
	r.Git("add", "--force", "tracked.log", "build/deep/kept", "gone.go")
	r.Remove("gone.go")
	must(t, os.Mkdir(r.Path("empty"), 0o755))
	wantFiles(r, ".gitignore", "src/.gitignore", "src/main.go", "src/wanted.log", "gen.go", "tracked.log", "build/deep/kept")
}

func TestAnIgnoredFileWhereATrackedFolderWasIsLeftOut(t *testing.T) {
	r := newRepo(t, "out/a", "")
	r.Commit()
	r.Remove("out")
	r.Write("out", "", ".gitignore", "out\n")
	wantFiles(r, ".gitignore")
}

func TestEverySourceOfRulesIsNoticed(t *testing.T) {
	r := newRepo(t, "d/a", "", "d/b", "", "d/c", "", "d/e", "")
	home := treetest.Repo{T: t, Dir: os.Getenv("HOME")}
	wantFiles(r, "d/a", "d/b", "d/c", "d/e")
	r.Write(".git/info/exclude", "a\n")
	wantFiles(r, "d/b", "d/c", "d/e")
	home.Write(".config/git/ignore", "b\n")
	wantFiles(r, "d/c", "d/e")
	home.Write(".gitconfig", "[include]\npath = later\n", "rules", "c\n")
	wantFiles(r, "d/c", "d/e")
	home.Write("later", "[core]\nexcludesFile = ~/rules\n")
	wantFiles(r, "d/b", "d/e")
	home.Write("rules", "e\n")
	wantFiles(r, "d/b", "d/c")
	r.Git("add", "--force", "d/a")
	wantFiles(r, "d/a", "d/b", "d/c")
	r.Git("rm", "--cached", "d/a")
	wantFiles(r, "d/b", "d/c")
}

func TestTheManifestIsInTheTreeEvenIfIgnored(t *testing.T) {
	r := newRepo(t, ".git/info/exclude", ".ciresk\n", ".ciresk/ci.yaml", "", ".ciresk/secret", "",
		"sub/.gitignore", "*\n", "sub/.ciresk/ci.yaml", "")
	wantFiles(r, ".ciresk/ci.yaml", "sub/.ciresk/ci.yaml")
}

func TestStateInsideTheTreeStaysOutOfIt(t *testing.T) {
	r := newRepo(t, "a", "", "state/token", "secret")
	t.Setenv("CIRESK_HOME", r.Path("state"))
	wantFiles(r, "a")
	wantFiles(r, "a")
	t.Setenv("CIRESK_HOME", r.Dir)
	_, err := open(r).Scan(t.Context(), ScanOptions{})
	wantError(t, err, "CIRESK_HOME", "folder of its own")
}

func TestBytesOnDiskAreHashed(t *testing.T) {
	const lfs = "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 5\n"
	r := newRepo(t, ".gitattributes", "*.txt text\n", "a.txt", "one\r\n", "big/model.bin", lfs)
	r.Commit()
	snap := scan(r)
	if f, err := snap.Lookup("a.txt"); err != nil || f.Digest != cas.Sum([]byte("one\r\n")) {
		t.Errorf("a.txt: got %v, %v; want the digest of its CRLF form", f.Digest, err)
	}
	if got, total := snap.Pointers(5); total != 1 || !slices.Equal(got, []string{"big/model.bin"}) {
		t.Errorf("pointers: got %q of %d", got, total)
	}
	r.Write("big/model.bin", "model")
	if _, total := scan(r).Pointers(5); total != 0 {
		t.Errorf("%d pointers are left after the content came", total)
	}
}

func TestOddNames(t *testing.T) {
	names := []string{"with space", `"quoted"`, "naïve/日本語", "new\nline", ":(glob)x", "-dash", "st*r", `back\slash`}
	r := newRepo(t, ".git/info/exclude", "*.tmp\n")
	for _, name := range names {
		r.Write(name, name, name+".tmp", "")
	}
	wantFiles(r, names...)

	if os.WriteFile(r.Path("latin\xe9.tmp"), nil, 0o644) != nil {
		t.Skip("this file system refuses names that are not UTF-8")
	}
	wantFiles(r, names...)
	r.Write("naïve/latin\xe9", "")
	_, err := open(r).Scan(t.Context(), ScanOptions{})
	wantError(t, err, `naïve/latin\xe9`, "not UTF-8", "rename")
}

func TestLinksModesAndPipes(t *testing.T) {
	r := newRepo(t, "dir/file", "x", "tool", "#!/bin/sh\n")
	r.Link("to-dir", "dir")
	r.Link("dangling", "/no/where")
	must(t, syscall.Mkfifo(r.Path("pipe"), 0o644))
	before := wantFiles(r, "dir/file", "tool", "to-dir", "dangling")
	wantTwin(r)
	must(t, os.Chmod(r.Path("tool"), 0o755))
	if wantTwin(r).Root() == before.Root() {
		t.Error("the executable bit left the root unchanged")
	}
}

func TestSubmodulesAndNestedRepositories(t *testing.T) {
	r := newRepo(t, ".gitignore", "*.outer\n")
	lib := treetest.New(t, ".gitignore", "*.inner\n", "lib.go", "1")
	lib.Commit()
	r.Git("submodule", "add", "-q", lib.Dir, "lib")
	r.Commit()
	r.Write("lib/a.inner", "", "lib/a.outer", "", "nested/n.go", "", "fixture/.git/empty", "", "fixture/f.outer", "", "fixture/f", "")
	r.In("nested").Init()
	files := []string{".gitignore", ".gitmodules", "lib/.gitignore", "lib/lib.go", "lib/a.outer", "nested/n.go", "fixture/f"}
	wantFiles(r, files...)
	r.In("lib").Git("add", "--force", "a.inner")
	wantFiles(r, append(files, "lib/a.inner")...)
	r.Remove("fixture")
	r.Write("lib/lib.go", "2")
	wantTwin(r)
}

func TestLinkedWorktreeGivesTheSameRootFromAnyFolder(t *testing.T) {
	r := newRepo(t, "sub/a", "a", ".git/info/exclude", "junk\n")
	r.Commit()
	other := treetest.Folder(t)
	r.Git("worktree", "add", "-q", "--detach", other.Dir)
	other.Write("junk", "")
	// Git starts its hooks with these.
	t.Setenv("GIT_DIR", r.Path(".git"))
	t.Setenv("GIT_INDEX_FILE", "/nowhere")
	if got, want := scan(other.In("sub")).Root(), scan(r).Root(); got != want {
		t.Errorf("the worktree has root %s, and the main checkout %s", got, want)
	}
}

func TestOutsideGit(t *testing.T) {
	treetest.Isolate(t)
	r := treetest.Folder(t)
	r.Write("a", "", "web/app.js", "", "web/node_modules/x", "")
	if ran := spyOnGit(t)(func() { wantFiles(r, "a", "web/app.js", "web/node_modules/x") }); len(ran) > 0 {
		t.Errorf("a folder without rules needed git: %q", ran)
	}
	r.Write("web/.gitignore", "node_modules\n")
	wantFiles(r, "a", "web/app.js", "web/.gitignore")
}

func TestRewriteWithTheSameSizeAndTimeIsSeen(t *testing.T) {
	r := newRepo(t, "a", "0000")
	then := time.Now().Add(-time.Hour)
	for i := range 50 {
		r.Write("a", fmt.Sprintf("%04d", i))
		must(t, os.Chtimes(r.Path("a"), then, then))
		if i%10 == 0 {
			age()
		}
		if f, _ := scan(r).Lookup("a"); f.Digest != cas.Sum(fmt.Appendf(nil, "%04d", i)) {
			t.Fatalf("rewrite %d was missed", i)
		}
	}
}

func TestRecentStampsVouchForNothing(t *testing.T) {
	const second = int64(time.Second)
	h := horizon(100*second + 7)
	for ctime, trusted := range map[int64]bool{100*second + 6: true, 100*second + 7: false, 200*second + 1: false, 99 * second: false, 97 * second: true, 0: false} {
		if s := h.stamp(&status{size: 1, ctime: ctime}); s.vouchesFor(s) != trusted {
			t.Errorf("ctime %d: trusted is %t", ctime, !trusted)
		}
	}
}

func TestGitIsAskedOnlyWhenItsAnswerMayDiffer(t *testing.T) {
	r := newRepo(t, ".gitignore", "/build\n", "src/a.go", "1", "build/x", "")
	r.Commit()
	spy := spyOnGit(t)
	everything := func() {
		tree := open(r)
		_, err := tree.Name(t.Context())
		must(t, err)
		head, err := tree.Head(t.Context())
		must(t, err)
		base, err := tree.Base(t.Context(), head.Commit, "")
		must(t, err)
		_, err = tree.Commit(t.Context(), base.Commit)
		must(t, err)
		_, err = tree.Scan(t.Context(), ScanOptions{Enter: func(path string) {
			if strings.HasPrefix(path, "build") {
				t.Errorf("the scan entered the ignored folder %s", path)
			}
		}})
		must(t, err)
	}
	age()
	for _, command := range spy(everything) {
		if !strings.Contains(command, "--no-optional-locks ") {
			t.Errorf("git %s could take the index lock", command)
		}
	}
	for name, change := range map[string]func(){
		"nothing":         func() {},
		"an edit":         func() { r.Write("src/a.go", "2") },
		"ignored output":  func() { r.Write("build/new", "") },
		"an atomic write": func() { r.Write("src/tmp", "3"); must(t, os.Rename(r.Path("src/tmp"), r.Path("src/a.go"))) },
	} {
		change()
		if ran := spy(everything); len(ran) > 0 {
			t.Errorf("after %s, git ran: %q", name, ran)
		}
	}
	r.Write("src/new.go", "")
	if ran := spy(everything); len(ran) != 1 || !strings.Contains(ran[0], "check-ignore") {
		t.Errorf("after a new file, git ran: %q", ran)
	}
}

func TestContentThatChangedIsNeverHandedOver(t *testing.T) {
	r := newRepo(t, "rewritten", "old", "shorter", "old.", "deleted", "old..", "piped", "old...", "grown", "old....")
	snap := scan(r)
	r.Write("rewritten", "new", "shorter", "o", "grown", "old....more")
	r.Remove("deleted")
	r.Remove("piped")
	must(t, syscall.Mkfifo(r.Path("piped"), 0o644))
	contents, err := snap.Since(0)
	must(t, err)
	for _, f := range contents.Files {
		var data []byte
		err := snap.ReadFiles(t.Context(), []File{f}, func(_ File, r io.Reader) (err error) {
			data, err = io.ReadAll(r)
			return err
		})
		changed, ok := errors.AsType[*ChangedError](err)
		if f.Path == "grown" && (err != nil || string(data) != "old....") || f.Path != "grown" && (!ok || changed.Path != f.Path || int64(len(data)) == f.Digest.Size) {
			t.Errorf("%s: read %q, %v", f.Path, data, err)
		}
	}
}

func TestSinceHoldsOnlyTheEdit(t *testing.T) {
	r := newRepo(t, "a/b/edited", "1", "a/same", "2", "c/same", "3")
	before := scan(r)
	r.Write("a/b/edited", "4", "c/same", "3")
	got, err := scan(r).Since(before.Moment())
	must(t, err)
	if len(got.Files) != 1 || got.Files[0].Path != "a/b/edited" || len(got.Folders) != 3 {
		t.Errorf("got files %v and %d folders, want one file and the 3 folders above it", got.Files, len(got.Folders))
	}
}

func TestRefusalsNameThePath(t *testing.T) {
	r := newRepo(t, strings.Repeat("d/", merkle.MaxDepth)+"f", "")
	_, err := open(r).Scan(t.Context(), ScanOptions{})
	wantError(t, err, "d/d/d", "folders deep")
	r.Remove("d")
	if os.Geteuid() != 0 {
		must(t, os.WriteFile(r.Path("private"), nil, 0))
		_, err = open(r).Scan(t.Context(), ScanOptions{})
		wantError(t, err, "private", "permission denied", ".gitignore")
	}
	t.Setenv("PATH", filepath.Join(r.Dir, "none"))
	t.Setenv("CIRESK_HOME", "")
	_, err = open(r).Scan(t.Context(), ScanOptions{})
	wantError(t, err, "install git")
}
