package mcp

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/google/jsonschema-go/jsonschema"
	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/ciresk/ciresk/cas"
	"github.com/ciresk/ciresk/frontend/api"
	"github.com/ciresk/ciresk/frontend/attribution"
)

const (
	defaultWaitS = 45
	// maxWaitS ends a wait before clients give up on the call, at 60 seconds.
	maxWaitS = 55
	// pollAfterMS is short because the next call does the waiting.
	pollAfterMS = 100
)

type runInput struct {
	Kind      string   `json:"kind" jsonschema:"the task to run, such as check, test, lint or build"`
	Repo      string   `json:"repo,omitempty" jsonschema:"the repository's name; with ref, the URL to fetch it from without credentials"`
	TreeRoot  string   `json:"tree_root,omitempty" jsonschema:"HASH/SIZE of a tree that is already uploaded"`
	Ref       string   `json:"ref,omitempty" jsonschema:"a branch, tag or commit to run on"`
	Dir       string   `json:"dir,omitempty" jsonschema:"an absolute path in the working tree to run on; give it if you work in another worktree or project than the one where the session began"`
	Targets   []string `json:"targets,omitempty" jsonschema:"run only these packages"`
	Full      bool     `json:"full,omitempty" jsonschema:"run every target, not only the affected ones"`
	NoCache   bool     `json:"no_cache,omitempty" jsonschema:"run even what has a cached result"`
	FailFast  bool     `json:"fail_fast,omitempty" jsonschema:"stop at the first task that fails"`
	Budget    float64  `json:"budget,omitempty" jsonschema:"stop the job at this many vCPU-seconds"`
	WaitS     int      `json:"wait_s,omitempty" jsonschema:"seconds to wait for the verdict: 0 by default, 55 at most"`
	RequestID string   `json:"request_id,omitempty" jsonschema:"any unique text; a retry with the same one gives the same job"`
	Session   string   `json:"session,omitempty" jsonschema:"your session's id, if you know it"`
}

// An outcome is an [api.Summary] or a [pending].
type outcome any

// pending is all that is worth a model's tokens while a job goes on.
type pending struct {
	api.Job
	Verdict      api.State `json:"verdict"`
	Deduplicated bool      `json:"deduplicated,omitempty"`
	Tree         api.Tree  `json:"tree"`
	PollAfterMS  int       `json:"poll_after_ms"`
}

func outcomeOf(reply api.Reply[api.Summary]) api.Reply[outcome] {
	out := api.Reply[outcome]{Data: reply.Data, Budget: reply.Budget, Next: reply.Next, Truncated: reply.Truncated}
	if s := reply.Data; !s.State.Done() {
		out.Data = pending{Job: s.Job, Verdict: api.Running, Deduplicated: s.Deduplicated, Tree: s.Tree, PollAfterMS: pollAfterMS}
	}
	return out
}

func deadline(waitS int) time.Time {
	return time.Now().Add(time.Duration(min(waitS, maxWaitS)) * time.Second)
}

func run(c *call, in runInput) (api.Reply[outcome], error) {
	until := deadline(in.WaitS)
	reply, err := c.submit(in)
	if err != nil || reply.Data.State.Done() || in.WaitS == 0 {
		return outcomeOf(reply), err
	}
	id, joined := reply.Data.ID, reply.Data.Deduplicated
	if reply, err = c.await(id, until); err != nil {
		refusal := *api.AsError(err)
		refusal.Message = fmt.Sprintf("job %s was submitted, but waiting for it failed: %s", id, refusal.Message)
		return api.Reply[outcome]{}, &refusal
	}
	reply.Data.Deduplicated = joined
	return outcomeOf(reply), nil
}

func (c *call) submit(in runInput) (none api.Reply[api.Summary], err error) {
	if err := c.Principal.Require(api.ScopeJobsRun); err != nil {
		return none, err
	}
	req := api.SubmitRequest{
		RequestID: in.RequestID, Kind: in.Kind, Targets: in.Targets, Full: in.Full, NoCache: in.NoCache, FailFast: in.FailFast, Budget: in.Budget,
		Actor: c.who.Actor, Session: cmp.Or(c.who.Session, in.Session), Agent: true,
	}
	fetched := in.Ref != "" && strings.Contains(in.Repo, "://")
	switch {
	case in.TreeRoot != "":
		if req.Tree.Root, err = cas.ParseDigest(in.TreeRoot); err != nil {
			return none, api.Errorf(api.CodeUsage, "tree_root: %v; it is data.tree.root of `ciresk ci run KIND --json`", err)
		}
	case c.tree != nil && !fetched:
		return c.tree.Submit(c.ctx, in.Dir, in.Ref, req)
	case in.Ref == "":
		return none, api.Errorf(api.CodeUsage, "this server cannot see your files, so give tree_root, or ref with the repository's URL as repo; "+
			"for the working tree, run `ciresk ci check` in a shell, or connect to `ciresk ci mcp` instead")
	}
	req.Repo, req.Ref, req.Dir = in.Repo, in.Ref, in.Dir
	return c.Jobs.Submit(c.ctx, req)
}

// await returns how the job stands at until, if it has not ended by then.
func (c *call) await(id string, until time.Time) (api.Reply[api.Summary], error) {
	ctx, cancel := context.WithDeadline(c.ctx, until)
	defer cancel()
	reply, err := c.Jobs.Wait(ctx, api.JobRequest{JobID: id}, nil)
	if err != nil && ctx.Err() != nil && c.ctx.Err() == nil {
		return c.Jobs.Summary(c.ctx, api.SummaryRequest{JobID: id})
	}
	return reply, err
}

type waitInput struct {
	JobID string `json:"job_id"`
	WaitS *int   `json:"wait_s,omitempty" jsonschema:"seconds to wait: 45 by default, 55 at most"`
}

func jobWait(c *call, in waitInput) (api.Reply[outcome], error) {
	id, err := c.job(in.JobID)
	if err != nil {
		return api.Reply[outcome]{}, err
	}
	reply, err := c.await(id, deadline(*cmp.Or(in.WaitS, new(defaultWaitS))))
	return outcomeOf(reply), err
}

type cancelInput struct {
	JobID string `json:"job_id"`
}

const confirmation = "confirm"

// jobCancel heeds only a refusal. A client with no one at the keyboard dismisses
// every question, and has applied its own approval rules to the call already.
func jobCancel(c *call, in cancelInput) (none api.Reply[api.Cancellation], err error) {
	if err := c.Principal.Require(api.ScopeJobsRun); err != nil {
		return none, err
	}
	id, err := c.job(in.JobID)
	if err != nil {
		return none, err
	}
	answer, answered := c.request.Params.InputResponses[confirmation].(*sdk.ElicitResult)
	if answered && answer.Action != "decline" || !answered && !c.canAsk() {
		return c.Jobs.Cancel(c.ctx, api.CancelRequest{JobID: id})
	}
	reply, err := c.Jobs.Summary(c.ctx, api.SummaryRequest{JobID: id})
	job := reply.Data.Job
	if err == nil && !answered && !job.State.Done() {
		c.wholeResult = &sdk.CallToolResult{InputRequests: sdk.InputRequestMap{confirmation: &sdk.ElicitParams{
			Mode:            "form",
			Message:         fmt.Sprintf("Cancel job %s (%q, by %q)? Decline to let it go on.", job.ID, job.Kind, job.Actor),
			RequestedSchema: &jsonschema.Schema{Type: "object", Properties: map[string]*jsonschema.Schema{}},
		}}}
	}
	return api.Reply[api.Cancellation]{Data: api.Cancellation{ID: job.ID, State: job.State}, Budget: reply.Budget, Next: reply.Next}, err
}

// canAsk is false for Claude Code, which has asked already because of the tool's _meta.
func (c *call) canAsk() bool {
	can := c.request.ClientCapabilities()
	if can == nil || can.Elicitation == nil || can.Elicitation.Form == nil && can.Elicitation.URL != nil {
		return false
	}
	return clientActor(c.request) != attribution.ClaudeCode
}
