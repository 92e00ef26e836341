package remote

import (
	"context"
	"fmt"
	"time"
)

// beatsPerLimit is how many heartbeats in a row must be lost to end a session.
const beatsPerLimit = 5

// An outbox lets many goroutines write to one stream, and none of them hang on a dead link.
type outbox[M any] struct {
	ctx      context.Context
	messages chan *M
}

func newOutbox[M any](ctx context.Context) outbox[M] {
	return outbox[M]{ctx: ctx, messages: make(chan *M, 16)}
}

// send drops the message if the session is over.
func (o outbox[M]) send(m *M) {
	select {
	case o.messages <- m:
	case <-o.ctx.Done():
	}
}

// pump writes the messages and the heartbeats until the session is over.
func (o outbox[M]) pump(write func(*M) error, silenceLimit time.Duration) error {
	beat := time.NewTicker(silenceLimit / beatsPerLimit)
	defer beat.Stop()
	for {
		var m *M
		select {
		case m = <-o.messages:
		case <-beat.C:
			m = new(M)
		case <-o.ctx.Done():
			return o.ctx.Err()
		}
		if err := write(m); err != nil {
			return err
		}
	}
}

// watchSilence wraps read, and ends the session when one call of it takes longer than limit.
func watchSilence[M any](read func() (*M, error), limit time.Duration, end context.CancelCauseFunc) (watched func() (*M, error), stop func() bool) {
	timer := time.AfterFunc(limit, func() { end(fmt.Errorf("heard nothing for %s", limit)) })
	return func() (*M, error) {
		timer.Reset(limit)
		defer timer.Stop()
		return read()
	}, timer.Stop
}
