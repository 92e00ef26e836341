//go:build !unix

package worktree

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
)

// A folder is a directory's path. Nothing here has a ctime, so no stamp is
// trusted and every scan reads every file.
type folder string

const workingFolder = folder("")

func (f folder) join(name string) string { return filepath.Join(string(f), name) }

func (f folder) folder(name string) (folder, error) { return folder(f.join(name)), nil }

func (f folder) close() {}

func (f folder) status() (status, error) { return statPath(string(f)) }

func (f folder) lstat(name string) (status, error) { return statusOf(os.Lstat(f.join(name))) }

func statPath(path string) (status, error) { return statusOf(os.Stat(path)) }

func statusOf(info fs.FileInfo, err error) (status, error) {
	if err != nil {
		return status{}, err
	}
	return status{kind: kindOf(info.Mode()), size: info.Size(), mtime: info.ModTime().UnixNano()}, nil
}

func (f folder) list(path string) ([]fs.DirEntry, error) { return os.ReadDir(path) }

func (f folder) readlink(name string) (string, error) {
	target, err := os.Readlink(f.join(name))
	return filepath.ToSlash(target), err
}

func (f folder) file(name string) (io.ReadCloser, error) { return os.Open(f.join(name)) }

func vanished(err error) bool { return errors.Is(err, fs.ErrNotExist) }

// tryLock fails, so that the index is replaced and never appended to.
func tryLock(*os.File) bool { return false }
