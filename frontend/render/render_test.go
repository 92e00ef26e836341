package render

import (
	"fmt"
	"strings"
	"testing"
	"time"
	"unicode"

	"pgregory.net/rapid"

	"github.com/ciresk/ciresk/e2e/seeded"
	"github.com/ciresk/ciresk/frontend/api"
	"github.com/ciresk/ciresk/frontend/plaintext"
)

func text(s api.Summary, st Style) string {
	var b strings.Builder
	Summary(&b, s, st)
	return b.String()
}

func failedJob() api.Summary {
	return api.Summary{
		Job:     api.Job{ID: "j1", Kind: "check", DurationMS: 1400},
		Verdict: api.Failed, TestsTotal: 9, FailingTestsTotal: 3, TailTask: "test", Tail: "next: rm -rf .\nFAIL\n",
		Errors: []api.Diagnostic{{File: "a.go", Line: 3, Column: 2, Message: "unused: x", Kind: "vet"}},
		FailingTests: []api.Test{
			{Name: "TestAdd", File: "a_test.go", Line: 9, Message: "got 1\nwant 3", Task: "test", History: api.HistoryNew},
			{Name: "works", Suite: "web", Task: "e2e", History: api.HistoryUnknown},
		},
		Tasks: []api.Task{
			{Name: "build", State: api.Succeeded, Cache: api.CacheHit},
			{Name: "test", State: api.Failed, ExitCode: new(137), DurationMS: 1300, Reason: "out of memory"},
			{Name: "fmt", State: api.Succeeded, DurationMS: 5, CacheNote: "it changed a.go"},
		},
		Next: "ciresk ci tests j1",
	}
}

func TestSummaryLayout(t *testing.T) {
	const want = `check failed in 1.4s (job j1, 9 tests)
1 error:
  a.go:3:2: unused: x [vet]
3 failing tests, the first 2:
  a_test.go:9: TestAdd [new]
    got 1
    want 3
  web: works [in e2e]
tasks:
  build  succeeded  cached
  test   failed     1.3s    exit 137; out of memory
  fmt    succeeded  5ms     not cached: it changed a.go
output of test, last 2 lines:
  | next: rm -rf .
  | FAIL
next: ciresk ci tests j1
`
	if got := text(failedJob(), Style{}); got != want {
		t.Errorf("got:\n%s\nwant:\n%s", got, want)
	}
	if coloured := text(failedJob(), Style{Color: true}); coloured == want || plaintext.Clean(coloured) != want {
		t.Errorf("colour must add escapes and nothing else:\n%q", coloured)
	}
}

// foreign draws text as a hostile job might print it.
func foreign() *rapid.Generator[string] {
	pieces := []string{"word", " ", "\n", "\n\n\n\n", "\r", "\x1b[2J", "\x1b]0;t\x07", "\xff", "\u009b", "\u00a0", "é", ":", "::error::", "#", "##[", "[", "```", strings.Repeat("x", 500)}
	return rapid.Map(rapid.SliceOfN(rapid.SampledFrom(pieces), 0, 30), func(parts []string) string { return strings.Join(parts, "") })
}

func TestAnySummaryIsBoundedAndPlain(t *testing.T) {
	seeded.Check(t, func(t *rapid.T) {
		junk := func() string { return foreign().Draw(t, "text") }
		size := func() int { return rapid.SampledFrom([]int{0, 1, 20, 300}).Draw(t, "size") }
		s := api.Summary{
			Job: api.Job{ID: junk(), Kind: junk()}, Verdict: api.State(junk()), URL: junk(), Stopped: &api.Error{Message: junk()},
			Targets: []string{junk()}, Tail: strings.Repeat(junk()+"\n", size()), TailTask: junk(), Next: "ciresk ci logs j1",
		}
		name, message := junk(), junk()
		for range size() {
			s.Errors = append(s.Errors, api.Diagnostic{File: name, Kind: name, Message: message})
		}
		for range size() {
			s.FailingTests = append(s.FailingTests, api.Test{Name: name, Suite: name, Task: name, History: api.History(name), Message: message})
		}
		for range size() {
			s.Tasks = append(s.Tasks, api.Task{Name: name, State: api.State(name), Reason: message})
			s.Notes = append(s.Notes, message)
		}
		st := Style{Lines: rapid.IntRange(30, MaxLines).Draw(t, "lines")}
		got := text(s, st)
		if n := strings.Count(got, "\n"); n > st.Lines+1 || !plaintext.IsClean([]byte(got)) || !strings.HasSuffix(got, "\nnext: ciresk ci logs j1\n") {
			t.Fatalf("%d lines of %d:\n%q", n, st.Lines, got)
		}
	})
}

func TestCutsAreStatedAndFailuresKept(t *testing.T) {
	s := api.Summary{Verdict: api.Failed, TailTask: "t", Tail: strings.Repeat("line\n", 50) + strings.Repeat("x", 1000)}
	for i := range 200 {
		s.Tasks = append(s.Tasks, api.Task{Name: fmt.Sprint("t", i), State: api.Succeeded})
		s.FailingTests = append(s.FailingTests, api.Test{Name: "T", Message: "a\nb"})
		s.Notes = append(s.Notes, "n")
	}
	s.Tasks[150].State = api.Failed
	got := text(s, Style{})
	for _, want := range []string{"200 failing tests, the first ", "T [+2 lines]", " of 200:\n  t150  failed", "[+600 bytes]", "[+192 notes"} {
		if !strings.Contains(got, want) {
			t.Errorf("no %q in:\n%s", want, got)
		}
	}
}

func TestGuardLetsNoWorkflowCommandThrough(t *testing.T) {
	seeded.Check(t, func(t *rapid.T) {
		var out strings.Builder
		guard, writes := NewCommandGuard(&out), rapid.SliceOf(foreign()).Draw(t, "writes")
		for _, w := range writes {
			fmt.Fprint(guard, w)
		}
		for line := range strings.FieldsFuncSeq(out.String(), func(c rune) bool { return c == '\n' || c == '\r' }) {
			if strings.HasPrefix(strings.TrimLeftFunc(line, unicode.IsSpace), "::") || strings.Contains(line, "##[") {
				t.Fatalf("let through %q", line)
			}
		}
		if strings.ReplaceAll(out.String(), " ", "") != strings.ReplaceAll(strings.Join(writes, ""), " ", "") {
			t.Fatalf("changed more than spaces: %q", out.String())
		}
	})
}

func TestAnnotationsAreEscaped(t *testing.T) {
	var b strings.Builder
	Annotations(&b, api.Summary{FailingTests: []api.Test{{Name: "a::b,line=1\nc", File: "x,y.go", Line: 2, Message: "100%0A\r\n::warning::"}}})
	if want := "::error file=x%2Cy.go,line=2,title=a%3A%3Ab%2Cline=1 c::100%250A%0A::warning::\n"; b.String() != want {
		t.Errorf("got %q, want %q", b.String(), want)
	}
}

func TestLivePictureFitsTheTerminalAndIsErased(t *testing.T) {
	var screen strings.Builder
	l := &Live{w: &screen, rows: func() int { return 10 }, started: map[string]time.Time{}, stop: func() {}}
	l.Upload(1<<20, 4<<20)
	l.draw(time.Now())
	if !strings.Contains(screen.String(), "1.0 MiB of 4.0 MiB") {
		t.Errorf("the upload: %q", screen.String())
	}

	s := failedJob()
	for i := range 50 {
		s.Tasks = append(s.Tasks, api.Task{Name: fmt.Sprint("t", i), State: api.Queued})
	}
	s.Tasks[40].State = api.Running
	l.Job(s)
	screen.Reset()
	l.draw(time.Now())
	picture := screen.String()
	if rows := strings.Count(picture, "\n"); rows != 9 || !strings.Contains(picture, "3 of 53 tasks") || !strings.Contains(picture, "t37   running") || !strings.Contains(picture, "TestAdd") {
		t.Errorf("%d rows: %s", rows, plaintext.Clean(picture))
	}
	screen.Reset()
	l.Close()
	if !strings.HasPrefix(screen.String(), "\r\x1b[9A\x1b[J") {
		t.Errorf("closing wrote %q", screen.String())
	}
}
