package sandbox

import (
	"bytes"
	"encoding/gob"
	"errors"
	"io"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// The descriptors that init starts with, after the standard three.
const (
	wireFD = 3 + iota
	stopFD // a byte asks the command to end; end of file ends init
)

// A setup opens the conversation. Its descriptors are cgroup files to join.
type setup struct {
	Spec Spec
	// OtherUser is set when init is root and the command is not.
	OtherUser bool
	// Uncapped holds the caps that no cgroup enforces.
	Uncapped Limits
}

// A request asks for one command. Its descriptors are stdout and stderr.
type request struct {
	Args, Env []string
	Dir       string
}

// A reply answers a setup, with the listeners as its descriptors, or a request.
type reply struct {
	Failure    string
	StartError *StartError
	Exit       Exit
	Spent      bool
}

const maxDescriptors = 64

// A wire carries messages and descriptors between the worker and init, one
// message in flight at a time.
type wire struct {
	conn     syscall.RawConn
	out      bytes.Buffer
	encoder  *gob.Encoder
	decoder  *gob.Decoder
	control  []byte
	received []int
}

func newWire(socket *os.File) (*wire, error) {
	conn, err := socket.SyscallConn()
	if err != nil {
		return nil, err
	}
	w := &wire{conn: conn, control: make([]byte, unix.CmsgSpace(4*maxDescriptors))}
	w.encoder, w.decoder = gob.NewEncoder(&w.out), gob.NewDecoder(w)
	return w, nil
}

func (w *wire) send(message any, fds ...int) error {
	w.out.Reset()
	err := w.encoder.Encode(message)
	var rights []byte
	if len(fds) > 0 {
		rights = unix.UnixRights(fds...)
	}
	for err == nil && w.out.Len() > 0 {
		waitErr := w.conn.Write(func(fd uintptr) bool {
			var n int
			if n, err = unix.SendmsgN(int(fd), w.out.Bytes(), rights, nil, unix.MSG_NOSIGNAL); err == nil {
				w.out.Next(n)
				rights = nil
			}
			return !errors.Is(err, unix.EAGAIN)
		})
		if waitErr != nil {
			return waitErr
		}
	}
	return err
}

// receive returns descriptors that the caller must close.
func (w *wire) receive(message any) ([]int, error) {
	err := w.decoder.Decode(message)
	fds := w.received
	w.received = nil
	if err != nil {
		closeAll(fds)
		return nil, err
	}
	return fds, nil
}

// Read feeds the decoder, and sets aside the descriptors that come with the bytes.
func (w *wire) Read(p []byte) (n int, err error) {
	var controlBytes int
	waitErr := w.conn.Read(func(fd uintptr) bool {
		n, controlBytes, _, _, err = unix.Recvmsg(int(fd), p, w.control, unix.MSG_CMSG_CLOEXEC)
		return !errors.Is(err, unix.EAGAIN)
	})
	switch {
	case waitErr != nil:
		return 0, waitErr
	case err != nil:
		return 0, err
	case n == 0:
		return 0, io.EOF
	}
	messages, err := unix.ParseSocketControlMessage(w.control[:controlBytes])
	for i := 0; i < len(messages) && err == nil; i++ {
		var fds []int
		fds, err = unix.ParseUnixRights(&messages[i])
		w.received = append(w.received, fds...)
	}
	return n, err
}

func closeAll(fds []int) {
	for _, fd := range fds {
		unix.Close(fd)
	}
}
