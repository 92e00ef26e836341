package sandbox

import (
	"errors"
	"io/fs"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// findProgram searches the command's PATH, where exec.Command would search ours.
func findProgram(name, dir string, env []string) (string, error) {
	resolve := func(p string) string {
		if filepath.IsAbs(p) {
			return p
		}
		return filepath.Join(dir, p)
	}
	if strings.ContainsAny(name, "/"+string(filepath.Separator)) {
		return resolve(name), nil
	}
	var search string
	if i := slices.IndexFunc(env, func(v string) bool { return strings.HasPrefix(v, "PATH=") }); i >= 0 {
		search = env[i][len("PATH="):]
	}
	for _, folder := range filepath.SplitList(search) {
		if found, err := exec.LookPath(filepath.Join(resolve(folder), name)); err == nil {
			return found, nil
		}
	}
	return "", &StartError{Program: name, Reason: "not found in PATH " + search}
}

// startProgram retries while the file is busy: a process that another
// goroutine forked holds a just-written program open until it execs.
func startProgram(c *Command, start func(program string) error) error {
	program, err := findProgram(c.Args[0], c.Dir, c.Env)
	if err != nil {
		return err
	}
	for pause := time.Millisecond; ; pause *= 2 {
		if err = start(program); err == nil {
			return nil
		}
		if !errors.Is(err, errBusy) || pause > time.Second {
			break
		}
		time.Sleep(pause)
	}
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathErr.Err
	}
	return &StartError{Program: c.Args[0], Reason: err.Error()}
}
