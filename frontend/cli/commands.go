package cli

import urfave "github.com/urfave/cli/v2"

// root lists every command, in the order that help shows them.
func (p Program) root() *urfave.Command {
	ci := &urfave.Command{
		Name:        "ci",
		Usage:       "Run tasks on the working tree, and read the results",
		Subcommands: []*urfave.Command{
			// Tasks
			// Results
			// Set-up
		},
	}
	cell := &urfave.Command{
		Name:  "cell",
		Usage: "Run a cell, or manage the local one",
		Subcommands: append(p.CellCommands,
			cellStartCommand(),
			cellStopCommand(),
			cellStatusCommand(),
		),
	}
	commands := append([]*urfave.Command{ci, cell}, p.Commands...)
	return &urfave.Command{
		Name:  "ciresk",
		Usage: "Ciresk CI tells you whether your working tree passes",
		Description: `Examples:
  ciresk ci init     write a manifest for this repository
  ciresk ci check    run its checks on the files as they are now`,
		Subcommands: append(commands,
			credentialHelperCommand(),
			completionCommand(),
			completeCommand(),
			versionCommand(),
		),
	}
}
