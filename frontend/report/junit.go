package report

import (
	"bufio"
	"bytes"
	"encoding/xml"
	"errors"
	"io"
	"path"
	"strconv"
	"strings"

	"golang.org/x/text/encoding/charmap"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/runes"
	"golang.org/x/text/transform"

	"github.com/ciresk/ciresk/frontend/api"
	"github.com/ciresk/ciresk/frontend/plaintext"
)

// MaxJUnitBytes is how much of one JUnit file is read.
const MaxJUnitBytes = 64 << 20

const (
	maxJUnitDepth = 100
	// escapeStandIn carries the escape character, which tools write though XML
	// forbids it, past the decoder. It is from a private use area.
	escapeStandIn = '\uf81b'
)

// AddJUnit adds the cases of one JUnit file, whose name is relative to the
// tree's root. What cannot be read becomes a note, and the cases before it count.
func (e *Evidence) AddJUnit(name string, r io.Reader, paths Paths) {
	if e.locator == nil {
		e.locator = newLocator(paths)
	}
	defer e.conclude()
	limited := &io.LimitedReader{R: r, N: MaxJUnitBytes + 1}
	j := &junitFile{Evidence: e, place: place{locator: e.locator, cwd: path.Dir(name)}, seen: map[testKey]bool{}}
	err := j.read(newXMLDecoder(limited))
	j.releaseGo()
	switch {
	case limited.N == 0:
		e.note("report %s is over %d MiB; only the cases in its start are listed", name, MaxJUnitBytes>>20)
	case err != nil && j.cases > 0:
		e.note("report %s is cut short or damaged (%v); only the %d cases before that are listed", name, err, j.cases)
	case err != nil:
		e.note("report %s cannot be read (%v); have the tool write JUnit XML there", name, err)
	case j.cases == 0:
		e.note("report %s holds no test cases", name)
	}
}

func newXMLDecoder(r io.Reader) *xml.Decoder {
	buffered := bufio.NewReader(r)
	start, _ := buffered.Peek(100) // A short file is the decoder's to report.
	declaration, _, _ := bytes.Cut(bytes.ToLower(start), []byte("?>"))
	encoding := unicode.UTF8
	if bytes.Contains(declaration, []byte("iso-8859-1")) || bytes.Contains(declaration, []byte("windows-1252")) {
		encoding = charmap.Windows1252
	}
	legal := runes.Map(func(r rune) rune {
		switch {
		case r == 0x1b:
			return escapeStandIn
		case r < ' ' && r != '\t' && r != '\n' && r != '\r', r == 0xfffe, r == 0xffff:
			return ' '
		}
		return r
	})
	d := xml.NewDecoder(transform.NewReader(buffered, transform.Chain(unicode.BOMOverride(encoding.NewDecoder()), legal)))
	d.Strict = false
	d.CharsetReader = func(_ string, decoded io.Reader) (io.Reader, error) { return decoded, nil }
	return d
}

func xmlText(text string) string {
	return plaintext.Clean(strings.ReplaceAll(text, string(escapeStandIn), "\x1b"))
}

func attribute(element xml.StartElement, name string) string {
	for _, a := range element.Attr {
		if a.Name.Local == name {
			return xmlText(plaintext.Cut(a.Value, maxLineBytes))
		}
	}
	return ""
}

// A junitFile is the state of reading one file. Count attributes are often wrong, so none is used.
type junitFile struct {
	*Evidence
	place place
	// open holds the names of the elements around the next token, and suites those of the test suites.
	open, suites []string
	suiteCount   int
	current      *junitCase
	cases        int
	// seen holds this file's cases, since only a repeat within one file is a retry.
	seen map[testKey]bool
	// held are failed Go tests, until it is known whether a subtest is the cause.
	held                    []scopedTest
	heldNames, failedWithin map[testKey]bool
}

type junitCase struct {
	name, class, file string
	line              int
	ms                int64
	status            api.TestStatus
	// summary is the message attribute of the first failure, and details its text.
	summary         string
	details, output block
	// sink takes the text of the element being read.
	sink *block
}

type scopedTest struct {
	scope string
	api.Test
}

func (j *junitFile) read(d *xml.Decoder) error {
	rooted := false
	for {
		token, err := d.RawToken()
		switch {
		case errors.Is(err, io.EOF) && !rooted:
			return errors.New("it holds no XML")
		case errors.Is(err, io.EOF) && len(j.open) > 0:
			return io.ErrUnexpectedEOF
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return err
		}
		switch token := token.(type) {
		case xml.StartElement:
			name := token.Name.Local
			if !rooted && name != "testsuites" && name != "testsuite" {
				return errors.New("its root is <" + name + ">")
			}
			if rooted = true; len(j.open) == maxJUnitDepth {
				return errors.New("it nests too deeply")
			}
			j.open = append(j.open, name)
			j.start(token)
		case xml.EndElement:
			if len(j.open) == 0 || j.open[len(j.open)-1] != token.Name.Local {
				return errors.New("</" + token.Name.Local + "> closes nothing")
			}
			j.open = j.open[:len(j.open)-1]
			j.end(token.Name.Local)
		case xml.CharData:
			if c := j.current; c != nil && c.sink != nil {
				for line := range bytes.Lines(token) {
					c.sink.add(strings.TrimSuffix(xmlText(string(line[:min(len(line), 2*blockLineBytes)])), "\n"))
				}
			}
		}
	}
}

func (j *junitFile) start(element xml.StartElement) {
	c := j.current
	switch name := element.Name.Local; {
	case name == "testsuite":
		j.suites = append(j.suites, ownName(attribute(element, "name")))
		j.suiteCount++
	case name == "testcase":
		c = &junitCase{
			name: attribute(element, "name"), class: attribute(element, "classname"),
			file: attribute(element, "file"), status: api.TestPassed,
		}
		c.line, _ = cutNumber(attribute(element, "line"))
		if seconds, err := strconv.ParseFloat(attribute(element, "time"), 64); err == nil && seconds > 0 && seconds < 1e9 {
			c.ms = int64(seconds * 1000)
		}
		if status := attribute(element, "status"); status == "notrun" || status == "disabled" {
			c.status = api.TestSkipped
		}
		j.current = c
	case c == nil:
	case name == "failure", name == "error", name == "flakyFailure", name == "flakyError":
		status := api.TestFailed
		if strings.HasPrefix(name, "flaky") {
			status = api.TestFlaky
		}
		if c.status != api.TestFailed && c.status != status {
			c.details.take()
			c.status, c.sink = status, &c.details
			if c.summary = attribute(element, "message"); c.summary == "" {
				c.summary = attribute(element, "type")
			}
		}
	case name == "skipped" && c.status == api.TestPassed:
		if c.status, c.summary = api.TestSkipped, attribute(element, "message"); c.summary == "true" {
			c.summary = ""
		}
	case name == "system-out", name == "system-err":
		if c.sink = nil; c.status == api.TestFailed && j.open[len(j.open)-2] == "testcase" {
			c.sink = &c.output
		}
	}
}

func (j *junitFile) end(name string) {
	switch {
	case name == "testsuite":
		j.suites = j.suites[:len(j.suites)-1]
	case j.current == nil:
	case name == "testcase":
		j.cases++
		j.addCase(j.current)
		j.current = nil
	default:
		j.current.sink = nil
	}
}
