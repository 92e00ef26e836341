// Package merkle reads, compares and builds trees of REAPI Directory blobs.
//
// Invariants: a decoded directory has unique, safe names in order; every walk
// is bounded in depth and size; equal subtrees are never read.
package merkle

import (
	"encoding/hex"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/ciresk/ciresk/cas"
)

// The limits of a tree.
const (
	MaxDepth   = 256
	MaxEntries = 5_000_000 // files, links and folders, with shared subtrees counted each time
	maxName    = 255
	maxTarget  = 4095
)

// A Kind is what a directory entry is. The zero Kind marks an absent entry.
type Kind uint8

// The kinds, numbered as their fields are in a Directory.
const (
	File    Kind = 1
	Dir     Kind = 2
	Symlink Kind = 3
)

// An Entry is one name in a directory.
type Entry struct {
	Name       string
	Target     string     // of a Symlink
	Digest     cas.Digest // of a File or a Dir
	Kind       Kind
	Executable bool
}

// Field numbers within FileNode, DirectoryNode, SymlinkNode and Digest.
const (
	fieldName       = 1
	fieldContent    = 2 // the digest, or a link's target
	fieldExecutable = 4
	fieldHash       = 1
	fieldSize       = 2
)

const hashChars = 2 * len(cas.Digest{}.Hash)

func byName(a, b Entry) int { return strings.Compare(a.Name, b.Name) }

// Encode returns the canonical Directory of entries, which must be in order of
// name. It writes the wire format itself, since the generated message costs
// five allocations a file on the path of every check.
func Encode(entries []Entry) cas.Blob {
	size := 0
	for i := range entries {
		size += len(entries[i].Name) + len(entries[i].Target) + hashChars + 16
	}
	out := make([]byte, 0, size)
	node := make([]byte, 0, 512)
	for _, kind := range [...]Kind{File, Dir, Symlink} {
		for i := range entries {
			if e := &entries[i]; e.Kind == kind {
				node = appendNode(node[:0], e)
				out = protowire.AppendTag(out, protowire.Number(kind), protowire.BytesType)
				out = protowire.AppendBytes(out, node)
			}
		}
	}
	return cas.NewBlob(out)
}

func appendNode(b []byte, e *Entry) []byte {
	b = protowire.AppendTag(b, fieldName, protowire.BytesType)
	b = protowire.AppendString(b, e.Name)
	b = protowire.AppendTag(b, fieldContent, protowire.BytesType)
	if e.Kind == Symlink {
		return protowire.AppendString(b, e.Target)
	}
	size := 2 + hashChars
	if e.Digest.Size != 0 {
		size += 1 + protowire.SizeVarint(uint64(e.Digest.Size))
	}
	b = protowire.AppendVarint(b, uint64(size))
	b = protowire.AppendTag(b, fieldHash, protowire.BytesType)
	b = protowire.AppendVarint(b, uint64(hashChars))
	b = hex.AppendEncode(b, e.Digest.Hash[:])
	if e.Digest.Size != 0 {
		b = protowire.AppendTag(b, fieldSize, protowire.VarintType)
		b = protowire.AppendVarint(b, uint64(e.Digest.Size))
	}
	if e.Executable && e.Kind == File {
		b = protowire.AppendTag(b, fieldExecutable, protowire.VarintType)
		b = protowire.AppendVarint(b, 1)
	}
	return b
}

// Decode returns a Directory's entries in order of name. It refuses a name that
// is repeated or could leave the directory. The result does not refer to data.
func Decode(data []byte) ([]Entry, error) {
	entries := make([]Entry, 0, len(data)/(hashChars+16)+1)
	for len(data) > 0 {
		f, err := nextField(&data)
		if err != nil {
			return nil, err
		}
		if f.number > protowire.Number(Symlink) {
			continue
		}
		e, err := decodeNode(Kind(f.number), f.bytes)
		if err != nil {
			return nil, err
		}
		entries = append(entries, e)
	}
	slices.SortFunc(entries, byName)
	for i := 1; i < len(entries); i++ {
		if entries[i].Name == entries[i-1].Name {
			return nil, fmt.Errorf("%w: a directory has two entries named %q", cas.ErrInvalid, entries[i].Name)
		}
	}
	return entries, nil
}

func decodeNode(kind Kind, data []byte) (Entry, error) {
	e := Entry{Kind: kind}
	var content []byte
	for len(data) > 0 {
		f, err := nextField(&data)
		if err != nil {
			return Entry{}, err
		}
		switch f.number {
		case fieldName:
			e.Name = string(f.bytes)
		case fieldContent:
			content = f.bytes
		case fieldExecutable:
			e.Executable = kind == File && f.varint != 0
		}
	}
	if err := CheckName(e.Name); err != nil {
		return Entry{}, err
	}
	if kind == Symlink {
		e.Target = string(content)
		if e.Target == "" || len(e.Target) > maxTarget || strings.ContainsRune(e.Target, 0) {
			return Entry{}, fmt.Errorf("%w: link %q: the target must have 1 to %d bytes and no NUL", cas.ErrInvalid, e.Name, maxTarget)
		}
		return e, nil
	}
	var err error
	if e.Digest, err = decodeDigest(content); err != nil {
		return Entry{}, fmt.Errorf("entry %q: %w", e.Name, err)
	}
	return e, nil
}

func decodeDigest(data []byte) (cas.Digest, error) {
	var hash []byte
	var size int64
	for len(data) > 0 {
		f, err := nextField(&data)
		if err != nil {
			return cas.Digest{}, err
		}
		switch f.number {
		case fieldHash:
			hash = f.bytes
		case fieldSize:
			size = int64(f.varint)
		}
	}
	return cas.NewDigest(string(hash), size)
}

// CheckName refuses a name that cannot stand in a directory.
func CheckName(name string) error {
	if name == "" || name == "." || name == ".." || len(name) > maxName ||
		strings.IndexByte(name, '/') >= 0 || strings.IndexByte(name, 0) >= 0 || !utf8.ValidString(name) {
		return fmt.Errorf(`%w: name %.300q: want 1 to %d bytes of UTF-8 with no slash or NUL, other than "." and ".."`,
			cas.ErrInvalid, name, maxName)
	}
	return nil
}

type field struct {
	number protowire.Number
	bytes  []byte
	varint uint64
}

func nextField(data *[]byte) (field, error) {
	var f field
	number, typ, n := protowire.ConsumeTag(*data)
	if n >= 0 {
		f.number, *data = number, (*data)[n:]
		switch typ {
		case protowire.BytesType:
			f.bytes, n = protowire.ConsumeBytes(*data)
		case protowire.VarintType:
			f.varint, n = protowire.ConsumeVarint(*data)
		default:
			n = protowire.ConsumeFieldValue(number, typ, *data)
		}
	}
	if n < 0 {
		return field{}, fmt.Errorf("%w: not a Directory: %w", cas.ErrInvalid, protowire.ParseError(n))
	}
	*data = (*data)[n:]
	return f, nil
}

// Find returns the entry called name, or the zero Entry.
func Find(entries []Entry, name string) Entry {
	if i, ok := slices.BinarySearchFunc(entries, Entry{Name: name}, byName); ok {
		return entries[i]
	}
	return Entry{}
}
