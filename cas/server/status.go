package server

import (
	"context"
	"errors"
	"strings"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/ciresk/ciresk/cas"
)

// maxViolations keeps a status within the 8 KiB of trailers that Bazel accepts.
// A client that hears of any missing blob asks FindMissingBlobs for the rest.
const maxViolations = 48

// Status turns an error into a gRPC status. A [*cas.MissingError] becomes the
// FAILED_PRECONDITION on which clients upload the blobs and try again.
func Status(err error) error {
	missing, ok := errors.AsType[*cas.MissingError](err)
	if !ok {
		return plainStatus(err).Err()
	}
	failure := &errdetails.PreconditionFailure{}
	for _, d := range missing.Digests[:min(len(missing.Digests), maxViolations)] {
		failure.Violations = append(failure.Violations, &errdetails.PreconditionFailure_Violation{Type: "MISSING", Subject: "blobs/" + d.String()})
	}
	s, err := status.New(codes.FailedPrecondition, message(err)).WithDetails(failure)
	if err != nil {
		return err
	}
	return s.Err()
}

// plainStatus is [Status] for the storage services, where an absent blob is NOT_FOUND.
func plainStatus(err error) *status.Status {
	if err == nil {
		return nil
	}
	code := codes.Internal
	switch s, isStatus := status.FromError(err); {
	case errors.Is(err, cas.ErrNotFound):
		code = codes.NotFound
	case errors.Is(err, cas.ErrInvalid):
		code = codes.InvalidArgument
	case errors.Is(err, cas.ErrFull):
		code = codes.ResourceExhausted
	case isStatus:
		return s
	case errors.Is(err, context.Canceled):
		code = codes.Canceled
	case errors.Is(err, context.DeadlineExceeded):
		code = codes.DeadlineExceeded
	}
	return status.New(code, message(err))
}

func message(err error) string { return strings.ToValidUTF8(err.Error(), "?") }
