package localcell

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// OtherBinary reports whether the cell is one to replace because it runs another build than this program.
func (s State) OtherBinary() bool { return s.Background && s.Binary != binaryStamp() }

func binaryStamp() string {
	self, _ := os.Executable()
	info, err := os.Stat(self)
	if err != nil {
		return self
	}
	return fmt.Sprintf("%s %d %d", self, info.Size(), info.ModTime().UnixNano())
}

// OtherTool names a program on the caller's PATH that the cell's tasks would
// not find, or would find elsewhere. It is empty if there is none: a caller
// with fewer tools, or the same ones in another order, can share the cell.
func (s State) OtherTool() string {
	return otherTool(filepath.SplitList(toolPath()), filepath.SplitList(s.Path))
}

func otherTool(ours, theirs []string) string {
	// Where both lists end alike, they can differ only in what comes before.
	a, b := len(ours), len(theirs)
	for a > 0 && b > 0 && ours[a-1] == theirs[b-1] {
		a, b = a-1, b-1
	}
	for _, dir := range slices.Concat(ours[:a], theirs[:b]) {
		entries, _ := os.ReadDir(dir) // PATH often names folders that do not exist.
		for _, entry := range entries {
			mine := findProgram(ours, entry.Name())
			if mine != nil && !os.SameFile(mine, findProgram(theirs, entry.Name())) {
				return entry.Name()
			}
		}
	}
	return ""
}

func findProgram(dirs []string, name string) os.FileInfo {
	for _, dir := range dirs {
		if info, err := os.Stat(filepath.Join(dir, name)); err == nil && info.Mode().IsRegular() && info.Mode()&0o111 != 0 {
			return info
		}
	}
	return nil
}

// toolPath is PATH without the entries that belong to one repository or one
// command: relative ones, and those that git and npm add for their scripts.
func toolPath() string {
	dirs := slices.DeleteFunc(filepath.SplitList(os.Getenv("PATH")), func(dir string) bool {
		slashed := filepath.ToSlash(dir)
		return !filepath.IsAbs(dir) || dir == os.Getenv("GIT_EXEC_PATH") ||
			strings.HasSuffix(slashed, "/node_modules/.bin") || strings.HasSuffix(slashed, "/node-gyp-bin")
	})
	return strings.Join(dirs, string(filepath.ListSeparator))
}
