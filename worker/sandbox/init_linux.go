package sandbox

import (
	"errors"
	"fmt"
	"math"
	"os"
	"runtime"
	"sync/atomic"
	"syscall"

	"golang.org/x/sys/unix"
)

const initName = "ciresk-sandbox-init"

var mainCalled bool

// Main must be the first call in main and TestMain. It becomes the sandbox's
// init if this process was started as one, and otherwise returns at once.
func Main() {
	// Init signals every process that it can see, which is safe only as the
	// first process of a PID namespace.
	if len(os.Args) != 1 || os.Args[0] != initName || os.Getpid() != 1 {
		mainCalled = true
		return
	}
	// Capabilities, no_new_privs and a v1 cgroup belong to a thread, and
	// commands inherit them from the one that starts them.
	runtime.LockOSThread()
	fmt.Fprintln(os.Stderr, serve())
	os.Exit(1)
}

// A reaper is init once the sandbox is built.
type reaper struct {
	setup
	rlimits  rlimits
	stopping atomic.Bool
}

func serve() error {
	// Whatever the worker inherited from its own parent stays from commands too.
	if err := unix.CloseRange(wireFD, math.MaxUint32, unix.CLOSE_RANGE_CLOEXEC); err != nil {
		return fmt.Errorf("close inherited files: %w", err)
	}
	w, err := newWire(os.NewFile(wireFD, "worker"))
	if err != nil {
		return err
	}
	r := &reaper{}
	// The runtime starts later threads from one that exists by now, so they stay outside a v1 cgroup.
	go r.obeyStops()
	cgroups, err := w.receive(&r.setup)
	if err != nil {
		return err
	}
	listeners, spent, err := r.build(cgroups)
	if err != nil {
		return errors.Join(err, w.send(reply{Failure: err.Error()}))
	}
	err = w.send(reply{Spent: spent}, listeners...)
	closeAll(listeners)
	for err == nil {
		var req request
		var outputs []int
		if outputs, err = w.receive(&req); err == nil {
			err = w.send(r.run(req, outputs))
		}
	}
	return err
}

func (r *reaper) build(cgroups []int) (listeners []int, spent bool, err error) {
	unix.Umask(0o022)
	if spent, err = buildRoot(r.Spec); err != nil {
		return nil, false, err
	}
	if listeners, err = buildNetwork(r.Spec.Ports); err != nil {
		return nil, false, err
	}
	if err := confine(r.setup, cgroups); err != nil {
		return nil, false, err
	}
	r.rlimits = readRlimits()
	return listeners, spent, nil
}

func (r *reaper) obeyStops() {
	stop := os.NewFile(stopFD, "stop")
	for {
		if _, err := stop.Read(make([]byte, 1)); err != nil {
			os.Exit(0)
		}
		r.stopping.Store(true)
		_ = unix.Kill(-1, unix.SIGTERM)
	}
}

func (r *reaper) run(req request, outputs []int) reply {
	// A new IPC namespace leaves no queue or segment for the next command to find.
	sys := &syscall.SysProcAttr{Setsid: true, Cloneflags: unix.CLONE_NEWIPC}
	if r.OtherUser {
		sys.Credential = &syscall.Credential{Uid: ID, Gid: ID}
	}
	attr := &syscall.ProcAttr{Dir: req.Dir, Env: req.Env, Files: []uintptr{0, uintptr(outputs[0]), uintptr(outputs[1])}, Sys: sys}
	var pid int
	err := startProgram(&Command{Args: req.Args, Env: req.Env, Dir: req.Dir}, func(program string) (err error) {
		pid, err = syscall.ForkExec(program, req.Args, attr)
		return err
	})
	closeAll(outputs)
	if startErr, ok := errors.AsType[*StartError](err); ok {
		return reply{StartError: startErr}
	}
	if r.stopping.Load() {
		_ = unix.Kill(-1, unix.SIGTERM)
	}
	exceeded := watchMemory(r.Uncapped.MemoryBytes)
	exit := Exit{Code: r.reap(pid)}
	exit.OutOfMemory = exceeded()
	exit.Killed = exit.OutOfMemory
	// A command of init's own user can lower init's limits, which the next would inherit.
	tampered := !r.OtherUser && readRlimits() != r.rlimits
	return reply{Exit: exit, Spent: tampered || resetSharedMemory() != nil}
}

// reap returns the command's exit code once no process is left.
func (r *reaper) reap(command int) (code int) {
	for {
		var status syscall.WaitStatus
		pid, err := syscall.Wait4(-1, &status, syscall.WALL, nil)
		switch {
		case errors.Is(err, syscall.EINTR):
		case err != nil:
			return code
		case pid == command && !status.Stopped():
			code, command = exitCode(status), 0
			// After a request to stop, the worker ends what outlasts the grace period.
			if !r.stopping.Load() && hasChildren() {
				_ = unix.Kill(-1, unix.SIGKILL)
			}
		}
	}
}

// hasChildren spares most commands a signal to all, which visits every process of the host.
func hasChildren() bool {
	return !errors.Is(unix.Waitid(unix.P_ALL, 0, new(unix.Siginfo), unix.WEXITED|unix.WNOHANG|unix.WNOWAIT|unix.WALL, nil), unix.ECHILD)
}
