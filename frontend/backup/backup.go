// Package backup is the archive of a cell's data directory: a tar file in one
// zstd frame, whose first entry gives its format.
//
// Invariant: a restore makes a whole data directory or nothing, and never
// replaces one that is there.
package backup

import (
	"archive/tar"
	"bufio"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/ciresk/ciresk/frontend/api"
	"github.com/ciresk/ciresk/frontend/route"
)

// formatEntry is the empty first entry of an archive. Its number is the format.
const (
	formatPrefix = "ciresk-backup-"
	formatEntry  = formatPrefix + "1"
)

// An Archive is a backup that is being written.
type Archive struct{ files *tar.Writer }

// Write writes the archive that fill makes.
func Write(w io.Writer, fill func(*Archive) error) error {
	compressed, err := route.Compress(w)
	if err != nil {
		return err
	}
	a := &Archive{tar.NewWriter(compressed)}
	if err := a.Add(formatEntry, 0, strings.NewReader("")); err != nil {
		return err
	}
	if err := fill(a); err != nil {
		return err
	}
	return errors.Join(a.files.Close(), compressed.Close())
}

// Add adds a file by its slash-separated path in the data directory.
func (a *Archive) Add(name string, size int64, content io.Reader) error {
	return a.AddFrom(name, size, bufio.NewReader(content))
}

// AddFrom is Add for content that writes itself.
func (a *Archive) AddFrom(name string, size int64, content io.WriterTo) error {
	err := a.files.WriteHeader(&tar.Header{Name: name, Size: size, Mode: 0o600, ModTime: time.Now()})
	if err == nil {
		_, err = content.WriteTo(a.files)
	}
	if err != nil {
		return fmt.Errorf("back up %s: %w", name, err)
	}
	return nil
}

// Restore unpacks an archive as dir, which must be absent or empty, and returns the count of files.
func Restore(archive io.Reader, dir string) (files int, err error) {
	if entries, err := os.ReadDir(dir); len(entries) > 0 || err != nil && !errors.Is(err, fs.ErrNotExist) {
		return 0, api.Errorf(api.CodeUsage, "%s is not an empty folder; restore into a new one, or move what is there away", dir)
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return 0, err
	}
	// The folder may be a mount point, so the files are staged inside it.
	staging, err := os.MkdirTemp(dir, "restoring-")
	if err != nil {
		return 0, err
	}
	defer os.RemoveAll(staging)
	if files, err = unpack(archive, staging); err != nil {
		return 0, err
	}
	entries, err := os.ReadDir(staging)
	for _, e := range entries {
		err = errors.Join(err, os.Rename(filepath.Join(staging, e.Name()), filepath.Join(dir, e.Name())))
	}
	return files, err
}

func damaged(err error) error {
	return api.Errorf(api.CodeUsage, "the backup is cut short, damaged, or not one that `ciresk cell backup` wrote (%v); nothing was restored", err)
}

func unpack(archive io.Reader, dir string) (files int, err error) {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return 0, err
	}
	defer root.Close()
	plain, err := route.Decompress(archive)
	if err != nil {
		return 0, err
	}
	defer plain.Close()
	entries := tar.NewReader(plain)
	first, err := entries.Next()
	switch {
	case err != nil:
		return 0, damaged(err)
	case !strings.HasPrefix(first.Name, formatPrefix):
		return 0, damaged(errors.New("it does not start with its format"))
	case first.Name != formatEntry:
		return 0, api.Errorf(api.CodeUsage, "the backup has the format %.40q, which a newer ciresk wrote; upgrade ciresk", first.Name)
	}
	for ; ; files++ {
		header, err := entries.Next()
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			return 0, damaged(err)
		}
		if err := extract(root, filepath.FromSlash(header.Name), entries); err != nil {
			return 0, err
		}
	}
	// The checksum of the whole comes last.
	if _, err := io.Copy(io.Discard, plain); err != nil {
		return 0, damaged(err)
	}
	return files, nil
}

func extract(root *os.Root, name string, content io.Reader) error {
	if err := root.MkdirAll(filepath.Dir(name), 0o700); err != nil {
		return err
	}
	f, err := root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	defer f.Close()
	if _, err := io.Copy(f, content); err != nil {
		if _, disk := errors.AsType[*fs.PathError](err); !disk {
			return damaged(err)
		}
		return err
	}
	return f.Sync()
}
