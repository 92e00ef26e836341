package setup

import (
	"encoding/json"
	"path/filepath"
	"slices"
	"strings"

	"github.com/ciresk/ciresk/frontend/hook"
	"github.com/ciresk/ciresk/frontend/shellguard"
	"github.com/ciresk/ciresk/manifest"
)

func hooksFile(client hook.Client) string {
	switch client {
	case hook.Codex:
		return ".codex/hooks.json"
	case hook.Cursor:
		return ".cursor/hooks.json"
	}
	return ".claude/settings.json"
}

// An entry runs one of our hooks on one event.
type entry struct {
	event, matcher, name string
	// timeout, in seconds, outlasts the hook's own deadline.
	timeout int
}

func (o Options) entries() []entry {
	const gate, session, guard = 600, 60, 30
	entries := []entry{{"PreToolUse", "Bash|PowerShell", "pretooluse", gate}, {"SessionStart", "", "session-start", session}, {"Stop", "", "stop", session}}
	guarded := []string{"UserPromptSubmit", "PreToolUse", "PostToolUse", "MessageDisplay"}
	switch o.Client {
	case hook.Codex:
		entries[0].matcher, guarded = "Bash", guarded[:3]
	case hook.Cursor:
		entries = []entry{{"beforeShellExecution", "", "pretooluse", gate}, {"sessionStart", "", "session-start", session}, {"stop", "", "stop", session}}
		guarded = []string{"beforeSubmitPrompt", "beforeShellExecution"}
	}
	for _, event := range guarded {
		if o.Guard {
			entries = append(entries, entry{event, "", "guard", guard})
		}
	}
	return entries
}

func (o Options) command(name string) string {
	command := manifest.ShellQuote(filepath.ToSlash(o.Program)) + " ci hook " + name
	if name == "pretooluse" {
		command += " --full"
	}
	// Codex asks for trust again whenever a command changes, so its commands name no release.
	if o.Client == hook.ClaudeCode {
		return command + " --release " + manifest.ShellQuote(o.Release)
	}
	return command + " --client " + string(o.Client)
}

type handler struct {
	Type    string `json:"type,omitempty"`
	Command string `json:"command"`
	Timeout int    `json:"timeout"`
}

type group struct {
	Matcher string    `json:"matcher,omitempty"`
	Hooks   []handler `json:"hooks"`
}

// An installed hook is one of ours in a client's file.
type installed struct {
	node                 *node
	event, program, name string
	args                 []string
	command              string
}

// installedHooks knows ours by their command, which must be nothing else.
func (d *document) installedHooks() []installed {
	var found []installed
	for _, event := range d.root.get("hooks").items() {
		for _, item := range event.items() {
			for _, n := range append([]*node{item}, item.get("hooks").items()...) {
				var command string
				if json.Unmarshal(d.raw(n.get("command")), &command) != nil {
					continue
				}
				commands, _ := shellguard.Commands(shellguard.Script{Text: command})
				if len(commands) != 1 || len(commands[0].Args) < 3 || commands[0].Args[0] != "ci" || commands[0].Args[1] != "hook" {
					continue
				}
				if c := commands[0]; strings.Contains(c.Name, "ciresk") || slices.Contains(c.Args, "--release") || slices.Contains(c.Args, "--client") {
					found = append(found, installed{n, event.key, c.Program, c.Args[2], c.Args[3:], command})
				}
			}
		}
	}
	return found
}

func (o Options) editHooks(text string) (string, error) {
	d, err := parseDocument(text)
	if err != nil {
		return "", err
	}
	if o.Remove {
		for {
			ours := slices.DeleteFunc(d.installedHooks(), func(h installed) bool { return h.name == "guard" && !o.Guard })
			if len(ours) == 0 {
				return d.result(text, "version"), nil
			}
			// A group goes with its last hook, although it has a matcher too.
			n := ours[0].node
			if n.parent.key == "hooks" && len(n.parent.children) == 1 {
				n = n.parent.parent
			}
			d.prune(n)
		}
	}
	if o.Client == hook.Cursor && d.root.get("version") == nil {
		d.add(d.root, "version", encode(1))
	}
	for _, e := range o.entries() {
		if err := o.install(d, e); err != nil {
			return "", err
		}
	}
	return d.text, nil
}

// install adds an entry. Of one that is there, it renews only the program and
// the release: the rest may be the user's choice.
func (o Options) install(d *document, e entry) error {
	for _, h := range d.installedHooks() {
		if h.event != e.event || h.name != e.name {
			continue
		}
		if command := o.renew(h); command != h.command {
			d.replace(h.node.get("command"), encode(command))
		}
		return nil
	}
	list, err := d.ensure("[]", "hooks", e.event)
	if err != nil {
		return err
	}
	h := handler{Command: o.command(e.name), Timeout: e.timeout}
	if o.Client == hook.Cursor {
		d.add(list, "", encode(h))
	} else {
		h.Type = "command"
		d.add(list, "", encode(group{e.matcher, []handler{h}}))
	}
	return nil
}

func (o Options) renew(h installed) string {
	at := slices.Index(h.args, "--release") + 1
	if at == 0 && !slices.Contains(h.args, "--client") || at == len(h.args) || !shellguard.Known(h.program+strings.Join(h.args, "")) {
		return h.command // Written by hand.
	}
	words := slices.Concat([]string{filepath.ToSlash(o.Program), "ci", "hook", h.name}, h.args)
	if at > 0 {
		words[len(words)-len(h.args)+at] = o.Release
	}
	for i, word := range words {
		words[i] = manifest.ShellQuote(word)
	}
	return strings.Join(words, " ")
}

// ClaudeSettings returns a settings file that holds only the hooks.
func ClaudeSettings(program, release string, guard bool) (json.RawMessage, error) {
	text, err := Options{Client: hook.ClaudeCode, Program: program, Release: release, Guard: guard}.editHooks("")
	return json.RawMessage(text), err
}
