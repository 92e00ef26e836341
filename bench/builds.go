package main

import (
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// compareBuild times a command after a one-line edit that changes the compiled
// code: by hand with warm caches, and as the task of a check.
func (b *bench) compareBuild(name, dir, line, file string, keep ...string) error {
	manifest := fmt.Sprintf("tasks:\n  check:\n    run: %s\n    keep: [%s]\n", line, strings.Join(keep, ", "))
	if err := writeFiles(dir, ".ciresk/ci.yaml", manifest); err != nil {
		return err
	}
	if err := b.commit(dir); err != nil {
		return err
	}
	number := regexp.MustCompile(`\d+;? // edited`)
	edit := func() error {
		source, err := os.ReadFile(filepath.Join(dir, file))
		if err != nil {
			return err
		}
		return writeFiles(dir, file, number.ReplaceAllString(string(source), strconv.FormatInt(time.Now().UnixNano(), 10)+"; // edited"))
	}
	return b.withCell(func(c *cell) error {
		check := c.cli(dir, "ci", "check")
		ms, err := b.medians(edit, check, b.command(dir, "bash", "-c", line))
		if err != nil {
			return err
		}
		report(name, "ms", ms[0], 1.1, figure{"by hand, warm", ms[1]})
		return errors.Join(edit(), expect(check, 1))
	})
}

// goEdit builds and tests part of this repository, with its real dependencies.
// The linker drops a variable that nothing uses, so by hand that edit replays the last test run.
func (b *bench) goEdit() error {
	dir := filepath.Join(b.work, "module")
	if _, err := b.git(b.work, "clone", "-q", b.source, dir).run(); err != nil {
		return err
	}
	const used, onePackage = "\nfunc init() { Edited++ }\n", "go vet ./manifest/... && go test ./manifest"
	for _, edit := range []struct{ name, line, folder, use string }{
		{"Go module, one edit", onePackage, "manifest", used},
		{"Go module, one edit of unused code", onePackage, "manifest", ""},
		{"Go module, one edit among many tests", "go test ./cas/...", "cas/upstream", used},
	} {
		file := edit.folder + "/edited.go"
		if err := writeFiles(dir, file, "package "+path.Base(edit.folder)+"\n\nvar Edited int64 = 0; // edited\n"+edit.use); err != nil {
			return err
		}
		if err := b.compareBuild(edit.name, dir, edit.line, file); err != nil {
			return err
		}
	}
	return nil
}

// cargoEdit tests a generated workspace in which each crate uses the one before.
func (b *bench) cargoEdit() error {
	const crates, functions = 6, 200
	dir := filepath.Join(b.work, "workspace")
	files := []string{"Cargo.toml", "[workspace]\nmembers = [\"c*\"]\nresolver = \"2\"\n", ".gitignore", "/target\n"}
	for i := range crates {
		manifest := fmt.Sprintf("[package]\nname = \"c%d\"\nversion = \"0.1.0\"\nedition = \"2021\"\n", i)
		source := "pub const EDITED: u64 = 0; // edited\n#[test]\nfn counts() { assert!(!f0(1).is_empty()); }\n"
		for f := range functions {
			source += fmt.Sprintf("pub fn f%d(n: u64) -> Vec<String> { (0..=n).map(|i| (i + %[1]d + EDITED).to_string()).collect() }\n", f)
		}
		if i > 0 {
			manifest += fmt.Sprintf("[dependencies]\nc%d = { path = \"../c%[1]d\" }\n", i-1)
			source += fmt.Sprintf("pub use c%d::f1 as below;\n", i-1)
		}
		files = append(files, fmt.Sprintf("c%d/Cargo.toml", i), manifest, fmt.Sprintf("c%d/src/lib.rs", i), source)
	}
	if err := writeFiles(dir, files...); err != nil {
		return err
	}
	return b.compareBuild("cargo workspace, one edit", dir, "cargo test --workspace --lib", fmt.Sprintf("c%d/src/lib.rs", crates-2), "target")
}
