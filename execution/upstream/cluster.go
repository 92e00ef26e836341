// Package upstream runs tasks on another REAPI cluster instead of on the cell's own workers.
//
// Invariants: the cluster's action cache is neither read nor written, and no
// two runs are merged there; every output is in the cell's own store before it
// is reported; a task that needs a guarantee that the cluster does not give is
// refused; each result states the tools that it ran with and the inputs that it
// changed, as one from a Ciresk worker does.
package upstream

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"sync"
	"time"

	repb "github.com/bazelbuild/remote-apis/build/bazel/remote/execution/v2"

	"github.com/ciresk/ciresk/cas"
	"github.com/ciresk/ciresk/cas/client"
	"github.com/ciresk/ciresk/cas/recent"
	"github.com/ciresk/ciresk/execution"
	"github.com/ciresk/ciresk/execution/lease"
)

const (
	workerName  = "upstream"
	defaultPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
	// toolsFresh bounds how long the cell goes on believing in a tool that the cluster has replaced.
	toolsFresh = 10 * time.Second
	// probeWait bounds a job's wait to learn the cluster's tools. Past it, the task is a miss.
	probeWait = 10 * time.Second
)

// Options say what the cluster is, and what its operator vouches for.
type Options struct {
	// Identity tells this cluster from others in a task's key: its address and instance name.
	Identity string
	// Platform is sent with every task.
	Platform map[string]string
	// OfflinePlatform is laid over Platform for a task that may reach no
	// network. If it is nil, the cluster cannot promise that.
	OfflinePlatform map[string]string
	// Labels name the platform properties that a manifest may set.
	Labels []string
	// Env is the environment beneath a task's own. It has a default PATH.
	Env map[string]string
	// Isolated vouches that the cluster keeps actions from each other. Without
	// it, the cluster runs only the trusted tasks of Organization.
	Isolated     bool
	Organization string
	// Images vouches that the cluster obeys the container-image property.
	Images bool
	// Arch is the workers' processor as Go names it, and CPUs what a task is charged for. They default to amd64 and 1.
	Arch string
	CPUs float64
	// Timeout and MaxTimeout are as in [execution.Options].
	Timeout, MaxTimeout time.Duration
	Log                 *slog.Logger
}

// A Cluster has the Run, Offers and Fleet of an [execution.Scheduler].
type Cluster struct {
	storage cas.Storage
	remote  *client.Client
	opts    Options
	// settings identifies the options that can change a result.
	settings string
	// uploaded holds the directories that the cluster had, with all below them, when last asked.
	uploaded *recent.Map[orgDigest, struct{}]
	tools    *recent.Map[string, *sighting]

	mu    sync.Mutex
	loads map[string]load
}

type orgDigest struct {
	org    string
	digest cas.Digest
}

type load struct{ queued, running int }

// A sighting is the tools that the workers of one platform were last seen with.
type sighting struct {
	probing sync.Mutex

	mu    sync.Mutex
	tools map[string]string
	at    time.Time
}

// New does not contact the cluster, so a cell starts while it is down.
func New(storage cas.Storage, remote *client.Client, opts Options) *Cluster {
	opts.Arch = cmp.Or(opts.Arch, "amd64")
	opts.CPUs = cmp.Or(opts.CPUs, 1)
	opts.Log = cmp.Or(opts.Log, slog.New(slog.DiscardHandler))
	env := map[string]string{"PATH": defaultPath}
	maps.Copy(env, opts.Env)
	opts.Env = env
	settings := cas.Sum(fmt.Appendf(nil, "%q %q %q %q %q", opts.Identity, opts.Platform, opts.OfflinePlatform, opts.Env, wrapper))
	return &Cluster{
		storage: storage, remote: remote, opts: opts, settings: settings.Hex()[:16],
		uploaded: recent.New[orgDigest, struct{}](200_000),
		tools:    recent.New[string, *sighting](1000),
		loads:    map[string]load{},
	}
}

// Run is [execution.Scheduler.Run], except that output arrives when the command has ended.
func (c *Cluster) Run(ctx context.Context, req execution.Request) execution.Outcome {
	in, err := execution.LoadInputs(ctx, c.storage, req.Org, req.Action)
	if err != nil {
		return execution.Failure(err)
	}
	defer in.Release()
	timeout, err := execution.Options{Timeout: c.opts.Timeout, MaxTimeout: c.opts.MaxTimeout}.TimeoutOf(in.Action)
	if err != nil {
		return execution.Failure(err)
	}
	if err := c.admit(req.Org, in.Platform(), req.Conditions); err != nil {
		return execution.Failure(err)
	}
	return c.run(ctx, &task{Request: req, command: in.Command, root: in.Root, platform: in.Platform(), timeout: timeout})
}

// Offers asks the cluster for its tools, unless a run has just shown them. It
// returns nothing if the cluster does not answer, which makes the task a miss.
func (c *Cluster) Offers(org string, p *repb.Platform, untrusted bool) []*lease.Offer {
	conditions := &lease.Conditions{Untrusted: untrusted}
	if network := lease.Values(p, lease.PropNetwork); len(network) > 0 && network[0] != "none" && !untrusted {
		conditions.Egress = &lease.Egress{Public: true}
	}
	if c.admit(org, p, conditions) != nil {
		return nil
	}
	seen := c.sightingOf(c.platformFor(p, conditions))
	deadline := time.Now().Add(probeWait)
	seen.probing.Lock()
	defer seen.probing.Unlock()
	if seen.fresh() == nil {
		ctx, cancel := context.WithDeadline(context.Background(), deadline)
		defer cancel()
		out := c.run(ctx, &task{
			Request: execution.Request{Org: org, Conditions: conditions, Priority: execution.NewPriority(-1)},
			command: &repb.Command{Arguments: []string{"true"}}, root: cas.Empty, platform: p, timeout: probeWait,
		})
		out.Release()
		if failure := out.Response.GetStatus(); failure.GetCode() != 0 {
			c.opts.Log.Warn("cannot learn the upstream cluster's tools", "error", errors.New(failure.GetMessage()))
		}
	}
	if tools := seen.fresh(); tools != nil {
		return []*lease.Offer{c.offer(p, tools)}
	}
	return nil
}

func (c *Cluster) sightingOf(sent *repb.Platform) *sighting {
	var key []byte
	for _, prop := range sent.GetProperties() {
		key = fmt.Appendf(key, "%q%q", prop.GetName(), prop.GetValue())
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	seen, ok := c.tools.Get(string(key))
	if !ok {
		seen = new(sighting)
		c.tools.Put(string(key), seen, 1)
	}
	return seen
}

func (s *sighting) fresh() map[string]string {
	s.mu.Lock()
	defer s.mu.Unlock()
	if time.Since(s.at) > toolsFresh {
		return nil
	}
	return s.tools
}

func (s *sighting) record(tools map[string]string, at time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if at.After(s.at) {
		s.tools, s.at = tools, at
	}
}

func (c *Cluster) labels() map[string]string {
	return map[string]string{"os": "linux", "arch": c.opts.Arch}
}

func (c *Cluster) offer(p *repb.Platform, tools map[string]string) *lease.Offer {
	o := &lease.Offer{
		Name: workerName, Labels: c.labels(), Isolated: c.opts.Isolated, Cpus: c.opts.CPUs,
		Tools: map[string]string{"cluster": c.settings}, Pins: map[string]string{},
	}
	maps.Copy(o.Tools, tools)
	for _, image := range lease.Values(p, lease.PropImage) {
		o.Pins[lease.PropImage+"="+image] = image + " on cluster " + c.settings
	}
	return o
}

// Fleet shows the cluster as one worker whose slots are not known.
func (c *Cluster) Fleet(org string) execution.Fleet {
	c.mu.Lock()
	defer c.mu.Unlock()
	var f execution.Fleet
	for name, l := range c.loads {
		if org == "" || name == org {
			f.Queued += l.queued
			f.Running += l.running
		}
	}
	f.Workers = []execution.Worker{{Name: workerName, Shared: c.opts.Isolated, Isolated: c.opts.Isolated, Busy: f.Running, Labels: c.labels()}}
	return f
}

// move changes one task's part in its organization's load.
func (c *Cluster) move(t *task, to load) {
	c.mu.Lock()
	defer c.mu.Unlock()
	l := c.loads[t.Org]
	l.queued += to.queued - t.load.queued
	l.running += to.running - t.load.running
	t.load, c.loads[t.Org] = to, l
	if l == (load{}) {
		delete(c.loads, t.Org)
	}
}
