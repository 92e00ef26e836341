package httpapi

import (
	"bufio"
	"context"
	"errors"
	"io"

	"github.com/ciresk/ciresk/cas"
	"github.com/ciresk/ciresk/frontend/api"
	"github.com/ciresk/ciresk/frontend/route"
)

const (
	// largeBlob is the size from which a blob is streamed instead of held in memory.
	largeBlob = 1 << 20
	// A batch is one durable write.
	batchBytes = 8 << 20
	batchBlobs = 1 << 14
)

func (s *Server) mountBlobs() {
	Handle(s, route.MissingBlobs, func(ctx context.Context, req api.Digests) (reply api.Reply[api.Digests], err error) {
		missing, err := s.missing(ctx, req.Digests)
		reply.Data.Digests = append([]cas.Digest{}, missing...)
		return reply, err
	})
	mount(s, route.PutBlobs, func(x *exchange, _ api.None) error {
		if !x.framed() {
			return api.Errorf(api.CodeUsage, "this route takes %s; to store one blob as it is, PUT it to %sblobs/HASH/SIZE", route.TypeFrames, route.Prefix)
		}
		return respond(x, api.Reply[api.None]{}, storeFrames(x.ctx, x.body, x.blobs()))
	})
	mount(s, route.WriteBlob, func(x *exchange, req api.BlobRequest) error {
		if req.Digest.IsZero() {
			return errNoDigest()
		}
		return respond(x, api.Reply[api.None]{}, writeWhole(x.ctx, x.blobs(), req.Digest, x.body))
	})
	HandleDownload(s, route.ReadBlobs, s.readBlobs)
	HandleDownload(s, route.OpenBlob, func(ctx context.Context, req route.BlobRange, w io.Writer) error {
		if req.Digest.IsZero() {
			return errNoDigest()
		}
		if req.Offset < 0 || req.Offset > req.Digest.Size {
			return api.Errorf(api.CodeUsage, "offset %d is outside the blob; give one from 0 to %d", req.Offset, req.Digest.Size)
		}
		return copyBlob(ctx, w, s.blobs(ctx), req.Digest, req.Offset)
	})
}

func errNoDigest() error {
	return api.Errorf(api.CodeUsage, "name the blob: %sblobs/HASH/SIZE", route.Prefix)
}

func (s *Server) blobs(ctx context.Context) cas.Blobs {
	return s.Storage.Blobs(api.PrincipalFrom(ctx).Org)
}

func (x *exchange) blobs() cas.Blobs { return x.server.blobs(x.ctx) }

func (s *Server) missing(ctx context.Context, digests []cas.Digest) ([]cas.Digest, error) {
	if len(digests) > route.MaxDigests {
		return nil, api.Errorf(api.CodeLimitExceeded, "%d digests are over the limit of %d; send several requests", len(digests), route.MaxDigests)
	}
	return s.blobs(ctx).Missing(ctx, digests)
}

func storeFrames(ctx context.Context, body io.Reader, blobs cas.Blobs) error {
	frames := bufio.NewReaderSize(body, 32<<10)
	var batch []cas.Blob
	var held int64
	flush := func() error {
		if len(batch) == 0 {
			return nil
		}
		full := batch
		batch, held = nil, 0
		return blobs.Put(ctx, full...)
	}
	for {
		d, err := route.ReadFrameHeader(frames)
		switch {
		case errors.Is(err, io.EOF):
			return flush()
		case err != nil:
			return malformed(err)
		case d.Size >= largeBlob:
			if err := writeWhole(ctx, blobs, d, io.LimitReader(frames, d.Size)); err != nil {
				return err
			}
			continue
		}
		data := make([]byte, d.Size)
		if _, err := io.ReadFull(frames, data); err != nil {
			return malformed(err)
		}
		batch, held = append(batch, cas.Blob{Digest: d, Data: data}), held+d.Size
		if held >= batchBytes || len(batch) >= batchBlobs {
			if err := flush(); err != nil {
				return err
			}
		}
	}
}

// writeWhole reads r to its end even if the store has the blob already and does not.
func writeWhole(ctx context.Context, blobs cas.Blobs, d cas.Digest, r io.Reader) error {
	if err := blobs.Write(ctx, d, r); err != nil {
		return err
	}
	if _, err := io.Copy(io.Discard, io.LimitReader(r, d.Size)); err != nil {
		return malformed(err)
	}
	return nil
}

func (s *Server) readBlobs(ctx context.Context, req api.Digests, w io.Writer) error {
	// Once a frame has left, an error can no longer say what is missing.
	missing, err := s.missing(ctx, req.Digests)
	if err != nil {
		return err
	}
	if len(missing) > 0 {
		return &cas.MissingError{Digests: missing}
	}
	blobs := s.blobs(ctx)
	header := make([]byte, 0, route.FrameHeaderBytes)
	var small []cas.Digest
	for _, d := range req.Digests {
		if d.Size < largeBlob {
			small = append(small, d)
			continue
		}
		if _, err := w.Write(route.AppendFrameHeader(header, d)); err != nil {
			return err
		}
		if err := copyBlob(ctx, w, blobs, d, 0); err != nil {
			return err
		}
	}
	return blobs.Read(ctx, small, func(b cas.Blob) error {
		if _, err := w.Write(route.AppendFrameHeader(header, b.Digest)); err != nil {
			return err
		}
		_, err := w.Write(b.Data)
		return err
	})
}

func copyBlob(ctx context.Context, w io.Writer, blobs cas.Blobs, d cas.Digest, offset int64) error {
	r, err := blobs.Open(ctx, d, offset)
	if err != nil {
		return err
	}
	defer r.Close()
	_, err = io.Copy(w, r)
	return err
}
