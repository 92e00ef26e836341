package e2e

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/ciresk/ciresk/e2e/need"
	"github.com/ciresk/ciresk/frontend/api"
)

// readPage takes a path from the repository's root.
func readPage(t *testing.T, name string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join("..", name))
	if err != nil {
		t.Fatal(err)
	}
	return strings.ReplaceAll(string(text), "\r\n", "\n")
}

func TestTheQuickStartRunsAsWritten(t *testing.T) {
	t.Parallel()
	need.Tool(t, "make")
	blocks := regexp.MustCompile("(?s)```sh\n(.*?)```").FindAllStringSubmatch(readPage(t, "README.md"), -1)
	i := slices.IndexFunc(blocks, func(block []string) bool { return strings.HasPrefix(block[1], "ciresk ci init") })
	if i < 0 {
		t.Fatal("no block of the README starts with `ciresk ci init`")
	}
	w := newWorld(t, "")
	w.write("Makefile", "test:\n\tgrep -q good state\n")
	w.write("state", "good")
	w.sh("set -e\n"+blocks[i][1]).exits(0).says("check succeeded", "CLAUDE.md")
	w.sh("ciresk ci doctor").exits(0)

	w.write("state", "bad")
	if s := w.summary(1, "ci", "check"); s.Verdict != api.Failed {
		t.Errorf("after breaking the project: %s", s.Verdict)
	}
}
