package sandbox

import (
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

const (
	cgroupMount  = "/sys/fs/cgroup"
	cgroupPrefix = "ciresk-task-"
	cpuPeriod    = 100_000 // microseconds
)

var controllers = []string{"cpu", "memory", "pids"}

// A hierarchy says where this process may make cgroups: always below its own,
// so that the caps on the worker bind its tasks too.
type hierarchy struct {
	parents map[string]string // by controller
	unified bool
	memory  string // our own cgroup for memory, writable or not
}

var hostCgroups = sync.OnceValue(func() hierarchy {
	own, _ := os.ReadFile("/proc/self/cgroup")
	h := findCgroups(cgroupMount, string(own))
	for _, parent := range h.parents {
		removeAbandoned(parent)
	}
	return h
})

// ProbeCaps returns nil if cgroups enforce every cap, and otherwise what takes their place and the fix.
func ProbeCaps() error {
	if err := Probe(); err != nil {
		return err
	}
	instead := map[string]string{"cpu": "CPU is not capped", "memory": "memory is only sampled", "pids": "processes are capped by rlimit"}
	var weaker []string
	for _, name := range controllers {
		if hostCgroups().parents[name] == "" {
			weaker = append(weaker, instead[name])
		}
	}
	if len(weaker) == 0 {
		return nil
	}
	if h := hostCgroups(); h.unified && len(h.parents) > 0 { // Before its release 252, systemd gave users no cpu controller.
		return fmt.Errorf("for want of a controller, %s; give the enclosing systemd unit, which for a user is user@.service, "+
			"the line `Delegate=cpu memory pids`", strings.Join(weaker, ", "))
	}
	return fmt.Errorf("for want of a cgroup, %s; start `ciresk cell serve` or `ciresk worker` under "+
		"`systemd-run --user --scope -p Delegate=yes`, or with cgroup v1 as root", strings.Join(weaker, ", "))
}

func findCgroups(mount, own string) hierarchy {
	h := hierarchy{parents: map[string]string{}}
	for line := range strings.Lines(own) {
		fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
		if len(fields) < 3 {
			continue
		}
		names := strings.Split(fields[1], ",")
		dir := filepath.Join(mount, fields[1], fields[2])
		if slices.Contains(names, "memory") || fields[1] == "" && h.memory == "" {
			h.memory = dir
		}
		if fields[1] == "" {
			if names = delegate(dir); len(names) > 0 {
				h.unified = true
			}
		}
		for _, name := range names {
			if slices.Contains(controllers, name) && unix.Access(dir, unix.W_OK) == nil {
				h.parents[name] = dir
			}
		}
	}
	return h
}

// delegate returns the controllers that the children of a v2 cgroup have. One
// that holds processes can hand down none, so this process moves to a leaf if
// it is the only one.
func delegate(dir string) []string {
	words := func(name string) []string {
		data, _ := os.ReadFile(filepath.Join(dir, name))
		return strings.Fields(string(data))
	}
	pid := strconv.Itoa(os.Getpid())
	if slices.Equal(words("cgroup.procs"), []string{pid}) {
		leaf := filepath.Join(dir, "ciresk-worker")
		if os.MkdirAll(leaf, 0o755) == nil && set(leaf, "cgroup.procs", pid) == nil {
			for _, name := range controllers {
				_ = set(dir, "cgroup.subtree_control", "+"+name)
			}
		}
	}
	return words("cgroup.subtree_control")
}

// removeAbandoned removes what killed workers left. The kernel refuses for a
// cgroup in use, and the age spares one that is about to be.
func removeAbandoned(parent string) {
	dirs, _ := filepath.Glob(filepath.Join(parent, cgroupPrefix+"*"))
	for _, dir := range dirs {
		made, _, _ := strings.Cut(strings.TrimPrefix(filepath.Base(dir), cgroupPrefix), "-")
		if seconds, err := strconv.ParseInt(made, 10, 64); err == nil && time.Since(time.Unix(seconds, 0)) > time.Minute {
			_ = unix.Rmdir(dir)
		}
	}
}

// A cgroup caps one sandbox.
type cgroup struct {
	dirs     map[string]string // by controller
	unified  bool
	uncapped Limits
	// Under v2 init starts in the folder; under v1 one thread of it joins each controller.
	folderFD  int
	threadFDs []int
	seen      [2]int64 // kills for memory, and refused forks
}

// newCgroup returns something to remove even with an error.
func newCgroup(h hierarchy, limits Limits) (*cgroup, error) {
	c := &cgroup{dirs: map[string]string{}, unified: h.unified, uncapped: limits, folderFD: -1}
	name := fmt.Sprintf("%s%d-%s", cgroupPrefix, time.Now().Unix(), rand.Text()[:8])
	wanted := map[string]bool{"cpu": limits.CPUs > 0, "memory": limits.MemoryBytes > 0, "pids": limits.Processes > 0}
	for controller, parent := range h.parents {
		if !wanted[controller] {
			continue
		}
		dir := filepath.Join(parent, name)
		c.dirs[controller] = dir
		if err := errors.Join(c.make(dir), c.cap(controller, limits)); err != nil {
			return c, fmt.Errorf("cap %s: %w", controller, err)
		}
	}
	return c, nil
}

func (c *cgroup) make(dir string) error {
	err := os.Mkdir(dir, 0o755)
	switch {
	case errors.Is(err, os.ErrExist): // controllers can share a hierarchy
		return nil
	case err != nil:
		return err
	case c.unified:
		c.folderFD, err = unix.Open(dir, unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
		return err
	}
	fd, err := unix.Open(filepath.Join(dir, "tasks"), unix.O_WRONLY|unix.O_CLOEXEC, 0)
	if err == nil {
		c.threadFDs = append(c.threadFDs, fd)
	}
	return err
}

func (c *cgroup) cap(controller string, limits Limits) error {
	dir := c.dirs[controller]
	switch controller {
	case "pids":
		c.uncapped.Processes = 0
		return set(dir, "pids.max", limits.Processes)
	case "cpu":
		c.uncapped.CPUs = 0
		quota := max(int64(limits.CPUs*cpuPeriod), 1000)
		if c.unified {
			return set(dir, "cpu.max", fmt.Sprintf("%d %d", quota, cpuPeriod))
		}
		err := errors.Join(set(dir, "cpu.cfs_period_us", cpuPeriod), set(dir, "cpu.cfs_quota_us", quota))
		if errors.Is(err, unix.EINVAL) { // the worker's own quota is lower, and binds the task
			return nil
		}
		return err
	}
	c.uncapped.MemoryBytes = 0
	limit, swapLimit, swap := "memory.limit_in_bytes", "memory.memsw.limit_in_bytes", limits.MemoryBytes
	if c.unified {
		limit, swapLimit, swap = "memory.max", "memory.swap.max", 0
	}
	if err := set(dir, limit, limits.MemoryBytes); err != nil {
		return err
	}
	_ = set(dir, swapLimit, swap) // absent where swap is not accounted
	return nil
}

func set[T int | int64 | string](dir, file string, value T) error {
	return os.WriteFile(filepath.Join(dir, file), fmt.Append(nil, value), 0o644)
}

// explain notes the caps that were hit since it last looked.
func (c *cgroup) explain(exit *Exit) {
	count := func(controller, file, name string) int64 {
		if c.dirs[controller] == "" {
			return 0
		}
		data, _ := os.ReadFile(filepath.Join(c.dirs[controller], file))
		return numberAfter(data, name)
	}
	memoryEvents := "memory.oom_control"
	if c.unified {
		memoryEvents = "memory.events"
	}
	now := [2]int64{count("memory", memoryEvents, "oom_kill"), count("pids", "pids.events", "max")}
	if now[0] > c.seen[0] {
		exit.OutOfMemory, exit.Killed = true, true
	}
	exit.OutOfProcesses = now[1] > c.seen[1]
	c.seen = now
}

func (c *cgroup) closeFDs() {
	closeAll(c.threadFDs)
	if c.folderFD >= 0 {
		unix.Close(c.folderFD)
	}
	c.threadFDs, c.folderFD = nil, -1
}

func (c *cgroup) remove() {
	c.closeFDs()
	for _, dir := range c.dirs {
		_ = unix.Rmdir(dir)
	}
}
