package logs_test

import (
	"fmt"
	"io"
	"regexp"
	"strings"
	"testing"
	"unicode/utf8"

	"pgregory.net/rapid"

	"github.com/ciresk/ciresk/e2e/seeded"
	"github.com/ciresk/ciresk/frontend/api"
	"github.com/ciresk/ciresk/frontend/logs"
)

func logOf(task, text string) logs.Log {
	return logs.Log{Task: task, Size: int64(len(text)), Open: func(offset int64) (io.ReadCloser, error) {
		return io.NopCloser(strings.NewReader(text[offset:])), nil
	}}
}

type failer interface{ Fatalf(string, ...any) }

func slice(t failer, req api.LogRequest, from ...logs.Log) (api.LogSlice, string) {
	s, err := logs.Slice(from, req)
	if err != nil {
		t.Fatalf("Slice(%+v): %v", req, err)
	}
	var text strings.Builder
	for _, part := range s.Parts {
		text.WriteString(part.Text)
	}
	return s, text.String()
}

// pageThrough follows next_byte_offset to the end.
func pageThrough(t failer, req api.LogRequest, from ...logs.Log) string {
	var all strings.Builder
	for req.Offset = new(int64(0)); ; {
		s, text := slice(t, req, from...)
		if all.WriteString(text); !s.Truncated {
			return all.String()
		}
		if s.NextByteOffset <= *req.Offset {
			t.Fatalf("no progress at offset %d", *req.Offset)
		}
		req.Offset = &s.NextByteOffset
	}
}

func numbered(n int) string {
	var b strings.Builder
	for i := range n {
		fmt.Fprintf(&b, "line %d\n", i)
	}
	return b.String()
}

func TestTheDefaultIsTheLast200Lines(t *testing.T) {
	s, text := slice(t, api.LogRequest{}, logOf("a", numbered(100_000)))
	if strings.Count(text, "\n") != 200 || !strings.HasSuffix(text, "line 99999\n") || !s.Truncated || s.Note == "" {
		t.Fatalf("got %d lines, truncated=%t, note %q", strings.Count(text, "\n"), s.Truncated, s.Note)
	}
	if s, text = slice(t, api.LogRequest{}, logOf("a", "one\n\ntwo")); text != "one\n\ntwo\n" || s.Truncated {
		t.Fatalf("a short log: got %q, truncated=%t", text, s.Truncated)
	}
}

func TestEveryModeIsBoundedAndPlain(t *testing.T) {
	for name, text := range map[string]string{
		"one line": strings.Repeat("é", 1<<20),
		"binary":   strings.Repeat("\x00\xff\x1b[31mé\x07\n", 1<<16),
		"escapes":  strings.Repeat("\x1b]0;title\x07\x1b[2Jé\n", 1<<16),
	} {
		for _, req := range []api.LogRequest{{}, {Offset: new(int64(3))}, {Grep: "é", Context: 5}, {Tail: 1 << 30, MaxBytes: 1 << 30}} {
			_, got := slice(t, req, logOf("a", text), logOf("b", text))
			limit := 64 << 10
			if req.MaxBytes > 0 {
				limit = 256 << 10
			}
			if got == "" || len(got) > limit || !utf8.ValidString(got) || strings.ContainsAny(got, "\x00\x1b\x07") {
				t.Errorf("%s, %+v: got %d bytes: %.60q", name, req, len(got), got)
			}
		}
	}
}

func TestPagingByOffsetLosesNothing(t *testing.T) {
	first, second := numbered(500)+strings.Repeat("é", 3000)+"\n", numbered(300)+"end"
	if got := pageThrough(t, api.LogRequest{MaxBytes: 1001}, logOf("a", first), logOf("b", second)); got != first+second {
		t.Fatalf("got %d bytes, want %d", len(got), len(first+second))
	}
}

func TestGrepShowsContextOnce(t *testing.T) {
	_, got := slice(t, api.LogRequest{Grep: `^line (3|4|9)$`, Context: 1}, logOf("a", numbered(20)))
	if want := "line 2\nline 3\nline 4\nline 5\n--\nline 8\nline 9\nline 10\n"; got != want {
		t.Fatalf("got %q, want %q", got, want)
	}
}

func TestGrepSeesThroughColourAndFindsItsWayIntoALongLine(t *testing.T) {
	if _, got := slice(t, api.LogRequest{Grep: "error: x$"}, logOf("a", "ok\n\x1b[31merror\x1b[0m: x\r\n")); got != "error: x\n" {
		t.Errorf("colour: got %q", got)
	}
	long := strings.Repeat("x", 256<<10-3) + "needle" + strings.Repeat("x", 1<<20)
	if _, got := slice(t, api.LogRequest{Grep: "needle"}, logOf("a", long)); !strings.Contains(got, "needle") || len(got) > 5000 {
		t.Errorf("a long line: got %d bytes", len(got))
	}
}

func TestGrepAgreesWithMatchingEachLine(t *testing.T) {
	words := rapid.SampledFrom([]string{"FAIL", "fail", "ok", "panic: ", "42", " ", "\n", "\n", strings.Repeat("filler\n", 9000)})
	patterns := rapid.SampledFrom([]string{"FAIL", "(?i)fail", "FAIL|panic", "^ok", `\d\d$`, "ok.*42", "(ok)?42", "(?i:OK)|FAIL"})
	seeded.Check(t, func(t *rapid.T) {
		text, pattern := strings.Join(rapid.SliceOfN(words, 0, 60).Draw(t, "words"), ""), patterns.Draw(t, "pattern")
		var want strings.Builder
		re := regexp.MustCompile(pattern)
		for line := range strings.Lines(text) {
			if line = strings.TrimSuffix(line, "\n"); line != "filler" && re.MatchString(line) {
				want.WriteString(line + "\n")
			}
		}
		if got := pageThrough(t, api.LogRequest{Grep: pattern, Tail: 3}, logOf("a", text)); got != want.String() {
			t.Fatalf("got %q, want %q", got, want.String())
		}
	})
}
