// Ciresk is the whole of Ciresk CI: the command line, the cell and the worker.
package main

import (
	"context"
	"os"
	"os/signal"
	"runtime/debug"
	"syscall"

	urfave "github.com/urfave/cli/v2"

	"github.com/ciresk/ciresk/cmd/internal/cell"
	"github.com/ciresk/ciresk/cmd/internal/workercmd"
	"github.com/ciresk/ciresk/frontend/cli"
	"github.com/ciresk/ciresk/worker/sandbox"
)

// version is set by the linker in a release.
var version string

func main() {
	sandbox.Main()
	paceCollector()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // A second signal ends the program at once.
	os.Exit(program().Run(ctx, os.Args[1:]))
}

func program() cli.Program {
	return cli.Program{
		Version:      release(),
		Stdin:        os.Stdin,
		Stdout:       os.Stdout,
		Stderr:       os.Stderr,
		Getenv:       os.Getenv,
		ProbeSandbox: sandbox.Probe,
		ProbeCaps:    sandbox.ProbeCaps,
		Commands:     []*urfave.Command{workercmd.Command()},
		CellCommands: []*urfave.Command{cell.Command()},
	}
}

func release() string {
	if version != "" {
		return version
	}
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		return info.Main.Version
	}
	return "(devel)"
}
