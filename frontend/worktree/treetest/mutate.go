package treetest

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
)

// Mutate makes one random change, to files, ignore rules or git's index, and
// describes it. Names are few, so that changes meet; one that cannot be made is skipped.
func (r Repo) Mutate(rng *rand.Rand) string {
	r.T.Helper()
	pick := func(from ...string) string { return from[rng.IntN(len(from))] }
	dir := func() string { return pick("", "", "a/", "b/", "a/b/", "a/out/", "out/", "b/é c/") }
	file := func() string { return dir() + pick("x.go", "y.go", "z.log", "keep.log", "out", ":odd*") }
	folder := func() string { return pick("a", "b", "a/b", "out", "a/out") }
	rules := func() string {
		var text strings.Builder
		for range rng.IntN(4) {
			text.WriteString(pick("*.log", "!keep.log", "out/", "/out", "b", "y.go", "!y.go", "a/b/x.go") + "\n")
		}
		return text.String()
	}
	write := func(path, content string) {
		if info, err := os.Lstat(r.Path(path)); err != nil || info.Mode().IsRegular() {
			_ = os.MkdirAll(filepath.Dir(r.Path(path)), 0o755)
			_ = os.WriteFile(r.Path(path), []byte(content), 0o644)
		}
	}
	path, content := file(), fmt.Sprintf("%04d", rng.IntN(10_000))
	action := pick("write", "write", "write", "write", "backdate", "save", "remove", "chmod", "rename", "link",
		"move folder", "swap folders", "remove folder", "ignore", "ignore", "exclude", "add", "force", "untrack")
	switch action {
	case "write":
		write(path, content)
	case "backdate":
		if info, err := os.Lstat(r.Path(path)); err == nil && info.Mode().IsRegular() {
			write(path, content)
			must(r.T, os.Chtimes(r.Path(path), info.ModTime(), info.ModTime()))
		}
	case "save":
		write("saving", content)
		_ = os.Rename(r.Path("saving"), r.Path(path))
	case "remove":
		_ = os.Remove(r.Path(path))
	case "chmod":
		_ = os.Chmod(r.Path(path), 0o744|os.FileMode(rng.IntN(2))*0o011)
	case "rename":
		_ = os.Rename(r.Path(path), r.Path(file()))
	case "link":
		_ = os.Remove(r.Path(path))
		_ = os.Symlink(pick("nowhere", "x.go", "../none"), r.Path(path))
	case "move folder":
		path = folder()
		_ = os.Rename(r.Path(path), r.Path(folder()))
	case "swap folders":
		for _, move := range [][2]string{{"a", "swapping"}, {"b", "a"}, {"swapping", "b"}} {
			_ = os.Rename(r.Path(move[0]), r.Path(move[1]))
		}
	case "remove folder":
		path = folder()
		_ = os.RemoveAll(r.Path(path))
	case "ignore":
		path = dir() + ".gitignore"
		write(path, rules())
	case "exclude":
		write(".git/info/exclude", rules())
	case "add":
		r.Git("add", "-A")
	case "force":
		r.Git("add", "-A", "--force")
	case "untrack":
		r.Git("rm", "-rqf", "--cached", "--ignore-unmatch", "--", ":(literal)"+strings.Split(path, "/")[0])
	}
	return action + " " + path
}
