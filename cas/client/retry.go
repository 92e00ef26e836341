package client

import (
	"context"
	"fmt"
	"math/rand/v2"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/ciresk/ciresk/cas"
)

const (
	// Seven attempts span about 5 seconds, which outlasts a server's restart.
	maxAttempts = 7
	firstPause  = 50 * time.Millisecond
	// patience is how long a call may take, or a stream go without a message.
	patience = 2 * time.Minute
)

func transient(err error) bool {
	switch status.Code(err) {
	case codes.Unavailable, codes.Aborted, codes.DeadlineExceeded, codes.Internal, codes.ResourceExhausted:
		return true
	}
	return false
}

// retry runs attempt until it succeeds, fails for good, or has had its attempts.
func retry(ctx context.Context, attempt func() error) error {
	for n := 1; ; n++ {
		err := attempt()
		if err == nil {
			return nil
		}
		if ctx.Err() != nil {
			return ctx.Err()
		}
		if !transient(err) || n == maxAttempts {
			return translate(err)
		}
		pause := firstPause << (n - 1)
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(pause + rand.N(pause)):
		}
	}
}

type method[Request, Reply any] func(context.Context, Request, ...grpc.CallOption) (Reply, error)

// once makes one unary call.
func once[Request, Reply any](ctx context.Context, m method[Request, Reply], req Request) (Reply, error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	return m(ctx, req)
}

// call makes a unary call, with retries.
func call[Request, Reply any](ctx context.Context, m method[Request, Reply], req Request) (reply Reply, err error) {
	err = retry(ctx, func() (err error) {
		reply, err = once(ctx, m, req)
		return err
	})
	return reply, err
}

func translate(err error) error {
	switch status.Code(err) {
	case codes.NotFound:
		return fmt.Errorf("%w: %w", cas.ErrNotFound, err)
	case codes.InvalidArgument:
		return fmt.Errorf("%w: %w", cas.ErrInvalid, err)
	case codes.ResourceExhausted:
		return fmt.Errorf("%w: %w", cas.ErrFull, err)
	}
	return err
}

// A watchdog ends a stream whose server has stalled.
type watchdog struct {
	ctx    context.Context
	cancel context.CancelCauseFunc
}

var errStalled = status.Error(codes.DeadlineExceeded, "the server has stalled")

func newWatchdog(ctx context.Context) watchdog {
	ctx, cancel := context.WithCancelCause(ctx)
	return watchdog{ctx, cancel}
}

// await runs one step that waits for the server.
func (w watchdog) await(step func() error) error {
	timer := time.AfterFunc(patience, func() { w.cancel(errStalled) })
	err := step()
	if !timer.Stop() {
		return errStalled
	}
	return err
}
