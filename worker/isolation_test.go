package worker

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	repb "github.com/bazelbuild/remote-apis/build/bazel/remote/execution/v2"

	"github.com/ciresk/ciresk/e2e/need"
	"github.com/ciresk/ciresk/execution/lease"
	"github.com/ciresk/ciresk/worker/sandbox"
)

func writeFile(t *testing.T, path, content string, mode os.FileMode) {
	t.Helper()
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(path, []byte(content), mode); err != nil {
		t.Fatal(err)
	}
}

func TestATaskSeesNothingOfTheWorkerOrOfOtherOrganizations(t *testing.T) {
	home, data := t.TempDir(), t.TempDir()
	token := filepath.Join(home, "bin", "token")
	writeFile(t, token, "private", 0o644)
	writeFile(t, filepath.Join(home, "notes"), "private", 0o644)
	writeFile(t, filepath.Join(data, "records"), "private", 0o644)
	writeFile(t, filepath.Join(home, ".local", "bin", "tool"), "#!/bin/sh\necho tool works", 0o755)
	t.Setenv("HOME", home)
	t.Setenv("CIRESK_CI_TOKEN", "private")
	t.Setenv("PATH", strings.Join([]string{filepath.Join(home, ".local", "bin"), filepath.Dir(token), "/usr/bin", "/bin"}, ":"))
	r := isolatedRig(t, Config{Dir: filepath.Join(data, "worker"), Private: []string{token, data}})
	r.pass(action{org: "other", script: `echo private | tee "$HOME/f" /tmp/f /dev/shm/f`, inputs: tree{"f": "private"}, props: []string{hostTools}})
	for range 2 {
		o := r.pass(action{
			script: fmt.Sprintf("tool; test ! -e %q; grep -rs priv'a'te %q /tmp /home /workspace /dev/shm /proc/[0-9]*/environ || true; echo /proc/[0-9]*", data, home),
			props:  []string{hostTools},
		})
		lines := strings.Split(strings.TrimSpace(o.stdout), "\n")
		if len(lines) != 2 || lines[0] != "tool works" || len(strings.Fields(lines[1])) != 2 {
			t.Errorf("want the tool's line, and then only init and the shell as processes; got:\n%s", o.stdout)
		}
	}
}

func TestATaskIsUnprivilegedAndTheSystemReadOnly(t *testing.T) {
	t.Parallel()
	r := isolatedRig(t, Config{})
	o := r.pass(action{script: `id -un; pwd; grep -E '^(Cap|NoNewPrivs)' /proc/self/status | tr -d '\t\n0'; echo
		for d in / /usr /etc /dev /home /proc/sys/kernel/hostname /proc/1/environ; do test ! -w $d; done
		awk '$6 ~ /^rw/ && $5 !~ /^\/dev\// { print $5 }' /proc/self/mountinfo | sort | xargs`})
	equal(t, "identity and writable mounts", o.stdout, "task\n/workspace\nCapInh:CapPrm:CapEff:CapBnd:CapAmb:NoNewPrivs:1\n/home/task /proc /tmp /workspace\n")
}

func TestGitWorksInATask(t *testing.T) {
	t.Parallel()
	need.Tool(t, "git")
	r := isolatedRig(t, Config{})
	o := r.pass(action{script: "git init -q; git add .; git -c user.email=a@example.com commit -qm x; git log --format=%an", inputs: tree{"f": "1"}, props: []string{hostTools}})
	equal(t, "author", o.stdout, "task\n")
}

func TestNoProcessOutlivesItsTask(t *testing.T) {
	t.Parallel()
	r := isolatedRig(t, Config{})
	const orphans = "sleep 600 & (setsid sh -c \"trap '' TERM HUP; sleep 600\" &); echo begun"
	onlyInitAndShell := func(after string) {
		equal(t, "processes after "+after, r.pass(action{script: "set -- /proc/[0-9]*; echo $#"}).stdout, "2\n")
	}
	equal(t, "output", r.pass(action{script: orphans}).stdout, "begun\n")
	onlyInitAndShell("an exit")
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	r.runLease(ctx, r.lease(action{script: orphans + "; wait"}), func(string) { cancel() })
	onlyInitAndShell("a cancel")
}

func TestWithoutIsolationTheProcessGroupEnds(t *testing.T) {
	t.Parallel()
	r := newRig(t, Config{Unisolated: true})
	pipe := filepath.Join(t.TempDir(), "pipe")
	r.pass(action{script: fmt.Sprintf("mkfifo %q", pipe)})
	ended := make(chan error)
	go func() {
		_, err := os.ReadFile(pipe) // returns once no process holds the pipe
		ended <- err
	}()
	r.pass(action{script: fmt.Sprintf("exec 3>%q; sleep 600 &", pipe)})
	select {
	case err := <-ended:
		equal(t, "reading", err, nil)
	case <-time.After(2 * time.Minute):
		t.Error("a child is still running")
	}
}

func TestAnEscapedProcessCannotHoldUpTheResult(t *testing.T) {
	t.Parallel()
	l := &outputLog{cap: defaultLogCap}
	l.masker.emit = l.add
	far, err := l.open()
	if err != nil {
		t.Fatal(err)
	}
	fmt.Fprint(far, "last words")
	defer far.Close()
	l.far = nil // as if some process still held it
	l.drain()
	equal(t, "log", string(l.memory), "last words")
}

func TestAForkStormOrMemoryHogFailsOnlyItsOwnTask(t *testing.T) {
	t.Parallel()
	r := isolatedRig(t, Config{MaxProcesses: 40})
	need.Tool(t, "bash")
	started, release := make(chan struct{}), make(chan struct{})
	var neighbour sync.WaitGroup
	neighbour.Go(func() {
		// It outlasts the others: its output fills the pipe, which is not read until they are done.
		wait := sync.OnceFunc(func() { close(started); <-release })
		o := r.run(action{script: "head -c 2000000 /dev/zero; sh -c true", onOutput: func(string) { wait() }})
		wait()
		equal(t, "the neighbour", fmt.Sprint(o.code, o.GetExitCode()), "OK 0")
	})
	<-started

	// Both are bounded, so they are harmless even if the caps fail.
	storm := r.run(action{script: "i=0; while [ $i -lt 100 ]; do sleep 600 & i=$((i+1)); done"})
	if storm.GetExitCode() == 0 {
		t.Errorf("100 processes ran under a cap of 40: %s", storm.message)
	}
	hog := r.run(action{
		command: &repb.Command{Arguments: []string{"bash", "-c", "printf -v x %100000000s; sleep 60"}},
		props:   []string{fmt.Sprint(lease.PropMemory, "=", 32<<20)},
	})
	equal(t, "the hog", fmt.Sprint(hog.code, hog.GetExitCode(), hog.report.GetOutOfMemory()), "OK 137 true")
	contains(t, "notes", hog.notes(), "out of memory: the cap is 32 MiB")
	if sandbox.ProbeCaps() == nil {
		contains(t, "notes", storm.notes(), "cap of 40 processes")
	}
	close(release)
	neighbour.Wait()
	equal(t, "the next task", r.pass(action{script: "true"}).report.GetOutOfMemory(), false)
}

// getScript defines `get ADDRESS URL`, which sends one request with nothing but bash.
const getScript = `get() { (exec 3<>/dev/tcp/${1/://}; printf 'GET %s HTTP/1.0\r\n\r\n' "$2" >&3; tail -n 1 <&3) 2>/dev/null || echo unreachable; }; proxy=${HTTP_PROXY#http://}; `

func serveText(t *testing.T, text string) (address string) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, text+"\n") }))
	t.Cleanup(server.Close)
	return server.Listener.Addr().String()
}

func (r *rig) fetch(script string, egress *lease.Egress) *outcome {
	r.t.Helper()
	need.Tool(r.t, "bash")
	return r.pass(action{command: &repb.Command{Arguments: []string{"bash", "-ec", getScript + script}}, props: []string{hostTools}, under: &lease.Conditions{Egress: egress}})
}

func TestTheProxyIsTheOnlyWayOut(t *testing.T) {
	t.Parallel()
	r := isolatedRig(t, Config{})
	cell := serveText(t, "the cell")
	script := fmt.Sprintf("get %s /; get $proxy http://%[1]s/", cell)
	for name, c := range map[string]struct {
		egress *lease.Egress
		want   string
	}{
		"no network":   {nil, "not among the hosts"},
		"another host": {&lease.Egress{Hosts: []string{"example.com"}, AllowPrivate: []string{"127.0.0.0/8"}}, "not among the hosts"},
		"public":       {&lease.Egress{Public: true}, "private address"},
		"listed":       {&lease.Egress{Hosts: []string{cell}}, "private address"},
	} {
		o := r.fetch(script, c.egress)
		contains(t, name, o.stdout, "unreachable\nciresk: ")
		contains(t, name, o.stdout, c.want)
		equal(t, name, fmt.Sprint(o.report.GetRefusedHosts()), "["+cell+"]")
	}
	o := r.fetch(script+"; tail -n +2 /proc/net/route", &lease.Egress{Public: true, AllowPrivate: []string{"127.0.0.1/32"}})
	equal(t, "allowed by the operator, with no route of its own", o.stdout, "unreachable\nthe cell\n")
}

func TestTheWorkersOwnMirrorIsReachableByDefault(t *testing.T) {
	mirror, cell := serveText(t, "the mirror"), serveText(t, "the cell")
	t.Setenv("GOPROXY", "http://"+mirror)
	r := isolatedRig(t, Config{})
	script := fmt.Sprintf("get ${GOPROXY#http://} /; get %s /", cell)
	equal(t, "public", r.fetch(script, &lease.Egress{Public: true}).stdout, "the mirror\nunreachable\n")
	equal(t, "none", r.fetch(script, nil).stdout, "unreachable\nunreachable\n")
}

func TestUntrustedWorkCannotReadTheSystemsMirrorSettings(t *testing.T) {
	t.Parallel()
	r := isolatedRig(t, Config{})
	script := "find -L " + strings.Join(systemCredentials, " ") + " -type f 2>/dev/null || true"
	need.That(t, r.pass(action{script: script}).stdout != "", "a package manager's settings")
	equal(t, "files in view", r.pass(action{script: script, under: &lease.Conditions{Untrusted: true}}).stdout, "")
}
