package home

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/ciresk/ciresk/frontend/attribution"
)

const (
	detachedVariable = "CIRESK_DETACHED"
	// maxCauseBytes bounds how much of a failed process's log is quoted.
	maxCauseBytes = 2048
)

// Detach starts this program in the background, in the root directory, with
// its output in a new file at logPath; the previous one is kept beside it.
// Each of env is NAME=VALUE, and overrides what would be inherited.
func Detach(args []string, logPath string, env ...string) (pid int, err error) {
	cmd, err := spawn(args, logPath, nil, env)
	if err != nil {
		return 0, err
	}
	go cmd.Wait() //nolint:errcheck // Only reaps it, should it end before this process does.
	return cmd.Process.Pid, nil
}

// Start is [Detach], but returns once the process has called [Ready]. If the
// process ends first, the error quotes its log.
func Start(ctx context.Context, args []string, logPath string, env ...string) (pid int, err error) {
	// The pipe travels as standard input, the one spare descriptor that every system passes on.
	r, w, err := os.Pipe()
	if err != nil {
		return 0, err
	}
	defer r.Close()
	cmd, err := spawn(args, logPath, w, env)
	w.Close()
	if err != nil {
		return 0, err
	}
	ended := make(chan error, 1)
	go func() { ended <- cmd.Wait() }()
	defer context.AfterFunc(ctx, func() { r.Close() })()

	if n, _ := r.Read(make([]byte, 1)); n == 1 {
		return cmd.Process.Pid, nil
	}
	select {
	case <-ended:
		return 0, fmt.Errorf("`ciresk %s` ended with %s; %s says:\n%s", strings.Join(args, " "), cmd.ProcessState, logPath, cause(logPath))
	case <-ctx.Done():
		return 0, fmt.Errorf("`ciresk %s` (pid %d) is not ready: %w; see %s", strings.Join(args, " "), cmd.Process.Pid, ctx.Err(), logPath)
	}
}

// Detached reports whether [Detach] or [Start] made this process.
func Detached() bool { return os.Getenv(detachedVariable) != "" }

var ready sync.Once

// Ready lets [Start] return in the process that made this one. Otherwise it does nothing.
func Ready() {
	if !Detached() {
		return
	}
	ready.Do(func() {
		_, _ = os.Stdin.Write([]byte{1}) // The starter may have left.
		os.Stdin.Close()
		os.Stdin, _ = os.Open(os.DevNull)
	})
}

func spawn(args []string, logPath string, stdin *os.File, env []string) (*exec.Cmd, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	dir, err := Dir()
	if err != nil {
		return nil, err
	}
	if err := os.MkdirAll(filepath.Dir(logPath), 0o700); err != nil {
		return nil, err
	}
	_ = os.Rename(logPath, logPath+".old") // There is none the first time.
	log, err := os.OpenFile(logPath, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return nil, err
	}
	defer log.Close()

	cmd := exec.Command(self, args...)
	cmd.Dir = filepath.VolumeName(self) + string(filepath.Separator)
	cmd.Env = slices.Concat(slices.DeleteFunc(os.Environ(), belongsToStarter), env,
		[]string{Variable + "=" + dir, detachedVariable + "=1"})
	cmd.Stdout, cmd.Stderr = log, log
	if stdin != nil {
		cmd.Stdin = stdin
	}
	if err := cutTies(cmd); err != nil {
		return nil, err
	}
	return cmd, cmd.Start()
}

// belongsToStarter picks the variables that describe one command's caller or
// place. Git sets several while it runs a hook.
func belongsToStarter(pair string) bool {
	name, _, _ := strings.Cut(pair, "=")
	switch name {
	case "PWD", "OLDPWD", "GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_PREFIX":
		return true
	}
	return attribution.OwnsVariable(name)
}

func cause(logPath string) string {
	f, err := os.Open(logPath)
	if err != nil {
		return err.Error()
	}
	defer f.Close()
	// A crash names its cause first, so the start is the part worth quoting.
	text, _ := io.ReadAll(io.LimitReader(f, maxCauseBytes))
	return strings.TrimSpace(string(text))
}
