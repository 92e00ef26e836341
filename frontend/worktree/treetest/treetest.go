// Package treetest makes git repositories for tests, and holds the slow twin of
// a scan: what plain git lists, hashed with nothing remembered.
package treetest

import (
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/ciresk/ciresk/cas"
	"github.com/ciresk/ciresk/cas/merkle"
)

// Isolate gives the test a home of its own, and git none of the user's settings.
func Isolate(t testing.TB) {
	t.Helper()
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "GIT_") || strings.HasPrefix(name, "CIRESK_CI_") {
			t.Setenv(name, "")
			must(t, os.Unsetenv(name))
		}
	}
	home := t.TempDir()
	t.Setenv("HOME", home)
	t.Setenv("XDG_CONFIG_HOME", "")
	t.Setenv("CIRESK_HOME", filepath.Join(home, "ciresk"))
	t.Setenv("GIT_CONFIG_NOSYSTEM", "1")
}

// A Repo is a folder, which need not be a repository yet. Its methods end the test on an error.
type Repo struct {
	T   testing.TB
	Dir string
}

// Folder returns an empty folder whose path has a space and an accent.
func Folder(t testing.TB) Repo {
	t.Helper()
	dir, err := filepath.EvalSymlinks(t.TempDir())
	must(t, err)
	r := Repo{t, filepath.Join(dir, "dépôt one")}
	must(t, os.Mkdir(r.Dir, 0o755))
	return r
}

// New returns a repository with no commit that holds files, given as pairs of path and content.
func New(t testing.TB, files ...string) Repo {
	t.Helper()
	r := Folder(t)
	r.Init()
	r.Write(files...)
	return r
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Init makes the folder a repository on the branch main.
func (r Repo) Init() { r.Git("init", "-q", "-b", "main") }

// In returns a folder below r.
func (r Repo) In(path string) Repo { return Repo{r.T, r.Path(path)} }

// Path returns the host path of a slash-separated one.
func (r Repo) Path(path string) string { return filepath.Join(r.Dir, filepath.FromSlash(path)) }

// Git returns what a git command prints, without the last newline.
func (r Repo) Git(args ...string) string {
	r.T.Helper()
	settings := []string{
		"-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "protocol.file.allow=always",
		"-c", "gc.auto=0", "-c", "maintenance.auto=false",
	}
	cmd := exec.Command("git", append(settings, args...)...)
	var stderr strings.Builder
	cmd.Dir, cmd.Stderr = r.Dir, &stderr
	out, err := cmd.Output()
	if err != nil {
		r.T.Fatalf("git %s: %v\n%s", strings.Join(args, " "), err, stderr.String())
	}
	return strings.TrimSuffix(string(out), "\n")
}

// Commit commits everything that is not ignored, and returns the id.
func (r Repo) Commit() string {
	r.T.Helper()
	r.Git("add", "-A")
	r.Git("commit", "-q", "--allow-empty", "-m", "change")
	return r.Git("rev-parse", "HEAD")
}

// Write writes files, given as pairs of path and content.
func (r Repo) Write(files ...string) {
	r.T.Helper()
	for pair := range slices.Chunk(files, 2) {
		must(r.T, os.MkdirAll(filepath.Dir(r.Path(pair[0])), 0o755))
		must(r.T, os.WriteFile(r.Path(pair[0]), []byte(pair[1]), 0o644))
	}
}

// Read returns a file's content.
func (r Repo) Read(path string) string {
	r.T.Helper()
	data, err := os.ReadFile(r.Path(path))
	must(r.T, err)
	return string(data)
}

// Remove removes a file, or a folder with all that it holds.
func (r Repo) Remove(path string) {
	r.T.Helper()
	must(r.T, os.RemoveAll(r.Path(path)))
}

// Link makes a symbolic link at path.
func (r Repo) Link(path, target string) {
	r.T.Helper()
	must(r.T, os.Symlink(target, r.Path(path)))
}

// Root returns the digest that a scan of the repository must give.
func (r Repo) Root() cas.Digest {
	r.T.Helper()
	return r.digest("", strings.Split(r.Git("ls-files", "-z", "--cached", "--others", "--exclude-standard"), "\x00"))
}

// digest hashes the folder dir, given the paths that git lists in it.
func (r Repo) digest(dir string, paths []string) cas.Digest {
	below := map[string][]string{}
	for _, path := range paths {
		if name, rest, _ := strings.Cut(path, "/"); name != "" {
			below[name] = append(below[name], rest)
		}
	}
	var entries []merkle.Entry
	for _, name := range slices.Sorted(maps.Keys(below)) {
		path, e := merkle.Join(dir, name), merkle.Entry{Name: name}
		info, err := os.Lstat(r.Path(path))
		_, notNested := os.Lstat(r.Path(path + "/.git"))
		switch {
		case err != nil:
		case info.IsDir() && notNested == nil:
			e.Kind, e.Digest = merkle.Dir, r.In(path).Root()
		case info.IsDir():
			e.Kind, e.Digest = merkle.Dir, r.digest(path, below[name])
		case !slices.Contains(below[name], ""):
		case info.Mode().IsRegular():
			e.Kind, e.Digest, e.Executable = merkle.File, cas.Sum([]byte(r.Read(path))), info.Mode()&0o100 != 0
		case info.Mode().Type() == os.ModeSymlink:
			e.Kind = merkle.Symlink
			e.Target, err = os.Readlink(r.Path(path))
			must(r.T, err)
		}
		if e.Kind != 0 && (e.Kind != merkle.Dir || e.Digest != cas.Empty) {
			entries = append(entries, e)
		}
	}
	return merkle.Encode(entries).Digest
}
