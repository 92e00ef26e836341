package link

import (
	"os"
	"path/filepath"
	"strconv"
)

// maxSocketPath is what fits in the address of a Unix socket.
const maxSocketPath = 107

// atSocket calls use with a path of the socket in dir, however long dir's own is.
func atSocket[T any](dir string, use func(path string) (T, error)) (none T, _ error) {
	if path := filepath.Join(dir, socketName); len(path) <= maxSocketPath {
		return use(path)
	}
	f, err := os.Open(dir)
	if err != nil {
		return none, err
	}
	defer f.Close()
	return use(filepath.Join("/proc/self/fd", strconv.Itoa(int(f.Fd())), socketName))
}
