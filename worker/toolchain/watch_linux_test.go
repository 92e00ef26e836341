package toolchain

import (
	"maps"
	"os"
	"testing"
)

func TestFilesBesideTheWayToAToolCostNoComparison(t *testing.T) {
	m := developersMachine(t)
	s := m.open()
	m.settle(s)
	m.write(".bash_history", "ls\n")
	if !s.watch.quiet() {
		t.Error("a file that no survey read has woken the watch")
	}
	m.write(".npmrc", "")
	if s.watch.quiet() {
		t.Error("a file that the survey looked for has not")
	}
}

func TestAToolWrittenThroughANameBesideItIsSeen(t *testing.T) {
	for _, tool := range []string{".local/share/pipx/venvs/fmt/bin/fmt", "sdk/go1.21.3/pkg/tool/x/compile", ".rustup/toolchains/stable-x/bin/rustc"} {
		m := developersMachine(t)
		s := m.open()
		before := m.settle(s).Tools
		m.must(os.Link(m.path(tool), m.path(tool+"-2")))
		m.program(tool+"-2", "rustc 1.99.0")
		if after := s.Host().Tools; maps.Equal(before, after) {
			t.Errorf("%s was rewritten, and the tools are still %v", tool, after)
		}
	}
}
