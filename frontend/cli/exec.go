package cli

import (
	urfave "github.com/urfave/cli/v2"

	"github.com/ciresk/ciresk/frontend/api"
)

func execCommand() *urfave.Command {
	return &urfave.Command{
		Name: "exec", Usage: "Run any command on the synced tree, uncached", ArgsUsage: "-- CMD...",
		Description: `The command runs in the warm workspace, without a shell or standard input.
Standard output carries its output alone. Your files change only with ` + "`ciresk ci apply`" + `.

Examples:
  ciresk ci exec -- go test -run TestLogin ./auth
  ciresk ci exec -- gofmt -w . && ciresk ci apply last`,
		Flags:  submitFlags(),
		Action: action(runExec),
	}
}

func runExec(c *call) error {
	project, cell, o, err := prepare(c, api.KindExec, c.flags.Args().Slice())
	if err != nil {
		return err
	}
	p := c.newProgress("")
	o.OnUpload, o.OnChange = p.upload, p.change
	queued, err := project.Run(c.ctx, cell, o)
	p.close()
	if err != nil {
		return err
	}
	reply, err := streamLogs(c, cell, api.LogRequest{JobID: queued.Data.ID}, false)
	if err != nil {
		return err
	}
	// What the sync cost is known to the submission alone.
	reply.Data.Tree, reply.Data.Deduplicated = queued.Data.Tree, queued.Data.Deduplicated
	return closeStream(c, reply)
}
