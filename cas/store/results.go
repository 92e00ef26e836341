package store

import (
	"context"
	"fmt"
	"math"

	repb "github.com/bazelbuild/remote-apis/build/bazel/remote/execution/v2"
	"google.golang.org/protobuf/proto"

	"github.com/ciresk/ciresk/cas"
)

// MaxResultBytes bounds one encoded action result.
const MaxResultBytes = 16 << 20

// results implements [cas.Results].
type results struct {
	store *Store
	space space
	blobs *blobs
}

func (r *results) Get(ctx context.Context, action cas.Digest) (*repb.ActionResult, error) {
	buf := borrow()
	defer giveBack(buf)
	rec, _, err := r.store.fetch(r.space.identify(action), r.store.clock.now(), buf)
	if err != nil {
		return nil, fmt.Errorf("result of action %s: %w", action, err)
	}
	result := new(repb.ActionResult)
	if err := proto.Unmarshal(rec.payload(), result); err != nil {
		return nil, fmt.Errorf("result of action %s: %w", action, err)
	}
	if err := cas.CheckResult(ctx, r.blobs, result); err != nil {
		return nil, fmt.Errorf("result of action %s: %w", action, err)
	}
	return result, nil
}

func (r *results) Put(ctx context.Context, action cas.Digest, result *repb.ActionResult) error {
	if _, err := cas.NamedBy(result); err != nil {
		return fmt.Errorf("result of action %s: %w", action, err)
	}
	buf := borrow()
	defer giveBack(buf)
	var err error
	if *buf, err = (proto.MarshalOptions{}).MarshalAppend(*buf, result); err != nil {
		return fmt.Errorf("%w: result of action %s: %w", cas.ErrInvalid, action, err)
	}
	if len(*buf) > MaxResultBytes {
		return fmt.Errorf("%w: the result of action %s is over the limit of %d bytes; declare folders as outputs in place of their files",
			cas.ErrInvalid, action, MaxResultBytes)
	}
	b := newBatch()
	defer b.discard()
	b.add(kindResult, r.space.identify(action), *buf, r.store.clock.now())
	return r.store.commit(ctx, b)
}

func (r *results) Drop(_ context.Context, action cas.Digest) error {
	s := r.store
	s.takeTurn()
	defer s.endTurn()
	it, ok := s.index.peek(r.space.key(action))
	if !ok {
		return nil
	}
	if s.closed {
		return errClosed
	}
	if err := s.void([]item{it}); err != nil {
		return fmt.Errorf("drop the result of action %s: %w", action, s.writeError(err))
	}
	s.index.remove(it, math.MaxInt64)
	return nil
}
