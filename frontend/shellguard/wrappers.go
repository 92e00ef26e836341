package shellguard

import (
	"path/filepath"
	"slices"
	"strings"
)

// An option is a flag, with its value if it took one.
type option struct{ name, value string }

type options []option

func (o options) value(names ...string) (string, bool) {
	for _, opt := range o {
		if slices.Contains(names, opt.name) {
			return opt.value, true
		}
	}
	return "", false
}

func (o options) has(names ...string) bool {
	_, ok := o.value(names...)
	return ok
}

// leadingOptions reads flags up to the first operand. Valued lists, separated
// by spaces, those that take a value. Short flags may be joined, as in -am.
func leadingOptions(args []string, valued string) (options, []string) {
	takesValue := func(name string) bool { return strings.Contains(" "+valued+" ", " "+name+" ") }
	var opts options
	for len(args) > 0 && len(args[0]) > 1 && args[0][0] == '-' && args[0] != "--" {
		name, value, attached := strings.Cut(args[0], "=")
		if name != "-" && name[1] != '-' {
			letters := args[0][1:]
			for ; len(letters) > 1 && !takesValue("-"+letters[:1]); letters = letters[1:] {
				opts = append(opts, option{name: "-" + letters[:1]})
			}
			name, value, attached = "-"+letters[:1], strings.TrimPrefix(letters[1:], "="), len(letters) > 1
		}
		if args = args[1:]; !attached && takesValue(name) && len(args) > 0 {
			value, args = args[0], args[1:]
		}
		opts = append(opts, option{name, value})
	}
	return opts, args
}

// allOptions is leadingOptions for a program that takes flags anywhere before "--".
func allOptions(args []string, valued string) (opts options, operands, afterDashes []string) {
	for {
		more, rest := leadingOptions(args, valued)
		opts = append(opts, more...)
		if len(rest) == 0 {
			return opts, operands, nil
		}
		if rest[0] == "--" {
			return opts, operands, rest[1:]
		}
		operands, args = append(operands, rest[0]), rest[1:]
	}
}

// A wrapper is a program that runs the command at the end of its arguments.
type wrapper struct {
	// valued lists its flags that take a value, and chdir those among them that name a folder.
	valued, chdir string
	// verbs are the subcommands that make it a wrapper, if only some do.
	verbs string
	// operands counts its own operands before the command.
	operands int
}

func wrapperFor(name string) (wrapper, bool) {
	switch name {
	case "command", "builtin", "nohup", "setsid", "unbuffer", "chronic", "caffeinate", "corepack", "noglob", "winpty":
		return wrapper{}, true
	case "exec":
		return wrapper{valued: "-a"}, true
	case "env":
		return wrapper{valued: "-u --unset -S --split-string", chdir: "-C --chdir"}, true
	case "sudo", "doas":
		return wrapper{valued: "-u --user -g --group -p --prompt -h -C -T", chdir: "-D --chdir"}, true
	case "timeout", "gtimeout":
		return wrapper{valued: "-s --signal -k --kill-after", operands: 1}, true
	case "nice", "ionice":
		return wrapper{valued: "-n --adjustment -c --class"}, true
	case "stdbuf":
		return wrapper{valued: "-i -o -e"}, true
	case "time":
		return wrapper{valued: "-f --format -o --output"}, true
	case "taskset", "chrt":
		return wrapper{operands: 1}, true
	case "flock":
		return wrapper{valued: "-w --timeout -E", operands: 1}, true
	case "xargs":
		return wrapper{valued: "-a -d -E -I -L -n -P -s"}, true
	case "watch":
		return wrapper{valued: "-n --interval"}, true
	case "npx", "pnpx", "bunx":
		return wrapper{valued: "-p --package"}, true
	case "cross-env", "dotenv", "xvfb-run":
		return wrapper{valued: "-e -s"}, true
	case "rustup":
		return wrapper{verbs: "run", operands: 1}, true
	case "direnv":
		return wrapper{verbs: "exec", operands: 1}, true
	case "uv", "poetry", "pipenv", "pixi":
		return wrapper{verbs: "run", valued: "--with --python -p --group --extra -e"}, true
	case "npm", "pnpm", "yarn", "bun", "bundle":
		return wrapper{verbs: "exec dlx x", valued: "-p --package"}, true
	}
	return wrapper{}, false
}

// unwrap visits the command that name starts, if it starts one.
func (w *walker) unwrap(name string, args []string) {
	switch name {
	case "bash", "sh", "zsh", "dash", "ksh", "ash":
		opts, rest := leadingOptions(args, "-o -O --rcfile --init-file")
		text := w.input
		if rest = withoutDashes(rest); len(rest) > 0 && opts.has("-c") {
			text = rest[0]
		} else if len(rest) > 0 && !opts.has("-s") {
			return
		}
		if !opts.has("-n") {
			w.child(Bash, text)
		}
	case "pwsh", "powershell", "cmd":
		at := slices.IndexFunc(args, func(arg string) bool { return slices.Contains([]string{"-c", "-command", "/c"}, strings.ToLower(arg)) })
		if at >= 0 {
			w.child(PowerShell, strings.Join(args[at+1:], " "))
		}
	case "eval":
		w.script(Bash, placeholders(strings.Join(args, " ")))
	case "invoke-expression", "iex":
		w.script(PowerShell, placeholders(strings.Join(args, " ")))
	case "find":
		if at := slices.IndexFunc(args, func(arg string) bool { return arg == "-exec" || arg == "-execdir" }); at >= 0 {
			w.start(args[at+1:])
		}
	case "mise":
		if _, operands, rest := allOptions(args, ""); len(operands) > 0 && (operands[0] == "exec" || operands[0] == "x") {
			w.start(rest)
		}
	default:
		if spec, ok := wrapperFor(name); ok {
			w.subshell(func() { w.wrapped(name, spec, args) })
			// These two run a builtin in the shell itself.
			if (name == "command" || name == "builtin") && len(args) > 0 {
				w.changeDir(args[0], args[1:])
			}
		}
	}
}

func (w *walker) wrapped(name string, spec wrapper, args []string) {
	if spec.verbs != "" {
		if len(args) == 0 || !slices.Contains(strings.Fields(spec.verbs), args[0]) {
			return
		}
		args = args[1:]
	}
	opts, rest := leadingOptions(args, spec.valued+" "+spec.chdir)
	if rest = withoutDashes(rest); len(rest) < spec.operands || name == "command" && opts.has("-v", "-V") {
		return
	}
	rest = withoutDashes(rest[spec.operands:])
	if dir, ok := opts.value(strings.Fields(spec.chdir)...); ok {
		w.enter(dir)
	}
	if split, ok := opts.value("-S", "--split-string"); ok && name == "env" {
		rest = append(strings.Fields(split), rest...)
	}
	for len(rest) > 0 {
		variable, value, ok := strings.Cut(rest[0], "=")
		if !ok {
			break
		}
		w.set(variable, value)
		rest = rest[1:]
	}
	switch {
	case len(rest) == 0:
	case name == "watch":
		w.child(Bash, strings.Join(rest, " "))
	case name == "flock" && rest[0] == "-c":
		w.child(Bash, strings.Join(rest[1:], " "))
	case name == "xargs":
		w.start(append(slices.Clone(rest), unknown))
	default:
		// A package runner may name a version: pnpm@9.
		program, _, _ := strings.Cut(rest[0], "@")
		if program == "" || strings.Contains(rest[0], "/") {
			program = rest[0]
		}
		w.start(append([]string{program}, rest[1:]...))
	}
}

func (w *walker) start(words []string) { w.nested(func() { w.run(words) }) }

func (w *walker) child(shell Shell, text string) {
	w.subshell(func() {
		w.input = ""
		w.script(shell, placeholders(text))
	})
}

// placeholders keeps unknown text unknown when it is parsed again.
func placeholders(text string) string { return strings.ReplaceAll(text, unknown, "$__unknown__") }

func withoutDashes(args []string) []string {
	if len(args) > 0 && (args[0] == "--" || args[0] == "-") {
		return args[1:]
	}
	return args
}

// git applies the options before the subcommand, and expands an alias.
func (w *walker) git(args []string) {
	opts, rest := leadingOptions(args, "-C -c --git-dir --work-tree --namespace --config-env")
	for _, opt := range opts {
		if opt.name == "-C" {
			w.enter(opt.value)
		}
	}
	gitDir, ok := opts.value("--git-dir")
	if !ok {
		gitDir, ok = w.vars["GIT_DIR"]
	}
	if ok && filepath.Base(gitDir) == ".git" && Known(gitDir) {
		w.enter(filepath.Dir(gitDir))
	} else if ok {
		w.lost = true
	}
	if len(rest) == 0 || opts.has("--help", "--version", "-h", "-v") {
		w.record("git", nil)
		return
	}
	alias := ""
	if w.gitAlias != nil && Known(rest[0]) && gitEffect(rest[0]) == unfamiliar && w.spend(MaxBytes) {
		alias = w.gitAlias(w.dir, rest[0])
	}
	if alias == "" {
		w.record("git", rest)
		return
	}
	text, isShell := strings.CutPrefix(alias, "!")
	if !isShell {
		text = "git " + text
	}
	for _, arg := range rest[1:] {
		text += ` "` + strings.NewReplacer(`\`, `\\`, `"`, `\"`, "$", `\$`, "`", "\\`").Replace(arg) + `"`
	}
	w.child(Bash, text)
}
