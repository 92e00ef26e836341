package worktree

import (
	"encoding/binary"
	"slices"
	"strings"
	"sync"
	"unsafe"

	"github.com/ciresk/ciresk/cas"
	"github.com/ciresk/ciresk/cas/merkle"
)

// A dir is one version of a folder. Its content never changes, so snapshots
// share the folders that they have in common. Entries stay encoded, and are
// the same bytes in memory as in the index.
type dir struct {
	head
	body []byte
	kids []*dir // of the entries that are folders and not omitted, in order

	in     *indexFile // where it is stored, if anywhere
	at     span
	once   sync.Once
	loaded bool
}

// A head is what a folder's parent needs to know, and when that stops being true.
type head struct {
	stamp stamp
	// inherited is the mark of the ignore rules above the folder, and rules adds its own.
	inherited, rules mark
	// tracked is the mark of git's index, or zero if nothing here or below depends on it.
	tracked  mark
	digest   cas.Digest
	files    int64
	pointers int64
	flags    dirFlags
}

type dirFlags uint8

const (
	hasGit    dirFlags = 1 << iota // it holds a .git
	hasIgnore                      // it holds a .gitignore
	volatile                       // something here or below can change with no file event in the tree
	isCommit                       // it is the top of a commit, whose id is its stamp
)

// An entry is a name in a folder. Omitted names are kept, so that git need not be asked about them again.
type entry struct {
	name   string
	target string
	dir    *dir
	stamp  stamp
	digest cas.Digest
	// changed is when the digest was first seen at this name, in Unix nanoseconds.
	changed int64
	kind    merkle.Kind
	flags   entryFlags
}

type entryFlags uint8

const (
	ignored entryFlags = 1 << iota // a rule matches it
	omitted                        // it is not in the tree
	executable
	pointer   // it is a Git LFS pointer
	linked    // it has several hard links
	converted // a checkout differs from the git blob
)

func (e *entry) is(f entryFlags) bool { return e.flags&f != 0 }

func (e *entry) set(f entryFlags, on bool) {
	e.flags &^= f
	if on {
		e.flags |= f
	}
}

// inTree is false for an empty folder too, since git has no such thing.
func (e *entry) inTree() bool {
	return !e.is(omitted) && (e.kind != merkle.Dir || e.digest.Size > 0)
}

func (e *entry) merkle() merkle.Entry {
	return merkle.Entry{Name: e.name, Kind: e.kind, Digest: e.digest, Executable: e.is(executable), Target: e.target}
}

func (e *entry) setDigest(d cas.Digest, now int64) {
	if e.digest != d {
		e.digest, e.changed = d, now
	}
}

func sortEntries(entries []entry) {
	slices.SortFunc(entries, func(a, b entry) int { return strings.Compare(a.name, b.name) })
}

func findEntry(entries []entry, name string) (int, bool) {
	return slices.BinarySearchFunc(entries, name, func(e entry, name string) int { return strings.Compare(e.name, name) })
}

// count fills in the part of h that sums up entries, but for the digest.
func (h *head) count(entries []entry) {
	for i := range entries {
		switch e := &entries[i]; {
		case e.is(omitted):
		case e.dir != nil:
			h.files += e.dir.files
			h.pointers += e.dir.pointers
			h.flags |= e.dir.flags & volatile
		default:
			h.files++
			if e.is(pointer) {
				h.pointers++
			}
			if e.is(linked) {
				h.flags |= volatile
			}
		}
	}
}

// A body is a count, and then each entry's kind, flags and name. Unless it is
// omitted, its stamp, digest and time follow, and then a link's target.
const payloadSize = len(stamp{}) + digestSize + 8

// newDir works out the digest, unless h has one.
func newDir(h head, entries []entry) *dir {
	size := 4
	for i := range entries {
		size += 6 + len(entries[i].name) + len(entries[i].target) + payloadSize
	}
	d := &dir{head: h, body: make([]byte, 0, size), loaded: true}
	d.once.Do(func() {})
	d.body = binary.LittleEndian.AppendUint32(d.body, uint32(len(entries)))
	for i := range entries {
		e := &entries[i]
		d.body = appendText(append(d.body, byte(e.kind), byte(e.flags)), e.name)
		if e.is(omitted) {
			continue
		}
		d.body = appendDigest(append(d.body, e.stamp[:]...), e.digest)
		d.body = binary.LittleEndian.AppendUint64(d.body, uint64(e.changed))
		switch e.kind {
		case merkle.Symlink:
			d.body = appendText(d.body, e.target)
		case merkle.Dir:
			d.kids = append(d.kids, e.dir)
		}
	}
	if d.digest.IsZero() {
		d.digest = d.directory().Digest
	}
	return d
}

// size is how many entries a loaded folder has.
func (d *dir) size() int { return int(binary.LittleEndian.Uint32(d.body)) }

// all yields the entries of a loaded folder. Each is valid until the next.
func (d *dir) all(yield func(*entry) bool) {
	var e entry
	kids := d.kids
	for r := cursor(d.body[4:]); len(r) > 0; {
		e = entry{kind: merkle.Kind(r[0]), flags: entryFlags(r[1])}
		r = r[2:]
		if e.name = r.text(); !e.is(omitted) {
			e.stamp, e.digest, e.changed = r.stamp(), r.digest(), int64(r.uint64())
			switch e.kind {
			case merkle.Symlink:
				e.target = r.text()
			case merkle.Dir:
				e.dir, kids = kids[0], kids[1:]
			}
		}
		if !yield(&e) {
			return
		}
	}
}

// entries appends the entries of a loaded folder to buf. A nil folder has none.
func (d *dir) entries(buf []entry) []entry {
	if d == nil {
		return buf
	}
	buf = slices.Grow(buf, d.size())
	for e := range d.all {
		buf = append(buf, *e)
	}
	return buf
}

// directory returns the REAPI form of a loaded folder.
func (d *dir) directory() cas.Blob {
	list := make([]merkle.Entry, 0, d.size())
	for e := range d.all {
		if e.inTree() {
			list = append(list, e.merkle())
		}
	}
	return merkle.Encode(list)
}

const digestSize = len(cas.Digest{}.Hash) + 8

func appendDigest(b []byte, d cas.Digest) []byte {
	return binary.LittleEndian.AppendUint64(append(b, d.Hash[:]...), uint64(d.Size))
}

func appendText(b []byte, s string) []byte {
	return append(binary.LittleEndian.AppendUint16(b, uint16(len(s))), s...)
}

// A cursor reads fields from bytes that have passed their checksum.
type cursor []byte

func (c *cursor) take(n int) []byte {
	field := (*c)[:n]
	*c = (*c)[n:]
	return field
}

func (c *cursor) uint32() uint32 { return binary.LittleEndian.Uint32(c.take(4)) }
func (c *cursor) uint64() uint64 { return binary.LittleEndian.Uint64(c.take(8)) }
func (c *cursor) stamp() stamp   { return stamp(c.take(len(stamp{}))) }

func (c *cursor) digest() cas.Digest {
	return cas.Digest{Hash: [32]byte(c.take(32)), Size: int64(c.uint64())}
}

// text does not copy, which is safe because a body is never written again.
func (c *cursor) text() string {
	b := c.take(int(binary.LittleEndian.Uint16(c.take(2))))
	return unsafe.String(unsafe.SliceData(b), len(b))
}
