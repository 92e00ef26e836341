package api

import "github.com/ciresk/ciresk/cas"

// KindExec is the kind of a job that runs [SubmitRequest.Command].
const KindExec = "exec"

// A SubmitRequest asks for a job.
type SubmitRequest struct {
	// RequestID makes the request idempotent: sent again, it returns the same job.
	RequestID string `json:"request_id,omitempty"`
	// Kind is a task of the manifest, or [KindExec] with a Command.
	Kind    string   `json:"kind"`
	Command []string `json:"command,omitempty"`

	// Repo names the repository, the same for all of its clones and worktrees.
	Repo string `json:"repo"`
	// Ref is the branch or the revision. Without a Tree.Root, the cell fetches it from the URL in Repo.
	Ref    string `json:"ref,omitempty"`
	Commit string `json:"commit,omitempty"`
	Tree   Tree   `json:"tree,omitzero"`
	// Dir holds .ciresk, relative to the tree's root. It is empty at the root.
	Dir string `json:"dir,omitempty"`
	// WorkDir is where a Command runs, relative to the tree's root.
	WorkDir string `json:"work_dir,omitempty"`
	// Diff selects the affected targets. Without one, everything is affected.
	Diff *Diff `json:"diff,omitempty"`

	Targets  []string `json:"targets,omitempty"`
	Full     bool     `json:"full,omitempty"`
	Affected bool     `json:"affected,omitempty"`
	NoCache  bool     `json:"no_cache,omitempty"`
	NoDedup  bool     `json:"no_dedup,omitempty"`
	Clean    bool     `json:"clean,omitempty"`
	FailFast bool     `json:"fail_fast,omitempty"`
	// Budget stops the job once it has cost this many vCPU-seconds.
	Budget float64 `json:"budget,omitempty"`

	Actor   string `json:"actor,omitempty"`
	Session string `json:"session,omitempty"`
	// Agent is set when a coding agent submits, whichever Actor it names.
	Agent bool `json:"agent,omitempty"`
	// Untrusted lowers the job's tier.
	Untrusted bool `json:"untrusted,omitempty"`
	// Speculative runs the job at the lowest priority until someone claims it
	// by submitting the same job or waiting for it.
	Speculative bool `json:"speculative,omitempty"`
}

// A Tree is a synced working tree, and what syncing it cost.
type Tree struct {
	Root          cas.Digest `json:"root"`
	Files         int        `json:"files"`
	UploadedBlobs int        `json:"uploaded_blobs"`
	UploadedBytes int64      `json:"uploaded_bytes"`
}

// A Diff is how a tree differs from its base commit.
type Diff struct {
	Base string `json:"base,omitempty"`
	// Changed lists added, changed and deleted paths, relative to the tree's root.
	Changed []string `json:"changed,omitempty"`
	// Unknown says why there is no list, such as a missing merge base.
	Unknown string `json:"unknown,omitempty"`
}

// A JobRequest names a job.
type JobRequest struct {
	JobID string `json:"job_id"`
	// Passive waits for a speculative job without claiming it.
	Passive bool `json:"passive,omitempty"`
}

// A SummaryRequest asks how a job stands.
type SummaryRequest struct {
	JobID string `json:"job_id"`
	// Detailed lifts the summary's bound from 2,000 tokens to 8,000.
	Detailed bool `json:"detailed,omitempty"`
	// Whole lists every task and cuts nothing to fit: for the cell's own pages, so no route takes it.
	Whole bool `json:"-"`
}

// A CancelRequest stops a job.
type CancelRequest struct {
	JobID string `json:"job_id"`
	// Superseded cancels only a speculative job that no one has claimed.
	Superseded bool `json:"superseded,omitempty"`
}

// A Cancellation says whether this request is what stopped the job.
type Cancellation struct {
	ID        string `json:"id"`
	State     State  `json:"state"`
	Cancelled bool   `json:"cancelled"`
}

// A CompareRequest tells a job its base commit's tree, from which failing tests get their [History].
type CompareRequest struct {
	JobID    string     `json:"job_id"`
	Base     string     `json:"base"`
	BaseTree cas.Digest `json:"base_tree"`
}

// A ListRequest filters jobs. They come newest first.
type ListRequest struct {
	Repo   string `json:"repo,omitempty"`
	Ref    string `json:"ref,omitempty"`
	Actor  string `json:"actor,omitempty"`
	State  State  `json:"state,omitempty"`
	Cursor string `json:"cursor,omitempty"`
	Limit  int    `json:"limit,omitempty"`
}

// A JobList is one page of jobs.
type JobList struct {
	Jobs       []Job  `json:"jobs"`
	NextCursor string `json:"next_cursor"`
}
