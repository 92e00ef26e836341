package store

import (
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"

	"github.com/ciresk/ciresk/cas"
)

var (
	le = binary.LittleEndian

	errDamaged = errors.New("damaged on disk")
	errVoid    = errors.New("voided")
)

func checksum(data []byte) uint32 {
	return crc32.Checksum(data, crc32.MakeTable(crc32.Castagnoli))
}

// A space keeps apart the blobs of one organization, or the results of one
// partition. Its length lets an identity fit one SHA-256 block.
type space [15]byte

func newSpace(what, org, partition string) space {
	name := make([]byte, 0, 128)
	name = le.AppendUint32(append(name, what...), uint32(len(org)))
	sum := sha256.Sum256(append(append(name, org...), partition...))
	return space(sum[:])
}

// An identity is a space and a digest: the full name of a record.
type identity [len(space{}) + sha256.Size + 8]byte

func (sp space) identify(d cas.Digest) (id identity) {
	copy(id[:], sp[:])
	copy(id[len(sp):], d.Hash[:])
	le.PutUint64(id[len(id)-8:], uint64(d.Size))
	return id
}

func (id identity) digest() cas.Digest {
	return cas.Digest{Hash: [sha256.Size]byte(id[len(space{}):]), Size: int64(le.Uint64(id[len(id)-8:]))}
}

// A key stands for an identity in the index. Reads compare the whole identity,
// so even a collision could only cause a miss.
type key [16]byte

func (id identity) key() key {
	sum := sha256.Sum256(id[:])
	return key(sum[:])
}

func (sp space) key(d cas.Digest) key { return sp.identify(d).key() }

type kind uint8

const (
	kindBlob   kind = iota + 1 // the payload is the blob
	kindFile                   // the payload is a file's number, then a checksum for each chunk
	kindResult                 // the payload is an ActionResult
)

// The layout of a record's header. The void mark is the one byte of a pack that
// is ever rewritten, so the checksum leaves it out.
const (
	atVoid       = 0
	atHeaderSum  = 1
	atPayloadSum = 5
	atLength     = 9
	atKind       = 13
	atIdentity   = 14
	headerBytes  = atIdentity + len(identity{})
)

// A record is a header followed by its payload.
type record []byte

func appendRecord(buf []byte, k kind, id identity, payload []byte) []byte {
	buf = append(buf, make([]byte, headerBytes)...)
	h := buf[len(buf)-headerBytes:]
	le.PutUint32(h[atPayloadSum:], checksum(payload))
	le.PutUint32(h[atLength:], uint32(headerBytes+len(payload)))
	h[atKind] = byte(k)
	copy(h[atIdentity:], id[:])
	le.PutUint32(h[atHeaderSum:], checksum(h[atPayloadSum:]))
	return append(buf, payload...)
}

func (r record) length() uint32     { return le.Uint32(r[atLength:]) }
func (r record) kind() kind         { return kind(r[atKind]) }
func (r record) identity() identity { return identity(r[atIdentity:]) }
func (r record) payload() []byte    { return r[headerBytes:] }

func (r record) headerIsSound() bool {
	return le.Uint32(r[atHeaderSum:]) == checksum(r[atPayloadSum:headerBytes]) && int(r.length()) >= headerBytes
}

func (r record) check() error {
	switch {
	case !r.headerIsSound() || int(r.length()) != len(r):
		return fmt.Errorf("record header is %w", errDamaged)
	case le.Uint32(r[atPayloadSum:]) != checksum(r.payload()):
		return fmt.Errorf("record is %w", errDamaged)
	case r[atVoid] != 0 && r.kind() == kindResult:
		return errVoid
	}
	return nil
}

// file returns what a record of kindFile refers to.
func (r record) file() file {
	return file{number: le.Uint64(r.payload()), size: r.identity().digest().Size}
}

// item describes a sound record for the index, short of its place.
func (r record) item() item {
	it := item{key: r.identity().key(), entry: entry{length: r.length(), kind: r.kind()}}
	if it.kind == kindFile {
		it.file = r.file()
	}
	return it
}
