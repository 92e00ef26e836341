package sandbox

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"
)

// confine leaves the calling thread in the state that commands inherit.
func confine(s setup, cgroups []int) error {
	defer closeAll(cgroups)
	// If the host runs out of memory, a command dies before the worker does.
	if err := os.WriteFile("/proc/self/oom_score_adj", []byte("500"), 0); err != nil && !errors.Is(err, os.ErrPermission) {
		return err
	}
	if s.Spec.Hardened {
		if err := os.WriteFile("/proc/sys/user/max_user_namespaces", []byte("0"), 0); err != nil {
			return err
		}
	}
	// The worker's session keyring is inherited. Where this call is filtered out, so is reading one.
	if _, _, errno := unix.Syscall(unix.SYS_KEYCTL, unix.KEYCTL_JOIN_SESSION_KEYRING, 0, 0); errno != 0 && errno != unix.ENOSYS && errno != unix.EPERM {
		return fmt.Errorf("leave the worker's keyring: %w", errno)
	}
	spareThreads()
	if err := errors.Join(dropPrivileges(), deafen(), limit(s.Uncapped.Processes), unix.Sethostname([]byte("localhost"))); err != nil {
		return fmt.Errorf("drop privileges: %w", err)
	}
	for _, fd := range cgroups {
		// Moving only the calling thread avoids a kernel-wide lock that takes 10 ms.
		if _, err := unix.Write(fd, []byte("0")); err != nil {
			return fmt.Errorf("join a cgroup: %w", err)
		}
	}
	return filter(s.Spec.Hardened)
}

// spareThreads leaves idle threads with the Go runtime, which dies if it
// cannot start one, as it cannot during a fork storm.
func spareThreads() {
	const spares = 4
	var locked sync.WaitGroup
	locked.Add(spares)
	for range spares {
		go func() {
			runtime.LockOSThread()
			defer runtime.UnlockOSThread()
			locked.Done()
			locked.Wait()
		}()
	}
	locked.Wait()
}

// dropPrivileges keeps the thread's own capabilities, which stop a command of
// the same user from tracing it, and passes none on.
func dropPrivileges() error {
	for capability := uintptr(0); ; capability++ {
		if err := unix.Prctl(unix.PR_CAPBSET_DROP, capability, 0, 0, 0); errors.Is(err, unix.EINVAL) {
			break
		} else if err != nil {
			return err
		}
	}
	header := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
	var sets [2]unix.CapUserData
	if err := unix.Capget(&header, &sets[0]); err != nil {
		return err
	}
	sets[0].Inheritable, sets[1].Inheritable = 0, 0 // which empties the ambient set too
	return errors.Join(
		unix.Capset(&header, &sets[0]),
		unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0),
		unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0),
	)
}

// deafen removes the Go runtime's signal handlers: from inside its namespace,
// init receives only the signals that it handles. The os/signal package cannot
// restore a default, and commands would inherit an ignored signal.
func deafen() error {
	const signals, maskBytes = 64, 8
	var byDefault [4]uint64
	for signal := unix.Signal(1); signal <= signals; signal++ {
		if signal == unix.SIGKILL || signal == unix.SIGSTOP || signal == unix.SIGURG { // the scheduler's own
			continue
		}
		if _, _, errno := unix.RawSyscall6(unix.SYS_RT_SIGACTION, uintptr(signal), uintptr(unsafe.Pointer(&byDefault)), 0, maskBytes, 0, 0); errno != 0 {
			return errno
		}
	}
	return nil
}

// limit turns off core dumps, which would land in the tree, and caps processes
// without a cgroup. Before Linux 5.14 that count takes in all of the user's.
func limit(processes int) error {
	var core unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_CORE, &core); err != nil {
		return err
	}
	if err := unix.Setrlimit(unix.RLIMIT_CORE, &unix.Rlimit{Max: core.Max}); err != nil || processes == 0 {
		return err
	}
	var current unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_NPROC, &current); err != nil {
		return err
	}
	n := min(uint64(processes), current.Max)
	return unix.Setrlimit(unix.RLIMIT_NPROC, &unix.Rlimit{Cur: n, Max: n})
}

type rlimits [unix.RLIMIT_RTTIME + 1]unix.Rlimit

func readRlimits() (all rlimits) {
	for resource := range all {
		_ = unix.Getrlimit(resource, &all[resource])
	}
	return all
}

// buildNetwork brings up loopback and listens on the ports.
func buildNetwork(ports []int) (listeners []int, err error) {
	control, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, fmt.Errorf("bring up loopback: %w", err)
	}
	defer unix.Close(control)
	lo, err := unix.NewIfreq("lo")
	if err != nil {
		return nil, err
	}
	lo.SetUint16(unix.IFF_UP | unix.IFF_LOOPBACK | unix.IFF_RUNNING)
	if err := unix.IoctlIfreq(control, unix.SIOCSIFFLAGS, lo); err != nil {
		return nil, fmt.Errorf("bring up loopback: %w", err)
	}
	// A connection that lingered would keep the next command from its port.
	if err := os.WriteFile("/proc/sys/net/ipv4/tcp_max_tw_buckets", []byte("0"), 0); err != nil {
		return nil, err
	}
	for _, port := range ports {
		fd, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
		if err == nil {
			err = errors.Join(unix.Bind(fd, &unix.SockaddrInet4{Port: port, Addr: [4]byte{127, 0, 0, 1}}), unix.Listen(fd, unix.SOMAXCONN))
		}
		if err != nil {
			return nil, fmt.Errorf("listen on port %d: %w", port, err)
		}
		listeners = append(listeners, fd)
	}
	return listeners, nil
}
