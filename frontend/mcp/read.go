package mcp

import (
	"bytes"
	"cmp"
	"io"

	"github.com/ciresk/ciresk/frontend/api"
	"github.com/ciresk/ciresk/frontend/plaintext"
)

const (
	defaultPage     = 50
	maxPage         = 200
	defaultLogBytes = 32 << 10
	excerptBytes    = 8 << 10
)

func pageSize(asked int) int { return min(cmp.Or(asked, defaultPage), maxPage) }

type summaryInput struct {
	JobID          string `json:"job_id"`
	ResponseFormat string `json:"response_format,omitempty" jsonschema:"concise (the default) is under 2,000 tokens, detailed under 8,000"`
}

func jobSummary(c *call, in summaryInput) (api.Reply[api.Summary], error) {
	id, err := c.job(in.JobID)
	if err != nil {
		return api.Reply[api.Summary]{}, err
	}
	return c.Jobs.Summary(c.ctx, api.SummaryRequest{JobID: id, Detailed: in.ResponseFormat == "detailed"})
}

type pageInput struct {
	JobID  string `json:"job_id"`
	Task   string `json:"task,omitempty" jsonschema:"only this task"`
	Cursor string `json:"cursor,omitempty" jsonschema:"next_cursor of the page before"`
	Limit  int    `json:"limit,omitempty" jsonschema:"50 by default, 200 at most"`
}

func page[T any](c *call, in pageInput, list func(api.PageRequest) (api.Reply[T], error)) (api.Reply[T], error) {
	id, err := c.job(in.JobID)
	if err != nil {
		return api.Reply[T]{}, err
	}
	return fit(pageSize(in.Limit), func(limit int) (api.Reply[T], error) {
		return list(api.PageRequest{JobID: id, Task: in.Task, Cursor: in.Cursor, Limit: limit})
	})
}

func jobTests(c *call, in pageInput) (api.Reply[api.TestPage], error) {
	return page(c, in, func(req api.PageRequest) (api.Reply[api.TestPage], error) { return c.Jobs.Tests(c.ctx, req) })
}

func jobWarnings(c *call, in pageInput) (api.Reply[api.WarningPage], error) {
	return page(c, in, func(req api.PageRequest) (api.Reply[api.WarningPage], error) { return c.Jobs.Warnings(c.ctx, req) })
}

type logsInput struct {
	JobID      string `json:"job_id"`
	Task       string `json:"task,omitempty" jsonschema:"only this task, whether or not it failed"`
	FailedOnly *bool  `json:"failed_only,omitempty" jsonschema:"true by default; false gives every task"`
	Tail       int    `json:"tail,omitempty" jsonschema:"how many lines: 200 by default"`
	Grep       string `json:"grep,omitempty" jsonschema:"only lines that match this regular expression (RE2)"`
	Context    int    `json:"context,omitempty" jsonschema:"lines to show around each match"`
	Offset     *int64 `json:"offset,omitempty" jsonschema:"the byte to start at: 0, or next_byte_offset of the slice before"`
	MaxBytes   int    `json:"max_bytes,omitempty" jsonschema:"32768 by default, 49152 at most"`
}

func jobLogs(c *call, in logsInput) (api.Reply[api.LogSlice], error) {
	id, err := c.job(in.JobID)
	if err != nil {
		return api.Reply[api.LogSlice]{}, err
	}
	return fit(min(cmp.Or(in.MaxBytes, defaultLogBytes), maxResultBytes), func(maxBytes int) (api.Reply[api.LogSlice], error) {
		return c.Jobs.Logs(c.ctx, api.LogRequest{
			JobID: id, Task: in.Task, All: in.FailedOnly != nil && !*in.FailedOnly,
			Grep: in.Grep, Context: in.Context, Tail: in.Tail, Offset: in.Offset, MaxBytes: maxBytes,
		})
	})
}

type artifactsInput struct {
	pageInput
	Excerpt string `json:"excerpt,omitempty" jsonschema:"the name of an artifact on this page, to read its first 8 KiB as text"`
}

type artifacts struct {
	api.ArtifactPage
	Excerpt *excerpt `json:"excerpt"`
}

type excerpt struct {
	Name      string `json:"name"`
	Task      string `json:"task"`
	Text      string `json:"text"`
	Truncated bool   `json:"truncated"`
}

func jobArtifacts(c *call, in artifactsInput) (none api.Reply[artifacts], err error) {
	listed, err := page(c, in.pageInput, func(req api.PageRequest) (api.Reply[api.ArtifactPage], error) { return c.Jobs.Artifacts(c.ctx, req) })
	reply := api.Reply[artifacts]{Data: artifacts{ArtifactPage: listed.Data}, Budget: listed.Budget, Next: listed.Next, Truncated: listed.Truncated}
	if err != nil || in.Excerpt == "" {
		return reply, err
	}
	for _, artifact := range listed.Data.Artifacts {
		if artifact.Name != in.Excerpt || artifact.Digest.IsZero() {
			continue
		}
		if reply.Data.Excerpt, err = c.excerpt(artifact); err != nil {
			return none, err
		}
		reply.Truncated = reply.Truncated || reply.Data.Excerpt.Truncated
		return reply, nil
	}
	return none, api.Errorf(api.CodeNotFound, "no file %.200q on this page of artifacts; call again with the cursor of the page that lists it, or without excerpt", in.Excerpt)
}

func (c *call) excerpt(artifact api.Artifact) (*excerpt, error) {
	r, err := c.Blobs.Open(c.ctx, artifact.Digest, 0)
	if err != nil {
		return nil, api.Errorf(api.CodeNotFound, "read artifact %q: %v; run the job again", artifact.Name, err)
	}
	defer r.Close()
	// The bytes beyond the cut complete a character that straddles it.
	data, err := io.ReadAll(io.LimitReader(r, excerptBytes+4))
	if err != nil {
		return nil, err
	}
	if bytes.IndexByte(data, 0) >= 0 {
		return nil, api.Errorf(api.CodeUsage, "artifact %q is not text; call again without excerpt, and download it from its URL", artifact.Name)
	}
	text := plaintext.Clean(string(data))
	return &excerpt{
		Name: artifact.Name, Task: artifact.Task, Text: plaintext.Cut(text, excerptBytes),
		Truncated: artifact.Size > int64(len(data)) || len(text) > excerptBytes,
	}, nil
}

type listInput struct {
	Repo   string `json:"repo,omitempty"`
	Ref    string `json:"ref,omitempty"`
	Actor  string `json:"actor,omitempty" jsonschema:"such as agent:claude-code"`
	State  string `json:"state,omitempty"`
	Cursor string `json:"cursor,omitempty" jsonschema:"next_cursor of the page before"`
	Limit  int    `json:"limit,omitempty" jsonschema:"20 by default, 200 at most"`
}

func jobsList(c *call, in listInput) (api.Reply[api.JobList], error) {
	return fit(pageSize(cmp.Or(in.Limit, 20)), func(limit int) (api.Reply[api.JobList], error) {
		return c.Jobs.List(c.ctx, api.ListRequest{Repo: in.Repo, Ref: in.Ref, Actor: in.Actor, State: api.State(in.State), Cursor: in.Cursor, Limit: limit})
	})
}
