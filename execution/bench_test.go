package execution_test

import (
	"context"
	"fmt"
	"sync"
	"testing"

	repb "github.com/bazelbuild/remote-apis/build/bazel/remote/execution/v2"

	"github.com/ciresk/ciresk/cas"
	"github.com/ciresk/ciresk/execution"
	"github.com/ciresk/ciresk/execution/internal/rig"
	"github.com/ciresk/ciresk/execution/lease"
)

// A gatedWorker ends one action for each value that it receives.
type gatedWorker struct {
	*rig.Worker
	gate <-chan struct{}
}

func (w gatedWorker) Run(ctx context.Context, _ *lease.Lease, _ cas.Blobs, _ lease.Progress) *repb.ExecuteResponse {
	select {
	case <-w.gate:
	case <-ctx.Done():
	}
	return &repb.ExecuteResponse{Result: new(repb.ActionResult)}
}

type queueCounter struct {
	execution.Observer
	queued chan<- struct{}
}

func (q queueCounter) Queued() { q.queued <- struct{}{} }

// BenchmarkLease times one action ending, the next being leased, and a new one
// being queued, while the queue keeps its length.
func BenchmarkLease(b *testing.B) {
	const workers = 500
	for _, queue := range []int{100, 1000, 10_000, 50_000} {
		b.Run(fmt.Sprintf("workers=%d/queued=%d", workers, queue), func(b *testing.B) {
			storage := rig.Store(b, 0)
			s := execution.New(storage, execution.Options{})
			gate, queued := make(chan struct{}), make(chan struct{}, workers+queue)
			for i := range workers {
				s.Attach(b.Context(), "", gatedWorker{rig.NewWorker(fmt.Sprint(i), 1), gate})
			}
			var actions []cas.Digest
			for i := range 4 {
				actions = append(actions, rig.Action(b, storage.Blobs(org), "x", rig.On(lease.PropCPU, fmt.Sprint(1+i))))
			}
			ctx, stop := context.WithCancel(b.Context())
			var clients sync.WaitGroup
			for i := range workers + queue {
				req := execution.Request{Org: org, Actor: fmt.Sprint(i % 50), Action: actions[i%len(actions)], Observer: queueCounter{queued: queued}}
				clients.Go(func() {
					for ctx.Err() == nil {
						s.Run(ctx, req).Release()
					}
				})
				<-queued
			}
			for b.Loop() {
				gate <- struct{}{}
				<-queued
			}
			stop()
			clients.Wait()
			s.Close()
		})
	}
}

// BenchmarkHandOff times a whole run on an idle worker that answers at once.
func BenchmarkHandOff(b *testing.B) {
	storage := rig.Store(b, 0)
	s := execution.New(storage, execution.Options{})
	defer s.Close()
	open := make(chan struct{})
	close(open)
	s.Attach(b.Context(), "", gatedWorker{rig.NewWorker("w", 1), open})
	req := execution.Request{Org: org, Action: rig.Action(b, storage.Blobs(org), "x")}
	for b.Loop() {
		s.Run(b.Context(), req).Release()
	}
}
