package cli

import (
	"cmp"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"

	urfave "github.com/urfave/cli/v2"
)

func showHelp(c *call, line commandLine) error {
	var text strings.Builder
	writeHelp(&text, line.fullName(), line.command())
	data := struct {
		Help string `json:"help"`
	}{text.String()}
	return answer(c, data, "", func(w io.Writer) { fmt.Fprint(w, data.Help) })
}

func writeHelp(out io.Writer, name string, cmd *urfave.Command) {
	w := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	defer w.Flush()
	fmt.Fprintf(w, "%s.\n\nUsage: %s\n", cmd.Usage, synopsis(name, cmd))
	heading := ""
	for _, sub := range cmd.VisibleCommands() {
		if category := cmp.Or(sub.Category, heading, "Commands"); category != heading {
			heading = category
			fmt.Fprintf(w, "\n%s:\n", heading)
		}
		fmt.Fprintf(w, "  %s\t%s\n", sub.Name, sub.Usage)
	}
	if len(cmd.Subcommands) == 0 {
		fmt.Fprint(w, "\nFlags:\n")
		for _, flag := range cmd.VisibleFlags() {
			spelling, usage := describeFlag(flag)
			fmt.Fprintf(w, "  %s\t%s\n", spelling, usage)
		}
		if findFlag(cmd, "json") == nil {
			fmt.Fprint(w, "  --json\tprint one JSON document\n")
		}
	}
	if cmd.Description != "" {
		fmt.Fprintf(w, "\n%s\n", cmd.Description)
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
