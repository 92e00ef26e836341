package setup

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/ciresk/ciresk/frontend/hook"
	"github.com/ciresk/ciresk/frontend/shellguard"
)

// Program returns how entries should start this binary: by name if PATH leads
// to it, so that the files can be shared, and else by its path.
func Program() (program string, onPath bool, err error) {
	self, err := os.Executable()
	if err != nil {
		return "", false, fmt.Errorf("find this program: %w", err)
	}
	found, _ := exec.LookPath("ciresk")
	a, errA := os.Stat(self)
	b, errB := os.Stat(found)
	if errA == nil && errB == nil && os.SameFile(a, b) {
		return "ciresk", true, nil
	}
	return self, false, nil
}

// A Report is the state of the hooks in one of a client's files.
type Report struct {
	Client hook.Client
	File   string
	// Problem, with its fix, is empty if the hooks are in order.
	Problem string
}

// Examine reports on each settings file that holds our hooks, in the project
// at dir and in the user's home.
func Examine(dir, userHome, release string) []Report {
	var reports []Report
	examine := func(client hook.Client, root, name, fix string) {
		file := filepath.Join(root, filepath.FromSlash(name))
		data, err := os.ReadFile(file)
		if root == "" || err != nil || !strings.Contains(string(data), " ci hook ") ||
			slices.ContainsFunc(reports, func(r Report) bool { return r.File == file }) {
			return
		}
		reports = append(reports, Report{client, file, problem(strings.TrimPrefix(string(data), "\ufeff"), release, fix)})
	}
	const printAgain = "print them again with `ciresk ci claude-settings`"
	examine(hook.ClaudeCode, dir, hooksFile(hook.ClaudeCode), "run `ciresk ci setup claude-code`, or "+printAgain)
	examine(hook.ClaudeCode, dir, ".claude/settings.local.json", printAgain)
	examine(hook.ClaudeCode, userHome, hooksFile(hook.ClaudeCode), printAgain)
	for _, client := range []hook.Client{hook.Codex, hook.Cursor} {
		examine(client, dir, hooksFile(client), fmt.Sprintf("run `ciresk ci setup %s`", client))
	}
	return reports
}

func problem(text, release, fix string) string {
	d, err := parseDocument(text)
	if err != nil {
		return err.Error()
	}
	for _, h := range d.installedHooks() {
		if _, err := exec.LookPath(h.program); err != nil && shellguard.Known(h.program) {
			return fmt.Sprintf("its hooks start %q, which is not there, so the client lets everything through; %s", h.program, fix)
		}
		if at := slices.Index(h.args, "--release") + 1; at > 0 && at < len(h.args) && h.args[at] != release {
			return fmt.Sprintf("its hooks are those of release %q, and this is %q; %s", h.args[at], release, fix)
		}
	}
	return ""
}
