package upstream

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"cloud.google.com/go/longrunning/autogen/longrunningpb"
	repb "github.com/bazelbuild/remote-apis/build/bazel/remote/execution/v2"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/ciresk/ciresk/cas"
	"github.com/ciresk/ciresk/execution"
)

const (
	// With the wait doubling from firstRetry, the attempts span about 15 s.
	attempts   = 7
	firstRetry = 250 * time.Millisecond
	cancelWait = 2 * time.Second
)

func (c *Cluster) run(ctx context.Context, t *task) execution.Outcome {
	defer c.move(t, load{})
	for attempt := 1; ; attempt++ {
		c.move(t, load{queued: 1})
		if t.Observer != nil {
			t.Observer.Queued()
		}
		// After a failure nothing is taken for granted about what the cluster holds.
		out, err := c.attempt(ctx, t, attempt > 1)
		switch {
		case err == nil:
			return out
		case ctx.Err() != nil:
			return execution.Failure(ctx.Err())
		case !retriable(err):
			return execution.Failure(status.Errorf(codes.FailedPrecondition, "the upstream cluster did not run the task: %v", err))
		case attempt == attempts:
			return execution.Failure(status.Errorf(codes.Unavailable, "gave up on the upstream cluster after %d attempts: %v", attempt, err))
		}
		c.opts.Log.Warn("the upstream cluster gave no result", "action", t.Action, "attempt", attempt, "error", err)
		pause(ctx, attempt)
	}
}

func pause(ctx context.Context, attempt int) {
	wait := firstRetry << (attempt - 1)
	select {
	case <-time.After(wait*3/4 + rand.N(wait/2)):
	case <-ctx.Done():
	}
}

func retriable(err error) bool {
	s := status.Convert(err)
	switch s.Code() {
	case codes.Unavailable, codes.Aborted, codes.ResourceExhausted, codes.Internal, codes.NotFound, codes.Canceled:
		return true
	case codes.FailedPrecondition:
		return slices.ContainsFunc(s.Details(), func(detail any) bool {
			failure, _ := detail.(*errdetails.PreconditionFailure)
			return slices.ContainsFunc(failure.GetViolations(), func(v *errdetails.PreconditionFailure_Violation) bool { return v.GetType() == "MISSING" })
		})
	}
	return isMissing(err)
}

func (c *Cluster) attempt(ctx context.Context, t *task, distrust bool) (execution.Outcome, error) {
	capabilities, err := c.remote.Capabilities(ctx)
	if err != nil {
		return execution.Outcome{}, err
	}
	if err := checkCapabilities(capabilities); err != nil {
		return execution.Outcome{}, err
	}
	action, blobs, err := c.wrap(t)
	if err != nil {
		return execution.Outcome{}, err
	}
	if err := c.upload(ctx, t, blobs, distrust); err != nil {
		return execution.Outcome{}, fmt.Errorf("upload the inputs: %w", err)
	}
	sent := time.Now()
	response, err := c.execute(ctx, t, action, priorityWithin(capabilities, t.Priority.Value()))
	if err != nil {
		return execution.Outcome{}, err
	}
	if err := status.ErrorProto(response.GetStatus()); err != nil {
		return execution.Outcome{}, err
	}
	c.started(t)
	return c.unwrap(ctx, t, response.GetResult(), sent)
}

func checkCapabilities(c *repb.ServerCapabilities) error {
	e, high := c.GetExecutionCapabilities(), c.GetHighApiVersion()
	switch {
	case !e.GetExecEnabled():
		return fmt.Errorf("it does not offer execution to this cell; check its address, instance name and headers")
	case e.GetDigestFunction() != repb.DigestFunction_SHA256 && !slices.Contains(e.GetDigestFunctions(), repb.DigestFunction_SHA256):
		return fmt.Errorf("it does not execute with SHA-256 digests")
	case high.GetMajor() < 2 || high.GetMajor() == 2 && high.GetMinor() < 1:
		return fmt.Errorf("it speaks REAPI %d.%d, and the cell needs 2.1 or later", high.GetMajor(), high.GetMinor())
	}
	return nil
}

// priorityWithin returns the nearest priority that the cluster accepts. Every cluster accepts 0.
func priorityWithin(c *repb.ServerCapabilities, want int32) int32 {
	distance := func(p int32) int64 { return max(int64(p)-int64(want), int64(want)-int64(p)) }
	var best int32
	for _, r := range c.GetExecutionCapabilities().GetExecutionPriorityCapabilities().GetPriorities() {
		if p := min(max(want, r.GetMinPriority()), r.GetMaxPriority()); distance(p) < distance(best) {
			best = p
		}
	}
	return best
}

func (c *Cluster) started(t *task) {
	if t.load.running > 0 {
		return
	}
	c.move(t, load{running: 1})
	if t.Observer != nil {
		t.Observer.Started(workerName, c.opts.CPUs)
	}
}

// execute follows one operation to its end, across broken streams.
func (c *Cluster) execute(ctx context.Context, t *task, action cas.Digest, priority int32) (*repb.ExecuteResponse, error) {
	service := repb.NewExecutionClient(c.remote.Conn())
	large := grpc.MaxCallRecvMsgSize(cas.MaxMessageBytes)
	streaming, stop := context.WithCancel(context.WithoutCancel(ctx))
	defer stop()
	// A cancel needs the operation's name, so it waits a little for the first message.
	unnamed, named := context.WithCancel(streaming)
	defer named()
	defer context.AfterFunc(ctx, func() {
		select {
		case <-unnamed.Done():
		case <-time.After(cancelWait):
		}
		stop()
	})()
	stream, err := service.Execute(streaming, &repb.ExecuteRequest{
		InstanceName: c.remote.Instance(), ActionDigest: action.Proto(), SkipCacheLookup: true,
		ExecutionPolicy: &repb.ExecutionPolicy{Priority: priority},
	}, large)
	name, breaks := "", 0
	for {
		var op *longrunningpb.Operation
		if err == nil {
			op, err = stream.Recv()
		}
		if err != nil {
			// An end of stream has the code Unknown.
			code := status.Code(err)
			broken := code == codes.Unavailable || code == codes.Internal || code == codes.Unknown || code == codes.DeadlineExceeded
			if breaks++; !broken || name == "" || breaks == attempts || ctx.Err() != nil {
				c.cancel(ctx, name)
				if broken {
					err = status.Errorf(codes.Unavailable, "follow the operation: %v", err)
				}
				return nil, err
			}
			pause(ctx, breaks)
			stream, err = service.WaitExecution(streaming, &repb.WaitExecutionRequest{Name: name}, large)
			continue
		}
		name, breaks = op.GetName(), 0
		named()
		if op.GetDone() {
			return responseOf(op)
		}
		if m := new(repb.ExecuteOperationMetadata); op.GetMetadata().UnmarshalTo(m) == nil && m.GetStage() == repb.ExecutionStage_EXECUTING {
			c.started(t)
		}
	}
}

func responseOf(op *longrunningpb.Operation) (*repb.ExecuteResponse, error) {
	if err := status.ErrorProto(op.GetError()); err != nil {
		return nil, err
	}
	response := new(repb.ExecuteResponse)
	if err := op.GetResponse().UnmarshalTo(response); err != nil {
		return nil, fmt.Errorf("decode the cluster's response: %w", err)
	}
	return response, nil
}

// cancel may fail: clusters without the Operations service stop a run that nobody waits for.
func (c *Cluster) cancel(ctx context.Context, name string) {
	if name == "" {
		return
	}
	ctx, stop := context.WithTimeout(context.WithoutCancel(ctx), cancelWait)
	defer stop()
	_, _ = longrunningpb.NewOperationsClient(c.remote.Conn()).CancelOperation(ctx, &longrunningpb.CancelOperationRequest{Name: name})
}
