package worktree

import (
	"path"
	"slices"
	"strings"

	"github.com/ciresk/ciresk/cas/merkle"
)

const (
	gitName    = ".git"
	ignoreName = ".gitignore"
	// A manifest is in the tree even if it is ignored.
	manifestDir, manifestName = ".ciresk", "ci.yaml"
)

// A scope is what decides which of a folder's names are in the tree.
type scope struct {
	judge *judge // nil where no rule can apply
	rules mark
	// tracked is the mark of the indexes of the enclosing repositories.
	tracked mark
	// ignored is set inside an ignored folder, where only tracked files count.
	ignored bool
	depth   int
}

func (sc scope) below(e *entry) scope {
	if e.is(ignored) && !sc.ignored {
		sc.ignored, sc.rules = true, sc.rules.with("ignored")
	}
	return sc
}

// vouchesFor reports whether d is still right, given that no file in it has changed.
func (sc scope) vouchesFor(d *dir) bool {
	return d.flags&volatile == 0 && d.inherited == sc.rules && (d.tracked == 0 || d.tracked == sc.tracked)
}

// list fills in v.entries with the folder's names, and marks those that are not in the tree.
func (v *visit) list(old *dir) (head, error) {
	st, err := v.folder.status()
	if err != nil {
		return head{}, err
	}
	h := head{stamp: v.horizon.stamp(&st), inherited: v.scope.rules}
	v.entries = old.entries(v.entries)
	var unjudged []int
	if old != nil && old.stamp.vouchesFor(h.stamp) {
		h.flags = old.flags & (hasGit | hasIgnore)
	} else if h.flags, unjudged, err = v.readNames(); err != nil {
		return head{}, err
	}
	if err := v.enterScope(&h); err != nil {
		return head{}, err
	}
	h.rules = v.scope.rules
	if old != nil && old.rules != h.rules {
		unjudged = unjudged[:0]
		for i := range v.entries {
			unjudged = append(unjudged, i)
		}
	}
	if err := v.judgeNames(unjudged); err != nil {
		return head{}, err
	}
	if len(unjudged) > 0 || old != nil && old.tracked != 0 && old.tracked != v.scope.tracked {
		err = v.choose()
	}
	return h, err
}

// readNames replaces v.entries by what the folder now holds, and returns the
// positions of the names that are new, or of another kind than before.
func (v *visit) readNames() (flags dirFlags, added []int, err error) {
	names, err := v.folder.list(v.abs(v.path))
	if err != nil {
		return 0, nil, err
	}
	known := v.entries
	entries := make([]entry, 0, len(names))
	for _, name := range names {
		switch name.Name() {
		case gitName:
			flags |= hasGit
			continue
		case ignoreName:
			flags |= hasIgnore
		}
		if kind := kindOf(name.Type()); kind != 0 {
			entries = append(entries, entry{name: name.Name(), kind: kind})
		}
	}
	sortEntries(entries)
	for i := range entries {
		if j, ok := findEntry(known, entries[i].name); ok && known[j].kind == entries[i].kind {
			entries[i] = known[j]
		} else {
			added = append(added, i)
		}
	}
	if len(added) > 0 || len(entries) != len(known) {
		v.altered.Store(true)
	}
	v.entries = entries
	return flags, added, nil
}

// enterScope applies the folder's own repository and rules. Each is marked
// before git reads it, so that a change in between shows next time.
func (v *visit) enterScope(h *head) error {
	sc := &v.scope
	if h.flags&hasGit != 0 {
		h.flags |= volatile
		if r, ok := findRepo(v.abs(v.path)); ok {
			config, err := v.facts.config(v.ctx, r, v.horizon)
			if err != nil {
				return err
			}
			sc.judge = v.appoint(&r, v.path, sc.judge)
			sc.rules, sc.ignored = config.rules(r, v.horizon), false
			sc.tracked = sc.tracked.withFiles(v.horizon, r.own("index"))
		}
	}
	if h.flags&hasIgnore != 0 && !sc.ignored {
		if sc.judge == nil {
			sc.judge = v.appoint(nil, v.path, nil)
		}
		st, _ := v.folder.lstat(ignoreName)
		sc.rules = sc.rules.withStamp(v.horizon.stamp(&st))
	}
	return nil
}

// judgeNames asks git whether a rule matches the entries at the given positions.
func (v *visit) judgeNames(positions []int) (err error) {
	if len(positions) == 0 {
		return nil
	}
	verdicts := slices.Repeat([]bool{v.scope.ignored}, len(positions))
	if v.scope.judge != nil && !v.scope.ignored {
		paths := make([]string, len(positions))
		for i, at := range positions {
			paths[i] = merkle.Join(v.path, v.entries[at].name)
		}
		if verdicts, err = v.scope.judge.ignores(paths); err != nil {
			return err
		}
	}
	for i, at := range positions {
		v.entries[at].set(ignored, verdicts[i])
	}
	v.stale.Store(true)
	return nil
}

// choose omits the ignored entries that are not tracked.
func (v *visit) choose() error {
	for i := range v.entries {
		e := &v.entries[i]
		omit := v.homeInTree != "" && strings.HasSuffix(v.homeInTree, e.name) && v.homeInTree == merkle.Join(v.path, e.name)
		if !omit && e.is(ignored) && !v.isManifest(e) {
			tracked, err := v.scope.judge.tracks(merkle.Join(v.path, e.name), e.kind)
			if err != nil {
				return err
			}
			omit = !tracked
		}
		if omit != e.is(omitted) {
			*e = entry{name: e.name, kind: e.kind, flags: e.flags & ignored}
			e.set(omitted, omit)
			v.altered.Store(true)
		}
	}
	return nil
}

func (v *visit) isManifest(e *entry) bool {
	return e.name == manifestDir && e.kind == merkle.Dir || e.name == manifestName && path.Base(v.path) == manifestDir
}
