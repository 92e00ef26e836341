// Package sandbox runs commands in Linux namespaces, or directly where that
// is allowed and there are none.
//
// Starting this binary takes longer than a whole small action may, so a Box
// keeps one init process, which starts each command in turn.
//
// Invariants: a command has no capability and can gain none; it writes only to
// its tree, its home, /tmp and /dev/shm; its network is loopback alone; no
// process outlives the Run that started it, nor the worker; a Box that a
// command may have changed runs no other.
package sandbox

import (
	"errors"
	"fmt"
	"os"
	"time"
)

// What an isolated command sees of itself.
const (
	User = "task"
	Home = "/home/task"
	Tmp  = "/tmp"
	// ID is the command's user and group. Distributions leave it unassigned,
	// so under a root worker no other process shares the command's rights.
	ID = 65533
)

// grace is how long processes get between SIGTERM and SIGKILL: enough for a
// build tool to remove a half-written file.
const grace = time.Second

// A Spec describes a sandbox. Its paths are absolute.
type Spec struct {
	// Tree, Home and Tmp are the folders of the host that the command may
	// write. They belong to [Owner]. Tree appears at Root.
	Tree, Home, Tmp string
	Root            string
	// RootFS, if set, stands in for the host's system folders.
	RootFS string
	// Mounts are shown read-only at their own paths.
	Mounts []string
	// Hide names files and folders to leave out where a system folder or a mount would show them.
	Hide []string
	// Ports are listened on at the sandbox's 127.0.0.1; see [Box.Listeners].
	Ports []int
	// Hardened takes away user namespaces and rarely needed system calls, for the kernel code that they expose.
	Hardened bool
	Limits   Limits
}

// Limits cap all of a command's processes together. Zero is no cap.
type Limits struct {
	CPUs        float64
	MemoryBytes int64
	Processes   int
}

// A Command is a program to run. Args[0] is looked up in Env's PATH if it has no slash.
type Command struct {
	Args, Env      []string
	Dir            string
	Stdout, Stderr *os.File
}

// An Exit is how a command ended.
type Exit struct {
	// Code is 128 plus the signal for a command that died of one.
	Code int
	// Killed reports that processes were ended with no chance to tidy up.
	Killed bool
	// OutOfMemory and OutOfProcesses report that the command ran into a cap.
	OutOfMemory, OutOfProcesses bool
}

// A StartError reports a program that does not exist or cannot be executed.
type StartError struct {
	Program, Reason string
}

func (e *StartError) Error() string {
	return fmt.Sprintf("cannot start %q: %s", e.Program, e.Reason)
}

// ErrLost reports a sandbox that ended before it took the command, which can
// therefore be tried in another.
var ErrLost = errors.New("the sandbox has ended")
