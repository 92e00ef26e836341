package workspace

import (
	"path"
	"strings"

	"github.com/ciresk/ciresk/cas/merkle"
)

// maxHops is how many links the kernel follows in one path.
const maxHops = 40

// noteLink is called for an entry that comes or goes. Build tools look through
// a link: make judges by the time of its new target, and cargo by that of its
// old one. Unless both are renewed, they conclude that nothing has changed.
func (u *update) noteLink(f *folder, e merkle.Entry) {
	if e.Kind == merkle.Symlink && !path.IsAbs(e.Target) {
		// Only the shortened path resolves if the link's folder has gone too.
		u.linked = append(u.linked, f.path+"/"+e.Target, path.Join(f.path, e.Target))
	}
}

// renewThrough gives a new time to every file at or below p, through links too.
func (u *update) renewThrough(p string) error {
	f, i, ok := u.resolve(p)
	if !ok {
		return nil
	}
	if i >= 0 {
		return u.renew(f, i)
	}
	for i := range f.entries {
		if err := u.renew(f, i); err != nil {
			return err
		}
	}
	return nil
}

func (u *update) renew(f *folder, i int) error {
	if u.renewed[pending{f, i}] {
		return nil
	}
	u.renewed[pending{f, i}] = true
	p := merkle.Join(f.path, f.entries[i].Name)
	if f.entries[i].Kind != merkle.File {
		return u.renewThrough(p)
	}
	if f.slots[i].stamp == 0 {
		return nil
	}
	// Writing it again is simpler than touching it, and as rare.
	f.slots[i].stamp = 0
	u.files = append(u.files, pending{f, i})
	for above := f; above != nil && !above.incomplete; above = above.parent {
		above.incomplete = true
		u.visited = append(u.visited, above)
	}
	return u.tree.Remove(p)
}

// resolve follows links among the inputs, to file i of a folder, or to the folder itself if i is -1.
func (w *Workspace) resolve(p string) (f *folder, i int, ok bool) {
	f = w.root
	for hops := 0; p != ""; {
		var name string
		switch name, p, _ = strings.Cut(p, "/"); name {
		case "", ".":
			continue
		case "..":
			if f = f.parent; f == nil {
				return nil, 0, false
			}
			continue
		}
		if i, ok = f.find(name); !ok {
			return nil, 0, false
		}
		switch e := f.entries[i]; e.Kind {
		case merkle.File:
			return f, i, p == ""
		case merkle.Dir:
			f = f.slots[i].sub
		default:
			if hops++; hops > maxHops || path.IsAbs(e.Target) {
				return nil, 0, false
			}
			p = strings.TrimSuffix(e.Target+"/"+p, "/")
		}
	}
	return f, -1, true
}
