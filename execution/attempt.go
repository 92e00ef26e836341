package execution

import (
	"context"
	"crypto/rand"
	"sync"
	"time"

	repb "github.com/bazelbuild/remote-apis/build/bazel/remote/execution/v2"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/ciresk/ciresk/execution/lease"
)

// lease runs l on w until the worker answers, is lost, or outstays the lease.
// The status UNAVAILABLE means that another attempt may do better.
func (s *Scheduler) lease(ctx context.Context, w *Member, observer Observer, l *lease.Lease) Outcome {
	l.Id = rand.Text()
	p := &progress{worker: w.name, observer: observer}
	running, stop := context.WithCancel(ctx)
	defer stop()
	answer := make(chan *repb.ExecuteResponse, 1)

	// The mutex orders this against Close, which waits for every runner.
	s.mu.Lock()
	if s.ctx.Err() != nil {
		s.mu.Unlock()
		return Failure(errClosed)
	}
	s.leases.Go(func() { answer <- w.runner.Run(running, l, s.storage.Blobs(l.GetOrg()), p) })
	s.mu.Unlock()

	length := l.GetTimeout().AsDuration() + leaseSlack
	expiry := time.NewTimer(length)
	defer expiry.Stop()
	var response *repb.ExecuteResponse
	var lost error
	select {
	case response = <-answer:
	case <-ctx.Done():
		expiry.Reset(stopWait)
		select {
		case response = <-answer:
		case <-expiry.C:
		case <-w.ctx.Done():
		}
	case <-w.ctx.Done():
	case <-expiry.C:
		lost = status.Errorf(codes.Unavailable, "the lease of worker %s expired after %s", w.name, length)
	case <-s.ctx.Done():
		lost = errClosed
	}
	elapsed, cpus := p.end()
	// A worker that is going away may have killed the command, so its answer is no verdict.
	if w.ctx.Err() != nil && ctx.Err() == nil {
		lost = status.Errorf(codes.Unavailable, "lost worker %s: %v", w.name, context.Cause(w.ctx))
	}

	out := Outcome{Response: response, Release: func() {}}
	switch {
	case lost != nil:
		return Failure(lost)
	case response == nil && ctx.Err() != nil:
		out = Failure(ctx.Err())
	case out.code() == codes.OK && response.GetResult() == nil:
		return Failure(status.Errorf(codes.Internal, "worker %s reported success without a result", w.name))
	}
	out.Worker, out.CPUs = w.name, cpus
	out.Ran = min(commandTime(response.GetResult(), elapsed), length)
	return out
}

// commandTime takes the worker's word only where it is less than the cell saw.
func commandTime(result *repb.ActionResult, seen time.Duration) time.Duration {
	m := result.GetExecutionMetadata()
	if m.GetExecutionStartTimestamp() == nil || m.GetExecutionCompletedTimestamp() == nil {
		return seen
	}
	return min(max(m.GetExecutionCompletedTimestamp().AsTime().Sub(m.GetExecutionStartTimestamp().AsTime()), 0), seen)
}

// progress passes one lease's events on, until the lease is stale.
type progress struct {
	worker string

	mu       sync.Mutex
	observer Observer
	started  time.Time
	cpus     float64
}

func (p *progress) Started(cpus float64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.started, p.cpus = time.Now(), cpus
	if p.observer != nil {
		p.observer.Started(p.worker, cpus)
	}
}

func (p *progress) Output(chunk []byte) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.observer != nil {
		p.observer.Output(chunk)
	}
}

// end returns how long ago the command started, and with how many vCPUs.
func (p *progress) end() (time.Duration, float64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.observer = nil
	if p.started.IsZero() {
		return 0, 0
	}
	return time.Since(p.started), p.cpus
}
