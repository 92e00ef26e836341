package cli

import (
	"encoding/json"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"

	urfave "github.com/urfave/cli/v2"

	"github.com/ciresk/ciresk/frontend/api"
	"github.com/ciresk/ciresk/frontend/render"
	"github.com/ciresk/ciresk/manifest"
	"github.com/ciresk/ciresk/manifest/targets"
)

func validateCommand() *urfave.Command {
	return &urfave.Command{
		Name: "validate", Usage: "Check a manifest without running it", ArgsUsage: "[FILE]", Category: categorySetup,
		Description: `Without FILE it takes the nearest manifest, and also checks its inputs and
targets against the working tree.

Examples:
  ciresk ci validate
  ciresk ci validate --schema > .ciresk/ci.schema.json`,
		Flags:  []urfave.Flag{&urfave.BoolFlag{Name: "schema", Usage: "print the manifest's JSON Schema, for editors"}},
		Action: action(runValidate),
	}
}

type validation struct {
	File     string   `json:"file"`
	Valid    bool     `json:"valid"`
	Tasks    []string `json:"tasks"`
	Targets  []string `json:"targets"`
	Warnings []string `json:"warnings"`
}

func runValidate(c *call) error {
	if c.flags.Bool("schema") {
		schema, err := manifest.Schema()
		if err != nil {
			return err
		}
		return answer(c, json.RawMessage(schema), "", func(w io.Writer) { fmt.Fprintf(w, "%s", schema) })
	}
	v, next := validation{Valid: true, Targets: []string{}, Warnings: []string{}}, ""
	if file := c.arg(0); file != "" {
		m, err := manifest.Load(hostFiles{}, file)
		if err != nil {
			return api.Errorf(api.CodeInvalidManifest, "%v", err)
		}
		v.describe(m)
	} else {
		project, err := c.project()
		if err != nil {
			return err
		}
		tree, err := project.Tree.View(c.ctx)
		if err != nil {
			return err
		}
		v.describe(project.Manifest)
		v.compare(project.Manifest, tree, project.Dir)
		if next = "ciresk ci check"; !slices.Contains(v.Tasks, "check") {
			next = "ciresk ci run " + v.Tasks[0] + " --wait"
		}
	}
	return answer(c, v, next, v.print)
}

// hostFiles opens paths as the user typed them, which [os.DirFS] would refuse.
type hostFiles struct{}

func (hostFiles) Open(name string) (fs.File, error)     { return os.Open(name) }
func (hostFiles) Stat(name string) (fs.FileInfo, error) { return os.Stat(name) }

func (v *validation) describe(m *manifest.Manifest) {
	v.File, v.Tasks = m.File, m.TaskNames()
	for _, warning := range m.Warnings {
		v.Warnings = append(v.Warnings, warning.Error())
	}
}

func (v *validation) compare(m *manifest.Manifest, tree fs.FS, dir string) {
	// Tasks often share their inputs, and a glob that matches nothing walks much of the tree.
	unmatched := map[string][]string{}
	warnUnmatched := func(owner string, globs *manifest.Matcher) {
		if _, known := unmatched[globs.Key()]; !known {
			unmatched[globs.Key()] = globs.Unmatched(tree)
		}
		for _, glob := range unmatched[globs.Key()] {
			v.Warnings = append(v.Warnings, fmt.Sprintf("%s: %q matches no file, or only ignored ones; globs start at %s/",
				owner, glob, path.Clean(dir)))
		}
	}
	for _, t := range m.Tasks {
		warnUnmatched("task "+t.Name, t.InputMatcher(dir))
	}
	for _, t := range m.Targets.Declared {
		warnUnmatched("target "+t.Name, manifest.NewMatcher(dir, t.Paths))
	}
	names, err := targets.List(tree, dir, m, nil)
	if err != nil {
		v.Warnings = append(v.Warnings, fmt.Sprintf("every run is a full run, because %v", err))
	}
	v.Targets = append(v.Targets, names...)
}

func (v validation) print(w io.Writer) {
	const mostNames, mostWarnings = 20, 50
	names := func(noun string, all []string) {
		shown := strings.Join(all[:min(len(all), mostNames)], ", ")
		if len(all) > mostNames {
			shown += ", … (--json lists all)"
		}
		fmt.Fprintf(w, "%s: %s\n", render.Count(len(all), noun), render.Line(shown))
	}
	fmt.Fprintln(w, render.Line(v.File), "is valid")
	names("task", v.Tasks)
	if len(v.Targets) > 0 {
		names("target", v.Targets)
	}
	for _, warning := range v.Warnings[:min(len(v.Warnings), mostWarnings)] {
		fmt.Fprintln(w, "warning:", render.Line(warning))
	}
	if more := len(v.Warnings) - mostWarnings; more > 0 {
		fmt.Fprintf(w, "and %d more warnings (--json lists all)\n", more)
	}
}
