package worktree

import (
	"bytes"
	"context"
	"io"
	"io/fs"
	"slices"
	"strings"
	"time"

	"github.com/ciresk/ciresk/cas"
	"github.com/ciresk/ciresk/cas/merkle"
)

// A Snapshot is a tree at one moment. It holds digests; content stays on disk,
// or in git, until it is asked for.
type Snapshot struct {
	root  *dir
	read  func(context.Context, []File, FileVisitor) error
	saved Saved
}

// Root returns the digest of the top directory.
func (s *Snapshot) Root() cas.Digest { return s.root.digest }

// Files counts files and symbolic links.
func (s *Snapshot) Files() int { return int(s.root.files) }

// Saved is zero unless the snapshot came from a scan, and the index could be written.
func (s *Snapshot) Saved() Saved { return s.saved }

// A File is a regular file of a snapshot.
type File struct {
	Path   string
	Digest cas.Digest

	folder *dir
	// In a commit's snapshot, these say where git has the content.
	object    stamp
	converted bool
	checkout  *checkout
}

// Folder returns the digest of a directory that holds the file.
func (f File) Folder() cas.Digest { return f.folder.digest }

// A FileVisitor gets a file's content, which is readable only during the call.
type FileVisitor func(File, io.Reader) error

// ReadFiles visits files one at a time, in any order. Content that no longer
// has its digest gives a [*ChangedError] before it can be read to the end.
func (s *Snapshot) ReadFiles(ctx context.Context, files []File, visit FileVisitor) error {
	return s.read(ctx, files, verified(visit))
}

// A Folder is a directory of a snapshot.
type Folder struct {
	Digest cas.Digest
	dir    *dir
}

// Blob encodes the directory.
func (f Folder) Blob() cas.Blob { return f.dir.directory() }

// A Moment orders the scans of one tree. The zero Moment is before all of them.
type Moment int64

// Moment returns the time of the latest change in the snapshot.
func (s *Snapshot) Moment() Moment {
	var latest int64
	for e := range s.root.all {
		latest = max(latest, e.changed)
	}
	return Moment(latest)
}

// Contents are distinct blobs of a snapshot. A folder comes after those that it holds.
type Contents struct {
	Files   []File
	Folders []Folder
}

// Since returns the blobs that scans after m found new at their path, and the
// root. It costs in proportion to their number.
func (s *Snapshot) Since(m Moment) (Contents, error) {
	var c Contents
	if m == 0 {
		c.Files = make([]File, 0, s.root.files)
	}
	// Apart, because a file may hold the very bytes of a directory.
	seenFiles, seenFolders := make(map[cas.Digest]bool, cap(c.Files)), map[cas.Digest]bool{}
	seenFiles[cas.Empty] = true
	var walk func(d *dir, path string, from *checkout) error
	walk = func(d *dir, path string, from *checkout) error {
		if !d.load() {
			return ErrDamaged
		}
		from = from.enter(d, path)
		for e := range d.all {
			switch {
			case !e.inTree() || Moment(e.changed) <= m:
			case e.kind == merkle.File && !seenFiles[e.digest]:
				seenFiles[e.digest] = true
				c.Files = append(c.Files, e.file(path, d, from))
			case e.kind == merkle.Dir && !seenFolders[e.digest]:
				if err := walk(e.dir, merkle.Join(path, e.name), from); err != nil {
					return err
				}
			}
		}
		seenFolders[d.digest] = true
		c.Folders = append(c.Folders, Folder{d.digest, d})
		return nil
	}
	err := walk(s.root, "", nil)
	return c, err
}

func (e *entry) file(path string, folder *dir, from *checkout) File {
	return File{Path: merkle.Join(path, e.name), Digest: e.digest, folder: folder, object: e.stamp, converted: e.is(converted), checkout: from}
}

// Lookup returns the regular file at path, or [fs.ErrNotExist].
func (s *Snapshot) Lookup(path string) (File, error) {
	var from *checkout
	d, at := s.root, ""
	for {
		if !d.load() {
			return File{}, ErrDamaged
		}
		from = from.enter(d, at)
		name, rest, deeper := strings.Cut(path, "/")
		var found entry
		for e := range d.all {
			if e.name == name && e.inTree() {
				found = *e
				break
			}
		}
		switch {
		case deeper && found.kind == merkle.Dir:
			d, at, path = found.dir, merkle.Join(at, name), rest
		case !deeper && found.kind == merkle.File:
			return found.file(at, d, from), nil
		default:
			return File{}, fs.ErrNotExist
		}
	}
}

// Pointers returns the first paths, up to limit, that are Git LFS pointers, and how many there are.
func (s *Snapshot) Pointers(limit int) (paths []string, total int) {
	var walk func(d *dir, path string)
	walk = func(d *dir, path string) {
		if !d.load() || d.pointers == 0 {
			return
		}
		for e := range d.all {
			if len(paths) < limit && e.is(pointer) {
				paths = append(paths, merkle.Join(path, e.name))
			} else if len(paths) < limit && e.dir != nil {
				walk(e.dir, merkle.Join(path, e.name))
			}
		}
	}
	walk(s.root, "")
	return paths, int(s.root.pointers)
}

// With returns the snapshot with a file at path, in place of whatever was there.
func (s *Snapshot) With(path string, content []byte) (*Snapshot, error) {
	now := time.Now().UnixNano()
	var put func(d *dir, path string) (*dir, error)
	put = func(d *dir, path string) (_ *dir, err error) {
		var h head
		if d.load() {
			h.stamp, h.flags = d.stamp, d.flags
		} else if d != nil {
			return nil, ErrDamaged
		}
		name, rest, deeper := strings.Cut(path, "/")
		entries := d.entries(nil)
		i, ok := findEntry(entries, name)
		if !ok {
			entries = slices.Insert(entries, i, entry{})
		}
		e := entry{name: name, kind: merkle.File, digest: cas.Sum(content), changed: now}
		if deeper {
			if e.dir, err = put(entries[i].dir, rest); err != nil {
				return nil, err
			}
			e.kind, e.digest = merkle.Dir, e.dir.digest
		}
		entries[i] = e
		return buildDir(h, entries)
	}
	root, err := put(s.root, path)
	if err != nil {
		return nil, err
	}
	return &Snapshot{root: root, read: func(ctx context.Context, files []File, visit FileVisitor) error {
		if i := slices.IndexFunc(files, func(f File) bool { return f.Path == path }); i >= 0 {
			if err := visit(files[i], bytes.NewReader(content)); err != nil {
				return err
			}
			files = slices.Concat(files[:i], files[i+1:])
		}
		return s.read(ctx, files, visit)
	}}, nil
}

// buildDir makes a folder of entries whose own folders may not be loaded yet.
func buildDir(h head, entries []entry) (*dir, error) {
	for i := range entries {
		if kid := entries[i].dir; kid != nil && !kid.load() {
			return nil, ErrDamaged
		}
	}
	h.count(entries)
	return newDir(h, entries), nil
}

// Changed returns the paths of the files and links that differ from those in base.
func (s *Snapshot) Changed(ctx context.Context, base *Snapshot) (paths []string, err error) {
	source := folders{s.Root(): s.root, base.Root(): base.root}
	err = merkle.NewReader(source, nil).DiffFiles(ctx, base.Root(), s.Root(), func(c merkle.Change) error {
		paths = append(paths, c.Path)
		return nil
	})
	slices.Sort(paths)
	return paths, err
}

// folders is a [merkle.Source] that learns of each directory by reading its parent.
type folders map[cas.Digest]*dir

func (f folders) Read(_ context.Context, digests []cas.Digest, visit func(cas.Blob) error) error {
	for _, digest := range digests {
		d := f[digest]
		if !d.load() {
			return ErrDamaged
		}
		for e := range d.all {
			if e.dir != nil {
				f[e.digest] = e.dir
			}
		}
		if err := visit(d.directory()); err != nil {
			return err
		}
	}
	return nil
}
