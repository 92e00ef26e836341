package sandbox

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/ciresk/ciresk/e2e/need"
)

// TestMain also serves as a command, for what a shell cannot do.
func TestMain(m *testing.M) {
	Main()
	switch os.Getenv("SANDBOX_TEST_COMMAND") {
	case "":
		os.Exit(m.Run())
	case "nest":
		fmt.Println(Probe())
	case "segment":
		_, err := unix.SysvShmGet(42, 4096, unix.IPC_CREAT|unix.IPC_EXCL|0o600)
		fmt.Println(err)
	case "vsock":
		_, err := unix.Socket(unix.AF_VSOCK, unix.SOCK_STREAM, 0)
		fmt.Println(err)
	case "hog":
		_ = unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0)
		_, _ = unix.Mmap(-1, 0, 256<<20, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS|unix.MAP_POPULATE)
		time.Sleep(2 * time.Minute)
	case "rlimit":
		_ = unix.Prlimit(1, unix.RLIMIT_FSIZE, &unix.Rlimit{}, nil)
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// openDir makes a folder that the command's user can read.
func openDir(t *testing.T) string {
	dir := t.TempDir()
	must(t, os.Chmod(dir, 0o755))
	return dir
}

func newBox(t *testing.T, spec Spec) *Box {
	t.Helper()
	need.That(t, Probe() == nil, "user namespaces")
	spec.Root = "/workspace"
	for _, dir := range []*string{&spec.Tree, &spec.Home, &spec.Tmp} {
		if *dir == "" {
			*dir = openDir(t)
		}
		if id, other := Owner(); other {
			must(t, os.Chown(*dir, id, id))
		}
	}
	b, err := Start(spec)
	must(t, err)
	t.Cleanup(b.Close)
	return b
}

func boxWithSelf(t *testing.T, spec Spec) *Box {
	t.Helper()
	self, err := os.ReadFile("/proc/self/exe")
	must(t, err)
	spec.Tree = openDir(t)
	must(t, os.WriteFile(filepath.Join(spec.Tree, "self"), self, 0o755))
	return newBox(t, spec)
}

func run(t *testing.T, b *Box, args ...string) (string, Exit) {
	t.Helper()
	near, far, err := os.Pipe()
	must(t, err)
	defer near.Close()
	exit, err := b.Run(t.Context(), &Command{Args: args, Env: []string{"PATH=/usr/bin:/bin"}, Dir: "/workspace", Stdout: far, Stderr: far})
	must(t, errors.Join(err, far.Close()))
	out, err := io.ReadAll(near)
	must(t, err)
	return string(out), exit
}

func wantOutput(t *testing.T, b *Box, script, want string) {
	t.Helper()
	if got, _ := run(t, b, "sh", "-c", script); got != want {
		t.Errorf("%s\n got %q\nwant %q", script, got, want)
	}
}

func TestACommandCannotTamperWithInit(t *testing.T) {
	b := boxWithSelf(t, Spec{})
	wantOutput(t, b, `exec 2>/dev/null; i=1; while [ $i -le 64 ]; do kill -$i 1; i=$((i+1)); done
		cat /proc/1/environ /proc/1/maps; readlink /proc/1/exe /proc/1/fd/3; ls /proc/self/fd | xargs`, "0 1 2 3\n")
	wantOutput(t, b, "SANDBOX_TEST_COMMAND=rlimit ./self", "")
	if !b.Spent() {
		wantOutput(t, b, "ulimit -f", "unlimited\n")
	}
}

func TestNothingCarriesOverToTheNextCommand(t *testing.T) {
	b := boxWithSelf(t, Spec{})
	for range 2 {
		wantOutput(t, b, "ls -A /dev/shm; mkdir /dev/shm/d; chmod 0 /dev/shm/d; SANDBOX_TEST_COMMAND=segment ./self", "<nil>\n")
	}
	if b.Spent() {
		t.Error("the box is spent after ordinary commands")
	}
}

func TestSandboxesNestUnlessHardened(t *testing.T) {
	for _, hardened := range []bool{false, true} {
		b := boxWithSelf(t, Spec{Hardened: hardened})
		if got, _ := run(t, b, "env", "SANDBOX_TEST_COMMAND=nest", "./self"); (got == "<nil>\n") == hardened {
			t.Errorf("hardened %t: probing inside gave %s", hardened, got)
		}
		wantOutput(t, b, "SANDBOX_TEST_COMMAND=vsock ./self", "operation not permitted\n")
	}
}

func TestMountsAreReadOnlyAndHiddenPathsCovered(t *testing.T) {
	dir := openDir(t)
	for name, mode := range map[string]os.FileMode{"shown": 0o666, "token": 0o644, "data/secret": 0o644, "data/tools/tool": 0o644, "owner-only": 0o600} {
		path := filepath.Join(dir, name)
		must(t, errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(name+"\n"), mode)))
	}
	b := newBox(t, Spec{Mounts: []string{dir, dir + "/data/tools"}, Hide: []string{dir + "/token", dir + "/data"}})
	must(t, errors.Join(os.WriteFile(dir+"/next", []byte("a rotated token\n"), 0o644), os.Rename(dir+"/next", dir+"/token")))
	want := "shown\ndata/tools/tool\n"
	if _, other := Owner(); !other {
		want += "owner-only\n"
	}
	wantOutput(t, b, fmt.Sprintf("cd %q; exec 2>/dev/null; echo more >>shown; cat shown token data/secret data/tools/tool owner-only", dir), want)
}

func TestAnImageIsTheRootAndItsLinksLeadNowhereElse(t *testing.T) {
	image, outside := openDir(t), openDir(t)
	must(t, errors.Join(
		os.WriteFile(image+"/marker", []byte("image\n"), 0o644), os.Mkdir(image+"/etc", 0o755), os.Symlink("/marker", image+"/etc/release"),
		os.Symlink(outside+"/passwd", image+"/etc/passwd"), os.Symlink(outside, image+"/home"), os.Symlink(outside, image+"/workspace"),
	))
	// The host lends the image its programs.
	b := newBox(t, Spec{RootFS: image, Mounts: []string{"/usr", "/bin", "/lib", "/lib64"}})
	wantOutput(t, b, "cat /etc/release; ls /etc | xargs; id -un; touch /home/task/f /workspace/f /tmp/f; touch /marker /etc/new 2>&1 | wc -l",
		"image\ngroup hosts passwd release\ntask\n2\n")
	if left, _ := os.ReadDir(outside); len(left) > 0 {
		t.Errorf("the image reached the host: %v", left)
	}
}

func TestAHogThatHidesItsMappingsIsStillEnded(t *testing.T) {
	b := boxWithSelf(t, Spec{Limits: Limits{MemoryBytes: 128 << 20}})
	if out, exit := run(t, b, "env", "SANDBOX_TEST_COMMAND=hog", "./self"); !exit.OutOfMemory {
		t.Errorf("got %+v: %s", exit, out)
	}
}

func TestSampledMemoryCountsFilesInSharedMemory(t *testing.T) {
	need.That(t, Probe() == nil, "user namespaces")
	defer func(real func() hierarchy) { hostCgroups = real }(hostCgroups)
	hostCgroups = func() hierarchy { return hierarchy{} }
	b := newBox(t, Spec{Limits: Limits{MemoryBytes: 32 << 20}})
	if out, exit := run(t, b, "sh", "-c", "head -c 50000000 /dev/zero >/dev/shm/f; sleep 120"); !exit.OutOfMemory {
		t.Errorf("got %+v: %s", exit, out)
	}
}

func TestALostInitIsReportedAsSuch(t *testing.T) {
	b := newBox(t, Spec{})
	must(t, b.init.Process.Kill())
	must(t, unix.Waitid(unix.P_PID, b.init.Process.Pid, new(unix.Siginfo), unix.WEXITED|unix.WNOWAIT, nil))
	near, far, err := os.Pipe()
	must(t, err)
	defer near.Close()
	defer far.Close()
	if _, err := b.Run(t.Context(), &Command{Args: []string{"true"}, Stdout: far, Stderr: far}); !errors.Is(err, ErrLost) || !b.Spent() {
		t.Errorf("got %v, want %v", err, ErrLost)
	}
}

func TestInitEndsWithItsWorker(t *testing.T) {
	b := newBox(t, Spec{})
	must(t, b.stop.Close())
	must(t, unix.Waitid(unix.P_PID, b.init.Process.Pid, new(unix.Siginfo), unix.WEXITED|unix.WNOWAIT, nil))
}

func TestCommandsRunInTheirCgroupsWhichGoWithTheBox(t *testing.T) {
	b := newBox(t, Spec{Limits: Limits{CPUs: 0.5, MemoryBytes: 1 << 30, Processes: 100}})
	memberships, _ := run(t, b, "cat", "/proc/self/cgroup")
	for controller, dir := range b.cgroup.dirs {
		if !strings.Contains(memberships, filepath.Base(dir)) {
			t.Errorf("the command is not in its %s cgroup:\n%s", controller, memberships)
		}
	}
	if capped := b.cgroup.uncapped == (Limits{}); capped != (ProbeCaps() == nil) {
		t.Errorf("uncapped: %+v, yet ProbeCaps says %v", b.cgroup.uncapped, ProbeCaps())
	}
	b.Close()
	for _, dir := range b.cgroup.dirs {
		if _, err := os.Stat(dir); err == nil {
			t.Errorf("%s is left behind", dir)
		}
	}
}

// A folder stands in for the kernel, since a machine has one version or the other.
func TestCgroupFilesOfBothVersions(t *testing.T) {
	for version, c := range map[string]struct {
		own         string
		files, want map[string]string
		events      map[string]string
	}{
		"v2": {
			own:    "0::/svc\n",
			files:  map[string]string{"svc/cgroup.procs": "1\n2\n", "svc/cgroup.subtree_control": "cpu io memory pids\n"},
			want:   map[string]string{"cpu.max": "150000 100000", "memory.max": "4096", "memory.swap.max": "0", "pids.max": "7"},
			events: map[string]string{"memory.events": "max 9\noom_kill 1\n", "pids.events": "max 3\n"},
		},
		"v1": {
			own:    "3:cpu,cpuacct:/svc\n2:memory:/svc\n1:pids:/\n0::/\n",
			files:  map[string]string{"cpu,cpuacct/svc/tasks": "", "memory/svc/tasks": "", "pids/tasks": ""},
			want:   map[string]string{"cpu.cfs_quota_us": "150000", "memory.limit_in_bytes": "4096", "memory.memsw.limit_in_bytes": "4096", "pids.max": "7"},
			events: map[string]string{"memory.oom_control": "oom_kill_disable 0\noom_kill 1\n", "pids.events": "max 3\n"},
		},
	} {
		mount := t.TempDir()
		for name, content := range c.files {
			path := filepath.Join(mount, name)
			must(t, errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(content), 0o644)))
		}
		h := findCgroups(mount, c.own)
		group := &cgroup{dirs: h.parents, unified: h.unified}
		for _, controller := range controllers {
			must(t, group.cap(controller, Limits{CPUs: 1.5, MemoryBytes: 4096, Processes: 7}))
		}
		path := func(name string) string {
			controller, _, _ := strings.Cut(name, ".")
			return filepath.Join(h.parents[controller], name)
		}
		for name, want := range c.want {
			if got, _ := os.ReadFile(path(name)); string(got) != want {
				t.Errorf("%s: %s holds %q, want %q", version, name, got, want)
			}
		}
		for name, content := range c.events {
			must(t, os.WriteFile(path(name), []byte(content), 0o644))
		}
		var first, second Exit
		group.explain(&first)
		if group.explain(&second); !first.OutOfMemory || !first.OutOfProcesses || second != (Exit{}) {
			t.Errorf("%s: the command that hit the caps got %+v, and the next %+v", version, first, second)
		}
	}
}
