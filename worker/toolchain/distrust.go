package toolchain

import (
	"errors"
	"io"
	"io/fs"
)

// A Distrust keeps the tools in a warm workspace from relying on what may no longer hold.
type Distrust struct {
	// HomeFiles are to be written to the home, and HomeStale removed from it.
	HomeFiles map[string][]byte
	HomeStale []string
	// Path goes at the end of PATH, and Env beneath the command's own variables.
	Path string
	Env  []string
	// Stale are globs of the files in kept folders that must be removed. StaleFolders go whole.
	Stale, StaleFolders []string
}

// A Workspace is a tree with warm state.
type Workspace interface {
	Home() fs.FS
	Tree() fs.FS
	Inputs(yield func(path string) bool)
	// Edited lists the inputs that changed since the last command, if that is known.
	Edited() (paths []string, known bool)
}

// DistrustOf takes a workspace, its kept folders, an id of its input tree, and the command that will run.
func DistrustOf(w Workspace, keep []string, tree string, command []string) Distrust {
	d := distrustGoTest(w, tree, command)
	for _, dir := range keep {
		d.addCargo(w, dir)
	}
	if len(keep) > 0 {
		// What a failed recipe left would otherwise be up to date, and the next run pass.
		d.Env = []string{"GNUMAKEFLAGS=--eval=.DELETE_ON_ERROR:"}
	}
	return d
}

// maxSourceBytes bounds what is read of one file of a workspace.
const maxSourceBytes = 64 << 20

var errNotRegular = errors.New("not a regular file")

// readEnd reads the last bytes of a file that a command may have made huge, or a pipe.
func readEnd(fsys fs.FS, name string, limit int64) ([]byte, error) {
	info, err := fs.Stat(fsys, name)
	if err != nil {
		return nil, err
	} else if !info.Mode().IsRegular() {
		return nil, errNotRegular
	}
	f, err := fsys.Open(name)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	at, ok := f.(io.ReaderAt)
	if !ok {
		return nil, errors.ErrUnsupported
	}
	end := make([]byte, min(limit, info.Size()))
	_, err = io.ReadFull(io.NewSectionReader(at, info.Size()-int64(len(end)), limit), end)
	return end, err
}
