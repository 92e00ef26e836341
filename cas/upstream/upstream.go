// Package upstream puts a shared REAPI cache behind a local store. Writes go to
// both; what the local store lacks is copied from the cache on first use.
//
// The cache is trusted with nothing but availability and the secrecy of what it
// holds. The cells that share it have a secret in common, and these hold:
//   - An organization sees a blob upstream only if it stored that blob itself.
//   - A result counts only with the secret's signature over its organization,
//     partition and action. Instance names play no part.
//   - Of two results for an action, or a result and its drop, the later wins.
//   - When the cache fails, the cell carries on with its local store.
package upstream

import (
	"cmp"
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/ciresk/ciresk/cas"
	"github.com/ciresk/ciresk/cas/client"
	"github.com/ciresk/ciresk/cas/merkle"
)

const (
	// MinSecretBytes is the length of the shortest secret.
	MinSecretBytes = 32
	// format is part of every signature, so releases with different formats miss each other's entries.
	format = "ciresk upstream 1"
	// outagePause is how long an unreachable cache is left alone, so that not every call waits out the retries.
	outagePause = 30 * time.Second
)

var errPaused = errors.New("the upstream cache is unreachable")

// Options configure a Storage.
type Options struct {
	// Secret is what the sharing cells, and no other user of the cache, know.
	Secret []byte
	Log    *slog.Logger
}

// Storage implements [cas.Storage].
type Storage struct {
	local  cas.Storage
	remote *client.Client
	opts   Options

	pausedUntil atomic.Pointer[time.Time]
	warnings    rate.Sometimes
}

// New does not contact the cache, so a cell starts while it is down.
func New(local cas.Storage, remote *client.Client, opts Options) (*Storage, error) {
	if len(opts.Secret) < MinSecretBytes {
		return nil, fmt.Errorf("the secret has %d bytes and needs %d; `openssl rand -hex 32` makes one", len(opts.Secret), MinSecretBytes)
	}
	opts.Log = cmp.Or(opts.Log, slog.New(slog.DiscardHandler))
	return &Storage{local: local, remote: remote, opts: opts, warnings: rate.Sometimes{Interval: time.Minute}}, nil
}

// sign authenticates a list of fields.
func (s *Storage) sign(fields ...[]byte) []byte {
	mac := hmac.New(sha256.New, s.opts.Secret)
	mac.Write([]byte(format))
	for _, field := range fields {
		mac.Write(binary.BigEndian.AppendUint64(nil, uint64(len(field))))
		mac.Write(field)
	}
	return mac.Sum(nil)
}

// try runs an exchange with the cache, unless that is paused, and logs its failure.
func (s *Storage) try(ctx context.Context, exchange func() error) error {
	if until := s.pausedUntil.Load(); until != nil && time.Now().Before(*until) {
		return errPaused
	}
	err := exchange()
	if err == nil || ctx.Err() != nil || errors.Is(err, cas.ErrNotFound) {
		return err
	}
	if code := status.Code(err); code == codes.Unavailable || code == codes.DeadlineExceeded {
		s.pausedUntil.Store(new(time.Now().Add(outagePause)))
	}
	s.warnings.Do(func() {
		s.opts.Log.Warn("the upstream cache failed, so this cell is not sharing; check upstream.storage", "error", err)
	})
	return err
}

// Blobs returns the blobs of one organization.
func (s *Storage) Blobs(org string) cas.Blobs { return s.blobsOf(org) }

func (s *Storage) blobsOf(org string) blobs {
	return blobs{storage: s, local: s.local.Blobs(org), shared: claimed{s, s.remote.Blobs(), org}}
}

// Results returns one partition of an organization's action cache.
func (s *Storage) Results(org, partition string) cas.Results {
	return results{
		storage: s, blobs: s.blobsOf(org), org: org, partition: partition,
		local: s.local.Results(org, partition), stamps: s.local.Results(org, "stamps/"+partition),
	}
}

// Hold copies what the local store lacks. Each round uncovers one more level of a tree.
func (s *Storage) Hold(ctx context.Context, org string, h cas.Holding) (release func(), err error) {
	b, asked := s.blobsOf(org), map[cas.Digest]bool{}
	for range merkle.MaxDepth + 2 {
		release, err = s.local.Hold(ctx, org, h)
		missing, ok := errors.AsType[*cas.MissingError](err)
		if !ok {
			return release, err
		}
		fresh := slices.DeleteFunc(slices.Clone(missing.Digests), func(d cas.Digest) bool { return asked[d] })
		for _, d := range fresh {
			asked[d] = true
		}
		if !b.pull(ctx, fresh) {
			break
		}
	}
	return nil, err
}
