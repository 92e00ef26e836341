package cli

import (
	"errors"
	"strconv"

	"github.com/ciresk/ciresk/frontend/api"
	"github.com/ciresk/ciresk/frontend/connect"
)

// An exitStatus, returned as an error, ends the program with that code and
// prints nothing more. Hooks use it to speak their client's protocol.
type exitStatus int

func (s exitStatus) Error() string { return "exit status " + strconv.Itoa(int(s)) }

// The exit codes of the contract.
const (
	exitPass exitStatus = iota
	exitFailed
	exitUsage
	exitAuth
	exitPolicy
	exitBudget
	exitCancelled
	exitTimedOut
	exitInfra
)

func exitForError(code api.Code) exitStatus {
	switch code {
	case api.CodeUsage, api.CodeInvalidManifest, api.CodeNotFound, api.CodeLimitExceeded:
		return exitUsage
	case api.CodeUnauthenticated, api.CodeForbidden:
		return exitAuth
	case api.CodePolicy:
		return exitPolicy
	case api.CodeBudgetExceeded, api.CodeConcurrencyLimited, api.CodeRateLimited:
		return exitBudget
	case api.CodeCancelled:
		return exitCancelled
	case api.CodeTimedOut:
		return exitTimedOut
	}
	return exitInfra
}

// exitForJob is how a command that waited for the job ends.
func exitForJob(s api.Summary) exitStatus {
	if s.Stopped != nil {
		return exitForError(s.Stopped.Code)
	}
	switch s.Verdict {
	case api.Succeeded:
		return exitPass
	case api.Failed:
		return exitFailed
	case api.Cancelled:
		return exitCancelled
	case api.TimedOut, api.Running:
		return exitTimedOut
	}
	return exitInfra
}

// finish reports err, if there is one, and returns the exit code.
func (c *call) finish(err error) int {
	if status, ok := errors.AsType[exitStatus](err); ok || err == nil {
		return int(status)
	}
	failure := connect.Explain(api.AsError(err), c.Getenv)
	if c.ctx.Err() != nil {
		failure = api.Errorf(api.CodeCancelled, "interrupted")
		if c.resume != "" {
			failure.Message += "; the job goes on unless you `ciresk ci cancel` it"
		}
	} else if failure.Code != api.CodeUnavailable {
		c.resume = "" // It would only end the same way.
	}
	reply := api.Reply[*api.None]{Budget: failure.Budget, Next: c.resume}
	if !c.json || c.answered || writeEnvelope(c, reply, failure) != nil {
		c.noteBudget(failure.Budget)
		c.notef("ciresk: %s", failure.Message)
		if c.resume != "" {
			c.notef("next: %s", c.resume)
		}
	}
	return int(exitForError(failure.Code))
}
