package e2e

import (
	"fmt"
	"net"
	"os"
	"strings"
	"testing"

	"github.com/ciresk/ciresk/frontend/api"
)

func TestMistakesNameTheirFixAndStartNoCell(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		name, manifest, args string
		code                 api.Code
		says                 []string
	}{
		{"no manifest", "", "ci check", api.CodeInvalidManifest, []string{".ciresk/ci.yaml", "ciresk ci init"}},
		{"unknown key", "tasks:\n  check:\n    rnu: x\n", "ci check", api.CodeInvalidManifest, []string{"ci.yaml:3:5", `"run"`}},
		{"not YAML", "tasks: [\n", "ci check", api.CodeInvalidManifest, []string{"ci.yaml:"}},
		{"cycle", "tasks: {check: {needs: [a]}, a: {needs: [check]}}\n", "ci check", api.CodeInvalidManifest, []string{"cycle", "check"}},
		{"unknown task", passingCheck, "ci run chekc", api.CodeUsage, []string{`did you mean "check"?`}},
		{"no last job", passingCheck, "ci logs last", api.CodeNotFound, []string{"ciresk ci check"}},
		{"two choices of targets", passingCheck, "ci check --full -p a", api.CodeUsage, []string{"give one"}},
		{"empty revision", passingCheck, "ci check --ref=", api.CodeUsage, []string{"--ref is empty"}},
	} {
		t.Run(c.name, func(t *testing.T) {
			w := newWorld(t, c.manifest)
			args := strings.Fields(c.args)
			if r := w.run(args...).exits(2).says(c.says...); r.stdout != "" {
				t.Errorf("an error went to standard output: %s", r)
			}
			if e := ask[api.None](w, 2, args...).Error; e == nil || e.Code != c.code {
				t.Errorf("got error %+v, want code %s", e, c.code)
			}
			if w.localCell("status").Running {
				t.Error("a cell was started for nothing")
			}
		})
	}
}

func TestLastIsNotThePassBeforeARunThatMadeNoJob(t *testing.T) {
	t.Parallel()
	w := newWorld(t, passingCheck)
	for _, refused := range []string{"ci run chekc", "ci check --nonsense", "ci check --ref absent", "ci exec --budget 0 -- true"} {
		passed := ask[api.Summary](w, 0, "ci", "check").Data.ID
		w.run("ci", "wait", "last").exits(0)
		w.run(strings.Fields(refused)...).exits(2)
		w.run("ci", "wait", "last").exits(2).says("before it had a job", "before it, "+passed)
	}
	w.write(".ciresk/ci.yaml", `tasks: {check: {run: "false"}}`)
	w.run("ci", "check").exits(1)
	w.run("ci", "wait", "last").exits(1)
}

func TestUnreachableCellNamesTheFix(t *testing.T) {
	t.Parallel()
	// The port stays ours, so that no other test's cell can answer on it.
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer l.Close()
	go func() {
		for conn, err := l.Accept(); err == nil; conn, err = l.Accept() {
			conn.Close()
		}
	}()
	w := newWorld(t, passingCheck).with(fmt.Sprint("CIRESK_CI_URL=http://", l.Addr()), "CIRESK_CI_TOKEN=t")
	w.run("ci", "check").exits(8).says(l.Addr().String(), "CIRESK_CI_URL").omits("Codex")
	w.with("CODEX_SANDBOX_NETWORK_DISABLED=1").run("ci", "check").exits(8).says("Codex's sandbox", "prefix_rule")
	w.run("ci", "doctor").exits(8).says("problem", "CIRESK_CI_URL")
	w.with("CIRESK_CI_URL=nonsense").run("ci", "jobs").exits(2).says("https://HOST")
}

func TestInterruptedWaitSaysHowToResume(t *testing.T) {
	t.Parallel()
	w := newWorld(t, endlessCheck)
	waiter := w.start("ci", "check", "--json")
	waiter.await("job ")
	waiter.signal(os.Interrupt)
	e := envelope[api.None](waiter.wait().exits(6))

	job := w.summary(0, "ci", "summary", "last")
	if job.Verdict != api.Running || e.Next != "ciresk ci wait "+job.ID {
		t.Fatalf("the job is %s, and the next command %q", job.Verdict, e.Next)
	}
	if s := w.summary(7, "ci", "wait", "last", "--timeout", "10ms"); s.Verdict != api.Running {
		t.Errorf("after --timeout the verdict is %s", s.Verdict)
	}
	w.ok("ci", "cancel", job.ID)
	w.sh(e.Next).exits(6).says("cancelled")
}

func TestDoctorFindsAWorkingSetUp(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "")
	w.run("ci", "doctor").exits(2).says("ciresk ci init")
	w.write(".ciresk/ci.yaml", passingCheck)
	w.ok("ci", "doctor").says("local, at http://127.0.0.1", "isolation", "next: ciresk ci check").omits("problem")
}
