package e2e

import (
	"cmp"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/ciresk/ciresk/e2e/need"
)

// A warmStep is an edit, and the exit code that a clean checkout would then give.
type warmStep struct {
	name string
	edit func()
	exit int
}

// warmSteps are the edits that fool a cache or a warm build. In the source
// file, "41" for "42" fails the test, which also needs the helper file and runs check.sh.
func warmSteps(w *world, source, helper string) []warmStep {
	good, helperText := w.read(source), w.read(helper)
	broken := strings.Replace(good, "42", "41", 1)
	write := func(name, content string) func() { return func() { w.write(name, content) } }
	rename := func(from, to string) func() { return func() { w.must(os.Rename(w.path(from), w.path(to))) } }
	chmod := func(mode os.FileMode) func() { return func() { w.must(os.Chmod(w.path("check.sh"), mode)) } }
	link := func(target string) func() {
		return func() {
			w.must(os.Remove(w.path(source)))
			w.must(os.Symlink(w.path(target)[len(filepath.Dir(w.path(source)))+1:], w.path(source)))
		}
	}
	return []warmStep{
		{"first run", func() { w.write(source+".good", good); w.write(source+".broken", broken) }, 0},
		{"break", write(source, broken), 1},
		{"fix", write(source, good), 0},
		{"back to the broken bytes", write(source, broken), 1},
		{"fix again", write(source, good), 0},
		{"same size and mtime", func() {
			info, err := os.Stat(w.path(source))
			w.must(err)
			w.write(source, broken)
			w.must(os.Chtimes(w.path(source), info.ModTime(), info.ModTime()))
		}, 1},
		{"link to a good file", link(source + ".good"), 0},
		{"link to an older, broken file", link(source + ".broken"), 1},
		{"link back", link(source + ".good"), 0},
		{"delete", func() { w.must(os.Remove(w.path(helper))) }, 1},
		{"restore", write(helper, helperText), 0},
		{"rename", rename(helper, helper+".off"), 1},
		{"rename back", rename(helper+".off", helper), 0},
		{"not executable", chmod(0o644), 1},
		{"executable", chmod(0o755), 0},
		{"break the script", write("check.sh", "#!/bin/sh\nexit 1\n"), 1},
		{"mend the script", write("check.sh", "#!/bin/sh\nexit 0\n"), 0},
	}
}

func runWarmSteps(w *world, steps []warmStep) {
	for _, step := range steps {
		w.t.Log(step.name)
		step.edit()
		w.run("ci", "test").exits(step.exit)
		w.run("ci", "test", "--no-cache").exits(step.exit)
	}
}

func newCargoWorld(t *testing.T, run string) *world {
	t.Helper()
	need.Tool(t, "cargo")
	home, _ := os.UserHomeDir()
	return newWorld(t, "tasks:\n  test: {run: "+run+", keep: [target]}\n").
		with("RUSTUP_HOME=" + cmp.Or(os.Getenv("RUSTUP_HOME"), filepath.Join(home, ".rustup")))
}

func TestWarmCargoGivesTheVerdictOfACleanCheckout(t *testing.T) {
	t.Parallel()
	w := newCargoWorld(t, "cargo test --offline --lib")
	w.write("Cargo.toml", "[package]\nname = \"warm\"\nversion = \"0.1.0\"\nedition = \"2021\"\n")
	w.write("check.sh", "#!/bin/sh\nexit 0\n")
	w.write("src/answer.rs", "pub const ANSWER: u32 = 42;\n")
	w.write("src/helper.rs", "pub const WANT: u32 = 6 * 7;\n")
	w.write("src/lib.rs", `pub mod answer;
pub mod helper;
#[test]
fn holds() {
    assert_eq!(answer::ANSWER, helper::WANT);
    assert!(std::process::Command::new("./check.sh").status().unwrap().success());
}
`)
	runWarmSteps(w, warmSteps(w, "src/answer.rs", "src/helper.rs"))

	// Cargo clears neither a program nor a generated file whose source has gone.
	const script = `fn main() { println!("cargo:rerun-if-changed=build.rs"); std::fs::write(std::env::var("OUT_DIR").unwrap() + "/made.rs", "").unwrap() }`
	w.must(os.RemoveAll(w.path("src")))
	w.write(".ciresk/ci.yaml", "tasks:\n  test: {run: cargo build --offline && target/debug/tool, keep: [target]}\n")
	w.write("build.rs", script)
	w.write("src/bin/tool.rs", `include!(concat!(env!("OUT_DIR"), "/made.rs")); fn main() {}`)
	w.ok("ci", "test")
	w.write("README.md", "")
	w.ok("ci", "test")
	w.ok("ci", "logs", "last", "--all").says("Finished").omits("Compiling")
	w.must(os.Rename(w.path("src/bin/tool.rs"), w.path("src/bin/other.rs")))
	w.run("ci", "test").exits(1)
	w.must(os.Rename(w.path("src/bin/other.rs"), w.path("src/bin/tool.rs")))
	w.write("build.rs", strings.Replace(script, "made", "renamed", 1))
	w.run("ci", "test").exits(1)
}

func TestWarmCargoSeesFilesThatItDoesNotTrack(t *testing.T) {
	t.Parallel()
	w := newCargoWorld(t, "cargo test --offline --lib -p app")
	const crate = "[package]\nversion = \"0.1.0\"\nedition = \"2021\"\nname = "
	w.write("Cargo.toml", "[workspace]\nmembers = [\"app\", \"load\"]\nresolver = \"2\"\n")
	w.write("load/Cargo.toml", crate+"\"load\"\n[lib]\nproc-macro = true\n")
	w.write("load/src/lib.rs", `use proc_macro::TokenStream;
#[proc_macro]
pub fn file(name: TokenStream) -> TokenStream { std::fs::read_to_string(name.to_string().trim_matches('"')).unwrap().parse().unwrap() }`)
	w.write("app/Cargo.toml", "\ufeff"+crate+"\"app\"\r\n[dependencies]\r\nload = { path = \"../load\" }\r\n")
	w.write("app/build.rs", `fn main() { println!("cargo:rerun-if-changed=build.rs\ncargo:rustc-env=H={}", std::fs::read_to_string("a.h").unwrap()) }`)
	w.write("app/src/part.rs", "")
	w.write("app/src/lib.rs", `mod part; #[test] fn holds() { assert_eq!((load::file!("app/src/own.sql"), load::file!("load/shared.sql"), env!("H")), (1, 1, "1")) }`)
	files := []string{"app/src/own.sql", "app/a.h", "load/shared.sql"}
	for _, name := range files {
		w.write(name, "1")
	}
	w.ok("ci", "test")
	for _, name := range files {
		w.write(name, "2")
		w.run("ci", "test").exits(1)
		w.write(name, "1")
		w.ok("ci", "test", "--no-cache")
		if name == files[0] {
			w.ok("ci", "logs", "last", "--all").says("Compiling app").omits("Compiling load")
		}
	}
	w.write("app/src/part/mod.rs", "")
	w.run("ci", "test").exits(1)
}

func TestWarmGoSeesAHeaderInAnotherFolder(t *testing.T) {
	t.Parallel()
	need.Tool(t, "go")
	need.Tool(t, "gcc")
	w := newWorld(t, "tasks:\n  test: {run: go test -vet=off ./..., env: {CGO_ENABLED: \"1\"}}\n")
	w.write("go.mod", "module warm\n\ngo 1.22\n")
	w.write("include/answer.h", "#define ANSWER 42\n")
	w.write("a/a.go", "package a\n\n// #include \"../include/answer.h\"\nimport \"C\"\n\nconst answer = C.ANSWER\n")
	w.write("a/a_test.go", "package a\n\nvar _ = 1 / (answer - 41)\n")
	w.ok("ci", "test")
	w.write("include/answer.h", "#define ANSWER 41\n")
	w.run("ci", "test").exits(1).says("division by zero")
	w.write("include/answer.h", "#define ANSWER 43\n")
	w.ok("ci", "test")
	w.must(os.RemoveAll(w.path("include")))
	w.run("ci", "test").exits(1).says("answer.h")
}

func TestWarmGoTestGivesTheVerdictOfACleanCheckout(t *testing.T) {
	t.Parallel()
	need.Tool(t, "go")
	w := newWorld(t, "tasks:\n  test: {run: go test -vet=off ./...}\n")
	w.write("go.mod", "module warm\n\ngo 1.22\n")
	w.write("check.sh", "#!/bin/sh\nexit 0\n")
	w.write("answer.go", "package warm\n\nconst answer = 42\n")
	w.write("helper.go", "package warm\n\nconst want = 6 * 7\n")
	const runsAProgram = `package warm

import (
	"os/exec"
	"testing"
)

func TestProgram(t *testing.T) {
	if err := exec.Command(PROGRAM).Run(); err != nil || FAILED {
		t.Fatal(err)
	}
}
`
	w.write("warm_test.go", strings.NewReplacer("PROGRAM", `"sh", "-c", "./check.sh"`, "FAILED", "answer != want").Replace(runsAProgram))
	runWarmSteps(w, warmSteps(w, "answer.go", "helper.go"))

	// Go's own cache does not know that this test depends on the command that it builds.
	w.write("cmd/main.go", "package main\n\nfunc main() {}\n")
	w.write("e2e/e2e_test.go", strings.NewReplacer("PROGRAM", `"go", "run", "../cmd"`, "FAILED", "false").Replace(runsAProgram))
	w.write("warm_test.go", "package warm\n\nimport \"testing\"\n\nfunc TestAnswer(t *testing.T) { _ = answer / want }\n")
	w.ok("ci", "test")
	w.write("cmd/main.go", "package main\n\nfunc main() { panic(1) }\n")
	w.run("ci", "test").exits(1)
	// A package that the edit cannot reach keeps its result.
	w.ok("ci", "logs", "last").says("warm\t(cached)")

	// Go records nothing of what happens before m.Run.
	w.write("cmd/main.go", "package main\n\nfunc main() {}\n")
	w.write("e2e/e2e_test.go", `package warm

import (
	"os/exec"
	"testing"
)

var failure error

func TestMain(m *testing.M) {
	failure = exec.Command("go", "run", "warm/cmd").Run()
	m.Run()
}

func TestProgram(t *testing.T) {
	if failure != nil {
		t.Fatal(failure)
	}
}
`)
	w.ok("ci", "test")
	w.write("cmd/main.go", "package main\n\nfunc main() { panic(2) }\n")
	w.run("ci", "test").exits(1)
}

// Go replays each of these tests after the command breaks, as none looks at PATH while go keeps its record.
func TestWarmGoTestRerunsOnlyWhatMayStartAProgram(t *testing.T) {
	t.Parallel()
	need.Tool(t, "go")
	w := newWorld(t, "tasks:\n  test: {run: go test -vet=off ./...}\n")
	w.write("go.mod", "module warm\n\ngo 1.22\n")
	w.write("run.sh", "#!/bin/sh\nexec go run warm/cmd\n")
	w.must(os.Chmod(w.path("run.sh"), 0o755))
	w.write("pure/pure_test.go", "package pure\n\nimport \"testing\"\n\nfunc TestMain(m *testing.M) { m.Run() }\nfunc TestIt(*testing.T) {}\n")
	w.write("tool/tool.go", `package tool; import "os/exec"; func Run(name string) error { return exec.Command(name).Run() }`)
	w.write("helper/helper.go", `package helper; import "os/exec"; var Go, _ = exec.LookPath("go"); func Run() error { return exec.Command(Go, "run", "warm/cmd").Run() }`)
	w.write("between/between.go", `package between; import "warm/helper"; var Run = helper.Run`)
	tests := map[string]string{
		"lookup":   `import "os/exec"; var tool, _ = exec.LookPath("go"); func run() error { return exec.Command(tool, "run", "warm/cmd").Run() }`,
		"script":   `import "os/exec"; const script = "../run.sh"; func run() error { return exec.Command(script).Run() }`,
		"indirect": `import "warm/between"; func run() error { return between.Run() }`,
		"product":  `import "warm/tool"; func run() error { return tool.Run("../run.sh") }`,
		"reader":   `import ("bytes"; "os"); var text, _ = os.ReadFile("../cmd/main.go"); func run() error { if bytes.Contains(text, []byte("panic")) { return os.ErrInvalid }; return nil }`,
		"early":    `import "warm/tool"; var err error; func TestMain(m *testing.M) { err = tool.Run("../run.sh"); m.Run() }; func run() error { return err }`,
	}
	writeTest := func(name, source string) {
		w.write(name+"/a_test.go", `package a; import "testing"; `+source+`; func TestIt(t *testing.T) { if err := run(); err != nil { t.Fatal(err) } }`)
	}
	for name, source := range tests {
		writeTest(name, source)
	}
	command := func(body string) { w.write("cmd/main.go", "package main\n\nfunc main() {"+body+"}\n") }
	breaks := func(body string) {
		t.Helper()
		command(body)
		w.run("ci", "test").exits(1)
		log := w.ok("ci", "logs", "last", "--all").says("warm/pure\t(cached)")
		for name := range tests {
			log.says("FAIL\twarm/" + name)
		}
	}
	command("")
	w.ok("ci", "test")
	// For a while, nothing shows what this package's recorded pass depended on.
	writeTest("script", "func run() error { return nil }")
	w.ok("ci", "test")
	writeTest("script", tests["script"])
	breaks("panic(1)")
	command("print()")
	w.ok("ci", "test")
	breaks("panic(2)")
}
