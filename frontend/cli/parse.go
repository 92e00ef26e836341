package cli

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	urfave "github.com/urfave/cli/v2"

	"github.com/ciresk/ciresk/frontend/api"
	"github.com/ciresk/ciresk/manifest"
)

// A commandLine is the arguments sorted into a command, its flags and the
// rest. The library stops reading flags at the first positional argument, so
// it gets them in that order.
type commandLine struct {
	// path leads from the root to the command.
	path        []*urfave.Command
	flags       []string
	positionals []string

	json, help, version bool
}

func (l *commandLine) command() *urfave.Command { return l.path[len(l.path)-1] }

func (l *commandLine) names() []string {
	var names []string
	for _, cmd := range l.path[1:] {
		names = append(names, cmd.Name)
	}
	return names
}

func (l *commandLine) fullName() string {
	return strings.Join(append([]string{"ciresk"}, l.names()...), " ")
}

func (l *commandLine) args() []string {
	if l.command().SkipFlagParsing {
		return l.positionals
	}
	return slices.Concat(l.flags, []string{"--"}, l.positionals)
}

// parse reads on after a mistake, so that a later --json or --help still counts.
func parse(root *urfave.Command, args []string) (commandLine, error) {
	l := commandLine{path: []*urfave.Command{root}}
	var mistake error
	for len(args) > 0 {
		cmd, arg := l.command(), args[0]
		args = args[1:]
		var err error
		switch {
		case cmd.SkipFlagParsing:
			l.positionals, args = append([]string{arg}, args...), nil
		case arg == "--":
			l.positionals, args = append(l.positionals, args...), nil
		case len(arg) > 1 && arg[0] == '-':
			args, err = l.readFlag(arg, args)
		case len(cmd.Subcommands) > 0:
			err = l.descend(arg)
		case strings.HasPrefix(cmd.ArgsUsage, "-- "):
			// What follows is another program's command line, flags included.
			l.positionals, args = append([]string{arg}, args...), nil
		default:
			l.positionals = append(l.positionals, arg)
		}
		mistake = cmp.Or(mistake, err)
	}
	if mistake == nil && len(l.path) == 1 && !l.version {
		l.help = true
	}
	return l, cmp.Or(mistake, l.checkComplete())
}

func (l *commandLine) descend(name string) error {
	cmd := l.command()
	if sub := cmd.Command(name); sub != nil {
		l.path = append(l.path, sub)
		return nil
	}
	if name == "help" {
		l.help = true
		return nil
	}
	if ci := cmd.Command("ci"); ci != nil && ci.Command(name) != nil {
		return fmt.Errorf("unknown command %q; did you mean `ciresk ci %s`?", name, name)
	}
	return fmt.Errorf("unknown command %q; %s", name, manifest.Suggest(name, commandNames(cmd)))
}

// readFlag takes arg, and its value from rest if it needs one.
func (l *commandLine) readFlag(arg string, rest []string) ([]string, error) {
	spelled, value, hasValue := strings.Cut(arg, "=")
	name := strings.TrimPrefix(spelled[1:], "-")
	flag := findFlag(l.command(), name)
	if short := findFlag(l.command(), arg[1:2]); flag == nil && takesValue(short) && len(arg) > 2 && '0' <= arg[2] && arg[2] <= '9' {
		flag, value, hasValue = short, arg[2:], true // as in -C5
	}
	switch {
	case name == "json":
		on, err := strconv.ParseBool(cmp.Or(value, "true"))
		l.json = on
		if err != nil {
			return rest, errors.New("--json takes no value")
		} else if flag == nil {
			return rest, nil
		}
	case flag != nil:
	case name == "help" || name == "h":
		l.help = true
		return rest, nil
	case name == "version" && len(l.path) == 1:
		l.version = true
		return rest, nil
	default:
		return rest, fmt.Errorf("unknown flag %s; %s", spelled, manifest.Suggest("--"+name, flagNames(l.command())))
	}
	if takesValue(flag) && !hasValue {
		if len(rest) == 0 {
			return nil, fmt.Errorf("%s needs a value", spelled)
		}
		value, hasValue, rest = rest[0], true, rest[1:]
	}
	// One spelling for all, as the library refuses `-p a --package b`.
	canonical := "--" + flag.Names()[0]
	if hasValue {
		canonical += "=" + value
	}
	l.flags = append(l.flags, canonical)
	return rest, nil
}

// checkComplete reads the number of arguments from ArgsUsage: NAME is
// required, [NAME] is optional, and "..." allows any number.
func (l *commandLine) checkComplete() error {
	cmd := l.command()
	if cmd.Action == nil {
		return fmt.Errorf("choose a command: %s", strings.Join(commandNames(cmd), ", "))
	}
	if cmd.SkipFlagParsing {
		return nil
	}
	words := strings.Fields(strings.TrimPrefix(cmd.ArgsUsage, "-- "))
	if n := len(l.positionals); n < len(words) && words[n][0] != '[' {
		return fmt.Errorf("missing %s", strings.TrimSuffix(words[n], "..."))
	} else if n > len(words) && !strings.Contains(cmd.ArgsUsage, "...") {
		return fmt.Errorf("unexpected argument %q", l.positionals[len(words)])
	}
	for _, flag := range cmd.Flags {
		name := "--" + flag.Names()[0]
		given := slices.ContainsFunc(l.flags, func(f string) bool { return f == name || strings.HasPrefix(f, name+"=") })
		if required, ok := flag.(urfave.RequiredFlag); ok && required.IsRequired() && !given {
			return fmt.Errorf("missing %s", name)
		}
	}
	return nil
}

// usageHandler lets a command, or a group above it, decide what a mistake in its arguments leads to.
func (l *commandLine) usageHandler() urfave.OnUsageErrorFunc {
	for _, cmd := range slices.Backward(l.path) {
		if cmd.OnUsageError != nil {
			return cmd.OnUsageError
		}
	}
	return func(_ *urfave.Context, err error, _ bool) error {
		// These are the words of package flag, which the library passes on.
		plain := strings.NewReplacer(`" for flag -`, `" for --`, `" for -`, `" for --`, ": parse error", "")
		return api.Errorf(api.CodeUsage, "%s\nsee `%s --help`", plain.Replace(err.Error()), l.fullName())
	}
}

func (l *commandLine) refuse(mistake error) error { return l.usageHandler()(nil, mistake, true) }

func findFlag(cmd *urfave.Command, name string) urfave.Flag {
	for _, flag := range cmd.Flags {
		if slices.Contains(flag.Names(), name) {
			return flag
		}
	}
	return nil
}

func takesValue(flag urfave.Flag) bool {
	documented, ok := flag.(urfave.DocGenerationFlag)
	return ok && documented.TakesValue()
}

func flagNames(cmd *urfave.Command) []string {
	var names []string
	for _, flag := range cmd.VisibleFlags() {
		names = append(names, "--"+flag.Names()[0])
	}
	return append(names, "--json", "--help")
}

func commandNames(cmd *urfave.Command) []string {
	var names []string
	for _, sub := range cmd.VisibleCommands() {
		names = append(names, sub.Name)
	}
	return names
}
