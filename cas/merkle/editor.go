package merkle

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/ciresk/ciresk/cas"
)

// An Editor makes new trees out of stored ones, and reads both. The new
// directories stay in memory until the caller stores [Editor.Blobs]. It is not
// safe for concurrent use.
type Editor struct {
	*Reader
	fresh map[cas.Digest]cas.Blob
}

// Edit returns an Editor over r's trees.
func (r *Reader) Edit() *Editor {
	fresh := map[cas.Digest]cas.Blob{}
	return &Editor{Reader: NewReader(layered{fresh, r.src}, r.cache), fresh: fresh}
}

type layered struct {
	fresh map[cas.Digest]cas.Blob
	below Source
}

func (l layered) Read(ctx context.Context, digests []cas.Digest, visit func(cas.Blob) error) error {
	var rest []cas.Digest
	for _, d := range digests {
		b, ok := l.fresh[d]
		if !ok {
			rest = append(rest, d)
		} else if err := visit(b); err != nil {
			return err
		}
	}
	if len(rest) == 0 {
		return nil
	}
	return l.below.Read(ctx, rest, visit)
}

// Add makes a directory of entries, which must be in order of name.
func (e *Editor) Add(entries []Entry) cas.Digest {
	b := Encode(entries)
	e.Adopt(b)
	return b.Digest
}

// Adopt makes an encoded directory readable, as those of an output Tree must be.
func (e *Editor) Adopt(b cas.Blob) {
	if b.Digest != cas.Empty {
		e.fresh[b.Digest] = b
	}
}

// Blobs returns the directories made so far.
func (e *Editor) Blobs() []cas.Blob { return slices.Collect(maps.Values(e.fresh)) }

// Graft returns root with each entry placed at its path, in place of whatever
// was there. Missing parents are made, and an Entry's own Name is ignored.
func (e *Editor) Graft(ctx context.Context, root cas.Digest, at map[string]Entry) (cas.Digest, error) {
	if len(at) == 0 {
		return root, nil
	}
	entries, err := e.Dir(ctx, root)
	if err != nil {
		return cas.Digest{}, err
	}
	named := make(map[string]Entry, len(entries)+1)
	for _, entry := range entries {
		named[entry.Name] = entry
	}
	below := map[string]map[string]Entry{}
	for path, entry := range at {
		name, rest, nested := strings.Cut(path, "/")
		if err := CheckName(name); err != nil {
			return cas.Digest{}, fmt.Errorf("path %q: %w", path, err)
		}
		switch {
		case !nested:
			entry.Name = name
			named[name] = entry
		case below[name] == nil:
			below[name] = map[string]Entry{rest: entry}
		default:
			below[name][rest] = entry
		}
	}
	for name, paths := range below {
		d, err := e.Graft(ctx, contents(named[name]), paths)
		if err != nil {
			return cas.Digest{}, err
		}
		named[name] = Entry{Name: name, Kind: Dir, Digest: d}
	}
	return e.Add(slices.SortedFunc(maps.Values(named), byName)), nil
}
