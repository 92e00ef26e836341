package toolchain

import (
	"os"

	"golang.org/x/sys/unix"
)

// flush makes everything below dir durable, in one call instead of one a file.
func flush(dir string) error {
	f, err := os.Open(dir)
	if err != nil {
		return err
	}
	defer f.Close()
	return unix.Syncfs(int(f.Fd()))
}
