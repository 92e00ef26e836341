package localcell

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/windows"
)

// hold keeps the file open for writing, which holder detects by refusing to share it with a writer.
func hold(path string) (*os.File, error) { return os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600) }

func holder(path string) (pid int, held bool, err error) {
	name, err := windows.UTF16PtrFromString(path)
	if err != nil {
		return 0, false, err
	}
	h, err := windows.CreateFile(name, windows.GENERIC_READ, windows.FILE_SHARE_READ, nil, windows.OPEN_EXISTING, 0, 0)
	switch {
	case err == nil:
		return 0, false, windows.CloseHandle(h)
	case errors.Is(err, fs.ErrNotExist):
		return 0, false, nil
	case !errors.Is(err, windows.ERROR_SHARING_VIOLATION):
		return 0, false, err
	}
	var s State
	err = readJSON(filepath.Join(filepath.Dir(path), stateFile), &s, &s.Version)
	return s.PID, true, err
}

// terminate kills, as Windows has no gentler signal for a process without a console.
func terminate(p *os.Process) error { return p.Kill() }
