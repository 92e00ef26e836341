package worktree

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/ciresk/ciresk/frontend/api"
)

// A repo is where git keeps a working tree's data.
type repo struct {
	root   string
	gitDir string
	common string // what linked worktrees share
}

func (r repo) own(name string) string    { return filepath.Join(r.gitDir, filepath.FromSlash(name)) }
func (r repo) shared(name string) string { return filepath.Join(r.common, filepath.FromSlash(name)) }

// findRepo reports whether root is the top of a working tree, by the signs that git goes by.
func findRepo(root string) (repo, bool) {
	r := repo{root: root, gitDir: filepath.Join(root, gitName)}
	info, err := os.Stat(r.gitDir)
	if err != nil {
		return repo{}, false
	}
	if info.Mode().IsRegular() {
		r.gitDir = readPath(r.gitDir, "gitdir: ")
	}
	if r.common = readPath(r.own("commondir"), ""); r.common == "" {
		r.common = r.gitDir
	}
	_, noHead := os.Lstat(r.own("HEAD"))
	_, noRefs := os.Stat(r.shared("refs"))
	return r, r.gitDir != "" && noHead == nil && noRefs == nil
}

// readPath returns the path that file holds after prefix, or "".
func readPath(file, prefix string) string {
	data, _ := os.ReadFile(file)
	path, ok := strings.CutPrefix(strings.TrimRight(string(data), "\r\n"), prefix)
	if !ok || path == "" {
		return ""
	}
	return under(filepath.Dir(file), path)
}

func under(dir, path string) string {
	if filepath.IsAbs(path) {
		return filepath.Clean(path)
	}
	return filepath.Join(dir, path)
}

// gitEnv leaves out what points git at another repository or index, as git
// itself does to the hooks that it starts, and what changes how it reads paths.
func gitEnv() []string {
	return slices.DeleteFunc(os.Environ(), func(variable string) bool {
		name, _, _ := strings.Cut(variable, "=")
		switch name {
		case "GIT_DIR", "GIT_WORK_TREE", "GIT_COMMON_DIR", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY", "GIT_PREFIX",
			"GIT_IMPLICIT_WORK_TREE", "GIT_NAMESPACE", "GIT_CONFIG", "GIT_FLUSH", "GIT_ATTR_SOURCE":
			return true
		}
		return strings.HasPrefix(name, "GIT_") && strings.HasSuffix(name, "_PATHSPECS")
	})
}

// Environment sums up the variables that decide where git finds its settings.
// Processes with the same sum see the same tree.
func Environment() uint64 {
	var m mark
	env := gitEnv()
	slices.Sort(env)
	for _, v := range env {
		if strings.HasPrefix(v, "GIT_CONFIG_") || strings.HasPrefix(v, "HOME=") || strings.HasPrefix(v, "XDG_CONFIG_HOME=") {
			m = m.with(v)
		}
	}
	return uint64(m)
}

// A command is a run of git. It takes no lock that could fail the user's own
// commands, starts no file monitor and asks for no password.
type command struct {
	*exec.Cmd
	verb   string
	stderr bytes.Buffer
}

func git(ctx context.Context, dir string, args ...string) *command {
	c := &command{verb: args[0]}
	c.Cmd = exec.CommandContext(ctx, "git", append([]string{"--no-optional-locks", "-c", "core.fsmonitor=false"}, args...)...)
	c.Dir, c.Stderr, c.WaitDelay = dir, &c.stderr, time.Second
	c.Env = append(gitEnv(), "GIT_TERMINAL_PROMPT=0")
	return c
}

// errNo is git's quiet exit status 1: no such revision, no merge base.
var errNo = errors.New("git has no answer")

func (c *command) explain(err error) error {
	exit, exited := errors.AsType[*exec.ExitError](err)
	said := strings.Join(strings.Fields(c.stderr.String()), " ")
	switch {
	case err == nil || errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded):
		return err
	case errors.Is(err, exec.ErrNotFound):
		return api.Errorf(api.CodeUsage, "git decides which files of %s are ignored, and is not on PATH; install git", c.Dir)
	case exited && exit.ExitCode() == 1 && said == "":
		return errNo
	case said == "":
		said = err.Error()
	}
	return api.Errorf(api.CodeUsage, "git %s in %s: %.1000s", c.verb, c.Dir, said)
}

func (c *command) text() (string, error) {
	out, err := c.Output()
	return strings.TrimSuffix(string(out), "\n"), c.explain(err)
}

// fields returns output whose items each end in a NUL.
func (c *command) fields() ([]string, error) {
	out, err := c.Output()
	items := strings.Split(string(out), "\x00")
	return items[:len(items)-1], c.explain(err)
}

// A dialogue is a git process that answers questions from its standard input.
type dialogue struct {
	cmd     *command
	in      io.WriteCloser
	answers *bufio.Reader
	ended   bool
}

func (c *command) converse() (*dialogue, error) {
	in, inErr := c.StdinPipe()
	out, outErr := c.StdoutPipe()
	if err := errors.Join(inErr, outErr); err != nil {
		return nil, err
	}
	if err := c.Start(); err != nil {
		return nil, c.explain(err)
	}
	return &dialogue{cmd: c, in: in, answers: bufio.NewReaderSize(out, 64<<10)}, nil
}

// ask sends questions while listen reads the answers, since either pipe can fill up.
func (d *dialogue) ask(questions []byte, listen func() error) error {
	sent := make(chan struct{})
	go func() {
		defer close(sent)
		_, _ = d.in.Write(questions)
	}()
	err := listen()
	if err != nil {
		d.close()
		if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
			err = d.cmd.explain(errors.New("it ended early"))
		}
	}
	<-sent
	return err
}

func (d *dialogue) close() {
	if d != nil && !d.ended {
		d.ended = true
		_ = d.cmd.Process.Kill()
		_ = d.cmd.Wait()
	}
}
