package client

import (
	"bytes"
	"errors"
	"io"
	"net/http"
	"sync"

	"github.com/ciresk/ciresk/cas"
	"github.com/ciresk/ciresk/frontend/route"
)

const smallBody = 24 << 10

func inMemory(data []byte) io.ReadCloser {
	if len(data) == 0 {
		return http.NoBody
	}
	return io.NopCloser(bytes.NewReader(data))
}

// A sourceError is a failure to read what was to be uploaded, which is no fault of the connection.
type sourceError struct{ error }

// An upload feeds a request's body. The transport may go on reading a body
// after the response came; stop ends that, so the caller has its source back.
type upload struct {
	exchange *exchange
	mu       sync.Mutex
	source   io.Reader
}

func (u *upload) Read(p []byte) (int, error) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.source == nil {
		return 0, io.ErrClosedPipe
	}
	n, err := u.source.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		u.exchange.cancel(sourceError{err})
	}
	u.exchange.watchdog.Reset(silence)
	return n, err
}

func (u *upload) stop() {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.source = nil
}

// setFrames makes blobs the body of k.
func (k *call) setFrames(blobs []cas.Blob) {
	k.mediaType, k.size = route.TypeFrames, 0
	for _, b := range blobs {
		k.size += route.FrameHeaderBytes + int64(len(b.Data))
	}
	k.body = func() (io.Reader, error) { return &frames{blobs: blobs}, nil }
}

// frames reads blobs as [route.TypeFrames], and fills each buffer however small they are.
type frames struct {
	blobs        []cas.Blob
	header, data []byte
	scratch      [route.FrameHeaderBytes]byte
}

func (f *frames) Read(p []byte) (n int, err error) {
	for n < len(p) {
		switch {
		case len(f.header) > 0:
			copied := copy(p[n:], f.header)
			f.header, n = f.header[copied:], n+copied
		case len(f.data) > 0:
			copied := copy(p[n:], f.data)
			f.data, n = f.data[copied:], n+copied
		case len(f.blobs) > 0:
			next := f.blobs[0]
			// With the true length, a wrong digest is refused as such and cannot shift later frames.
			next.Digest.Size = int64(len(next.Data))
			f.header, f.data, f.blobs = route.AppendFrameHeader(f.scratch[:0], next.Digest), next.Data, f.blobs[1:]
		default:
			return n, io.EOF
		}
	}
	return n, nil
}
