package cli

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"

	urfave "github.com/urfave/cli/v2"
)

// A manual is a command's help, as --json gives it.
type manual struct {
	Synopsis    string        `json:"synopsis"`
	Summary     string        `json:"summary"`
	Description string        `json:"description,omitempty"`
	Commands    []manualEntry `json:"commands,omitempty"`
	Flags       []manualEntry `json:"flags,omitempty"`
}

type manualEntry struct {
	Name    string `json:"name"`
	Summary string `json:"summary"`
	heading string
}

func showHelp(c *call, line commandLine) error {
	cmd := line.command()
	m := manual{Synopsis: synopsis(line.fullName(), cmd), Summary: cmd.Usage, Description: cmd.Description}
	heading := "Commands"
	for _, sub := range cmd.VisibleCommands() {
		heading = cmp.Or(sub.Category, heading)
		m.Commands = append(m.Commands, manualEntry{sub.Name, sub.Usage, heading})
	}
	for _, flag := range cmd.VisibleFlags() {
		spelling, usage := describeFlag(flag)
		m.Flags = append(m.Flags, manualEntry{spelling, usage, "Flags"})
	}
	if len(m.Commands) == 0 && findFlag(cmd, "json") == nil {
		m.Flags = append(m.Flags, manualEntry{"--json", "print one JSON document", "Flags"})
	}
	return answer(c, m, "", m.write)
}

func (m manual) write(out io.Writer) {
	fmt.Fprintf(out, "%s.\n\nUsage: %s\n", m.Summary, m.Synopsis)
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	heading := ""
	for _, entry := range slices.Concat(m.Commands, m.Flags) {
		if entry.heading != heading {
			heading = entry.heading
			fmt.Fprintf(table, "\n%s:\n", heading)
		}
		fmt.Fprintf(table, "  %s\t%s\n", entry.Name, entry.Summary)
	}
	table.Flush()
	if m.Description != "" {
		fmt.Fprintf(out, "\n%s\n", m.Description)
	}
}

func synopsis(name string, cmd *urfave.Command) string {
	if len(cmd.Subcommands) > 0 {
		return name + " COMMAND [--help]"
	}
	return strings.TrimSpace(name + " [flags] " + cmd.ArgsUsage)
}

// describeFlag takes the name of a flag's value from the first back-quoted word of its usage.
func describeFlag(flag urfave.Flag) (spelling, usage string) {
	spelling = "--" + flag.Names()[0]
	for _, alias := range flag.Names()[1:] {
		if len(alias) == 1 {
			spelling = "-" + alias + ", " + spelling
		}
	}
	documented := flag.(urfave.DocGenerationFlag)
	usage = documented.GetUsage()
	if !documented.TakesValue() {
		return spelling, usage
	}
	value := "VALUE"
	if parts := strings.SplitN(usage, "`", 3); len(parts) == 3 {
		value, usage = parts[1], strings.Join(parts, "")
	}
	if preset := strings.Trim(documented.GetDefaultText(), `"`); preset != "" && preset != "0" && preset != "0s" {
		usage += " (default: " + preset + ")"
	}
	return spelling + " " + value, usage
}
