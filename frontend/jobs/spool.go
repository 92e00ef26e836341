package jobs

import (
	"io"
	"os"
	"sync"
)

const (
	// spoolMemory is what a spool holds before it needs a file. Most tasks print less.
	spoolMemory = 32 << 10
	spoolMax    = 256 << 20
)

// A spool is the output of a running task. It lasts until its owner and every reader have released it.
type spool struct {
	dir string

	mu    sync.Mutex
	users int
	size  int64
	head  []byte
	rest  *os.File
	// full is set at the limit, or when the disk is. The worker's own copy is the one that is kept.
	full bool
}

func newSpool(dir string) *spool { return &spool{dir: dir, users: 1} }

func (s *spool) write(chunk []byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	n := min(len(chunk), spoolMemory-len(s.head))
	s.head, s.size, chunk = append(s.head, chunk[:n]...), s.size+int64(n), chunk[n:]
	if s.full = s.full || s.size >= spoolMax; s.full || len(chunk) == 0 {
		return
	}
	var err error
	if s.rest == nil {
		s.rest, err = os.CreateTemp(s.dir, "log")
	}
	if err == nil {
		n, err = s.rest.Write(chunk)
		s.size += int64(n)
	}
	s.full = err != nil
}

// ReadAt is for a user of the spool, below a size that retain gave.
func (s *spool) ReadAt(p []byte, offset int64) (int, error) {
	s.mu.Lock()
	head, rest := s.head, s.rest
	s.mu.Unlock()
	n := copy(p, head[min(offset, int64(len(head))):])
	if n == len(p) {
		return n, nil
	}
	if rest == nil {
		return n, io.EOF
	}
	more, err := rest.ReadAt(p[n:], offset+int64(n)-spoolMemory)
	return n + more, err
}

// retain makes the caller a user, and returns the size so far.
func (s *spool) retain() int64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.users++
	return s.size
}

// release does nothing to a nil spool.
func (s *spool) release() {
	if s == nil {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.users--; s.users == 0 && s.rest != nil {
		// Whatever stays behind goes when the cell next starts.
		_ = s.rest.Close()
		_ = os.Remove(s.rest.Name())
	}
}
