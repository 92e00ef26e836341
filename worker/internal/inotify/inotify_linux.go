package inotify

import (
	"bytes"
	"encoding/binary"
	"errors"

	"golang.org/x/sys/unix"
)

// An Event has no Name if it is about the watched folder itself, or about the queue.
type Event struct {
	Watch int32
	Mask  uint32
	Name  string
}

// Drain empties the queue of a descriptor that does not block. Visit may be nil.
func Drain(fd int, buffer []byte, visit func(Event)) error {
	for {
		n, err := unix.Read(fd, buffer)
		if errors.Is(err, unix.EAGAIN) {
			return nil
		} else if err != nil {
			return err
		}
		for events := buffer[:n]; visit != nil && len(events) > 0; {
			end := unix.SizeofInotifyEvent + int(binary.NativeEndian.Uint32(events[12:]))
			name := bytes.TrimRight(events[unix.SizeofInotifyEvent:end], "\x00")
			visit(Event{int32(binary.NativeEndian.Uint32(events)), binary.NativeEndian.Uint32(events[4:]), string(name)})
			events = events[end:]
		}
	}
}
