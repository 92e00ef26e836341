package api

import (
	"errors"
	"fmt"

	"github.com/ciresk/ciresk/cas"
)

// A Code says what kind of error occurred. The edges map it to an exit code or an HTTP status.
type Code string

// The error codes.
const (
	CodeUsage              Code = "usage"
	CodeInvalidManifest    Code = "invalid_manifest"
	CodeNotFound           Code = "not_found"
	CodeLimitExceeded      Code = "limit_exceeded"
	CodeMissingBlobs       Code = "missing_blobs"
	CodeInvalidBlob        Code = "invalid_blob"
	CodeUnauthenticated    Code = "unauthenticated"
	CodeForbidden          Code = "forbidden"
	CodePolicy             Code = "policy"
	CodeBudgetExceeded     Code = "budget_exceeded"
	CodeConcurrencyLimited Code = "concurrency_limited"
	CodeRateLimited        Code = "rate_limited"
	CodeCancelled          Code = "cancelled"
	CodeTimedOut           Code = "timed_out"
	CodeUnavailable        Code = "unavailable"
	CodeInternal           Code = "internal"
)

// An Error names a cause and its fix.
type Error struct {
	Code    Code   `json:"code"`
	Message string `json:"message"`
	// Missing goes with [CodeMissingBlobs]. What lies below a missing directory may be missing too.
	Missing []cas.Digest `json:"missing,omitempty"`
	// Budget goes with a refusal that is about the budget.
	Budget *Budget `json:"-"`
}

func (e *Error) Error() string { return e.Message }

// Errorf returns an [*Error].
func Errorf(code Code, format string, args ...any) *Error {
	return &Error{Code: code, Message: fmt.Sprintf(format, args...)}
}

// AsError finds the [*Error] in err's chain. Anything else is an internal error.
func AsError(err error) *Error {
	if known, ok := errors.AsType[*Error](err); ok {
		return known
	}
	return &Error{Code: CodeInternal, Message: err.Error()}
}
