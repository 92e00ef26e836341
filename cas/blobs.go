package cas

import (
	"context"
	"errors"
	"fmt"
	"io"

	repb "github.com/bazelbuild/remote-apis/build/bazel/remote/execution/v2"
	"google.golang.org/protobuf/proto"
)

var (
	// ErrNotFound reports a blob or a result that is absent, evicted or damaged.
	ErrNotFound = errors.New("not found")
	// ErrInvalid reports a malformed digest or tree, or bytes that do not match their digest.
	ErrInvalid = errors.New("invalid")
	// ErrFull reports that no room could be made for a write.
	ErrFull = errors.New("the store is full")
)

// A MissingError lists blobs that an operation needs and the store lacks.
type MissingError struct {
	Digests []Digest
}

func (e *MissingError) Error() string {
	if len(e.Digests) == 1 {
		return fmt.Sprintf("blob %s is not in the store", e.Digests[0])
	}
	return fmt.Sprintf("%d blobs are not in the store", len(e.Digests))
}

// Is makes a MissingError match [ErrNotFound].
func (e *MissingError) Is(target error) bool { return target == ErrNotFound }

// A Blob is content that is small enough to hold in memory.
type Blob struct {
	Digest Digest
	Data   []byte
}

// NewBlob hashes data.
func NewBlob(data []byte) Blob { return Blob{Digest: Sum(data), Data: data} }

// Marshal encodes m so that equal messages have equal digests.
func Marshal(m proto.Message) (Blob, error) {
	data, err := proto.MarshalOptions{Deterministic: true}.Marshal(m)
	if err != nil {
		return Blob{}, fmt.Errorf("%w: encode %s: %w", ErrInvalid, proto.MessageName(m), err)
	}
	return NewBlob(data), nil
}

// Blobs is one organization's view of a blob store, local or remote.
type Blobs interface {
	// Missing returns the digests that the store lacks, and renews the others.
	Missing(ctx context.Context, digests []Digest) ([]Digest, error)
	// Read calls visit once for each blob, in any order but never concurrently.
	// The data is valid only during the call. An absent blob gives a [*MissingError].
	Read(ctx context.Context, digests []Digest, visit func(Blob) error) error
	// Open streams one blob from offset on.
	Open(ctx context.Context, d Digest, offset int64) (io.ReadCloser, error)
	// Put verifies the blobs and returns once all of them are durable.
	Put(ctx context.Context, blobs ...Blob) error
	// Write is Put for one blob of any size.
	Write(ctx context.Context, d Digest, r io.Reader) error
}

// Results is one partition of one organization's action cache.
type Results interface {
	// Get returns [ErrNotFound] unless every blob that the result names is present.
	Get(ctx context.Context, action Digest) (*repb.ActionResult, error)
	// Put records the result durably. Its blobs must be stored first.
	Put(ctx context.Context, action Digest, result *repb.ActionResult) error
	// Drop forgets the result, if there is one.
	Drop(ctx context.Context, action Digest) error
}

// MaxMessageBytes bounds a blob that is decoded in memory: an Action, Command, Directory or Tree.
const MaxMessageBytes = 256 << 20

// Unmarshal reads blob d into m.
func Unmarshal(ctx context.Context, blobs Blobs, d Digest, m proto.Message) error {
	if d.Size > MaxMessageBytes {
		return fmt.Errorf("%w: %s %s is over the limit of %d bytes", ErrInvalid, proto.MessageName(m), d, MaxMessageBytes)
	}
	return blobs.Read(ctx, []Digest{d}, func(b Blob) error {
		if err := Decode(b.Data, m); err != nil {
			return fmt.Errorf("%w: blob %s is not a %s: %w", ErrInvalid, d, proto.MessageName(m), err)
		}
		return nil
	})
}

// A Holding is what some work needs to stay in the store.
type Holding struct {
	// Trees are the roots of Merkle trees, held with everything below them.
	Trees []Digest
	Blobs []Digest
}

// Storage holds the blobs and results of every organization.
type Storage interface {
	Blobs(org string) Blobs
	Results(org, partition string) Results
	// Hold checks that h is valid and complete, and keeps it from eviction until
	// release. It costs in proportion to what it has not seen complete before.
	// Absent blobs give a [*MissingError], and a malformed or oversized tree [ErrInvalid].
	Hold(ctx context.Context, org string, h Holding) (release func(), err error)
}
