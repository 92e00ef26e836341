package manifest

import (
	"io/fs"
	"math/bits"
	"path"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"
)

// Coverage says how much of a folder a [Matcher] takes.
type Coverage int

// None and All are certain. Some means that the folder's entries must be asked about one by one.
const (
	None Coverage = iota
	Some
	All
)

// A Matcher chooses files by globs. The last glob that matches a file, or a
// folder above it, decides. Paths are relative to the tree's root, which is ""
// or ".". A nil Matcher takes everything.
type Matcher struct {
	globs []glob
	// byDefault is set when all globs exclude, and so start from the whole tree.
	byDefault bool
	key       string
}

// maxGlobSegments lets the positions in a glob fit one word.
const maxGlobSegments = 60

type glob struct {
	text    string
	exclude bool
	// base is the folder that segments start from. It is no pattern, whatever its name holds.
	base     string
	segments []string
}

// InputMatcher returns what the task sees when the manifest's folder is dir.
// It is nil for the whole tree.
func (t *Task) InputMatcher(dir string) *Matcher { return NewMatcher(dir, t.Inputs) }

// NewMatcher compiles globs that [Parse] accepted, relative to dir. It is nil without any.
func NewMatcher(dir string, globs []string) *Matcher {
	if len(globs) == 0 {
		return nil
	}
	if dir == "." {
		dir = ""
	}
	m := &Matcher{byDefault: true, key: dir + "\x00" + strings.Join(globs, "\x00")}
	for _, text := range globs {
		pattern, exclude := strings.CutPrefix(text, "!")
		g := glob{text: text, exclude: exclude, base: dir}
		if strings.HasPrefix(pattern, "/") {
			g.base = ""
		}
		for segment := range strings.SplitSeq(pattern, "/") {
			repeats := segment == "**" && len(g.segments) > 0 && g.segments[len(g.segments)-1] == "**"
			if segment != "" && segment != "." && !repeats {
				g.segments = append(g.segments, segment)
			}
		}
		// Whatever matches a folder takes all below it, so these are the same.
		if last := len(g.segments) - 1; last >= 0 && g.segments[last] == "**" {
			g.segments[last] = "*"
		}
		m.globs = append(m.globs, g)
		m.byDefault = m.byDefault && exclude
	}
	return m
}

// Key is equal for matchers that were made from the same folder and globs.
func (m *Matcher) Key() string {
	if m == nil {
		return ""
	}
	return m.key
}

// Match reports whether the file is taken.
func (m *Matcher) Match(file string) bool {
	if m == nil {
		return true
	}
	for i := len(m.globs) - 1; i >= 0; i-- {
		if matched, _ := m.globs[i].follow(file); matched {
			return !m.globs[i].exclude
		}
	}
	return m.byDefault
}

// Folder tells, without looking inside, how much of the folder is taken.
func (m *Matcher) Folder(dir string) Coverage {
	if m == nil {
		return All
	}
	var mayTake, mayLeave bool
	taken := m.byDefault
	for i := len(m.globs) - 1; i >= 0; i-- {
		g := &m.globs[i]
		coverage := g.folder(dir)
		if coverage == All {
			taken = !g.exclude
			break
		}
		if coverage == Some {
			mayTake, mayLeave = mayTake || !g.exclude, mayLeave || g.exclude
		}
	}
	switch {
	case taken && !mayLeave:
		return All
	case !taken && !mayTake:
		return None
	}
	return Some
}

// Names returns, in order, the only entries of a folder at or below which
// anything is taken, if the globs spell them out. It spares a large folder a
// reading for each task that names a part of it.
func (m *Matcher) Names(dir string) (names []string, spelled bool) {
	if m == nil || m.byDefault {
		return nil, false
	}
	for i := range m.globs {
		if g := &m.globs[i]; !g.exclude {
			own, spelled := g.names(dir)
			if !spelled {
				return nil, false
			}
			names = append(names, own...)
		}
	}
	slices.Sort(names)
	return slices.Compact(names), true
}

func (g *glob) names(dir string) (names []string, spelled bool) {
	if dir == "." {
		dir = ""
	}
	if rest, above := below(dir, g.base); above && dir != g.base {
		next, _, _ := strings.Cut(rest, "/")
		return []string{next}, true
	}
	matched, live := g.follow(dir)
	for ; !matched && live != 0; live &= live - 1 {
		names = append(names, g.segments[bits.TrailingZeros64(live)])
	}
	return names, !matched && !slices.ContainsFunc(names, hasWildcard)
}

// Unmatched returns the including globs that match no file of the tree. It
// reads only folders that could hold a match, and stops at the first.
func (m *Matcher) Unmatched(tree fs.FS) []string {
	if m == nil {
		return nil
	}
	var unmatched []string
	for i := range m.globs {
		if g := &m.globs[i]; !g.exclude && !g.occurs(tree, ".") {
			unmatched = append(unmatched, g.text)
		}
	}
	return unmatched
}

func (g *glob) occurs(tree fs.FS, dir string) bool {
	for _, entry := range g.candidates(tree, dir) {
		name := path.Join(dir, entry.Name())
		if !entry.IsDir() {
			if matched, _ := g.follow(name); matched {
				return true
			}
		} else if g.folder(name) != None && g.occurs(tree, name) {
			return true
		}
	}
	return false
}

// candidates leaves out what cannot be read, which offers no match.
func (g *glob) candidates(tree fs.FS, dir string) (entries []fs.DirEntry) {
	names, spelled := g.names(dir)
	if !spelled {
		entries, _ = fs.ReadDir(tree, dir)
		return entries
	}
	for _, name := range names {
		if info, err := fs.Lstat(tree, path.Join(dir, name)); err == nil {
			entries = append(entries, fs.FileInfoToDirEntry(info))
		}
	}
	return entries
}

func (g *glob) folder(dir string) Coverage {
	if dir == "." {
		dir = ""
	}
	if _, above := below(dir, g.base); above && dir != g.base {
		return Some
	}
	matched, live := g.follow(dir)
	last := len(g.segments) - 1
	switch {
	case matched, live != 0 && g.segments[last] == "*" && live&(1<<last) != 0:
		return All
	case live != 0:
		return Some
	}
	return None
}

// follow runs a path through the glob. It reports whether the path or a folder
// above it matches, or else has bit i set if a longer path could go on at segment i.
func (g *glob) follow(name string) (matched bool, live uint64) {
	rest, ok := below(g.base, name)
	if !ok {
		return false, 0
	}
	done := uint64(1) << len(g.segments)
	live = g.enter(0)
	for rest != "" && live != 0 && live&done == 0 {
		var part string
		part, rest, _ = strings.Cut(rest, "/")
		var next uint64
		for ; live != 0; live &= live - 1 {
			i := bits.TrailingZeros64(live)
			if g.segments[i] == "**" {
				next |= g.enter(i)
			} else if matchSegment(g.segments[i], part) {
				next |= g.enter(i + 1)
			}
		}
		live = next
	}
	return live&done != 0, live
}

// enter returns position i, and the one after it if "**" may match nothing there.
func (g *glob) enter(i int) uint64 {
	if i < len(g.segments) && g.segments[i] == "**" {
		return 3 << i
	}
	return 1 << i
}

// below returns name relative to dir, if it is dir or lies in it.
func below(dir, name string) (rest string, ok bool) {
	if dir == "" {
		return name, true
	}
	if rest, ok = strings.CutPrefix(name, dir); !ok || rest == "" {
		return "", ok
	}
	return strings.CutPrefix(rest, "/")
}

// matchSegment also takes a name spelled exactly like the pattern, such as a route folder "[id]".
func matchSegment(pattern, name string) bool {
	switch {
	case pattern == name:
		return true
	case pattern[0] == '*' && !hasWildcard(pattern[1:]):
		return strings.HasSuffix(name, pattern[1:])
	}
	return hasWildcard(pattern) && doublestar.MatchUnvalidated(pattern, name)
}

func hasWildcard(pattern string) bool {
	for i := range len(pattern) {
		switch pattern[i] {
		case '*', '?', '[', '{', '\\':
			return true
		}
	}
	return false
}
