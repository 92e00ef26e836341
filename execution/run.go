package execution

import (
	"context"
	"time"

	repb "github.com/bazelbuild/remote-apis/build/bazel/remote/execution/v2"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/ciresk/ciresk/cas"
	"github.com/ciresk/ciresk/cas/server"
	"github.com/ciresk/ciresk/execution/lease"
)

// A Request asks for one run of an action.
type Request struct {
	Org string
	// Actor names whose fair share the run counts against.
	Actor      string
	Action     cas.Digest
	Priority   *Priority
	Conditions *lease.Conditions
	Observer   Observer // may be nil
}

// An Observer follows a run. Its methods are called one at a time, and never after the run returns.
type Observer interface {
	// Queued is called first, and again before each retry, when the output so far no longer counts.
	Queued()
	Started(worker string, cpus float64)
	// Output's chunk is valid only during the call.
	Output(chunk []byte)
}

// An Outcome is how a run ended.
type Outcome struct {
	// Response is never nil, and has a result whenever its status is OK.
	Response *repb.ExecuteResponse
	Worker   string
	// Ran is the command's time under the one lease that counted, and at most that lease's length.
	Ran  time.Duration
	CPUs float64
	// Release lets the store evict the outputs. It is never nil.
	Release func()
}

// Failure is the outcome of a run that err kept from giving a result.
func Failure(err error) Outcome {
	return Outcome{Response: &repb.ExecuteResponse{Status: status.Convert(server.Status(err)).Proto()}, Release: func() {}}
}

func (o Outcome) code() codes.Code { return codes.Code(o.Response.GetStatus().GetCode()) }

var errClosed = status.Error(codes.Unavailable, "the cell is shutting down; try again")

// Run queues an action and waits for its result. It neither reads nor writes
// the action cache. When ctx ends, so does the command, and the outcome holds
// the output so far if the worker answers promptly.
func (s *Scheduler) Run(ctx context.Context, req Request) Outcome {
	in, err := LoadInputs(ctx, s.storage, req.Org, req.Action)
	if err != nil {
		return Failure(err)
	}
	defer in.Release()
	queued := timestamppb.Now()
	timeout, err := s.opts.TimeoutOf(in.Action)
	if err != nil {
		return Failure(err)
	}
	t, err := newTicket(req, in)
	if err != nil {
		return Failure(err)
	}
	for attempt := 1; ; attempt++ {
		if req.Observer != nil {
			req.Observer.Queued()
		}
		w, err := s.awaitSlot(ctx, t, req.Priority)
		if err != nil {
			return Failure(err)
		}
		out := s.lease(ctx, w, req.Observer, &lease.Lease{
			Org: req.Org, ActionDigest: in.Digest.Proto(), Action: in.Action, Command: in.Command,
			Timeout: durationpb.New(timeout), Conditions: req.Conditions,
		})
		s.mu.Lock()
		s.vacate(t, w)
		s.mu.Unlock()
		s.holdOutputs(ctx, req.Org, &out)
		if out.code() != codes.Unavailable {
			if metadata := out.Response.GetResult().GetExecutionMetadata(); metadata != nil {
				metadata.QueuedTimestamp = queued
			}
			return out
		}
		out.Release()
		why := out.Response.GetStatus().GetMessage()
		s.opts.Log.Warn("a lease gave no result", "action", in.Digest, "worker", w.name, "attempt", attempt, "reason", why)
		if attempt >= s.opts.Attempts {
			return Failure(status.Errorf(codes.Unavailable, "gave up after %d attempts: %s", attempt, why))
		}
		t.avoid = w
	}
}

func newTicket(req Request, in *Inputs) (*ticket, error) {
	c := req.Conditions
	n, err := needsOf(in.Platform(), c.GetUntrusted())
	if err != nil {
		return nil, err
	}
	t := &ticket{org: req.Org, actorName: req.Actor, class: classKey{req.Org, n.String()}, needs: n, answer: make(chan grant, 1)}
	if !c.GetClean() {
		t.warm = warmKey{org: req.Org, group: c.GetWarmGroup(), name: c.GetWarmName(), untrusted: c.GetUntrusted()}
	}
	return t, nil
}

// stopped says why a run may not go on, if it may not.
func (s *Scheduler) stopped(ctx context.Context) error {
	if ctx.Err() == nil && s.ctx.Err() != nil {
		return errClosed
	}
	return ctx.Err()
}

// awaitSlot returns a worker whose slot the caller must vacate.
func (s *Scheduler) awaitSlot(ctx context.Context, t *ticket, p *Priority) (*Member, error) {
	if err := s.stopped(ctx); err != nil {
		return nil, err
	}
	var raised <-chan struct{}
	t.priority, raised = p.watch()
	s.mu.Lock()
	err := s.submit(t)
	s.mu.Unlock()
	for err == nil {
		select {
		case g := <-t.answer:
			return g.worker, g.err
		case <-raised:
			var priority int32
			priority, raised = p.watch()
			s.mu.Lock()
			s.reprioritize(t, priority)
			s.mu.Unlock()
			continue
		case <-ctx.Done():
		case <-s.ctx.Done():
		}
		s.withdraw(t)
		err = s.stopped(ctx)
	}
	return nil, err
}

func (s *Scheduler) withdraw(t *ticket) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if t.line != nil {
		s.dequeue(t)
		s.forgetIdle(t.actor)
	} else if g := <-t.answer; g.worker != nil {
		s.vacate(t, g.worker)
	}
}

// holdOutputs turns a result whose blobs are gone into a reason to run again.
func (s *Scheduler) holdOutputs(ctx context.Context, org string, out *Outcome) {
	result := out.Response.GetResult()
	if result == nil {
		return
	}
	release, err := HoldOutputs(context.WithoutCancel(ctx), s.storage, org, result)
	switch {
	case err == nil:
		out.Release = release
	case out.code() == codes.OK:
		*out = Failure(status.Errorf(codes.Unavailable, "keep the outputs of worker %s: %v", out.Worker, err))
	default:
		out.Response.Result = nil
	}
}
