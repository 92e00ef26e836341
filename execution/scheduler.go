// Package execution queues actions and leases them to workers, and serves
// REAPI's Execution and Operations services on top of that.
//
// Invariants: an action runs only on a worker of its organization or of the
// shared pool, and untrusted work only in isolation; of all the leases of one
// run, one counts, and nothing that another reports is seen; inputs stay in the
// store while an action waits or runs, and outputs until they are delivered; no
// action waits while a worker that can run it has a free slot; the cost of a
// lease does not grow with the queue.
package execution

import (
	"cmp"
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/ciresk/ciresk/cas"
	"github.com/ciresk/ciresk/cas/recent"
)

// The values that a zero field of [Options] stands for.
const (
	DefaultMaxQueued  = 100_000
	DefaultTimeout    = 30 * time.Minute
	DefaultMaxTimeout = 24 * time.Hour
	DefaultAttempts   = 3
	DefaultGrace      = 3 * time.Second
	DefaultReconnect  = 20 * time.Second
)

const (
	// leaseSlack is how long a lease lasts beyond its command's timeout, for
	// transfers and for provisioning toolchains.
	leaseSlack = 30 * time.Minute
	// stopWait is how long a cancelled run waits for the output so far.
	stopWait = 5 * time.Second
	// maxClasses bounds the different platforms that one organization has queued,
	// since a free slot looks at each of them.
	maxClasses = 1000
	// maxWarm bounds the warm groups whose worker is remembered.
	maxWarm = 1 << 16
)

// Options tune a [Scheduler].
type Options struct {
	// MaxQueued bounds the waiting actions of each organization.
	MaxQueued int
	// Timeout applies to an action that states none, and MaxTimeout is the most that one may state.
	Timeout, MaxTimeout time.Duration
	// Attempts bounds the leases of one run.
	Attempts int
	// Grace is how long an action waits while no worker can run it.
	Grace time.Duration
	// Reconnect extends that wait after the scheduler starts, and after a worker
	// that could run the action has left.
	Reconnect time.Duration
	Log       *slog.Logger
}

// A Scheduler hands actions to workers.
type Scheduler struct {
	storage cas.Storage
	opts    Options
	started time.Time
	ctx     context.Context
	cancel  context.CancelFunc
	leases  sync.WaitGroup

	mu       sync.Mutex
	workers  []*Member
	departed []departure
	classes  map[classKey]*class
	orgs     map[string]*orgShare
	warm     *recent.Map[warmKey, string]
	// tick orders arrivals and turns.
	tick uint64
}

// New returns a scheduler with no workers.
func New(storage cas.Storage, opts Options) *Scheduler {
	opts.MaxQueued = cmp.Or(opts.MaxQueued, DefaultMaxQueued)
	opts.Attempts = cmp.Or(opts.Attempts, DefaultAttempts)
	opts.Grace = cmp.Or(opts.Grace, DefaultGrace)
	opts.Reconnect = cmp.Or(opts.Reconnect, DefaultReconnect)
	opts.Log = cmp.Or(opts.Log, slog.New(slog.DiscardHandler))
	ctx, cancel := context.WithCancel(context.Background())
	return &Scheduler{
		storage: storage,
		opts:    opts,
		started: time.Now(),
		ctx:     ctx,
		cancel:  cancel,
		classes: map[classKey]*class{},
		orgs:    map[string]*orgShare{},
		warm:    recent.New[warmKey, string](maxWarm),
	}
}

// Close stops every command and waits for the workers to let go. The runs end
// with the status UNAVAILABLE.
func (s *Scheduler) Close() {
	s.mu.Lock()
	s.cancel()
	s.mu.Unlock()
	s.leases.Wait()
}
