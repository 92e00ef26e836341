package worker

import (
	"context"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	repb "github.com/bazelbuild/remote-apis/build/bazel/remote/execution/v2"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ciresk/ciresk/cas"
	"github.com/ciresk/ciresk/e2e/need"
	"github.com/ciresk/ciresk/execution/lease"
	"github.com/ciresk/ciresk/worker/internal/fixture"
	"github.com/ciresk/ciresk/worker/sandbox"
)

func TestMain(m *testing.M) {
	sandbox.Main()
	os.Exit(m.Run())
}

type tree = fixture.Tree

// A rig is a worker and its store.
type rig struct {
	*Worker
	t     testing.TB
	blobs *fixture.Blobs
}

// newRig isolates where the machine can.
func newRig(t testing.TB, c Config) *rig {
	t.Helper()
	need.Tool(t, "sh")
	if c.Dir == "" {
		c.Dir = t.TempDir()
	}
	c.AllowUnisolated = true
	w, err := New(c)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := w.Close(); err != nil {
			t.Error(err)
		}
	})
	return &rig{Worker: w, t: t, blobs: &fixture.Blobs{}}
}

func isolatedRig(t testing.TB, c Config) *rig {
	t.Helper()
	need.That(t, sandbox.Probe() == nil, "user namespaces")
	return newRig(t, c)
}

// bothWays runs a test as isolated as the machine allows, and without isolation.
func bothWays(t *testing.T, test func(*testing.T, *rig)) {
	t.Parallel()
	t.Run("default", func(t *testing.T) { test(t, newRig(t, Config{})) })
	t.Run("unisolated", func(t *testing.T) { test(t, newRig(t, Config{Unisolated: true})) })
}

// An action is a lease in brief.
type action struct {
	script   string // for sh, unless command has arguments
	inputs   tree
	command  *repb.Command
	props    []string // NAME=VALUE
	under    *lease.Conditions
	org      string
	timeout  time.Duration
	onOutput func(sofar string)
}

const hostTools = lease.PropHostTools + "=true"

func keep(dir string) string { return lease.PropKeep + "=" + dir }

func (r *rig) lease(a action) *lease.Lease {
	command := &repb.Command{}
	proto.Merge(command, a.command)
	if command.Arguments == nil {
		command.Arguments = []string{"sh", "-ec", a.script}
	}
	platform := &repb.Platform{}
	for _, prop := range a.props {
		name, value, _ := strings.Cut(prop, "=")
		platform.Properties = append(platform.Properties, &repb.Platform_Property{Name: name, Value: value})
	}
	conditions := &lease.Conditions{StreamOutput: true}
	proto.Merge(conditions, a.under)
	if a.timeout == 0 {
		a.timeout = 5 * time.Minute
	}
	return &lease.Lease{
		Org: a.org, Command: command, Conditions: conditions, Timeout: durationpb.New(a.timeout),
		Action: &repb.Action{InputRootDigest: a.inputs.Store(r.t, r.blobs).Proto(), Platform: platform},
	}
}

// An outcome is a response with its logs read.
type outcome struct {
	*repb.ActionResult
	code           codes.Code
	message        string
	stdout, stderr string
	report         *lease.Report

	mu       sync.Mutex
	streamed strings.Builder
	cpus     float64
	onOutput func(string)
}

func (o *outcome) Started(cpus float64) { o.cpus = cpus }

func (o *outcome) Output(chunk []byte) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.streamed.Write(chunk); o.onOutput != nil {
		o.onOutput(o.streamed.String())
	}
}

func (o *outcome) notes() string { return strings.Join(o.report.GetNotes(), "\n") }

func (r *rig) runLease(ctx context.Context, l *lease.Lease, onOutput func(string)) *outcome {
	o := &outcome{onOutput: onOutput}
	response := r.Run(ctx, l, r.blobs, o)
	o.ActionResult, o.code, o.message = response.GetResult(), codes.Code(response.GetStatus().GetCode()), response.GetStatus().GetMessage()
	o.stdout, o.stderr, o.report = r.text(o.GetStdoutDigest()), r.text(o.GetStderrDigest()), lease.ReportOf(o.ActionResult)
	return o
}

func (r *rig) run(a action) *outcome { return r.runLease(r.t.Context(), r.lease(a), a.onOutput) }

// pass runs an action that must succeed.
func (r *rig) pass(a action) *outcome {
	r.t.Helper()
	o := r.run(a)
	if o.code != codes.OK || o.GetExitCode() != 0 {
		r.t.Fatalf("%s\ngave %s %q, exit code %d, notes %q\n%s%s", a.script, o.code, o.message, o.GetExitCode(), o.notes(), o.stdout, o.stderr)
	}
	return o
}

func (r *rig) text(d *repb.Digest) string {
	digest, _ := cas.FromProto(d)
	if d != nil && digest != cas.Empty && r.blobs.Get(digest) == nil {
		r.t.Errorf("the result names blob %s, which was not stored", digest)
	}
	return string(r.blobs.Get(digest))
}

func equal[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %#v, want %#v", what, got, want)
	}
}

func contains(t testing.TB, what, got, want string) {
	t.Helper()
	if !strings.Contains(got, want) {
		t.Errorf("%s: got %q, want it to contain %q", what, got, want)
	}
}
