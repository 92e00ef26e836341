package report

import (
	"path"
	"slices"
	"strings"

	"github.com/ciresk/ciresk/frontend/api"
)

const (
	maxCrashHeadLines = 100
	maxCrashFrames    = 100
)

// A goCrash follows a panic, a timeout or a race report, and keeps the frames that lie in the tree.
type goCrash struct {
	state goCrashState
	// head is the text above the first goroutine.
	head   []string
	frames []goFrame
	// during is the test that printed last before the crash.
	during    *goCase
	function  string
	goroutine int
	// race is the first place in the tree that the first race report names.
	race location
}

type goCrashState int

const (
	noCrash goCrashState = iota
	inCrashHead
	inGoroutines
	inRaceReport
)

type goFrame struct {
	location
	goroutine int
	// test is set if the frame is in a test function.
	test string
}

func (c *goCrash) read(s *stream, line string, current *goCase) bool {
	switch c.state {
	case noCrash:
		if line == "WARNING: DATA RACE" {
			c.state = inRaceReport
			return true
		}
		if !strings.HasPrefix(line, "panic: ") && !strings.HasPrefix(line, "fatal error: ") {
			return false
		}
		*c = goCrash{state: inCrashHead, during: current, race: c.race}
		fallthrough
	case inCrashHead:
		if strings.HasPrefix(line, "goroutine ") {
			c.state, c.goroutine = inGoroutines, 1
		} else if len(c.head) == maxCrashHeadLines || strings.HasPrefix(line, "--- ") || strings.HasPrefix(line, "=== ") {
			// No stack followed, so a test only printed the word.
			*c = goCrash{race: c.race}
			return false
		} else {
			c.head = append(c.head, strings.Clone(shorten(line, blockLineBytes)))
		}
	case inGoroutines:
		return c.readStack(s, line)
	case inRaceReport:
		if line != "" && line[0] != ' ' && !strings.HasSuffix(line, ":") {
			c.state = noCrash
			return strings.HasPrefix(line, "=====")
		}
		if c.race.file == "" {
			c.race = goFrameLocation(&s.place, line)
		}
	}
	return true
}

func (c *goCrash) readStack(s *stream, line string) bool {
	switch {
	case strings.HasPrefix(line, "goroutine "):
		c.goroutine++
	case strings.HasPrefix(line, "\t"):
		if len(c.frames) == maxCrashFrames {
			break
		}
		if at := goFrameLocation(&s.place, line); at.file != "" {
			c.frames = append(c.frames, goFrame{at, c.goroutine, strings.Clone(goTestOf(c.function))})
		}
	case strings.HasSuffix(line, ")") && !strings.HasPrefix(line, "--- "), strings.HasPrefix(line, "created by "):
		c.function = shorten(line, blockLineBytes)
	case line != "" && !strings.HasPrefix(line, "..."):
		c.state = noCrash
		return false
	}
	return true
}

// goTestOf returns "TestA" for "example.com/pkg.TestA.func1(0x1)".
func goTestOf(function string) string {
	for part := range strings.FieldsFuncSeq(path.Base(function), func(r rune) bool { return r == '.' || r == '(' || r == ' ' }) {
		if part != "TestMain" && isGoTestName(part) {
			return part
		}
	}
	return ""
}

func isGoTestName(name string) bool {
	return strings.HasPrefix(name, "Test") || strings.HasPrefix(name, "Fuzz") || strings.HasPrefix(name, "Example")
}

func goFrameLocation(at *place, line string) location {
	if ref, _, ok := cutReference(unindented(line)); ok && strings.HasSuffix(ref.path, ".go") {
		if file := goFrameFile(at, ref.path); file != "" {
			return location{file, ref.line}
		}
	}
	return location{}
}

// goFrameFile takes an absolute path, or the import path that -trimpath leaves.
func goFrameFile(at *place, printed string) string {
	file := ""
	if path.IsAbs(printed) {
		file = at.nearby(printed)
	} else if strings.Contains(printed, "/") {
		file = at.goFile(printed)
	}
	if strings.HasPrefix(file, "vendor/") {
		return ""
	}
	return file
}

func isRaceNotice(line string) bool { return strings.Contains(line, "race detected during execution") }

// blame fails the tests that the crash ended, and reports whether there was a crash.
func (c *goCrash) blame(s *stream, p *goPackage, held *goHeld) bool {
	if c.goroutine == 0 {
		return false
	}
	var names []string
	f := c.finding("")
	switch list := slices.Index(c.head, "\trunning tests:"); {
	case list >= 0:
		for _, line := range c.head[list+1:] {
			if name, _, ok := strings.Cut(strings.TrimSpace(line), " ("); ok {
				names = append(names, name)
			}
		}
	case c.during != nil && c.during.status == api.TestFailed && strings.Contains(strings.Join(c.head, ""), "[recovered"):
		// The testing package reports the test and its parents, then panics again.
		names = []string{p.deepestFailure(c.during).name}
	default:
		if i := slices.IndexFunc(c.frames, func(f goFrame) bool { return f.test != "" }); i >= 0 {
			names = []string{c.frames[i].test}
		}
	}
	for _, name := range names {
		if test := p.open(s, held, name); test != nil {
			own := f
			if len(names) > 1 || f.file == "" {
				top, _, _ := strings.Cut(name, "/")
				own = c.finding(top)
			}
			test.status, test.crash = api.TestFailed, &own
		}
	}
	if len(names) == 0 {
		s.addError("panic", f)
	}
	return true
}

// deepestFailure steps from a test to the subtest of it that failed last.
func (p *goPackage) deepestFailure(c *goCase) *goCase {
	for _, other := range slices.Backward(p.cases) {
		if other.status == api.TestFailed && strings.HasPrefix(other.name, c.name+"/") {
			return other
		}
	}
	return c
}

// finding places the crash in the goroutine that runs test, or if that is
// empty in the first that runs any test, else in the first of all.
func (c *goCrash) finding(test string) finding {
	f := finding{message: slices.Clone(c.head)}
	if list := slices.Index(f.message, "\trunning tests:"); list >= 0 {
		f.message = f.message[:list]
	}
	f.message[0], _, _ = strings.Cut(f.message[0], " [recovered")
	goroutine := 1
	firstIsOurs := len(c.frames) > 0 && c.frames[0].goroutine == 1
	if i := slices.IndexFunc(c.frames, func(f goFrame) bool { return f.test != "" && (test == "" || f.test == test) }); i >= 0 && (test != "" || !firstIsOurs) {
		goroutine = c.frames[i].goroutine
	}
	for _, frame := range c.frames {
		if frame.goroutine == goroutine {
			f.addFrame(frame.location)
		}
	}
	return f
}

// addFrame takes a stack's frames in the tree, innermost first. The first is
// the location, and the message lists its callers.
func (f *finding) addFrame(at location) {
	caller := "called from " + reference{path: at.file, line: at.line}.String()
	if f.file == "" {
		f.location = at
	} else if at != f.location && !slices.Contains(f.message, caller) {
		f.message = append(f.message, caller)
	}
}
