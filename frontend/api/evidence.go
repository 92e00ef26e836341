package api

import (
	"time"

	"github.com/ciresk/ciresk/cas"
)

// A TestStatus is how a test case ended.
type TestStatus string

// The statuses of a test. A Flaky one failed, then passed on a retry.
const (
	TestPassed  TestStatus = "passed"
	TestFailed  TestStatus = "failed"
	TestSkipped TestStatus = "skipped"
	TestFlaky   TestStatus = "flaky"
)

// History relates a failing test to recorded results. It never changes a verdict.
type History string

// The histories of a failing test.
const (
	HistoryNew           History = "new"
	HistoryFailingOnBase History = "failing_on_base"
	HistoryFlaky         History = "flaky"
	HistoryUnknown       History = "unknown"
)

// A Test is one test case.
type Test struct {
	Name string `json:"name"`
	// Suite is the package, binary, class or file that the name is unique in.
	Suite string `json:"suite,omitempty"`
	// File is relative to the repository's root, and empty when the output gave none.
	File       string     `json:"file"`
	Line       int        `json:"line"`
	Status     TestStatus `json:"status"`
	Message    string     `json:"message"`
	Task       string     `json:"task"`
	Shard      int        `json:"shard"`
	DurationMS int64      `json:"duration_ms,omitempty"`
	History    History    `json:"history,omitempty"`
}

// Severity tells a compiler's errors from its warnings.
type Severity string

// The severities of a [Diagnostic].
const (
	SeverityError   Severity = "error"
	SeverityWarning Severity = "warning"
)

// A Diagnostic is an error or a warning from a compiler or a linter.
type Diagnostic struct {
	Severity Severity `json:"severity"`
	// Kind is the rule or the code, else the tool.
	Kind    string `json:"kind"`
	File    string `json:"file"`
	Line    int    `json:"line"`
	Column  int    `json:"column,omitempty"`
	Message string `json:"message"`
	Task    string `json:"task"`
	// Count is how often it was printed.
	Count int `json:"count,omitempty"`
}

// A PageRequest asks for part of a job's tests, warnings or artifacts.
type PageRequest struct {
	JobID  string `json:"job_id"`
	Task   string `json:"task,omitempty"`
	Cursor string `json:"cursor,omitempty"`
	Limit  int    `json:"limit,omitempty"`
}

// A TestPage lists failing tests first.
type TestPage struct {
	Tests       []Test `json:"tests"`
	Total       int    `json:"total"`
	FailedTotal int    `json:"failed_total"`
	NextCursor  string `json:"next_cursor"`
}

// A WarningPage lists each distinct diagnostic once, errors first.
type WarningPage struct {
	Warnings   []Diagnostic   `json:"warnings"`
	Total      int            `json:"total"`
	Unique     int            `json:"unique"`
	ByKind     map[string]int `json:"by_kind"`
	NextCursor string         `json:"next_cursor"`
}

// A LogRequest asks for a slice of a job's output: the failed tasks' unless
// Task or All is set. Without Grep or Offset, the slice is the end.
type LogRequest struct {
	JobID   string `json:"job_id"`
	Task    string `json:"task,omitempty"`
	All     bool   `json:"all,omitempty"`
	Grep    string `json:"grep,omitempty"`
	Context int    `json:"context,omitempty"`
	// Tail is how many lines to return.
	Tail int `json:"tail,omitempty"`
	// Offset counts bytes of the chosen logs, one after the other.
	Offset   *int64 `json:"offset,omitempty"`
	MaxBytes int    `json:"max_bytes,omitempty"`
}

// A LogSlice is bounded, and free of terminal escapes and secrets.
type LogSlice struct {
	Parts      []LogPart `json:"parts"`
	TotalBytes int64     `json:"total_bytes"`
	// NextByteOffset is the Offset at which to go on.
	NextByteOffset int64 `json:"next_byte_offset"`
	Truncated      bool  `json:"truncated"`
	// Note says what was cut, or why there is nothing.
	Note string `json:"note,omitempty"`
}

// A LogPart is text from one task.
type LogPart struct {
	Task string `json:"task"`
	Text string `json:"text"`
}

// An ArtifactPage lists the files that tasks kept as outputs.
type ArtifactPage struct {
	Artifacts  []Artifact `json:"artifacts"`
	Total      int        `json:"total"`
	NextCursor string     `json:"next_cursor"`
}

// An Artifact is one output file or symbolic link.
type Artifact struct {
	// Name is the path, relative to the task's directory.
	Name       string     `json:"name"`
	Task       string     `json:"task"`
	Size       int64      `json:"size"`
	Digest     cas.Digest `json:"digest,omitzero"`
	Executable bool       `json:"executable,omitempty"`
	Target     string     `json:"target,omitempty"`
	// URL needs no token, and stops working at ExpiresAt.
	URL       string    `json:"url,omitempty"`
	ExpiresAt time.Time `json:"expires_at,omitzero"`
}

// A BlobRequest names content of the caller's organization.
type BlobRequest struct {
	Digest cas.Digest `json:"digest"`
}

// Changes are what a job's tasks did to the files of its tree.
type Changes struct {
	// Tree is the root that the job ran on.
	Tree    cas.Digest `json:"tree"`
	Changes []Change   `json:"changes"`
}

// A Change has no Before for a new file, and no After for a deleted one.
type Change struct {
	// Path is relative to the tree's root.
	Path   string `json:"path"`
	Before *File  `json:"before"`
	After  *File  `json:"after"`
}

// A File is content with its mode, or a symbolic link's Target.
type File struct {
	Digest     cas.Digest `json:"digest,omitzero"`
	Executable bool       `json:"executable,omitempty"`
	Target     string     `json:"target,omitempty"`
}

// Misses explain, for each task that ran, why the cache did not answer.
type Misses struct {
	Tasks []Miss `json:"tasks"`
	// Total counts the tasks that ran, of which Tasks holds the first 50.
	Total int `json:"total"`
}

// A Miss gives a reason, and the parts of the key that changed since a result was last recorded.
type Miss struct {
	Task   string `json:"task"`
	Reason string `json:"reason"`
	// Since is the job that recorded that result.
	Since        string      `json:"since,omitempty"`
	Changes      []KeyChange `json:"changes,omitempty"`
	ChangesTotal int         `json:"changes_total,omitempty"`
}

// A KeyChange is one difference between two keys.
type KeyChange struct {
	// Part is file, env, command, toolchain, platform, outputs or timeout.
	Part string `json:"part"`
	Name string `json:"name,omitempty"`
	// Change is added, removed or changed.
	Change string `json:"change"`
	Before string `json:"before,omitempty"`
	After  string `json:"after,omitempty"`
}
