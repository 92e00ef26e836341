// Package lease is the protocol between the scheduler and a worker: what a
// worker offers, what it is asked to run, and what it reports.
package lease

import (
	"context"

	repb "github.com/bazelbuild/remote-apis/build/bazel/remote/execution/v2"

	"github.com/ciresk/ciresk/cas"
)

// A Runner runs actions, up to its offer's slots at once.
type Runner interface {
	// Offer is current as of the call, and cheap enough to ask for on every job.
	Offer() *Offer
	// Run stores the outputs in blobs before it returns. Failures go in the
	// response's status; when ctx ends, so does the command, and the response
	// holds the output so far.
	Run(ctx context.Context, l *Lease, blobs cas.Blobs, progress Progress) *repb.ExecuteResponse
}

// Progress hears from a running action.
type Progress interface {
	// Started marks the start of the command itself, which holds cpus vCPUs.
	Started(cpus float64)
	// Output receives standard output, secrets masked, if the lease asks for it.
	// The chunk is valid only during the call.
	Output(chunk []byte)
}
