package main

import (
	crand "crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"math/rand/v2"
	"strconv"

	repb "github.com/bazelbuild/remote-apis/build/bazel/remote/execution/v2"
	"google.golang.org/protobuf/proto"
)

const (
	kib = 1 << 10
	mib = 1 << 20
)

type blob struct {
	data   []byte
	digest *repb.Digest
}

func newBlob(data []byte) blob {
	sum := sha256.Sum256(data)
	return blob{data, &repb.Digest{Hash: hex.EncodeToString(sum[:]), SizeBytes: int64(len(data))}}
}

// messageBlob encodes a message built by this program, which cannot fail.
func messageBlob(m proto.Message) blob {
	data, err := proto.MarshalOptions{Deterministic: true}.Marshal(m)
	if err != nil {
		panic(err)
	}
	return newBlob(data)
}

// randomBlobs returns incompressible blobs that no server has seen before.
func randomBlobs(n, size int) []blob {
	var seed [32]byte
	crand.Read(seed[:])
	source := rand.NewChaCha8(seed)
	blobs := make([]blob, n)
	for i := range blobs {
		data := make([]byte, size)
		_, _ = source.Read(data) // ChaCha8 never fails.
		blobs[i] = newBlob(data)
	}
	return blobs
}

func (b blob) resource() string {
	return "blobs/" + b.digest.Hash + "/" + strconv.FormatInt(b.digest.SizeBytes, 10)
}

func digestsOf(blobs []blob) []*repb.Digest {
	digests := make([]*repb.Digest, len(blobs))
	for i, b := range blobs {
		digests[i] = b.digest
	}
	return digests
}

// batches splits blobs into groups of about 1 MiB on the wire.
func batches(blobs []blob) [][]blob {
	const perBlobOverhead = 100
	var groups [][]blob
	start, size := 0, 0
	for i, b := range blobs {
		cost := len(b.data) + perBlobOverhead
		if size+cost > mib && i > start {
			groups = append(groups, blobs[start:i])
			start, size = i, 0
		}
		size += cost
	}
	return append(groups, blobs[start:])
}
