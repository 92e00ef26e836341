package execution_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	repb "github.com/bazelbuild/remote-apis/build/bazel/remote/execution/v2"
	"google.golang.org/grpc/codes"

	"github.com/ciresk/ciresk/cas"
	"github.com/ciresk/ciresk/execution"
	"github.com/ciresk/ciresk/execution/internal/rig"
	"github.com/ciresk/ciresk/execution/lease"
)

const org = "acme"

type edit = func(*repb.Action, *repb.Command)

// A cell is a scheduler on a fake clock.
type cell struct {
	*testing.T
	*execution.Scheduler
	storage *holdCounter
}

// holdCounter knows which blobs and trees are held.
type holdCounter struct {
	cas.Storage
	mu   sync.Mutex
	held map[cas.Digest]int
}

func (h *holdCounter) Hold(ctx context.Context, org string, holding cas.Holding) (func(), error) {
	release, err := h.Storage.Hold(ctx, org, holding)
	if err != nil {
		return nil, err
	}
	add := func(n int) {
		h.mu.Lock()
		defer h.mu.Unlock()
		for _, d := range slices.Concat(holding.Trees, holding.Blobs) {
			if h.held[d] += n; h.held[d] == 0 {
				delete(h.held, d)
			}
		}
	}
	add(1)
	return func() { add(-1); release() }, nil
}

func (h *holdCounter) holds(d cas.Digest) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.held[d] > 0
}

// withCell also checks that the test leaves nothing held, queued or running.
func withCell(t *testing.T, opts execution.Options, test func(c cell)) {
	synctest.Test(t, func(t *testing.T) {
		storage := &holdCounter{Storage: rig.Store(t, 0), held: map[cas.Digest]int{}}
		c := cell{t, execution.New(storage, opts), storage}
		t.Cleanup(func() {
			c.Close()
			synctest.Wait()
			if f := c.Fleet(""); f.Queued != 0 || f.Running != 0 || len(storage.held) != 0 {
				t.Errorf("left behind: %d queued, %d running, holds %v", f.Queued, f.Running, storage.held)
			}
		})
		test(c)
	})
}

func (c cell) join(org string, w *rig.Worker) (leave func()) {
	ctx, cancel := context.WithCancel(c.Context())
	c.Attach(ctx, org, w)
	return func() { cancel(); synctest.Wait() }
}

func (c cell) worker(name string, slots int32) *rig.Worker {
	w := rig.NewWorker(name, slots)
	c.join("", w)
	return w
}

func (c cell) request(name string, edits ...edit) execution.Request {
	return c.requestIn(org, name, edits...)
}

func (c cell) requestIn(org, name string, edits ...edit) execution.Request {
	return execution.Request{Org: org, Action: rig.Action(c, c.storage.Blobs(org), name, edits...)}
}

// start returns once the request is queued or running.
func (c cell) start(req execution.Request) <-chan execution.Outcome {
	return c.startUnder(c.Context(), req)
}

func (c cell) startUnder(ctx context.Context, req execution.Request) <-chan execution.Outcome {
	done := make(chan execution.Outcome, 1)
	go func() {
		out := c.Scheduler.Run(ctx, req)
		out.Release()
		done <- out
	}()
	synctest.Wait()
	return done
}

func (c cell) wantStatus(out execution.Outcome, code codes.Code, texts ...string) {
	c.Helper()
	got := out.Response.GetStatus()
	if codes.Code(got.GetCode()) != code {
		c.Fatalf("status: got %v, want %s", got, code)
	}
	for _, text := range texts {
		if !strings.Contains(got.GetMessage(), text) {
			c.Errorf("message %q lacks %q", got.GetMessage(), text)
		}
	}
}

// wantOrder finishes a worker's calls one at a time.
func (c cell) wantOrder(w *rig.Worker, want string) {
	c.Helper()
	var got []string
	for synctest.Wait(); len(w.Calls) > 0; synctest.Wait() {
		call := <-w.Calls
		got = append(got, call.Name())
		call.Exit(0)
	}
	if strings.Join(got, " ") != want {
		c.Errorf("%s ran %q, want %q", w.Offered.GetName(), got, want)
	}
}

func TestLowerPriorityRunsFirstAndRaisingMovesForward(t *testing.T) {
	withCell(t, execution.Options{}, func(c cell) {
		w := c.worker("w", 1)
		c.start(c.request("first"))
		shared := execution.NewPriority(9)
		for i, p := range []*execution.Priority{execution.NewPriority(5), shared, nil, execution.NewPriority(-1), shared} {
			req := c.request(fmt.Sprint(i))
			req.Priority = p
			c.start(req)
		}
		shared.Raise(3)
		shared.Raise(20)
		c.wantOrder(w, "first 3 2 1 4 0")
	})
}

func TestActorsTakeTurns(t *testing.T) {
	withCell(t, execution.Options{}, func(c cell) {
		w := c.worker("w", 1)
		for _, name := range strings.Fields("a1 a2 a3 a4 b1 b2 c1") {
			// The platforms differ, so turns must hold across queues too.
			req := c.request(name, rig.On(lease.PropMemory, name[1:]))
			req.Actor = name[:1]
			c.start(req)
		}
		c.wantOrder(w, "a1 b1 c1 a2 b2 a3 a4")
	})
}

func TestAnOrganizationCannotTakeTheSharedPoolByPriority(t *testing.T) {
	withCell(t, execution.Options{}, func(c cell) {
		w := c.worker("w", 1)
		for _, name := range strings.Fields("a1 a2 a3 b1 b2") {
			req := c.requestIn(name[:1], name)
			if req.Org == "a" {
				req.Actor, req.Priority = name, execution.NewPriority(-1000)
			}
			c.start(req)
		}
		c.wantOrder(w, "a1 b1 a2 b2 a3")
	})
}

func TestAWorkerOfOneOrganizationServesNoOther(t *testing.T) {
	withCell(t, execution.Options{}, func(c cell) {
		w := rig.NewWorker("private", 2)
		c.join(org, w)
		other := c.start(c.requestIn("other", "theirs"))
		c.start(c.request("ours"))
		c.wantOrder(w, "ours")
		c.wantStatus(<-other, codes.FailedPrecondition, "no worker is connected")
		if f := c.Fleet("other"); len(f.Workers) != 0 || len(c.Offers("other", nil, false)) != 0 {
			c.Errorf("another organization sees %v", f)
		}
	})
}

func TestPlatformMatching(t *testing.T) {
	for _, test := range []struct {
		platform  []string
		untrusted bool
		want      string
	}{
		{nil, false, "big plain"},
		{nil, true, "big"},
		{[]string{"gpu", "yes"}, false, "big"},
		{[]string{"gpu", ""}, false, ""},
		{[]string{"OSFamily", "Linux", "ISA", "x86-64"}, false, "big plain"},
		{[]string{"os", "windows"}, false, ""},
		{[]string{lease.PropCPU, "4.5"}, false, "big"},
		{[]string{lease.PropMemory, "9000000000"}, false, "big"},
		{[]string{lease.PropImage, "docker://alpine"}, false, "big"},
		{[]string{lease.PropKeep, "target", lease.PropToolchain, "go@1.26"}, false, "big plain"},
		{[]string{lease.PropCPU, "NaN"}, false, ""},
	} {
		withCell(t, execution.Options{}, func(c cell) {
			big, plain := rig.NewWorker("big", 1), rig.NewWorker("plain", 1)
			big.Offered.Cpus, big.Offered.MemoryBytes, big.Offered.Labels["gpu"] = 64, 1<<40, "yes"
			plain.Offered.Isolated = false
			c.join("", big)
			c.join(org, plain)
			var got []string
			for _, o := range c.Offers(org, rig.Platform(test.platform...), test.untrusted) {
				got = append(got, o.GetName())
			}
			if strings.Join(got, " ") != test.want {
				c.Errorf("%q, untrusted %t: got %q, want %q", test.platform, test.untrusted, got, test.want)
			}
		})
	}
}

func TestTheActionsPlatformWinsOverTheCommands(t *testing.T) {
	withCell(t, execution.Options{}, func(c cell) {
		w := c.worker("w", 2)
		onCommand := func(_ *repb.Action, command *repb.Command) {
			command.Platform = rig.Platform("gpu", "yes") //nolint:staticcheck // As Buck2 has sent it.
		}
		old := c.start(c.request("old", onCommand))
		c.start(c.request("new", onCommand, rig.On("os", "linux")))
		c.wantOrder(w, "new")
		c.wantStatus(<-old, codes.FailedPrecondition, "gpu=yes")
	})
}

func TestAnActionThatNoWorkerCanRunFailsAfterAGracePeriod(t *testing.T) {
	withCell(t, execution.Options{}, func(c cell) {
		w := rig.NewWorker("w", 1)
		w.Offered.Isolated = false
		c.join("", w)
		time.Sleep(time.Hour)
		req := c.request("x", rig.On("gpu", "a100"))
		req.Conditions = &lease.Conditions{Untrusted: true}
		began := time.Now()
		c.wantStatus(<-c.start(req), codes.FailedPrecondition, "asks for {gpu=a100, isolation}", "arch=amd64, os=linux, 4 vCPUs", "no isolation")
		if waited := time.Since(began); waited != execution.DefaultGrace {
			c.Errorf("waited %s on the fake clock, want %s", waited, execution.DefaultGrace)
		}
	})
}

func TestActionsWaitForWorkersThatAreReconnecting(t *testing.T) {
	withCell(t, execution.Options{}, func(c cell) {
		w := rig.NewWorker("w", 1)
		for _, name := range []string{"after-start", "after-leaving"} {
			done := c.start(c.request(name))
			time.Sleep(execution.DefaultReconnect - time.Second)
			leave := c.join("", w)
			time.Sleep(time.Minute)
			c.wantOrder(w, name)
			c.wantStatus(<-done, codes.OK)
			leave()
		}
	})
}

func TestABusyWorkerKeepsItsQueueWaiting(t *testing.T) {
	withCell(t, execution.Options{}, func(c cell) {
		w := c.worker("w", 1)
		c.start(c.request("long"))
		c.start(c.request("next"))
		time.Sleep(20 * time.Minute)
		if f := c.Fleet(org); f.Queued != 1 || f.Running != 1 || f.Workers[0].Busy != 1 {
			c.Errorf("fleet: %+v", f)
		}
		c.wantOrder(w, "long next")
	})
}

func TestTheWarmWorkerIsPreferredWhileItHasRoom(t *testing.T) {
	withCell(t, execution.Options{}, func(c cell) {
		cold, warm := c.worker("cold", 1), c.worker("warm", 1)
		run := func(name, warmName string) {
			req := c.request(name)
			req.Conditions = &lease.Conditions{WarmGroup: "repo", WarmName: warmName}
			c.start(req)
		}
		c.start(c.request("filler"))
		run("first", "a")
		c.wantOrder(cold, "filler")
		c.wantOrder(warm, "first")
		run("same-group", "b")
		run("overflow", "c")
		c.wantOrder(warm, "same-group")
		c.wantOrder(cold, "overflow")
		run("same-name", "a")
		c.wantOrder(warm, "same-name")
	})
}

func TestTheQueueIsBoundedForEachOrganization(t *testing.T) {
	withCell(t, execution.Options{MaxQueued: 1}, func(c cell) {
		w := c.worker("w", 1)
		c.start(c.request("running"))
		c.start(c.request("queued"))
		c.wantStatus(<-c.start(c.request("refused")), codes.ResourceExhausted, "limit of 1 actions")
		c.start(c.requestIn("other", "theirs"))
		c.wantOrder(w, "running theirs queued")
	})
}

func TestADrainingWorkerFinishesAndTakesNoMore(t *testing.T) {
	withCell(t, execution.Options{}, func(c cell) {
		w := rig.NewWorker("old", 1)
		member := c.Attach(c.Context(), "", w)
		c.start(c.request("running"))
		c.start(c.request("queued"))
		drained := member.Drain()
		select {
		case <-drained:
			c.Fatal("drained while a command runs")
		default:
		}
		c.wantOrder(w, "running")
		<-drained
		c.wantOrder(c.worker("new", 1), "queued")
	})
}
