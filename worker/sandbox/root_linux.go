package sandbox

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

const (
	writable = unix.MOUNT_ATTR_NOSUID | unix.MOUNT_ATTR_NODEV
	readOnly = writable | unix.MOUNT_ATTR_RDONLY
	device   = unix.MOUNT_ATTR_NOSUID | unix.MOUNT_ATTR_NOEXEC
	plainFS  = unix.MS_NOSUID | unix.MS_NODEV
)

var (
	systemFolders = []string{"/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/etc", "/opt", "/nix/store"}
	// ownFolders come from the sandbox itself, whatever an image holds.
	ownFolders = []string{"/proc", "/sys", "/dev", Tmp, Home}
	devices    = []string{"/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty"}
)

// A graft is something to place in the new root.
type graft struct {
	at    string
	link  string // a symbolic link, if set
	tree  int    // else a detached mount
	isDir bool
	hide  bool // else a cover for whatever is there
}

// A rootBuilder takes hold of every source first, and places them only once
// the host's files are out of reach, so that no link in an image or a home
// can send it there.
type rootBuilder struct {
	grafts []graft
	// scaffolds are the tmpfs mounts that hold mount points, read-only in the end.
	scaffolds []string
}

// buildRoot reports spent if a mount point lies in a folder that the worker
// empties between commands, since that would undo the mount.
func buildRoot(spec Spec) (spent bool, err error) {
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return false, fmt.Errorf("make mounts private: %w", err)
	}
	b := &rootBuilder{scaffolds: []string{"/"}}
	if err := b.gather(spec); err != nil {
		return false, err
	}
	if err := enterEmptyRoot(spec.Tmp); err != nil {
		return false, err
	}
	// Shallow before deep, so that a tool shows inside a hidden home and a data folder hides inside a mount.
	slices.SortStableFunc(b.grafts, func(x, y graft) int { return strings.Count(x.at, "/") - strings.Count(y.at, "/") })
	for _, g := range b.grafts {
		if err := b.place(g); err != nil {
			return false, fmt.Errorf("mount %s: %w", g.at, err)
		}
	}
	if err := errors.Join(b.writeIdentity(), finishDev()); err != nil {
		return false, err
	}
	for _, dir := range b.scaffolds {
		if err := unix.MountSetattr(unix.AT_FDCWD, dir, 0, &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY}); err != nil {
			return false, fmt.Errorf("make %s read-only: %w", dir, err)
		}
	}
	return slices.ContainsFunc(spec.Mounts, func(m string) bool { return within(m, Tmp, Home) }), nil
}

func (b *rootBuilder) gather(spec Spec) error {
	shown := slices.Clone(spec.Mounts)
	if spec.RootFS == "" {
		shown = append(shown, systemFolders...)
	} else if err := b.takeEntries(spec.RootFS, "/", append([]string{spec.Root}, ownFolders...)); err != nil {
		return err
	}
	slices.Sort(shown)
	shown = slices.Compact(shown)
	var errs []error
	for _, path := range shown {
		if within(path, spec.Root) {
			return fmt.Errorf("cannot show %s, since the task's tree is at %s; install those tools elsewhere", path, spec.Root)
		}
		source := path
		if !slices.Contains(systemFolders, path) {
			// A link's target may be out of sight, so a tool's folder is shown in its place.
			source, _ = filepath.EvalSymlinks(path)
		}
		if err := b.take(source, path, readOnly); !errors.Is(err, fs.ErrNotExist) {
			errs = append(errs, err)
		}
	}
	for _, path := range spec.Hide {
		if real, err := filepath.EvalSymlinks(path); err == nil && within(real, shown...) && !slices.Contains(systemFolders, real) {
			b.grafts = append(b.grafts, graft{at: real, hide: true})
		}
	}
	for _, path := range devices {
		if err := b.take(path, path, device); !errors.Is(err, fs.ErrNotExist) {
			errs = append(errs, err)
		}
	}
	return errors.Join(append(errs, b.take(spec.Tree, spec.Root, writable), b.take(spec.Home, Home, writable), b.take(spec.Tmp, Tmp, writable))...)
}

func (b *rootBuilder) take(source, at string, attributes uint64) error {
	info, err := os.Lstat(source)
	if err != nil {
		return err
	}
	g := graft{at: at, isDir: info.IsDir()}
	if info.Mode()&fs.ModeSymlink != 0 {
		g.link, err = os.Readlink(source)
	} else if g.tree, err = unix.OpenTree(unix.AT_FDCWD, source, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|unix.AT_RECURSIVE); err == nil {
		err = unix.MountSetattr(g.tree, "", unix.AT_EMPTY_PATH|unix.AT_RECURSIVE, &unix.MountAttr{Attr_set: attributes})
	}
	if err != nil {
		return fmt.Errorf("bind %s: %w", source, err)
	}
	b.grafts = append(b.grafts, g)
	return nil
}

// takeEntries takes each entry of source, but for those that would stand at or above a path in except.
func (b *rootBuilder) takeEntries(source, at string, except []string) error {
	entries, err := os.ReadDir(source)
	for _, e := range entries {
		target := filepath.Join(at, e.Name())
		if slices.Contains(except, target) || !e.IsDir() && slices.ContainsFunc(except, func(p string) bool { return within(p, target) }) {
			continue
		}
		err = errors.Join(err, b.take(filepath.Join(source, e.Name()), target, readOnly))
	}
	return err
}

// enterEmptyRoot builds on top of stage, which may be any folder. The kernel
// allows a new /proc or /sys only while the host's is in view.
func enterEmptyRoot(stage string) error {
	if err := mountAt(stage, "tmpfs", plainFS, "mode=755"); err != nil {
		return err
	}
	if err := mountAt(stage+"/proc", "proc", plainFS|unix.MS_NOEXEC, ""); err != nil {
		return err
	}
	// Containers cover parts of /sys and so forbid this; programs fall back on /proc.
	_ = mountAt(stage+"/sys", "sysfs", plainFS|unix.MS_NOEXEC|unix.MS_RDONLY, "")
	if err := unix.Chdir(stage); err != nil {
		return err
	}
	if err := unix.PivotRoot(".", "."); err != nil {
		return fmt.Errorf("change the root: %w", err)
	}
	if err := unix.Unmount(".", unix.MNT_DETACH); err != nil {
		return fmt.Errorf("leave the host's root: %w", err)
	}
	return unix.Chdir("/")
}

func mountAt(dir, kind string, flags uintptr, options string) error {
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	if err := unix.Mount(kind, dir, kind, flags, options); err != nil {
		return fmt.Errorf("mount a %s: %w", kind, err)
	}
	return nil
}

func (b *rootBuilder) place(g graft) error {
	info, err := os.Stat(g.at)
	switch {
	case g.hide && err != nil:
		return nil
	case g.hide && info.IsDir():
		return b.cover(g.at)
	case g.hide:
		// A mount over the file itself would fall off when the host replaced it.
		return b.unfold(filepath.Dir(g.at), g.at)
	case g.link != "":
		return b.create(g.at, func() error { return os.Symlink(g.link, g.at) })
	case err != nil && g.isDir:
		err = b.create(g.at, func() error { return os.Mkdir(g.at, 0o755) })
	case err != nil:
		err = b.create(g.at, func() error { return os.WriteFile(g.at, nil, 0o644) })
	}
	if err != nil {
		return err
	}
	defer unix.Close(g.tree)
	return unix.MoveMount(g.tree, "", unix.AT_FDCWD, g.at, unix.MOVE_MOUNT_F_EMPTY_PATH|unix.MOVE_MOUNT_T_SYMLINKS)
}

func (b *rootBuilder) cover(dir string) error {
	b.scaffolds = append(b.scaffolds, dir)
	return mountAt(dir, "tmpfs", plainFS, "mode=755")
}

// unfold replaces a read-only folder by a tmpfs that shows the same entries, but for some.
func (b *rootBuilder) unfold(dir string, except ...string) error {
	var entries rootBuilder
	if err := errors.Join(entries.takeEntries(dir, dir, except), b.cover(dir)); err != nil {
		return err
	}
	for _, g := range entries.grafts {
		if err := b.place(g); err != nil {
			return err
		}
	}
	return nil
}

// create makes path and its parents.
func (b *rootBuilder) create(path string, makeIt func() error) error {
	parent := filepath.Dir(path)
	if _, err := os.Stat(parent); err != nil {
		if err := b.create(parent, func() error { return os.Mkdir(parent, 0o755) }); err != nil {
			return err
		}
	}
	replace := func() error {
		if err := unix.Unlink(path); err != nil && !errors.Is(err, unix.ENOENT) { // a link to nothing
			return err
		}
		return makeIt()
	}
	if err := replace(); !errors.Is(err, unix.EROFS) {
		return err
	}
	if err := b.unfold(parent); err != nil {
		return err
	}
	return replace()
}

// writeIdentity gives the command's user and host a name, which git, ssh and
// many tests ask for. The host's own users and addresses stay out of sight.
func (b *rootBuilder) writeIdentity() error {
	for path, content := range map[string]string{
		"/etc/passwd": fmt.Sprintf("root:x:0:0:root:/root:/bin/sh\n%s:x:%d:%[2]d:%[1]s:%[3]s:/bin/sh\nnobody:x:65534:65534:nobody:/:/bin/false\n", User, ID, Home),
		"/etc/group":  fmt.Sprintf("root:x:0:\n%s:x:%d:\nnogroup:x:65534:\n", User, ID),
		"/etc/hosts":  "127.0.0.1 localhost\n::1 localhost\n",
	} {
		// It stays, since a nested sandbox could not mount over a file that has no name.
		draft := "/dev/." + filepath.Base(path)
		var file rootBuilder
		if err := errors.Join(os.WriteFile(draft, []byte(content), 0o644), file.take(draft, path, readOnly)); err != nil {
			return err
		}
		if err := b.place(file.grafts[0]); err != nil {
			return fmt.Errorf("mount %s: %w", path, err)
		}
	}
	return nil
}

const sharedMemory = "/dev/shm"

func finishDev() error {
	errs := []error{
		mountAt("/dev/pts", "devpts", unix.MS_NOSUID|unix.MS_NOEXEC, "newinstance,ptmxmode=666,mode=620,max=256"),
		mountSharedMemory(),
	}
	for link, target := range map[string]string{
		"ptmx": "pts/ptmx", "fd": "/proc/self/fd", "stdin": "fd/0", "stdout": "fd/1", "stderr": "fd/2",
	} {
		errs = append(errs, os.Symlink(target, "/dev/"+link))
	}
	return errors.Join(errs...)
}

var pristineSharedMemory unix.Stat_t

func mountSharedMemory() error {
	if err := mountAt(sharedMemory, "tmpfs", plainFS, "mode=1777"); err != nil {
		return err
	}
	return unix.Stat(sharedMemory, &pristineSharedMemory)
}

// resetSharedMemory goes by the size of a tmpfs folder, which counts its entries.
func resetSharedMemory() error {
	var now unix.Stat_t
	if err := unix.Stat(sharedMemory, &now); err != nil || now.Size == pristineSharedMemory.Size && now.Mode == pristineSharedMemory.Mode {
		return err
	}
	if err := unix.Unmount(sharedMemory, unix.MNT_DETACH); err != nil {
		return err
	}
	return mountSharedMemory()
}

// within reports whether path is one of dirs or below one.
func within(path string, dirs ...string) bool {
	return slices.ContainsFunc(dirs, func(dir string) bool { return path == dir || strings.HasPrefix(path, dir+"/") })
}
