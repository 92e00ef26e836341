package e2e

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/ciresk/ciresk/e2e/need"
)

func TestTasksRunOnASecondCellAsTheCluster(t *testing.T) {
	t.Parallel()
	need.That(t, exec.Command("bash", "-c", "sha256sum -z </dev/null && shopt -s globstar").Run() == nil, "bash 4 and GNU tools")
	cluster := newWorld(t, "")
	address := ask[cellAddresses](cluster, 0, "cell", "start").Data.GRPC
	w := newWorld(t, `tasks:
  build:
    run: tr a-z A-Z <source >built
    outputs: [built]
  check:
    needs: [build]
    reports: ["*.xml"]
    run: |
      if grep -q RIGHT built; then exit; fi
      echo '<testsuite><testcase name="spelling"><failure message="not right"/></testcase></testsuite>' >report.xml
      echo it went wrong; exit 1
  format:
    run: echo formatted >source
  offline:
    run: exit 0
    network: none
`)
	w.write(filepath.Join(w.state, "cell", "cluster.token"), newKey(cluster, "downstream"))
	w.write(filepath.Join(w.state, "cell", "cell.yaml"), fmt.Sprintf(
		"worker: {enabled: false}\nupstream:\n  execution: {address: %q, instance: main, token_file: cluster.token}\n", address))

	w.write("source", "right")
	if job := w.summary(0, "ci", "check"); taskOf(t, job, "check").Worker != "upstream" || job.Cache.Writes != 2 {
		t.Fatalf("the first run: %+v", job)
	}
	w.write("source", "wrong")
	if job := w.summary(1, "ci", "check"); len(job.FailingTests) != 1 || job.FailingTests[0].Name != "spelling" {
		t.Fatalf("the broken run: %+v", job)
	}
	w.ok("ci", "logs", "last").says("it went wrong")
	w.write("source", "right")
	if job := w.summary(0, "ci", "check"); job.Cache.Hits != 2 {
		t.Errorf("after undoing the edit: %+v", job.Cache)
	}

	if job := w.summary(0, "ci", "run", "format", "--wait"); job.Cache.Writes != 0 || !strings.Contains(taskOf(t, job, "format").CacheNote, "source") {
		t.Errorf("a task that rewrites its input: %+v", job)
	}
	if w.ok("ci", "apply", "last"); w.read("source") != "formatted\n" {
		t.Errorf("applied %q", w.read("source"))
	}
	w.run("ci", "run", "offline", "--wait").exits(8).says("offline_platform")
}
