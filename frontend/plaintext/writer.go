package plaintext

import (
	"bytes"
	"io"
	"unicode/utf8"
)

// maxHeld bounds the unfinished line that a [Writer] holds back.
const maxHeld = 64 << 10

// A Writer cleans a stream, wherever its writes cut characters or escapes.
// It passes on whole lines, and very long ones in pieces.
type Writer struct {
	w           io.Writer
	held, clean []byte
}

// NewWriter returns a Writer onto w. Call Flush at the end of the stream.
func NewWriter(w io.Writer) *Writer { return &Writer{w: w} }

func (w *Writer) Write(p []byte) (int, error) {
	written := 0
	for written < len(p) {
		piece := p[written:min(len(p), written+maxHeld)]
		before := len(w.held)
		w.held = append(w.held, piece...)
		ready := 0
		if i := bytes.LastIndexByte(piece, '\n'); i >= 0 {
			ready = before + i + 1
		} else if len(w.held) > maxHeld {
			ready = safeCut(w.held)
		}
		if err := w.pass(ready); err != nil {
			return written, err
		}
		written += len(piece)
	}
	return written, nil
}

// Flush passes on an unfinished last line.
func (w *Writer) Flush() error { return w.pass(len(w.held)) }

func (w *Writer) pass(n int) error {
	if n == 0 {
		return nil
	}
	w.clean = Append(w.clean[:0], w.held[:n])
	w.held = append(w.held[:0], w.held[n:]...)
	_, err := w.w.Write(w.clean)
	return err
}

// safeCut returns a place near the end of line that is inside no character and no short escape.
func safeCut(line []byte) int {
	const longestEscape = 256
	from := len(line) - longestEscape
	if i := bytes.LastIndexByte(line[from:], escape); i >= 0 {
		return from + i
	}
	cut := len(line) - 1
	for cut > len(line)-utf8.UTFMax && !utf8.RuneStart(line[cut]) {
		cut--
	}
	return cut
}
