package toolchain

import (
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"runtime"
	"slices"
	"strings"
	"time"
)

// goNotes are kept in the build cache that they describe, so that an edit costs
// one reading of the edited packages and of the entries that the last command wrote.
type goNotes struct {
	Packages goPackages
	// Entries written before Swept have been judged, when Starters started programs.
	Swept    time.Time
	Starters []string
	// Legible is set once a test's result has been recognized in the cache.
	Legible bool
}

// distrustGoTest expires the results that `go test` keeps in the home.
//
// It replays a pass unless the test's binary changed, or a variable or
// file of its module that the test itself looked at. It cannot see what a
// child process read. So a change to anything but Go source expires every
// result. A change to Go source removes those of the packages that can start a
// program. For a program that a dependency starts, PATH differs with each tree.
func distrustGoTest(w Workspace, tree string, command []string) Distrust {
	cache := goCacheInHome()
	d := Distrust{HomeFiles: map[string][]byte{}}
	if slices.ContainsFunc(command, startsBackgroundJob) {
		d.HomeFiles[servesFile] = nil
	}
	if _, err := fs.Stat(w.Home(), cache); err != nil {
		return d
	}
	d.Path = string(os.PathSeparator) + "nonexistent-" + tree
	edited, known := w.Edited()
	if known && len(edited) == 0 {
		return d
	}

	var notes goNotes
	notesFile, unread := cache+"/ciresk-notes.v1", slices.Values(edited)
	stored, err := readEnd(w.Home(), notesFile, maxSourceBytes)
	if !known || err != nil || json.Unmarshal(stored, &notes) != nil {
		notes, unread = goNotes{}, w.Inputs
	}
	notes.Packages.read(w.Tree(), unread)
	changed := slices.Values(edited)
	if !known {
		changed = w.Inputs
	}
	for name := range changed {
		if notes.Packages.mayIncludeUnseen(w.Tree(), name) { // Nothing tells its compiled form from the other entries.
			d.HomeStale = []string{cache}
			return d
		}
	}

	_, neverServed := fs.Stat(w.Home(), servesFile)
	sure := known && neverServed != nil && !slices.ContainsFunc(edited, isNotGoSource)
	if sure {
		d.HomeStale, sure = notes.sweep(w.Home(), cache)
	}
	if !sure {
		// As `go clean -testcache` writes it.
		d.HomeFiles[cache+"/testexpire.txt"] = fmt.Appendln(nil, time.Now().UnixNano())
	}
	d.HomeFiles[notesFile], _ = json.Marshal(notes) // Notes that cannot be read are made again.
	return d
}

// servesFile marks a home where a command ran something beside its tests, such
// as a server built from the tree. The next command may be another task's.
const servesFile = ".cache/ciresk-serves"

// startsBackgroundJob looks for a lone &. One in quotes costs only time.
func startsBackgroundJob(script string) bool {
	return strings.Contains(script, "&") && strings.Contains(strings.NewReplacer("&&", "", ">&", "", "<&", "", "&>", "", "|&", "").Replace(script), "&")
}

func goCacheInHome() string {
	switch runtime.GOOS {
	case "darwin":
		return "Library/Caches/go-build"
	case "windows":
		return "go-build"
	}
	return ".cache/go-build"
}

func isNotGoSource(name string) bool {
	return !strings.HasSuffix(name, ".go") || strings.Contains("/"+name, "/testdata/")
}

// sweep returns the entries to remove, and whether that leaves only results that still hold.
func (n *goNotes) sweep(home fs.FS, cache string) (stale []string, sure bool) {
	starters, others := n.Packages.starters()
	now, since := time.Now(), n.Swept
	// A package that starts programs again may have a pass from the last time that it did.
	if !slices.Equal(starters, n.Starters) || since.After(now) {
		since = time.Time{}
	}
	if len(starters) > 0 {
		err := eachGoResult(home, cache, since, func(entry, importPath string) {
			if n.Legible = true; !others[importPath] {
				stale = append(stale, entry)
			}
		})
		if err != nil || !n.Legible {
			return nil, false
		}
	}
	// Some file systems round times to 2 seconds.
	n.Swept, n.Starters = now.Add(-2*time.Second), starters
	return stale, true
}
