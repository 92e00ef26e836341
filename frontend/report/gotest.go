package report

import (
	"encoding/json"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/ciresk/ciresk/frontend/api"
	"github.com/ciresk/ciresk/frontend/plaintext"
)

// Plain output names a package only after its tests, so they are held until then, up to these limits.
const (
	maxHeldGoTests    = MaxFailedTests + MaxOtherTests
	maxHeldGoBytes    = 16 << 20
	maxHeldGoPackages = 1000
)

// goTest reads `go test`, plain, -v and -json. JSON events wrap the same text,
// so they are only sorted by package here.
type goTest struct {
	plain     goPackage
	byPackage map[string]*goPackage
	held      goHeld
}

// goHeld counts what all unfinished packages hold.
type goHeld struct{ tests, bytes int }

// A goPackage is the output of one test binary.
type goPackage struct {
	byName  map[string]*goCase
	cases   []*goCase
	current *goCase
	crash   goCrash
}

type goCase struct {
	name string
	// status is empty while it runs.
	status api.TestStatus
	ms     int64
	paused bool
	// indent is that of its result line. What follows further in is its own.
	indent int
	output block
	crash  *finding
}

func (g *goTest) read(s *stream, line string) bool {
	if strings.HasPrefix(line, `{"Time":"`) || strings.HasPrefix(line, `{"Action":"`) || strings.HasPrefix(line, `{"ImportPath":"`) {
		return g.readEvent(s, line)
	}
	return g.plain.read(s, &g.held, line)
}

func (g *goTest) readEvent(s *stream, line string) bool {
	var event struct{ Action, Package, Test, Output string }
	if !strings.Contains(line, `"Output":`) {
		return true
	}
	if json.Unmarshal([]byte(line), &event) != nil {
		return false
	}
	text, _, _ := strings.Cut(plaintext.Clean(event.Output), "\n")
	if event.Action == "build-output" {
		if !strings.HasPrefix(text, "{") {
			s.read(text)
			s.last = g
		}
		return true
	}
	name := ownName(plaintext.Clean(event.Package))
	pkg := g.byPackage[name]
	if pkg == nil {
		if len(g.byPackage) == maxHeldGoPackages {
			return true
		}
		if pkg = new(goPackage); g.byPackage == nil {
			g.byPackage = map[string]*goPackage{}
		}
		g.byPackage[name] = pkg
	}
	if c := pkg.byName[event.Test]; c != nil && c != pkg.current {
		pkg.current, c.indent = c, 0
	}
	pkg.read(s, &g.held, text)
	if _, _, ended := goPackageResult(text); ended {
		delete(g.byPackage, name)
	}
	return true
}

func (g *goTest) finish(s *stream) {
	g.plain.flush(s, &g.held, "", !s.growing)
	for _, name := range slices.Sorted(maps.Keys(g.byPackage)) {
		g.byPackage[name].flush(s, &g.held, name, !s.growing)
	}
	g.byPackage = nil
}

func goPackageResult(line string) (pkg string, failed, ok bool) {
	if pkg, failed = strings.CutPrefix(line, "FAIL\t"); !failed {
		if pkg, ok = strings.CutPrefix(line, "ok  \t"); !ok {
			return "", false, false
		}
	}
	if end := strings.IndexAny(pkg, " \t"); end >= 0 {
		pkg = pkg[:end]
	}
	return pkg, failed, true
}

func (p *goPackage) read(s *stream, held *goHeld, line string) bool {
	if pkg, failed, ok := goPackageResult(line); ok {
		// The go command prints this between the lines of a package that did build.
		if !strings.HasSuffix(line, " failed]") {
			p.flush(s, held, pkg, failed)
		}
		return true
	}
	if p.crash.read(s, line, p.current) {
		return true
	}
	if rest, ok := strings.CutPrefix(line, "=== "); ok {
		verb, name, _ := strings.Cut(rest, " ")
		if verb != "RUN" && verb != "CONT" && verb != "NAME" && verb != "PAUSE" {
			return false
		}
		if p.current = p.open(s, held, strings.TrimSpace(name)); p.current != nil {
			p.current.paused, p.current.indent = verb == "PAUSE", 0
		}
		return true
	}
	if strings.HasSuffix(line, "s)") && p.readResult(s, held, line) {
		return true
	}
	c := p.current
	if c == nil {
		return false
	}
	indent := indentOf(line)
	if line == "FAIL" || line == "PASS" {
		p.current = nil
		return true
	}
	if indent == 0 && (c.status != api.TestFailed || !strings.HasPrefix(c.name, "Example")) {
		return false
	}
	for indent > 0 && indent <= c.indent && p.parent(c) != nil {
		c = p.parent(c)
	}
	if p.current = c; c.status != api.TestPassed && held.bytes < maxHeldGoBytes {
		held.bytes -= c.output.bytes
		c.output.add(line)
		held.bytes += c.output.bytes
	}
	return true
}

// readResult takes "--- FAIL: TestA (0.01s)", also after output that did not end its line.
func (p *goPackage) readResult(s *stream, held *goHeld, line string) bool {
	before, rest, _ := cutLast(line, "--- ")
	verb, rest, _ := strings.Cut(rest, ": ")
	var status api.TestStatus
	switch verb {
	case "PASS":
		status = api.TestPassed
	case "FAIL":
		status = api.TestFailed
	case "SKIP":
		status = api.TestSkipped
	default:
		return false
	}
	name, ms := cutTime(rest)
	top, _, nested := strings.Cut(name, "/")
	indent := indentOf(before)
	if quoted := indent > 0 && (indent < len(before) || !nested || p.byName[top] == nil); quoted || strings.Contains(name, " ") {
		return false
	}
	c := p.open(s, held, name)
	if p.current = c; c == nil {
		s.addTest("", api.Test{Name: name, Status: status}, false)
		return true
	}
	c.indent, c.ms = indent, ms
	if c.status != api.TestFailed {
		c.status = status
	}
	if c.status == api.TestPassed {
		held.bytes -= c.output.bytes
		c.output.take()
	}
	return true
}

func (p *goPackage) open(s *stream, held *goHeld, name string) *goCase {
	name = shorten(name, maxNameBytes)
	if c := p.byName[name]; c != nil {
		return c
	}
	if name == "" || held.tests >= maxHeldGoTests {
		return nil
	}
	if p.byName == nil {
		p.byName = map[string]*goCase{}
	}
	c := &goCase{name: strings.Clone(name)}
	p.byName[c.name] = c
	p.cases = append(p.cases, c)
	held.tests++
	return c
}

// parent allows for slashes in a subtest's own name.
func (p *goPackage) parent(c *goCase) *goCase {
	for name, nested := c.name, true; nested; {
		if name, _, nested = cutLast(name, "/"); nested && p.byName[name] != nil {
			return p.byName[name]
		}
	}
	return nil
}

// flush lists the leaves, and the parents that failed for a reason of their own.
func (p *goPackage) flush(s *stream, held *goHeld, pkg string, failed bool) {
	crashed := p.crash.blame(s, p, held)
	isParent, hasFailedChild := map[*goCase]bool{}, map[*goCase]bool{}
	for _, c := range slices.Backward(p.cases) {
		if c.status == "" && failed && !crashed && !c.paused && !isParent[c] {
			c.status = api.TestFailed
			c.crash = &finding{message: []string{"the test was still running when its output ended"}}
		}
		if parent := p.parent(c); parent != nil {
			isParent[parent] = true
			hasFailedChild[parent] = hasFailedChild[parent] || hasFailedChild[c] || c.status == api.TestFailed
		}
	}
	for _, c := range p.cases {
		held.tests--
		held.bytes -= c.output.bytes
		if c.status == "" || isParent[c] && c.status != api.TestFailed {
			continue
		}
		var f finding
		if lines := c.output.take(); c.status == api.TestFailed {
			f = explainGo(&s.place, pkg, lines)
			if c.crash != nil {
				f.message = append(slices.Clip(c.crash.message), f.message...)
				f.location = firstKnown(c.crash.location, f.location)
			} else if race := p.crash.race; race.file != "" && slices.ContainsFunc(f.message, isRaceNotice) {
				f.location = firstKnown(f.location, race)
			}
			if hasFailedChild[c] && (f.file == "" || isGoLog(&s.place, f.location)) {
				continue
			}
		} else if entries := goEntries(lines); len(entries) > 0 {
			f.message = entries[len(entries)-1].lines
		}
		t := f.test(pkg, c.name)
		t.Status, t.DurationMS = c.status, c.ms
		s.addTest("", t, false)
	}
	*p = goPackage{}
}

func firstKnown(a, b location) location {
	if a.file != "" {
		return a
	}
	return b
}

// A goEntry is the output of one call to t.Log, t.Error or their like.
type goEntry struct {
	ref   reference
	lines []string
}

func goEntries(lines []string) []goEntry {
	var entries []goEntry
	for _, line := range lines {
		ref, rest, ok := cutReference(unindented(line))
		if text, isEntry := strings.CutPrefix(rest, ":"); ok && isEntry && ref.column == 0 && strings.HasSuffix(ref.path, ".go") {
			entries = append(entries, goEntry{ref, []string{strings.TrimSpace(text)}})
		} else if len(entries) == 0 {
			entries = append(entries, goEntry{lines: []string{"", line}})
		} else {
			last := &entries[len(entries)-1]
			last.lines = append(last.lines, line)
		}
	}
	for i, entry := range entries {
		rest := slices.DeleteFunc(entry.lines[1:], func(line string) bool { return strings.Contains(line, "\tError Trace:") })
		entries[i].lines = append(entry.lines[:1], dedent(rest)...)
	}
	return entries
}

// explainGo leads with the first entry that is an error. Go prints t.Log and
// t.Error alike, so the line of source that made the call tells them apart.
func explainGo(at *place, pkg string, lines []string) finding {
	var f finding
	var logged []string
	var lastLog location
	for _, entry := range goEntries(lines) {
		here := location{line: entry.ref.line}
		switch {
		case entry.ref.path == "":
		case strings.Contains(entry.ref.path, "/"):
			here.file = goFrameFile(at, entry.ref.path)
		case pkg == "" || pkg == "command-line-arguments":
			here.file = at.search(entry.ref.path, "")
		default:
			here.file = at.goFile(path.Join(pkg, entry.ref.path))
		}
		if entry.ref.path == "" || isGoLog(at, here) {
			logged = append(logged, entry.lines...)
			if here.file != "" {
				lastLog = here
			}
			continue
		}
		if here.file != "" && f.file == "" {
			f.location = here
		} else {
			entry.lines[0] = entry.ref.String() + ": " + entry.lines[0]
		}
		f.message = append(f.message, entry.lines...)
	}
	if len(f.message) == 0 {
		f.location = lastLog
	}
	f.message = append(f.message, logged...)
	return f
}

func isGoLog(at *place, here location) bool {
	source := at.sourceLine(here)
	return strings.Contains(source, ".Log(") || strings.Contains(source, ".Logf(")
}
