package manifest

import (
	"bytes"
	"errors"
	"io"
	"sort"
	"strings"

	"gopkg.in/yaml.v3"
)

// documents returns the first two YAML documents that are not empty.
func documents(data []byte) ([]*yaml.Node, error) {
	var found []*yaml.Node
	decoder := yaml.NewDecoder(bytes.NewReader(data))
	for len(found) < 2 {
		var doc yaml.Node
		if err := decoder.Decode(&doc); errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return nil, err
		}
		if len(doc.Content) > 0 && !isNull(doc.Content[0]) {
			found = append(found, doc.Content[0])
		}
	}
	return found, nil
}

// syntaxError places a YAML error. The library names the line where the
// enclosing block began, or none, so this looks for the shortest start of the
// file that fails in the same way.
func syntaxError(file string, data []byte, cause error) *Error {
	lines := bytes.SplitAfter(data, []byte("\n"))
	ends := make([]int, len(lines))
	end := 0
	for i, line := range lines {
		end += len(line)
		ends[i] = end
	}
	at := sort.Search(len(lines)-1, func(i int) bool {
		_, err := documents(data[:ends[i]])
		return err != nil && err.Error() == cause.Error()
	})
	line := string(lines[at])
	indent := line[:len(line)-len(strings.TrimLeft(line, " \t"))]

	problem := strings.TrimPrefix(cause.Error(), "yaml: ")
	if strings.HasPrefix(problem, "line ") {
		_, problem, _ = strings.Cut(problem, ": ")
	}
	fix := "check the indentation, quotes and brackets"
	switch {
	case strings.Contains(indent, "\t"):
		fix = "indent with spaces, not tabs"
	case strings.Contains(line, "\u00a0") || at > 0 && bytes.Contains(lines[at-1], []byte("\u00a0")):
		fix = "replace the no-break spaces here or on the line above with plain ones"
	case strings.HasPrefix(line, "```"):
		fix = "remove the Markdown fence"
	case strings.Contains(problem, "UTF-8") || strings.Contains(problem, "control characters"):
		fix = "save the file as UTF-8 text"
	case strings.Contains(problem, "alphabetic or numeric") || strings.Contains(problem, "cannot start any token"):
		fix = "put quotes around a value that starts with *, &, @, % or `"
	case strings.Contains(problem, "unknown anchor"):
		fix = "define the anchor above this line, or put quotes around a value that starts with *"
	case strings.Contains(problem, "mapping values"):
		fix = `check the indentation, and put quotes around a value that holds ": "`
	case strings.Contains(line, "{target"):
		fix = "put quotes around a value that holds braces"
	}
	return &Error{File: file, Line: at + 1, Column: len(indent) + 1, Message: "invalid YAML (" + problem + "); " + fix}
}

// lostBang reports whether a scalar was written as "! text". YAML reads that as
// a tag and the library drops it, which would turn "! grep x" into "grep x".
func (p *parser) lostBang(n *yaml.Node) bool {
	if n.Line < 1 || n.Line > len(p.bangLines) {
		return false
	}
	rest := p.bangLines[n.Line-1]
	for column := 1; column < n.Column && len(rest) > 0; column++ {
		rest = rest[1:]
		for len(rest) > 0 && rest[0]&0xC0 == 0x80 {
			rest = rest[1:]
		}
	}
	if n.Anchor != "" {
		rest = bytes.TrimLeft(bytes.TrimPrefix(rest, []byte("&"+n.Anchor)), " ")
	}
	return bytes.HasPrefix(rest, []byte("! "))
}
