// Package worker runs actions: it brings a workspace to the action's inputs,
// runs the command in a sandbox, and stores what came out.
//
// Invariants: a command sees exactly its inputs, but for kept folders and its
// home; warm state is shared only within one organization, trust tier, group,
// set of tools and set of secrets; untrusted work never runs without
// isolation; no secret reaches the blob store or the output stream.
package worker

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"sync"

	"github.com/ciresk/ciresk/execution/lease"
	"github.com/ciresk/ciresk/worker/egress"
	"github.com/ciresk/ciresk/worker/sandbox"
	"github.com/ciresk/ciresk/worker/toolchain"
	"github.com/ciresk/ciresk/worker/workspace"
)

const (
	defaultMaxProcesses      = 4096
	defaultMaxWorkspaces     = 16
	defaultMaxWorkspaceBytes = 32 << 30
)

// Config describes a worker. Only Dir is required.
type Config struct {
	// Dir holds workspaces and toolchains. No two workers may use it at once.
	Dir string
	// Name defaults to the host's.
	Name string
	// Slots defaults to the number of processors, and at least 2.
	Slots  int
	Labels map[string]string
	// AllowUnisolated lets trusted work run with the worker's own rights where there are no namespaces.
	AllowUnisolated bool
	// Unisolated forgoes namespaces even where they work, and refuses untrusted work.
	Unisolated bool
	// Private lists files and folders that no task may see, wherever they are:
	// the cell's data, a token, a key. Dir and the home directory always count.
	Private []string
	// AllowPrivate lists, as CIDR, the private ranges that images may be pulled from.
	AllowPrivate []string
	// MayLogIn reports whether an organization's images may be pulled with this machine's registry logins.
	MayLogIn func(org string) bool
	// MaxMemoryBytes caps each task; the default is three quarters of the machine's memory.
	MaxMemoryBytes int64
	// MaxProcesses caps each task's processes and threads; the default is 4096.
	MaxProcesses int
	// MaxWorkspaces defaults to 16 or twice the slots, and MaxWorkspaceBytes to 32 GiB in all.
	MaxWorkspaces     int
	MaxWorkspaceBytes int64
	Log               *slog.Logger
}

// A Worker is a [lease.Runner] on this machine.
type Worker struct {
	config   Config
	isolated bool
	cpus     float64
	memory   int64
	tools    *toolchain.Set
	pool     *workspace.Pool
	logCap   logCap

	mu      sync.Mutex
	closed  bool
	running sync.WaitGroup
}

// New opens a worker. The program must have called [sandbox.Main].
func New(c Config) (*Worker, error) {
	w := &Worker{cpus: float64(runtime.GOMAXPROCS(0)), memory: sandbox.Memory(), logCap: defaultLogCap}
	if err := w.configure(c); err != nil {
		return nil, err
	}
	c = w.config
	allowed, err := egress.ParseRanges(c.AllowPrivate)
	if err != nil {
		return nil, err
	}
	pulls := &egress.Dialer{Policy: egress.Policy{Public: true, AllowPrivate: allowed}, Mirrors: w.mirrors}
	w.tools, err = toolchain.Open(filepath.Join(c.Dir, "toolchains"), toolchain.Options{
		Private: append([]string{c.Dir}, c.Private...), Transport: pulls.Transport(), MayLogIn: c.MayLogIn,
	})
	if err != nil {
		return nil, err
	}
	// The first survey of the tools is slow, and every job waits for it.
	w.running.Go(func() { w.tools.Host() })
	if err := w.openPool(); err != nil {
		w.running.Wait()
		w.tools.Close()
		return nil, err
	}
	return w, nil
}

func (w *Worker) configure(c Config) (err error) {
	if c.Dir == "" || min(int64(c.Slots), int64(c.MaxProcesses), int64(c.MaxWorkspaces), c.MaxMemoryBytes, c.MaxWorkspaceBytes) < 0 {
		return errors.New("a worker needs a folder, and its slots and limits cannot be negative")
	}
	if err = os.MkdirAll(c.Dir, 0o700); err == nil {
		if c.Dir, err = filepath.Abs(c.Dir); err == nil {
			c.Dir, err = filepath.EvalSymlinks(c.Dir)
		}
	}
	if err != nil {
		return fmt.Errorf("make the worker's folder: %w", err)
	}
	c.Private = slices.DeleteFunc(slices.Clone(c.Private), func(p string) bool { return p == "" })
	for i, p := range c.Private {
		if c.Private[i], err = filepath.Abs(p); err != nil {
			return err
		}
	}
	host, _ := os.Hostname()
	c.Name = cmp.Or(c.Name, host, "worker")
	c.Slots = cmp.Or(c.Slots, max(int(w.cpus), 2))
	c.MaxMemoryBytes = cmp.Or(c.MaxMemoryBytes, w.memory/4*3)
	c.MaxProcesses = cmp.Or(c.MaxProcesses, defaultMaxProcesses)
	c.MaxWorkspaces = cmp.Or(c.MaxWorkspaces, max(defaultMaxWorkspaces, 2*c.Slots))
	c.MaxWorkspaceBytes = cmp.Or(c.MaxWorkspaceBytes, defaultMaxWorkspaceBytes)
	c.Log = cmp.Or(c.Log, slog.New(slog.DiscardHandler))
	labels := map[string]string{}
	maps.Copy(labels, c.Labels)
	labels["os"], labels["arch"] = runtime.GOOS, runtime.GOARCH
	c.Labels = labels
	w.config = c
	return nil
}

func (w *Worker) openPool() (err error) {
	c := w.config
	if !c.Unisolated {
		err := sandbox.Probe()
		if w.isolated = err == nil; !w.isolated && !c.AllowUnisolated {
			return fmt.Errorf("this machine cannot isolate tasks: %w", err)
		} else if !w.isolated {
			c.Log.Warn("tasks run without isolation, and untrusted ones not at all", "cause", err)
		} else if err := sandbox.ProbeCaps(); err != nil {
			c.Log.Info("some caps on tasks are weaker here", "cause", err)
		}
	}
	owner, other := sandbox.Owner()
	w.pool, err = workspace.Open(filepath.Join(c.Dir, "workspaces"), workspace.Options{
		Owner: owner, OtherOwner: other && w.isolated, Watch: w.isolated,
		MaxCount: c.MaxWorkspaces, MaxBytes: c.MaxWorkspaceBytes, MaxAttached: 2 * c.Slots, Log: c.Log,
	})
	return err
}

func (w *Worker) mirrors() []string { return w.tools.Registries() }

// Offer is current as of the call.
func (w *Worker) Offer() *lease.Offer { return w.offer(w.tools.Host()) }

func (w *Worker) offer(host toolchain.Host) *lease.Offer {
	return &lease.Offer{
		Name: w.config.Name, Slots: int32(w.config.Slots), Labels: w.config.Labels, Isolated: w.isolated,
		Cpus: w.cpus, MemoryBytes: w.config.MaxMemoryBytes, Tools: host.Tools, Pins: w.tools.Pins(),
	}
}

func (w *Worker) enter() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !w.closed {
		w.running.Add(1)
	}
	return !w.closed
}

// Close waits for the runs in progress, and leaves the workspaces for the next worker.
func (w *Worker) Close() error {
	w.mu.Lock()
	wasClosed := w.closed
	w.closed = true
	w.mu.Unlock()
	if wasClosed {
		return nil
	}
	w.running.Wait()
	w.tools.Close()
	return w.pool.Close()
}
