package toolchain

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// A stamp changes whenever its file does. The zero stamp is a missing file.
type stamp struct {
	Size     int64       `json:"s,omitempty"`
	Modified int64       `json:"m,omitempty"`
	Changed  int64       `json:"c,omitempty"`
	Inode    uint64      `json:"i,omitempty"`
	Mode     fs.FileMode `json:"p,omitempty"`
	// Listed marks a folder whose entries matter. Of any other folder, only
	// that it exists does.
	Listed bool `json:"l,omitempty"`
}

// clockTick bounds how long a second write can go by without a new timestamp.
const clockTick = 20 * time.Millisecond

func stampOf(path string) stamp {
	info, err := os.Stat(path)
	if err != nil {
		return stamp{}
	}
	return newStamp(info, false)
}

func newStamp(info fs.FileInfo, listed bool) stamp {
	s := stamp{Mode: info.Mode(), Listed: listed}
	changed, inode := changeAndInode(info)
	s.Inode = inode
	if listed || !info.IsDir() {
		s.Size, s.Modified, s.Changed = info.Size(), info.ModTime().UnixNano(), changed
	}
	return s
}

// stamps record every file that a conclusion was drawn from. Reading through
// their methods is what keeps the record complete.
type stamps map[string]stamp

// hold reports whether every file is as it was.
func (s stamps) hold() bool {
	for path, was := range s {
		var now stamp
		if info, err := os.Stat(path); err == nil {
			now = newStamp(info, was.Listed)
		}
		if now != was {
			return false
		}
	}
	return true
}

// stat follows links, and returns nil for a missing file.
func (s stamps) stat(path string) fs.FileInfo { return s.record(path, false) }

func (s stamps) record(path string, listed bool) fs.FileInfo {
	if !filepath.IsAbs(path) {
		return nil
	}
	var now stamp
	info, err := os.Stat(path)
	if err == nil {
		now = newStamp(info, listed)
		if time.Since(time.Unix(0, now.Changed)).Abs() < clockTick {
			now.Size = -1 // Too recent to vouch for: it will never hold.
		}
	}
	if was, seen := s[path]; !seen || listed && !was.Listed {
		s[path] = now
	}
	if err != nil {
		return nil
	}
	return info
}

func (s stamps) isDir(path string) bool {
	info := s.stat(path)
	return info != nil && info.IsDir()
}

func (s stamps) isFile(path string) bool {
	info := s.stat(path)
	return info != nil && info.Mode().IsRegular()
}

// read returns nothing for a file that is missing or unreadable.
func (s stamps) read(path string) string {
	if !s.isFile(path) {
		return ""
	}
	data, _ := os.ReadFile(path)
	return strings.TrimPrefix(string(data), "\ufeff")
}

func (s stamps) list(dir string) []fs.DirEntry {
	if info := s.record(dir, true); info == nil || !info.IsDir() {
		return nil
	}
	entries, _ := os.ReadDir(dir)
	return entries
}

// glob matches a slash-separated pattern below root, which is taken literally.
func (s stamps) glob(root, pattern string) []string {
	if root == "" {
		return nil
	}
	paths := []string{root}
	for part := range strings.SplitSeq(pattern, "/") {
		var next []string
		for _, dir := range paths {
			if !strings.Contains(part, "*") {
				if path := filepath.Join(dir, part); s.stat(path) != nil {
					next = append(next, path)
				}
				continue
			}
			for _, entry := range s.list(dir) {
				if ok, _ := filepath.Match(part, entry.Name()); ok {
					next = append(next, filepath.Join(dir, entry.Name()))
				}
			}
		}
		paths = next
	}
	return paths
}

// Hashing every compiler whole would hold up a worker's first task for seconds.
// Past wholeLimit a file is known by its size, its time and both of its ends,
// where linkers put the build id.
const (
	wholeLimit = 2 << 20
	sampleSize = 64 << 10
)

func (s stamps) fingerprint(path string) string {
	info := s.stat(path)
	if info == nil || !info.Mode().IsRegular() {
		return ""
	}
	f, err := os.Open(path)
	if err != nil {
		return outline(info)
	}
	defer f.Close()
	content := io.LimitReader(f, wholeLimit)
	if info.Size() > wholeLimit {
		content = io.MultiReader(strings.NewReader(outline(info)),
			io.NewSectionReader(f, 0, sampleSize), io.NewSectionReader(f, info.Size()-sampleSize, sampleSize))
	}
	h := sha256.New()
	if _, err := io.Copy(h, content); err != nil {
		return outline(info)
	}
	return hex.EncodeToString(h.Sum(nil))
}

func outline(info fs.FileInfo) string {
	return fmt.Sprint(info.Size(), info.ModTime().UnixNano())
}

func digest(parts ...string) string {
	h := sha256.New()
	for _, part := range parts {
		fmt.Fprintf(h, "%d:%s", len(part), part)
	}
	return hex.EncodeToString(h.Sum(nil)[:12])
}

func sortedKeys[M ~map[string]V, V any](m M) []string { return slices.Sorted(maps.Keys(m)) }

// within reports whether path is dir or lies below it.
func within(path, dir string) bool {
	rest, ok := strings.CutPrefix(path, strings.TrimSuffix(dir, string(filepath.Separator)))
	return ok && dir != "" && (rest == "" || rest[0] == filepath.Separator)
}

func realPath(path string) string {
	if resolved, err := filepath.EvalSymlinks(path); err == nil {
		return resolved
	}
	return path
}
