package toolchain

import "io/fs"

// A Distrust keeps the tools in a warm workspace from relying on what may no longer hold.
type Distrust struct {
	// HomeFiles are to be written to the home, and HomeStale removed from it.
	HomeFiles map[string][]byte
	HomeStale []string
	// Path goes at the end of PATH, and Env beneath the command's own variables.
	Path string
	Env  []string
	// Stale are globs of the files in kept folders that must be removed.
	Stale []string
}

// A Workspace is a tree with warm state.
type Workspace interface {
	Home() fs.FS
	Tree() fs.FS
	Inputs(yield func(path string) bool)
	// Edited lists the inputs that changed since the last command, if that is known.
	Edited() (paths []string, known bool)
}

// DistrustOf takes a workspace, its kept folders, and an id of its input tree.
func DistrustOf(w Workspace, keep []string, tree string) Distrust {
	d := distrustGoTest(w, tree)
	for _, dir := range keep {
		d.Stale = append(d.Stale, staleForCargo(w, dir)...)
	}
	if len(keep) > 0 {
		// What a failed recipe left would otherwise be up to date, and the next run pass.
		d.Env = []string{"GNUMAKEFLAGS=--eval=.DELETE_ON_ERROR:"}
	}
	return d
}
