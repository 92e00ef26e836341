package plan

import (
	"context"

	"github.com/ciresk/ciresk/cas"
	"github.com/ciresk/ciresk/cas/merkle"
	"github.com/ciresk/ciresk/manifest"
)

// A filterKey names one directory as one matcher sees it. It has the
// organization since the filtered directory was stored only for that one.
type filterKey struct {
	org, matcher, path string
	dir                cas.Digest
}

type filter struct {
	*Plan
	editor     *merkle.Editor
	matcher    *manifest.Matcher
	key        string
	remembered bool
	made       map[filterKey]cas.Digest
}

// filter stores and returns the part of the tree that a matcher takes. It
// trusts what it remembers of unchanged folders, if remembered is set.
func (p *Plan) filter(ctx context.Context, matcher *manifest.Matcher, remembered bool) (cas.Digest, error) {
	if matcher == nil {
		return p.root, nil
	}
	f := filter{p, p.reader().Edit(), matcher, matcher.Key(), remembered, map[filterKey]cas.Digest{}}
	root, err := f.folder(ctx, "", p.root)
	if err == nil {
		err = p.storage.Blobs(p.org).Put(ctx, f.editor.Blobs()...)
	}
	if err != nil {
		return cas.Digest{}, err
	}
	// Only now that they are stored may another job rely on them.
	for key, d := range f.made {
		p.planner.filtered.Put(key, d, 1)
	}
	return root, nil
}

func (f *filter) folder(ctx context.Context, path string, d cas.Digest) (cas.Digest, error) {
	switch f.matcher.Folder(path) {
	case manifest.None:
		return cas.Empty, nil
	case manifest.All:
		return d, nil
	}
	key := filterKey{f.org, f.key, path, d}
	if known, ok := f.planner.filtered.Get(key); ok && f.remembered {
		return known, nil
	}
	entries, err := f.editor.Dir(ctx, d)
	if err != nil {
		return cas.Digest{}, err
	}
	if names, spelled := f.matcher.Names(path); spelled {
		all := entries
		entries = nil
		for _, name := range names {
			if e := merkle.Find(all, name); e.Kind != 0 {
				entries = append(entries, e)
			}
		}
	}
	var kept []merkle.Entry
	for _, e := range entries {
		below := merkle.Join(path, e.Name)
		if e.Kind == merkle.Dir {
			if e.Digest, err = f.folder(ctx, below, e.Digest); err != nil {
				return cas.Digest{}, err
			}
		}
		if e.Kind == merkle.Dir && e.Digest != cas.Empty || e.Kind != merkle.Dir && f.matcher.Match(below) {
			kept = append(kept, e)
		}
	}
	f.made[key] = f.editor.Add(kept)
	return f.made[key], nil
}
