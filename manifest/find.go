package manifest

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
)

// A NotFoundError reports that no folder at or above Dir has a manifest.
type NotFoundError struct {
	Dir string
	// Misnamed is a ci.yml that was found in its place.
	Misnamed string
}

func (e *NotFoundError) Error() string {
	if e.Misnamed != "" {
		return fmt.Sprintf("%s is not read; rename it to ci.yaml", e.Misnamed)
	}
	return fmt.Sprintf("no %s in %s or above it; write one with: ciresk ci init", Path, e.Dir)
}

// Is makes the error match [fs.ErrNotExist].
func (e *NotFoundError) Is(target error) bool { return target == fs.ErrNotExist }

// Find returns the nearest folder at or above dir that holds a manifest, as an absolute path.
func Find(dir string) (root string, err error) {
	dir, err = filepath.Abs(dir)
	if err != nil {
		return "", fmt.Errorf("find the manifest: %w", err)
	}
	for root = dir; ; root = filepath.Dir(root) {
		_, err := os.Lstat(filepath.Join(root, Path))
		if err == nil {
			return root, nil
		}
		if !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, syscall.ENOTDIR) {
			return "", fmt.Errorf("find the manifest: %w", err)
		}
		// Passing over it would run the tasks of another project.
		misnamed := filepath.Join(root, ".ciresk", "ci.yml")
		if _, err := os.Lstat(misnamed); err == nil {
			return "", &NotFoundError{Dir: dir, Misnamed: misnamed}
		}
		if root == filepath.Dir(root) {
			return "", &NotFoundError{Dir: dir}
		}
	}
}

// Load parses the manifest at name in fsys, reading no more than a manifest may hold.
func Load(fsys fs.FS, name string) (*Manifest, error) {
	info, err := fs.Stat(fsys, name)
	if err != nil {
		return nil, fmt.Errorf("read the manifest: %w", err)
	}
	if !info.Mode().IsRegular() {
		return nil, &Error{File: name, Line: 1, Column: 1, Message: "not a regular file; replace it with one"}
	}
	f, err := fsys.Open(name)
	if err != nil {
		return nil, fmt.Errorf("read the manifest: %w", err)
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(f, MaxBytes+1))
	if err != nil {
		return nil, fmt.Errorf("read the manifest: %w", err)
	}
	return Parse(name, data)
}
