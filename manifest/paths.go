package manifest

import (
	"io/fs"
	"path"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"
	"gopkg.in/yaml.v3"
)

// KeepFolders returns the folders that stay warm, sorted and relative to the
// tree's root, when the manifest's folder is dir. Wildcards stand for folders
// of the tree, which is read only if there are any.
func (t *Task) KeepFolders(tree fs.FS, dir string) []string {
	var folders []string
	for _, keep := range t.Keep {
		found := []string{path.Clean(dir)}
		rest, rooted := strings.CutPrefix(keep, "/")
		if rooted {
			found[0] = "."
		}
		for segment := range strings.SplitSeq(rest, "/") {
			var next []string
			for _, parent := range found {
				if !strings.ContainsAny(segment, "*?") {
					next = append(next, path.Join(parent, segment))
					continue
				}
				entries, _ := fs.ReadDir(tree, parent) // What is absent has nothing to keep.
				for _, entry := range entries {
					if entry.IsDir() && matchSegment(segment, entry.Name()) {
						next = append(next, path.Join(parent, entry.Name()))
					}
				}
			}
			found = next
		}
		folders = append(folders, found...)
	}
	slices.Sort(folders)
	return slices.Compact(folders)
}

// ReportGlobs returns the task's reports as doublestar globs from the tree's
// root, when the manifest's folder is dir.
func (t *Task) ReportGlobs(dir string) []string {
	var literal strings.Builder
	for _, r := range dir {
		if strings.ContainsRune(`*?[]{}\`, r) {
			literal.WriteByte('\\')
		}
		literal.WriteRune(r)
	}
	var globs []string
	for _, report := range t.Reports {
		glob, rooted := strings.CutPrefix(report, "/")
		if !rooted {
			glob = path.Join(literal.String(), glob)
		}
		globs = append(globs, glob)
	}
	return globs
}

// treePath cleans a path or a glob, and refuses one that could lead out of the tree.
func (p *parser) treePath(n *yaml.Node, text string) string {
	segments := strings.Split(text, "/")
	switch {
	case text == "" || strings.ContainsAny(text, "\r\n"):
		p.fail(n, "%q is not a path; give one path for each item of the list", text)
	case slices.Contains(segments, ".."):
		p.fail(n, `%q holds ".."; to reach above the task's folder, start at the repository's root with "/"`, text)
	case segments[0] == "~" || segments[0] == "$HOME":
		p.fail(n, "%q is outside the tree; name a path in it (the task's home directory stays warm by itself)", text)
	case len(segments) > maxGlobSegments:
		p.fail(n, "the path has more than %d parts; name a folder higher up", maxGlobSegments)
	}
	for i := range len(text) {
		if text[i] == '\\' && (i+1 == len(text) || !strings.Contains(`*?[]{}!,`, text[i+1:i+2])) {
			p.fail(n, "%q holds a backslash; separate folders with /", text)
		}
	}
	return path.Clean(text)
}

func (p *parser) pattern(n *yaml.Node, text string) string {
	clean := p.treePath(n, text)
	if strings.Count(clean, "{") > 8 {
		p.fail(n, "%q has more than 8 pairs of braces; write it as several globs", text)
	}
	for segment := range strings.SplitSeq(clean, "/") {
		if !doublestar.ValidatePattern(segment) {
			p.fail(n, "%q is not a valid glob; close each [ and { before the next /", text)
		}
	}
	return clean
}

// choosingGlob reads a glob that may exclude.
func (p *parser) choosingGlob(n *yaml.Node) string {
	text := p.text(n)
	if rest, exclude := strings.CutPrefix(text, "!"); exclude {
		return "!" + p.pattern(n, rest)
	}
	clean := p.pattern(n, text)
	if strings.HasPrefix(clean, "!") {
		return "./" + clean
	}
	return clean
}

func (p *parser) reportGlob(n *yaml.Node) string {
	clean := p.pattern(n, p.text(n))
	if strings.HasPrefix(clean, "!") || clean == "." || clean == "/" {
		p.fail(n, "%q names no report; give the JUnit files, as in reports/*.xml", clean)
	}
	return clean
}

func (p *parser) output(n *yaml.Node) string {
	text := p.text(n)
	if path.IsAbs(text) || slices.Contains(strings.Split(text, "/"), "..") {
		p.fail(n, "output %q is outside the task's folder; name a file or a folder below it", text)
	}
	clean := p.treePath(n, strings.TrimSuffix(text, "/**"))
	switch {
	case clean == ".":
		p.fail(n, "the task's whole folder cannot be an output; name a file or a folder below it")
	case strings.ContainsAny(clean, "*?"):
		p.fail(n, "output %q is a glob; name the file, or the folder that holds the files", text)
	}
	return clean
}

func (p *parser) keptFolder(n *yaml.Node) string {
	clean := p.treePath(n, strings.TrimSuffix(p.text(n), "/**"))
	switch {
	case clean == "." || clean == "/":
		p.fail(n, "the whole tree cannot be kept; name the folders that hold build state, such as target")
	case strings.Contains(clean, "**") || strings.ContainsAny(path.Base(clean), "*?"):
		p.fail(n, "keep takes * only for the folders above the kept one, and no **; write it like packages/*/node_modules")
	}
	return clean
}
