package shellguard

import (
	"slices"
	"strings"
)

// A Push is a command that publishes commits.
type Push struct {
	// Label names the command, as in "git push".
	Label string
	Dir   string
	// Revisions name the commits. Globs are patterns of refs to add to them.
	Revisions, Globs []string
	// ByDefault marks a push that leaves the choice of refs to git's settings.
	ByDefault bool
	// Stashed marks one that follows `git stash`, which sets the working tree aside.
	Stashed bool
	// Steps come before it in the script, and may make what it publishes.
	Steps []Step
	// Unforeseeable, if set, says why its commits cannot be known beforehand.
	Unforeseeable string
}

// A Step is an earlier git command whose effect can be worked out in advance.
type Step struct {
	Kind StepKind
	Dir  string
	// Args are the arguments of `git add`, or the one name that HEAD is given.
	Args []string
}

// A StepKind is what a [Step] does.
type StepKind int

// The kinds of step.
const (
	Stage StepKind = iota
	Commit
	// Label puts a tag or a branch at HEAD; Branch also switches to it.
	Label
	Branch
)

// Pushes finds the commands that publish commits. Deleting a branch and a dry
// run publish none.
func Pushes(commands []Command) []Push {
	var pushes []Push
	var h history
	for _, c := range commands {
		p, ok := parsePush(c)
		if !ok {
			h.add(c)
			continue
		}
		p.Dir, p.Steps, p.Stashed = c.Dir, h.steps[:len(h.steps):len(h.steps)], h.stashed
		switch {
		case c.Lost:
			p.Unforeseeable = "its folder is not known until the command runs"
		case h.obstacle != "":
			p.Unforeseeable = "`" + h.obstacle + "` comes first and may change what is pushed"
		case !Known(strings.Join(p.Revisions, "")):
			p.Unforeseeable = "the branch that it names is not known until the command runs"
		}
		pushes = append(pushes, p)
	}
	return pushes
}

func parsePush(c Command) (Push, bool) {
	if c.Name == "gh" {
		opts, words, _ := allOptions(c.Args, "-R --repo -H --head -B --base -t --title -b --body -F --body-file -a -l -m -p -r -T")
		if len(words) > 1 && words[0] == "repo" && (words[1] == "create" || words[1] == "new") && opts.has("--push") {
			return Push{Label: "gh repo create", Revisions: []string{"HEAD"}}, true
		}
		if len(words) < 2 || words[0] != "pr" || words[1] != "create" && words[1] != "new" || opts.has("-h", "--help") {
			return Push{}, false
		}
		head, ok := opts.value("-H", "--head")
		if !ok {
			head = "HEAD"
		}
		return Push{Label: "gh pr create", Revisions: []string{head[strings.LastIndex(head, ":")+1:]}}, true
	}
	if c.Name == "git" && len(c.Args) > 1 && c.Args[0] == "subtree" && slices.Contains(c.Args, "push") {
		return Push{Label: "git subtree push", Revisions: []string{"HEAD"}}, true
	}
	if c.Name != "git" || len(c.Args) == 0 || c.Args[0] != "push" {
		return Push{}, false
	}
	opts, words, more := allOptions(c.Args[1:], "-o --push-option --repo --receive-pack --exec --recurse-submodules")
	if opts.has("-h", "--help", "-d", "--delete") || opts.has("-n", "--dry-run") && !opts.has("--no-dry-run") {
		return Push{}, false
	}
	p := Push{Label: "git push"}
	if opts.has("--all", "--branches", "--mirror") {
		p.Globs = append(p.Globs, "refs/heads")
	}
	if opts.has("--tags", "--mirror") {
		p.Globs = append(p.Globs, "refs/tags")
	}
	words = append(words, more...)
	if len(words) < 2 && len(p.Globs) == 0 {
		p.Revisions, p.ByDefault = []string{"HEAD"}, true
	}
	for i := 1; i < len(words); i++ {
		spec := strings.TrimPrefix(words[i], "+")
		source, _, _ := strings.Cut(spec, ":")
		switch {
		case spec == ":":
			p.Globs = append(p.Globs, "refs/heads")
		case source == "", source[0] == '^', spec == "tag" && i+1 < len(words):
		case strings.Contains(source, "*") && Known(source):
			p.Globs = append(p.Globs, source)
		default:
			p.Revisions = append(p.Revisions, source)
		}
	}
	return p, len(p.Revisions)+len(p.Globs) > 0
}

// history follows what the commands before a push do to the repository.
type history struct {
	steps   []Step
	stashed bool
	// editor is the first command that may have changed files; obstacle, the
	// first that put the commits beyond prediction.
	editor, obstacle string
}

func (h *history) add(c Command) {
	name := c.Name
	if name == "git" && len(c.Args) > 0 {
		name += " " + c.Args[0]
	}
	if !Known(name) {
		name = "another command"
	}
	edits := c.Writes
	switch {
	case c.Wrapper:
	case c.Name == "git" && len(c.Args) > 0:
		steps, effect := gitSteps(c)
		h.steps = append(h.steps, steps...)
		edits, h.stashed = edits || effect == editsFiles, h.stashed || c.Args[0] == "stash"
		if h.obstacle != "" {
			break
		}
		if effect == movesRefs || effect == unfamiliar || c.Lost && len(steps) > 0 {
			h.obstacle = name
		} else if c.Args[0] == "commit" {
			h.obstacle = h.editor
		}
	case c.Name == "ciresk":
		edits = edits || slices.Contains(c.Args, "apply") || slices.Contains(c.Args, "setup") || slices.Contains(c.Args, "init")
	default:
		edits = edits || !slices.Contains(strings.Fields(readOnlyPrograms), c.Name)
	}
	if edits && h.editor == "" {
		h.editor = name
	}
}

const readOnlyPrograms = ": [ cat date echo exit false grep head ls printf pwd rg set sleep tail test true wc write-host write-output"

type effect int

const (
	unfamiliar effect = iota
	harmless
	editsFiles
	movesRefs
)

func gitEffect(subcommand string) effect {
	switch subcommand {
	case "status", "diff", "log", "show", "fetch", "remote", "config", "rev-parse", "rev-list", "ls-files", "ls-remote", "ls-tree",
		"describe", "blame", "grep", "shortlog", "reflog", "cat-file", "merge-base", "show-ref", "for-each-ref", "check-ignore",
		"help", "version", "push", "lfs":
		return harmless
	case "rm", "mv", "restore", "apply", "clean", "stash", "submodule", "update-index":
		return editsFiles
	case "add", "commit", "branch", "tag", "checkout", "switch", "merge", "pull", "rebase", "reset", "revert", "cherry-pick", "am",
		"clone", "init", "worktree", "bisect", "update-ref", "symbolic-ref":
		return movesRefs
	}
	return unfamiliar
}

// gitSteps models the plain forms of the commands that lead up to a push.
func gitSteps(c Command) ([]Step, effect) {
	step := func(kind StepKind, args ...string) Step { return Step{kind, c.Dir, args} }
	valued := "-m --message -F --file -C -c --author --date --trailer --fixup --squash --cleanup"
	if c.Args[0] != "commit" && c.Args[0] != "tag" {
		valued = ""
	}
	opts, words, more := allOptions(c.Args[1:], valued)
	words = append(words, more...)
	only := func(allowed string) bool {
		names := strings.Fields(allowed + " -q --quiet -v --verbose")
		return Known(strings.Join(words, "")) && !slices.ContainsFunc(opts, func(o option) bool { return !slices.Contains(names, o.name) })
	}
	switch c.Args[0] {
	case "add":
		if only("-A --all -u --update") {
			return []Step{step(Stage, c.Args[1:]...)}, harmless
		}
		return nil, editsFiles
	case "commit":
		if len(words) > 0 || !only(valued+" -a --all -s --signoff -n --no-verify --amend --no-edit --allow-empty -S --gpg-sign --no-gpg-sign") {
			break
		}
		if opts.has("-a", "--all") {
			return []Step{step(Stage, "--update"), step(Commit)}, harmless
		}
		return []Step{step(Commit)}, harmless
	case "checkout", "switch":
		if len(words) == 1 && opts.has("-b", "-B", "-c", "-C") && only("-b -B -c -C") {
			return []Step{step(Branch, words[0])}, harmless
		}
	case "branch", "tag":
		switch {
		case len(words) == 0 || opts.has("-l", "--list", "-d", "-D", "--delete", "-u", "--set-upstream-to"):
			return nil, harmless
		case len(words) == 1 && c.Args[0] == "branch" && opts.has("-m", "-M"):
			return []Step{step(Branch, words[0])}, harmless
		case len(words) == 1 && only(valued+" -a --annotate -s --sign -f --force"):
			return []Step{step(Label, words[0])}, harmless
		}
	}
	return nil, gitEffect(c.Args[0])
}
