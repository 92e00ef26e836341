package merkle

import (
	"bytes"
	"context"
	"io"
	"io/fs"
	"time"

	"github.com/ciresk/ciresk/cas"
)

// FS returns a tree as a file system that follows no link, and reads each file
// whole. Its [fs.FileInfo] and [fs.DirEntry] values have a method
// ContentID() string, which is equal only where the content is.
func (r *Reader) FS(ctx context.Context, root cas.Digest) fs.FS {
	return &treeFS{ctx: ctx, reader: r, root: root}
}

type treeFS struct {
	ctx    context.Context
	reader *Reader
	root   cas.Digest
}

func (t *treeFS) lookup(op, name string) (Entry, error) {
	if !fs.ValidPath(name) {
		return Entry{}, &fs.PathError{Op: op, Path: name, Err: fs.ErrInvalid}
	}
	e, err := t.reader.Lookup(t.ctx, t.root, name)
	if err != nil {
		return Entry{}, &fs.PathError{Op: op, Path: name, Err: err}
	}
	return e, nil
}

func (t *treeFS) Stat(name string) (fs.FileInfo, error) {
	e, err := t.lookup("stat", name)
	if err != nil {
		return nil, err
	}
	return info{e}, nil
}

func (t *treeFS) Lstat(name string) (fs.FileInfo, error) { return t.Stat(name) }

func (t *treeFS) ReadLink(name string) (string, error) {
	e, err := t.lookup("readlink", name)
	if err == nil && e.Kind != Symlink {
		err = &fs.PathError{Op: "readlink", Path: name, Err: fs.ErrInvalid}
	}
	return e.Target, err
}

func (t *treeFS) Open(name string) (fs.File, error) {
	e, err := t.lookup("open", name)
	if err != nil {
		return nil, err
	}
	f := &file{info: info{e}}
	switch {
	case e.Kind == Dir:
		f.unlisted, err = t.reader.Dir(t.ctx, e.Digest)
	case e.Kind == Symlink || e.Digest.Size > cas.MaxMessageBytes:
		err = fs.ErrInvalid
	case e.Digest != cas.Empty:
		err = t.reader.src.Read(t.ctx, []cas.Digest{e.Digest}, func(b cas.Blob) error {
			f.Reset(bytes.Clone(b.Data))
			return nil
		})
	}
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: name, Err: err}
	}
	return f, nil
}

type file struct {
	bytes.Reader
	info     info
	unlisted []Entry
}

func (f *file) Stat() (fs.FileInfo, error) { return f.info, nil }
func (f *file) Close() error               { return nil }

func (f *file) ReadDir(n int) ([]fs.DirEntry, error) {
	switch {
	case !f.info.IsDir():
		return nil, &fs.PathError{Op: "readdir", Path: f.info.Name(), Err: fs.ErrInvalid}
	case n > 0 && len(f.unlisted) == 0:
		return nil, io.EOF
	case n <= 0 || n > len(f.unlisted):
		n = len(f.unlisted)
	}
	list := make([]fs.DirEntry, n)
	for i := range list {
		list[i] = info{f.unlisted[i]}
	}
	f.unlisted = f.unlisted[n:]
	return list, nil
}

type info struct{ e Entry }

func (i info) Name() string               { return i.e.Name }
func (i info) Size() int64                { return i.e.Digest.Size }
func (i info) ModTime() time.Time         { return time.Time{} }
func (i info) IsDir() bool                { return i.e.Kind == Dir }
func (i info) Sys() any                   { return i.e }
func (i info) Type() fs.FileMode          { return i.Mode().Type() }
func (i info) Info() (fs.FileInfo, error) { return i, nil }
func (i info) ContentID() string          { return string(i.e.Digest.Hash[:]) + i.e.Target }

func (i info) Mode() fs.FileMode {
	switch {
	case i.e.Kind == Dir:
		return fs.ModeDir | 0o755
	case i.e.Kind == Symlink:
		return fs.ModeSymlink | 0o777
	case i.e.Executable:
		return 0o755
	}
	return 0o644
}
