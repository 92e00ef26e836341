package report

import (
	"bytes"
	"flag"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"runtime"
	"slices"
	"strings"
	"testing"
	"testing/fstest"
	"unicode/utf16"

	"github.com/ciresk/ciresk/frontend/api"
	"github.com/ciresk/ciresk/frontend/plaintext"
)

func treeWith(files ...string) Paths {
	tree := fstest.MapFS{}
	for _, file := range files {
		name, content, _ := strings.Cut(file, "=")
		tree[name] = &fstest.MapFile{Data: []byte(content)}
	}
	return Paths{Root: "/workspace", Tree: tree}
}

// expect checks that the description of e holds each text, or after "!" does not.
func expect(t *testing.T, e *Evidence, texts ...string) {
	t.Helper()
	got := describe(e)
	for _, want := range texts {
		if text, absent := strings.CutPrefix(want, "!"); strings.Contains(got, text) == absent {
			t.Errorf("want %q in:\n%.3000s", want, got)
		}
	}
}

func logOf(t *testing.T, text string, paths Paths) *Evidence {
	return parse(t, "a.log", []byte(text), paths)
}

func junitOf(t *testing.T, text string, paths Paths) *Evidence {
	return parse(t, "a.xml", []byte(text), paths)
}

func TestATestInBothTheLogAndAReportIsListedOnce(t *testing.T) {
	for log, c := range map[string]struct {
		report         string
		listed, failed int
	}{
		"py-pytest":         {"py-pytest", 9, 6},
		"py-pytest-verbose": {"py-pytest-xunit1", 9, 6},
		"py-pytest-notb":    {"py-pytest", 9, 6},
		"py-pytest-collect": {"py-pytest-collect", 2, 2},
		"rust-nextest":      {"rust-nextest", 8, 6},
		"web-jest":          {"web-jest", 9, 6},
		"web-jest-verbose":  {"web-jest", 7, 4},
		"web-vitest":        {"web-vitest", 12, 8},
		"web-node-tap":      {"web-node", 4, 2},
		"go-verbose":        {"go-gotestsum", 11, 7},
	} {
		paths := pathsOf(t, log)
		e := parse(t, log, readFile(t, "testdata/"+log+".log"), paths)
		e.AddJUnit(paths.Dir+"/out/junit.xml", bytes.NewReader(readFile(t, "testdata/"+c.report+".xml")), paths)
		if len(e.Tests) != c.listed || e.FailedTotal != c.failed {
			t.Errorf("%s: want %d listed and %d failed, got %d:\n%s", log, c.listed, c.failed, len(e.Tests), describe(e))
		}
	}
}

func TestLocationsAreNeverInvented(t *testing.T) {
	for _, name := range fixtures(t) {
		paths := pathsOf(t, name)
		paths.Tree = fstest.MapFS{"unrelated": {}}
		e := parse(t, name, readFile(t, name), paths)
		for _, test := range e.Tests {
			if test.File != "" || test.Line != 0 {
				t.Errorf("%s: %s is at %s:%d, which is not in the tree", name, test.Name, test.File, test.Line)
			}
		}
		if i := slices.IndexFunc(e.Diagnostics, func(d api.Diagnostic) bool { return d.File != "" }); i >= 0 {
			t.Errorf("%s: %+v is not in the tree", name, e.Diagnostics[i])
		}
	}
	const log = "src/a.ts(1,2): error TS1: x\n"
	expect(t, logOf(t, log, treeWith("one/src/a.ts", "two/src/a.ts")), "@ :0:0\n    src/a.ts:1: x")
	expect(t, logOf(t, log, treeWith("my é/src/a.ts", "two/a.ts")), "@ my é/src/a.ts:1:2")
}

func TestWorkspaceScriptsAreLocatedInTheirOwnPackage(t *testing.T) {
	paths := treeWith(`p/a/package.json={"name": "@s/a"}`, `p/b/package.json={"name": "b"}`, "p/a/x.test.js", "p/b/x.test.js")
	failure := []string{"FAIL ./x.test.js", "  ● adds", "", "    wrong", "      at f (x.test.js:3:1)"}
	interleaved := func(a, b string) (text string) {
		for _, line := range failure {
			text += a + line + "\n" + b + line + "\n"
		}
		return text
	}
	whole := strings.Join(failure, "\n") + "\n"
	for _, log := range []string{
		"> @s/a@1.0.0 test\n> jest\n" + whole + "> b@1.0.0 test\n> jest\n" + whole,
		interleaved("@s/a test: ", "b test: "),
		"p/a test$ jest\np/b test$ jest\n" + interleaved("p/a test: ", "p/b test: "),
		"@s/a:test: cache miss, executing 1f\nb:test: cache miss, executing 2e\n@s/a:test: > @s/a@1.0.0 test /workspace/p/a\n" +
			"b:test: > b@ test /workspace/p/b\n" + interleaved("@s/a:test: ", "b:test: "),
	} {
		expect(t, logOf(t, log, paths), "2 tests, 2 failed", "adds @ p/a/x.test.js:3\n    wrong\n", "adds @ p/b/x.test.js:3\n    wrong\n")
	}
}

func TestGoFailuresLeadWithTheErrorAndNotTheLog(t *testing.T) {
	paths := treeWith("svc/go.mod=module a.test/svc", "svc/x/a_test.go=t.Log(1)\nt.Fatal(2)", "x/a_test.go")
	log := "partial output--- FAIL: TestA (0.00s)\n" + strings.Repeat("    a_test.go:1: starting\n", 1000) +
		"    a_test.go:2: broke\n        --- FAIL: TestQuoted (0.00s)\nFAIL\nFAIL\ta.test/svc/x\t0.1s\n"
	expect(t, logOf(t, log, paths), "1 tests", "failed [a.test/svc/x] TestA @ svc/x/a_test.go:2\n    broke\n")
}

func TestGoCrashes(t *testing.T) {
	paths := treeWith("go.mod=module m", "a.go", "a_test.go")
	const race = "==================\nWARNING: DATA RACE\nWrite at 0x1 by goroutine 8:\n  m.Add()\n      /workspace/a.go:7 +0x3c\n\n==================\n" +
		"--- FAIL: TestA (0.00s)\n    testing.go:1617: race detected during execution of test\nFAIL\nFAIL\tm\t0.1s\n"
	expect(t, logOf(t, race, paths), "TestA @ a.go:7")
	const inInit = "panic: no config\n\ngoroutine 1 [running]:\nm.init.0()\n\t/workspace/a.go:3 +0x25\nFAIL\tm\t0.1s\n"
	expect(t, logOf(t, inInit, paths), "0 tests", "error [panic] x1 @ a.go:3:0\n    panic: no config")
	expect(t, logOf(t, "=== RUN   TestA\npanic: only printed\n--- PASS: TestA (0.00s)\nok  \tm\t0.1s\n", paths), "1 tests, 0 failed", "!error")
}

func TestATestThatRunsOtherToolsStillPasses(t *testing.T) {
	const log = "=== RUN   TestA\nmake: Entering directory '/tmp/a'\n> a@1.0.0 build\n--- PASS: TestA (0.00s)\nok  \tm\t0.1s\n"
	expect(t, logOf(t, log, treeWith()), "1 tests, 0 failed")
}

func TestAnUnfinishedTestFailsOnlyOnceTheLogHasEnded(t *testing.T) {
	for _, log := range []string{"=== RUN   TestA\n", "running 1 test\ntest TestA has been running for over 60 seconds\n"} {
		expect(t, logOf(t, log, treeWith()), "failed [] TestA\n    the test was still running")
		e, err := ParseRunning(strings.NewReader(log+"--- FAIL: TestHalf (0.00s)"), treeWith())
		if err != nil {
			t.Fatal(err)
		}
		expect(t, e, "0 tests")
	}
}

func TestEveryShapeOfRustsPanicLine(t *testing.T) {
	for _, panicked := range []string{
		"thread 'a' panicked at 'no price\nat all', src/lib.rs:4:5",
		"thread 'a' panicked at src/lib.rs:4:5:\nno price\nat all",
		"thread 'a' (123) panicked at src/lib.rs:4:5:\nno price\nat all\nstack backtrace:\n   0: f\n             at ./src/lib.rs:9:1",
	} {
		paths := treeWith("src/lib.rs")
		paths.Dir = "crates/member"
		log := "running 1 test\ntest a ... FAILED\n\nfailures:\n\n---- a stdout ----\n" + panicked + "\n\nfailures:\n    a\n"
		expect(t, logOf(t, log, paths), "a @ src/lib.rs:4\n    no price\n    at all\n", "!backtrace")
	}
}

func TestJUnitDialects(t *testing.T) {
	paths := treeWith("src/test/java/org/shop/CartTest.java", "t/a.py", "t/a.php")
	expect(t, junitOf(t, `<testsuite name="root" tests="99" failures="0">
		<testsuite name="inner"><testsuite name="deeper">
			<testcase classname="org.shop.CartTest" name="errs"><error type="java.lang.IllegalStateException"><![CDATA[java.lang.IllegalStateException: empty
	at org.junit.Assert.fail(Assert.java:89)
	at org.shop.CartTest.errs(CartTest.java:21)]]></error></testcase>
		</testsuite></testsuite>
		<testcase classname="c" name="python" file="t/a.py" line="4"><failure message="no trace"/></testcase>
		<testcase classname="c" name="php" file="/workspace/t/a.php" line="4"><failure>differs</failure></testcase>
		<testcase classname="c" name="disabled" status="notrun"/>
		<testcase classname="c" name="colour"><failure>`+"\x1b[31mred\x1b[0m\x00 \xff"+`</failure></testcase>
	</testsuite>`, paths), "5 tests, 4 failed", "!note",
		"errs @ src/test/java/org/shop/CartTest.java:21\n    java.lang.IllegalStateException: empty\n",
		"python @ t/a.py:5\n    no trace", "php @ t/a.php:4", "skipped [c] disabled", "colour\n    red  \ufffd\n")
}

func TestRetriesAreOneTest(t *testing.T) {
	e := junitOf(t, `<testsuites><testsuite name="s">
		<testcase classname="c" name="repeated"><failure message="first try"/></testcase><testcase classname="c" name="repeated"/>
		<testcase classname="c" name="TestRepeated"><failure message="first try"/></testcase><testcase classname="c" name="TestRepeated"/>
		<testcase classname="c" name="flaky"><flakyFailure message="first try"/></testcase>
		<testcase classname="c" name="rerun"><failure message="first try"/><rerunFailure message="second try"/></testcase>
		<testcase classname="c" name="late"/><testcase classname="c" name="late"><failure/></testcase>
		<testcase classname="same" name="same"><failure/></testcase></testsuite>
		<testsuite name="s"><testcase classname="same" name="same"/></testsuite></testsuites>`, treeWith())
	expect(t, e, "7 tests, 3 failed", "flaky [c] repeated\n    first try", "flaky [c] TestRepeated", "flaky [c] flaky", "failed [c] rerun\n    first try\n",
		"failed [c] late", "failed [] same", "passed [] same")
	// Another file is another run, such as on another version of Python.
	e.AddJUnit("b.xml", strings.NewReader(`<testsuite name="s"><testcase classname="c" name="rerun"/></testsuite>`), treeWith())
	expect(t, e, "7 tests, 3 failed", "failed [c] rerun")
}

func TestABadReportIsANote(t *testing.T) {
	for report, want := range map[string]string{
		"":                                  "cannot be read (it holds no XML)",
		"<coverage/>":                       "cannot be read (its root is <coverage>)",
		"<testsuites/>":                     "holds no test cases",
		"<testsuite></a>":                   "cannot be read (</a> closes nothing)",
		strings.Repeat("<testsuite>", 1000): "nests too deeply",
		`<testsuite><testcase name="a"><failure/></testcase><testcase name="b"><fail`: "cut short or damaged",
	} {
		e := junitOf(t, report, treeWith())
		expect(t, e, "note: report /junit.xml ", want, fmt.Sprintf("%d failed", strings.Count(report, "<failure/>")))
	}
}

func TestJUnitEncodings(t *testing.T) {
	report := func(encoding, name string) string {
		return `<?xml version="1.0" encoding="` + encoding + `"?><testsuite><testcase name="` + name + `"/></testsuite>`
	}
	var wide []byte
	for _, unit := range utf16.Encode([]rune("\ufeff" + report("UTF-16", "café"))) {
		wide = append(wide, byte(unit), byte(unit>>8))
	}
	for _, text := range []string{string(wide), report("ISO-8859-1", "caf\xe9"), "\ufeff" + report("utf-8", "café")} {
		expect(t, junitOf(t, text, treeWith()), "passed [] café\n", "!note")
	}
}

func TestWrittenJUnitReadsBack(t *testing.T) {
	tests := []api.Test{
		{Suite: "s", Name: `a <&> "b"`, Status: api.TestFailed, File: "a.go", Line: 3, Message: "got <1>\nwant ]]>", DurationMS: 1500},
		{Suite: "s", Name: "b", Status: api.TestFlaky, Message: "once"},
		{Suite: "s", Name: "c", Status: api.TestSkipped, Message: "later"},
		{Suite: "s", Name: "d", Status: api.TestPassed},
	}
	var out bytes.Buffer
	if err := WriteJUnit(&out, tests); err != nil {
		t.Fatal(err)
	}
	if got := junitOf(t, out.String(), treeWith("a.go")).Tests; !slices.Equal(got, tests) {
		t.Errorf("got %+v from:\n%s", got, &out)
	}
}

func TestLongAndBinaryLines(t *testing.T) {
	long := strings.Repeat("é", 5<<20)
	log := long + "--- FAIL: TestInside (0.00s)\n\x00\xff\xfe\n--- FAIL: TestA (0.00s)\n    a_test.go:1: \x1b[31mx" + long + "\n--- FAIL: TestB\xff (0.00s)\n"
	e := logOf(t, log, treeWith())
	expect(t, e, "2 tests, 2 failed", "a_test.go:1: xéé", "é…\n", "TestB\ufffd")
	checkBounds(t, e, fstest.MapFS{})
}

func TestAFaultWhileParsingIsANote(t *testing.T) {
	faulty := readerFunc(func([]byte) (int, error) { panic("broken") })
	e, err := ParseLog(io.MultiReader(strings.NewReader("a.c:1:1: error: x\n\n"), faulty), treeWith())
	if err != nil {
		t.Fatal(err)
	}
	expect(t, e, "error [cc]", faultNote+" (broken)")
}

// generated reads as lines made on demand, so that the test itself holds none.
func generated(n int, line func(i int) string) io.Reader {
	i := 0
	var pending strings.Reader
	return readerFunc(func(p []byte) (int, error) {
		if pending.Len() == 0 && i < n {
			pending.Reset(line(i))
			i++
		}
		return pending.Read(p)
	})
}

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(p []byte) (int, error) { return f(p) }

func TestPastTheLimitsTestsAreCountedAndMemoryIsBounded(t *testing.T) {
	const failures = MaxFailedTests + 5000
	padding := strings.Repeat("    a_test.go:1: "+strings.Repeat("x", 400)+"\n", 3)
	heap := func() int64 {
		var m runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&m)
		return int64(m.HeapAlloc)
	}
	before := heap()
	e, err := ParseLog(generated(failures, func(i int) string {
		return fmt.Sprintf("--- FAIL: Test%d (0.00s)\n%sFAIL\tp\t0s\na.c:%[1]d1:1: warning: w\n", i, padding)
	}), treeWith())
	if err != nil {
		t.Fatal(err)
	}
	if held := heap() - before; held > 32<<20 {
		t.Errorf("the evidence holds %d MiB", held>>20)
	}
	if len(e.Tests) != MaxFailedTests || e.FailedTotal != failures || len(e.Diagnostics) != MaxDiagnostics || len(e.Notes) != 2 {
		t.Errorf("%d tests listed of %d failed, %d diagnostics, notes %q", len(e.Tests), e.FailedTotal, len(e.Diagnostics), e.Notes)
	}
}

func checkBounds(t *testing.T, e *Evidence, tree fs.FS) {
	t.Helper()
	check := func(file string, texts ...string) {
		if _, err := fs.Stat(tree, file); file != "" && err != nil {
			t.Fatalf("%s is not in the tree", file)
		}
		for _, text := range texts {
			if len(text) > maxMessageBytes || plaintext.Clean(text) != text {
				t.Fatalf("%.100q is too long or not clean", text)
			}
		}
	}
	if notes := strings.Join(e.Notes, "\n"); strings.Contains(notes, faultNote) {
		t.Fatal(notes)
	}
	failed := 0
	for _, test := range e.Tests {
		if check(test.File, test.Name, test.Suite, test.Message); test.Status == api.TestFailed {
			failed++
		}
	}
	for _, d := range e.Diagnostics {
		check(d.File, d.Kind, d.Message)
	}
	if check("", e.Notes...); failed != e.FailedTotal {
		t.Fatalf("%d tests failed, but the total says %d", failed, e.FailedTotal)
	}
}

// Cutting lines short and mixing tools reaches the edges of each parser sooner than changing bytes does.
func TestLinesCutShortAndMixedStayWithinBounds(t *testing.T) {
	tree, random := projects(t), rand.New(rand.NewPCG(1, 2))
	for _, name := range fixtures(t) {
		lines := slices.Collect(strings.Lines(string(readFile(t, name))))
		var cut strings.Builder
		for _, line := range lines {
			for end := range min(len(line), 60) {
				cut.WriteString(line[:end] + "\n")
			}
		}
		checkBounds(t, parse(t, name, []byte(cut.String()), Paths{Root: "/workspace", Tree: tree}), tree)
		for range *mixRounds {
			mixed := slices.Clone(lines)
			for range 1 + len(lines)/10 {
				line := lines[random.IntN(len(lines))]
				from := random.IntN(len(line)) * random.IntN(2)
				mixed[random.IntN(len(mixed))] = line[:from] + line[from+random.IntN(len(line)-from):]
			}
			checkBounds(t, parse(t, name, []byte(strings.Join(mixed, "")), Paths{Root: "/workspace", Dir: "web", Tree: tree}), tree)
		}
	}
}

var mixRounds = flag.Int("mix", 10, "how often each fixture is mixed")

func fuzzFormat(f *testing.F, extension string) {
	tree := projects(f)
	for _, name := range fixtures(f) {
		if data := readFile(f, name); strings.HasSuffix(name, extension) {
			for chunk := range slices.Chunk(data, 1500) {
				f.Add(chunk)
			}
			f.Add(data)
		}
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		checkBounds(t, parse(t, extension, data, Paths{Root: "/workspace", Dir: "web", Tree: tree}), tree)
	})
}

// FuzzLog reaches every parser of logs, since each sees the lines that the others turn down.
func FuzzLog(f *testing.F)   { fuzzFormat(f, ".log") }
func FuzzJUnit(f *testing.F) { fuzzFormat(f, ".xml") }

func BenchmarkParseLog(b *testing.B) {
	for name, line := range map[string]string{
		"empty":   "",
		"prose":   "2027-01-02 10:23:15 INFO worker.pool: handled request 4711 for /api/v1/items in 12ms\n",
		"colour":  "\x1b[32mINFO\x1b[0m handled request 4711 for /api/v1/items in 12ms\n",
		"short":   "y\n",
		"oneLine": "xxxxxxxx",
	} {
		data := bytes.Repeat([]byte(line), 16<<20/max(len(line), 1))
		b.Run(name, func(b *testing.B) {
			b.SetBytes(int64(len(data)))
			b.ReportAllocs()
			for b.Loop() {
				parse(b, name, data, Paths{Root: "/workspace"})
			}
		})
	}
}
