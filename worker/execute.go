package worker

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"os"
	"path"
	"path/filepath"
	"reflect"
	"slices"

	repb "github.com/bazelbuild/remote-apis/build/bazel/remote/execution/v2"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/ciresk/ciresk/execution/lease"
	"github.com/ciresk/ciresk/worker/egress"
	"github.com/ciresk/ciresk/worker/sandbox"
)

// proxyPort lies above the ephemeral range, where no test will want to listen.
const proxyPort = 61128

// systemCredentials are settings that are often readable by all, and often hold a
// proxy's or a mirror's password. Hiding a file slows a sandbox's start, so only
// untrusted work pays for it.
var systemCredentials = []string{
	"/etc/environment", "/etc/profile.d", "/etc/gitconfig", "/etc/pip.conf", "/etc/xdg/pip", "/etc/uv", "/etc/npmrc", "/usr/local/etc/npmrc",
	"/etc/conda", "/etc/maven/settings.xml", "/etc/apt", "/etc/yum.repos.d", "/etc/docker", "/etc/systemd", "/etc/default", "/etc/ssl/private",
}

// An execution is a command that has run.
type execution struct {
	stdout, stderr *outputLog
}

func (e *execution) close() {
	e.stdout.close()
	e.stderr.close()
}

// execute returns an execution if the command started, even along with an error.
func (r *run) execute(ctx context.Context) (*execution, error) {
	r.report.Root = r.space.TreeDir()
	dir := filepath.Join(r.space.TreeDir(), r.dir)
	if r.isolated {
		r.report.Root, dir = lease.Root, path.Join(lease.Root, r.dir)
		if _, err := r.enclosure(); err != nil {
			return nil, err
		}
	}
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	var stream func([]byte)
	if r.conditions.GetStreamOutput() {
		stream = r.progress.Output
	}
	e := &execution{stdout: r.newLog(stream), stderr: r.newLog(nil)}
	c := &sandbox.Command{Args: r.lease.GetCommand().GetArguments(), Env: r.environ(dir), Dir: dir}
	var outErr, errErr error
	c.Stdout, outErr = e.stdout.open()
	c.Stderr, errErr = e.stderr.open()

	var exit sandbox.Exit
	err := errors.Join(outErr, errErr)
	if err == nil {
		exit, err = r.runCommand(ctx, c)
	}
	e.stdout.drain()
	e.stderr.drain()
	if _, notStarted := errors.AsType[*sandbox.StartError](err); notStarted || r.times.GetExecutionStartTimestamp() == nil {
		e.close()
		return nil, err
	}
	r.result = &repb.ActionResult{ExitCode: int32(exit.Code)}
	r.explain(exit)
	return e, err
}

func (r *run) runCommand(ctx context.Context, c *sandbox.Command) (exit sandbox.Exit, err error) {
	r.report.Cpus = cmp.Or(r.limits.CPUs, r.cpus/float64(r.config.Slots))
	r.progress.Started(r.report.Cpus)
	limited := ctx
	if timeout := r.lease.GetTimeout().AsDuration(); timeout > 0 {
		var cancel context.CancelFunc
		limited, cancel = context.WithTimeout(ctx, timeout)
		defer cancel()
	}
	r.times.ExecutionStartTimestamp = timestamppb.Now()
	if !r.isolated {
		exit, err = sandbox.RunDirect(limited, c)
	} else if exit, err = r.runIsolated(limited, c); errors.Is(err, sandbox.ErrLost) {
		exit, err = r.runIsolated(limited, c)
	}
	r.times.ExecutionCompletedTimestamp = timestamppb.Now()
	_, notStarted := errors.AsType[*sandbox.StartError](err)
	switch {
	case notStarted:
		return exit, err
	case err != nil:
		r.doubt = err.Error()
	case ctx.Err() != nil:
		err = status.Error(codes.Canceled, "the command was stopped")
	case limited.Err() != nil:
		err = status.Errorf(codes.DeadlineExceeded, "the command ran past its timeout of %s", r.lease.GetTimeout().AsDuration())
	}
	// A command may answer SIGTERM, or the death of a child, by exiting with 0.
	if exit.Code == 0 && (err != nil || exit.OutOfMemory) {
		exit.Code = 128 + 9
	}
	return exit, err
}

func (r *run) runIsolated(ctx context.Context, c *sandbox.Command) (sandbox.Exit, error) {
	e, err := r.enclosure()
	if err != nil {
		return sandbox.Exit{}, err
	}
	exit, err := e.box.Run(ctx, c)
	if e.proxy != nil {
		for _, refusal := range e.proxy.TakeRefusals() {
			r.report.RefusedHosts = append(r.report.RefusedHosts, r.secrets.text(refusal.Name()))
			// Where every name is allowed, a refusal can have no other cause.
			if refusal.Private.IsValid() && !r.network.Public {
				r.notef("%v", refusal)
			}
		}
	}
	if e.box.Spent() {
		r.space.Detach()
	}
	return exit, err
}

func (r *run) explain(exit sandbox.Exit) {
	if r.report.OutOfMemory = exit.OutOfMemory; exit.OutOfMemory {
		r.notef("out of memory: the cap is %d MiB", r.limits.MemoryBytes>>20)
	}
	if exit.OutOfProcesses {
		r.notef("the task ran into its cap of %d processes and threads", r.limits.Processes)
	}
	if exit.Killed && len(r.keep) > 0 {
		r.doubt = cmp.Or(r.doubt, "a command was killed, and may have left a kept file half written")
	}
	asked := func(name string) bool { return len(lease.Values(r.platform, name)) > 0 }
	if !r.isolated && (asked(lease.PropCPU) || asked(lease.PropMemory) || asked(lease.PropNetwork) && !r.network.Public) {
		r.notef("this worker cannot isolate tasks, so network, cpu and memory limits were not applied")
	} else if r.isolated && asked(lease.PropCPU) && sandbox.ProbeCaps() != nil {
		r.notef("%v", sandbox.ProbeCaps())
	}
}

// An enclosure is a workspace's sandbox with its way out. A proxy has one
// policy for life, so a connection that one command left waiting cannot be
// served under the next command's rights.
type enclosure struct {
	spec    sandbox.Spec
	network egress.Policy
	box     *sandbox.Box
	proxy   *egress.Proxy // nil if there is no way out
}

func (e *enclosure) Close() {
	if e.proxy != nil {
		e.proxy.Close()
	}
	e.box.Close()
}

// hasProxy holds for a task that may reach nothing, so that it is told what it tried.
func (r *run) hasProxy() bool { return r.hostTools || r.network.Public || len(r.network.Hosts) > 0 }

// enclosure returns the workspace's own if that still fits, and otherwise starts one.
func (r *run) enclosure() (*enclosure, error) {
	spec := sandbox.Spec{
		Tree: r.space.TreeDir(), Home: r.space.HomeDir(), Tmp: r.space.TmpDir(), Root: lease.Root, RootFS: r.pinned.RootFS,
		Mounts: slices.Concat(r.host.Mounts, r.pinned.Mounts), Hide: append([]string{r.config.Dir}, r.config.Private...),
		Hardened: r.conditions.GetUntrusted(), Limits: r.limits,
	}
	if home, err := os.UserHomeDir(); err == nil {
		spec.Hide = append(spec.Hide, home)
	}
	spec.Hide = append(spec.Hide, "/etc/ciresk")
	if spec.Hardened {
		spec.Hide = append(spec.Hide, systemCredentials...)
	}
	mirrors := r.network.LoopbackMirrors(r.host.Registries)
	if r.hasProxy() {
		spec.Ports = append([]int{proxyPort}, slices.Sorted(maps.Keys(mirrors))...)
	}
	if e, ok := r.space.Attachment.(*enclosure); ok && reflect.DeepEqual(e.spec, spec) && reflect.DeepEqual(e.network, r.network) {
		return e, nil
	}
	r.space.Detach()
	box, err := sandbox.Start(spec)
	if err != nil {
		r.doubt = err.Error()
		return nil, err
	}
	e := &enclosure{spec: spec, network: r.network, box: box}
	for i, l := range box.Listeners() {
		if i == 0 {
			e.proxy = egress.Serve(l, &egress.Dialer{Policy: r.network, Mirrors: r.mirrors})
		} else {
			e.proxy.Forward(l, mirrors[spec.Ports[i]])
		}
	}
	r.space.Attachment = e
	return e, nil
}
