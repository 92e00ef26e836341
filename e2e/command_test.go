package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/ciresk/ciresk/frontend/api"
)

// patience is for a heavily loaded machine. No passing test waits this long.
const patience = 5 * time.Minute

// run runs ciresk to its end.
func (w *world) run(args ...string) result {
	w.t.Helper()
	return w.start(args...).wait()
}

// ok runs ciresk, which must exit 0.
func (w *world) ok(args ...string) result {
	w.t.Helper()
	return w.run(args...).exits(0)
}

// sh runs a line as a user would type it.
func (w *world) sh(line string) result {
	w.t.Helper()
	return w.spawn(exec.Command("bash", "-c", line)).wait()
}

// start runs ciresk in the background.
func (w *world) start(args ...string) *process {
	w.t.Helper()
	return w.spawn(exec.Command(w.program, args...))
}

// summary runs a command that prints a job's summary, and must exit with code.
func (w *world) summary(code int, args ...string) api.Summary {
	w.t.Helper()
	return ask[api.Summary](w, code, args...).Data
}

// ask runs ciresk with --json, which must exit with code.
func ask[T any](w *world, code int, args ...string) api.Envelope[T] {
	w.t.Helper()
	return envelope[T](w.run(slices.Concat([]string{"--json"}, args)...).exits(code))
}

// envelope decodes standard output, which must be one document.
func envelope[T any](r result) (e api.Envelope[T]) {
	r.t.Helper()
	if err := json.Unmarshal([]byte(r.stdout), &e); err != nil || e.SchemaVersion != api.SchemaVersion {
		r.t.Fatalf("not one envelope (%v): %s", err, r)
	}
	return e
}

// taskOf returns one task of a job.
func taskOf(t *testing.T, s api.Summary, name string) api.Task {
	t.Helper()
	i := slices.IndexFunc(s.Tasks, func(task api.Task) bool { return task.Name == name })
	if i < 0 {
		t.Fatalf("no task %s among %+v", name, s.Tasks)
	}
	return s.Tasks[i]
}

type result struct {
	t              *testing.T
	args           []string
	code           int
	stdout, stderr string
}

func (r result) String() string {
	return fmt.Sprintf("%q exited %d\nstdout:\n%s\nstderr:\n%s", r.args, r.code, shorten(r.stdout), shorten(r.stderr))
}

func shorten(text string) string {
	const most = 6000
	if len(text) > most {
		return text[:most/2] + "\n[...]\n" + text[len(text)-most/2:]
	}
	return text
}

func (r result) exits(code int) result {
	r.t.Helper()
	if r.code != code {
		r.t.Fatalf("want exit %d: %s", code, r)
	}
	return r
}

// says checks that each text is on one of the two streams.
func (r result) says(texts ...string) result {
	r.t.Helper()
	for _, text := range texts {
		if !strings.Contains(r.stdout+r.stderr, text) {
			r.t.Fatalf("want %q in the output: %s", text, r)
		}
	}
	return r
}

// omits checks that no text is on either stream.
func (r result) omits(texts ...string) result {
	r.t.Helper()
	for _, text := range texts {
		if strings.Contains(r.stdout+r.stderr, text) {
			r.t.Fatalf("want no %q in the output: %s", text, r)
		}
	}
	return r
}

type process struct {
	t     *testing.T
	cmd   *exec.Cmd
	ended chan struct{}

	mu             sync.Mutex
	stdout, stderr strings.Builder
	printed        chan struct{}
}

type capture struct {
	p    *process
	text *strings.Builder
}

func (c capture) Write(data []byte) (int, error) {
	c.p.mu.Lock()
	defer c.p.mu.Unlock()
	select {
	case c.p.printed <- struct{}{}:
	default:
	}
	return c.text.Write(data)
}

// spawn starts any program in the world.
func (w *world) spawn(cmd *exec.Cmd) *process {
	w.t.Helper()
	p := &process{t: w.t, cmd: cmd, ended: make(chan struct{}), printed: make(chan struct{}, 1)}
	cmd.Dir, cmd.Env = w.dir, w.env
	cmd.Stdout, cmd.Stderr = capture{p, &p.stdout}, capture{p, &p.stderr}
	if w.stdin != "" {
		cmd.Stdin = strings.NewReader(w.stdin)
	}
	w.must(cmd.Start())
	go func() {
		_ = cmd.Wait() // The exit code says it all.
		close(p.ended)
	}()
	w.t.Cleanup(p.stop)
	return p
}

// stop ends the process, gently at first.
func (p *process) stop() {
	for _, sig := range []os.Signal{syscall.SIGTERM, os.Kill} {
		p.signal(sig)
		select {
		case <-p.ended:
			return
		case <-time.After(patience / 5):
			p.t.Errorf("%q outlived %v", p.cmd.Args, sig)
		}
	}
}

func (p *process) signal(sig os.Signal) { _ = p.cmd.Process.Signal(sig) }

func (p *process) soFar() result {
	p.mu.Lock()
	defer p.mu.Unlock()
	return result{t: p.t, args: p.cmd.Args, code: -1, stdout: p.stdout.String(), stderr: p.stderr.String()}
}

// wait returns once the process has ended and nothing holds its pipes.
func (p *process) wait() result {
	p.t.Helper()
	select {
	case <-p.ended:
	case <-time.After(patience):
		p.t.Fatalf("still running, or its pipes are held: %s", p.soFar())
	}
	r := p.soFar()
	r.code = p.cmd.ProcessState.ExitCode()
	return r
}

// await returns what the process has printed, once text is on either stream.
func (p *process) await(text string) result {
	p.t.Helper()
	deadline := time.After(patience)
	for {
		if r := p.soFar(); strings.Contains(r.stdout+r.stderr, text) {
			return r
		}
		select {
		case <-p.printed:
		case <-p.ended:
			return p.wait().says(text)
		case <-deadline:
			return p.soFar().says(text)
		}
	}
}
