package server

import (
	"bytes"
	"crypto/md5"
	"encoding/binary"
	"sync"
)

// FastCDC 2020 at normalization level 2, with the sizes and seed that REAPI recommends.
const (
	averageChunkBytes = 512 << 10
	minChunkBytes     = averageChunkBytes / 4
	maxChunkBytes     = averageChunkBytes * 4

	// The algorithm's masks of 21 and 17 bits make a cut harder before the average size and easier after it.
	strictMask = 0x0000d91767537000
	looseMask  = 0x0000d90703537000
)

var gearTable = sync.OnceValue(func() *[256]uint64 {
	var table [256]uint64
	for i := range table {
		sum := md5.Sum(bytes.Repeat([]byte{byte(i)}, 64))
		table[i] = binary.BigEndian.Uint64(sum[:])
	}
	return &table
})

// cut returns the length of the first chunk of data, which is maxChunkBytes long unless the blob ends sooner.
func cut(data []byte) int {
	gear := gearTable()
	var hash uint64
	// The algorithm steps two bytes at a time, so it never looks at an odd last one.
	for i := minChunkBytes; i < len(data)&^1; i++ {
		mask := uint64(strictMask)
		if i >= averageChunkBytes {
			mask = looseMask
		}
		if hash = hash<<1 + gear[data[i]]; hash&mask == 0 {
			return i
		}
	}
	return len(data)
}
