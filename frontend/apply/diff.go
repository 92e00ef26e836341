package apply

import (
	"bytes"
	"fmt"
	"io"
	"strings"

	"github.com/rogpeppe/go-internal/diff"

	"github.com/ciresk/ciresk/frontend/api"
	"github.com/ciresk/ciresk/frontend/plaintext"
)

const (
	maxDiffBytes = 64 << 10
	// maxTextBytes is the size above which a file is described, and not compared line by line.
	maxTextBytes = 4 << 20
)

// diff returns the plan as a unified diff.
func (p *plan) diff(content *staging) (text string, cut bool, err error) {
	var out strings.Builder
	for i, c := range p.changes {
		part, err := p.describe(c, content)
		if err != nil {
			return "", false, fmt.Errorf("compare %q with the job's: %w", c.Path, err)
		}
		part = plaintext.Clean(part)
		if room := maxDiffBytes - out.Len(); len(part) > room {
			out.WriteString(part[:strings.LastIndexByte(part[:room], '\n')+1])
			fmt.Fprintf(&out, "[cut at %d KiB, in file %d of %d]\n", maxDiffBytes>>10, i+1, len(p.changes))
			return out.String(), true, nil
		}
		out.WriteString(part)
	}
	return out.String(), false, nil
}

func (p *plan) describe(c api.Change, content *staging) (string, error) {
	oldName, before, err := side("a/"+c.Path, c.Before, func() ([]byte, error) { return p.root.ReadFile(c.Path) })
	if err != nil {
		return "", err
	}
	newName, after, err := side("b/"+c.Path, c.After, func() ([]byte, error) { return io.ReadAll(content.open(c.After.Digest)) })
	if err != nil {
		return "", err
	}
	text := string(diff.Diff(oldName, before, newName, after))
	if text == "" {
		text = fmt.Sprintf("diff %s %s\n", oldName, newName)
	}
	if c.Before != nil && c.After != nil && c.Before.Executable != c.After.Executable {
		text += fmt.Sprintf("[executable: %t, was %t]\n", c.After.Executable, c.Before.Executable)
	}
	return text, nil
}

// side returns the name and the text by which one version of a file is shown.
func side(name string, f *api.File, read func() ([]byte, error)) (string, []byte, error) {
	switch {
	case f == nil:
		return "/dev/null", nil, nil
	case f.Target != "":
		return name, fmt.Appendf(nil, "[link to %q]\n", f.Target), nil
	case f.Digest.Size <= maxTextBytes:
		if data, err := read(); err != nil || bytes.IndexByte(data, 0) < 0 {
			return name, data, err
		}
	}
	return name, fmt.Appendf(nil, "[%d bytes, SHA-256 %.12s]\n", f.Digest.Size, f.Digest.Hex()), nil
}
