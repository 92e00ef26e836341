package route

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"io"

	"github.com/klauspost/compress/zstd"

	"github.com/ciresk/ciresk/cas"
)

// FrameHeaderBytes is the size of what precedes each blob in [TypeFrames].
const FrameHeaderBytes = sha256.Size + 8

// AppendFrameHeader appends what precedes the bytes of blob d.
func AppendFrameHeader(b []byte, d cas.Digest) []byte {
	return binary.BigEndian.AppendUint64(append(b, d.Hash[:]...), uint64(d.Size))
}

// ReadFrameHeader returns the digest of the blob that comes next, or [io.EOF] at a clean end.
func ReadFrameHeader(r io.Reader) (cas.Digest, error) {
	var header [FrameHeaderBytes]byte
	if _, err := io.ReadFull(r, header[:]); err != nil {
		return cas.Digest{}, err
	}
	d := cas.Digest{Hash: [sha256.Size]byte(header[:]), Size: int64(binary.BigEndian.Uint64(header[sha256.Size:]))}
	if d.Size < 0 {
		return cas.Digest{}, fmt.Errorf("%w: a frame has a negative size", cas.ErrInvalid)
	}
	return d, nil
}

// Zstd is the only content coding.
const Zstd = "zstd"

// maxWindow is what RFC 9659 allows the zstd content coding, and bounds a decoder's memory.
const maxWindow = 8 << 20

// Compress returns a writer of the [Zstd] coding. Closing it leaves w open.
func Compress(w io.Writer) (io.WriteCloser, error) {
	return zstd.NewWriter(w, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(1),
		zstd.WithWindowSize(1<<20), zstd.WithLowerEncoderMem(true))
}

// Decompress returns a reader of the [Zstd] coding. Closing it leaves r open.
func Decompress(r io.Reader) (io.ReadCloser, error) {
	decoder, err := zstd.NewReader(r, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxWindow))
	if err != nil {
		return nil, err
	}
	return decoder.IOReadCloser(), nil
}
