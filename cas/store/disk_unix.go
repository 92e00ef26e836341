//go:build unix

package store

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

func syncDir(path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}

func freeSpace(dir string) (free, total int64, err error) {
	var fs unix.Statfs_t
	if err := unix.Statfs(dir, &fs); err != nil {
		return 0, 0, err
	}
	if fs.Blocks == 0 {
		return 0, 0, errors.ErrUnsupported
	}
	block := uint64(fs.Bsize)
	return int64(fs.Bavail * block), int64(fs.Blocks * block), nil
}
