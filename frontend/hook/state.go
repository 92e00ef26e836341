package hook

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/ciresk/ciresk/frontend/home"
)

// statePath names a hook's record by a digest, since its keys come from a client.
func statePath(kind string, keys ...string) (string, error) {
	dir, err := home.Dir()
	sum := sha256.Sum256(fmt.Appendf(nil, "%q", keys))
	return filepath.Join(dir, "hooks", kind, fmt.Sprintf("%x", sum[:16])), err
}

// sweep removes records that outlived their use. What it cannot remove waits for the next call.
func sweep(dir string, lifetime time.Duration) {
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil && time.Since(info.ModTime()) > lifetime {
			_ = os.RemoveAll(filepath.Join(dir, entry.Name()))
		}
	}
}
