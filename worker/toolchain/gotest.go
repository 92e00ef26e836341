package toolchain

import (
	"bytes"
	"fmt"
	"io/fs"
	"iter"
	"os"
	"runtime"
	"slices"
	"strings"
	"time"
)

// distrustGoTest expires the results that `go test` keeps in the home.
//
// It replays a pass unless the test's binary changed, or a variable or
// file of its module that the test itself looked at. It cannot see what a
// child process read. So a change to anything but Go source expires every
// result. A change to Go source expires those of tests that searched PATH for
// a program, as one that runs `go build` does. The rest are still replayed,
// unless the tree may start a program in a way that go does not record.
func distrustGoTest(w Workspace, tree string) Distrust {
	cache := ".cache/go-build"
	switch runtime.GOOS {
	case "darwin":
		cache = "Library/Caches/go-build"
	case "windows":
		cache = "go-build"
	}
	if _, err := fs.Stat(w.Home(), cache); err != nil {
		return Distrust{}
	}
	d := Distrust{Path: string(os.PathSeparator) + "nonexistent-" + tree, HomeFiles: map[string][]byte{}}
	edited, known := w.Edited()
	if known && len(edited) == 0 {
		return d
	}

	// Habits are only ever added, so that an edit costs one reading of the edited files.
	habitsFile, unread := cache+"/ciresk-habits.v1", slices.Values(edited)
	var found habits
	if stored, _ := fs.ReadFile(w.Home(), habitsFile); len(stored) == 1 {
		found = habits(stored[0])
	} else {
		unread = w.Inputs
	}
	if !known {
		unread = w.Inputs
	}
	found.read(w.Tree(), unread)
	d.HomeFiles[habitsFile] = []byte{byte(found)}

	if !known || found.hidePrograms() || slices.ContainsFunc(edited, func(name string) bool { return !strings.HasSuffix(name, ".go") }) {
		// As `go clean -testcache` writes it.
		d.HomeFiles[cache+"/testexpire.txt"] = fmt.Appendln(nil, time.Now().UnixNano())
	}
	return d
}

// habits are what a tree's Go files have been seen to do.
type habits byte

const (
	// startsPrograms is for a test or its helper, or a file that runs the go command.
	startsPrograms habits = 1 << iota
	// evadesRecord is for code that runs before go records what a test looks at, or that needs no PATH.
	evadesRecord
)

func (h *habits) hidePrograms() bool { return *h == startsPrograms|evadesRecord }

func (h *habits) read(tree fs.FS, names iter.Seq[string]) {
	for name := range names {
		if h.hidePrograms() {
			return
		}
		if !strings.HasSuffix(name, ".go") || strings.Contains("/"+name, "/vendor/") {
			continue
		}
		source, _ := fs.ReadFile(tree, name) // One that has gone does nothing.
		has := func(texts ...string) bool {
			return slices.ContainsFunc(texts, func(text string) bool { return bytes.Contains(source, []byte(text)) })
		}
		isTest := strings.HasSuffix(name, "_test.go")
		if isTest && has("func TestMain(") {
			*h |= evadesRecord
		}
		if has(`"os/exec"`) && (isTest || has(`"testing"`, `"go"`)) {
			if *h |= startsPrograms; has("func init()", "GOROOT", `Command("/`, `Command(".`, `(), "/`, `(), ".`, `ctx, "/`, `ctx, ".`) {
				*h |= evadesRecord
			}
		}
	}
}
