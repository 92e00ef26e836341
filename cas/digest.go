// Package cas names content by its SHA-256 digest and states what a blob
// store and an action cache must do. Its subpackages hold the durable store,
// Merkle trees, and the REAPI services and client.
//
// Invariants: what was acknowledged survives a crash; damage becomes a miss;
// a hit vouches for every blob that it refers to; the empty blob is always
// present; organizations never see each other's blobs or results.
package cas

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"strconv"
	"strings"

	repb "github.com/bazelbuild/remote-apis/build/bazel/remote/execution/v2"
)

// A Digest identifies a blob. The zero Digest identifies nothing.
type Digest struct {
	Hash [sha256.Size]byte
	Size int64
}

// Empty is the digest of the empty blob, and of the empty directory.
var Empty = Sum(nil)

// Sum returns the digest of data.
func Sum(data []byte) Digest {
	return Digest{Hash: sha256.Sum256(data), Size: int64(len(data))}
}

// NewDigest checks a lower-case hexadecimal hash and a size.
func NewDigest(hash string, size int64) (Digest, error) {
	d := Digest{Size: size}
	if len(hash) != 2*sha256.Size || size < 0 {
		return Digest{}, invalidDigest(hash, size)
	}
	// Every digest of every request passes here, so the loop has no branch.
	var seen byte
	for i := range d.Hash {
		high, low := nibbles[hash[2*i]], nibbles[hash[2*i+1]]
		d.Hash[i], seen = high<<4|low, seen|high|low
	}
	if seen > 0xf {
		return Digest{}, invalidDigest(hash, size)
	}
	return d, nil
}

// nibbles gives the value of each lower-case hexadecimal digit, and 0xff for any other byte.
var nibbles = func() (table [256]byte) {
	for c := range table {
		table[c] = byte(strings.IndexByte("0123456789abcdef", byte(c)))
	}
	return table
}()

func invalidDigest(hash string, size int64) error {
	return fmt.Errorf("%w: digest %.80q of size %d: want a SHA-256 hash in 64 lower-case hex digits and a size of 0 or more",
		ErrInvalid, hash, size)
}

// FromProto checks a digest that came from a client.
func FromProto(d *repb.Digest) (Digest, error) {
	return NewDigest(d.GetHash(), d.GetSizeBytes())
}

// ParseDigest reads the form that [Digest.String] writes.
func ParseDigest(s string) (Digest, error) {
	hash, size, _ := strings.Cut(s, "/")
	n, err := strconv.ParseInt(size, 10, 64)
	if err != nil {
		return Digest{}, fmt.Errorf("%w: digest %.100q: want HASH/SIZE", ErrInvalid, s)
	}
	return NewDigest(hash, n)
}

// IsZero reports whether d identifies nothing.
func (d Digest) IsZero() bool { return d == Digest{} }

// Hex returns the hash as REAPI spells it.
func (d Digest) Hex() string { return hex.EncodeToString(d.Hash[:]) }

// String returns HASH/SIZE.
func (d Digest) String() string { return d.Hex() + "/" + strconv.FormatInt(d.Size, 10) }

// Proto returns the REAPI form of d.
func (d Digest) Proto() *repb.Digest { return &repb.Digest{Hash: d.Hex(), SizeBytes: d.Size} }

// MarshalText writes HASH/SIZE.
func (d Digest) MarshalText() ([]byte, error) { return []byte(d.String()), nil }

// UnmarshalText reads HASH/SIZE.
func (d *Digest) UnmarshalText(text []byte) (err error) {
	*d, err = ParseDigest(string(text))
	return err
}
