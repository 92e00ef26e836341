package worktree

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"hash"
	"io"
	"io/fs"
	"path/filepath"
	"sync"

	"github.com/ciresk/ciresk/cas"
)

const (
	pointerPrefix   = "version https://git-lfs.github.com/spec/v1\n"
	maxPointerBytes = 1024
)

var buffers = sync.Pool{New: func() any { return new([128 << 10]byte) }}

// hash sets the digest of a file from its content.
func (e *entry) hash(ctx context.Context, r io.Reader, now int64) error {
	buf := buffers.Get().(*[128 << 10]byte)
	defer buffers.Put(buf)
	var d cas.Digest
	sum := sha256.New()
	for {
		n, err := io.ReadFull(r, buf[:])
		if d.Size == 0 {
			e.set(pointer, n < maxPointerBytes && bytes.HasPrefix(buf[:n], []byte(pointerPrefix)))
		}
		sum.Write(buf[:n])
		d.Size += int64(n)
		if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
			break
		}
		if err = errors.Join(err, ctx.Err()); err != nil {
			return err
		}
	}
	sum.Sum(d.Hash[:0])
	e.setDigest(d, now)
	return nil
}

// A ChangedError reports a file whose content is no longer the snapshot's.
type ChangedError struct {
	Path string
}

func (e *ChangedError) Error() string {
	return fmt.Sprintf("%q changed while it was being read", e.Path)
}

// A verifier yields a file's first Size bytes, and holds back the last of them
// unless they have its digest. So a file that has only grown is still readable.
type verifier struct {
	file File
	r    io.Reader
	sum  hash.Hash
	left int64
	err  error
}

func (v *verifier) Read(p []byte) (int, error) {
	if v.err != nil {
		return 0, v.err
	}
	if v.left == 0 {
		return 0, io.EOF
	}
	n, err := v.r.Read(p[:min(int64(len(p)), v.left)])
	v.sum.Write(p[:n])
	v.left -= int64(n)
	switch {
	case v.left == 0 && [sha256.Size]byte(v.sum.Sum(nil)) == v.file.Digest.Hash:
		return n, nil
	case v.left == 0 || errors.Is(err, io.EOF) || err != nil && vanished(err):
		v.err = &ChangedError{v.file.Path}
		return 0, v.err
	}
	return n, err
}

// verified makes visit fail with a [*ChangedError] on other content than the file's.
func verified(visit FileVisitor) FileVisitor {
	return func(f File, r io.Reader) error {
		v := &verifier{file: f, r: r, sum: sha256.New(), left: f.Digest.Size}
		if err := visit(f, v); v.err == nil {
			return err
		}
		return v.err
	}
}

// readDisk visits files that lie below root.
func readDisk(ctx context.Context, root string, files []File, visit FileVisitor) error {
	for _, file := range files {
		if err := ctx.Err(); err != nil {
			return err
		}
		path := filepath.Join(root, filepath.FromSlash(file.Path))
		f, err := workingFolder.file(path)
		if err != nil && vanished(err) {
			return &ChangedError{file.Path}
		}
		if err != nil {
			return &fs.PathError{Op: "read", Path: path, Err: err}
		}
		if err := errors.Join(visit(file, f), f.Close()); err != nil {
			return err
		}
	}
	return nil
}
