package cli

import (
	"fmt"
	"io"
	"runtime"

	urfave "github.com/urfave/cli/v2"
)

func versionCommand() *urfave.Command {
	return &urfave.Command{Name: "version", Usage: "Print the release", Action: action(runVersion)}
}

func runVersion(c *call) error {
	data := struct {
		Version  string `json:"version"`
		Platform string `json:"platform"`
	}{c.Version, runtime.GOOS + "/" + runtime.GOARCH}
	return answer(c, data, "", func(w io.Writer) { fmt.Fprintf(w, "ciresk %s %s\n", data.Version, data.Platform) })
}
