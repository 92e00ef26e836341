package server

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/ciresk/ciresk/cas"
)

const (
	// resumeWithin is how long an interrupted upload keeps its place.
	resumeWithin = 5 * time.Minute
	// maxSuspended bounds the interrupted uploads; past it a client starts again from 0.
	maxSuspended = 128
)

var errAbandoned = status.Error(codes.Aborted, "the upload was abandoned, or taken over by a newer call")

type uploadName struct {
	org, caller, id string
	digest          cas.Digest
}

// uploads are the writes in progress. Each outlives the calls that feed it.
type uploads struct {
	mu        sync.Mutex
	byName    map[uploadName]*upload
	suspended int
	running   sync.WaitGroup
	lifetime  context.Context
	cancel    context.CancelFunc
}

func newUploads() *uploads {
	ctx, cancel := context.WithCancel(context.Background())
	return &uploads{byName: map[uploadName]*upload{}, lifetime: ctx, cancel: cancel}
}

// An upload is one call of [cas.Blobs.Write], fed through a pipe.
type upload struct {
	name uploadName
	pipe *io.PipeWriter
	done chan struct{}
	err  error

	writing  sync.Mutex
	received atomic.Int64
	// current is the call that may write. It and expiry, which is set while suspended, change under uploads.mu.
	current atomic.Pointer[leg]
	expiry  *time.Timer
}

// A leg is the part of an upload that one call brings.
type leg struct {
	uploads *uploads
	upload  *upload
	offset  int64
}

// attach starts the upload afresh at offset 0, and otherwise resumes it. An
// earlier call that has not yet noticed its broken connection loses its turn.
func (us *uploads) attach(name uploadName, blobs cas.Blobs, offset int64) (*leg, error) {
	us.mu.Lock()
	defer us.mu.Unlock()
	u := us.byName[name]
	switch {
	case offset == 0:
		us.end(u, errAbandoned)
		u = us.start(name, blobs)
	case offset < 0 || u == nil || offset > u.received.Load():
		return nil, fmt.Errorf("%w: cannot resume at write_offset %d; QueryWriteStatus gives the offset", cas.ErrInvalid, offset)
	}
	us.wake(u)
	l := &leg{us, u, offset}
	u.current.Store(l)
	return l, nil
}

func (us *uploads) start(name uploadName, blobs cas.Blobs) *upload {
	r, w := io.Pipe()
	u := &upload{name: name, pipe: w, done: make(chan struct{})}
	us.byName[name] = u
	us.running.Go(func() {
		defer close(u.done)
		u.err = blobs.Write(us.lifetime, name.digest, r)
		r.CloseWithError(u.err)
	})
	return u
}

func (us *uploads) wake(u *upload) {
	if u.expiry != nil {
		u.expiry.Stop()
		u.expiry = nil
		us.suspended--
	}
}

// end closes the input of u, with a cause unless it is complete. The caller holds mu.
func (us *uploads) end(u *upload, cause error) {
	if u != nil && us.byName[u.name] == u {
		us.wake(u)
		u.current.Store(nil)
		u.pipe.CloseWithError(cause)
		delete(us.byName, u.name)
	}
}

func (us *uploads) abandon(name uploadName) {
	us.mu.Lock()
	defer us.mu.Unlock()
	us.end(us.byName[name], errAbandoned)
}

// progress returns the offset at which an upload can resume, and gives its client time to do so.
func (us *uploads) progress(name uploadName) int64 {
	us.mu.Lock()
	defer us.mu.Unlock()
	u := us.byName[name]
	if u == nil {
		return 0
	}
	if u.expiry != nil {
		u.expiry.Reset(resumeWithin)
	}
	return u.received.Load()
}

func (us *uploads) close() {
	us.cancel()
	us.mu.Lock()
	for _, u := range us.byName {
		us.end(u, errAbandoned)
	}
	us.mu.Unlock()
	us.running.Wait()
}

// Write skips what an earlier call delivered after the client asked for the offset.
func (l *leg) Write(p []byte) (int, error) {
	u := l.upload
	u.writing.Lock()
	defer u.writing.Unlock()
	if u.current.Load() != l {
		return 0, errAbandoned
	}
	known := int(min(u.received.Load()-l.offset, int64(len(p))))
	n, err := u.pipe.Write(p[known:])
	u.received.Add(int64(n))
	l.offset += int64(known + n)
	return known + n, err
}

// suspend keeps the upload for a later call. Its own deadline is what ends it otherwise.
func (l *leg) suspend() {
	us, u := l.uploads, l.upload
	us.mu.Lock()
	defer us.mu.Unlock()
	switch {
	case u.current.Load() != l:
	case us.suspended >= maxSuspended || u.received.Load() == 0:
		us.end(u, errAbandoned)
	default:
		us.suspended++
		u.expiry = time.AfterFunc(resumeWithin, func() {
			us.mu.Lock()
			defer us.mu.Unlock()
			if u.current.Load() == l {
				us.end(u, errAbandoned)
			}
		})
	}
}

// finish ends the upload, and returns cause or else the store's answer.
func (l *leg) finish(cause error) error {
	us, u := l.uploads, l.upload
	us.mu.Lock()
	current := u.current.Load() == l
	if current {
		us.end(u, cause)
	}
	us.mu.Unlock()
	if !current {
		return errAbandoned
	}
	<-u.done
	return cmp.Or(cause, u.err)
}
