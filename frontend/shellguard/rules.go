package shellguard

import (
	"slices"
	"strings"

	"github.com/ciresk/ciresk/manifest"
)

// A Denial names a command that belongs on the cell, and what to run instead.
type Denial struct{ Command, Use string }

// heavy describes a build or a test run.
type heavy struct {
	label, kind string
	packages    []string
	// wide marks a run over a whole workspace; cheap, one that is otherwise let through.
	wide, cheap bool
	// edits marks a run that rewrites source files, which no task does.
	edits bool
}

// DenyWorkspaceWide judges a command without a manifest: only cargo runs over
// a whole workspace are denied.
func DenyWorkspaceWide(c Command) (Denial, bool) {
	h, ok := cargoRun(c)
	if !ok || !h.wide {
		return Denial{}, false
	}
	return Denial{h.label, h.replacement(c, h.kind, false)}, true
}

// Deny judges a command in a project. The manifest's rules come first, so that
// it can name a better replacement. M is nil if the manifest is broken.
func Deny(c Command, m *manifest.Manifest) (Denial, bool) {
	if c.Name == "ciresk" {
		return Denial{}, false
	}
	if m != nil {
		for _, rule := range m.Guard.Deny {
			if matches(c, rule.Command) {
				return Denial{rule.Command, rule.Use}, true
			}
		}
	}
	h, ok := cargoRun(c)
	if !ok {
		h, ok = scriptRun(c)
	}
	if !ok || h.cheap && !h.wide {
		return Denial{}, false
	}
	kind := h.kind
	if m != nil && m.Task(kind) == nil {
		if kind = "check"; m.Task(kind) == nil {
			kind = ""
		}
	}
	return Denial{h.label, h.replacement(c, kind, m != nil && kind != "" && m.UsesTargets(kind))}, true
}

func matches(c Command, rule string) bool {
	words := strings.Fields(rule)
	args := c.Args
	if c.Name == "cargo" && len(args) > 0 && strings.HasPrefix(args[0], "+") {
		args = args[1:]
	}
	return len(words) > 0 && programName(words[0]) == c.Name && len(args) >= len(words)-1 && slices.Equal(args[:len(words)-1], words[1:])
}

func (h heavy) replacement(c Command, kind string, byTarget bool) string {
	words := []string{"ciresk", "ci", kind}
	switch {
	case kind == "" || h.edits:
		words = append([]string{"ciresk", "ci", "exec", "--", c.Name}, slices.DeleteFunc(slices.Clone(c.Args), func(arg string) bool { return !Known(arg) })...)
	case byTarget && !h.wide:
		for _, name := range h.packages {
			if Known(name) && manifest.ValidTargetName(name) && !strings.ContainsAny(name, "*{[!") && !strings.Contains(name, "...") && name[0] != '.' {
				words = append(words, "-p", name)
			}
		}
	}
	for i, word := range words {
		words[i] = manifest.ShellQuote(word)
	}
	return strings.Join(words, " ")
}

func cargoRun(c Command) (heavy, bool) {
	args := c.Args
	switch c.Name {
	case "cargo":
		if len(args) > 0 && strings.HasPrefix(args[0], "+") {
			args = args[1:]
		}
	case "cargo-nextest", "cargo-clippy":
		args = append([]string{strings.TrimPrefix(c.Name, "cargo-")}, args...)
	default:
		return heavy{}, false
	}
	opts, operands, _ := allOptions(args, "-p --package -Z -C --config --color --manifest-path -F --features -j --jobs -E --target --profile --exclude")
	if len(operands) == 0 || opts.has("-h", "--help", "-V", "--version") {
		return heavy{}, false
	}
	h := heavy{label: "cargo " + operands[0], wide: opts.has("--workspace", "--all"), packages: opts.all("-p", "--package")}
	switch operands[0] {
	case "test", "t", "nextest":
		h.kind = "test"
	case "clippy":
		h.kind, h.edits = "lint", opts.has("--fix")
	case "build", "b":
		h.kind, h.cheap = "build", true
	case "check", "c":
		h.kind, h.cheap = "check", true
	default:
		return heavy{}, false
	}
	if h.wide {
		h.label += " --workspace"
	}
	return h, true
}

// scriptRun recognises the test and build scripts of JavaScript's package managers.
func scriptRun(c Command) (heavy, bool) {
	valued, selectors := "--cwd --filter -F", []string{"--filter", "-F"}
	switch c.Name {
	case "npm":
		valued, selectors = "-C --prefix -w --workspace --loglevel --registry", []string{"-w", "--workspace"}
	case "pnpm":
		valued = "-C --dir --filter -F --reporter --loglevel --workspace-concurrency"
	case "yarn":
		valued = "--cwd --include --exclude --from -j --jobs"
	case "bun":
	default:
		return heavy{}, false
	}
	opts, words, _ := allOptions(c.Args, valued)
	h := heavy{packages: opts.all(selectors...)}
	if c.Name == "yarn" && len(words) > 2 && words[0] == "workspace" {
		h.packages, words = words[1:2], words[2:]
	}
	for len(words) > 1 && slices.Contains([]string{"workspaces", "foreach", "recursive"}, words[0]) {
		words = words[1:]
	}
	viaRun := len(words) > 1 && (words[0] == "run" || words[0] == "run-script")
	if viaRun {
		words = words[1:]
	}
	if len(words) == 0 || opts.has("-h", "--help") {
		return heavy{}, false
	}
	h.kind = words[0]
	if !viaRun && (h.kind == "t" || h.kind == "tst") && (c.Name == "npm" || c.Name == "pnpm") {
		h.kind = "test"
	}
	h.label = c.Name + " " + h.kind
	return h, h.kind == "test" || h.kind == "build"
}

func (o options) all(names ...string) []string {
	var values []string
	for _, opt := range o {
		if slices.Contains(names, opt.name) {
			values = append(values, opt.value)
		}
	}
	return values
}
