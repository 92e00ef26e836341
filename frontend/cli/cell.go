package cli

import (
	"errors"
	"fmt"
	"io"

	urfave "github.com/urfave/cli/v2"

	"github.com/ciresk/ciresk/frontend/connect"
	"github.com/ciresk/ciresk/frontend/localcell"
)

func cellStartCommand() *urfave.Command {
	return &urfave.Command{
		Name: "start", Usage: "Start the local cell in the background, unless it is running",
		Description: `Commands start the local cell by themselves. Use this to learn its addresses.

Examples:
  ciresk cell start --json`,
		Action: action(runCellStart),
	}
}

func cellStopCommand() *urfave.Command {
	return &urfave.Command{Name: "stop", Usage: "Stop the local cell", Action: action(runCellStop)}
}

func cellStatusCommand() *urfave.Command {
	return &urfave.Command{Name: "status", Usage: "Show whether the local cell is running, and where", Action: action(runCellStatus)}
}

type cellStatus struct {
	Running bool   `json:"running"`
	URL     string `json:"url,omitempty"`
	GRPC    string `json:"grpc,omitempty"`
	PID     int    `json:"pid,omitempty"`
	Dir     string `json:"dir"`
}

func runCellStart(c *call) error {
	if _, err := connect.Local(c.ctx, connect.Options{RunsTasks: true, Notef: c.notef}); err != nil {
		return err
	}
	return runCellStatus(c)
}

func runCellStatus(c *call) error {
	dir, err := localcell.Dir()
	if err != nil {
		return err
	}
	s, err := localcell.Status(dir)
	if errors.Is(err, localcell.ErrNotRunning) {
		return answer(c, cellStatus{Dir: dir}, "ciresk cell start", func(w io.Writer) { fmt.Fprintln(w, err) })
	} else if err != nil {
		return err
	}
	return answer(c, cellStatus{Running: true, URL: s.URL, GRPC: s.GRPC, PID: s.PID, Dir: dir}, "", func(w io.Writer) {
		fmt.Fprintf(w, "the local cell is running\n  url   %s\n  grpc  %s\n  pid   %d\n  data  %s\n", s.URL, s.GRPC, s.PID, dir)
	})
}

func runCellStop(c *call) error {
	dir, err := localcell.Dir()
	if err != nil {
		return err
	}
	s, err := localcell.Stop(c.ctx, dir)
	data := struct {
		Stopped bool `json:"stopped"`
		PID     int  `json:"pid,omitempty"`
	}{err == nil, s.PID}
	if errors.Is(err, localcell.ErrNotRunning) {
		return answer(c, data, "", func(w io.Writer) { fmt.Fprintln(w, err) })
	} else if err != nil {
		return err
	}
	return answer(c, data, "", func(w io.Writer) { fmt.Fprintf(w, "stopped the local cell (pid %d)\n", s.PID) })
}
