//go:build unix

package sandbox

import (
	"os"
	"syscall"
	"time"
)

// A group is a process group, by its leader's id.
type group int

func ownGroup() *syscall.SysProcAttr { return &syscall.SysProcAttr{Setsid: true} }

func groupOf(p *os.Process) (group, error) { return group(p.Pid), nil }

// terminate reports whether the group ended within the grace period. Nothing
// announces the end of processes that are not our children, so it polls.
func (g group) terminate() bool {
	_ = syscall.Kill(-int(g), syscall.SIGTERM)
	for deadline := time.Now().Add(grace); time.Now().Before(deadline); time.Sleep(5 * time.Millisecond) {
		if syscall.Kill(-int(g), 0) != nil {
			return true
		}
	}
	return false
}

func (g group) kill() { _ = syscall.Kill(-int(g), syscall.SIGKILL) }

func (group) close() {}
