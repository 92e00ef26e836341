package store

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"unsafe"

	"github.com/ciresk/ciresk/cas"
)

// A fileReader checks each chunk before it hands out any byte of it.
type fileReader struct {
	store  *Store
	item   item
	digest cas.Digest
	in     *os.File
	sums   []byte
	direct bool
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
	if f.digest.Size >= directBytes {
		// What is read twice is likely to be read again, and so is worth its place in the cache.
		if _, again := s.readOnce.Get(it.file); !again {
			s.readOnce.Put(it.file, struct{}{}, 1)
			f.direct = true
			bypassCache(f.in, true)
		}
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
		if start == f.offset && len(p) >= n && (!f.direct || isAligned(p)) {
			if n = int(min(int64(len(p)), f.digest.Size-start)); start+int64(n) < f.digest.Size {
				n -= n % chunkBytes
			}
			if err := f.readChunks(p[:n], start); err != nil {
				return 0, err
			}
			f.offset += int64(n)
			return n, nil
		}
		if f.direct { // Nothing reads ahead, so each trip to the disk brings more.
			n = int(min(int64(len(piece{})), f.digest.Size-start))
		}
		if err := f.readChunks(resize(f.buf, n), start); err != nil {
			return 0, err
		}
		f.rest = (*f.buf)[f.offset-start:]
	}
	n := copy(p, f.rest)
	f.rest, f.offset = f.rest[n:], f.offset+int64(n)
	return n, nil
}

// isAligned reports whether the disk can fill p itself. A large buffer's start is aligned, and little else.
func isAligned(p []byte) bool {
	return uintptr(unsafe.Pointer(unsafe.SliceData(p)))%uintptr(os.Getpagesize()) == 0
}

func (f *fileReader) readChunks(chunks []byte, start int64) error {
	err := orCached(f.in, func() error { return f.store.readFull(f.in, chunks, start) })
	sums := f.sums[start/chunkBytes*4:]
	for chunk := range slices.Chunk(chunks, chunkBytes) {
		if err == nil && checksum(chunk) != le.Uint32(sums) {
			err = fmt.Errorf("%s is %w", f.in.Name(), errDamaged)
		}
		sums = sums[4:]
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
