package starter

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"
	"golang.org/x/mod/modfile"

	"github.com/ciresk/ciresk/manifest"
)

func goProject(f folder) (*project, error) {
	var main []string
	if f.has("go.work") {
		work, err := modfile.ParseWork("go.work", []byte(f.text("go.work")), nil)
		if err != nil {
			return nil, err
		}
		for _, use := range work.Use {
			main = append(main, path.Clean(use.Path))
		}
	} else if f.has("go.mod") {
		main = []string{"."}
	}
	sources := len(main) > 0 && len(f.files(func(base string) bool { return strings.HasSuffix(base, ".go") })) > 0
	if !sources {
		return nil, nil
	}
	var patterns []string
	for _, module := range main {
		patterns = append(patterns, "./"+path.Join(module, "..."))
	}
	p := &project{kind: "go", discover: manifest.Go}
	add := func(role, command string) {
		p.tasks = append(p.tasks, task{
			role: role, run: []string{command + " {targets}"}, targetsArg: "{target}", fullArg: shellWords(patterns), inCheck: role == "test",
		})
	}
	add("test", "go test")

	// The go command stops at the edge of a module, so the others need a run of their own.
	tests := f.files(func(base string) bool { return strings.HasSuffix(base, "_test.go") })
	var others []string
	for _, test := range tests {
		module := path.Dir(test)
		for module != "." && !f.has(path.Join(module, "go.mod")) {
			module = path.Dir(module)
		}
		if module != "." && !slices.Contains(main, module) && !slices.Contains(others, module) {
			others = append(others, module)
		}
	}
	if len(others) > 0 {
		t := task{role: "test", variant: "modules", comment: "These folders are modules of their own.", inCheck: true}
		for _, module := range others {
			t.run = append(t.run, "GOWORK=off go test -C "+manifest.ShellQuote("./"+module)+" ./...")
		}
		p.tasks = append(p.tasks, t)
	}
	if len(tests) == 0 {
		p.notes = append(p.notes, "there are no Go tests yet, so check only compiles the packages")
	}
	add("lint", "go vet")
	// Given one main package, go build would otherwise write a binary into the tree.
	add("build", "go build -o /dev/null")
	return p, nil
}

func cargoProject(f folder) (*project, error) {
	if !f.has("Cargo.toml") {
		return nil, nil
	}
	var file struct {
		Workspace *struct {
			DefaultMembers []string `toml:"default-members"`
		}
	}
	if err := toml.Unmarshal([]byte(f.text("Cargo.toml")), &file); err != nil {
		return nil, fmt.Errorf("parse Cargo.toml: %w", err)
	}
	p := &project{kind: "cargo"}
	for _, role := range [][2]string{{"test", "cargo test --no-fail-fast"}, {"lint", "cargo clippy"}, {"build", "cargo build"}} {
		t := task{role: role[0], run: []string{role[1]}, keep: []string{"target"}, inCheck: role[0] == "test"}
		// Members are often left out of the default because they do not build everywhere.
		if file.Workspace != nil && len(file.Workspace.DefaultMembers) == 0 {
			p.discover = manifest.Cargo
			t.run[0] += " {targets}"
			t.targetsArg, t.fullArg = "-p {target}", "--workspace"
		}
		if t.role == "lint" {
			t.run[0] += " -- -D warnings"
		}
		p.tasks = append(p.tasks, t)
	}
	if file.Workspace != nil && len(file.Workspace.DefaultMembers) > 0 {
		p.notes = append(p.notes, "check covers the workspace's default-members; add --workspace for the others")
	}
	return p, nil
}

// nativeProject prefers a Makefile that has tests, then CMake.
func nativeProject(f folder) *project {
	makefiles := f.existing("GNUmakefile", "makefile", "Makefile")
	var goals []string
	if len(makefiles) > 0 {
		goals = makeGoals(f.text(makefiles[0]))
	}
	tests := slices.DeleteFunc([]string{"test", "check", "tests"}, func(goal string) bool { return !slices.Contains(goals, goal) })
	if len(tests) == 0 && f.has("CMakeLists.txt") {
		return cmakeProject(f)
	}
	build := "make"
	if slices.Contains(goals, "all") {
		build = "make all"
	}
	p := &project{kind: "make"}
	if len(tests) > 0 {
		t := task{role: "test", run: []string{"make " + tests[0]}, inCheck: true}
		if build != "make" {
			t.run = append([]string{build}, t.run...)
		}
		p.tasks = append(p.tasks, t)
	} else if len(goals) == 0 || build == "make" && slices.Contains([]string{"help", "usage", "clean", "install", "deploy"}, goals[0]) {
		return nil
	} else {
		p.notes = append(p.notes, "the Makefile has no test or check target, so check only builds")
	}
	if slices.Contains(goals, "lint") {
		p.tasks = append(p.tasks, task{role: "lint", run: []string{"make lint"}})
	}
	p.tasks = append(p.tasks, task{role: "build", run: []string{build}, inCheck: len(tests) == 0})
	return p
}

// makeGoals lists the targets that have a rule, in order.
func makeGoals(makefile string) []string {
	var goals []string
	for line := range strings.Lines(makefile) {
		names, rest, isRule := strings.Cut(line, ":")
		if isRule && !strings.ContainsAny(line[:1], "\t#.") && !strings.Contains(names, "=") && !strings.HasPrefix(strings.TrimPrefix(rest, ":"), "=") {
			goals = append(goals, strings.Fields(names)...)
		}
	}
	return goals
}

func cmakeProject(f folder) *project {
	p := &project{kind: "cmake"}
	// CMake keeps an option's first value, and the programs of targets that have gone.
	fresh := whenChanged(`find . -type f \( -name CMakeLists.txt -o -name '*.cmake' \) -exec cksum {} + | sort`, `"$HOME/build/configured"`, `rm -rf "$HOME/build"`, `mkdir -p "$HOME/build"`)
	build := []string{fresh, `cmake -S . -B "$HOME/build"`, `cmake --build "$HOME/build" --parallel "$(getconf _NPROCESSORS_ONLN)"`}
	lists := strings.ToLower(f.text("CMakeLists.txt"))
	tested := strings.Contains(lists, "enable_testing") || strings.Contains(lists, "include(ctest")
	if tested {
		ctest := `ctest --test-dir "$HOME/build" --output-on-failure --no-tests=error`
		p.tasks = append(p.tasks, task{role: "test", run: append(slices.Clone(build), ctest), inCheck: true})
	} else {
		p.notes = append(p.notes, "CMakeLists.txt enables no tests, so check only builds")
	}
	p.tasks = append(p.tasks, task{role: "build", run: build, inCheck: !tested})
	return p
}
