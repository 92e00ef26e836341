package execution_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	repb "github.com/bazelbuild/remote-apis/build/bazel/remote/execution/v2"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/ciresk/ciresk/cas"
	"github.com/ciresk/ciresk/execution"
	"github.com/ciresk/ciresk/execution/internal/rig"
	"github.com/ciresk/ciresk/execution/lease"
)

type eventLog []string

func (l *eventLog) Queued()                          { *l = append(*l, "queued") }
func (l *eventLog) Started(worker string, _ float64) { *l = append(*l, "started on "+worker) }
func (l *eventLog) Output(chunk []byte)              { *l = append(*l, string(chunk)) }

func TestOnlyTheLeaseThatReplacedALostOneCounts(t *testing.T) {
	withCell(t, execution.Options{}, func(c cell) {
		lost := rig.NewWorker("lost", 1)
		lost.Deaf = true
		cut := c.join("", lost)
		var events eventLog
		req := c.request("x")
		req.Observer = &events
		done := c.start(req)
		stale := <-lost.Calls
		stale.Started(8)
		stale.Output([]byte("early"))
		time.Sleep(time.Minute)
		cut()

		call := <-c.worker("second", 1).Calls
		call.Started(2)
		stale.Output([]byte("late"))
		stale.Exit(0)
		time.Sleep(3 * time.Second)
		call.Exit(1)

		out := <-done
		if out.Response.GetResult().GetExitCode() != 1 || out.Worker != "second" || out.Ran != 3*time.Second || out.CPUs != 2 {
			c.Errorf("outcome: %+v", out)
		}
		if stale.Ctx.Err() == nil || stale.GetId() == call.GetId() {
			c.Errorf("the lost lease %s is still live, or has the id of the new one", stale.GetId())
		}
		if want := (eventLog{"queued", "started on lost", "early", "queued", "started on second"}); !slices.Equal(events, want) {
			c.Errorf("events: got %q, want %q", events, want)
		}
	})
}

func TestALeaseExpiresAndFreesItsSlot(t *testing.T) {
	withCell(t, execution.Options{Attempts: 2}, func(c cell) {
		w := rig.NewWorker("stuck", 1)
		w.Deaf = true
		c.join("", w)
		out := <-c.start(c.request("x"))
		c.wantStatus(out, codes.Unavailable, "2 attempts", "expired")
		c.wantOrder(w, "x x")
	})
}

func TestRetriesAreCappedAndGoElsewhere(t *testing.T) {
	withCell(t, execution.Options{}, func(c cell) {
		a, b := c.worker("a", 4), c.worker("b", 4)
		done := c.start(c.request("x"))
		for _, w := range []*rig.Worker{a, b, a} {
			(<-w.Calls).Reply(rig.Failed(codes.Unavailable))
		}
		out := <-done
		c.wantStatus(out, codes.Unavailable, "3 attempts")
		if out.Ran != 0 {
			c.Errorf("charged %s for no result", out.Ran)
		}
	})
}

func TestTheUsersErrorsAreNotRetried(t *testing.T) {
	withCell(t, execution.Options{}, func(c cell) {
		w := c.worker("w", 1)
		for _, code := range []codes.Code{codes.InvalidArgument, codes.DeadlineExceeded, codes.FailedPrecondition} {
			done := c.start(c.request("x"))
			(<-w.Calls).Reply(rig.Failed(code))
			c.wantStatus(<-done, code)
			c.wantOrder(w, "")
		}
	})
}

func TestSuccessWithoutAResultIsAnError(t *testing.T) {
	withCell(t, execution.Options{}, func(c cell) {
		w := c.worker("w", 1)
		for _, response := range []*repb.ExecuteResponse{nil, {}} {
			done := c.start(c.request("x"))
			(<-w.Calls).Reply(response)
			c.wantStatus(<-done, codes.Internal, "without a result")
		}
	})
}

func TestTimeoutsGetADefaultAndAreNeverShortened(t *testing.T) {
	withCell(t, execution.Options{Timeout: time.Minute, MaxTimeout: time.Hour}, func(c cell) {
		w := c.worker("w", 1)
		within := func(d time.Duration) execution.Request {
			return c.request("x", func(a *repb.Action, _ *repb.Command) { a.Timeout = durationpb.New(d) })
		}
		for stated, want := range map[time.Duration]time.Duration{0: time.Minute, time.Hour: time.Hour} {
			c.start(within(stated))
			call := <-w.Calls
			if got := call.GetTimeout().AsDuration(); got != want {
				c.Errorf("timeout %s: leased for %s, want %s", stated, got, want)
			}
			call.Exit(0)
		}
		c.wantStatus(<-c.start(within(time.Hour+1)), codes.InvalidArgument, "maximum of 1h")
		c.wantStatus(<-c.start(within(-1)), codes.InvalidArgument)
	})
}

func TestAWorkerCannotClaimMoreTimeThanItHad(t *testing.T) {
	withCell(t, execution.Options{}, func(c cell) {
		w := c.worker("w", 1)
		for claimed, want := range map[time.Duration]time.Duration{time.Hour: 5 * time.Second, time.Second: time.Second, -time.Second: 0} {
			done := c.start(c.request("x"))
			call := <-w.Calls
			call.Started(1)
			began := time.Now()
			time.Sleep(5 * time.Second)
			call.Reply(&repb.ExecuteResponse{Result: &repb.ActionResult{ExecutionMetadata: &repb.ExecutedActionMetadata{
				ExecutionStartTimestamp: timestamppb.New(began), ExecutionCompletedTimestamp: timestamppb.New(began.Add(claimed)),
			}}})
			if got := (<-done).Ran; got != want {
				c.Errorf("claimed %s: ran %s, want %s", claimed, got, want)
			}
		}
	})
}

func TestCancellingKeepsTheOutputSoFar(t *testing.T) {
	withCell(t, execution.Options{}, func(c cell) {
		w := c.worker("w", 1)
		ctx, cancel := context.WithCancel(c.Context())
		running := c.startUnder(ctx, c.request("running"))
		queued := c.startUnder(ctx, c.request("queued"))
		<-w.Calls
		cancel()
		c.wantStatus(<-queued, codes.Canceled)
		out := <-running
		c.wantStatus(out, codes.Canceled)
		if got := out.Response.GetResult().GetStdoutDigest().GetHash(); got != cas.Sum([]byte(rig.StoppedOutput)).Hex() {
			c.Errorf("the output so far is missing: %v", out.Response)
		}
	})
}

func TestCancellingDoesNotWaitForADeafWorker(t *testing.T) {
	withCell(t, execution.Options{}, func(c cell) {
		w := rig.NewWorker("w", 1)
		w.Deaf = true
		c.join("", w)
		ctx, cancel := context.WithCancel(c.Context())
		done := c.startUnder(ctx, c.request("x"))
		cancel()
		c.wantStatus(<-done, codes.Canceled)
		c.start(c.request("next"))
		c.wantOrder(w, "x next")
	})
}

func TestClosingEndsEveryRunWithoutAVerdict(t *testing.T) {
	withCell(t, execution.Options{}, func(c cell) {
		c.worker("w", 1)
		running, queued := c.start(c.request("running")), c.start(c.request("queued"))
		c.Close()
		for _, done := range []<-chan execution.Outcome{running, queued, c.start(c.request("late"))} {
			c.wantStatus(<-done, codes.Unavailable, "shutting down")
		}
	})
}

func TestInputsAndOutputsAreHeldWhileNeeded(t *testing.T) {
	withCell(t, execution.Options{}, func(c cell) {
		blobs := c.storage.Blobs(org)
		file := rig.Put(c, blobs, []byte("file"))
		dir := &repb.Directory{Files: []*repb.FileNode{{Name: "f", Digest: file.Proto()}}}
		root := rig.PutMessage(c, blobs, dir)
		req := c.request("x", rig.Over(root))
		done := make(chan execution.Outcome)
		go func() { done <- c.Scheduler.Run(c.Context(), req) }()
		synctest.Wait()
		if !c.storage.holds(root) || !c.storage.holds(req.Action) {
			c.Error("a queued action's inputs are not held")
		}

		collected, changed := rig.Put(c, blobs, []byte("collected")), rig.Put(c, blobs, []byte("changed"))
		changes := rig.PutMessage(c, blobs, &lease.Changes{Files: []*repb.OutputFile{{Path: "c", Digest: changed.Proto()}}})
		tree := rig.PutMessage(c, blobs, &repb.Tree{Root: dir})
		result := &repb.ActionResult{
			OutputDirectories: []*repb.OutputDirectory{{Path: "d", TreeDigest: tree.Proto()}},
			ExecutionMetadata: new(repb.ExecutedActionMetadata),
		}
		report := &lease.Report{Changes: changes.Proto(), Collected: []*repb.OutputFile{{Path: "r", Digest: collected.Proto()}}}
		if err := report.Attach(result.ExecutionMetadata); err != nil {
			c.Fatal(err)
		}
		(<-c.worker("w", 1).Calls).Reply(&repb.ExecuteResponse{Result: result})
		out := <-done
		defer out.Release()
		for _, d := range []cas.Digest{tree, file, collected, changes, changed} {
			if !c.storage.holds(d) {
				c.Errorf("output %s is not held", d)
			}
		}
	})
}

func TestAQueuedActionsInputsOutliveEviction(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const limit = 32 << 20
		storage := rig.Store(t, limit)
		blobs := storage.Blobs(org)
		s := execution.New(storage, execution.Options{Grace: time.Hour})
		defer s.Close()
		input, bystander := rig.Put(t, blobs, []byte("input")), rig.Put(t, blobs, []byte("bystander"))
		root := rig.PutMessage(t, blobs, &repb.Directory{Files: []*repb.FileNode{{Name: "f", Digest: input.Proto()}}})
		go s.Run(t.Context(), execution.Request{Org: org, Action: rig.Action(t, blobs, "x", rig.Over(root))})
		synctest.Wait()
		filler, random := make([]byte, 1<<20), rand.NewChaCha8([32]byte{})
		for range 2 * limit / len(filler) {
			time.Sleep(time.Second)
			_, _ = random.Read(filler)
			rig.Put(t, blobs, filler)
		}
		if missing, err := blobs.Missing(t.Context(), []cas.Digest{input, root, bystander}); !slices.Equal(missing, []cas.Digest{bystander}) {
			t.Errorf("evicted %v (%v), want only the bystander %s", missing, err, bystander)
		}
	})
}

func TestAResultWhoseOutputIsGoneIsRunAgain(t *testing.T) {
	withCell(t, execution.Options{}, func(c cell) {
		w := c.worker("w", 1)
		done := c.start(c.request("x"))
		(<-w.Calls).Reply(&repb.ExecuteResponse{Result: &repb.ActionResult{StdoutDigest: cas.Sum([]byte("never stored")).Proto()}})
		(<-w.Calls).Exit(3)
		if out := <-done; out.Response.GetResult().GetExitCode() != 3 {
			c.Errorf("outcome: %v", out.Response)
		}
	})
}

func TestRandomChurnKeepsWorkersBusyAndWithinTheirSlots(t *testing.T) {
	withCell(t, execution.Options{Attempts: 1000}, func(c cell) {
		random := rand.New(rand.NewPCG(1, 2))
		var requests []execution.Request
		for i := range 12 {
			req := c.requestIn(fmt.Sprint("org", i%2), "x", rig.On(lease.PropCPU, fmt.Sprint(1+i%3)))
			req.Actor = fmt.Sprint(i % 5)
			requests = append(requests, req)
		}
		calls := make(chan *rig.Call, 1000)
		var running []*rig.Call
		var stops []func()
		for step := range 2000 {
			switch n := random.IntN(20); {
			case n < 9:
				ctx, cancel := context.WithCancel(c.Context())
				req := requests[random.IntN(len(requests))]
				req.Priority = execution.NewPriority(random.Int32N(3))
				c.startUnder(ctx, req)
				stops = append(stops, cancel, func() { req.Priority.Raise(-1) })
			case n == 9 && len(c.Fleet("").Workers) < 3:
				w := rig.NewWorker(fmt.Sprint(step), 1+random.Int32N(3))
				w.Calls = calls
				leave := c.join("", w)
				stops = append(stops, leave, leave, leave)
			case n < 14 && len(stops) > 0:
				stops[max(len(stops)-1-random.IntN(60), 0)]()
			case len(running) > 0:
				running[0].Exit(0)
				running = running[1:]
			}
			for synctest.Wait(); len(calls) > 0; {
				running = append(running, <-calls)
			}
			running = slices.DeleteFunc(running, func(call *rig.Call) bool { return call.Ctx.Err() != nil })
			f := c.Fleet("")
			for _, w := range f.Workers {
				if w.Busy > w.Slots || w.Busy < w.Slots && f.Queued > 0 {
					c.Fatalf("step %d: %+v with %d queued", step, w, f.Queued)
				}
			}
			if f.Running != len(running) {
				c.Fatalf("step %d: %d counted as running, %d are", step, f.Running, len(running))
			}
		}
	})
}
