package workspace

import (
	"crypto/sha256"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/bmatcuk/doublestar/v4"

	"github.com/ciresk/ciresk/cas/merkle"
)

// A Node is something in the tree as the command left it. It is valid only
// during the call that receives it.
type Node struct {
	Path string
	fs.FileInfo
	dir *os.Root
}

// IsLink reports whether the node is a symbolic link.
func (n Node) IsLink() bool { return n.Mode()&fs.ModeSymlink != 0 }

// Executable reports whether a file's owner may execute it.
func (n Node) Executable() bool { return n.Mode()&0o100 != 0 }

// Target returns a link's text.
func (n Node) Target() (string, error) { return n.dir.Readlink(n.Name()) }

// Open opens a regular file, whatever permissions the command left on it.
func (n Node) Open() (*os.File, error) {
	if n.Mode()&0o400 == 0 {
		if err := n.dir.Chmod(n.Name(), n.Mode()|0o400); err != nil {
			return nil, err
		}
	}
	return n.dir.OpenFile(n.Name(), os.O_RDONLY|nonblocking, 0)
}

// ErrTooDeep reports folders that a command nested beyond what a tree may hold.
var ErrTooDeep = errors.New("folders are nested more than " + strconv.Itoa(merkle.MaxDepth) + " deep")

// Children visits what a folder holds, in order of name.
func (n Node) Children(visit func(Node) error) error {
	if strings.Count(n.Path, "/") >= merkle.MaxDepth {
		return ErrTooDeep
	}
	dir, err := enter(n.dir, n.Name(), n)
	if err != nil {
		return err
	}
	defer dir.Close()
	names, err := list(dir)
	slices.Sort(names)
	for i := 0; i < len(names) && err == nil; i++ {
		var info fs.FileInfo
		if info, err = dir.Lstat(names[i]); err == nil {
			err = visit(Node{Path: merkle.Join(n.Path, names[i]), FileInfo: info, dir: dir})
		}
	}
	return err
}

// matches reports whether the node has the content of an input file or link.
func (n Node) matches(e merkle.Entry) bool {
	if e.Kind == merkle.Symlink {
		target, err := n.Target()
		return err == nil && target == e.Target
	}
	if !n.Mode().IsRegular() || n.Size() != e.Digest.Size || hasModes && n.Executable() != e.Executable {
		return false
	}
	f, err := n.Open()
	if err != nil {
		return false
	}
	defer f.Close()
	hash := sha256.New()
	_, err = io.Copy(hash, f)
	return err == nil && [sha256.Size]byte(hash.Sum(nil)) == e.Digest.Hash
}

// Visit calls visit with what is at p, unless nothing is. A link at p is not
// followed, and one on the way only within the tree.
func (w *Workspace) Visit(p string, visit func(Node) error) error {
	dir, name := w.tree, "."
	if p != "" {
		name = path.Base(p)
	}
	if parent := parentOf(p); parent != "" {
		var err error
		if dir, err = w.tree.OpenRoot(parent); err != nil {
			return unlessAbsent(err)
		}
		defer dir.Close()
	}
	info, err := dir.Lstat(name)
	if err != nil {
		return unlessAbsent(err)
	}
	return visit(Node{Path: p, FileInfo: info, dir: dir})
}

// unlessAbsent keeps a failure of the host, and drops one that means "no such
// path in this tree": os.Root has no exported error for a link that leaves it.
func unlessAbsent(err error) error {
	if errno, ok := errors.AsType[syscall.Errno](err); ok && !errors.Is(err, fs.ErrNotExist) && errno != syscall.ENOTDIR && errno != syscall.ELOOP {
		return err
	}
	return nil
}

// Written visits the regular files that match a glob, of those that the command wrote.
func (w *Workspace) Written(d *Damage, globs []string, visit func(Node) error) error {
	for _, p := range slices.Concat(d.Touched, d.Created) {
		if w.kept(p) && w.Input(p).Kind == 0 {
			continue
		}
		if err := w.Visit(p, func(n Node) error { return glob(n, globs, visit) }); err != nil {
			return err
		}
	}
	return w.globKept(globs, visit)
}

// RemoveStale removes what matches a glob and is no input. Only kept folders can hold any.
func (w *Workspace) RemoveStale(globs []string) error {
	return w.globKept(globs, func(n Node) error { return n.dir.Remove(n.Name()) })
}

// RemoveStaleFolders deletes folders within kept ones, unless they hold inputs.
func (w *Workspace) RemoveStaleFolders(paths []string) error {
	for _, p := range paths {
		if !w.kept(p) || w.Input(p).Kind != 0 {
			continue
		}
		if err := w.Visit(p, func(n Node) error { return removeAll(n.dir, n.Name()) }); err != nil {
			return err
		}
	}
	return nil
}

func (w *Workspace) globKept(globs []string, visit func(Node) error) error {
	for _, k := range w.keep {
		err := w.Visit(k, func(n Node) error {
			return glob(n, globs, func(n Node) error {
				if n.Path == k || w.Input(n.Path).Kind != 0 {
					return nil
				}
				return visit(n)
			})
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func glob(n Node, globs []string, visit func(Node) error) error {
	if n.Mode().IsRegular() && slices.ContainsFunc(globs, func(g string) bool { return doublestar.MatchUnvalidated(g, n.Path) }) {
		return visit(n)
	}
	if !n.IsDir() || !slices.ContainsFunc(globs, func(g string) bool { return mayMatchBelow(g, n.Path) }) {
		return nil
	}
	if err := n.Children(func(child Node) error { return glob(child, globs, visit) }); !errors.Is(err, ErrTooDeep) {
		return err
	}
	return nil
}

func mayMatchBelow(glob, dir string) bool {
	for name := range strings.SplitSeq(dir, "/") {
		part, rest, deeper := strings.Cut(glob, "/")
		if part == "**" || strings.ContainsAny(part, "{[") {
			return true
		}
		if !deeper || !doublestar.MatchUnvalidated(part, name) {
			return false
		}
		glob = rest
	}
	return true
}
