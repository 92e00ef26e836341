package store

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"hash"
	"hash/crc32"
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"

	"github.com/ciresk/ciresk/cas"
)

const (
	filesDir = "files"
	// chunkBytes is how much of a file one checksum covers.
	chunkBytes = 256 << 10
	// flushBytes is how much is written before the disk is asked to start on it.
	flushBytes = 4 << 20
)

// A file holds the bytes of one large blob. Each upload gets a new number, and
// nothing refers to it until it is complete, so there is nothing to rename.
type file struct {
	number uint64
	size   int64
}

func (f file) name() string  { return filepath.Join(filesDir, fmt.Sprintf("%016x", f.number)) }
func (f file) charge() int64 { return f.size + fileOverhead }

func (s *Store) removeFile(f file) {
	if err := os.Remove(s.path(f.name())); err != nil && !errors.Is(err, fs.ErrNotExist) {
		s.log.Warn("cannot remove a file of the store", "error", err)
	}
	s.room.add(-f.charge())
}

// fileIsThere notices a file that was removed or cut behind the store's back.
func (s *Store) fileIsThere(it item) bool {
	var info fs.FileInfo
	err := s.withFileSlot(func() (err error) {
		info, err = os.Stat(s.path(it.file.name()))
		return err
	})
	if err == nil && info.Size() == it.file.size {
		return true
	}
	if err == nil || errors.Is(err, fs.ErrNotExist) {
		s.dropDamaged(it, fmt.Errorf("%s is %w", it.file.name(), errDamaged))
	}
	now, ok := s.index.peek(it.key)
	return ok && now.file != it.file
}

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
	flushed int64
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
	buf := borrow()
	defer giveBack(buf)
	if _, err := io.CopyBuffer(w, r, resize(buf, chunkBytes)); err != nil {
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

func (w *fileWriter) Write(p []byte) (int, error) {
	s, start := w.store, w.file.size
	if int64(len(p)) > w.want.Size-start {
		return 0, fmt.Errorf("%w: more bytes than the digest states", cas.ErrInvalid)
	}
	if err := s.reserve(w.ctx, int64(len(p))); err != nil {
		return 0, err
	}
	w.file.size += int64(len(p))
	w.hash.Write(p)
	w.sum(p, start)
	err := s.withFileSlot(func() error {
		_, err := w.out.Write(p)
		if end := w.file.size / flushBytes * flushBytes; end > w.flushed {
			startFlush(w.out, w.flushed, end-w.flushed)
			w.flushed = end
		}
		return err
	})
	if err != nil {
		return 0, s.writeError(err)
	}
	return len(p), nil
}

// sum extends the chunk checksums with p, which lies at offset.
func (w *fileWriter) sum(p []byte, offset int64) {
	for len(p) > 0 {
		within := int(offset % chunkBytes)
		if within == 0 {
			w.sums = le.AppendUint32(w.sums, 0)
		}
		n, last := min(len(p), chunkBytes-within), w.sums[len(w.sums)-4:]
		le.PutUint32(last, crc32.Update(le.Uint32(last), crc32.MakeTable(crc32.Castagnoli), p[:n]))
		p, offset = p[n:], offset+int64(n)
	}
}

// A fileReader checks each chunk before it hands out any byte of it.
type fileReader struct {
	store  *Store
	item   item
	digest cas.Digest
	in     *os.File
	sums   []byte
	offset int64
	buf    *[]byte
	rest   []byte // checked bytes from offset on
}

func (s *Store) openFile(it item, r record) (*fileReader, error) {
	f := &fileReader{store: s, item: it, digest: r.identity().digest(), sums: slices.Clone(r.payload()[8:])}
	err := s.withFileSlot(func() (err error) {
		f.in, err = os.Open(s.path(it.file.name()))
		return err
	})
	if errors.Is(err, fs.ErrNotExist) {
		s.dropDamaged(it, err)
		return nil, cas.ErrNotFound
	} else if err != nil {
		return nil, err
	}
	f.buf = borrow()
	return f, nil
}

func (f *fileReader) Read(p []byte) (int, error) {
	if f.offset >= f.digest.Size {
		return 0, io.EOF
	}
	if len(f.rest) == 0 {
		start := f.offset / chunkBytes * chunkBytes
		n := int(min(chunkBytes, f.digest.Size-start))
		if start == f.offset && len(p) >= n {
			if err := f.readChunk(p[:n], start); err != nil {
				return 0, err
			}
			f.offset += int64(n)
			return n, nil
		}
		if err := f.readChunk(resize(f.buf, n), start); err != nil {
			return 0, err
		}
		f.rest = (*f.buf)[f.offset-start:]
	}
	n := copy(p, f.rest)
	f.rest, f.offset = f.rest[n:], f.offset+int64(n)
	return n, nil
}

func (f *fileReader) readChunk(chunk []byte, start int64) error {
	err := f.store.readFull(f.in, chunk, start)
	if err == nil && checksum(chunk) != le.Uint32(f.sums[start/chunkBytes*4:]) {
		err = fmt.Errorf("%s is %w", f.in.Name(), errDamaged)
	}
	if errors.Is(err, errDamaged) {
		// The record may have moved to another pack since the file was opened.
		if it, ok := f.store.index.peek(f.item.key); ok && it.file == f.item.file {
			f.store.dropDamaged(it, err)
		}
		return &cas.MissingError{Digests: []cas.Digest{f.digest}}
	}
	return err
}

func (f *fileReader) Close() error {
	if f.buf != nil {
		giveBack(f.buf)
		f.buf, f.rest, f.offset = nil, nil, f.digest.Size
	}
	return f.in.Close()
}
