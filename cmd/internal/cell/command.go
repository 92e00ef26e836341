// Package cell wires the store, the scheduler, the built-in worker and the job
// service into one process, and serves them.
//
// Invariant: parts close in the reverse of the order that they opened, so none
// is used after its end, and nothing is served before all are ready.
package cell

import (
	"cmp"
	"log/slog"
	"path/filepath"

	"github.com/urfave/cli/v2"

	"github.com/ciresk/ciresk/frontend/localcell"
)

// Command returns `ciresk cell serve`.
func Command() *cli.Command {
	return &cli.Command{
		Name:  "serve",
		Usage: "Run a cell in the foreground",
		Description: "Examples:\n" +
			"  ciresk cell serve\n" +
			"  ciresk cell serve --data /var/lib/ciresk --config /etc/ciresk/cell.yaml",
		Flags: []cli.Flag{
			&cli.StringFlag{Name: "data", Usage: "keep the cell's data in `DIR`", DefaultText: "that of the local cell"},
			&cli.StringFlag{Name: "config", Usage: "read the settings from `FILE`", DefaultText: configName + " in the data directory, if it is there"},
			&cli.StringFlag{Name: "http", Usage: "serve the API and the pages on `HOST:PORT`", DefaultText: "loopback"},
			&cli.StringFlag{Name: "grpc", Usage: "serve REAPI and workers on `HOST:PORT`", DefaultText: "loopback"},
		},
		Action: func(c *cli.Context) (err error) {
			data := c.String("data")
			if data == "" {
				data, err = localcell.Dir()
			} else {
				data, err = filepath.Abs(data)
			}
			if err != nil {
				return err
			}
			settings, err := loadConfig(c.String("config"), data)
			if err != nil {
				return err
			}
			settings.HTTP, settings.GRPC = cmp.Or(c.String("http"), settings.HTTP), cmp.Or(c.String("grpc"), settings.GRPC)
			log := slog.New(slog.NewJSONHandler(c.App.ErrWriter, &slog.HandlerOptions{Level: settings.LogLevel}))
			return (&cell{config: settings, data: data, version: c.App.Version, log: log}).serve(c.Context)
		},
	}
}
