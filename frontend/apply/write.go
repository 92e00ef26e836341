package apply

import (
	"crypto/rand"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"

	"github.com/ciresk/ciresk/frontend/api"
)

// write deletes first, since a file may take the place of a folder, or a folder that of a file.
func (p *plan) write(content *staging) error {
	for _, deleting := range []bool{true, false} {
		for _, c := range p.changes {
			var err error
			switch {
			case deleting != (c.After == nil):
			// Where case is folded, a link that was just made may stand for a folder of another spelling.
			case p.obstacle(c.Path) != "":
				err = errInTheWay
			case deleting:
				err = p.delete(c.Path)
			default:
				err = p.put(c.Path, c.After, content)
			}
			if err != nil {
				return api.Errorf(api.CodeUnavailable, "write %q: %v; earlier files were written; mend that, and apply the job again", c.Path, err)
			}
		}
	}
	return nil
}

// delete takes away the folders that it empties, as git does.
func (p *plan) delete(name string) error {
	if err := p.root.Remove(name); err != nil {
		return err
	}
	for _, dir := range slices.Backward(parents(name)) {
		if p.root.Remove(dir) != nil {
			break
		}
	}
	return nil
}

func (p *plan) put(name string, after *api.File, content *staging) error {
	if err := p.root.MkdirAll(path.Dir(name), 0o777); err != nil {
		return err
	}
	old, err := p.root.Lstat(name)
	if err == nil && old.IsDir() {
		if err := p.emptied(name); err != nil {
			return err
		}
		if err := p.root.RemoveAll(name); err != nil {
			return err
		}
	}
	temporary := path.Join(path.Dir(name), ".ciresk-"+rand.Text())
	if after.Target != "" {
		err = p.root.Symlink(after.Target, temporary)
	} else {
		err = p.copy(temporary, content.open(after.Digest), after.Executable, old)
	}
	if err == nil {
		err = p.root.Rename(temporary, name)
	}
	if err != nil {
		_ = p.root.Remove(temporary)
	}
	return err
}

// copy keeps the permissions of the file that it replaces, if any, but for the right to execute.
func (p *plan) copy(name string, in io.Reader, executable bool, old fs.FileInfo) error {
	mode, inherited := fs.FileMode(0o666), old != nil && old.Mode().IsRegular()
	if inherited {
		mode = old.Mode().Perm()
	}
	if !executable {
		mode &^= 0o111
	} else if mode&0o100 == 0 {
		mode |= 0o100 | mode&0o044>>2
	}
	out, err := p.root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return err
	}
	if _, err = io.Copy(out, in); err == nil && inherited {
		err = out.Chmod(mode)
	}
	return errors.Join(err, out.Close())
}
