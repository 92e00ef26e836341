package worker

import (
	"fmt"
	"math"
	"path"
	"slices"
	"strconv"
	"strings"

	repb "github.com/bazelbuild/remote-apis/build/bazel/remote/execution/v2"
	"github.com/bmatcuk/doublestar/v4"

	"github.com/ciresk/ciresk/cas"
	"github.com/ciresk/ciresk/cas/merkle"
	"github.com/ciresk/ciresk/execution/lease"
	"github.com/ciresk/ciresk/worker/egress"
	"github.com/ciresk/ciresk/worker/sandbox"
)

// minMemoryBytes leaves room for a shell and, under cgroup v2, for the sandbox's init.
const minMemoryBytes = 16 << 20

// A plan is a lease that has been checked. Its paths start at the input root, which is "".
type plan struct {
	platform  *repb.Platform
	inputs    cas.Digest
	dir       string
	outputs   []output
	keep      []string
	collect   []string
	hostTools bool
	limits    sandbox.Limits
	network   egress.Policy
}

// An output is a path that the command is expected to make.
type output struct {
	name string // as the command lists it
	path string
	kind merkle.Kind // or zero for any
}

func invalid(format string, args ...any) error {
	return fmt.Errorf("%w action: %s", cas.ErrInvalid, fmt.Sprintf(format, args...))
}

func (w *Worker) readPlan(l *lease.Lease) (p plan, err error) {
	command := l.GetCommand()
	p.platform = lease.PlatformOf(l.GetAction(), command)
	p.hostTools = slices.Contains(lease.Values(p.platform, lease.PropHostTools), "true")
	if p.inputs, err = cas.FromProto(l.GetAction().GetInputRootDigest()); err != nil {
		return p, fmt.Errorf("input root: %w", err)
	}
	if len(command.GetArguments()) == 0 || command.GetArguments()[0] == "" {
		return p, invalid("the command names no program")
	}
	for _, v := range command.GetEnvironmentVariables() {
		if v.GetName() == "" || strings.ContainsAny(v.GetName(), "=\x00") {
			return p, invalid("%q cannot name an environment variable", v.GetName())
		}
	}
	if err := p.readPaths(command); err != nil {
		return p, err
	}
	if p.limits, err = w.readLimits(p.platform); err != nil {
		return p, err
	}
	network := l.GetConditions().GetEgress()
	p.network = egress.Policy{Public: network.GetPublic(), Hosts: network.GetHosts()}
	if p.network.AllowPrivate, err = egress.ParseRanges(network.GetAllowPrivate()); err != nil {
		return p, invalid("%v", err)
	}
	return p, nil
}

func (p *plan) readPaths(command *repb.Command) (err error) {
	if p.dir, err = inTree("working directory", "", command.GetWorkingDirectory()); err != nil {
		return err
	}
	add := func(names []string, kind merkle.Kind) {
		for _, name := range names {
			p.outputs = append(p.outputs, output{name: name, kind: kind})
		}
	}
	if add(command.GetOutputPaths(), 0); len(p.outputs) == 0 {
		add(command.GetOutputFiles(), merkle.File)      //nolint:staticcheck // Clients before REAPI 2.1 send only these.
		add(command.GetOutputDirectories(), merkle.Dir) //nolint:staticcheck // As above.
	}
	slices.SortFunc(p.outputs, func(a, b output) int { return strings.Compare(a.name, b.name) })
	p.outputs = slices.Compact(p.outputs)
	for i, o := range p.outputs {
		if p.outputs[i].path, err = inTree("output", p.dir, o.name); err != nil {
			return err
		}
	}
	for _, name := range lease.Values(p.platform, lease.PropKeep) {
		kept, err := inTree("kept folder", "", name)
		if err != nil {
			return err
		} else if kept == "" {
			return invalid("the input root itself cannot be kept; name a folder below it")
		}
		p.keep = append(p.keep, kept)
	}
	p.collect = lease.Values(p.platform, lease.PropCollect)
	for _, glob := range p.collect {
		if !doublestar.ValidatePattern(glob) {
			return invalid("%q is not a glob; check its brackets and braces", glob)
		}
	}
	return nil
}

// inTree joins name to dir, and refuses a result outside the input root.
func inTree(what, dir, name string) (string, error) {
	joined := path.Join(".", dir, name)
	if path.IsAbs(name) || joined == ".." || strings.HasPrefix(joined, "../") || strings.ContainsRune(name, 0) {
		return "", invalid("%s %q is not inside the input root; give a relative path", what, name)
	}
	if joined == "." {
		return "", nil
	}
	return joined, nil
}

func (w *Worker) readLimits(p *repb.Platform) (sandbox.Limits, error) {
	limits := sandbox.Limits{MemoryBytes: w.config.MaxMemoryBytes, Processes: w.config.MaxProcesses}
	for _, value := range lease.Values(p, lease.PropCPU) {
		cpus, err := strconv.ParseFloat(value, 64)
		if err != nil || math.IsNaN(cpus) || cpus <= 0 {
			return limits, invalid("%s is %q; give a number of vCPUs above 0", lease.PropCPU, value)
		}
		limits.CPUs = min(cpus, w.cpus)
	}
	for _, value := range lease.Values(p, lease.PropMemory) {
		bytes, err := strconv.ParseInt(value, 10, 64)
		if err != nil || bytes < minMemoryBytes {
			return limits, invalid("the memory cap is %q; give at least %d bytes (%d MiB)", value, minMemoryBytes, minMemoryBytes>>20)
		}
		if limits.MemoryBytes == 0 || bytes < limits.MemoryBytes {
			limits.MemoryBytes = bytes
		}
	}
	return limits, nil
}
