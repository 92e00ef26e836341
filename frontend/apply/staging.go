package apply

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/ciresk/ciresk/cas"
	"github.com/ciresk/ciresk/frontend/api"
)

// streamFrom is the size from which a blob is not held in memory.
const streamFrom = 4 << 20

// A staging file holds the new content, outside the tree.
type staging struct {
	file    *os.File
	offsets map[cas.Digest]int64
	size    int64
}

func (s *staging) open(d cas.Digest) io.Reader {
	return io.NewSectionReader(s.file, s.offsets[d], d.Size)
}

func (s *staging) remove() {
	_ = s.file.Close()
	_ = os.Remove(s.file.Name())
}

func (s *staging) add(d cas.Digest, content io.Reader) error {
	n, err := io.Copy(s.file, content)
	s.offsets[d], s.size = s.size, s.size+n
	return err
}

func download(ctx context.Context, blobs cas.Blobs, changes []api.Change) (*staging, error) {
	file, err := os.CreateTemp("", "ciresk-apply")
	if err != nil {
		return nil, err
	}
	s := &staging{file: file, offsets: map[cas.Digest]int64{}}
	var small []cas.Digest
	for _, c := range changes {
		switch {
		case err != nil || c.After == nil || c.After.Target != "":
		case c.After.Digest.Size >= streamFrom:
			err = s.stream(ctx, blobs, c.After.Digest)
		default:
			small = append(small, c.After.Digest)
		}
	}
	if err == nil {
		err = blobs.Read(ctx, small, func(b cas.Blob) error { return s.add(b.Digest, bytes.NewReader(b.Data)) })
	}
	if err != nil {
		s.remove()
		if errors.Is(err, cas.ErrNotFound) {
			return nil, api.Errorf(api.CodeNotFound, "the cell no longer has the job's files; nothing was written; run the command again, and apply that job")
		}
		return nil, fmt.Errorf("download the job's files: %w", err)
	}
	return s, nil
}

func (s *staging) stream(ctx context.Context, blobs cas.Blobs, d cas.Digest) error {
	r, err := blobs.Open(ctx, d, 0)
	if err != nil {
		return err
	}
	defer r.Close()
	return s.add(d, r)
}
