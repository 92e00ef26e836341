package manifest

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"testing/fstest"

	"github.com/ciresk/ciresk/e2e/need"
)

func taskWith(t *testing.T, run, rest string) *Task {
	t.Helper()
	return mustParse(t, fmt.Sprintf("tasks: {a: {run: %q, %s}}", run, rest)).Task("a")
}

func TestTargetsLandOnTheLastCommand(t *testing.T) {
	for run, want := range map[string]string{
		"cargo test":                      "cargo test -p a -p b",
		"cargo clippy {targets} -- -D x":  "cargo clippy -p a -p b -- -D x",
		"x {targets}\ny {targets}":        "x -p a -p b\ny -p a -p b",
		"cd é &&\n  cargo test\n\n":       "cd é &&\n  cargo test -p a -p b\n\n",
		"cargo test # slow\n# the end\n":  "cargo test -p a -p b # slow\n# the end\n",
		"cargo test \\\n  --quiet >log\n": "cargo test \\\n  --quiet -p a -p b >log\n",
		"run <<END\ninput\nEND\n":         "run -p a -p b <<END\ninput\nEND\n",
		"echo ${targets}":                 "echo ${targets} -p a -p b",
	} {
		equal(t, run, taskWith(t, run, "targets_arg: '-p {target}'").Command([]string{"a", "b"}, false), want)
	}
}

func TestFullRuns(t *testing.T) {
	narrowable := taskWith(t, "cargo test", "targets_arg: '-p {target}', full_arg: --workspace")
	equal(t, "full", narrowable.Command([]string{"a"}, true), "cargo test --workspace")
	equal(t, "no targets", narrowable.Command(nil, false), "cargo test --workspace")
	equal(t, "no targets_arg", taskWith(t, "make {targets}", "full_arg: all").Command([]string{"a"}, true), "make {targets}")
	discovered := mustParse(t, "targets: {discover: go}\ntasks: {a: {run: go test, targets_arg: '{target}'}}")
	equal(t, "go without full_arg", discovered.Task("a").Command(nil, true), "go test ./...")
}

func TestTargetsReachTheCommandAsTyped(t *testing.T) {
	command := taskWith(t, `printf '<%s>'`, "targets_arg: '{target}'").Command([]string{"a b", "it's", "$(exit 1);*", "~", "{target}", "é\\"}, false)
	out, err := exec.Command(need.Tool(t, "sh"), "-c", command).Output()
	if err != nil {
		t.Fatal(err)
	}
	equal(t, command, string(out), `<a b><it's><$(exit 1);*><~><{target}><é\>`)
}

func TestPlanPutsNeedsFirstAndOnce(t *testing.T) {
	m := mustParse(t, `tasks: {check: {needs: [test, lint]}, lint: {run: x, needs: gen}, other: {run: x},
  test: {run: x, needs: gen, targets_arg: "{target}"}, gen: {run: x}}`)
	plan, err := m.Plan("check")
	var names []string
	for _, task := range plan {
		names = append(names, task.Name)
	}
	equal(t, fmt.Sprint("plan, with error ", err), names, []string{"gen", "test", "lint", "check"})
	equal(t, "uses targets", []bool{m.UsesTargets("check"), m.UsesTargets("lint"), m.UsesTargets("absent")}, []bool{true, false, false})

	for typed, want := range map[string]string{
		"tset":   `ci.yaml: no task "tset"; did you mean "test"?`,
		"Lint":   `ci.yaml: no task "Lint"; did you mean "lint"?`,
		"deploy": `ci.yaml: no task "deploy"; use one of: check, lint, other, test, gen`,
	} {
		_, err := m.Plan(typed)
		equal(t, typed, fmt.Sprint(err), want)
	}
}

func TestPathsAreGivenFromTheRoot(t *testing.T) {
	task := taskWith(t, "x", `keep: [target, /shared, "p/*/node_modules"], reports: ["out/*.xml", /all.xml]`)
	tree := fstest.MapFS{"[a]/p/one/f": {}, "[a]/p/two/f": {}, "[a]/p/file": {}}
	equal(t, "keep", task.KeepFolders(tree, "[a]"), []string{"[a]/p/one/node_modules", "[a]/p/two/node_modules", "[a]/target", "shared"})
	equal(t, "reports", task.ReportGlobs("[a]"), []string{`\[a\]/out/*.xml`, "all.xml"})
}

func TestTheNearestManifestWins(t *testing.T) {
	root := t.TempDir()
	err := os.CopyFS(root, fstest.MapFS{Path: {}, "my é/" + Path: {}, "my é/deep/.ciresk": {}, "other/f": {}, "typo/.ciresk/ci.yml": {}})
	if err != nil {
		t.Fatal(err)
	}
	for from, want := range map[string]string{"my é/deep": "my é", "other": ""} {
		got, err := Find(filepath.Join(root, from))
		equal(t, fmt.Sprint(from, ", with error ", err), got, filepath.Join(root, want))
	}
	if _, err := Find(filepath.Join(root, "typo")); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("beside a ci.yml: got %v, want that it is not passed over", err)
	}
}
