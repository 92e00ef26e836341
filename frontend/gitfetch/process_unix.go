//go:build unix

package gitfetch

import (
	"os/exec"
	"syscall"
)

// endWithHelpers makes cancelling git end the helpers that do its downloading too.
func endWithHelpers(cmd *exec.Cmd) {
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
}
