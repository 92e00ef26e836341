package sandbox

import (
	"bytes"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"golang.org/x/sys/unix"
)

const memoryInterval = 100 * time.Millisecond

// watchMemory stands in for a cgroup where the worker may not make one: it
// ends all processes once their memory passes limit. It must run in init.
// The result ends the watch, and reports whether that happened.
func watchMemory(limit int64) (exceeded func() bool) {
	if limit == 0 {
		return func() bool { return false }
	}
	done, verdict := make(chan struct{}), make(chan bool, 1)
	// Most commands end before the first look, and never pay for a goroutine.
	first := time.AfterFunc(memoryInterval, func() {
		for memoryInUse(false) <= limit>>10 || memoryInUse(true) <= limit>>10 {
			select {
			case <-done:
				verdict <- false
				return
			case <-time.After(memoryInterval):
			}
		}
		_ = unix.Kill(-1, unix.SIGKILL)
		verdict <- true
	})
	return func() bool {
		close(done)
		return !first.Stop() && <-verdict
	}
}

// memoryInUse adds up the memory of every process but init. Unless exact, which
// is slower, it counts a shared page once for each process; so it does too for
// a process that has closed its mappings to us.
func memoryInUse(exact bool) (kibibytes int64) {
	var mapped int64
	processes, _ := filepath.Glob("/proc/[0-9]*")
	for _, dir := range processes {
		if dir == "/proc/1" {
			continue
		}
		if exact {
			if data, err := os.ReadFile(dir + "/smaps_rollup"); err == nil {
				kibibytes, mapped = kibibytes+numberAfter(data, "Pss_Anon:"), mapped+numberAfter(data, "Pss_Shmem:")
				continue
			}
		}
		data, _ := os.ReadFile(dir + "/status")
		kibibytes, mapped = kibibytes+numberAfter(data, "RssAnon:"), mapped+numberAfter(data, "RssShmem:")
	}
	// The files of /dev/shm are memory too, whether or not a process has mapped them.
	var files unix.Statfs_t
	_ = unix.Statfs(sharedMemory, &files)
	return kibibytes + max(mapped, int64((files.Blocks-files.Bfree)*uint64(files.Bsize)>>10))
}

// numberAfter reads a line of the form "name number ...", as /proc and cgroups write them.
func numberAfter(data []byte, name string) int64 {
	for line := range bytes.Lines(data) {
		if words := bytes.Fields(line); len(words) > 1 && string(words[0]) == name {
			n, _ := strconv.ParseInt(string(words[1]), 10, 64)
			return n
		}
	}
	return 0
}

// Memory returns how many bytes this process and its commands may use together.
func Memory() int64 {
	data, _ := os.ReadFile("/proc/meminfo")
	total := numberAfter(data, "MemTotal:") << 10
	lower := func(limit int64) {
		if limit > 0 {
			total = min(total, limit)
		}
	}
	if dir := hostCgroups().memory; dir != "" {
		data, _ = os.ReadFile(filepath.Join(dir, "memory.stat"))
		lower(numberAfter(data, "hierarchical_memory_limit"))
		for ; within(dir, cgroupMount); dir = filepath.Dir(dir) {
			data, _ = os.ReadFile(filepath.Join(dir, "memory.max"))
			limit, _ := strconv.ParseInt(string(bytes.TrimSpace(data)), 10, 64)
			lower(limit)
		}
	}
	return total
}
