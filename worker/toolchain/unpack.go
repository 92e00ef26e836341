package toolchain

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"

	securejoin "github.com/cyphar/filepath-securejoin"
	v1 "github.com/google/go-containerregistry/pkg/v1"
)

const (
	maxImageBytes   = 32 << 30
	maxImageEntries = 2_000_000

	whiteoutPrefix = ".wh."
	opaqueWhiteout = ".wh..wh..opq"
)

// An unpacker applies layers to a folder. Links resolve as if that folder were
// the root, so no entry reaches outside it. Owners, set-id bits and devices are
// dropped, and everything is readable, since tasks are not root.
type unpacker struct {
	root    string
	bytes   int64
	entries int
	// fresh holds what the current layer wrote, which its own whiteouts spare.
	fresh map[string]bool
}

func unpack(layers []v1.Layer, root string) error {
	u := &unpacker{root: root}
	if err := u.makeDirs(root); err != nil {
		return err
	}
	for n, layer := range layers {
		if err := u.apply(layer); err != nil {
			return fmt.Errorf("layer %d: %w", n+1, err)
		}
	}
	return nil
}

func (u *unpacker) apply(layer v1.Layer) error {
	stream, err := layer.Uncompressed()
	if err != nil {
		return err
	}
	defer stream.Close()
	u.fresh = map[string]bool{}
	archive := tar.NewReader(stream)
	for {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			// The digest is checked at the end of the stream, past the archive's padding.
			_, err = io.Copy(io.Discard, stream)
			return err
		}
		if err != nil {
			return err
		}
		u.entries++
		if header.Size > maxImageBytes-u.bytes || u.entries > maxImageEntries {
			return unusable("it unpacks to more than %d GiB or %d files; use a smaller image", maxImageBytes>>30, maxImageEntries)
		}
		u.bytes += header.Size
		if err := u.extract(header, archive); err != nil {
			return fmt.Errorf("unpack %q: %w", header.Name, err)
		}
	}
}

// locate follows links on the way to name, but not name itself.
func (u *unpacker) locate(name string) (string, error) {
	dir, base := path.Split(path.Clean("/" + name))
	parent, err := securejoin.SecureJoin(u.root, dir)
	return filepath.Join(parent, base), err
}

func (u *unpacker) extract(header *tar.Header, content io.Reader) error {
	target, err := u.locate(header.Name)
	if err != nil || target == u.root {
		return err
	}
	parent, base := filepath.Dir(target), filepath.Base(target)
	if err := u.makeDirs(parent); err != nil {
		return err
	}
	if base == opaqueWhiteout {
		return u.clearLower(parent)
	}
	if hidden, ok := strings.CutPrefix(base, whiteoutPrefix); ok {
		if hidden == "" || hidden == "." || hidden == ".." {
			return unusable("the whiteout names no file")
		}
		if u.fresh[filepath.Join(parent, hidden)] {
			return nil
		}
		return os.RemoveAll(filepath.Join(parent, hidden))
	}
	for p := target; p != u.root && !u.fresh[p]; p = filepath.Dir(p) {
		u.fresh[p] = true
	}
	if info, err := os.Lstat(target); err == nil && (!info.IsDir() || header.Typeflag != tar.TypeDir) {
		if err := os.RemoveAll(target); err != nil {
			return err
		}
	}
	switch header.Typeflag {
	case tar.TypeDir:
		return u.makeDirs(target)
	case tar.TypeReg:
		return writeEntry(target, header, content)
	case tar.TypeSymlink:
		return os.Symlink(header.Linkname, target)
	case tar.TypeLink:
		return u.link(header.Linkname, target)
	}
	return nil
}

func (u *unpacker) link(name, target string) error {
	source, err := u.locate(name)
	if err != nil {
		return err
	}
	// Some systems would follow a symbolic link here, out of the root.
	if text, err := os.Readlink(source); err == nil {
		return os.Symlink(text, target)
	}
	return os.Link(source, target)
}

// makeDirs is os.MkdirAll without the umask.
func (u *unpacker) makeDirs(dir string) error {
	err := os.Mkdir(dir, 0o755)
	if errors.Is(err, fs.ErrNotExist) && dir != u.root {
		if err = u.makeDirs(filepath.Dir(dir)); err == nil {
			err = os.Mkdir(dir, 0o755)
		}
	}
	if errors.Is(err, fs.ErrExist) {
		return nil
	}
	if err != nil {
		return err
	}
	return os.Chmod(dir, 0o755)
}

// clearLower removes what earlier layers put in dir.
func (u *unpacker) clearLower(dir string) error {
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		child := filepath.Join(dir, entry.Name())
		if !u.fresh[child] {
			err = errors.Join(err, os.RemoveAll(child))
		} else if entry.IsDir() {
			err = errors.Join(err, u.clearLower(child))
		}
	}
	return err
}

func writeEntry(target string, header *tar.Header, content io.Reader) error {
	mode := fs.FileMode(0o644)
	if header.Mode&0o111 != 0 {
		mode = 0o755
	}
	f, err := os.OpenFile(target, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return err
	}
	_, err = io.Copy(f, content)
	// Times are kept because Python checks its compiled files against them.
	return errors.Join(err, f.Chmod(mode), f.Close(), os.Chtimes(target, header.ModTime, header.ModTime))
}
