package manifest

import (
	"errors"
	"fmt"
	"reflect"
	"strings"
	"testing"
	"time"
)

const everyKey = `version: 1
toolchains: {go: 1.20, node: 22}
env: {A: top, B: 010}
network: [Example.com, "*.example.org"]
targets:
  declare:
    lib: {paths: [lib]}
    api: {paths: [api/**, "!api/docs/**"], deps: [lib]}
guard:
  deny:
    - {command: make test, use: ciresk ci test}
x-slow: &slow
  timeout: 1h30m
  retries: 2
tasks:
  check:
    needs: [test, build]
  build:
    run: true
    outputs: [./dist/, bin/**]
    network: none
    image: debian:13
  test:
    <<: *slow
    retries: 1
    needs: build
    run: |
      echo café
      go test
    targets_arg: ./{target}/...
    full_arg: ./...
    inputs: ["**", "!docs/**", /go.mod]
    keep: [target]
    reports: [out/*.xml]
    cache: no
    shards: 3
    secrets: [TOKEN]
    env: {A: own, C: }
    toolchains: {node: 24.10}
    cpu: 0.5
    memory: 1.5GiB
    platform: {os: linux}
`

func mustParse(t testing.TB, text string) *Manifest {
	t.Helper()
	m, err := Parse("ci.yaml", []byte(text))
	if err != nil {
		t.Fatal(err)
	}
	return m
}

func equal[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("%s:\n got %+v\nwant %+v", what, got, want)
	}
}

func TestEveryKeyIsRead(t *testing.T) {
	m := mustParse(t, everyKey)
	equal(t, "test", *m.Task("test"), Task{
		Name: "test", Run: "echo café\ngo test\n", Needs: []string{"build"},
		Settings: Settings{
			Toolchains: map[string]string{"go": "1.20", "node": "24.10"},
			Env:        map[string]string{"A": "own", "B": "010", "C": ""},
			Network:    "*.example.org,example.com",
		},
		Inputs: []string{"**", "!docs/**", "/go.mod"}, Keep: []string{"target"}, Reports: []string{"out/*.xml"},
		Secrets: []string{"TOKEN"}, TargetsArg: "./{target}/...", FullArg: "./...",
		Shards: 3, Retries: 1, Timeout: 90 * time.Minute, CPU: 0.5, Memory: 3 << 29,
		Platform:      map[string]string{"os": "linux"},
		aroundTargets: []string{"echo café\ngo test ", "\n"},
	})
	equal(t, "build", *m.Task("build"), Task{
		Name: "build", Run: "true", Outputs: []string{"dist", "bin"}, Cache: true, Shards: 1, Timeout: DefaultTimeout,
		Settings: Settings{
			Toolchains: map[string]string{"go": "1.20", "node": "22"}, Image: "debian:13",
			Env: map[string]string{"A": "top", "B": "010"}, Network: NetworkNone,
		},
	})
	equal(t, "targets", m.Targets.Declared, []Target{
		{Name: "lib", Paths: []string{"lib"}},
		{Name: "api", Paths: []string{"api/**", "!api/docs/**"}, Deps: []string{"lib"}},
	})
	equal(t, "guard", m.Guard.Deny, []DenyRule{{Command: "make test", Use: "ciresk ci test"}})
	equal(t, "warnings", len(m.Warnings), 0)
}

func TestWindowsFilesReadLikeCleanOnes(t *testing.T) {
	crlf := strings.ReplaceAll(everyKey, "\n", "\r\n")
	for _, text := range []string{crlf, "\ufeff" + everyKey, "\ufeff# note\r\n" + crlf, "---\n" + everyKey + "---\n"} {
		equal(t, fmt.Sprintf("%.20q", text), mustParse(t, text), mustParse(t, everyKey))
	}
}

func TestErrorsNameThePlaceAndTheFix(t *testing.T) {
	task := func(lines ...string) string { return "tasks:\n  a:\n    " + strings.Join(lines, "\n    ") + "\n" }
	for _, c := range []struct{ text, want string }{
		{"", "1:1: the manifest is empty"},
		{"version: 1\n", "1:1: the manifest has no tasks"},
		{"later: 1\nversion: 2\n", "2:10: the manifest has version 2, and this release reads version 1; upgrade"},
		{"taks: {}\n", `1:1: unknown key "taks"; did you mean "tasks"?`},
		{"keep: [x]\n", `1:1: unknown key "keep"; move it into a task`},
		{"targets: {discovr: go}\n", `1:11: unknown key "discovr"; did you mean "discover"?`},
		{"targets: {discover: maven}\n", "1:21: discover is \"maven\"; use go, cargo or npm"},
		{"targets: {api: {paths: [a], deps: [apu]}}\n", `1:36: api depends on "apu", which is not a target; did you mean "api"?`},
		{"guard: {deny: [{command: x}]}\n", "1:16: a rule needs both"},
		{"tasks: {a: make}\n", "1:12: task a takes keys and values, as in {run: make test}"},
		{"tasks: {a b: {run: x}}\n", `1:9: "a b" cannot name a task`},
		{"tasks: {a: {needs: []}}\n", "1:9: task a does nothing"},
		{"tasks: {a: {needs: b, cache: false}, b: {run: x}}\n", "1:23: cache has no effect on a"},
		{"tasks: {a: {needs: b}, b: {needs: c}, c: {needs: b}}\n", "1:50: tasks need each other in a cycle: b -> c -> b"},
		{"x-a: &a {<<: *a}\ntasks: {a: *a}\n", "merge keys (<<) form a loop"},
		{task("run: x") + "---\n" + task("run: y"), "5:1: a second YAML document"},
		{task("run: x", "input: [a]"), `4:5: unknown key "input"; did you mean "inputs"?`},
		{task("script: x"), `3:5: unknown key "script"; did you mean "run"?`},
		{task("run: x", "run: y"), `4:5: "run" is already set on line 3`},
		{task("run:"), "run is empty"},
		{task(`run: "# later"`), "3:10: run holds only comments"},
		{task("run: ! grep -r secret ."), "3:10: YAML drops a leading !"},
		{task("run: [ -f x ]"), "3:10: run takes text here; put quotes"},
		{task("run: x", "needs: [aa]"), `4:13: a needs "aa", which is not a task; did you mean "a"?`},
		{task("run: x", "inputs:", "- !docs"), "5:7: YAML reads !docs as a tag"},
		{task("run: x", "inputs:", "- **/*.go"), "5:5: invalid YAML (did not find expected alphabetic or numeric character); put quotes"},
		{task("run: x", "cache: true", "keep: a") + "   retries: 1\n", "6:4: invalid YAML"},
		{task("run: x") + "\tcache: true\n", "indent with spaces"},
		{"version:\u00a01\n" + task("run: x"), "replace the no-break spaces"},
		{"```yaml\n" + task("run: x"), "1:1: invalid YAML (found character that cannot start any token); remove the Markdown fence"},
		{task("run: x", "inputs: []"), "4:13: inputs is empty"},
		{task("run: x", "inputs: [a/../../b]"), `4:14: "a/../../b" holds ".."`},
		{task("run: x", `inputs: ['src\main']`), "holds a backslash"},
		{task("run: x", `inputs: ["a/[b"]`), "not a valid glob"},
		{task("run: x", "outputs: [/etc]"), "outside the task's folder"},
		{task("run: x", "outputs: [dist/*.js]"), "is a glob"},
		{task("run: x", "keep: [.]"), "the whole tree cannot be kept"},
		{task("run: x", "keep: [~/.cache]"), "outside the tree"},
		{task("run: x", "reports: [../r.xml]"), `holds ".."`},
		{task("run: x", "timeout: 30"), `4:14: timeout is "30"; use a time of up to 24h with its unit`},
		{task("run: x", "timeout: 48h"), "up to 24h"},
		{task("run: x", "memory: 2MiB"), "at least 16MiB"},
		{task("run: x", "memory: 512"), "with its unit"},
		{task("run: x", "cpu: nan"), "use a number of vCPUs"},
		{task("run: x", "shards: 257"), "from 1 to 256"},
		{task("run: x", "network: off"), "use none, public"},
		{task("run: x", `network: ["a.com,b.com"]`), "is not a host"},
		{task("run: x", "platform: {ciresk-network: public}"), "cannot name a label"},
		{task("run: x", "env: {A=B: c}"), "cannot name a variable"},
		{task("run: x", "env: {A: b}", "secrets: [A]"), "both a secret and a variable"},
		{task("run: x", "toolchains: {go: ../x}"), "is not a version"},
		{task("run: x", "targets_arg: -p"), "must hold {target}"},
		{task("run: x | tee log", "targets_arg: -p {target}"), "write {targets} where they belong"},
	} {
		_, err := Parse("ci.yaml", []byte(c.text))
		if _, ok := errors.AsType[*Error](err); !ok || !strings.HasPrefix(err.Error(), "ci.yaml:") || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%q:\n got %v\nwant %s", c.text, err, c.want)
		}
	}
}

func manyTasks(n int, body string) string {
	var text strings.Builder
	text.WriteString("tasks:\n")
	for i := range n {
		fmt.Fprintf(&text, "  t%d: %s\n", i, body)
	}
	return text.String()
}

func TestLimits(t *testing.T) {
	bomb := "x-0: &m0 {run: x}\n"
	for i := 1; i < 30; i++ {
		bomb += fmt.Sprintf("x-%d: &m%[1]d {<<: [*m%d, *m%[2]d, *m%[2]d]}\n", i, i-1)
	}
	for want, text := range map[string]string{
		"over 1024 KiB":         strings.Repeat("#", MaxBytes+1),
		"the limit is 1000":     manyTasks(MaxTasks+1, "{run: x}"),
		"5000 shards together":  manyTasks(30, "{run: x, shards: 200}"),
		"is over 16 MiB":        bomb + "tasks: {a: *m29}",
		"over 16 MiB; repeat l": "env: {A: " + strings.Repeat("a", 100<<10) + "}\n" + manyTasks(200, "{run: x}"),
	} {
		if _, err := Parse("ci.yaml", []byte(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
	equal(t, "tasks at the limit", len(mustParse(t, manyTasks(MaxTasks, "{run: x}")).Tasks), MaxTasks)
}

func FuzzParse(f *testing.F) {
	f.Add(everyKey)
	f.Add("targets: {discover: go}\ntasks: {a: {run: 'x && time y # z', targets_arg: '{target}', keep: ['a/*/b']}}")
	f.Fuzz(func(t *testing.T, text string) {
		m, err := Parse("ci.yaml", []byte(text))
		if err != nil {
			if e, ok := errors.AsType[*Error](err); !ok || e.Line < 1 || e.Column < 1 {
				t.Fatalf("error without a place: %v", err)
			}
			return
		}
		for _, task := range m.Tasks {
			if plan, err := m.Plan(task.Name); err != nil || plan[len(plan)-1] != task {
				t.Fatalf("plan of %s: %v, %v", task.Name, plan, err)
			}
			if task.TargetsArg != "" && !strings.Contains(task.Command([]string{"a b"}, false), "'a b'") {
				t.Fatalf("%s lost its target", task.Name)
			}
			if in := task.InputMatcher("sub"); in.Folder("sub") == None && in.Match("sub/a") {
				t.Fatalf("inputs %q take a file of a folder that they leave", task.Inputs)
			}
		}
	})
}

func BenchmarkParse(b *testing.B) {
	for name, text := range map[string]string{"one": manyTasks(1, "{run: x}"), "everyKey": everyKey, "200": manyTasks(200, "{run: x, inputs: [a/**]}")} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				mustParse(b, text)
			}
		})
	}
}
