//go:build unix

package worktree

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ciresk/ciresk/cas/merkle"
	"github.com/ciresk/ciresk/frontend/worktree/treetest"
)

func newRepo(t *testing.T, files ...string) treetest.Repo {
	treetest.Isolate(t)
	return treetest.New(t, files...)
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// open remembers nothing in memory, like a new process.
func open(r treetest.Repo) *Tree {
	r.T.Helper()
	tree, err := Open(r.Dir, os.Getenv("CIRESK_HOME"))
	must(r.T, err)
	return tree
}

func scan(r treetest.Repo) *Snapshot {
	r.T.Helper()
	snap, err := open(r).Scan(r.T.Context(), ScanOptions{})
	must(r.T, err)
	return snap
}

// age lets the clock pass what was just written, so that its stamps are trusted.
func age() { time.Sleep(tick + 5*time.Millisecond) }

func paths(t testing.TB, snap *Snapshot) []string {
	t.Helper()
	var all []string
	must(t, merkle.NewReader(folders{snap.Root(): snap.root}, nil).Walk(t.Context(), snap.Root(), func(path string, e merkle.Entry) error {
		if e.Kind != merkle.Dir {
			all = append(all, path)
		}
		return nil
	}))
	slices.Sort(all)
	return all
}

func wantFiles(r treetest.Repo, want ...string) *Snapshot {
	r.T.Helper()
	age()
	snap := scan(r)
	slices.Sort(want)
	if got := paths(r.T, snap); !slices.Equal(got, want) || snap.Files() != len(want) {
		r.T.Fatalf("the tree has %d files, %q; want %q", snap.Files(), got, want)
	}
	return snap
}

func wantTwin(r treetest.Repo) *Snapshot {
	r.T.Helper()
	snap := scan(r)
	if want := r.Root(); snap.Root() != want {
		r.T.Fatalf("the scan has root %s and files %q; git and hashing give %s", snap.Root(), paths(r.T, snap), want)
	}
	return snap
}

func wantError(t testing.TB, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Fatalf("got error %v, want one with %q", err, part)
		}
	}
}

// spyOnGit returns a function that gives the git commands that ran during its argument.
func spyOnGit(t *testing.T) func(during func()) []string {
	git, err := exec.LookPath("git")
	must(t, err)
	dir := t.TempDir()
	log := filepath.Join(dir, "log")
	must(t, os.WriteFile(filepath.Join(dir, "git"), fmt.Appendf(nil, "#!/bin/sh\necho \"$*\" >>'%s'\nexec '%s' \"$@\"\n", log, git), 0o755))
	t.Setenv("PATH", dir+string(filepath.ListSeparator)+os.Getenv("PATH"))
	return func(during func()) []string {
		must(t, os.WriteFile(log, nil, 0o644))
		during()
		data, err := os.ReadFile(log)
		must(t, err)
		return slices.Collect(strings.Lines(string(data)))
	}
}
