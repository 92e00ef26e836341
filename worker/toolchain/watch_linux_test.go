package toolchain

import "testing"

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
