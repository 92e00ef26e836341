package e2e

import "testing"

func TestApplyBringsBackAFormattersWork(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "tasks: {check: {run: 'true'}}\n")
	w.write("format", "#!/bin/bash\nfor f in *.txt; do tr a-z A-Z <$f >$f.new; mv $f.new $f; done; echo junk >cache.tmp\n")
	w.write(".gitignore", "*.tmp\n")
	w.write("src/a.txt", "one\n")
	w.write("src/b.txt", "two\n")
	src := w.in("src")
	src.ok("ci", "exec", "--", "../format")
	src.ok("ci", "apply", "last", "--dry-run").says("--- a/src/a.txt", "-one\n+ONE\n", "would change 2 files", "next: ciresk ci apply ")

	w.write("src/b.txt", "mine\n")
	src.run("ci", "apply", "last").exits(2).says(`"src/b.txt" changed here`, "nothing was written")
	if got := w.read("src/a.txt") + w.read("src/b.txt"); got != "one\nmine\n" {
		t.Fatalf("after a refusal the files hold %q", got)
	}

	w.write("src/b.txt", "two\n")
	src.ok("ci", "apply", "last").says("changed 2 files", "skipped 1 new file")
	if got := w.read("src/a.txt") + w.read("src/b.txt"); got != "ONE\nTWO\n" {
		t.Fatalf("the files hold %q", got)
	}
	src.ok("ci", "apply", "last").says("nothing to apply")
}
