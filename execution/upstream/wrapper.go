package upstream

import (
	"crypto/rand"
	_ "embed"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	repb "github.com/bazelbuild/remote-apis/build/bazel/remote/execution/v2"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ciresk/ciresk/cas"
	"github.com/ciresk/ciresk/cas/merkle"
	"github.com/ciresk/ciresk/execution"
	"github.com/ciresk/ciresk/execution/lease"
)

//go:embed wrapper.sh
var wrapper string

// The folders that wrapper.sh works in.
const (
	inputDir  = "in"
	workDir   = "work"
	reportDir = "out"
)

const (
	// wrapperSlack is the time that the cluster allows beyond the command's, for copying and hashing the tree.
	wrapperSlack = 10 * time.Minute
	// maxGlobs bounds what braces expand to.
	maxGlobs = 1000
)

// A task is one run of one admitted action.
type task struct {
	execution.Request
	command  *repb.Command
	root     cas.Digest
	platform *repb.Platform
	timeout  time.Duration
	load     load
}

func (t *task) outputs() []string {
	if paths := t.command.GetOutputPaths(); len(paths) > 0 {
		return paths
	}
	return slices.Concat(t.command.GetOutputFiles(), t.command.GetOutputDirectories()) //nolint:staticcheck // Older clients send only these.
}

// fromRoot turns a path from the working directory into one from the input root.
func (t *task) fromRoot(p string) string { return path.Join(t.command.GetWorkingDirectory(), p) }

// wrap returns the action that the cluster runs, and the blobs that it needs beside the task's tree.
func (c *Cluster) wrap(t *task) (cas.Digest, []cas.Blob, error) {
	script, err := t.script()
	if err != nil {
		return cas.Digest{}, nil, err
	}
	// A file, since the length of one argument is limited.
	scriptBlob := cas.NewBlob([]byte(script))
	root := merkle.Encode([]merkle.Entry{
		{Name: inputDir, Kind: merkle.Dir, Digest: t.root},
		{Name: "wrapper.sh", Kind: merkle.File, Digest: scriptBlob.Digest},
	})
	platform := c.platformFor(t.platform, t.Conditions)
	command := &repb.Command{
		Arguments:   append([]string{"/usr/bin/env", "bash", "wrapper.sh"}, t.command.GetArguments()...),
		OutputPaths: []string{reportDir},
		Platform:    platform, // Clusters before REAPI 2.2 read it only here.
	}
	for _, name := range slices.Sorted(maps.Keys(c.opts.Env)) {
		command.EnvironmentVariables = append(command.EnvironmentVariables, &repb.Command_EnvironmentVariable{Name: name, Value: c.opts.Env[name]})
	}
	for _, p := range t.outputs() {
		command.OutputPaths = append(command.OutputPaths, path.Join(workDir, t.fromRoot(p)))
	}
	slices.Sort(command.OutputPaths)
	command.OutputPaths = slices.Compact(command.OutputPaths)
	commandBlob, err := cas.Marshal(command)
	if err != nil {
		return cas.Digest{}, nil, err
	}
	action, err := cas.Marshal(&repb.Action{
		CommandDigest: commandBlob.Digest.Proto(), InputRootDigest: root.Digest.Proto(), Platform: platform,
		Timeout: durationpb.New(t.timeout + wrapperSlack), DoNotCache: true,
		// Nobody can have planted a result for this action, or join it.
		Salt: []byte(rand.Text()),
	})
	return action.Digest, []cas.Blob{scriptBlob, root, commandBlob, action}, err
}

func (t *task) script() (string, error) {
	var variables, prune, collect []string
	for _, v := range t.command.GetEnvironmentVariables() {
		variables = append(variables, v.GetName()+"="+v.GetValue())
	}
	skipped := lease.Values(t.platform, lease.PropKeep)
	for _, p := range t.outputs() {
		skipped = append(skipped, t.fromRoot(p))
	}
	literal := strings.NewReplacer(`\`, `\\`, `*`, `\*`, `?`, `\?`, `[`, `\[`)
	for _, p := range skipped {
		prune = append(prune, "-path", "./"+literal.Replace(p), "-prune", "-o")
	}
	for globs := lease.Values(t.platform, lease.PropCollect); len(globs) > 0; globs = globs[1:] {
		if choices := expandBraces(globs[0]); choices != nil {
			globs = append(globs, choices...)
		} else {
			collect = append(collect, "./"+globs[0])
		}
		if len(globs)+len(collect) > maxGlobs {
			return "", refusal("its report globs stand for more than %d patterns; use fewer braces", maxGlobs)
		}
	}
	return fmt.Sprintf("dir=%s\nseconds=%.3f\ncapture=%s\nvariables=(%s)\nprune=(%s)\ncollect=(%s)\n%s",
		quote(t.command.GetWorkingDirectory()), max(t.timeout, time.Millisecond).Seconds(), t.Conditions.GetCapture(),
		quote(variables...), quote(prune...), quote(collect...), wrapper), nil
}

func quote(words ...string) string {
	quoted := make([]string, len(words))
	for i, w := range words {
		quoted[i] = "'" + strings.ReplaceAll(w, "'", `'\''`) + "'"
	}
	return strings.Join(quoted, " ")
}

// expandBraces returns a glob for each choice in the innermost braces, or nil
// if there are none. The shell does not expand braces that come from a variable.
func expandBraces(glob string) []string {
	var cuts []int
	for i := 0; i < len(glob); i++ {
		switch c := glob[i]; {
		case c == '\\':
			i++
		case c == '{':
			cuts = []int{i}
		case c == ',' && cuts != nil:
			cuts = append(cuts, i)
		case c == '}' && cuts != nil:
			cuts = append(cuts, i)
			var choices []string
			for j := range len(cuts) - 1 {
				choices = append(choices, glob[:cuts[0]]+glob[cuts[j]+1:cuts[j+1]]+glob[i+1:])
			}
			return choices
		}
	}
	return nil
}
