package worker

import (
	"context"
	"crypto/sha256"
	"fmt"
	"hash"
	"io"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ciresk/ciresk/cas"
)

// A logCap says how much of a log's start and end are kept.
type logCap struct{ head, tail int64 }

// The last kilobyte of 256 MiB is room for the lines that the worker adds.
var defaultLogCap = logCap{head: 240<<20 - 1<<10, tail: 16 << 20}

const (
	chunkBytes = 64 << 10
	// maxPipeBytes is the most that a pipe can hold when its command ends.
	maxPipeBytes = 1 << 20
	pipePatience = time.Second
)

var chunks = sync.Pool{New: func() any { return new([chunkBytes]byte) }}

// An outputLog spools one of a command's outputs. The stream gets the same bytes as the blob.
type outputLog struct {
	cap    logCap
	dir    string
	masker masker
	stream func([]byte) // may be nil

	near, far *os.File
	read      atomic.Int64
	working   atomic.Bool
	drained   chan struct{}

	size   int64
	hash   hash.Hash
	memory []byte   // the log while it is small
	file   *os.File // the log once it is not
	ring   []byte   // the latest bytes past the head
	excess int64    // how many bytes came after the head
	err    error
}

func (r *run) newLog(stream func([]byte)) *outputLog {
	l := &outputLog{cap: r.logCap, dir: r.space.SpoolDir(), stream: stream}
	l.masker = masker{secrets: r.secrets, emit: l.add}
	return l
}

// open returns the end of a pipe that the command writes to.
func (l *outputLog) open() (_ *os.File, err error) {
	if l.near, l.far, err = os.Pipe(); err != nil {
		return nil, err
	}
	l.drained = make(chan struct{})
	go func() {
		defer close(l.drained)
		chunk := chunks.Get().(*[chunkBytes]byte)
		defer chunks.Put(chunk)
		for {
			n, err := l.near.Read(chunk[:])
			if err != nil {
				return
			}
			l.working.Store(true)
			l.read.Add(int64(n))
			l.masker.write(chunk[:n])
			l.working.Store(false)
		}
	}()
	return l.far, nil
}

// drain reads what the ended command left in the pipe. Without isolation a
// process may have left the command's group and hold the pipe open for ever.
func (l *outputLog) drain() {
	if l.drained == nil {
		return
	}
	l.far.Close()
	before := l.read.Load()
	for waiting := true; waiting; {
		select {
		case <-l.drained:
			waiting = false
		case <-time.After(pipePatience):
			waiting = l.working.Load() && l.read.Load()-before <= maxPipeBytes
		}
	}
	l.near.Close()
	<-l.drained
	l.masker.flush()
	l.addTail()
}

func (l *outputLog) add(p []byte) {
	head := min(int64(len(p)), l.cap.head-l.size)
	l.keep(p[:head])
	for p = p[head:]; len(p) > 0; {
		if l.ring == nil {
			l.ring = make([]byte, l.cap.tail)
		}
		n := copy(l.ring[l.excess%l.cap.tail:], p)
		p, l.excess = p[n:], l.excess+int64(n)
	}
}

func (l *outputLog) cutBytes() int64 { return max(l.excess-l.cap.tail, 0) }

func (l *outputLog) addTail() {
	parts := [][]byte{l.ring[:min(l.excess, l.cap.tail)]}
	if cut, seam := l.cutBytes(), l.excess%l.cap.tail; cut > 0 {
		notice := fmt.Appendf(nil, "\n[ciresk: %d bytes of output are left out here]\n", cut)
		parts = [][]byte{notice, l.ring[seam:], l.ring[:seam]}
	}
	for _, part := range parts {
		for chunk := range slices.Chunk(part, chunkBytes) {
			l.keep(chunk)
		}
	}
	l.ring = nil
}

func (l *outputLog) keep(p []byte) {
	if len(p) == 0 {
		return
	}
	if l.stream != nil {
		l.stream(p)
	}
	if l.size += int64(len(p)); l.size <= smallBlobBytes {
		l.memory = append(l.memory, p...)
		return
	}
	if l.file == nil && l.err == nil {
		l.hash = sha256.New()
		l.file, l.err = os.CreateTemp(l.dir, "log-")
		p, l.memory = append(l.memory, p...), nil
	}
	if l.err == nil {
		l.hash.Write(p)
		_, l.err = l.file.Write(p)
	}
}

func (l *outputLog) store(ctx context.Context, u *uploader) (cas.Digest, error) {
	if l.err != nil {
		return cas.Digest{}, fmt.Errorf("spool the command's output: %w", l.err)
	}
	if l.file == nil {
		blob := cas.NewBlob(l.memory)
		return blob.Digest, u.put(ctx, blob)
	}
	d := cas.Digest{Hash: [sha256.Size]byte(l.hash.Sum(nil)), Size: l.size}
	return d, u.blobs.Write(ctx, d, io.NewSectionReader(l.file, 0, l.size))
}

func (l *outputLog) close() {
	if l.file != nil {
		l.file.Close()
		os.Remove(l.file.Name())
	}
}
