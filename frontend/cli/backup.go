package cli

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	urfave "github.com/urfave/cli/v2"

	"github.com/ciresk/ciresk/frontend/api"
	"github.com/ciresk/ciresk/frontend/backup"
	"github.com/ciresk/ciresk/frontend/client"
	"github.com/ciresk/ciresk/frontend/localcell"
	"github.com/ciresk/ciresk/frontend/route"
	"github.com/ciresk/ciresk/manifest"
)

func cellBackupCommand() *urfave.Command {
	return &urfave.Command{
		Name: "backup", Usage: "Save a running cell's jobs, keys and store to a file", ArgsUsage: "FILE",
		Description: `The file holds the admin token and the key to the secrets, so only its owner may read it.

Examples:
  ciresk cell backup cell.tar.zst`,
		Action: action(runCellBackup),
	}
}

func cellRestoreCommand() *urfave.Command {
	return &urfave.Command{
		Name: "restore", Usage: "Unpack a backup as a new data directory", ArgsUsage: "FILE",
		Flags: []urfave.Flag{&urfave.StringFlag{Name: "data", Usage: "restore into `DIR`, which must be absent or empty", DefaultText: "that of the local cell"}},
		Description: `Examples:
  ciresk cell restore cell.tar.zst --data /var/lib/ciresk`,
		Action: action(runCellRestore),
	}
}

type backupFile struct {
	File  string `json:"file"`
	Bytes int64  `json:"bytes"`
}

func runCellBackup(c *call) error {
	cell, err := c.cell()
	if err != nil {
		return err
	}
	saved := backupFile{File: c.arg(0)}
	// An earlier backup under this name stays until the new one is whole.
	partial, err := os.CreateTemp(filepath.Dir(saved.File), ".ciresk-backup-")
	if err != nil {
		return api.Errorf(api.CodeUsage, "cannot write beside %s: %v; name a file in a folder that you can write to", saved.File, errors.Unwrap(err))
	}
	defer os.Remove(partial.Name())
	defer partial.Close()
	archive, err := client.Download(c.ctx, cell, route.Backup, api.None{})
	if err != nil {
		return err
	}
	defer archive.Close()
	if saved.Bytes, err = io.Copy(partial, archive); err == nil {
		err = errors.Join(partial.Sync(), partial.Close())
	}
	if err == nil {
		err = os.Rename(partial.Name(), saved.File)
	}
	if err != nil {
		return fmt.Errorf("save the backup: %w", err)
	}
	return answer(c, saved, "", func(w io.Writer) { fmt.Fprintf(w, "saved %d bytes to %s\n", saved.Bytes, saved.File) })
}

type restored struct {
	Dir   string `json:"dir"`
	Files int    `json:"files"`
}

func runCellRestore(c *call) (err error) {
	r := restored{Dir: c.flags.String("data")}
	next := "ciresk cell serve --data " + manifest.ShellQuote(r.Dir)
	if r.Dir == "" {
		if r.Dir, err = localcell.Dir(); err != nil {
			return err
		}
		next = "ciresk cell start"
	}
	archive, err := os.Open(c.arg(0))
	if err != nil {
		return api.Errorf(api.CodeUsage, "%v; name a file that `ciresk cell backup` wrote", err)
	}
	defer archive.Close()
	if r.Files, err = backup.Restore(archive, r.Dir); err != nil {
		return err
	}
	return answer(c, r, next, func(w io.Writer) { fmt.Fprintf(w, "restored %d files to %s\n", r.Files, r.Dir) })
}
