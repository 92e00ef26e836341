package client_test

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"testing"

	"github.com/ciresk/ciresk/cas"
	"github.com/ciresk/ciresk/frontend/api"
	"github.com/ciresk/ciresk/frontend/route"
)

// The second address is never dialled. It only makes the client compress.
var addresses = []string{"http://localhost", "http://cell.example"}

func noise(seed byte) *rand.ChaCha8 { return rand.NewChaCha8([32]byte{seed}) }

func randomBlobs(seed byte, sizes ...int) (blobs []cas.Blob, digests []cas.Digest) {
	random := noise(seed)
	for _, size := range sizes {
		data := make([]byte, size)
		_, _ = random.Read(data)
		blobs = append(blobs, cas.NewBlob(data))
		digests = append(digests, blobs[len(blobs)-1].Digest)
	}
	return blobs, digests
}

func TestBlobsSurviveACutConnection(t *testing.T) {
	for _, address := range addresses {
		c := newCell(t)
		store := c.client(t, address).Blobs()
		blobs, digests := randomBlobs(1, 0, 1, 300<<10, 2<<20, 40, 1<<20, 1<<20-1)
		cut := func(what string, do func() error) {
			t.Helper()
			c.server.CloseClientConnections()
			c.cutAfter.Store(1 << 20)
			if err := do(); err != nil || c.cutAfter.Load() != 0 {
				t.Fatalf("%s at %s: %v; was cut: %v", what, address, err, c.cutAfter.Load() == 0)
			}
		}
		if missing, err := store.Missing(t.Context(), digests); err != nil || len(missing) != len(digests)-1 {
			t.Fatalf("Missing: %v, %v", missing, err)
		}
		cut("Write", func() error { return store.Write(t.Context(), digests[3], bytes.NewReader(blobs[3].Data)) })
		cut("Put", func() error { return store.Put(t.Context(), blobs...) })

		visits := map[cas.Digest]int{}
		cut("Read", func() error {
			return store.Read(t.Context(), append(digests, digests...), func(b cas.Blob) error {
				visits[cas.Sum(b.Data)]++
				return nil
			})
		})
		for _, d := range digests {
			if visits[d] != 1 {
				t.Errorf("blob of %d bytes was visited %d times", d.Size, visits[d])
			}
		}
		for _, offset := range []int64{0, 5} {
			cut("Open", func() error {
				r, err := store.Open(t.Context(), digests[3], offset)
				if err != nil {
					return err
				}
				defer r.Close()
				if got, err := io.ReadAll(r); err != nil || !bytes.Equal(got, blobs[3].Data[offset:]) {
					return fmt.Errorf("read %d bytes from %d on: %w", len(got), offset, err)
				}
				return nil
			})
		}
	}
}

func TestBlobErrorsAreThoseOfAStore(t *testing.T) {
	for _, address := range addresses {
		c := newCell(t)
		store, ctx := c.client(t, address).Blobs(), t.Context()
		blobs, digests := randomBlobs(2, 100, 2<<20)
		for _, b := range blobs {
			for what, data := range map[string][]byte{"other": make([]byte, len(b.Data)), "fewer": b.Data[1:], "more": append(bytes.Clone(b.Data), 0)} {
				for _, err := range []error{store.Put(ctx, cas.Blob{Digest: b.Digest, Data: data}), store.Write(ctx, b.Digest, bytes.NewReader(data))} {
					if !errors.Is(err, cas.ErrInvalid) {
						t.Errorf("%s bytes than those of %s: got %v", what, b.Digest, err)
					}
				}
			}
		}
		if missing, ok := errors.AsType[*cas.MissingError](store.Read(ctx, digests, nil)); !ok || len(missing.Digests) != 2 {
			t.Errorf("Read: got %v, want both missing", missing)
		}
		if _, err := store.Open(ctx, digests[0], 0); !errors.Is(err, cas.ErrNotFound) {
			t.Errorf("Open: got %v", err)
		}
	}
}

func TestOnlyADistantCellGetsCompressedBlobs(t *testing.T) {
	text := cas.NewBlob(bytes.Repeat([]byte("a line of source code\n"), 10_000))
	for i, address := range addresses {
		c := newCell(t)
		if _, err := c.client(t, address).SubmitWith(t.Context(), api.SubmitRequest{}, []cas.Blob{text}, false, nil); err != nil {
			t.Fatal(err)
		}
		if compressed := c.sent.Load() < text.Digest.Size/10; compressed != (i == 1) {
			t.Errorf("%s: sent %d bytes for %d", address, c.sent.Load(), text.Digest.Size)
		}
	}
}

func TestMissingTakesMoreDigestsThanOneRequest(t *testing.T) {
	digests := make([]cas.Digest, route.MaxDigests+1)
	for i := range digests {
		digests[i] = cas.Sum(fmt.Append(nil, i))
	}
	if missing, err := newCell(t).client(t, addresses[0]).Blobs().Missing(t.Context(), digests); err != nil || len(missing) != len(digests) {
		t.Fatalf("got %d, %v", len(missing), err)
	}
}

func BenchmarkPut100kFiles(b *testing.B) {
	sizes := make([]int, 100_000)
	for i := range sizes {
		sizes[i] = 2 << 10
	}
	blobs, digests := randomBlobs(3, sizes...)
	b.SetBytes(int64(len(sizes) * sizes[0]))
	for b.Loop() {
		store := newCell(b).client(b, addresses[0]).Blobs()
		if _, err := store.Missing(b.Context(), digests); err != nil {
			b.Fatal(err)
		}
		if err := store.Put(b.Context(), blobs...); err != nil {
			b.Fatal(err)
		}
	}
}

// BenchmarkLargeBlob shows, in its allocations, that neither end holds the blob.
func BenchmarkLargeBlob(b *testing.B) {
	const size = 1 << 30
	hash := sha256.New()
	_, _ = io.CopyN(hash, noise(4), size)
	d := cas.Digest{Hash: [sha256.Size]byte(hash.Sum(nil)), Size: size}
	b.SetBytes(2 * size)
	b.ReportAllocs()
	for b.Loop() {
		store := newCell(b).client(b, addresses[0]).Blobs()
		if err := store.Write(b.Context(), d, io.LimitReader(noise(4), size)); err != nil {
			b.Fatal(err)
		}
		r, err := store.Open(b.Context(), d, 0)
		if err != nil {
			b.Fatal(err)
		}
		if _, err := io.Copy(io.Discard, r); err != nil {
			b.Fatal(err)
		}
		r.Close()
	}
}
