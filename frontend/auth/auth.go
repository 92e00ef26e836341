// Package auth knows who a caller is and what they may do. It holds the keys of
// every organization, the grants that stand for a key in OAuth clients and
// browsers, and secrets.
//
// Invariants: the records hold no token and no readable secret; those need the
// master key, which is in a file of its own. No key or grant is stronger than
// the one that made it. Revocation and expiry end open calls too. Admitting a
// call touches no disk.
package auth

import (
	"cmp"
	"context"
	"crypto/cipher"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"log/slog"
	"sync"

	bolt "go.etcd.io/bbolt"
	"golang.org/x/time/rate"

	"github.com/ciresk/ciresk/cas/records"
)

// The buckets are versioned with the file that holds them.
var (
	keysBucket    = []byte("auth.keys")
	grantsBucket  = []byte("auth.grants")
	secretsBucket = []byte("auth.secrets")
)

// DefaultOrg is the organization of the admin token.
const DefaultOrg = "default"

// DefaultRequestsPerSecond is far above what a fleet of agents on one key makes.
const DefaultRequestsPerSecond = 2000

// Options configure a [Store].
type Options struct {
	// MasterKeyFile is made on first use. Without it, secrets cannot be read and grants end.
	MasterKeyFile string
	// RequestsPerSecond bounds each key's HTTP requests, with five seconds' worth in a burst.
	RequestsPerSecond int
	Log               *slog.Logger
}

// A Store is safe for concurrent use.
type Store struct {
	db       *records.DB
	log      *slog.Logger
	rate     int
	signing  []byte
	sealing  cipher.AEAD
	failures *failures

	// writing orders changes, so that memory and disk agree. Admit never waits for it.
	writing sync.Mutex
	mu      sync.RWMutex
	keys    map[string]*key
	byHash  map[[sha256.Size]byte]*key
	grants  map[string]*grant
}

// Open loads the keys and grants that db holds.
func Open(db *records.DB, opts Options) (*Store, error) {
	s := &Store{
		db:       db,
		log:      cmp.Or(opts.Log, slog.New(slog.DiscardHandler)),
		rate:     cmp.Or(opts.RequestsPerSecond, DefaultRequestsPerSecond),
		failures: newFailures(),
		keys:     map[string]*key{},
		byHash:   map[[sha256.Size]byte]*key{},
		grants:   map[string]*grant{},
	}
	if err := s.deriveKeys(opts.MasterKeyFile); err != nil {
		return nil, err
	}
	if err := db.Ensure(keysBucket, grantsBucket, secretsBucket); err != nil {
		return nil, err
	}
	err := db.View(func(tx *bolt.Tx) error {
		if err := each(tx.Bucket(keysBucket), s.rememberKey); err != nil {
			return err
		}
		s.reportUnreadableSecrets(tx, opts.MasterKeyFile)
		return each(tx.Bucket(grantsBucket), s.rememberGrant)
	})
	if err != nil {
		return nil, fmt.Errorf("load keys: %w", err)
	}
	return s, nil
}

func each[T any](bucket *bolt.Bucket, visit func(T)) error {
	return bucket.ForEach(func(id, data []byte) error {
		var record T
		if err := json.Unmarshal(data, &record); err != nil {
			return fmt.Errorf("record %q: %w", id, err)
		}
		visit(record)
		return nil
	})
}

func put(bucket *bolt.Bucket, id string, record any) error {
	data, err := json.Marshal(record)
	if err != nil {
		return err
	}
	return bucket.Put([]byte(id), data)
}

// A life ends when its key or grant is revoked. Open calls hang on it.
type life struct {
	alive context.Context
	end   context.CancelCauseFunc
}

func newLife(parent context.Context) life {
	alive, end := context.WithCancelCause(parent)
	return life{alive, end}
}

func (s *Store) newLimiter() *rate.Limiter { return rate.NewLimiter(rate.Limit(s.rate), 5*s.rate) }
