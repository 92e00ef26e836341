package e2e

import (
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/ciresk/ciresk/e2e/need"
)

// A world is one user's machine. Whatever it starts ends with the test.
type world struct {
	t *testing.T
	// dir is where commands run: at first the root of a git repository with no commit.
	dir string
	// home is HOME, and state is CIRESK_HOME.
	home, state string
	program     string
	env         []string
	stdin       string
}

// newWorld writes manifest as .ciresk/ci.yaml, unless it is empty.
func newWorld(t *testing.T, manifest string) *world {
	t.Helper()
	need.Tool(t, "git")
	need.Tool(t, "bash")
	root := scratchDir(t)
	w := &world{t: t, dir: filepath.Join(root, "repo"), home: filepath.Join(root, "home"), state: filepath.Join(root, "state"), program: binary(t)}
	w.env = []string{
		"PATH=" + filepath.Dir(w.program) + string(filepath.ListSeparator) + os.Getenv("PATH"),
		"HOME=" + w.home, "CIRESK_HOME=" + w.state, "USER=tester", "TMPDIR=" + os.TempDir(),
		// No test may reach the keychain of whoever runs it.
		"DBUS_SESSION_BUS_ADDRESS=unix:path=" + filepath.Join(root, "no-bus"),
		// Under -race, each command would otherwise sleep for a second as it exits.
		"GORACE=atexit_sleep_ms=0 log_path=" + filepath.Join(root, "race"),
		"GIT_CONFIG_NOSYSTEM=1", "GIT_CEILING_DIRECTORIES=" + root,
		"GIT_AUTHOR_NAME=Test", "GIT_AUTHOR_EMAIL=test@example.com", "GIT_COMMITTER_NAME=Test", "GIT_COMMITTER_EMAIL=test@example.com",
	}
	for _, dir := range []string{w.dir, w.home} {
		w.must(os.Mkdir(dir, 0o755))
	}
	t.Cleanup(func() {
		if log, err := os.ReadFile(filepath.Join(w.state, "cell", "cell.log")); err == nil && t.Failed() {
			t.Logf("the local cell's log:\n%s", shorten(string(log)))
		}
		w.in(root).ok("cell", "stop")
		races, _ := filepath.Glob(filepath.Join(root, "race.*"))
		for _, report := range races {
			t.Errorf("the binary had a data race:\n%s", shorten(w.read(report)))
		}
	})
	w.git("init", "-q", "-b", "main")
	if manifest != "" {
		w.write(".ciresk/ci.yaml", manifest)
	}
	return w
}

// scratchDir is short enough for a socket's path, and is removed even if a task left read-only folders.
func scratchDir(t *testing.T) string {
	t.Helper()
	dir, err := os.MkdirTemp("", "e2e")
	if err == nil {
		dir, err = filepath.EvalSymlinks(dir)
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		_ = filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
			if err == nil && entry.IsDir() {
				_ = os.Chmod(path, 0o700)
			}
			return nil
		})
		if err := os.RemoveAll(dir); err != nil {
			t.Error(err)
		}
	})
	return dir
}

func (w *world) must(err error) {
	w.t.Helper()
	if err != nil {
		w.t.Fatal(err)
	}
}

// with returns the same world with more variables, each NAME=VALUE.
func (w *world) with(env ...string) *world {
	other := *w
	other.env = slices.Concat(w.env, env)
	return &other
}

// in returns the same world with commands running in dir.
func (w *world) in(dir string) *world {
	other := *w
	other.dir = w.path(dir)
	return &other
}

// feeding returns the same world with commands reading stdin.
func (w *world) feeding(stdin string) *world {
	other := *w
	other.stdin = stdin
	return &other
}

// under returns the same world for a subtest.
func (w *world) under(t *testing.T) *world {
	other := *w
	other.t = t
	return &other
}

func (w *world) path(name string) string {
	if filepath.IsAbs(name) {
		return name
	}
	return filepath.Join(w.dir, name)
}

// write creates the folders above name. A file that starts with #! is executable.
func (w *world) write(name, content string) {
	w.t.Helper()
	mode := fs.FileMode(0o644)
	if strings.HasPrefix(content, "#!") {
		mode = 0o755
	}
	w.must(os.MkdirAll(filepath.Dir(w.path(name)), 0o755))
	w.must(os.WriteFile(w.path(name), []byte(content), mode))
}

func (w *world) read(name string) string {
	w.t.Helper()
	data, err := os.ReadFile(w.path(name))
	w.must(err)
	return string(data)
}

// git returns the trimmed output of a command that must succeed.
func (w *world) git(args ...string) string {
	w.t.Helper()
	return strings.TrimSpace(w.spawn(exec.Command("git", args...)).wait().exits(0).stdout)
}

// commit records everything, and returns the commit's id.
func (w *world) commit(message string) string {
	w.t.Helper()
	w.git("add", "-A")
	w.git("commit", "-q", "--allow-empty", "-m", message)
	return w.git("rev-parse", "HEAD")
}
