package cli

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	urfave "github.com/urfave/cli/v2"

	"github.com/ciresk/ciresk/frontend/api"
	"github.com/ciresk/ciresk/frontend/home"
	"github.com/ciresk/ciresk/frontend/render"
	"github.com/ciresk/ciresk/frontend/worktree"
	"github.com/ciresk/ciresk/manifest"
	"github.com/ciresk/ciresk/manifest/starter"
)

func initCommand() *urfave.Command {
	return &urfave.Command{
		Name: "init", Usage: "Write a working manifest for this repository", Category: categorySetup,
		Description: `It knows Go, cargo, Node, Python, make and CMake projects, and writes
` + manifest.Path + ` at the top of the project that this folder is in.

Examples:
  ciresk ci init && ciresk ci check
  ciresk ci init --dry-run`,
		Flags: []urfave.Flag{
			&urfave.BoolFlag{Name: "force", Usage: "replace a manifest that is already there"},
			&urfave.BoolFlag{Name: "dry-run", Usage: "print the manifest, and write nothing"},
		},
		Action: action(runInit),
	}
}

type initResult struct {
	File     string   `json:"file"`
	Written  bool     `json:"written"`
	Found    []string `json:"found"`
	Tasks    []string `json:"tasks"`
	Notes    []string `json:"notes"`
	Manifest string   `json:"manifest"`
}

func runInit(c *call) error {
	dir, files, err := c.nearestProject()
	if err != nil {
		return err
	}
	made, err := starter.For(files)
	if err != nil {
		return api.Errorf(api.CodeUsage, "%v; mend that file, then run `ciresk ci init` again", err)
	}
	file := filepath.Join(dir, manifest.Path)
	m, err := manifest.Parse(file, []byte(made.Text))
	if err != nil {
		return api.Errorf(api.CodeUsage, "this project does not fit a starter manifest (%v); write %s by hand", err, manifest.Path)
	}
	result := initResult{
		File: file, Written: !c.flags.Bool("dry-run"), Tasks: m.TaskNames(), Manifest: made.Text,
		Found: append([]string{}, made.Found...), Notes: append([]string{}, made.Notes...),
	}
	if !result.Written {
		return answer(c, result, "", func(w io.Writer) { fmt.Fprint(w, made.Text) })
	}
	if err := writeManifest(file, made.Text, c.flags.Bool("force")); err != nil {
		return err
	}
	found, next := "for "+strings.Join(made.Found, ", "), "ciresk ci check"
	if len(made.Found) == 0 {
		found, next = "for you to fill in", "ciresk ci validate"
	}
	return answer(c, result, next, func(w io.Writer) {
		fmt.Fprintln(w, render.Line("wrote "+file+" "+found))
		fmt.Fprintln(w, "tasks:", strings.Join(result.Tasks, ", "))
		for _, note := range made.Notes {
			fmt.Fprintln(w, "note:", render.Line(note))
		}
	})
}

// nearestProject returns the folder that gets the manifest, with the files there that a task would see.
func (c *call) nearestProject() (dir string, files fs.FS, err error) {
	if dir, err = os.Getwd(); err == nil {
		dir, err = filepath.EvalSymlinks(dir)
	}
	if err != nil {
		return "", nil, api.Errorf(api.CodeUsage, "find the current folder: %v", err)
	}
	state, _ := home.Dir() // Without a home the scan only keeps no index.
	tree, err := worktree.Open(dir, state)
	if err != nil {
		return "", nil, err
	}
	view, err := tree.View(c.ctx)
	if err != nil {
		return "", nil, err
	}
	at := starter.Root(view, tree.Path(dir))
	files, err = fs.Sub(view, at)
	return filepath.Join(tree.Root, filepath.FromSlash(at)), files, err
}

func writeManifest(file, text string, force bool) error {
	if force {
		// Removing it first replaces a link, and not what the link points at.
		if err := os.Remove(file); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return api.Errorf(api.CodeUsage, "replace the manifest: %v", err)
		}
	} else if _, err := os.Lstat(file); err == nil {
		return api.Errorf(api.CodeUsage, "%s is already there; use it with `ciresk ci check`, or replace it with `ciresk ci init --force`", file)
	}
	err := os.MkdirAll(filepath.Dir(file), 0o777)
	if err == nil {
		err = os.WriteFile(file, []byte(text), 0o666)
	}
	if err != nil {
		return api.Errorf(api.CodeUsage, "write the manifest: %v", err)
	}
	return nil
}
