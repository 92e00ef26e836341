package execution

import (
	"context"
	"crypto/rand"
	"time"

	"cloud.google.com/go/longrunning/autogen/longrunningpb"
	repb "github.com/bazelbuild/remote-apis/build/bazel/remote/execution/v2"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/ciresk/ciresk/cas"
)

// A realm is the callers that may share runs and see each other's operations.
type realm struct {
	org       string
	untrusted bool
	// partition is where results are recorded, if anywhere.
	partition string
	records   bool
}

func realmOf(c cas.Caller) realm {
	r := realm{org: c.Org, untrusted: c.Untrusted}
	if len(c.Partitions) > 0 {
		r.partition, r.records = c.Partitions[0], true
	}
	return r
}

type flightKey struct {
	realm
	action cas.Digest
}

// A flight is one run. It goes on for as long as any operation has joined it.
// The service's mutex guards the fields after stop.
type flight struct {
	service  *Service
	key      flightKey
	priority *Priority
	stop     context.CancelFunc

	joined  int
	stage   repb.ExecutionStage_Value
	outcome *Outcome
	changed chan struct{}
}

type operationKey struct {
	realm
	name string
}

func newOperationKey(c cas.Caller) operationKey {
	return operationKey{realmOf(c), "operations/" + rand.Text()}
}

// An operation is one caller's interest in a flight, so that cancelling it
// leaves the others alone. The service's mutex guards it.
type operation struct {
	key      operationKey
	flight   *flight
	attached int
	abandon  *time.Timer
	// final is set once the operation has left its flight with an answer.
	final *longrunningpb.Operation
}

// start returns an attached operation for a new flight, or for one that it joins.
func (s *Service) start(ctx context.Context, caller cas.Caller, action cas.Digest, priority int32) (*operation, error) {
	in, err := LoadInputs(ctx, s.storage, caller.Org, action)
	if err != nil {
		return nil, err
	}
	release := in.Release
	defer func() { release() }()
	conditions, err := s.conditions(caller, in.Platform())
	if err != nil {
		return nil, err
	}
	if caller.Untrusted {
		priority = max(priority, 0)
	}
	key := flightKey{realmOf(caller), action}
	op := &operation{key: newOperationKey(caller), attached: 1}

	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ctx.Err() != nil {
		return nil, errClosed
	}
	f := s.flights[key]
	if f == nil {
		running, stop := context.WithCancel(s.ctx)
		f = &flight{
			service: s, key: key, priority: NewPriority(priority), stop: stop,
			stage: repb.ExecutionStage_QUEUED, changed: make(chan struct{}),
		}
		if !in.Action.GetDoNotCache() {
			s.flights[key] = f
		}
		req := Request{Org: caller.Org, Actor: caller.Name, Action: action, Priority: f.priority, Conditions: conditions, Observer: f}
		release = func() {}
		s.running.Go(func() { f.run(running, req, in) })
	}
	f.priority.Raise(priority)
	f.joined++
	op.flight = f
	s.operations[op.key] = op
	return op, nil
}

// run records the result before anyone hears of it.
func (f *flight) run(ctx context.Context, req Request, in *Inputs) {
	s := f.service
	defer f.stop()
	defer in.Release()
	out := s.executor.Run(ctx, req)
	// A request with skip_cache_lookup must not get a result that was visible before it was sent.
	s.mu.Lock()
	f.admitNoMore()
	s.mu.Unlock()
	result := out.Response.GetResult()
	if f.key.records && !in.Action.GetDoNotCache() && out.code() == codes.OK && result.GetExitCode() == 0 && ctx.Err() == nil {
		err := addPlatform(result, in.Platform())
		if err == nil {
			err = s.storage.Results(f.key.org, f.key.partition).Put(ctx, f.key.action, result)
		}
		if err != nil {
			s.opts.Log.Warn("cannot record a result", "action", f.key.action, "error", err)
			out.Response.Message = "the result was not cached: " + err.Error()
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	f.outcome = &out
	f.announce()
	if f.joined == 0 {
		out.Release()
	}
}

func (f *flight) admitNoMore() {
	if f.service.flights[f.key] == f {
		delete(f.service.flights, f.key)
	}
}

func (f *flight) announce() {
	close(f.changed)
	f.changed = make(chan struct{})
}

func (f *flight) setStage(stage repb.ExecutionStage_Value) {
	f.service.mu.Lock()
	defer f.service.mu.Unlock()
	if f.stage != stage {
		f.stage = stage
		f.announce()
	}
}

func (f *flight) Queued()                 { f.setStage(repb.ExecutionStage_QUEUED) }
func (f *flight) Started(string, float64) { f.setStage(repb.ExecutionStage_EXECUTING) }
func (f *flight) Output([]byte)           {}

// attach finds a live operation, which the caller must detach from, or else a finished one's last state.
func (s *Service) attach(ctx context.Context, name string) (*operation, *longrunningpb.Operation, error) {
	caller, err := executingCaller(ctx)
	if err != nil {
		return nil, nil, err
	}
	key := operationKey{realmOf(caller), name}
	s.mu.Lock()
	defer s.mu.Unlock()
	if op := s.operations[key]; op != nil {
		op.attached++
		op.keep()
		return op, nil, nil
	}
	if done, ok := s.finished.Get(key); ok {
		return nil, done, nil
	}
	return nil, nil, status.Errorf(codes.NotFound, "no operation %.100q; execute the action again", name)
}

func (op *operation) keep() {
	if op.abandon != nil {
		op.abandon.Stop()
		op.abandon = nil
	}
}

func (s *Service) detach(op *operation, delivered bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	op.attached--
	if delivered {
		s.leave(op)
	}
	if op.attached > 0 || s.operations[op.key] == nil {
		return
	}
	var timer *time.Timer
	timer = time.AfterFunc(reattachWait, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if op.abandon == timer {
			s.leave(op)
		}
	})
	op.abandon = timer
}

// leave takes an operation off its flight. The last to leave stops the run, or unpins its outputs.
func (s *Service) leave(op *operation) {
	if s.operations[op.key] == nil {
		return
	}
	delete(s.operations, op.key)
	op.keep()
	if op.final != nil {
		s.remember(op.key, op.final)
	}
	f := op.flight
	if f.joined--; f.joined > 0 {
		return
	}
	f.admitNoMore()
	f.stop()
	if f.outcome != nil {
		f.outcome.Release()
	}
}

func (s *Service) cancelOperation(op *operation) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if op.flight.outcome != nil || op.final != nil {
		return
	}
	cancelled := status.New(codes.Canceled, "the operation was cancelled")
	op.final = completed(op.key.name, op.flight.key.action, &repb.ExecuteResponse{Status: cancelled.Proto()})
	s.leave(op)
	op.flight.announce()
}

func (s *Service) remember(key operationKey, done *longrunningpb.Operation) {
	const overhead = 512
	s.finished.Put(key, done, proto.Size(done)+overhead)
}

// state describes an operation, and returns a channel that is closed when that may have changed.
func (s *Service) state(op *operation) (*longrunningpb.Operation, <-chan struct{}) {
	s.mu.Lock()
	defer s.mu.Unlock()
	f := op.flight
	switch {
	case op.final != nil:
	case f.outcome != nil && s.ctx.Err() == nil:
		op.final = completed(op.key.name, f.key.action, f.outcome.Response)
	default:
		return inStage(op.key.name, f.key.action, f.stage), f.changed
	}
	return op.final, nil
}

func inStage(name string, action cas.Digest, stage repb.ExecutionStage_Value) *longrunningpb.Operation {
	// Only text that is not UTF-8 fails to encode, and this has none.
	metadata, _ := anypb.New(&repb.ExecuteOperationMetadata{Stage: stage, ActionDigest: action.Proto(), DigestFunction: repb.DigestFunction_SHA256})
	return &longrunningpb.Operation{Name: name, Metadata: metadata}
}

// completed never uses the operation's own error field, which REAPI forbids.
func completed(name string, action cas.Digest, response *repb.ExecuteResponse) *longrunningpb.Operation {
	packed, err := anypb.New(response)
	if err != nil {
		packed, _ = anypb.New(&repb.ExecuteResponse{Status: status.Newf(codes.Internal, "encode the result: %q", err).Proto()})
	}
	op := inStage(name, action, repb.ExecutionStage_COMPLETED)
	op.Done, op.Result = true, &longrunningpb.Operation_Response{Response: packed}
	return op
}
