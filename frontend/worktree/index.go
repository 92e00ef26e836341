package worktree

import (
	"bufio"
	"cmp"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
)

// An index file is a header and then one record for each version of a folder.
// A record refers to those of its subfolders by position, so an edit appends
// only the folders on its path, and then points the header at the new root.
// Records are never overwritten: when too many are dead, the file is replaced.
//
//	header: magic, id, first size, maxRoots × span, checksum
//	record: head, body length, body, a span for each subfolder, checksum
//
// The version is in the name too, so that releases can share a home.
const (
	treeIndexName   = "index.v1"
	commitIndexName = "commits.v1"
	magic           = "ciresk tree v1\n"

	maxRoots   = 8
	spanSize   = 8 + 4
	sumSize    = 4
	headerSize = len(magic) + 2*8 + maxRoots*spanSize + sumSize
	headSize   = len(stamp{}) + 3*8 + digestSize + 2*8 + 1

	// A file may grow by a quarter, and by slackBytes, before it is replaced.
	slackBytes = 256 << 10
)

// ErrDamaged reports an index that failed its checksum while a snapshot was in
// use. The index is gone by then, so the next snapshot is sound.
var ErrDamaged = errors.New("the index of the tree is damaged; run the command again")

type span struct {
	offset int64
	length uint32
}

func (s span) append(b []byte) []byte {
	return binary.LittleEndian.AppendUint32(binary.LittleEndian.AppendUint64(b, uint64(s.offset)), s.length)
}

func (c *cursor) span() span { return span{int64(c.uint64()), c.uint32()} }

// The table of the IEEE polynomial is the quickest to set up, and CPUs compute it as fast as any.
func seal(b []byte) []byte { return binary.LittleEndian.AppendUint32(b, crc32.ChecksumIEEE(b)) }

func unseal(b []byte) (cursor, bool) {
	n := len(b) - sumSize
	if n <= 0 || crc32.ChecksumIEEE(b[:n]) != binary.LittleEndian.Uint32(b[n:]) {
		return nil, false
	}
	return b[:n], true
}

// An indexFile is one file that has stood, or stands, at an index's path.
type indexFile struct {
	path string
	id   uint64
	// firstSize is its size before anything was appended.
	firstSize int64
	whole     []byte
	lazy      *os.File // closed by the collector, once no folder refers to it
}

func (file *indexFile) read(s span) []byte {
	end := s.offset + int64(s.length)
	if file.lazy == nil {
		if end > int64(len(file.whole)) {
			return nil
		}
		return file.whole[s.offset:end]
	}
	b := make([]byte, s.length)
	n, _ := file.lazy.ReadAt(b, s.offset)
	return b[:n]
}

// load reports whether d can be used. It is false for a nil or damaged folder.
func (d *dir) load() bool {
	if d == nil {
		return false
	}
	d.once.Do(func() {
		r, ok := unseal(d.in.read(d.at))
		if d.loaded = ok; !ok {
			_ = os.Remove(d.in.path)
			return
		}
		d.head = head{
			stamp: r.stamp(), inherited: mark(r.uint64()), rules: mark(r.uint64()), tracked: mark(r.uint64()),
			digest: r.digest(), files: int64(r.uint64()), pointers: int64(r.uint64()), flags: dirFlags(r.take(1)[0]),
		}
		d.body = r.take(int(r.uint32()))
		kids := make([]dir, len(r)/spanSize)
		d.kids = make([]*dir, len(kids))
		for i := range kids {
			kids[i].in, kids[i].at = d.in, r.span()
			d.kids[i] = &kids[i]
		}
	})
	return d.loaded
}

func (d *dir) appendRecord(b []byte) []byte {
	b = append(b, d.stamp[:]...)
	for _, m := range [...]mark{d.inherited, d.rules, d.tracked} {
		b = binary.LittleEndian.AppendUint64(b, uint64(m))
	}
	b = appendDigest(b, d.digest)
	b = binary.LittleEndian.AppendUint64(b, uint64(d.files))
	b = binary.LittleEndian.AppendUint64(b, uint64(d.pointers))
	b = binary.LittleEndian.AppendUint32(append(b, byte(d.flags)), uint32(len(d.body)))
	b = append(b, d.body...)
	for _, kid := range d.kids {
		b = kid.at.append(b)
	}
	return seal(b)
}

// An index is a path at which trees are stored.
type index struct {
	path  string
	file  *indexFile // nil if there is none to append to
	roots []*dir     // newest first
}

type readMode bool

const (
	readWhole  readMode = true
	readLazily readMode = false
)

// openIndex gives an empty index if there is no sound one.
func openIndex(state, name string, mode readMode) *index {
	if state == "" {
		return &index{}
	}
	x := &index{path: filepath.Join(state, name)}
	f, err := os.Open(x.path)
	if err != nil {
		return x
	}
	// The header is read first: the records that it names were written before it.
	file := &indexFile{path: x.path, lazy: f}
	roots, ok := file.readHeader(f)
	if mode == readWhole || !ok {
		defer f.Close()
		info, err := f.Stat()
		if !ok || err != nil {
			return x
		}
		file.whole, file.lazy = make([]byte, info.Size()), nil
		if _, err := io.ReadFull(f, file.whole); err != nil {
			return x
		}
	}
	x.file = file
	for _, at := range roots {
		x.roots = append(x.roots, &dir{in: file, at: at})
	}
	return x
}

func (file *indexFile) readHeader(f *os.File) (roots []span, ok bool) {
	b := make([]byte, headerSize)
	if _, err := f.ReadAt(b, 0); err != nil {
		return nil, false
	}
	r, ok := unseal(b)
	if !ok || string(r.take(len(magic))) != magic {
		return nil, false
	}
	for file.id, file.firstSize = r.uint64(), int64(r.uint64()); len(r) > 0; {
		if at := r.span(); at.length > 0 {
			roots = append(roots, at)
		}
	}
	return roots, true
}

// holds reports whether root is the newest tree that this process saw stored.
func (x *index) holds(root *dir) bool {
	return x.file != nil && len(x.roots) > 0 && x.roots[0] == root
}

// save stores root, and keeps up to keep earlier ones for as long as that is free.
func (x *index) save(root *dir, keep int) error {
	x.roots = append([]*dir{root}, x.roots[:min(keep, len(x.roots))]...)
	if x.file != nil && x.extend() {
		return nil
	}
	file := &indexFile{path: x.path, id: rand.Uint64()}
	x.file, x.roots = nil, x.roots[:1]
	err := replaceFile(x.path, func(f *os.File) error { return x.write(f, file, int64(headerSize)) })
	if err == nil {
		x.file = file
	}
	return err
}

// extend appends to the file, if it is still ours, free and not too large.
func (x *index) extend() bool {
	f, err := os.OpenFile(x.path, os.O_RDWR, 0)
	if err != nil {
		return false
	}
	defer f.Close()
	if !tryLock(f) {
		return false
	}
	var there indexFile
	_, ok := there.readHeader(f)
	end, err := f.Seek(0, io.SeekEnd)
	if !ok || err != nil || there.id != x.file.id || end > there.firstSize+there.firstSize/4+slackBytes {
		return false
	}
	return x.write(f, x.file, end) == nil
}

// write stores at end the folders of the newest root that file lacks, and then the header.
func (x *index) write(f *os.File, file *indexFile, end int64) error {
	out := bufio.NewWriterSize(io.NewOffsetWriter(f, end), 64<<10)
	var record []byte
	var put func(d *dir) error
	put = func(d *dir) error {
		if d.in == file {
			return nil
		}
		if !d.load() {
			return ErrDamaged
		}
		for _, kid := range d.kids {
			if err := put(kid); err != nil {
				return err
			}
		}
		record = d.appendRecord(record[:0])
		d.in, d.at = file, span{end, uint32(len(record))}
		end += int64(len(record))
		_, err := out.Write(record)
		return err
	}
	if err := errors.Join(put(x.roots[0]), out.Flush()); err != nil {
		return err
	}
	file.firstSize = cmp.Or(file.firstSize, end)
	header := binary.LittleEndian.AppendUint64(append(make([]byte, 0, headerSize), magic...), file.id)
	header = binary.LittleEndian.AppendUint64(header, uint64(file.firstSize))
	for _, root := range x.roots {
		header = root.at.append(header)
	}
	_, err := f.WriteAt(seal(header[:headerSize-sumSize]), 0)
	return err
}
