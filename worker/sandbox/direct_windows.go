package sandbox

import (
	"os"
	"syscall"

	"golang.org/x/sys/windows"
)

// A group is a job object, which a process's children join too.
type group windows.Handle

func ownGroup() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{CreationFlags: syscall.CREATE_NEW_PROCESS_GROUP}
}

func groupOf(p *os.Process) (group, error) {
	job, err := windows.CreateJobObject(nil, nil)
	if err != nil {
		return 0, err
	}
	if handleErr := p.WithHandle(func(h uintptr) { err = windows.AssignProcessToJobObject(job, windows.Handle(h)) }); handleErr != nil {
		err = handleErr
	}
	if err != nil {
		group(job).close()
	}
	return group(job), err
}

// terminate does nothing: Windows cannot ask a process without a console to end.
func (group) terminate() bool { return false }

func (g group) kill() { _ = windows.TerminateJobObject(windows.Handle(g), 128+uint32(syscall.SIGKILL)) }

func (g group) close() { _ = windows.CloseHandle(windows.Handle(g)) }
