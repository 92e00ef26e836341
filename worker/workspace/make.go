package workspace

import (
	"path"
	"slices"

	"github.com/ciresk/ciresk/cas/merkle"
)

// make rebuilds what is older than its prerequisites. It misses a source that
// has left a wildcard, and a changed rule or flag, and would pass on the kept
// result of an earlier tree. Giving files a new time makes it look again.

func isCompiled(name string) bool {
	return slices.Contains([]string{".c", ".cc", ".cpp", ".cxx", ".C", ".cu", ".m", ".mm", ".s", ".S", ".asm", ".f", ".f90"}, path.Ext(name))
}

func isMakefile(name string) bool {
	return slices.Contains([]string{"Makefile", "makefile", "GNUmakefile"}, name) || path.Ext(name) == ".mk"
}

// noteGone is called for entry i of a folder when the new tree has no such name.
func (u *update) noteGone(f *folder, i int) {
	if len(u.keep) == 0 {
		return
	}
	note := func(e merkle.Entry) {
		u.rulesChanged = u.rulesChanged || isMakefile(e.Name)
		if isCompiled(e.Name) && !slices.Contains(u.bereft, f) {
			u.bereft = append(u.bereft, f)
		}
	}
	if note(f.entries[i]); f.slots[i].sub != nil {
		f.slots[i].sub.each(func(below *folder) {
			for _, e := range below.entries {
				note(e)
			}
		})
	}
}

// renewForMake renews everything after a change to the rules, and otherwise
// the sources nearest to each that has gone.
func (u *update) renewForMake() error {
	if u.rulesChanged && len(u.keep) > 0 {
		return u.renewThrough("")
	}
	for _, f := range u.bereft {
		var sources []pending
		for ; f != nil && len(sources) == 0; f = f.parent {
			f.each(func(below *folder) {
				for i, e := range below.entries {
					if isCompiled(e.Name) {
						sources = append(sources, pending{below, i})
					}
				}
			})
		}
		for _, p := range sources {
			if err := u.renew(p.in, p.i); err != nil {
				return err
			}
		}
	}
	return nil
}
