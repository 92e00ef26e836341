package remote

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	repb "github.com/bazelbuild/remote-apis/build/bazel/remote/execution/v2"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/ciresk/ciresk/cas"
	"github.com/ciresk/ciresk/execution/lease"
)

// cancelWait is how long a cancelled lease stays live, for the worker to store the output so far.
const cancelWait = 10 * time.Second

// A session is one connected worker, as the scheduler sees it.
type session struct {
	ctx    context.Context
	hub    *Hub
	caller cas.Caller
	outbox outbox[lease.FromCell]
	offer  atomic.Pointer[lease.Offer]
	pusher *pusher
}

type liveLease struct {
	ctx      context.Context
	session  *session
	org      string
	progress lease.Progress
	result   chan *lease.Result
}

func newSession(ctx context.Context, h *Hub, caller cas.Caller) *session {
	return &session{ctx: ctx, hub: h, caller: caller, outbox: newOutbox[lease.FromCell](ctx), pusher: newPusher()}
}

func (s *session) Offer() *lease.Offer { return s.offer.Load() }

func (s *session) Run(ctx context.Context, l *lease.Lease, blobs cas.Blobs, progress lease.Progress) *repb.ExecuteResponse {
	live, end := context.WithCancel(s.ctx)
	defer end()
	held := &liveLease{ctx: live, session: s, org: l.GetOrg(), progress: progress, result: make(chan *lease.Result, 1)}
	defer s.hub.open(l.GetId(), held)()

	s.outbox.send(&lease.FromCell{Kind: &lease.FromCell_Assignment{Assignment: &lease.Assignment{Lease: l, Blobs: s.pusher.pick(ctx, blobs, l)}}})
	cancelled := ctx.Done()
	var giveUp <-chan time.Time
	for {
		select {
		case result := <-held.result:
			return storeOutputs(live, blobs, result)
		case <-cancelled:
			cancelled, giveUp = nil, time.After(cancelWait)
			s.outbox.send(&lease.FromCell{Kind: &lease.FromCell_Cancel{Cancel: l.GetId()}})
		case <-giveUp:
			return failure(codes.Canceled, "the worker did not confirm the cancel")
		case <-live.Done():
			return failure(codes.Unavailable, "the worker's session ended")
		}
	}
}

func storeOutputs(ctx context.Context, blobs cas.Blobs, result *lease.Result) *repb.ExecuteResponse {
	if err := blobs.Put(ctx, hashAll(result.GetBlobs())...); errors.Is(err, cas.ErrFull) {
		return failure(codes.ResourceExhausted, "store the outputs: %v", err)
	} else if err != nil {
		return failure(codes.Unavailable, "store the outputs: %v", err)
	}
	response := result.GetResponse()
	if response != nil {
		response.CachedResult = false
	}
	return response
}

func hashAll(contents [][]byte) []cas.Blob {
	blobs := make([]cas.Blob, len(contents))
	for i, data := range contents {
		blobs[i] = cas.NewBlob(data)
	}
	return blobs
}

func failure(code codes.Code, format string, args ...any) *repb.ExecuteResponse {
	return &repb.ExecuteResponse{Status: status.Newf(code, format, args...).Proto()}
}

// handle ignores whatever names a lease that is stale or belongs to another session.
func (s *session) handle(m *lease.FromWorker) {
	switch kind := m.GetKind().(type) {
	case *lease.FromWorker_Offer:
		s.offer.Store(kind.Offer)
	case *lease.FromWorker_Started:
		if held := s.lease(kind.Started.GetLeaseId()); held != nil {
			cpus := kind.Started.GetCpus()
			if most := max(s.Offer().GetCpus(), 0); !(cpus >= 0 && cpus <= most) {
				cpus = most
			}
			held.progress.Started(cpus)
		}
	case *lease.FromWorker_Output:
		if held := s.lease(kind.Output.GetLeaseId()); held != nil {
			held.progress.Output(kind.Output.GetChunk())
		}
	case *lease.FromWorker_Result:
		if held := s.lease(kind.Result.GetLeaseId()); held != nil {
			select {
			case held.result <- kind.Result:
			default:
			}
		}
	}
}

func (s *session) lease(id string) *liveLease {
	if held := s.hub.find(id); held != nil && held.session == s {
		return held
	}
	return nil
}

func (h *Hub) open(id string, held *liveLease) (forget func()) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.leases[id] = held
	return func() {
		h.mu.Lock()
		defer h.mu.Unlock()
		delete(h.leases, id)
	}
}

func (h *Hub) find(id string) *liveLease {
	h.mu.Lock()
	defer h.mu.Unlock()
	if held := h.leases[id]; held != nil && held.ctx.Err() == nil {
		return held
	}
	return nil
}
