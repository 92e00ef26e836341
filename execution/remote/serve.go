package remote

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/ciresk/ciresk/cas"
	"github.com/ciresk/ciresk/cas/client"
	"github.com/ciresk/ciresk/execution/lease"
)

const (
	// The wait between dials stays well under [execution.DefaultReconnect].
	firstRedial, maxRedial = 50 * time.Millisecond, 2 * time.Second
	// offerEvery bounds how long the cell goes on believing in a tool that was replaced.
	offerEvery = 200 * time.Millisecond
	// maxResultBytes stays under what a cell accepts in one message.
	maxResultBytes = 15 << 20
	maxChunkBytes  = 256 << 10
)

// Config says how a worker reaches its cell.
type Config struct {
	Cell   client.Config
	Runner lease.Runner
	// Cache keeps inputs between leases.
	Cache cas.Storage
	// Closing Drain makes [Serve] return once the running actions are over.
	Drain <-chan struct{}
	Log   *slog.Logger
}

// Serve runs a cell's actions until ctx ends, the worker has drained, or the
// cell refuses it for good. After any other failure it dials again.
func Serve(ctx context.Context, cfg Config) error {
	cfg.Log = cmp.Or(cfg.Log, slog.New(slog.DiscardHandler))
	wait, lastReason, everJoined := firstRedial, "", false
	for {
		// A new connection each time: the last one may be dead without gRPC knowing it yet.
		cell, err := client.Dial(cfg.Cell)
		if err != nil {
			return err
		}
		w := &shift{Config: cfg, cell: cell, cancels: map[string]context.CancelFunc{}}
		err = w.work(ctx)
		cell.Close()
		if w.joined {
			wait, lastReason, everJoined = firstRedial, "", true
		}
		select {
		case <-cfg.Drain:
			return nil
		case <-ctx.Done():
			return nil
		default:
		}
		switch status.Code(err) {
		case codes.Unauthenticated, codes.PermissionDenied, codes.FailedPrecondition, codes.InvalidArgument:
			return err
		case codes.Unimplemented:
			// A proxy says this too, while the cell behind it restarts.
			if !everJoined {
				return err
			}
		}
		if err.Error() != lastReason {
			lastReason = err.Error()
			attrs := []any{"cell", cfg.Cell.Address, "reason", err}
			if !everJoined {
				attrs = append(attrs, "fix", "check the address; grpcs:// in front asks for TLS even on loopback, and --ca trusts a private authority")
			}
			cfg.Log.Warn("no connection to the cell; dialling again", attrs...)
		}
		select {
		case <-time.After(wait/2 + rand.N(wait/2)):
			wait = min(2*wait, maxRedial)
		case <-cfg.Drain:
			return nil
		case <-ctx.Done():
			return nil
		}
	}
}

// A shift is one session, as the worker sees it.
type shift struct {
	Config
	cell   *client.Client
	outbox outbox[lease.FromWorker]
	joined bool

	mu      sync.Mutex
	cancels map[string]context.CancelFunc

	offering sync.Mutex
	offered  *lease.Offer
}

// work returns why the session ended. It stops the session's commands first,
// since the cell gives their actions to other workers.
func (w *shift) work(ctx context.Context) error {
	var group sync.WaitGroup
	defer group.Wait()
	ctx, end := context.WithCancelCause(ctx)
	defer end(nil)
	w.outbox = newOutbox[lease.FromWorker](ctx)
	end(w.converse(ctx, end, &group))
	return context.Cause(ctx)
}

func (w *shift) converse(ctx context.Context, end context.CancelCauseFunc, group *sync.WaitGroup) error {
	var stream lease.Workers_WorkClient
	greet, _ := watchSilence(func() (_ *lease.FromCell, err error) {
		stream, err = lease.NewWorkersClient(w.cell.Conn()).Work(ctx, grpc.MaxCallRecvMsgSize(2*cas.MaxMessageBytes))
		if err != nil {
			return nil, err
		}
		w.offered = w.Runner.Offer()
		// A failed Send says only that the stream is over; Recv says why.
		_ = stream.Send(&lease.FromWorker{Kind: &lease.FromWorker_Hello{Hello: &lease.Hello{Version: version, Offer: w.offered}}})
		for {
			if m, err := stream.Recv(); err != nil || m.GetKind() != nil {
				return m, err
			}
		}
	}, DefaultSilenceLimit, end)
	first, err := greet()
	if err != nil {
		return err
	}
	limit := first.GetWelcome().GetSilenceLimit().AsDuration()
	if limit < time.Millisecond {
		return fmt.Errorf("the cell's greeting states a silence limit of %s", limit)
	}
	w.joined = true
	w.Log.Info("joined the cell", "cell", w.Cell.Address, "worker", w.offered.GetName(), "slots", w.offered.GetSlots())
	group.Go(func() {
		if err := w.outbox.pump(stream.Send, limit); !errors.Is(err, io.EOF) {
			end(err)
		}
	})
	group.Go(func() { w.announce(ctx) })

	recv, stop := watchSilence(stream.Recv, limit, end)
	defer stop()
	for {
		m, err := recv()
		if err != nil {
			return err
		}
		w.mu.Lock()
		if a := m.GetAssignment(); a != nil {
			running, cancel := context.WithCancel(ctx)
			w.cancels[a.GetLease().GetId()] = cancel
			group.Go(func() { w.run(running, a) })
		} else if cancel := w.cancels[m.GetCancel()]; cancel != nil {
			cancel()
		}
		w.mu.Unlock()
	}
}

// announce tells the cell about changed tools and about a drain.
func (w *shift) announce(ctx context.Context) {
	tick := time.NewTicker(offerEvery)
	defer tick.Stop()
	for drain := w.Drain; ; {
		select {
		case <-tick.C:
			w.renewOffer()
		case <-drain:
			drain = nil
			w.outbox.send(&lease.FromWorker{Kind: &lease.FromWorker_Drain{Drain: true}})
		case <-ctx.Done():
			return
		}
	}
}

func (w *shift) renewOffer() {
	w.offering.Lock()
	defer w.offering.Unlock()
	if offer := w.Runner.Offer(); !proto.Equal(offer, w.offered) {
		w.offered = offer
		w.outbox.send(&lease.FromWorker{Kind: &lease.FromWorker_Offer{Offer: offer}})
	}
}

func (w *shift) run(ctx context.Context, a *lease.Assignment) {
	l := a.GetLease()
	blobs := newLeaseBlobs(l.GetId(), w.Cache.Blobs(l.GetOrg()), w.cell.Blobs(), a.GetBlobs())
	result := &lease.Result{LeaseId: l.GetId()}
	result.Response = w.Runner.Run(ctx, l, blobs, relay{l.GetId(), w.outbox})
	result.Blobs = blobs.heldBack()
	// A message that cannot be sent would end the session, and every other lease with it.
	if encoded, err := proto.Marshal(result); err != nil {
		result.Response, result.Blobs = failure(codes.Internal, "encode the result: %q", err), nil
	} else if len(encoded) > maxResultBytes {
		result.Response, result.Blobs = failure(codes.ResourceExhausted,
			"the result is over the limit of %d bytes; name a folder as the output instead of its files", maxResultBytes), nil
	}
	// The next job needs the pins that this run resolved to look its result up.
	w.renewOffer()
	w.outbox.send(&lease.FromWorker{Kind: &lease.FromWorker_Result{Result: result}})
	blobs.saveMemory(context.WithoutCancel(ctx))

	w.mu.Lock()
	defer w.mu.Unlock()
	w.cancels[l.GetId()]()
	delete(w.cancels, l.GetId())
}

// A relay sends one lease's progress to the cell.
type relay struct {
	leaseID string
	outbox  outbox[lease.FromWorker]
}

func (r relay) Started(cpus float64) {
	r.outbox.send(&lease.FromWorker{Kind: &lease.FromWorker_Started{Started: &lease.Started{LeaseId: r.leaseID, Cpus: cpus}}})
}

func (r relay) Output(chunk []byte) {
	for part := range slices.Chunk(chunk, maxChunkBytes) {
		r.outbox.send(&lease.FromWorker{Kind: &lease.FromWorker_Output{Output: &lease.Output{LeaseId: r.leaseID, Chunk: bytes.Clone(part)}}})
	}
}
