package targets

import (
	"bytes"
	"path"
	"strings"
)

const (
	quotes         = "\"'`"
	maxLiteralSize = 500
)

// upwardPaths finds the string literals that climb out of a folder, such as
// "../lib/a.json" or the arguments of Join("..", "lib"). Through them one
// package can use another without declaring it. Where a literal turns into a
// pattern or a template, the folder up to there counts.
func upwardPaths(source []byte) []string {
	var paths []string
	for from := 0; ; {
		i := bytes.Index(source[from:], []byte(".."))
		if i < 0 {
			return paths
		}
		at := from + i
		from = at + 2
		if !startsPath(source[:at]) || from == len(source) || !strings.ContainsRune(quotes+"/", rune(source[from])) {
			continue
		}
		name, length := readPath(source[at:min(len(source), at+maxLiteralSize)])
		paths, from = append(paths, name), at+length
	}
}

// downwardPaths finds literals such as "./cmd/tool", by which a Go test can
// build a package below its own. "./..." stands for all of them.
func downwardPaths(source []byte) []string {
	var paths []string
	for {
		_, rest, found := bytes.Cut(source, []byte(`"./`))
		if !found {
			return paths
		}
		name, _ := readPath(rest[:min(len(rest), maxLiteralSize)])
		paths, source = append(paths, path.Clean(strings.TrimSuffix(name, "..."))), rest
	}
}

// startsPath allows for "./../a", "file:../a", "file://../a", "${dir}/../a" and "cd ../a".
func startsPath(before []byte) bool {
	before, slash := bytes.CutSuffix(before, []byte("/"))
	if slash {
		before = bytes.TrimSuffix(bytes.TrimSuffix(before, []byte(".")), []byte("/"))
	}
	return len(before) > 0 && strings.ContainsRune(quotes+":}>=", rune(before[len(before)-1])) ||
		bytes.HasSuffix(before, []byte("cd "))
}

func readPath(text []byte) (name string, length int) {
	for {
		end := bytes.IndexAny(text[length:], quotes+"\n\\$*?%{&;")
		if end < 0 {
			end = len(text) - length
		}
		part := string(text[length : length+end])
		length += end
		if length == len(text) || !strings.ContainsRune(quotes, rune(text[length])) {
			if !strings.HasSuffix(part, " ") {
				part = part[:strings.LastIndexByte(part, '/')+1]
			}
			return path.Join(name, strings.TrimSpace(part)), length
		}
		name = path.Join(name, part)
		next, more := bytes.CutPrefix(text[length+1:], []byte(","))
		next = bytes.TrimLeft(next, " ")
		// Only a path that is still climbing is surely continued by the next argument.
		if !more || path.Base(name) != ".." || len(next) == 0 || next[0] != text[length] {
			return name, length
		}
		length = len(text) - len(next) + 1
	}
}
