package remote_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	repb "github.com/bazelbuild/remote-apis/build/bazel/remote/execution/v2"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/ciresk/ciresk/cas"
	"github.com/ciresk/ciresk/cas/client"
	"github.com/ciresk/ciresk/cas/merkle"
	"github.com/ciresk/ciresk/cas/server"
	"github.com/ciresk/ciresk/execution"
	"github.com/ciresk/ciresk/execution/internal/rig"
	"github.com/ciresk/ciresk/execution/lease"
	"github.com/ciresk/ciresk/execution/remote"
)

const org = "acme"

type cell struct {
	testing.TB
	*execution.Scheduler
	storage cas.Storage
	address string
	// requests counts the requests that workers make.
	requests atomic.Int64
}

func newCell(t testing.TB, silenceLimit time.Duration) *cell {
	c := &cell{TB: t, storage: rig.Store(t, 0)}
	c.Scheduler = execution.New(c.storage, execution.Options{Grace: time.Hour, Attempts: 100})
	hub := remote.NewHub(c.Scheduler, remote.HubOptions{SilenceLimit: silenceLimit})
	callers := rig.Callers{
		"shared":  {Rights: cas.RightWork},
		"shared2": {Rights: cas.RightWork},
		"private": {Org: org, Rights: cas.RightWork},
		"user":    {Org: org, Rights: cas.RightRead | cas.RightUpload | cas.RightExecute},
	}
	count := func(ctx context.Context, req any, _ *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
		c.requests.Add(1)
		return handler(ctx, req)
	}
	countStream := func(srv any, stream grpc.ServerStream, _ *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
		c.requests.Add(1)
		return handler(srv, stream)
	}
	s := grpc.NewServer(append(server.GRPCOptions(),
		grpc.ChainUnaryInterceptor(count, callers.Unary, hub.Unary), grpc.ChainStreamInterceptor(countStream, callers.Stream, hub.Stream))...)
	t.Cleanup(server.Register(s, c.storage, server.Options{}))
	hub.Register(s)
	listener := listen(t)
	c.address = listener.Addr().String()
	go s.Serve(listener) //nolint:errcheck // It ends with Stop.
	t.Cleanup(func() { hub.Close(); c.Close(); s.Stop() })
	return c
}

func listen(t testing.TB) net.Listener {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { listener.Close() })
	return listener
}

func plain(address, token string) client.Config {
	return client.Config{Address: address, Token: token}
}

type served struct {
	*rig.Worker
	drain chan struct{}
	kill  func()
	// ended is closed when Serve has returned err.
	ended chan struct{}
	err   error
}

func (c *cell) worker(name, token string) *served {
	w := rig.NewWorker(name, 2)
	return c.serve(w, w, c.address, token)
}

func (c *cell) serve(steered *rig.Worker, runner lease.Runner, address, token string) *served {
	ctx, cancel := context.WithCancel(c.Context())
	w := &served{Worker: steered, drain: make(chan struct{}), kill: cancel, ended: make(chan struct{})}
	cache := rig.Store(c, 0)
	go func() {
		defer close(w.ended)
		w.err = remote.Serve(ctx, remote.Config{Cell: plain(address, token), Runner: runner, Cache: cache, Drain: w.drain})
	}()
	c.Cleanup(func() { <-w.ended })
	return w
}

func (c *cell) start(ctx context.Context, observer execution.Observer, edits ...func(*repb.Action, *repb.Command)) <-chan execution.Outcome {
	req := execution.Request{Org: org, Action: rig.Action(c, c.storage.Blobs(org), "x", edits...), Observer: observer}
	done := make(chan execution.Outcome, 1)
	go func() {
		out := c.Run(ctx, req)
		out.Release()
		done <- out
	}()
	return done
}

func (c *cell) check(err error) {
	c.Helper()
	if err != nil {
		c.Fatal(err)
	}
}

func (c *cell) read(blobs cas.Blobs, d cas.Digest) []byte {
	c.Helper()
	r, err := blobs.Open(c.Context(), d, 0)
	c.check(err)
	defer r.Close()
	data, err := io.ReadAll(r)
	c.check(err)
	return data
}

// tree lays files over base, by their paths.
func (c *cell) tree(base cas.Digest, files map[string]string) cas.Digest {
	blobs := c.storage.Blobs(org)
	editor := merkle.NewReader(blobs, nil).Edit()
	entries := map[string]merkle.Entry{}
	var contents []cas.Blob
	for path, text := range files {
		contents = append(contents, cas.NewBlob([]byte(text)))
		entries[path] = merkle.Entry{Kind: merkle.File, Digest: cas.Sum([]byte(text))}
	}
	root, err := editor.Graft(c.Context(), base, entries)
	c.check(err)
	c.check(blobs.Put(c.Context(), append(contents, editor.Blobs()...)...))
	return root
}

// inputs reads a call's whole tree as its worker would.
func (c *cell) inputs(call *rig.Call) map[string]string {
	root, err := cas.FromProto(call.GetAction().GetInputRootDigest())
	c.check(err)
	paths := map[cas.Digest]string{}
	c.check(merkle.NewReader(call.Blobs, nil).Walk(call.Ctx, root, func(path string, e merkle.Entry) error {
		if e.Kind == merkle.File {
			paths[e.Digest] = path
		}
		return nil
	}))
	files := map[string]string{}
	c.check(call.Blobs.Read(call.Ctx, slices.Collect(maps.Keys(paths)), func(b cas.Blob) error {
		files[paths[b.Digest]] = string(b.Data)
		return nil
	}))
	return files
}

type transcript struct{ strings.Builder }

func (t *transcript) Queued()                             { t.Reset() }
func (t *transcript) Started(worker string, cpus float64) { fmt.Fprintf(t, "%s %g: ", worker, cpus) }
func (t *transcript) Output(chunk []byte)                 { t.Write(chunk) }

func TestASmallEditNeedsNoRequestBesideTheSession(t *testing.T) {
	c := newCell(t, time.Minute)
	w := c.worker("w", "shared")
	files := map[string]string{}
	for i := range 300 {
		files[fmt.Sprintf("d%d/e%d/f%d", i%3, i%7, i)] = fmt.Sprint(i, strings.Repeat("x", 10_000))
	}
	done := c.start(t.Context(), nil, rig.Over(c.tree(cas.Empty, files)))
	call := <-w.Calls
	if !maps.Equal(c.inputs(call), files) || c.requests.Load() == 1 {
		t.Fatalf("the cold tree differs, or all of it was pushed (%d requests)", c.requests.Load())
	}
	call.Exit(0)
	<-done

	before := c.requests.Load()
	files["d0/e0/f0"] = "edited"
	var seen transcript
	done = c.start(t.Context(), &seen, rig.Over(c.tree(cas.Empty, files)))
	call = <-w.Calls
	root, err := cas.FromProto(call.GetAction().GetInputRootDigest())
	c.check(err)
	edited, err := merkle.NewReader(call.Blobs, nil).Lookup(call.Ctx, root, "d0/e0/f0")
	c.check(err)
	call.Started(1000)
	call.Output(c.read(call.Blobs, edited.Digest))
	log := cas.NewBlob([]byte("log"))
	missing, err := call.Blobs.Missing(call.Ctx, []cas.Digest{log.Digest})
	c.check(err)
	c.check(call.Blobs.Write(call.Ctx, missing[0], bytes.NewReader(log.Data)))
	call.Reply(&repb.ExecuteResponse{Result: &repb.ActionResult{StdoutDigest: log.Digest.Proto()}})

	out := <-done
	if got := c.requests.Load() - before; got != 0 || out.Worker != "w" || seen.String() != "w 4: edited" {
		t.Errorf("%d requests, outcome %+v, saw %q", got, out, seen.String())
	}
	if got := c.read(c.storage.Blobs(org), log.Digest); string(got) != "log" {
		t.Errorf("the cell holds the log %q", got)
	}
}

func TestLargeBlobsTravelApartAndInputsAreCached(t *testing.T) {
	c := newCell(t, time.Minute)
	w := c.worker("w", "private")
	input, output := bytes.Repeat([]byte("in"), 3<<20), cas.NewBlob(bytes.Repeat([]byte("out"), 3<<20))
	d := rig.Put(t, c.storage.Blobs(org), input)
	done := c.start(t.Context(), nil)
	call := <-w.Calls
	if !bytes.Equal(c.read(call.Blobs, d), input) {
		t.Error("the input differs")
	}
	c.check(call.Blobs.Write(call.Ctx, output.Digest, bytes.NewReader(output.Data)))
	if err := call.Blobs.Write(call.Ctx, cas.Sum([]byte("a")), strings.NewReader("ab")); !errors.Is(err, cas.ErrInvalid) {
		t.Errorf("writing other bytes: %v", err)
	}
	if err := call.Blobs.Read(call.Ctx, []cas.Digest{cas.Sum([]byte("absent"))}, nil); !errors.Is(err, cas.ErrNotFound) {
		t.Errorf("reading an absent blob: %v", err)
	}
	call.Reply(&repb.ExecuteResponse{Result: &repb.ActionResult{StdoutDigest: output.Digest.Proto()}})
	if out := <-done; out.Response.GetStatus() != nil {
		t.Fatal(out.Response)
	}
	// The lease is over, so only the cache can answer.
	if !bytes.Equal(c.read(call.Blobs, d), input) {
		t.Error("the cached input differs")
	}
}

func TestAWorkerReachesOnlyTheBlobsOfALiveLease(t *testing.T) {
	for _, token := range []string{"shared", "private"} {
		c := newCell(t, time.Minute)
		ours, theirs := rig.Put(t, c.storage.Blobs(org), []byte("ours")), rig.Put(t, c.storage.Blobs("other"), []byte("theirs"))
		dial := func(token string) *client.Client {
			conn, err := client.Dial(plain(c.address, token))
			c.check(err)
			t.Cleanup(func() { conn.Close() })
			return conn
		}
		reads := func(ctx context.Context, token string, d cas.Digest) bool {
			return dial(token).Blobs().Read(ctx, []cas.Digest{d}, func(cas.Blob) error { return nil }) == nil
		}
		done := c.start(t.Context(), nil)
		call := <-c.worker("w", token).Calls
		leased := metadata.AppendToOutgoingContext(t.Context(), "ciresk-lease", call.GetId())
		action, err := cas.FromProto(call.GetActionDigest())
		c.check(err)
		got := map[string]bool{
			"reads under its lease":       reads(leased, token, ours),
			"reads without a lease":       reads(t.Context(), token, ours),
			"reads another organization":  reads(leased, token, theirs),
			"lends its lease to a worker": reads(leased, "shared2", ours),
			"writes a result":             dial(token).Results().Put(leased, action, &repb.ActionResult{ExitCode: 1}) == nil,
			"writes a result, no lease":   dial(token).Results().Put(t.Context(), action, &repb.ActionResult{ExitCode: 1}) == nil,
		}
		call.Exit(0)
		<-done
		got["reads after its lease"] = reads(leased, token, ours)
		for what, did := range got {
			if did != (what == "reads under its lease") {
				t.Errorf("%s worker %s: %t", token, what, did)
			}
		}
	}
}

func TestACancelReachesTheWorkerAndItsOutputComesBack(t *testing.T) {
	c := newCell(t, time.Minute)
	ctx, cancel := context.WithCancel(t.Context())
	done := c.start(ctx, nil)
	call := <-c.worker("w", "shared").Calls
	cancel()
	<-call.Ctx.Done()
	out := <-done
	if out.Response.GetStatus().GetCode() != int32(codes.Canceled) {
		t.Fatal(out.Response)
	}
	// A loaded machine may answer too late for the output to be waited for.
	if out.Response.GetResult() != nil && string(c.read(c.storage.Blobs(org), cas.Sum([]byte(rig.StoppedOutput)))) != rig.StoppedOutput {
		t.Error("the output so far was not stored")
	}
}

func TestAKilledWorkersActionRunsElsewhere(t *testing.T) {
	c := newCell(t, time.Minute)
	first := c.worker("first", "shared")
	done := c.start(t.Context(), nil)
	<-first.Calls
	first.kill()
	(<-c.worker("second", "shared").Calls).Exit(3)
	if out := <-done; out.Worker != "second" || out.Response.GetResult().GetExitCode() != 3 {
		t.Errorf("outcome: %+v", out)
	}
}

func TestACutLinkEndsTheLeaseAtBothEndsAndTheWorkerComesBack(t *testing.T) {
	c := newCell(t, time.Second)
	address, cut := proxy(t, c.address, 0)
	w := rig.NewWorker("w", 1)
	w.Deaf = true
	c.serve(w, w, address, "shared")
	done := c.start(t.Context(), nil)
	stale := <-w.Calls
	cut()
	<-stale.Ctx.Done()
	stale.Exit(0)
	for {
		select {
		case call := <-w.Calls:
			call.Exit(5)
		case out := <-done:
			if out.Response.GetResult().GetExitCode() != 5 {
				t.Errorf("outcome: %v", out.Response)
			}
			return
		}
	}
}

func TestAResultUnderAnotherSessionsLeaseIsIgnored(t *testing.T) {
	c := newCell(t, time.Minute)
	done := c.start(t.Context(), nil)
	call := <-c.worker("w", "shared").Calls
	conn, err := client.Dial(plain(c.address, "shared"))
	c.check(err)
	defer conn.Close()
	stream, err := lease.NewWorkersClient(conn.Conn()).Work(t.Context())
	c.check(err)
	for _, m := range []*lease.FromWorker{
		{Kind: &lease.FromWorker_Hello{Hello: &lease.Hello{Version: 1, Offer: rig.NewWorker("late", 1).Offered}}},
		{Kind: &lease.FromWorker_Result{Result: &lease.Result{LeaseId: call.GetId(), Response: &repb.ExecuteResponse{Result: new(repb.ActionResult)}}}},
		{Kind: &lease.FromWorker_Drain{Drain: true}},
	} {
		c.check(stream.Send(m))
	}
	for err == nil {
		_, err = stream.Recv()
	}
	call.Exit(1)
	if out := <-done; !errors.Is(err, io.EOF) || out.Response.GetResult().GetExitCode() != 1 {
		t.Errorf("the other session ended with %v, and the run with %v", err, out.Response)
	}
}

func TestDrainingDeliversTheRunningActionFirst(t *testing.T) {
	c := newCell(t, time.Minute)
	w := c.worker("w", "shared")
	done := c.start(t.Context(), nil)
	call := <-w.Calls
	close(w.drain)
	for len(c.Offers(org, nil, false)) > 0 {
		time.Sleep(time.Millisecond)
	}
	call.Exit(4)
	<-w.ended
	if out := <-done; w.err != nil || out.Response.GetResult().GetExitCode() != 4 {
		t.Errorf("Serve returned %v, and the run %v", w.err, out.Response)
	}
}

type upgradable struct {
	*rig.Worker
	offer atomic.Pointer[lease.Offer]
}

func (u *upgradable) Offer() *lease.Offer { return u.offer.Load() }

func TestChangedToolsAreKnownBeforeTheResult(t *testing.T) {
	c := newCell(t, time.Minute)
	w := &upgradable{Worker: rig.NewWorker("w", 1)}
	w.offer.Store(w.Offered)
	c.serve(w.Worker, w, c.address, "shared")
	done := c.start(t.Context(), nil)
	call := <-w.Calls
	upgraded := proto.CloneOf(w.Offered)
	upgraded.Tools = map[string]string{"go": "2"}
	w.offer.Store(upgraded)
	call.Exit(0)
	<-done
	if offers := c.Offers(org, nil, false); len(offers) != 1 || offers[0].GetTools()["go"] != "2" {
		t.Errorf("offers: %v", offers)
	}
}

func TestAResultThatCannotBeSentFailsOnlyItsOwnAction(t *testing.T) {
	c := newCell(t, time.Minute)
	w := c.worker("w", "shared")
	bystanderDone := c.start(t.Context(), nil)
	bystander := <-w.Calls
	for code, result := range map[codes.Code]*repb.ActionResult{
		codes.ResourceExhausted: {StdoutRaw: make([]byte, 17<<20)},
		codes.Internal:          {OutputFiles: []*repb.OutputFile{{Path: "\xff"}}},
	} {
		done := c.start(t.Context(), nil)
		(<-w.Calls).Reply(&repb.ExecuteResponse{Result: result})
		if got := (<-done).Response.GetStatus(); got.GetCode() != int32(code) {
			t.Errorf("got %v, want %s", got, code)
		}
	}
	bystander.Exit(2)
	if out := <-bystanderDone; out.Response.GetResult().GetExitCode() != 2 {
		t.Errorf("the other action: %v", out.Response)
	}
}

func TestARefusedWorkerGivesUp(t *testing.T) {
	c := newCell(t, time.Minute)
	for _, test := range []struct {
		name, token string
		want        codes.Code
	}{{"w", "revoked", codes.Unauthenticated}, {"w", "user", codes.PermissionDenied}, {"w\x1b[2J", "shared", codes.InvalidArgument}} {
		w := c.worker(test.name, test.token)
		if <-w.ended; status.Code(w.err) != test.want {
			t.Errorf("%q with key %s: got %v, want %s", test.name, test.token, w.err, test.want)
		}
	}
}
