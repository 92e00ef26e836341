package client

import (
	"context"
	"crypto/rand"
	"encoding/json"

	"github.com/ciresk/ciresk/cas"
	"github.com/ciresk/ciresk/frontend/api"
	"github.com/ciresk/ciresk/frontend/route"
)

// Submit returns once the job is recorded.
func (c *Client) Submit(ctx context.Context, req api.SubmitRequest) (api.Reply[api.Summary], error) {
	return c.SubmitWith(ctx, req, nil, false, nil)
}

// SubmitWith stores blobs, submits req and, if asked, waits for the job, all in
// one round trip. An incomplete tree gives [api.CodeMissingBlobs]; the blobs are
// stored all the same. OnChange may be nil. It is first called as soon as the job exists.
func (c *Client) SubmitWith(ctx context.Context, req api.SubmitRequest, blobs []cas.Blob, wait bool, onChange func(api.Summary)) (api.Reply[api.Summary], error) {
	if req.RequestID == "" {
		req.RequestID = rand.Text()
	}
	submission, err := encode(route.Submission{SubmitRequest: req, Wait: wait})
	if err != nil {
		return api.Reply[api.Summary]{}, err
	}
	k := &call{route: route.Submit.Info, id: req.RequestID, target: route.Prefix + route.Submit.Path}
	k.setFrames(append([]cas.Blob{cas.NewBlob(submission)}, blobs...))
	reply, err := answer[api.Summary](ctx, c, k, summaries(c, onChange))
	if err == nil && onChange != nil && !k.reported {
		onChange(reply.Data)
	}
	return reply, err
}

// Wait returns when the job or ctx ends. OnChange may be nil.
func (c *Client) Wait(ctx context.Context, req api.JobRequest, onChange func(api.Summary)) (api.Reply[api.Summary], error) {
	k, err := newCall(route.Wait, route.WaitRequest{JobRequest: req})
	if err != nil {
		return api.Reply[api.Summary]{}, err
	}
	return answer[api.Summary](ctx, c, k, summaries(c, onChange))
}

func summaries(c *Client, onChange func(api.Summary)) func([]byte) error {
	if onChange == nil {
		return nil
	}
	return events(c, func(s api.Summary) error {
		onChange(s)
		return nil
	})
}

func events[T any](c *Client, emit func(T) error) func([]byte) error {
	return func(line []byte) error {
		var e route.Event[T]
		if err := json.Unmarshal(line, &e); err != nil {
			return c.notACell("a malformed stream")
		}
		return emit(e.Event)
	}
}

// FollowLogs emits a job's output from the start until the job ends. A task
// may have run again while the connection was lost, so then it starts over, and says so.
func (c *Client) FollowLogs(ctx context.Context, req api.LogRequest, emit func(api.LogPart) error) error {
	k, err := newCall(route.FollowLogs, req)
	if err != nil {
		return err
	}
	var emittedIn int
	_, err = answer[api.None](ctx, c, k, events(c, func(part api.LogPart) error {
		if emittedIn != 0 && emittedIn != k.attempts {
			part.Text = "\n[reconnected to the cell; the output starts over]\n" + part.Text
		}
		emittedIn = k.attempts
		return emit(part)
	}))
	return err
}

// Summary tells how a job stands.
func (c *Client) Summary(ctx context.Context, req api.SummaryRequest) (api.Reply[api.Summary], error) {
	return Call(ctx, c, route.Summary, req)
}

// Compare relates a job's failing tests to the results of its base commit.
func (c *Client) Compare(ctx context.Context, req api.CompareRequest) (api.Reply[api.Summary], error) {
	return Call(ctx, c, route.Compare, req)
}

// Cancel stops a job.
func (c *Client) Cancel(ctx context.Context, req api.CancelRequest) (api.Reply[api.Cancellation], error) {
	return Call(ctx, c, route.Cancel, req)
}

// List returns a page of jobs.
func (c *Client) List(ctx context.Context, req api.ListRequest) (api.Reply[api.JobList], error) {
	return Call(ctx, c, route.List, req)
}

// Tests returns a page of a job's tests.
func (c *Client) Tests(ctx context.Context, req api.PageRequest) (api.Reply[api.TestPage], error) {
	return Call(ctx, c, route.Tests, req)
}

// Warnings returns a page of a job's diagnostics.
func (c *Client) Warnings(ctx context.Context, req api.PageRequest) (api.Reply[api.WarningPage], error) {
	return Call(ctx, c, route.Warnings, req)
}

// Logs returns a slice of a job's output.
func (c *Client) Logs(ctx context.Context, req api.LogRequest) (api.Reply[api.LogSlice], error) {
	return Call(ctx, c, route.Logs, req)
}

// Artifacts returns a page of a job's outputs.
func (c *Client) Artifacts(ctx context.Context, req api.PageRequest) (api.Reply[api.ArtifactPage], error) {
	return Call(ctx, c, route.Artifacts, req)
}

// Changes tells what a job did to the files of its tree.
func (c *Client) Changes(ctx context.Context, req api.JobRequest) (api.Reply[api.Changes], error) {
	return Call(ctx, c, route.Changes, req)
}

// ExplainMiss tells why a job's tasks ran.
func (c *Client) ExplainMiss(ctx context.Context, req api.JobRequest) (api.Reply[api.Misses], error) {
	return Call(ctx, c, route.ExplainMiss, req)
}

// Drop forgets the cached results that a job used or recorded.
func (c *Client) Drop(ctx context.Context, req api.DropRequest) (api.Reply[api.Dropped], error) {
	return Call(ctx, c, route.Drop, req)
}

// Budget returns the whole budget picture.
func (c *Client) Budget(ctx context.Context, req api.BudgetRequest) (api.Reply[api.BudgetReport], error) {
	return Call(ctx, c, route.Budget, req)
}

// Fleet lists the workers.
func (c *Client) Fleet(ctx context.Context, req api.None) (api.Reply[api.Fleet], error) {
	return Call(ctx, c, route.Fleet, req)
}

// Usage totals jobs by day.
func (c *Client) Usage(ctx context.Context, req api.UsageRequest) (api.Reply[api.Usage], error) {
	return Call(ctx, c, route.Usage, req)
}

// Reliability lists the results that did not repeat.
func (c *Client) Reliability(ctx context.Context, req api.None) (api.Reply[api.Reliability], error) {
	return Call(ctx, c, route.Reliability, req)
}
