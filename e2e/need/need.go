// Package need lets a test ask for more than Go and git. The test skips where
// that is missing, and fails instead when CIRESK_TEST_STRICT is set, as it is
// under .ci/run.
package need

import (
	"os"
	"os/exec"
	"testing"
)

// That ends the test unless ok. What names the thing that the test needs.
func That(t testing.TB, ok bool, what string) {
	t.Helper()
	if ok {
		return
	}
	if os.Getenv("CIRESK_TEST_STRICT") != "" {
		t.Fatalf("needs %s", what)
	}
	t.Skipf("needs %s", what)
}

// Tool returns the path of a program on PATH, or ends the test.
func Tool(t testing.TB, name string) string {
	t.Helper()
	path, err := exec.LookPath(name)
	That(t, err == nil, name+" on PATH")
	return path
}
