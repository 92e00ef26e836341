package store

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"

	"github.com/ciresk/ciresk/cas"
)

// verifyPacks is how many packs share one survey of the index.
const verifyPacks = 16

// A Verification is what [Store.Verify] found.
type Verification struct {
	Blobs   int64 `json:"blobs"`
	Results int64 `json:"results"`
	Bytes   int64 `json:"bytes"`
	// Damaged entries were dropped. They are misses until they are written again.
	Damaged int64 `json:"damaged"`
}

// Verify hashes every blob and checks every result, and drops those that are
// damaged. The store stays in use meanwhile, and the order of eviction is unchanged.
func (s *Store) Verify(ctx context.Context) (Verification, error) {
	var v Verification
	before := s.damaged.Load()
	buf := borrow()
	defer giveBack(buf)
	for packs := range slices.Chunk(s.allPacks(), verifyPacks) {
		for _, items := range s.contents(packs) {
			for _, it := range items {
				if err := s.verifyItem(ctx, it, buf, &v); err != nil {
					return v, fmt.Errorf("verify the store: %w", err)
				}
			}
		}
	}
	err := s.exclusively(ctx, func() error { return s.rewrite(ctx, s.untidyPacks(), 0) })
	v.Damaged = s.damaged.Load() - before
	return v, err
}

func (s *Store) verifyItem(ctx context.Context, it item, buf *[]byte, v *Verification) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	it, ok := s.index.peek(it.key)
	if !ok {
		return nil
	}
	r, err := s.readItem(it, buf)
	if err == nil {
		err = s.verifyContent(it, r)
	}
	switch {
	case errors.Is(err, errDamaged):
		s.dropDamaged(it, err)
	case errors.Is(err, errVoid), errors.Is(err, os.ErrClosed), errors.Is(err, cas.ErrNotFound):
		// Dropped already, or checked by the rewrite that moved it.
	case err != nil:
		return err
	case it.kind == kindResult:
		v.Results++
	default:
		v.Blobs++
		v.Bytes += r.identity().digest().Size
	}
	return nil
}

func (s *Store) verifyContent(it item, r record) error {
	want := r.identity().digest()
	got := want
	switch it.kind {
	case kindBlob:
		got = cas.Sum(r.payload())
	case kindFile:
		f, err := s.openFile(it, r)
		if err != nil {
			return err
		}
		defer f.Close()
		h := sha256.New()
		if got.Size, err = io.Copy(h, f); err != nil {
			return err
		}
		h.Sum(got.Hash[:0])
	}
	if got != want || r.identity().key() != it.key {
		return fmt.Errorf("%s is %w", want, errDamaged)
	}
	return nil
}
