// Package rig gives the tests of execution a real store and a worker that they steer.
package rig

import (
	"context"
	"crypto/rand"
	"testing"

	repb "github.com/bazelbuild/remote-apis/build/bazel/remote/execution/v2"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/ciresk/ciresk/cas"
	"github.com/ciresk/ciresk/cas/store"
	"github.com/ciresk/ciresk/execution/lease"
)

// Store opens an empty store, of the default size if maxBytes is 0.
func Store(t testing.TB, maxBytes int64) *store.Store {
	t.Helper()
	s, err := store.Open(t.TempDir(), store.Options{MaxBytes: maxBytes})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { s.Close() })
	return s
}

// Put stores one blob.
func Put(t testing.TB, blobs cas.Blobs, data []byte) cas.Digest {
	t.Helper()
	blob := cas.NewBlob(data)
	if err := blobs.Put(context.Background(), blob); err != nil {
		t.Fatal(err)
	}
	return blob.Digest
}

// PutMessage stores one message.
func PutMessage(t testing.TB, blobs cas.Blobs, m proto.Message) cas.Digest {
	t.Helper()
	blob, err := cas.Marshal(m)
	if err != nil {
		t.Fatal(err)
	}
	return Put(t, blobs, blob.Data)
}

// Action stores a salted action whose command is named name. Each edit may change it first.
func Action(t testing.TB, blobs cas.Blobs, name string, edits ...func(*repb.Action, *repb.Command)) cas.Digest {
	t.Helper()
	command := &repb.Command{Arguments: []string{name}}
	action := &repb.Action{InputRootDigest: cas.Empty.Proto(), Salt: []byte(rand.Text())}
	for _, edit := range edits {
		edit(action, command)
	}
	if action.CommandDigest == nil {
		action.CommandDigest = PutMessage(t, blobs, command).Proto()
	}
	return PutMessage(t, blobs, action)
}

// Platform is made of names and values in turn.
func Platform(pairs ...string) *repb.Platform {
	p := new(repb.Platform)
	for i := 0; i < len(pairs); i += 2 {
		p.Properties = append(p.Properties, &repb.Platform_Property{Name: pairs[i], Value: pairs[i+1]})
	}
	return p
}

// On is an edit that sets an action's platform.
func On(pairs ...string) func(*repb.Action, *repb.Command) {
	return func(a *repb.Action, _ *repb.Command) { a.Platform = Platform(pairs...) }
}

// Over is an edit that sets an action's input root.
func Over(root cas.Digest) func(*repb.Action, *repb.Command) {
	return func(a *repb.Action, _ *repb.Command) { a.InputRootDigest = root.Proto() }
}

// A Worker hands each lease to the test.
type Worker struct {
	Offered *lease.Offer
	Calls   chan *Call
	// A deaf worker goes on after its lease has ended.
	Deaf bool
}

// NewWorker returns an isolated Linux worker.
func NewWorker(name string, slots int32) *Worker {
	return &Worker{Calls: make(chan *Call, 1000), Offered: &lease.Offer{
		Name: name, Slots: slots, Isolated: true, Cpus: 4, MemoryBytes: 8 << 30,
		Labels: map[string]string{"os": "linux", "arch": "amd64"},
	}}
}

// A Call is a lease that waits for the test to end it.
type Call struct {
	*lease.Lease
	lease.Progress
	Ctx   context.Context
	Blobs cas.Blobs
	reply chan *repb.ExecuteResponse
}

// Offer implements [lease.Runner].
func (w *Worker) Offer() *lease.Offer { return w.Offered }

// StoppedOutput is the standard output of a call whose context ended.
const StoppedOutput = "the output so far"

// Run implements [lease.Runner].
func (w *Worker) Run(ctx context.Context, l *lease.Lease, blobs cas.Blobs, progress lease.Progress) *repb.ExecuteResponse {
	call := &Call{Lease: l, Progress: progress, Ctx: ctx, Blobs: blobs, reply: make(chan *repb.ExecuteResponse, 1)}
	w.Calls <- call
	stopped := ctx.Done()
	if w.Deaf {
		stopped = nil
	}
	select {
	case response := <-call.reply:
		return response
	case <-stopped:
		output := cas.NewBlob([]byte(StoppedOutput))
		if err := blobs.Put(context.WithoutCancel(ctx), output); err != nil {
			return Failed(codes.Unavailable)
		}
		response := Failed(codes.Canceled)
		response.Result = &repb.ActionResult{ExitCode: 137, StdoutDigest: output.Digest.Proto()}
		return response
	}
}

// Name is the name that [Action] was given.
func (c *Call) Name() string { return c.GetCommand().GetArguments()[0] }

// Reply ends the call.
func (c *Call) Reply(response *repb.ExecuteResponse) { c.reply <- response }

// Exit ends the call with a result that has no outputs.
func (c *Call) Exit(code int32) {
	c.Reply(&repb.ExecuteResponse{Result: &repb.ActionResult{ExitCode: code, ExecutionMetadata: &repb.ExecutedActionMetadata{Worker: "rig"}}})
}

// Failed is a response without a result.
func Failed(code codes.Code) *repb.ExecuteResponse {
	return &repb.ExecuteResponse{Status: status.New(code, "as the test asked").Proto()}
}
