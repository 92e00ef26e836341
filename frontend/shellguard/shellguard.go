// Package shellguard finds the commands that a shell script would run, and
// tells which of them belong on a cell or publish commits.
//
// Invariants: nothing in the script is executed; text that only mentions a
// command is never taken for one; what cannot be known before the script runs
// is marked unknown, never guessed. It steers an agent that means well, and is
// no barrier to one that hides a command in a file.
package shellguard

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path"
	"path/filepath"
	"strings"
)

// The limits of a script.
const (
	MaxBytes    = 512 << 10
	maxCommands = 20_000
	maxDepth    = 32
)

// unknown stands in a word for text that only running the script would give.
const unknown = "\x00"

// A Shell is a script's language.
type Shell int

// The shells. Bash covers sh and zsh too.
const (
	Bash Shell = iota
	PowerShell
)

// A Script is a tool call's text and where it starts.
type Script struct {
	Shell     Shell
	Text      string
	Dir, Home string
	// GitAlias, if set, expands a git subcommand that is not built in.
	GitAlias func(dir, name string) string
}

// A Command is one program that a script starts.
type Command struct {
	// Program is as written, and Name is that without its folder or extension.
	Program, Name string
	// Args follow it. For git they start at the subcommand.
	Args []string
	// Dir is where it acts. If Lost, it is only the last folder that was known.
	Dir  string
	Lost bool
	// Wrapper marks a command that only starts the one listed after it.
	Wrapper bool
	// Writes marks one whose output is redirected to a file.
	Writes bool
}

// Known reports whether a word's text is certain.
func Known(word string) bool { return !strings.Contains(word, unknown) }

// Commands lists what the script may run, in order, whichever way its conditions go.
func Commands(s Script) ([]Command, error) {
	if len(s.Text) > MaxBytes {
		return nil, fmt.Errorf("the command is longer than %d KiB; put its text in a file", MaxBytes>>10)
	}
	w := &walker{gitAlias: s.GitAlias, scope: scope{dir: s.Dir, vars: map[string]string{}}}
	if s.Home != "" {
		w.vars["HOME"] = s.Home
	}
	w.script(s.Shell, s.Text)
	if w.exhausted {
		return nil, errors.New("the command nests or repeats too much to be judged; split it up")
	}
	return w.found, nil
}

// A scope is what a subshell cannot change for its parent.
type scope struct {
	dir      string
	lost     bool
	previous string
	pushed   []string
	vars     map[string]string
	// ownsVars is false while vars is still the parent's map.
	ownsVars bool
	// input is the text on standard input, where the script spells it out.
	input  string
	writes bool
}

type walker struct {
	scope
	gitAlias  func(dir, name string) string
	functions map[string]func()
	found     []Command
	depth     int
	work      int
	exhausted bool
}

// spend counts work, which functions and variables could otherwise multiply without end.
func (w *walker) spend(bytes int) bool {
	w.work += bytes + 16
	w.exhausted = w.exhausted || w.work > 32*MaxBytes || w.depth > maxDepth || len(w.found) > maxCommands
	return !w.exhausted
}

func (w *walker) nested(run func()) {
	w.depth++
	if w.spend(0) {
		run()
	}
	w.depth--
}

func (w *walker) subshell(run func()) {
	saved := w.scope
	w.ownsVars = false
	run()
	w.scope = saved
}

func (w *walker) set(name, value string) {
	if !w.ownsVars && w.spend(len(w.vars)) {
		w.vars, w.ownsVars = maps.Clone(w.vars), true
	}
	w.vars[name] = value
}

func (w *walker) get(name string) string {
	if name == "PWD" && !w.lost {
		return w.dir
	}
	if value, ok := w.vars[name]; ok && w.spend(len(value)) {
		return value
	}
	return unknown
}

func (w *walker) script(shell Shell, text string) {
	w.nested(func() {
		if !w.spend(len(text)) {
			return
		}
		if shell == PowerShell {
			w.powerShell(text)
		} else {
			w.bash(text)
		}
	})
}

// run records one simple command, and follows it into whatever it starts.
func (w *walker) run(words []string) {
	if len(words) == 0 || !w.spend(len(words)) {
		return
	}
	if body, ok := w.functions[words[0]]; ok {
		// While it runs, its name is the program that it probably wraps.
		delete(w.functions, words[0])
		w.nested(body)
		w.functions[words[0]] = body
		return
	}
	name, args := programName(words[0]), words[1:]
	if w.changeDir(name, args) {
		return
	}
	if name == "git" {
		w.subshell(func() { w.git(args) })
		return
	}
	at := len(w.found)
	w.record(words[0], args)
	w.unwrap(name, args)
	w.found[at].Wrapper = len(w.found) > at+1
}

func (w *walker) record(program string, args []string) {
	w.found = append(w.found, Command{Program: program, Name: programName(program), Args: args, Dir: w.dir, Lost: w.lost, Writes: w.writes})
}

func programName(word string) string {
	name := strings.ToLower(path.Base(strings.ReplaceAll(word, `\`, "/")))
	for _, extension := range []string{".exe", ".cmd", ".ps1"} {
		name = strings.TrimSuffix(name, extension)
	}
	return name
}

func (w *walker) changeDir(name string, args []string) bool {
	for len(args) > 0 && len(args[0]) > 1 && args[0][0] == '-' {
		args = args[1:]
	}
	target := w.get("HOME")
	if len(args) > 0 {
		target = args[0]
	}
	switch name {
	case "pushd", "push-location":
		w.pushed = append(w.pushed[:len(w.pushed):len(w.pushed)], w.get("PWD"))
	case "popd", "pop-location":
		if len(w.pushed) == 0 {
			return true
		}
		target, w.pushed = w.pushed[len(w.pushed)-1], w.pushed[:len(w.pushed)-1]
	case "cd", "chdir", "set-location", "sl":
		if target == "-" {
			if target = w.previous; target == "" {
				target = unknown
			}
		}
	default:
		return false
	}
	w.previous = w.get("PWD")
	w.enter(target)
	return true
}

// enter loses track at a folder that does not exist yet: either the script
// makes it, or the change fails.
func (w *walker) enter(target string) {
	absolute := filepath.IsAbs(target)
	if !absolute {
		target = filepath.Join(w.dir, target)
	}
	if info, err := os.Stat(target); err != nil || !info.IsDir() || w.lost && !absolute {
		w.lost = true
		return
	}
	w.dir, w.lost = filepath.Clean(target), false
}

// output gives what the substitutions that agents use most would print.
func (w *walker) output(commands []Command) string {
	if len(commands) != 1 || commands[0].Lost {
		return unknown
	}
	c := commands[0]
	switch strings.Join(append([]string{c.Name}, c.Args...), " ") {
	case "pwd":
		return c.Dir
	case "git branch --show-current", "git rev-parse --abbrev-ref HEAD", "git symbolic-ref --short HEAD", "git rev-parse HEAD":
		return "HEAD"
	case "git rev-parse --show-toplevel":
		for dir := c.Dir; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
			if _, err := os.Lstat(filepath.Join(dir, ".git")); err == nil {
				return dir
			}
		}
	}
	return unknown
}
