//go:build !linux

package link

import "path/filepath"

// atSocket calls use with the path of the socket in dir.
func atSocket[T any](dir string, use func(path string) (T, error)) (T, error) {
	return use(filepath.Join(dir, socketName))
}
