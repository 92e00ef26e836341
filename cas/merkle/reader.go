package merkle

import (
	"context"
	"fmt"
	"io/fs"
	"strings"

	"github.com/ciresk/ciresk/cas"
	"github.com/ciresk/ciresk/cas/recent"
)

// A Source reads blobs, as [cas.Blobs] does.
type Source interface {
	Read(ctx context.Context, digests []cas.Digest, visit func(cas.Blob) error) error
}

// A Cache holds decoded directories. It knows no organization, so use it only
// for trees that the caller is known to hold.
type Cache = recent.Map[cas.Digest, []Entry]

// NewCache returns a cache of up to about 20 MB.
func NewCache() *Cache { return recent.New[cas.Digest, []Entry](200_000) }

// A Reader reads trees. It is safe for concurrent use.
type Reader struct {
	src   Source
	cache *Cache
}

// NewReader returns a Reader. The cache may be nil.
func NewReader(src Source, cache *Cache) *Reader { return &Reader{src: src, cache: cache} }

// Dir returns a directory's entries, which the caller must not change. The zero
// digest reads as an empty directory.
func (r *Reader) Dir(ctx context.Context, d cas.Digest) ([]Entry, error) {
	dirs, err := r.Dirs(ctx, []cas.Digest{d})
	return dirs[d], err
}

// Dirs is Dir for many directories, with one read of the source.
func (r *Reader) Dirs(ctx context.Context, digests []cas.Digest) (map[cas.Digest][]Entry, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	dirs := make(map[cas.Digest][]Entry, len(digests))
	var unread []cas.Digest
	for _, d := range digests {
		if _, seen := dirs[d]; seen || d.IsZero() || d == cas.Empty {
			continue
		}
		if d.Size > cas.MaxMessageBytes {
			return nil, fmt.Errorf("%w: directory %s is over the limit of %d bytes", cas.ErrInvalid, d, cas.MaxMessageBytes)
		}
		cached := false
		if dirs[d] = nil; r.cache != nil {
			dirs[d], cached = r.cache.Get(d)
		}
		if !cached {
			unread = append(unread, d)
		}
	}
	if len(unread) == 0 {
		return dirs, nil
	}
	err := r.src.Read(ctx, unread, func(b cas.Blob) error {
		entries, err := Decode(b.Data)
		if err != nil {
			return fmt.Errorf("directory %s: %w", b.Digest, err)
		}
		if dirs[b.Digest] = entries; r.cache != nil {
			r.cache.Put(b.Digest, entries, len(entries)+1)
		}
		return nil
	})
	return dirs, err
}

// Lookup returns the entry at a slash-separated path, following no link. The
// paths "" and "." give the root. An absent path gives [fs.ErrNotExist].
func (r *Reader) Lookup(ctx context.Context, root cas.Digest, path string) (Entry, error) {
	e := Entry{Name: ".", Kind: Dir, Digest: root}
	if path == "" || path == "." {
		return e, nil
	}
	for name := range strings.SplitSeq(path, "/") {
		if e.Kind != Dir {
			return Entry{}, fs.ErrNotExist
		}
		entries, err := r.Dir(ctx, e.Digest)
		if err != nil {
			return Entry{}, err
		}
		if e = Find(entries, name); e.Kind == 0 {
			return Entry{}, fs.ErrNotExist
		}
	}
	return e, nil
}

// Walk visits every entry below root, in the order of [Reader.Diff].
func (r *Reader) Walk(ctx context.Context, root cas.Digest, visit func(path string, e Entry) error) error {
	return r.Diff(ctx, cas.Empty, root, func(c Change) error { return visit(c.Path, c.New) })
}

// Join appends a name to a path, where "" is the root.
func Join(dir, name string) string {
	if dir == "" {
		return name
	}
	return dir + "/" + name
}
