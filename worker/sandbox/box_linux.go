package sandbox

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// A Box is a sandbox. It runs one command at a time.
type Box struct {
	init      *exec.Cmd
	complaint strings.Builder // init's standard error; read it only after end
	socket    *os.File
	stop      *os.File
	wire      *wire
	cgroup    *cgroup
	listeners []net.Listener
	spent     bool
	ended     bool
}

// Start makes a sandbox. The program must have called [Main].
func Start(spec Spec) (*Box, error) {
	if !mainCalled {
		// The copy would run the program itself, which would start another.
		return nil, errors.New("this program did not call sandbox.Main")
	}
	b := &Box{}
	if err := b.start(spec); err != nil {
		b.Close()
		return nil, fmt.Errorf("start the sandbox: %w", err)
	}
	return b, nil
}

func (b *Box) start(spec Spec) (err error) {
	if b.cgroup, err = newCgroup(hostCgroups(), spec.Limits); err != nil {
		return err
	}
	if err := b.startInit(); err != nil {
		return err
	}
	_, otherUser := Owner()
	if err := b.wire.send(setup{Spec: spec, OtherUser: otherUser, Uncapped: b.cgroup.uncapped}, b.cgroup.threadFDs...); err != nil {
		return b.lost(err)
	}
	b.cgroup.closeFDs()
	var r reply
	fds, err := b.wire.receive(&r)
	if err != nil {
		return b.lost(err)
	}
	if r.Failure != "" {
		return errors.New(r.Failure)
	}
	b.spent = r.Spent
	for _, fd := range fds {
		f := os.NewFile(uintptr(fd), "listener")
		l, listenErr := net.FileListener(f)
		if err = errors.Join(err, listenErr, f.Close()); listenErr == nil {
			b.listeners = append(b.listeners, l)
		}
	}
	return err
}

func (b *Box) startInit() error {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	err = unix.SetNonblock(pair[0], true)
	b.socket = os.NewFile(uintptr(pair[0]), "sandbox")
	far := os.NewFile(uintptr(pair[1]), "worker")
	defer far.Close()
	if err != nil {
		return err
	}
	if b.wire, err = newWire(b.socket); err != nil {
		return err
	}
	farStop, stop, err := os.Pipe()
	if err != nil {
		return err
	}
	defer farStop.Close()
	b.stop = stop

	attr := identity()
	attr.Cloneflags = unix.CLONE_NEWUSER | unix.CLONE_NEWNS | unix.CLONE_NEWPID | unix.CLONE_NEWNET | unix.CLONE_NEWIPC | unix.CLONE_NEWUTS
	attr.Setsid = true
	attr.UseCgroupFD, attr.CgroupFD = b.cgroup.folderFD >= 0, b.cgroup.folderFD
	cmd := &exec.Cmd{
		Path: "/proc/self/exe", Args: []string{initName}, Dir: "/", Env: []string{"GOMAXPROCS=2", "GOTRACEBACK=none"},
		Stderr: &b.complaint, ExtraFiles: []*os.File{far, farStop}, SysProcAttr: attr,
	}
	if err := cmd.Start(); err != nil {
		return fmt.Errorf("create namespaces: %w", err)
	}
	b.init = cmd
	return nil
}

// Listeners returns a listener for each of the Spec's ports. The caller closes them.
func (b *Box) Listeners() []net.Listener { return b.listeners }

// Spent reports that the box must not run another command.
func (b *Box) Spent() bool { return b.spent }

// Run returns once the command and everything that it started have ended. It
// ends them when ctx ends.
func (b *Box) Run(ctx context.Context, c *Command) (Exit, error) {
	fds := []int{int(c.Stdout.Fd()), int(c.Stderr.Fd())}
	if id, other := Owner(); other {
		// Opening /dev/stdout checks the pipe's owner.
		if err := errors.Join(c.Stdout.Chown(id, id), c.Stderr.Chown(id, id)); err != nil {
			return Exit{}, err
		}
	}
	if err := b.wire.send(request{Args: c.Args, Env: c.Env, Dir: c.Dir}, fds...); err != nil {
		return Exit{}, fmt.Errorf("%w: %w", ErrLost, b.lost(err))
	}
	answered, stopped := make(chan struct{}), make(chan struct{})
	keep := context.AfterFunc(ctx, func() {
		defer close(stopped)
		_, _ = b.stop.Write([]byte{0})
		select {
		case <-answered:
		case <-time.After(grace):
			_ = b.init.Process.Kill()
		}
	})
	var r reply
	_, err := b.wire.receive(&r)
	close(answered)
	interrupted := !keep()
	if interrupted {
		<-stopped
	}
	if err != nil {
		err = b.lost(err)
		r.Exit = Exit{Code: 128 + int(unix.SIGKILL), Killed: true}
	}
	b.cgroup.explain(&r.Exit)
	// A late request to stop would hit the next command.
	b.spent = b.spent || r.Spent || interrupted || r.Exit.OutOfMemory || r.Exit.OutOfProcesses
	switch {
	case r.StartError != nil:
		return Exit{}, r.StartError
	case err != nil && !interrupted && !r.Exit.OutOfMemory && !r.Exit.OutOfProcesses:
		return Exit{}, err
	}
	return r.Exit, nil
}

// lost ends an init that has stopped answering, and says what is known of the cause.
func (b *Box) lost(err error) error {
	b.end()
	if complaint, _, _ := strings.Cut(b.complaint.String(), "\n"); complaint != "" {
		err = errors.New(complaint)
	}
	return fmt.Errorf("the sandbox's init ended (%s): %w", b.init.ProcessState, err)
}

// end relies on the kernel, which empties a PID namespace before its init can be waited for.
func (b *Box) end() {
	b.spent = true
	if b.init != nil && !b.ended {
		b.ended = true
		_ = b.init.Process.Kill()
		_ = b.init.Wait()
	}
}

// Close ends the sandbox and waits for it.
func (b *Box) Close() {
	b.end()
	b.socket.Close()
	b.stop.Close()
	if b.cgroup != nil {
		b.cgroup.remove()
	}
}

// Owner reports whether commands run as another user of the host than the
// worker's, as they do under root, and then which. A command's folders must be theirs.
func Owner() (id int, other bool) {
	uids, gids := ownIDs()
	holdsID := func(m syscall.SysProcIDMap) bool { return m.HostID <= ID && ID-m.HostID < m.Size }
	return ID, os.Geteuid() == 0 && slices.ContainsFunc(uids, holdsID) && slices.ContainsFunc(gids, holdsID)
}

// identity keeps init as root where there are other users to run commands as.
// Otherwise both are the worker's user, and only init has capabilities.
func identity() *syscall.SysProcAttr {
	if _, other := Owner(); other {
		uids, gids := ownIDs()
		return &syscall.SysProcAttr{UidMappings: uids, GidMappings: gids, GidMappingsEnableSetgroups: true}
	}
	return &syscall.SysProcAttr{
		UidMappings: []syscall.SysProcIDMap{{ContainerID: ID, HostID: os.Geteuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{ContainerID: ID, HostID: os.Getegid(), Size: 1}},
		AmbientCaps: []uintptr{unix.CAP_SYS_ADMIN, unix.CAP_NET_ADMIN, unix.CAP_SETPCAP, unix.CAP_SYS_RESOURCE, unix.CAP_NET_BIND_SERVICE},
	}
}

// ownIDs maps each user and group that this process can name to itself.
var ownIDs = sync.OnceValues(func() (uids, gids []syscall.SysProcIDMap) {
	read := func(name string) (ranges []syscall.SysProcIDMap) {
		data, _ := os.ReadFile(name)
		for line := range strings.Lines(string(data)) {
			var first, outside, count int
			if _, err := fmt.Sscan(line, &first, &outside, &count); err == nil {
				ranges = append(ranges, syscall.SysProcIDMap{ContainerID: first, HostID: first, Size: count})
			}
		}
		return ranges
	}
	return read("/proc/self/uid_map"), read("/proc/self/gid_map")
})

// Probe returns nil if isolation works here, and otherwise why not and the fix.
// It also settles whether cgroups are used, so call it before [Start].
func Probe() error { return probe() }

var probe = sync.OnceValue(func() error {
	dir, err := os.MkdirTemp("", "ciresk-probe-")
	if err != nil {
		return fmt.Errorf("try the sandbox: %w; set TMPDIR to a writable folder", err)
	}
	defer os.Remove(dir)
	if dir, err = filepath.Abs(dir); err != nil {
		return err
	}
	spec := Spec{Tree: dir, Home: dir, Tmp: dir, Root: "/probe", Limits: Limits{CPUs: 1, MemoryBytes: 1 << 30, Processes: 1024}}
	b, err := Start(spec)
	if parents := hostCgroups().parents; err != nil && len(parents) > 0 {
		// A writable cgroup may still refuse a process, as a threaded one does.
		clear(parents)
		b, err = Start(spec)
	}
	if err != nil {
		return fmt.Errorf("%w; %s", err, remedy())
	}
	b.Close()
	return nil
})

func remedy() string {
	for _, s := range []struct{ name, blocked, fix string }{
		{"kernel/apparmor_restrict_unprivileged_userns", "1", "give this program an AppArmor profile that allows userns, or run `sysctl kernel.apparmor_restrict_unprivileged_userns=0`"},
		{"kernel/unprivileged_userns_clone", "0", "run `sysctl kernel.unprivileged_userns_clone=1`"},
		{"user/max_user_namespaces", "0", "run `sysctl user.max_user_namespaces=15000`"},
	} {
		if value, _ := os.ReadFile("/proc/sys/" + s.name); strings.TrimSpace(string(value)) == s.blocked {
			return s.fix
		}
	}
	return "isolation needs Linux 5.12 or later with user namespaces; in Docker, add `--security-opt seccomp=unconfined --security-opt apparmor=unconfined --security-opt systempaths=unconfined`"
}
