package api

import (
	"time"

	"github.com/ciresk/ciresk/cas"
)

// A State is where a job or a task stands. A job's verdict is its state, with
// Queued reported as Running.
type State string

// The states. Only a task can be Waiting (for those it needs) or Skipped.
const (
	Waiting    State = "waiting"
	Queued     State = "queued"
	Running    State = "running"
	Succeeded  State = "succeeded"
	Failed     State = "failed"
	Cancelled  State = "cancelled"
	TimedOut   State = "timed_out"
	InfraError State = "infra_error"
	Skipped    State = "skipped"
)

// Done reports whether s is final.
func (s State) Done() bool { return s != Waiting && s != Queued && s != Running && s != "" }

// A Job is the compact row that lists show.
type Job struct {
	ID         string    `json:"id"`
	Kind       string    `json:"kind"`
	State      State     `json:"state"`
	Repo       string    `json:"repo"`
	Ref        string    `json:"ref,omitempty"`
	Actor      string    `json:"actor"`
	Session    string    `json:"session,omitempty"`
	Tier       Tier      `json:"tier"`
	Cost       float64   `json:"cost"`
	CreatedAt  time.Time `json:"created_at"`
	DurationMS int64     `json:"duration_ms"`
}

// A Summary is a job's verdict with a bounded amount of evidence. Its text is
// free of terminal escapes and secrets.
type Summary struct {
	Job
	Deduplicated bool  `json:"deduplicated"`
	Verdict      State `json:"verdict"`
	// Stopped is set when the cell ended the job, as at its budget.
	Stopped *Error `json:"stopped,omitempty"`
	URL     string `json:"url,omitempty"`
	Tree    Tree   `json:"tree"`
	// Targets is empty on a full run. TargetsNote says why these were chosen.
	Targets     []string `json:"targets"`
	TargetsNote string   `json:"targets_note,omitempty"`

	// Errors are the compiler's and the linter's.
	Errors            []Diagnostic `json:"errors,omitempty"`
	ErrorsTotal       int          `json:"errors_total,omitempty"`
	FailingTests      []Test       `json:"failing_tests"`
	FailingTestsTotal int          `json:"failing_tests_total"`
	TestsTotal        int          `json:"tests_total"`
	WarningsTotal     int          `json:"warnings_total,omitempty"`
	FirstFailedTask   string       `json:"first_failed_task"`
	Tail              string       `json:"tail"`
	TailTask          string       `json:"tail_task"`

	Cache      CacheCounts `json:"cache"`
	Tasks      []Task      `json:"tasks"`
	TasksTotal int         `json:"tasks_total"`
	// Notes hold what else the reader should know, and state every cut.
	Notes []string `json:"notes,omitempty"`
	Next  string   `json:"next"`
}

// CacheCounts count tasks.
type CacheCounts struct {
	Hits   int `json:"hits"`
	Misses int `json:"misses"`
	Writes int `json:"writes"`
}

// CacheUse is what the cache did for a task.
type CacheUse string

// The uses of the cache.
const (
	CacheHit  CacheUse = "hit"
	CacheMiss CacheUse = "miss"
	CacheOff  CacheUse = "off" // it was not asked
)

// A Task is one task of a job. A shard is named TASK#INDEX.
type Task struct {
	Name       string   `json:"name"`
	State      State    `json:"state"`
	ExitCode   *int     `json:"exit_code"`
	DurationMS int64    `json:"duration_ms"`
	Cache      CacheUse `json:"cache"`
	CacheNote  string   `json:"cache_note"`
	Worker     string   `json:"worker"`
	// Reason explains a state that the exit code does not, such as "out of memory".
	Reason   string `json:"reason,omitempty"`
	Attempts int    `json:"attempts,omitempty"`

	// The rest appear in a detailed or whole summary.

	Action cas.Digest `json:"action,omitzero"`
	// CachedFrom is the job that produced a hit.
	CachedFrom string    `json:"cached_from,omitempty"`
	QueuedAt   time.Time `json:"queued_at,omitzero"`
	StartedAt  time.Time `json:"started_at,omitzero"`
}
