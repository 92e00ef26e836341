package api

import "time"

// A Fleet is the workers that serve an organization, and what waits for them.
type Fleet struct {
	Workers []Worker `json:"workers"`
	Queued  int      `json:"queued"`
	Running int      `json:"running"`
}

// A Worker is a connected worker.
type Worker struct {
	Name     string            `json:"name"`
	Shared   bool              `json:"shared"`
	Slots    int               `json:"slots"`
	Busy     int               `json:"busy"`
	Isolated bool              `json:"isolated"`
	Labels   map[string]string `json:"labels,omitempty"`
}

// A UsageRequest asks for the last Days days.
type UsageRequest struct {
	Days int `json:"days,omitempty"`
}

// Usage has a row for each UTC day, oldest first.
type Usage struct {
	Days []DayUsage `json:"days"`
}

// DayUsage totals an organization's finished jobs.
type DayUsage struct {
	Day    time.Time   `json:"day"`
	Jobs   int         `json:"jobs"`
	Failed int         `json:"failed"`
	Cost   float64     `json:"cost"`
	Cache  CacheCounts `json:"cache"`
}

// Reliability lists the results that did not repeat, latest first.
type Reliability struct {
	Flaky  []FlakyTest    `json:"flaky"`
	Audits []AuditFinding `json:"audits"`
}

// A FlakyTest both passed and failed on the same inputs.
type FlakyTest struct {
	Repo     string    `json:"repo"`
	Task     string    `json:"task"`
	Suite    string    `json:"suite,omitempty"`
	Name     string    `json:"name"`
	Count    int       `json:"count"`
	LastJob  string    `json:"last_job"`
	LastSeen time.Time `json:"last_seen"`
}

// An AuditFinding is a recorded pass that failed on a clean workspace, and was dropped.
type AuditFinding struct {
	Repo string    `json:"repo"`
	Task string    `json:"task"`
	Job  string    `json:"job"`
	At   time.Time `json:"at"`
	Tail string    `json:"tail"`
}

// A DropRequest forgets the cached results that a job used or recorded.
type DropRequest struct {
	JobID string `json:"job_id"`
	Task  string `json:"task,omitempty"`
}

// Dropped names the tasks whose results were forgotten.
type Dropped struct {
	Tasks []string `json:"tasks"`
}
