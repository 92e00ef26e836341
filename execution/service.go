package execution

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"strings"
	"sync"
	"time"

	"cloud.google.com/go/longrunning/autogen/longrunningpb"
	repb "github.com/bazelbuild/remote-apis/build/bazel/remote/execution/v2"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/anypb"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/ciresk/ciresk/cas"
	"github.com/ciresk/ciresk/cas/recent"
	"github.com/ciresk/ciresk/cas/server"
	"github.com/ciresk/ciresk/execution/lease"
)

const (
	// repeatEvery keeps a silent run's stream alive; Bazel gives up after a minute.
	repeatEvery = 15 * time.Second
	// reattachWait is how long an operation that nobody waits for goes on.
	reattachWait = time.Minute
	// finishedBytes bounds the delivered operations that can still be asked for.
	finishedBytes = 16 << 20
)

// An Executor runs actions, as a [Scheduler] does.
type Executor interface {
	Run(ctx context.Context, req Request) Outcome
	Offers(org string, p *repb.Platform, untrusted bool) []*lease.Offer
}

// ServiceOptions configure [Register].
type ServiceOptions struct {
	// Egress decides what an action that sets [lease.PropNetwork] may reach, or
	// refuses it with an error. If it is nil, every such action is refused.
	Egress func(org string, untrusted bool, network string) (*lease.Egress, error)
	Log    *slog.Logger
}

// A Service adds the action cache, merging and operations to an [Executor].
type Service struct {
	storage  cas.Storage
	executor Executor
	opts     ServiceOptions
	ctx      context.Context
	cancel   context.CancelFunc
	running  sync.WaitGroup

	mu         sync.Mutex
	flights    map[flightKey]*flight
	operations map[operationKey]*operation
	finished   *recent.Map[operationKey, *longrunningpb.Operation]
}

// Register serves Execution and Operations. It authorizes by [cas.CallerFrom].
func Register(r grpc.ServiceRegistrar, storage cas.Storage, executor Executor, opts ServiceOptions) *Service {
	opts.Log = cmp.Or(opts.Log, slog.New(slog.DiscardHandler))
	ctx, cancel := context.WithCancel(context.Background())
	s := &Service{
		storage: WithCurrentTools(storage, executor), executor: executor, opts: opts, ctx: ctx, cancel: cancel,
		flights:    map[flightKey]*flight{},
		operations: map[operationKey]*operation{},
		finished:   recent.New[operationKey, *longrunningpb.Operation](finishedBytes),
	}
	repb.RegisterExecutionServer(r, s)
	longrunningpb.RegisterOperationsServer(r, operationsServer{service: s})
	return s
}

// Close stops the runs, and ends their streams with UNAVAILABLE so that clients try again.
func (s *Service) Close() {
	s.mu.Lock()
	s.cancel()
	for _, op := range s.operations {
		s.leave(op)
	}
	s.mu.Unlock()
	s.running.Wait()
}

func executingCaller(ctx context.Context) (cas.Caller, error) {
	caller := cas.CallerFrom(ctx)
	if !caller.Can(cas.RightExecute) || caller.Org == "" {
		return caller, status.Error(codes.PermissionDenied, "this key may not execute actions; create one that may with `ciresk key create`")
	}
	return caller, nil
}

// Execute implements [repb.ExecutionServer].
func (s *Service) Execute(req *repb.ExecuteRequest, stream repb.Execution_ExecuteServer) error {
	ctx := stream.Context()
	caller, err := executingCaller(ctx)
	if err != nil {
		return err
	}
	if f := req.GetDigestFunction(); f != repb.DigestFunction_UNKNOWN && f != repb.DigestFunction_SHA256 {
		return status.Errorf(codes.InvalidArgument, "digest function %s is not supported; use SHA256", f)
	}
	action, err := cas.FromProto(req.GetActionDigest())
	if err != nil {
		return server.Status(err)
	}
	priority := req.GetExecutionPolicy().GetPriority()
	if priority < server.MinPriority || priority > server.MaxPriority {
		return status.Errorf(codes.InvalidArgument, "priority %d: want %d to %d", priority, server.MinPriority, server.MaxPriority)
	}
	if server.WantsInline(req) && caller.Can(cas.RightRead) {
		stream = inliningStream{stream, s.storage.Blobs(caller.Org), req}
	}
	if !req.GetSkipCacheLookup() {
		if result := s.lookUp(ctx, caller, action); result != nil {
			key := newOperationKey(caller)
			done := completed(key.name, action, &repb.ExecuteResponse{Result: result, CachedResult: true})
			s.remember(key, done)
			return stream.Send(done)
		}
	}
	op, err := s.start(ctx, caller, action, priority)
	if err != nil {
		return server.Status(err)
	}
	return s.follow(op, stream)
}

// An inliningStream adds contents for one caller, and so to nothing that is shared or kept.
type inliningStream struct {
	repb.Execution_ExecuteServer
	blobs cas.Blobs
	hints server.Hints
}

// Send leaves the contents out on any failure, as they are only a hint.
func (s inliningStream) Send(op *longrunningpb.Operation) error {
	response := new(repb.ExecuteResponse)
	if op.GetDone() && op.GetResponse().UnmarshalTo(response) == nil && response.GetResult() != nil &&
		server.Inline(s.Context(), s.blobs, s.hints, response.GetResult()) == nil {
		if packed, err := anypb.New(response); err == nil {
			op = &longrunningpb.Operation{Name: op.GetName(), Metadata: op.GetMetadata(), Done: true, Result: &longrunningpb.Operation_Response{Response: packed}}
		}
	}
	return s.Execution_ExecuteServer.Send(op)
}

// lookUp treats a cache that fails as a miss.
func (s *Service) lookUp(ctx context.Context, caller cas.Caller, action cas.Digest) *repb.ActionResult {
	for _, partition := range caller.Partitions {
		result, err := s.storage.Results(caller.Org, partition).Get(ctx, action)
		// A client may have stored a failure, which must not stand in for a run.
		if err == nil && result.GetExitCode() == 0 {
			return result
		}
		if err != nil && !errors.Is(err, cas.ErrNotFound) && ctx.Err() == nil {
			s.opts.Log.Warn("cannot read the action cache", "action", action, "error", err)
		}
	}
	return nil
}

func (s *Service) conditions(caller cas.Caller, p *repb.Platform) (*lease.Conditions, error) {
	c := &lease.Conditions{Untrusted: caller.Untrusted, WarmGroup: "reapi"}
	// What an action leaves behind can change the next one's result, so it stays with its caller.
	if len(lease.Values(p, lease.PropKeep))+len(lease.Values(p, lease.PropHostTools)) > 0 {
		c.WarmGroup += "/" + caller.Name
	}
	network := strings.Join(lease.Values(p, lease.PropNetwork), ",")
	if network == "" || network == "none" {
		return c, nil
	}
	err := errors.New("this cell gives REAPI actions no network")
	if s.opts.Egress != nil {
		c.Egress, err = s.opts.Egress(caller.Org, caller.Untrusted, network)
	}
	if err != nil {
		return nil, status.Errorf(codes.PermissionDenied, "platform property %s=%.200q: %v", lease.PropNetwork, network, err)
	}
	return c, nil
}

// WaitExecution implements [repb.ExecutionServer].
func (s *Service) WaitExecution(req *repb.WaitExecutionRequest, stream repb.Execution_WaitExecutionServer) error {
	op, done, err := s.attach(stream.Context(), req.GetName())
	switch {
	case err != nil:
		return err
	case done != nil:
		return stream.Send(done)
	}
	return s.follow(op, stream)
}

// follow streams an attached operation until it is done, and detaches from it.
func (s *Service) follow(op *operation, stream repb.Execution_ExecuteServer) error {
	delivered := false
	defer func() { s.detach(op, delivered) }()
	repeat := time.NewTicker(repeatEvery)
	defer repeat.Stop()
	for s.ctx.Err() == nil {
		state, changed := s.state(op)
		if err := stream.Send(state); err != nil {
			return err
		}
		if delivered = state.GetDone(); delivered {
			return nil
		}
		select {
		case <-changed:
		case <-repeat.C:
		case <-s.ctx.Done():
		case <-stream.Context().Done():
			return status.FromContextError(stream.Context().Err()).Err()
		}
	}
	return errClosed
}

type operationsServer struct {
	longrunningpb.UnimplementedOperationsServer
	service *Service
}

func (o operationsServer) GetOperation(ctx context.Context, req *longrunningpb.GetOperationRequest) (*longrunningpb.Operation, error) {
	op, state, err := o.service.attach(ctx, req.GetName())
	if op != nil {
		state, _ = o.service.state(op)
		o.service.detach(op, state.GetDone())
	}
	return state, err
}

func (o operationsServer) CancelOperation(ctx context.Context, req *longrunningpb.CancelOperationRequest) (*emptypb.Empty, error) {
	op, _, err := o.service.attach(ctx, req.GetName())
	if err != nil {
		return nil, err
	}
	if op != nil {
		o.service.cancelOperation(op)
		o.service.detach(op, false)
	}
	return &emptypb.Empty{}, nil
}
