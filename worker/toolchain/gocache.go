package toolchain

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"strings"
	"time"
)

// maxResultLine leaves room for the packages that -coverpkg lists.
const maxResultLine = 128 << 10

// eachGoResult visits the entries of a build cache that hold a test's pass and
// were written since a time. An entry of an unknown form is an error.
//
// Go writes over an entry in place, which does not change its folder's time.
// So an entry that must be seen again has to be removed, not emptied.
func eachGoResult(home fs.FS, cache string, since time.Time, visit func(entry, importPath string)) error {
	eachNew := func(dir string, do func(name string, info fs.FileInfo) error) error {
		entries, err := fs.ReadDir(home, dir)
		for i := 0; i < len(entries) && err == nil; i++ {
			var info fs.FileInfo
			if info, err = entries[i].Info(); err == nil && !info.ModTime().Before(since) {
				err = do(path.Join(dir, info.Name()), info)
			}
		}
		return err
	}
	return eachNew(cache, func(dir string, info fs.FileInfo) error {
		if !info.IsDir() || len(info.Name()) != 2 {
			return nil
		}
		return eachNew(dir, func(entry string, info fs.FileInfo) error {
			if !strings.HasSuffix(entry, "-a") || info.Mode().IsRegular() && info.Size() == 0 {
				return nil
			}
			importPath, err := goResultOf(home, cache, entry)
			if importPath != "" {
				visit(entry, importPath)
			}
			return err
		})
	})
}

// goResultOf returns "" for an entry that go would not replay as a pass.
func goResultOf(home fs.FS, cache, entry string) (importPath string, err error) {
	line, err := readEnd(home, entry, 1<<10)
	fields := strings.Fields(string(line)) // version, action, output, size, time
	if err != nil || len(fields) != 5 || fields[0] != "v1" || len(fields[2]) != 64 {
		return "", errors.Join(err, fmt.Errorf("%s has an unknown form", entry))
	}
	end, err := readEnd(home, path.Join(cache, fields[2][:2], fields[2]+"-d"), maxResultLine)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, errNotRegular) { // trimmed, or a cached program
		return "", nil
	}
	end, complete := bytes.CutSuffix(end, []byte("\n"))
	start := bytes.LastIndexByte(end, '\n') + 1
	if complete && start == 0 && len(end) == maxResultLine-1 {
		return "", fmt.Errorf("%s ends in too long a line", entry)
	}
	rest, passed := bytes.CutPrefix(end[start:], []byte("ok  \t"))
	if name, _, _ := bytes.Cut(rest, []byte("\t")); passed {
		return string(name), err
	}
	return "", err
}
