// Package api holds the one set of types that the CLI, the HTTP API, MCP and
// the web pages share. The job service and its HTTP client have the same
// methods over these types, so a view works against either.
//
// Users' programs depend on the JSON names here. Add fields; do not rename them.
package api

import "time"

// SchemaVersion is the version of every JSON document in this package.
const SchemaVersion = 1

// A Reply is an answer with what the caller should know beside it.
type Reply[T any] struct {
	Data   T       `json:"data"`
	Budget *Budget `json:"budget"`
	// Next is a command that runs as printed.
	Next string `json:"next"`
	// Truncated is set when Data leaves something out.
	Truncated bool `json:"truncated"`
}

// An Envelope is the document that --json prints and the HTTP API returns.
type Envelope[T any] struct {
	SchemaVersion int    `json:"schema_version"`
	Command       string `json:"command"`
	RequestID     string `json:"request_id"`
	Reply[T]
	Error *Error `json:"error,omitempty"`
}

// A Budget is what an actor has spent and may still spend, in vCPU-seconds.
type Budget struct {
	Session    Allowance   `json:"session"`
	Day        Allowance   `json:"day"`
	Concurrent Concurrency `json:"concurrent"`
	ResetsAt   time.Time   `json:"resets_at"`
}

// An Allowance has no Soft, Hard or Remaining where there is no such limit.
type Allowance struct {
	Used      float64  `json:"used"`
	Soft      *float64 `json:"soft"`
	Hard      *float64 `json:"hard"`
	Remaining *float64 `json:"remaining"`
}

// Concurrency counts unfinished jobs.
type Concurrency struct {
	Running int  `json:"running"`
	Limit   *int `json:"limit"`
}

// A BudgetRequest names whose budget to report.
type BudgetRequest struct {
	Actor   string `json:"actor,omitempty"`
	Session string `json:"session,omitempty"`
}

// A BudgetReport is the whole budget picture.
type BudgetReport struct {
	Org   string `json:"org"`
	Actor string `json:"actor"`
	Budget
	// Key is the day's spending of every actor that uses the caller's key.
	Key           Allowance   `json:"key"`
	OrgConcurrent Concurrency `json:"org_concurrent"`
}

// None is the request or the answer of a call that has none.
type None struct{}
