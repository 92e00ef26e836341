package toolchain

import (
	"fmt"
	"io/fs"
	"os"
	"runtime"
	"slices"
	"time"
)

// A Distrust keeps the tools in a warm home from replaying results that may no longer hold.
type Distrust struct {
	// HomeFiles are to be written to the home.
	HomeFiles map[string][]byte
	// Path goes at the end of PATH.
	Path string
}

// DistrustOf takes an id of the input tree, and the extensions of the files
// that changed since the home was last used.
//
// `go test` replays a pass unless the test's binary changed, or a variable or
// file of its module that the test itself looked at. It cannot see what a
// child process read. So a change to anything but Go source expires every
// result. A change to Go source expires those of tests that searched PATH for
// a program, as one that runs `go build` does. The rest are still replayed.
func DistrustOf(home fs.FS, tree string, edited []string) Distrust {
	cache := ".cache/go-build"
	switch runtime.GOOS {
	case "darwin":
		cache = "Library/Caches/go-build"
	case "windows":
		cache = "go-build"
	}
	if _, err := fs.Stat(home, cache); err != nil {
		return Distrust{}
	}
	d := Distrust{Path: string(os.PathSeparator) + "nonexistent-" + tree}
	if slices.ContainsFunc(edited, func(extension string) bool { return extension != ".go" }) {
		// As `go clean -testcache` writes it.
		d.HomeFiles = map[string][]byte{cache + "/testexpire.txt": fmt.Appendln(nil, time.Now().UnixNano())}
	}
	return d
}
