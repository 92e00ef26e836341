// Package records is a versioned bbolt file with group commit.
//
// A write is durable when Update returns. Writers that arrive during a commit
// share the next one, and a lone writer never waits for company.
package records

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"sync"

	bolt "go.etcd.io/bbolt"
)

var (
	metaBucket = []byte("meta")
	formatKey  = []byte("format")
)

// A NewerFormatError reports data that a later release wrote.
type NewerFormatError struct {
	Path        string
	Found, Want int
}

func (e *NewerFormatError) Error() string {
	return fmt.Sprintf("%s has format %d, but this ciresk reads up to format %d; upgrade ciresk, or use another data directory",
		e.Path, e.Found, e.Want)
}

// A DB is safe for concurrent use.
type DB struct {
	bolt *bolt.DB

	mu         sync.Mutex
	waiting    []*write
	committing bool
}

type write struct {
	apply func(*bolt.Tx) error
	err   error
	// turn receives true when this writer must commit the waiting group, and
	// false once another has committed for it.
	turn chan bool
}

// Open opens or creates the file at path, in the given format version.
func Open(path string, format int) (*DB, error) {
	if err := inspect(path); err != nil {
		return nil, err
	}
	b, err := openFile(path, &bolt.Options{
		NoFreelistSync: true,
		FreelistType:   bolt.FreelistMapType,
		// Growing the map waits for every reader, and a backup is a long one.
		InitialMmapSize: initialMap,
	})
	if err != nil {
		return nil, err
	}
	if err := b.Update(func(tx *bolt.Tx) error { return checkFormat(tx, path, format) }); err != nil {
		return nil, errors.Join(err, b.Close())
	}
	return &DB{bolt: b}, nil
}

const initialMap = 1 << 30

func checkFormat(tx *bolt.Tx, path string, format int) error {
	meta, err := tx.CreateBucketIfNotExists(metaBucket)
	if err != nil {
		return fmt.Errorf("open %s: %w", path, err)
	}
	stored := meta.Get(formatKey)
	if stored == nil {
		return meta.Put(formatKey, []byte(strconv.Itoa(format)))
	}
	found, err := strconv.Atoi(string(stored))
	if err != nil {
		return fmt.Errorf("read the format of %s: %w", path, err)
	}
	if found > format {
		return &NewerFormatError{Path: path, Found: found, Want: format}
	}
	return nil
}

// Close waits for open transactions.
func (db *DB) Close() error { return db.bolt.Close() }

// Ensure creates the top-level buckets that do not exist yet.
func (db *DB) Ensure(buckets ...[]byte) error {
	return db.Update(func(tx *bolt.Tx) error {
		for _, name := range buckets {
			if _, err := tx.CreateBucketIfNotExists(name); err != nil {
				return fmt.Errorf("create bucket %s: %w", name, err)
			}
		}
		return nil
	})
}

// View runs read on a consistent snapshot.
func (db *DB) View(read func(*bolt.Tx) error) error { return db.bolt.View(read) }

// Backup passes save a consistent copy of the file, while writers go on.
func (db *DB) Backup(save func(size int64, content io.WriterTo) error) error {
	return db.bolt.View(func(tx *bolt.Tx) error { return save(tx.Size(), tx) })
}

// Update applies a write atomically. When another write of its group fails,
// apply runs again, so it must have no effect outside the transaction that a
// second run would not replace.
func (db *DB) Update(apply func(*bolt.Tx) error) error {
	w := &write{apply: apply, turn: make(chan bool, 1)}
	db.mu.Lock()
	db.waiting = append(db.waiting, w)
	follow := db.committing
	db.committing = true
	db.mu.Unlock()
	if follow && !<-w.turn {
		return w.err
	}

	db.mu.Lock()
	group := db.waiting
	db.waiting = nil
	db.mu.Unlock()

	db.commit(slices.Clone(group))

	db.mu.Lock()
	if len(db.waiting) > 0 {
		db.waiting[0].turn <- true
	} else {
		db.committing = false
	}
	db.mu.Unlock()
	for _, other := range group {
		if other != w {
			other.turn <- false
		}
	}
	return w.err
}

// commit leaves out each write that fails, and commits the rest together.
func (db *DB) commit(group []*write) {
	for len(group) > 0 {
		failed := -1
		err := db.bolt.Update(func(tx *bolt.Tx) error {
			for i, w := range group {
				if err := w.apply(tx); err != nil {
					failed = i
					return err
				}
			}
			return nil
		})
		if failed < 0 {
			for _, w := range group {
				w.err = err
			}
			return
		}
		group[failed].err = err
		group = slices.Delete(group, failed, failed+1)
	}
}
