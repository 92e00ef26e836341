package client

import (
	"bufio"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"hash"
	"io"
	"slices"

	"github.com/ciresk/ciresk/cas"
	"github.com/ciresk/ciresk/frontend/api"
	"github.com/ciresk/ciresk/frontend/route"
)

// Blobs returns the blob store of the caller's organization. Reads are
// verified. Write is resent after a lost connection if its reader can seek.
func (c *Client) Blobs() cas.Blobs { return blobs{c} }

type blobs struct{ client *Client }

func (b blobs) Missing(ctx context.Context, digests []cas.Digest) ([]cas.Digest, error) {
	var missing []cas.Digest
	for batch := range slices.Chunk(digests, route.MaxDigests) {
		reply, err := Call(ctx, b.client, route.MissingBlobs, api.Digests{Digests: batch})
		if err != nil {
			return nil, storeError(err)
		}
		missing = append(missing, reply.Data.Digests...)
	}
	return missing, nil
}

func (b blobs) Put(ctx context.Context, blobs ...cas.Blob) error {
	if len(blobs) == 0 {
		return nil
	}
	k, err := newCall(route.PutBlobs, api.None{})
	if err != nil {
		return err
	}
	k.setFrames(blobs)
	_, err = answer[api.None](ctx, b.client, k, nil)
	return storeError(err)
}

func (b blobs) Write(ctx context.Context, d cas.Digest, r io.Reader) error {
	k, err := newCall(route.WriteBlob, api.BlobRequest{Digest: d})
	if err != nil {
		return err
	}
	rewind := func() error { return nil }
	k.mediaType, k.size, k.once = route.TypeBytes, d.Size, true
	if seeker, ok := r.(io.Seeker); ok {
		if start, err := seeker.Seek(0, io.SeekCurrent); err == nil {
			k.once = false
			rewind = func() error {
				_, err := seeker.Seek(start, io.SeekStart)
				return err
			}
		}
	}
	source := &sized{source: r, want: d}
	k.body = func() (io.Reader, error) {
		if k.once && source.read > 0 {
			return nil, api.Errorf(api.CodeUnavailable, "the upload of blob %s was interrupted; try again", d)
		}
		source.read = 0
		return source, rewind()
	}
	_, err = answer[api.None](ctx, b.client, k, nil)
	return storeError(err)
}

// sized fails, as the store would, when its source is longer or shorter than the digest says.
type sized struct {
	source io.Reader
	want   cas.Digest
	read   int64
}

func (s *sized) Read(p []byte) (int, error) {
	n, err := s.source.Read(p)
	s.read += int64(n)
	if s.read > s.want.Size || errors.Is(err, io.EOF) && s.read < s.want.Size {
		return 0, fmt.Errorf("%w: the content is not of the size of blob %s", cas.ErrInvalid, s.want)
	}
	return n, err
}

func (b blobs) Read(ctx context.Context, digests []cas.Digest, visit func(cas.Blob) error) error {
	pending := make(map[cas.Digest]bool, len(digests))
	unique := make([]cas.Digest, 0, len(digests))
	for _, d := range digests {
		if !pending[d] {
			pending[d], unique = true, append(unique, d)
		}
	}
	for batch := range slices.Chunk(unique, route.MaxDigests) {
		k, err := newCall(route.ReadBlobs, api.Digests{Digests: batch})
		if err != nil {
			return err
		}
		err = b.client.persist(ctx, k, func(body io.ReadCloser) error {
			defer body.Close()
			return readFrames(bufio.NewReaderSize(body, 64<<10), batch, pending, visit)
		})
		if err != nil {
			return storeError(err)
		}
	}
	return nil
}

// readFrames passes over blobs that an earlier attempt delivered.
func readFrames(r io.Reader, batch []cas.Digest, pending map[cas.Digest]bool, visit func(cas.Blob) error) error {
	var data []byte
	for {
		d, err := route.ReadFrameHeader(r)
		if errors.Is(err, io.EOF) && !slices.ContainsFunc(batch, func(d cas.Digest) bool { return pending[d] }) {
			return nil
		}
		if err != nil {
			return &lostError{err}
		}
		if !pending[d] {
			if _, err := io.CopyN(io.Discard, r, d.Size); err != nil {
				return &lostError{err}
			}
			continue
		}
		data = slices.Grow(data[:0], int(d.Size))[:d.Size]
		if _, err := io.ReadFull(r, data); err != nil {
			return &lostError{err}
		}
		if cas.Sum(data) != d {
			return damaged(d)
		}
		delete(pending, d)
		if err := visit(cas.Blob{Digest: d, Data: data}); err != nil {
			return err
		}
	}
}

func damaged(d cas.Digest) error {
	return fmt.Errorf("%w: blob %s arrived damaged; try again", cas.ErrInvalid, d)
}

func (b blobs) Open(ctx context.Context, d cas.Digest, offset int64) (io.ReadCloser, error) {
	body, err := Download(ctx, b.client, route.OpenBlob, route.BlobRange{Digest: d, Offset: offset})
	if err != nil {
		return nil, storeError(err)
	}
	r := &blobReader{ctx: ctx, client: b.client, ReadCloser: body, at: route.BlobRange{Digest: d, Offset: offset}, opened: offset}
	if offset == 0 {
		r.hash = sha256.New()
	}
	return r, nil
}

// A blobReader resumes after a lost connection, as long as each one brings some bytes.
type blobReader struct {
	io.ReadCloser
	ctx    context.Context
	client *Client
	at     route.BlobRange
	opened int64
	hash   hash.Hash // nil when the start of the blob is not read
}

func (r *blobReader) Read(p []byte) (int, error) {
	d := r.at.Digest
	if r.at.Offset >= d.Size {
		return 0, io.EOF
	}
	n, err := r.ReadCloser.Read(p[:min(int64(len(p)), d.Size-r.at.Offset)])
	r.at.Offset += int64(n)
	if r.hash != nil {
		r.hash.Write(p[:n])
		if r.at.Offset == d.Size && [sha256.Size]byte(r.hash.Sum(nil)) != d.Hash {
			r.at.Offset -= int64(n)
			return 0, damaged(d)
		}
	}
	if err == nil || r.at.Offset == d.Size {
		return n, nil
	}
	if r.at.Offset == r.opened {
		return n, api.Errorf(api.CodeUnavailable, "the download of blob %s was cut short: %v; try again", d, err)
	}
	body, err := Download(r.ctx, r.client, route.OpenBlob, r.at)
	if err != nil {
		return n, storeError(err)
	}
	r.Close()
	r.ReadCloser, r.opened = body, r.at.Offset
	return n, nil
}

// A refusedError is the cell's answer, and also the error of package cas that it stands for.
type refusedError struct {
	answer *api.Error
	cause  error
}

func (e refusedError) Error() string   { return e.answer.Message }
func (e refusedError) Unwrap() []error { return []error{e.answer, e.cause} }

func storeError(err error) error {
	answer, ok := errors.AsType[*api.Error](err)
	switch {
	case !ok:
		return err
	case answer.Code == api.CodeMissingBlobs:
		return refusedError{answer, &cas.MissingError{Digests: answer.Missing}}
	case answer.Code == api.CodeNotFound:
		return refusedError{answer, cas.ErrNotFound}
	case answer.Code == api.CodeInvalidBlob:
		return refusedError{answer, cas.ErrInvalid}
	}
	return err
}
