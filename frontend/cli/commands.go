package cli

import urfave "github.com/urfave/cli/v2"

// The headings of `ciresk ci --help`. A command without one stays under the last.
const (
	categoryRun   = "Run"
	categoryJobs  = "Jobs"
	categorySetup = "Set up"
)

// root lists every command, in the order that help shows them.
func (p Program) root() *urfave.Command {
	ci := &urfave.Command{
		Name:  "ci",
		Usage: "Run tasks on the working tree, and read the results",
		Subcommands: []*urfave.Command{
			taskCommand("check"),
			taskCommand("test"),
			taskCommand("build"),
			taskCommand("lint"),
			runCommand(),
			execCommand(),
			applyCommand(),
			watchCommand(),
			jobsCommand(),
			waitCommand(),
			cancelCommand(),
			summaryCommand(),
			testsCommand(),
			logsCommand(),
			warningsCommand(),
			artifactsCommand(),
			explainMissCommand(),
			openCommand(),
			dropCommand(),
			budgetCommand(),
			initCommand(),
			validateCommand(),
			doctorCommand(),
			setupCommand(),
			claudeSettingsCommand(),
			p.hookCommand(),
			mcpCommand(),
		},
	}
	cell := &urfave.Command{
		Name:  "cell",
		Usage: "Run a cell, or manage the local one",
		Subcommands: append(p.CellCommands,
			cellStartCommand(),
			cellStopCommand(),
			cellStatusCommand(),
			cellVerifyCommand(),
			cellGCCommand(),
			cellDropCommand(),
			cellBackupCommand(),
			cellRestoreCommand(),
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
			loginCommand(),
			logoutCommand(),
			keyCommand(),
			secretCommand(),
			credentialHelperCommand(),
			completionCommand(),
			completeCommand(),
			versionCommand(),
		),
	}
}
