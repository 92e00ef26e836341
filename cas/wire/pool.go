// Package wire holds what the REAPI server and client share: a gRPC codec, its
// buffers, and the names of ByteStream resources.
//
// The codec writes and reads the standard protobuf encoding. It handles the
// bulk messages itself to save their copies and allocations, and leaves to the
// generated code every message, and every field, that it does not know.
package wire

import (
	"math/bits"
	"sync"

	"google.golang.org/grpc/mem"
)

// Pool is a [mem.BufferPool] with a size for each power of two. Unlike gRPC's
// own it does not clear buffers, so a user must fill all that it asks for.
var Pool mem.BufferPool = new(pool)

// maxPooledBits keeps buffers over 4 MiB out of the pool.
const maxPooledBits = 22

type pool [maxPooledBits + 1]sync.Pool

func (p *pool) Get(length int) *[]byte {
	class := bits.Len(uint(max(length, 256) - 1))
	if class > maxPooledBits {
		buf := make([]byte, length)
		return &buf
	}
	if buf, ok := p[class].Get().(*[]byte); ok {
		*buf = (*buf)[:length]
		return buf
	}
	buf := make([]byte, length, 1<<class)
	return &buf
}

func (p *pool) Put(buf *[]byte) {
	if class := bits.Len(uint(cap(*buf))) - 1; class >= 0 && class <= maxPooledBits {
		p[class].Put(buf)
	}
}
