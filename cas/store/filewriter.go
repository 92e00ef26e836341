package store

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"hash"
	"io"
	"math/rand/v2"
	"os"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/ciresk/ciresk/cas"
)

// A piece of a file is written while the next arrives. Its size makes the runtime align it to a page.
type piece [4 * chunkBytes]byte

var pieces = sync.Pool{New: func() any { return new(piece) }}

func (s *Store) writeFile(ctx context.Context, id identity, r io.Reader) error {
	d := id.digest()
	if err := s.couldFit(d.Size); err != nil {
		return fmt.Errorf("store blob %s: %w", d, err)
	}
	if err := s.reserve(ctx, fileOverhead); err != nil {
		return err
	}
	w := &fileWriter{ctx: ctx, store: s, want: d, hash: sha256.New(), file: file{number: rand.Uint64()}}
	w.sums = le.AppendUint64(nil, w.file.number)
	if err := w.fill(r); err != nil {
		s.removeFile(w.file)
		return err
	}
	b := newBatch()
	defer b.discard()
	b.add(kindFile, id, w.sums, s.clock.now())
	err := s.commit(ctx, b)
	if it, ok := s.index.peek(id.key()); err != nil && (!ok || it.file != w.file) {
		s.removeFile(w.file)
	}
	return err
}

// A fileWriter takes room as bytes arrive, so that merely announcing a huge blob evicts nothing.
type fileWriter struct {
	ctx     context.Context
	store   *Store
	want    cas.Digest
	out     *os.File
	file    file // its size is the room taken so far
	hash    hash.Hash
	sums    []byte
	writing errgroup.Group
}

func (w *fileWriter) fill(r io.Reader) error {
	s := w.store
	err := s.withFileSlot(func() (err error) {
		w.out, err = os.OpenFile(s.path(w.file.name()), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
		return err
	})
	if err != nil {
		return s.writeError(err)
	}
	defer w.out.Close()
	if w.want.Size >= directBytes {
		bypassCache(w.out, true)
	}
	for err == nil {
		err = w.receive(r)
	}
	if err := w.writing.Wait(); err != nil {
		return s.writeError(err)
	}
	if !errors.Is(err, io.EOF) {
		return fmt.Errorf("receive blob %s: %w", w.want, err)
	}
	if err := w.want.Check(cas.Digest{Hash: [sha256.Size]byte(w.hash.Sum(nil)), Size: w.file.size}); err != nil {
		return err
	}
	if err := s.withFileSlot(func() error { return errors.Join(s.disk.sync(w.out), syncDir(s.path(filesDir))) }); err != nil {
		return s.writeError(err)
	}
	return nil
}

// receive takes one piece from r, and starts to write it.
func (w *fileWriter) receive(r io.Reader) (end error) {
	s, p, offset := w.store, pieces.Get().(*piece), w.file.size
	data := p[:0]
	for end == nil && len(data) < len(p) {
		var n int
		n, end = r.Read(p[len(data):])
		if data = p[:len(data)+n]; int64(len(data)) > w.want.Size-offset {
			return fmt.Errorf("%w: more bytes than the digest states", cas.ErrInvalid)
		}
		if err := s.reserve(w.ctx, int64(n)); err != nil {
			return err
		}
		w.file.size += int64(n)
		w.hash.Write(data[len(data)-n:])
	}
	for chunk := range slices.Chunk(data, chunkBytes) {
		w.sums = le.AppendUint32(w.sums, checksum(chunk))
	}
	if err := w.writing.Wait(); err != nil {
		return err
	}
	w.writing.Go(func() error {
		defer pieces.Put(p)
		return s.withFileSlot(func() error {
			defer startFlush(w.out, offset, int64(len(data)))
			return orCached(w.out, func() error {
				_, err := w.out.WriteAt(data, offset)
				return err
			})
		})
	})
	return end
}
