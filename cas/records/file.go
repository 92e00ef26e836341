package records

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"runtime/debug"
	"syscall"
	"time"

	bolt "go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"
)

func openFile(path string, opts *bolt.Options) (*bolt.DB, error) {
	opts.Timeout = time.Second
	b, err := bolt.Open(path, 0o600, opts)
	_, fromPath := errors.AsType[*fs.PathError](err)
	_, fromSystem := errors.AsType[syscall.Errno](err)
	switch {
	case err == nil:
		return b, nil
	case errors.Is(err, bolterrors.ErrTimeout):
		return nil, fmt.Errorf("open %s: another ciresk process is using it; stop that one first", path)
	case fromPath || fromSystem:
		return nil, fmt.Errorf("open %s: %w", path, err)
	}
	return nil, damaged(path, err)
}

func damaged(path string, cause any) error {
	return fmt.Errorf("%s is damaged (%v); restore a backup with `ciresk cell restore`, or move the file away to start without its jobs, keys and secrets",
		path, cause)
}

// inspect visits every page of an existing file. Opening it for writing does so
// too, but on a goroutine of bbolt's, where a bad page ends the process.
func inspect(path string) (err error) {
	info, err := os.Stat(path)
	if err != nil || info.Size() == 0 {
		return nil // Opening it creates the file, or says why it cannot.
	}
	b, err := openFile(path, &bolt.Options{ReadOnly: true})
	if err != nil {
		return err
	}
	defer b.Close()
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if cause := recover(); cause != nil {
			err = damaged(path, cause)
		}
	}()
	return b.View(func(tx *bolt.Tx) error {
		if tx.Size() > info.Size() {
			return damaged(path, "it is cut short")
		}
		return tx.ForEach(func(_ []byte, bucket *bolt.Bucket) error {
			bucket.Stats()
			return nil
		})
	})
}
