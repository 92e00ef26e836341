package e2e

import (
	"context"
	"errors"
	"os"
	"strings"
	"testing"

	"cloud.google.com/go/longrunning/autogen/longrunningpb"
	repb "github.com/bazelbuild/remote-apis/build/bazel/remote/execution/v2"
	"google.golang.org/grpc/codes"

	"github.com/ciresk/ciresk/cas"
	"github.com/ciresk/ciresk/cas/client"
	"github.com/ciresk/ciresk/frontend/api"
)

const costly = `
tasks:
  check: {run: sleep 0.1, cache: false}
  quick: {run: "true"}
  slow: {run: sleep 600}
`

func TestAJobStopsAtItsOwnBudget(t *testing.T) {
	t.Parallel()
	w := newWorld(t, costly)
	s := w.summary(5, "ci", "run", "slow", "--wait", "--budget", "0.2")
	if s.Stopped == nil || s.Stopped.Code != api.CodeBudgetExceeded || s.Cost == 0 || s.Next != "ciresk ci budget" {
		t.Fatalf("got stopped=%v, cost %g, next %q", s.Stopped, s.Cost, s.Next)
	}
}

func TestAHardCapStopsAndRefusesAcrossActorsAndRestarts(t *testing.T) {
	t.Parallel()
	const settings = "defaults: {budgets: {day: {hard: 0.3}}}"
	w := newWorld(t, costly)
	cell := w.serve(settings)
	w = w.keyed(cell, "team")
	// The worker's own measure of a stopped run may fall just short of the cap.
	spent := 0.0
	for spent < 0.3 {
		spent += w.summary(5, "ci", "run", "slow", "--wait").Cost
	}
	cell.signal(os.Kill)
	cell.wait()
	w.serveFrom(cell.data, settings)

	refusal := ask[api.None](w, 5, "ci", "check", "--actor", "someone else")
	if refusal.Error.Code != api.CodeBudgetExceeded || !strings.Contains(refusal.Error.Message, "resets at") || *refusal.Budget.Day.Remaining != 0 {
		t.Errorf("got %+v with budget %+v", refusal.Error, refusal.Budget)
	}
	if used := ask[api.BudgetReport](w, 0, "ci", "budget").Data.Key.Used; used < spent-0.005 || used > spent+0.005 {
		t.Errorf("after a restart the key has used %g, want %g", used, spent)
	}
}

func TestPlainActionsCountAgainstTheKeysCap(t *testing.T) {
	t.Parallel()
	w := newWorld(t, costly)
	cell := w.serve("defaults: {budgets: {day: {hard: 0.3}}}")
	remote, err := client.Dial(client.Config{Address: cell.grpc, Token: cell.token})
	w.must(err)
	defer remote.Close()
	command, err := cas.Marshal(&repb.Command{Arguments: []string{"sleep", "600"}})
	w.must(err)
	action, err := cas.Marshal(&repb.Action{CommandDigest: command.Digest.Proto(), InputRootDigest: cas.Empty.Proto()})
	w.must(errors.Join(err, remote.Blobs().Put(t.Context(), command, action)))

	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	// Each run is stopped at the cap, until one is refused and so has no result.
	for ran := true; ran; {
		stream, err := repb.NewExecutionClient(remote.Conn()).Execute(ctx, &repb.ExecuteRequest{ActionDigest: action.Digest.Proto()})
		var op *longrunningpb.Operation
		for err == nil && !op.GetDone() {
			op, err = stream.Recv()
		}
		var response repb.ExecuteResponse
		w.must(errors.Join(err, op.GetResponse().UnmarshalTo(&response)))
		if s := response.GetStatus(); codes.Code(s.GetCode()) != codes.ResourceExhausted || !strings.Contains(s.GetMessage(), "resets at") {
			t.Fatalf("got %v", s)
		}
		ran = response.GetResult() != nil
	}
	w.using(cell, cell.token).run("ci", "check").exits(5)
}

func TestPastItsSoftBudgetAJobRunsLast(t *testing.T) {
	t.Parallel()
	w := newWorld(t, costly)
	cell := w.serve("{worker: {slots: 1}, defaults: {budgets: {day: {soft: 0.01}}}}")
	spender, thrifty := w.keyed(cell, "spender"), w.keyed(cell, "thrifty")
	spender.ok("ci", "check")
	blocker := w.keyed(cell, "blocker").summary(0, "ci", "run", "slow")
	cell.awaitState(t, blocker.ID, api.Running)
	early, late := spender.summary(0, "ci", "run", "check"), thrifty.summary(0, "ci", "run", "check", "--no-dedup")
	cell.awaitState(t, late.ID, api.Queued)
	thrifty.ok("ci", "cancel", blocker.ID)
	spender.ok("ci", "wait", early.ID).says("soft budget")
	if state := thrifty.summary(0, "ci", "summary", late.ID).Tasks[0].State; state == api.Queued {
		t.Errorf("the later job within its budget still waits, though the earlier one past it has finished")
	}
}

func TestConcurrentSubmissionsAtTheCap(t *testing.T) {
	t.Parallel()
	w := newWorld(t, costly)
	cell := w.serve("defaults: {budgets: {concurrent: 2}}")
	w = w.using(cell, cell.token)
	var racers []*process
	for range 8 {
		racers = append(racers, w.start("--json", "ci", "run", "slow", "--no-dedup"))
	}
	var admitted []string
	for _, racer := range racers {
		if r := racer.wait(); r.code == 0 {
			admitted = append(admitted, envelope[api.Summary](r).Data.ID)
		} else {
			r.exits(5).says("concurrency_limited")
		}
	}
	if len(admitted) != 2 {
		t.Fatalf("admitted %v, want 2 jobs", admitted)
	}
	w.ok("ci", "cancel", admitted[0])
	w.ok("ci", "run", "slow", "--no-dedup")
}

func TestAHitIsFree(t *testing.T) {
	t.Parallel()
	w := newWorld(t, `tasks: {check: {run: sleep 0.05}}`)
	ran, hit := ask[api.Summary](w, 0, "ci", "check"), ask[api.Summary](w, 0, "ci", "check")
	if ran.Data.Cost == 0 || hit.Data.Cost != 0 || hit.Budget.Day.Used != ran.Data.Cost {
		t.Errorf("costs %g and %g, with %g used in all", ran.Data.Cost, hit.Data.Cost, hit.Budget.Day.Used)
	}
}

func TestEveryAnswerCarriesTheBudgetOfWhoeverAsks(t *testing.T) {
	t.Parallel()
	w := newWorld(t, costly)
	cell := w.serve("")
	w = w.using(cell, cell.token)
	agent := w.with("CLAUDE_CODE_SESSION_ID=séance 1")
	spent := agent.summary(0, "ci", "check").Cost
	others := w.summary(0, "ci", "check").ID

	budgets := map[string]*api.Budget{
		"a list":               ask[api.JobList](agent, 0, "ci", "jobs", "--actor", "user:tester").Budget,
		"an error":             ask[*api.None](agent, 2, "ci", "summary", "absent").Budget,
		"another actor's job":  ask[api.Summary](agent, 0, "ci", "wait", others).Budget,
		"a list over MCP":      connectMCP(w, "a-client", agent.mcpOverStdio(), nil).call("jobs_list", "{}").Budget,
		"a list over HTTP MCP": connectMCP(w, "claude-code", cell.mcp(cell.token), nil).call("jobs_list", "{}").Budget,
	}
	for answer, b := range budgets {
		if b == nil || spent == 0 || b.Day.Used != spent || b.Session.Used != spent && !strings.Contains(answer, "HTTP") {
			t.Errorf("%s: got %+v, want %g used", answer, b, spent)
		}
	}
	if named := ask[api.Summary](agent, 0, "ci", "check", "--actor", "bot"); named.Budget.Day.Used != named.Data.Cost {
		t.Errorf("under --actor: got %+v, want %g used", named.Budget, named.Data.Cost)
	}
}
