package upstream

import (
	"context"
	"io"
	"slices"

	"github.com/ciresk/ciresk/cas"
)

// claimed is one organization's view of the cache's blobs. Beside each blob
// lies a claim: a tiny blob that holds the signature of the organization and the
// digest. Only the sharing cells can name a claim, and one call checks thousands.
type claimed struct {
	storage *Storage
	remote  cas.Blobs
	org     string
}

func (c claimed) claim(d cas.Digest) cas.Blob {
	return cas.NewBlob(c.storage.sign([]byte("claim"), []byte(c.org), []byte(d.String())))
}

// absentFrom tells which of digests blobs lacks.
func absentFrom(ctx context.Context, blobs cas.Blobs, digests []cas.Digest) (map[cas.Digest]bool, error) {
	missing, err := blobs.Missing(ctx, digests)
	absent := make(map[cas.Digest]bool, len(missing))
	for _, d := range missing {
		absent[d] = true
	}
	return absent, err
}

// present asks about a blob only once its claim is found, so that not even the
// time taken depends on what other organizations hold.
func (c claimed) present(ctx context.Context, digests []cas.Digest) ([]cas.Digest, error) {
	claims := make([]cas.Digest, len(digests))
	for i, d := range digests {
		claims[i] = c.claim(d).Digest
	}
	absent, err := absentFrom(ctx, c.remote, claims)
	if err != nil {
		return nil, err
	}
	var ours []cas.Digest
	for i, d := range digests {
		if !absent[claims[i]] || d == cas.Empty {
			ours = append(ours, d)
		}
	}
	if absent, err = absentFrom(ctx, c.remote, ours); err != nil {
		return nil, err
	}
	return slices.DeleteFunc(ours, func(d cas.Digest) bool { return absent[d] }), nil
}

func (c claimed) Missing(ctx context.Context, digests []cas.Digest) ([]cas.Digest, error) {
	present, err := c.present(ctx, digests)
	return without(digests, present), err
}

func without(all, some []cas.Digest) []cas.Digest {
	skip := make(map[cas.Digest]bool, len(some))
	for _, d := range some {
		skip[d] = true
	}
	return slices.DeleteFunc(slices.Clone(all), func(d cas.Digest) bool { return skip[d] })
}

func (c claimed) Put(ctx context.Context, list ...cas.Blob) error {
	both := slices.Grow(slices.Clone(list), len(list))
	for _, b := range list {
		both = append(both, c.claim(b.Digest))
	}
	return c.remote.Put(ctx, both...)
}

func (c claimed) Write(ctx context.Context, d cas.Digest, r io.Reader) error {
	if err := c.remote.Write(ctx, d, r); err != nil {
		return err
	}
	return c.remote.Put(ctx, c.claim(d))
}
