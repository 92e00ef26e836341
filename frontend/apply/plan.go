package apply

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"unicode"

	"github.com/ciresk/ciresk/cas"
	"github.com/ciresk/ciresk/frontend/api"
)

// A plan is changes whose paths are safe to write.
type plan struct {
	root    *os.Root
	changes []api.Change
	deleted map[string]bool
}

func newPlan(root *os.Root, changes []api.Change) (*plan, error) {
	p := &plan{root: root, changes: slices.Clone(changes), deleted: map[string]bool{}}
	slices.SortFunc(p.changes, func(a, b api.Change) int { return strings.Compare(a.Path, b.Path) })
	written := map[string]bool{}
	for _, c := range p.changes {
		// In this order, a file comes before any path that would lead through it.
		if !safe(c.Path) || written[c.Path] || p.deleted[c.Path] || c.After != nil && slices.ContainsFunc(parents(c.Path), func(dir string) bool { return written[dir] }) {
			return nil, api.Errorf(api.CodePolicy,
				"the job changed %.300q, which lies outside the tree, in .git or beyond a link; nothing was written; stop the task from writing there", c.Path)
		}
		written[c.Path], p.deleted[c.Path] = c.After != nil, c.After == nil
	}
	return p, nil
}

func safe(name string) bool {
	_, err := filepath.Localize(name)
	return err == nil && name != "." && !slices.ContainsFunc(strings.Split(name, "/"), isGit)
}

// isGit knows the spellings that macOS and Windows take for .git too.
func isGit(name string) bool {
	name, _, _ = strings.Cut(name, ":")
	name = strings.Map(func(r rune) rune {
		if unicode.Is(unicode.Cf, r) {
			return -1
		}
		return unicode.ToLower(r)
	}, strings.TrimRight(name, ". "))
	return name == ".git" || name == "git~1"
}

// parents lists the folders above name, outermost first.
func parents(name string) (dirs []string) {
	for i := range len(name) {
		if name[i] == '/' {
			dirs = append(dirs, name[:i])
		}
	}
	return dirs
}

// obstacle returns the link or file that stands where a folder above name should be, or "".
func (p *plan) obstacle(name string) string {
	for _, dir := range parents(name) {
		info, err := p.root.Lstat(dir)
		if err != nil {
			break
		}
		if !info.IsDir() {
			return dir
		}
	}
	return ""
}

// compare drops the changes that are made already, and fails if a file is neither before nor after its change.
func (p *plan) compare() (current int, err error) {
	var conflicts []string
	var pending []api.Change
	for _, c := range p.changes {
		local, err := p.local(c)
		switch {
		case errors.Is(err, errInTheWay):
			conflicts = append(conflicts, c.Path)
		case err != nil:
			return 0, fmt.Errorf("compare %q with the job's: %w", c.Path, err)
		case same(local, c.After):
			current++
		case same(local, c.Before):
			pending = append(pending, c)
		default:
			conflicts = append(conflicts, c.Path)
		}
	}
	if len(conflicts) > 0 {
		return 0, api.Errorf(api.CodeUsage,
			"%s changed here since the job's tree was synced; nothing was written; run the command again on the tree as it is now, and apply that job", listed(conflicts))
	}
	p.changes = pending
	return current, nil
}

func same(a, b *api.File) bool {
	if a == nil || b == nil {
		return a == b
	}
	return a.Target == b.Target && (a.Target != "" || a.Digest == b.Digest && (a.Executable == b.Executable || runtime.GOOS == "windows"))
}

var errInTheWay = errors.New("something else is in the way")

// local describes the file at c's path, or is nil if there is none.
func (p *plan) local(c api.Change) (*api.File, error) {
	if obstacle := p.obstacle(c.Path); obstacle != "" {
		if c.After != nil && !p.deleted[obstacle] {
			return nil, errInTheWay
		}
		return nil, nil
	}
	info, err := p.root.Lstat(c.Path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil, nil
	case err != nil:
		return nil, err
	case info.IsDir() && c.After == nil:
		return nil, nil
	case info.IsDir():
		return nil, p.emptied(c.Path)
	case info.Mode().Type() == fs.ModeSymlink:
		target, err := p.root.Readlink(c.Path)
		return &api.File{Target: filepath.ToSlash(target)}, err
	case !info.Mode().IsRegular():
		return nil, errInTheWay
	}
	d, err := p.digest(c.Path)
	return &api.File{Digest: d, Executable: info.Mode()&0o100 != 0}, err
}

// emptied fails unless the plan deletes every file in a folder.
func (p *plan) emptied(dir string) error {
	return fs.WalkDir(p.root.FS(), dir, func(name string, e fs.DirEntry, err error) error {
		if err == nil && (isGit(path.Base(name)) || !e.IsDir() && !p.deleted[name]) {
			return errInTheWay
		}
		return err
	})
}

func (p *plan) digest(name string) (d cas.Digest, err error) {
	f, err := p.root.Open(name)
	if err != nil {
		return d, err
	}
	defer f.Close()
	sum := sha256.New()
	d.Size, err = io.Copy(sum, f)
	sum.Sum(d.Hash[:0])
	return d, err
}
