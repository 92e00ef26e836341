//go:build unix

package localcell

import (
	"errors"
	"io/fs"
	"os"
	"syscall"
)

// hold takes a record lock rather than home's kind. Others can test it without
// taking it or writing anything, it names its holder in their own process
// namespace, and a dying process loses it before its sockets close. It also
// ends if the holder closes the file a second time, so a cell must never open it again.
func hold(path string) (*os.File, error) {
	f, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	if err := syscall.FcntlFlock(f.Fd(), syscall.F_SETLK, &syscall.Flock_t{Type: syscall.F_WRLCK}); err != nil {
		f.Close()
		return nil, err
	}
	return f, nil
}

// holder gives no pid for a process that is out of sight, as from inside a sandbox.
func holder(path string) (pid int, held bool, err error) {
	f, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return 0, false, nil
	} else if err != nil {
		return 0, false, err
	}
	defer f.Close()
	lock := syscall.Flock_t{Type: syscall.F_RDLCK}
	if err := syscall.FcntlFlock(f.Fd(), syscall.F_GETLK, &lock); err != nil {
		return 0, false, err
	}
	return max(int(lock.Pid), 0), lock.Type != syscall.F_UNLCK, nil
}

func terminate(p *os.Process) error { return p.Signal(syscall.SIGTERM) }
