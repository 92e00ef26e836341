package toolchain

import (
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"testing"
	"testing/fstest"
	"time"
)

// A goSpace is a workspace whose home holds a build cache.
type goSpace struct {
	home, tree fstest.MapFS
	cache      string
	edited     []string
}

func (s *goSpace) Home() fs.FS              { return s.home }
func (s *goSpace) Tree() fs.FS              { return s.tree }
func (s *goSpace) Edited() ([]string, bool) { return s.edited, true }
func (s *goSpace) Inputs(yield func(string) bool) {
	for name := range s.tree {
		if !yield(name) {
			return
		}
	}
}

func (s *goSpace) edit(name, content string) {
	s.tree[name], s.edited = &fstest.MapFile{Data: []byte(content)}, append(s.edited, name)
}

// record adds an entry for an output, and returns the entry's name.
func (s *goSpace) record(output string) string {
	id := fmt.Sprintf("%064x", len(s.home))
	dir, now := s.cache+"/"+id[:2], time.Now()
	s.home[dir] = &fstest.MapFile{Mode: fs.ModeDir, ModTime: now}
	s.home[dir+"/"+id+"-d"] = &fstest.MapFile{Data: []byte(output), ModTime: now}
	s.home[dir+"/"+id+"-a"] = &fstest.MapFile{Data: fmt.Appendf(nil, "v1 %s %s %20d %20d\n", id, id, len(output), now.UnixNano()), ModTime: now}
	return dir + "/" + id + "-a"
}

func newGoSpace() *goSpace {
	s := &goSpace{home: fstest.MapFS{}, tree: fstest.MapFS{}, cache: goCacheInHome()}
	s.edit("go.mod", "module a.test/m\r\n")
	s.edit("pure/a_test.go", `package a; import "testing"`)
	s.edit("sub/go.mod", "module a.test/other\n")
	s.edit("sub/run/run.go", "\ufeffpackage run\r\n\r\nimport x `os/exec`\r\n")
	s.edit("e2e/a_test.go", `package a; import "a.test/other/run"`)
	s.edited = []string{"pure/a_test.go"}
	return s
}

func expiresAll(d Distrust) bool { return d.HomeFiles[goCacheInHome()+"/testexpire.txt"] != nil }

func TestOnlyPassesOfKnownPackagesThatStartNothingStay(t *testing.T) {
	s := newGoSpace()
	s.record("!<arch>\nok  \ta.test/m/e2e\t1s\nmore")
	s.record("PASS\nok  \ta.test/m/pure\t0.1s\n")
	want := []string{s.record("ok  \ta.test/m/e2e\t0.1s\n"), s.record(strings.Repeat("log\n", maxResultLine) + "ok  \tgenerated\t0.1s\tcoverage: 1%\n")}
	if d := distrustGoTest(s, "tree", nil); !slices.Equal(d.HomeStale, want) || expiresAll(d) {
		t.Errorf("removes %q and expires all: %t; want only %q removed", d.HomeStale, expiresAll(d), want)
	}
}

func TestAnyDoubtExpiresEveryGoResult(t *testing.T) {
	const pass = "ok  \ta.test/m/e2e\t0.1s\n"
	for name, change := range map[string]func(*goSpace){
		"no pass in a known form": func(s *goSpace) { s.record("\x28\xb5\x2f\xfd compressed") },
		"an entry of a later go":  func(s *goSpace) { s.record(pass); s.home[s.record(pass)].Data[1] = '2' },
		"an entry that is a pipe": func(s *goSpace) {
			s.record(pass)
			s.home[s.record(pass)].Mode = fs.ModeNamedPipe
		},
		"a line too long to name its package": func(s *goSpace) {
			s.record(pass)
			s.record("ok  \ta.test/m/e2e\t0.1s\t" + strings.Repeat("x", maxResultLine) + "\n")
		},
		"Go source that is data": func(s *goSpace) { s.record(pass); s.edit("pure/testdata/in.go", "") },
		"another file":           func(s *goSpace) { s.record(pass); s.edit("run.sh", "") },
	} {
		s := newGoSpace()
		if change(s); !expiresAll(distrustGoTest(s, "tree", nil)) {
			t.Errorf("%s: results are kept", name)
		}
	}
}

func TestNoGoResultOutlivesAnEditOnceATaskHasRunAServer(t *testing.T) {
	for script, serves := range map[string]bool{"./server & go test ./...": true, "go vet && go test 2>&1 |& cat &>log": false} {
		s := newGoSpace()
		s.edited = nil
		for name, content := range distrustGoTest(s, "tree", []string{"bash", "-c", script}).HomeFiles {
			s.home[name] = &fstest.MapFile{Data: content}
		}
		s.record("ok  \ta.test/m/pure\t0.1s\n")
		s.edit("server/main.go", "package main")
		if got := expiresAll(distrustGoTest(s, "other", []string{"go", "vet"})); got != serves {
			t.Errorf("after %q: expires all: %t, want %t", script, got, serves)
		}
	}
}
