package cli

import (
	"fmt"
	"io"

	urfave "github.com/urfave/cli/v2"

	"github.com/ciresk/ciresk/frontend/api"
	"github.com/ciresk/ciresk/frontend/client"
	"github.com/ciresk/ciresk/frontend/render"
	"github.com/ciresk/ciresk/frontend/route"
)

func cellVerifyCommand() *urfave.Command {
	return &urfave.Command{
		Name: "verify", Usage: "Check every blob and result in the store, and drop the damaged ones",
		Description: "The cell goes on working meanwhile. What is dropped is uploaded or built again when it is next needed.",
		Action: action(func(c *call) error {
			return tendStore(c, route.Verify, func(r api.StoreReport) string {
				if r.Damaged == 0 {
					return "found no damage"
				}
				return "dropped " + render.Count(int(r.Damaged), "damaged record")
			})
		}),
	}
}

func cellGCCommand() *urfave.Command {
	return &urfave.Command{
		Name: "gc", Usage: "Give back the disk space that the store no longer needs",
		Description: "The cell does this by itself as it nears its limit. To shrink the store, lower storage.max_size.",
		Action: action(func(c *call) error {
			return tendStore(c, route.GC, func(r api.StoreReport) string { return "freed " + render.Bytes(r.FreedBytes) })
		}),
	}
}

func tendStore(c *call, r route.Route[api.None, api.StoreReport], outcome func(api.StoreReport) string) error {
	cell, err := c.cell()
	if err != nil {
		return err
	}
	reply, err := client.Call(c.ctx, cell, r, api.None{})
	if err != nil {
		return err
	}
	return respond(c, reply, func(w io.Writer) {
		s := reply.Data
		fmt.Fprintf(w, "%s; the store holds %s and %s in %s of %s\n", outcome(s),
			render.Count(int(s.Blobs), "blob"), render.Count(int(s.Results), "result"), render.Bytes(s.Bytes), render.Bytes(s.MaxBytes))
	})
}

func cellDropCommand() *urfave.Command {
	return &urfave.Command{
		Name: "drop", Usage: "Forget the result that Bazel and other REAPI clients get for an action", ArgsUsage: "HASH/SIZE",
		Description: `Bazel's --execution_log_json_file gives each action's digest. For a task's result, use ciresk ci drop.

Examples:
  ciresk cell drop 9f86d081884c7d659a2feaa0c55ad015a3bf4f1b2b0b822cd15d6c15b0f00a08/142`,
		Action: action(runCellDrop),
	}
}

func runCellDrop(c *call) error {
	cell, err := c.cell()
	if err != nil {
		return err
	}
	reply, err := client.Call(c.ctx, cell, route.DropResult, api.DropResultRequest{Action: c.arg(0)})
	if err != nil {
		return err
	}
	return respond(c, reply, func(w io.Writer) {
		if reply.Data.Found {
			fmt.Fprintln(w, "dropped the result of action", render.Line(reply.Data.Action))
		} else {
			fmt.Fprintln(w, "no result is cached for action", render.Line(reply.Data.Action))
		}
	})
}
