package server

import (
	"fmt"
	"io"
	"sync"

	"github.com/klauspost/compress/zstd"

	"github.com/ciresk/ciresk/cas"
)

// maxWindowBytes bounds the memory that a frame's header can demand. Levels up to 20 stay within it.
const maxWindowBytes = 32 << 20

// With a concurrency of one, coders start no goroutine and so need no Close.
var (
	decoders = sync.Pool{New: func() any {
		return valid(zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxWindowBytes),
			zstd.WithDecoderMaxMemory(maxWindowBytes), zstd.WithDecodeBuffersBelow(0)))
	}}
	encoders = sync.Pool{New: func() any {
		return valid(zstd.NewWriter(nil, zstd.WithEncoderConcurrency(1), zstd.WithEncoderLevel(zstd.SpeedFastest),
			zstd.WithWindowSize(1<<20), zstd.WithZeroFrames(true)))
	}}
)

// valid unwraps a constructor that fails only on bad options.
func valid[T any](coder T, err error) T {
	if err != nil {
		panic(err)
	}
	return coder
}

func compress(data []byte) []byte {
	e := encoders.Get().(*zstd.Encoder)
	defer encoders.Put(e)
	return e.EncodeAll(data, nil)
}

func compressStream(dst io.Writer, src io.Reader) error {
	e := encoders.Get().(*zstd.Encoder)
	defer encoders.Put(e)
	defer e.Reset(nil)
	e.Reset(dst)
	if _, err := e.ReadFrom(src); err != nil {
		return err
	}
	return e.Close()
}

// decompress writes the frames of src to dst, and stops as soon as they pass limit bytes.
func decompress(dst io.Writer, src io.Reader, limit int64) error {
	d := decoders.Get().(*zstd.Decoder)
	defer decoders.Put(d)
	defer d.Reset(nil) //nolint:errcheck // It only lets go of src.
	out := &limitedWriter{to: dst, left: limit}
	err := d.Reset(src)
	if err == nil {
		_, err = d.WriteTo(out)
	}
	if err != nil && out.err == nil {
		return fmt.Errorf("%w: decompress zstd: %w", cas.ErrInvalid, err)
	}
	return out.err
}

type limitedWriter struct {
	to   io.Writer
	left int64
	err  error
}

func (w *limitedWriter) Write(p []byte) (n int, err error) {
	if w.left -= int64(len(p)); w.left < 0 {
		w.err = fmt.Errorf("%w: the data is longer than its digest states", cas.ErrInvalid)
	} else {
		n, w.err = w.to.Write(p)
	}
	return n, w.err
}
