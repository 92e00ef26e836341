package e2e

import (
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
)

var buildDir string

func TestMain(m *testing.M) {
	code := m.Run()
	if buildDir != "" {
		os.RemoveAll(buildDir)
	}
	os.Exit(code)
}

// long reports whether to use sizes that take minutes.
func long() bool { return os.Getenv("CIRESK_TEST_LONG") != "" }

// binary returns the path of ciresk. Its folder holds nothing else, and is first on a world's PATH.
func binary(t testing.TB) string {
	t.Helper()
	path, err := build()
	if err != nil {
		t.Fatal(err)
	}
	return path
}

var build = sync.OnceValues(func() (path string, err error) {
	if buildDir, err = os.MkdirTemp("", "ciresk-bin"); err != nil {
		return "", err
	}
	path = filepath.Join(buildDir, "ciresk")
	if given := os.Getenv("CIRESK_TEST_BINARY"); given != "" {
		err = copyProgram(given, path)
	} else if out, failure := exec.Command("go", "build", "-buildvcs=false", "-o", path, "../cmd/ciresk").CombinedOutput(); failure != nil {
		err = fmt.Errorf("build ciresk: %w\n%s", failure, out)
	} else {
		err = touchSources()
	}
	if err != nil {
		return "", err
	}
	return path, os.Chmod(buildDir, 0o755)
})

// touchSources makes `go test` see what the binary was built from. Otherwise
// it would replay a cached pass after a change to the product.
func touchSources() error {
	return filepath.WalkDir("..", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && path != ".." && strings.HasPrefix(entry.Name(), ".") {
			return filepath.SkipDir
		} else if err == nil {
			_, err = os.Lstat(path)
		}
		return err
	})
}

// copyProgram leaves the writing to cp: a file that this process had open
// while another test forked would be too busy to execute.
func copyProgram(from, to string) error {
	if out, err := exec.Command("cp", from, to).CombinedOutput(); err != nil {
		return fmt.Errorf("copy %s: %w: %s", from, err, out)
	}
	return nil
}
