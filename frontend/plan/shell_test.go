package plan

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/ciresk/ciresk/e2e/need"
	"github.com/ciresk/ciresk/manifest"
)

func TestAScriptStopsAtItsFirstFailure(t *testing.T) {
	need.Tool(t, "bash")
	for script, want := range map[string]int{
		"true\ntrue":                                         0,
		"(exit 3)\ntrue":                                     3,
		"(exit 3) | cat":                                     3,
		"(exit 3) && true\necho done":                        3,
		"(exit 3) && true; true":                             3,
		"(exit 3) && true # why\n# next\ntrue":               3,
		"true && true\ntrue":                                 0,
		"! true\ntrue":                                       1,
		"! false\ntrue":                                      0,
		"for n in 3 0; do (exit $n) && true; done":           3,
		"for n in 3 0; do (exit $n) && { true; } done":       3,
		"if true; then (exit 3) && true; fi\ntrue":           3,
		"if true; then (exit 3) && true\nelse :; fi; true":   3,
		"if false; then :; else (exit 3) && true; fi; true":  3,
		"case a in a) (exit 3) && true;; esac\ntrue":         3,
		"{ (exit 3) && true; }\ntrue":                        3,
		"f() { (exit 3) && true; true; }\nf":                 3,
		"(exit 3) && cat <<END\ntext && more\nEND\ntrue":     3,
		"true && cat <<END; true\ntext\nEND\n":               0,
		"false && true || true\ntrue":                        0,
		"if false && true; then exit 9; fi\ntrue":            0,
		"[ -f absent ] && exit 9\ntrue":                      0,
		"command -v absent-tool && exit 9\ntrue":             0,
		"set +e\n(exit 3) && true\nstatus=$?\nexit $status":  3,
		"set +e\n(exit 3) && true\ntrue":                     0,
		"echo 'é && a'\n(exit 3) && true\necho é":            3,
		"(exit 3) && true &\nwait\ntrue":                     3,
		"if true; then (exit 3) && true; fi | cat\necho end": 3,
	} {
		argv := shell(&manifest.Task{}, strict(script))
		cmd := exec.CommandContext(t.Context(), argv[0], argv[1:]...)
		cmd.Dir = t.TempDir()
		out, _ := cmd.Output()
		if got := cmd.ProcessState.ExitCode(); got != want {
			t.Errorf("%q, run as %q: exit %d, want %d\n%s", script, strict(script), got, want, out)
		}
	}
}

func TestABareWaitFailsWithAnyJob(t *testing.T) {
	bash := need.Tool(t, "bash")
	for script, passes := range map[string]bool{
		"false & true & wait":                           false,
		"true &\n(exit 3) & # last\nwait\ntrue":         false,
		"for c in true false; do $c & done; wait; true": false,
		"true & wait; cat <<E &\ntext\nE\nwait":         true,
		"set -u; wait; (false &); wait":                 true,
		"sleep 100 & kill $!; wait":                     true,
		"false & wait $! || true; wait":                 true,
	} {
		out, err := exec.Command(bash, "-e", "-o", "pipefail", "-c", strict(script)).CombinedOutput()
		if (err == nil) != passes || strings.Contains(string(out), "syntax") {
			t.Errorf("%q: %v, %s", script, err, out)
		}
	}
}
