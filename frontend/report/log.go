package report

import (
	"fmt"
	"io"
	"path"
	"strings"

	"github.com/ciresk/ciresk/frontend/plaintext"
)

const (
	// maxLineBytes is how much of a line is looked at.
	maxLineBytes = 64 << 10
	// shortestOpening is the length of the shortest line that starts anything in any format.
	shortestOpening = 5
	maxStreams      = 200
)

// A format recognises one tool's output.
type format interface {
	// read reports whether the line was the format's own. It sees most lines of
	// a log, so it must turn down the others by a prefix or a suffix.
	read(s *stream, line string) bool
	// finish records what is still open when the output ends.
	finish(s *stream)
}

// A stream is the output of one process, or of several that take turns.
type stream struct {
	*Evidence
	place   place
	formats []format
	// last took the latest line that any format took. It is asked first, so
	// that text quoted in a failure is not mistaken for another tool's.
	last format
}

func newStream(e *Evidence, cwd string) *stream {
	return &stream{Evidence: e, place: place{locator: e.locator, cwd: cwd}, formats: []format{
		new(goTest), new(cargoTest), new(nextest), new(pytest), new(unittest),
		new(vitest), new(jest), new(mocha), new(nodeTest),
		new(startupFailure), new(rustc), new(eslint), new(compiler),
	}}
}

func (s *stream) read(line string) {
	if s.last != nil && s.last.read(s, line) || len(line) < shortestOpening {
		return
	}
	if s.followFolder(line) {
		return
	}
	asked := s.last
	for _, f := range s.formats {
		if f != asked && f.read(s, line) {
			s.last = f
			return
		}
	}
}

func (s *stream) finish() {
	for _, f := range s.formats {
		f.finish(s)
	}
	s.last = nil
}

// followFolder reads the lines by which make and the Node package managers say where a command runs.
func (s *stream) followFolder(line string) bool {
	switch {
	case strings.HasPrefix(line, "make") || strings.HasPrefix(line, "ninja: "):
		if _, quoted, ok := strings.Cut(line, ": Entering directory "); ok {
			if dir := strings.Trim(quoted, "'`‘’"); path.IsAbs(dir) {
				s.place.enter(dir)
			} else {
				s.place.enter(path.Join(s.place.root, s.place.dir, dir))
			}
			return true
		}
		if strings.Contains(line, ": Leaving directory ") {
			s.place.cwd = ""
			return true
		}
	case strings.HasPrefix(line, "> "):
		id, rest, _ := strings.Cut(line[2:], " ")
		name, _, versioned := cutLast(id, "@")
		if !versioned || name == "" || rest == "" || len(name) > maxNameBytes {
			return false
		}
		s.place.cwd, s.place.npmPackage = "", strings.Clone(name)
		if _, dir, ok := strings.Cut(rest, " /"); ok {
			s.place.enter("/" + dir)
		}
		return true
	}
	return false
}

// A log splits clean text into lines, and lines into streams.
type log struct {
	main *stream
	// labelled are the scripts that pnpm, turbo or bun run side by side, by the label that starts each of their lines.
	labelled map[string]*stream
	order    []*stream
	// skipping is set within a line that came in several writes.
	skipping bool
}

// ParseLog reads a task's output to its end. Output that it does not recognise is no error.
func ParseLog(r io.Reader, paths Paths) (*Evidence, error) { return parseLog(r, paths, false) }

// ParseRunning is [ParseLog] for a task that still runs. A test that has not
// ended is no failure, and an unfinished last line is ignored.
func ParseRunning(r io.Reader, paths Paths) (*Evidence, error) { return parseLog(r, paths, true) }

func parseLog(r io.Reader, paths Paths, growing bool) (e *Evidence, err error) {
	e = &Evidence{locator: newLocator(paths), growing: growing}
	defer e.conclude()
	l := &log{main: newStream(e, "")}
	cleaner := plaintext.NewWriter(l)
	_, err = io.Copy(cleaner, r)
	if err == nil && !growing {
		err = cleaner.Flush()
	}
	if err != nil {
		return nil, fmt.Errorf("read the log: %w", err)
	}
	l.main.finish()
	for _, s := range l.order {
		s.finish()
	}
	e.fromLog = len(e.Tests)
	return e, nil
}

// Write relies on the cleaner to cut only very long lines.
func (l *log) Write(p []byte) (int, error) {
	for text := string(p); text != ""; {
		line, rest, ended := strings.Cut(text, "\n")
		if !l.skipping {
			l.route(plaintext.Cut(line, maxLineBytes))
		}
		text, l.skipping = rest, !ended
	}
	return len(p), nil
}

func (l *log) route(line string) {
	if len(l.labelled) > 0 {
		label, rest, found := strings.Cut(line, ": ")
		if !found {
			label = strings.TrimSuffix(line, ":")
		}
		if s := l.labelled[label]; s != nil {
			s.read(rest)
			return
		}
	}
	if len(line) < shortestOpening || !l.openStream(line) {
		l.main.read(line)
	}
}

// openStream recognises pnpm's "packages/a test$ vitest" and turbo's "a:test: cache miss, executing 1f".
// bun has no such opening, so its first "a test: output" serves.
func (l *log) openStream(line string) bool {
	first, rest, _ := strings.Cut(line, " ")
	if first == "" || len(first) > maxNameBytes || len(l.order) == maxStreams {
		return false
	}
	var label, cwd string
	output, isBun := strings.CutPrefix(rest, "test: ")
	if isBun = isBun && !strings.ContainsAny(first, ":\t"); isBun {
		label = first + " test"
	} else if strings.HasSuffix(first, ":") && strings.HasPrefix(rest, "cache ") && strings.Count(first, ":") > 1 {
		label = first[:len(first)-1]
	} else if script, _, _ := strings.Cut(rest, " "); len(script) > 1 && len(script) < maxNameBytes && strings.HasSuffix(script, "$") {
		file := l.main.place.nearby(path.Join(first, "package.json"))
		if file == "" {
			return false
		}
		label, cwd = first+" "+script[:len(script)-1], path.Dir(file)
	} else {
		return false
	}
	if l.labelled == nil {
		l.labelled = map[string]*stream{}
	}
	s := newStream(l.main.Evidence, cwd)
	l.labelled[strings.Clone(label)] = s
	l.order = append(l.order, s)
	if isBun {
		s.place.npmPackage = strings.Clone(first)
		s.read(output)
	}
	return true
}
