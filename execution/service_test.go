package execution_test

import (
	"context"
	"errors"
	"io"
	"net"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"cloud.google.com/go/longrunning/autogen/longrunningpb"
	repb "github.com/bazelbuild/remote-apis/build/bazel/remote/execution/v2"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
	"google.golang.org/grpc/test/bufconn"

	"github.com/ciresk/ciresk/cas"
	"github.com/ciresk/ciresk/execution"
	"github.com/ciresk/ciresk/execution/internal/rig"
	"github.com/ciresk/ciresk/execution/lease"
)

// A site is a cell with the Execution service and one worker.
type site struct {
	cell
	service *execution.Service
	conn    *grpc.ClientConn
	w       *rig.Worker
}

func withSite(t *testing.T, test func(s site)) {
	withCell(t, execution.Options{}, func(c cell) {
		callers := rig.Callers{
			"dev":       {Org: org, Rights: cas.RightExecute | cas.RightRead, Partitions: []string{"trusted"}},
			"peer":      {Org: org, Rights: cas.RightExecute, Partitions: []string{"trusted"}},
			"untrusted": {Org: org, Rights: cas.RightExecute, Untrusted: true, Partitions: []string{"untrusted", "trusted"}},
			"other":     {Org: "other", Rights: cas.RightExecute, Partitions: []string{"trusted"}},
			"reader":    {Org: org, Rights: cas.RightRead | cas.RightUpload | cas.RightWriteResults, Partitions: []string{"trusted"}},
		}
		server := grpc.NewServer(grpc.UnaryInterceptor(callers.Unary), grpc.StreamInterceptor(callers.Stream))
		service := execution.Register(server, c.storage, c.Scheduler, execution.ServiceOptions{
			Egress: func(_ string, untrusted bool, network string) (*lease.Egress, error) {
				if untrusted {
					return nil, errors.New("not for untrusted work")
				}
				return &lease.Egress{Hosts: []string{network}}, nil
			},
		})
		listener := bufconn.Listen(1 << 20)
		go server.Serve(listener) //nolint:errcheck // It ends with Stop.
		defer server.Stop()
		defer service.Close()
		conn, err := grpc.NewClient("passthrough:cell", grpc.WithTransportCredentials(insecure.NewCredentials()),
			grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return listener.DialContext(ctx) }))
		if err != nil {
			c.Fatal(err)
		}
		defer conn.Close()
		test(site{c, service, conn, c.worker("w", 4)})
	})
}

type watch struct {
	site
	stream  grpc.ServerStreamingClient[longrunningpb.Operation]
	hangUp  func()
	name    string
	stages  []repb.ExecutionStage_Value
	dialErr error
}

func (s site) action(edits ...edit) cas.Digest { return s.request("x", edits...).Action }

func (s site) execute(caller string, action cas.Digest) *watch {
	return s.send(caller, &repb.ExecuteRequest{ActionDigest: action.Proto()})
}

func (s site) send(caller string, req *repb.ExecuteRequest) *watch {
	ctx, cancel := context.WithCancel(rig.As(s.Context(), caller))
	stream, err := repb.NewExecutionClient(s.conn).Execute(ctx, req)
	synctest.Wait()
	return &watch{site: s, stream: stream, hangUp: cancel, dialErr: err}
}

func (s site) wait(caller, name string) *watch {
	ctx, cancel := context.WithCancel(rig.As(s.Context(), caller))
	stream, err := repb.NewExecutionClient(s.conn).WaitExecution(ctx, &repb.WaitExecutionRequest{Name: name})
	return &watch{site: s, stream: stream, hangUp: cancel, dialErr: err}
}

func (s site) cancel(caller, name string) error {
	_, err := longrunningpb.NewOperationsClient(s.conn).CancelOperation(rig.As(s.Context(), caller), &longrunningpb.CancelOperationRequest{Name: name})
	synctest.Wait()
	return err
}

func (w *watch) next() *longrunningpb.Operation {
	w.Helper()
	if w.dialErr != nil {
		w.Fatal(w.dialErr)
	}
	op, err := w.stream.Recv()
	metadata := new(repb.ExecuteOperationMetadata)
	if err != nil || op.GetName() == "" || op.GetError() != nil || op.GetMetadata().UnmarshalTo(metadata) != nil {
		w.Fatalf("got %v, %v; want a named operation with metadata and no error", op, err)
	}
	w.name, w.stages = op.GetName(), append(w.stages, metadata.GetStage())
	return op
}

func (w *watch) response() *repb.ExecuteResponse {
	w.Helper()
	op := w.next()
	for !op.GetDone() {
		op = w.next()
	}
	response := new(repb.ExecuteResponse)
	if err := op.GetResponse().UnmarshalTo(response); err != nil {
		w.Fatal(err)
	}
	if _, err := w.stream.Recv(); !errors.Is(err, io.EOF) {
		w.Fatalf("after done: got %v, want the end of the stream", err)
	}
	return response
}

func (w *watch) wantError(code codes.Code) *status.Status {
	w.Helper()
	err := w.dialErr
	for err == nil {
		_, err = w.stream.Recv()
	}
	if status.Code(err) != code {
		w.Fatalf("got %v, want %s", err, code)
	}
	return status.Convert(err)
}

// runs reports whether the action reached the worker, where it exits with code.
func (s site) runs(caller string, req *repb.ExecuteRequest, code int32) bool {
	s.Helper()
	w := s.send(caller, req)
	ran := len(s.w.Calls) > 0
	if ran {
		(<-s.w.Calls).Exit(code)
	}
	if r := w.response(); r.GetStatus().GetCode() != 0 || r.GetResult() == nil || r.GetCachedResult() == ran || ran && r.GetResult().GetExitCode() != code {
		s.Fatalf("ran %t, and the response is %v", ran, r)
	}
	return ran
}

func TestOnlyPassesAreCached(t *testing.T) {
	withSite(t, func(s site) {
		req := &repb.ExecuteRequest{ActionDigest: s.action().Proto()}
		if got := []bool{s.runs("dev", req, 1), s.runs("dev", req, 0), s.runs("peer", req, 0)}; !slices.Equal(got, []bool{true, true, false}) {
			s.Errorf("fail, pass, again: ran %v", got)
		}
	})
}

func TestARunThatGoesWrongIsReportedInTheResponseAndNotCached(t *testing.T) {
	withSite(t, func(s site) {
		action := s.action()
		w := s.execute("dev", action)
		late := rig.Failed(codes.DeadlineExceeded)
		late.Result = &repb.ActionResult{StdoutDigest: rig.Put(s, s.storage.Blobs(org), []byte("so far")).Proto()}
		(<-s.w.Calls).Reply(late)
		if r := w.response(); r.GetStatus().GetCode() != int32(codes.DeadlineExceeded) || r.GetResult().GetStdoutDigest() == nil {
			s.Errorf("response: %v", r)
		}
		if !s.runs("dev", &repb.ExecuteRequest{ActionDigest: action.Proto()}, 0) {
			s.Error("a run that timed out was cached")
		}
	})
}

func TestSkipCacheLookupRepairsAnEntry(t *testing.T) {
	withSite(t, func(s site) {
		action, results := s.action(), s.storage.Results(org, "trusted")
		if err := results.Put(s.Context(), action, &repb.ActionResult{ExecutionMetadata: &repb.ExecutedActionMetadata{Worker: "poisoner"}}); err != nil {
			s.Fatal(err)
		}
		s.runs("dev", &repb.ExecuteRequest{ActionDigest: action.Proto(), SkipCacheLookup: true}, 0)
		if got, err := results.Get(s.Context(), action); got.GetExecutionMetadata().GetWorker() != "rig" {
			s.Errorf("the cache holds %v, %v", got, err)
		}
	})
}

func TestDoNotCacheNeitherJoinsNorStores(t *testing.T) {
	withSite(t, func(s site) {
		action := s.action(func(a *repb.Action, _ *repb.Command) { a.DoNotCache = true })
		first, second := s.execute("dev", action), s.execute("dev", action)
		s.wantOrder(s.w, "x x")
		first.response()
		second.response()
		if _, err := s.storage.Results(org, "trusted").Get(s.Context(), action); !errors.Is(err, cas.ErrNotFound) {
			s.Errorf("cache: got %v, want a miss", err)
		}
	})
}

func TestTheKeyIsTheDigestThatTheClientSent(t *testing.T) {
	withSite(t, func(s site) {
		blobs := s.storage.Blobs(org)
		plain := s.action()
		var twice cas.Digest
		// A message twice over decodes to the same action.
		if err := blobs.Read(s.Context(), []cas.Digest{plain}, func(b cas.Blob) error {
			twice = rig.Put(s, blobs, slices.Concat(b.Data, b.Data))
			return nil
		}); err != nil {
			s.Fatal(err)
		}
		s.runs("dev", &repb.ExecuteRequest{ActionDigest: twice.Proto()}, 0)
		if s.runs("dev", &repb.ExecuteRequest{ActionDigest: twice.Proto()}, 0) || !s.runs("dev", &repb.ExecuteRequest{ActionDigest: plain.Proto()}, 0) {
			s.Error("the result was recorded under another digest")
		}
	})
}

func TestMergingNeverCrossesOrganizationOrTrust(t *testing.T) {
	withSite(t, func(s site) {
		unsalted := func(a *repb.Action, _ *repb.Command) { a.Salt = nil }
		action := s.action(unsalted)
		s.requestIn("other", "x", unsalted)
		watches := []*watch{s.execute("dev", action), s.execute("peer", action), s.execute("untrusted", action), s.execute("other", action)}
		if len(s.w.Calls) != 3 {
			s.Fatalf("%d runs, want 3", len(s.w.Calls))
		}
		for i := range int32(3) {
			call := <-s.w.Calls
			if call.GetConditions().GetUntrusted() != (i == 1) {
				s.Errorf("run %d has conditions %v", i, call.GetConditions())
			}
			call.Exit(i + 1)
		}
		for i, want := range []int32{1, 1, 2, 3} {
			if got := watches[i].response().GetResult().GetExitCode(); got != want {
				s.Errorf("caller %d got the result of run %d, want %d", i, got, want)
			}
		}
	})
}

func TestUntrustedResultsStayUntrusted(t *testing.T) {
	withSite(t, func(s site) {
		a, b := &repb.ExecuteRequest{ActionDigest: s.action().Proto()}, &repb.ExecuteRequest{ActionDigest: s.action().Proto()}
		got := []bool{s.runs("untrusted", a, 0), s.runs("untrusted", a, 0), s.runs("dev", a, 0), s.runs("dev", b, 0), s.runs("untrusted", b, 0)}
		if want := []bool{true, false, true, true, false}; !slices.Equal(got, want) {
			s.Errorf("ran %v, want %v", got, want)
		}
	})
}

func TestJoiningRaisesThePriority(t *testing.T) {
	withSite(t, func(s site) {
		gpu := rig.On("gpu", "yes")
		late := s.request("late", gpu).Action
		s.execute("dev", s.request("early", gpu).Action)
		s.execute("dev", late)
		s.send("peer", &repb.ExecuteRequest{ActionDigest: late.Proto(), ExecutionPolicy: &repb.ExecutionPolicy{Priority: -1}})
		s.send("untrusted", &repb.ExecuteRequest{ActionDigest: s.request("pushy", gpu).Action.Proto(), ExecutionPolicy: &repb.ExecutionPolicy{Priority: -9}})
		w := rig.NewWorker("gpu", 1)
		w.Offered.Labels["gpu"] = "yes"
		s.join("", w)
		s.wantOrder(w, "late pushy early")
	})
}

func TestMissingBlobsAreListedAsBazelExpects(t *testing.T) {
	withSite(t, func(s site) {
		file, command := cas.Sum([]byte("file")), cas.Sum([]byte("command"))
		root := rig.PutMessage(s, s.storage.Blobs(org), &repb.Directory{Files: []*repb.FileNode{{Name: "f", Digest: file.Proto()}}})
		incomplete := s.action(rig.Over(root), func(a *repb.Action, _ *repb.Command) { a.CommandDigest = command.Proto() })
		for action, missing := range map[cas.Digest][]cas.Digest{file: {file}, incomplete: {file, command}} {
			details := s.send("dev", &repb.ExecuteRequest{InstanceName: "a/b", ActionDigest: action.Proto()}).wantError(codes.FailedPrecondition).Details()
			var got, want []string
			for _, v := range details[0].(*errdetails.PreconditionFailure).GetViolations() {
				got = append(got, v.GetType()+" "+v.GetSubject())
			}
			for _, d := range missing {
				want = append(want, "MISSING blobs/"+d.String())
			}
			slices.Sort(got)
			if slices.Sort(want); len(details) != 1 || !slices.Equal(got, want) {
				s.Errorf("got %v, want only %q", details, want)
			}
		}
	})
}

func TestBadRequestsAreRefused(t *testing.T) {
	withSite(t, func(s site) {
		good := s.action().Proto()
		s.send("reader", &repb.ExecuteRequest{ActionDigest: good}).wantError(codes.PermissionDenied)
		s.wait("reader", "operations/x").wantError(codes.PermissionDenied)
		for _, req := range []*repb.ExecuteRequest{
			{},
			{ActionDigest: good, ExecutionPolicy: &repb.ExecutionPolicy{Priority: -1001}},
			{ActionDigest: good, DigestFunction: repb.DigestFunction_MD5},
			{ActionDigest: rig.Put(s, s.storage.Blobs(org), []byte("not an action")).Proto()},
			{ActionDigest: s.action(func(_ *repb.Action, c *repb.Command) { c.Arguments = nil }).Proto()},
		} {
			s.send("dev", req).wantError(codes.InvalidArgument)
		}
	})
}

func TestEgressTakesARequestAndAGrant(t *testing.T) {
	withSite(t, func(s site) {
		asking := s.action(rig.On(lease.PropNetwork, "example.com"))
		s.execute("untrusted", asking).wantError(codes.PermissionDenied)
		s.execute("dev", s.action())
		if egress := (<-s.w.Calls).GetConditions().GetEgress(); egress != nil {
			s.Errorf("a plain action may reach %v", egress)
		}
		s.execute("dev", asking)
		if egress := (<-s.w.Calls).GetConditions().GetEgress(); !slices.Equal(egress.GetHosts(), []string{"example.com"}) {
			s.Errorf("granted %v", egress)
		}
	})
}

func TestKeptStateIsNotSharedBetweenCallers(t *testing.T) {
	withSite(t, func(s site) {
		s.execute("dev", s.action(rig.On(lease.PropKeep, "target")))
		s.execute("peer", s.action(rig.On(lease.PropKeep, "target")))
		if a, b := (<-s.w.Calls).GetConditions(), (<-s.w.Calls).GetConditions(); a.GetWarmGroup() == b.GetWarmGroup() {
			s.Errorf("both run in %v", a)
		}
	})
}

func TestASilentRunIsRepeatedAndCanBeAskedForAfterwards(t *testing.T) {
	withSite(t, func(s site) {
		w := s.execute("dev", s.action())
		call := <-s.w.Calls
		w.next()
		call.Started(1)
		for range 10 {
			began := time.Now()
			if w.next(); time.Since(began) > 30*time.Second {
				s.Fatalf("silent for %s on the fake clock", time.Since(began))
			}
		}
		began := time.Now()
		if op := s.wait("peer", w.name).next(); op.GetDone() || time.Since(began) > 0 {
			s.Errorf("WaitExecution gave %v after %s", op, time.Since(began))
		}
		call.Exit(7)
		w.response()
		if want := []repb.ExecutionStage_Value{repb.ExecutionStage_QUEUED, repb.ExecutionStage_EXECUTING, repb.ExecutionStage_COMPLETED}; !slices.Equal(slices.Compact(w.stages), want) {
			s.Errorf("stages: %v", w.stages)
		}
		time.Sleep(time.Minute)
		if r := s.wait("dev", w.name).response(); r.GetResult().GetExitCode() != 7 {
			s.Errorf("after completion: %v", r)
		}
		op, err := longrunningpb.NewOperationsClient(s.conn).GetOperation(rig.As(s.Context(), "dev"), &longrunningpb.GetOperationRequest{Name: w.name})
		if !op.GetDone() {
			s.Errorf("GetOperation: %v, %v", op, err)
		}
	})
}

func TestUnknownAndForeignOperationsAreNotFound(t *testing.T) {
	withSite(t, func(s site) {
		s.wait("dev", "operations/from-before-a-restart").wantError(codes.NotFound)
		name := s.execute("dev", s.action()).next().GetName()
		for _, caller := range []string{"other", "untrusted"} {
			s.wait(caller, name).wantError(codes.NotFound)
			if err := s.cancel(caller, name); status.Code(err) != codes.NotFound {
				s.Errorf("cancel by %s: %v", caller, err)
			}
		}
	})
}

func TestAClientMayReattachWithinAGracePeriod(t *testing.T) {
	withSite(t, func(s site) {
		w := s.execute("dev", s.action())
		call := <-s.w.Calls
		name := w.next().GetName()
		w.hangUp()
		time.Sleep(50 * time.Second)
		w = s.wait("dev", name)
		time.Sleep(10 * time.Minute)
		if call.Ctx.Err() != nil {
			s.Fatal("the run ended although its client came back")
		}
		w.hangUp()
		<-call.Ctx.Done()
		s.wait("dev", name).wantError(codes.NotFound)
	})
}

func TestOutputsAreHeldUntilDelivered(t *testing.T) {
	withSite(t, func(s site) {
		w := s.execute("dev", s.action())
		name := w.next().GetName()
		w.hangUp()
		synctest.Wait()
		output := rig.Put(s, s.storage.Blobs(org), []byte("output"))
		(<-s.w.Calls).Reply(&repb.ExecuteResponse{Result: &repb.ActionResult{StdoutDigest: output.Proto()}})
		synctest.Wait()
		before := s.storage.holds(output)
		s.wait("dev", name).response()
		if after := s.storage.holds(output); !before || after {
			s.Errorf("held before delivery: %t, after: %t", before, after)
		}
	})
}

func TestOneCallerCancellingOrLeavingDoesNotEndAJoinedRun(t *testing.T) {
	withSite(t, func(s site) {
		action := s.action()
		cancelling, leaving, staying := s.execute("dev", action), s.execute("dev", action), s.execute("peer", action)
		call := <-s.w.Calls
		if err := s.cancel("dev", cancelling.next().GetName()); err != nil {
			s.Fatal(err)
		}
		if r := cancelling.response(); r.GetStatus().GetCode() != int32(codes.Canceled) {
			s.Errorf("cancelled: %v", r)
		}
		leaving.hangUp()
		time.Sleep(5 * time.Minute)
		if call.Ctx.Err() != nil {
			s.Fatal("the run ended while a caller waits for it")
		}
		if err := s.cancel("peer", staying.next().GetName()); err != nil || call.Ctx.Err() == nil {
			s.Fatalf("the last cancel gave %v, and the run %v", err, call.Ctx.Err())
		}
		if !s.runs("dev", &repb.ExecuteRequest{ActionDigest: action.Proto()}, 0) {
			s.Error("a cancelled run stood in for a new one")
		}
	})
}

func TestShuttingDownTellsClientsToRetry(t *testing.T) {
	withSite(t, func(s site) {
		w := s.execute("dev", s.action())
		s.service.Close()
		w.wantError(codes.Unavailable)
	})
}
