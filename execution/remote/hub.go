// Package remote carries leases between a cell and the workers that dial it.
// The cell's end is a [Hub], and the worker's is [Serve]. Both adapt to
// [lease.Runner], so a remote worker is the built-in one behind a wire.
//
// Invariants: a lease ends with its session, and a session ends when either
// end has been silent for too long; a worker reaches an organization's blobs
// only under a live lease of that organization, and never the action cache; a
// small edit with small outputs costs one round trip.
package remote

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"strings"
	"sync"
	"time"
	"unicode"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ciresk/ciresk/cas"
	"github.com/ciresk/ciresk/execution"
	"github.com/ciresk/ciresk/execution/lease"
)

// DefaultSilenceLimit is how long a worker's leases outlive its last message.
const DefaultSilenceLimit = 15 * time.Second

// MaxSlots is the most that one worker may offer.
const MaxSlots = 4096

const (
	version      = 1
	maxNameBytes = 128
)

// HubOptions configure a [Hub].
type HubOptions struct {
	SilenceLimit time.Duration
	Log          *slog.Logger
}

// A Hub attaches the workers that dial in to a scheduler.
type Hub struct {
	lease.UnimplementedWorkersServer
	scheduler *execution.Scheduler
	opts      HubOptions
	ctx       context.Context
	cancel    context.CancelFunc

	mu     sync.Mutex
	leases map[string]*liveLease
}

// NewHub returns a hub. The server that it is registered on must run
// [Hub.Unary] and [Hub.Stream] after its authentication.
func NewHub(scheduler *execution.Scheduler, opts HubOptions) *Hub {
	opts.SilenceLimit = cmp.Or(opts.SilenceLimit, DefaultSilenceLimit)
	opts.Log = cmp.Or(opts.Log, slog.New(slog.DiscardHandler))
	ctx, cancel := context.WithCancel(context.Background())
	return &Hub{scheduler: scheduler, opts: opts, ctx: ctx, cancel: cancel, leases: map[string]*liveLease{}}
}

// Register serves the worker protocol.
func (h *Hub) Register(r grpc.ServiceRegistrar) { lease.RegisterWorkersServer(r, h) }

// Close ends every session. The workers dial again by themselves.
func (h *Hub) Close() { h.cancel() }

// Work implements [lease.WorkersServer].
func (h *Hub) Work(stream lease.Workers_WorkServer) error {
	caller := cas.CallerFrom(stream.Context())
	if !caller.Can(cas.RightWork) {
		return status.Error(codes.PermissionDenied, "this key may not lease actions; create a worker key with `ciresk key create --scopes worker`")
	}
	ctx, end := context.WithCancelCause(stream.Context())
	defer end(nil)
	defer context.AfterFunc(h.ctx, func() { end(status.Error(codes.Unavailable, "the cell is shutting down")) })()
	s := newSession(ctx, h, caller)

	// Returning is what unblocks Send and Recv, so these two cannot be waited for.
	go func() { end(s.outbox.pump(stream.Send, h.opts.SilenceLimit)) }()
	go func() { end(s.serve(stream, end)) }()
	<-ctx.Done()

	cause := context.Cause(ctx)
	if offer := s.Offer(); offer != nil {
		h.opts.Log.Info("worker left", "worker", offer.GetName(), "org", caller.Org, "reason", cause)
	}
	if errors.Is(cause, errDrained) {
		return nil
	}
	if _, ok := status.FromError(cause); ok {
		return cause
	}
	return status.Error(codes.Unavailable, cause.Error())
}

var errDrained = errors.New("drained")

// serve reads what the worker sends until the session is over.
func (s *session) serve(stream lease.Workers_WorkServer, end context.CancelCauseFunc) error {
	limit := s.hub.opts.SilenceLimit
	recv, stop := watchSilence(stream.Recv, limit, end)
	defer stop()
	first, err := recv()
	if err != nil {
		return err
	}
	offer := first.GetHello().GetOffer()
	if err := checkHello(first.GetHello()); err != nil {
		return err
	}
	s.offer.Store(offer)
	s.outbox.send(&lease.FromCell{Kind: &lease.FromCell_Welcome{Welcome: &lease.Welcome{SilenceLimit: durationpb.New(limit)}}})
	member := s.hub.scheduler.Attach(s.ctx, s.caller.Org, s)
	s.hub.opts.Log.Info("worker joined", "worker", offer.GetName(), "org", s.caller.Org, "slots", offer.GetSlots(), "isolated", offer.GetIsolated())

	drain := sync.OnceFunc(func() {
		drained := member.Drain()
		go func() {
			select {
			case <-drained:
				end(errDrained)
			case <-s.ctx.Done():
			}
		}()
	})
	for {
		m, err := recv()
		if err != nil {
			return err
		}
		if m.GetDrain() {
			drain()
		}
		s.handle(m)
	}
}

func checkHello(hello *lease.Hello) error {
	offer := hello.GetOffer()
	name := offer.GetName()
	switch {
	case hello.GetVersion() != version:
		return status.Errorf(codes.FailedPrecondition, "the worker speaks protocol %d and the cell %d; run the same release of ciresk on both", hello.GetVersion(), version)
	case offer.GetSlots() < 1 || offer.GetSlots() > MaxSlots:
		return status.Errorf(codes.InvalidArgument, "the worker offers %d slots; want 1 to %d", offer.GetSlots(), MaxSlots)
	case name == "" || len(name) > maxNameBytes || strings.ContainsFunc(name, func(r rune) bool { return !unicode.IsPrint(r) }):
		return status.Errorf(codes.InvalidArgument, "worker name %.200q: want 1 to %d bytes of printable text", name, maxNameBytes)
	}
	return nil
}
