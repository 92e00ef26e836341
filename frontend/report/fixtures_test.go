package report

import (
	"bytes"
	"flag"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/tools/txtar"
)

var update = flag.Bool("update", false, "rewrite testdata/*.want")

// Each fixture is the output of a real tool, run in /workspace/DIR on the
// projects of testdata/projects.txtar. Its name starts with DIR.
func fixtures(t testing.TB) []string {
	t.Helper()
	logs, _ := filepath.Glob("testdata/*.log")
	reports, _ := filepath.Glob("testdata/*.xml")
	if len(logs) == 0 || len(reports) == 0 {
		t.Fatal("no fixtures")
	}
	return append(logs, reports...)
}

func projects(t testing.TB) fs.FS {
	t.Helper()
	tree, err := txtar.FS(txtar.Parse(readFile(t, "testdata/projects.txtar")))
	if err != nil {
		t.Fatal(err)
	}
	return tree
}

func readFile(t testing.TB, name string) []byte {
	t.Helper()
	data, err := os.ReadFile(name)
	if err != nil {
		t.Fatal(err)
	}
	return data
}

func pathsOf(t testing.TB, fixture string) Paths {
	dir, _, _ := strings.Cut(filepath.Base(fixture), "-")
	return Paths{Root: "/workspace", Dir: dir, Tree: projects(t)}
}

func parse(t testing.TB, name string, data []byte, paths Paths) *Evidence {
	t.Helper()
	if strings.HasSuffix(name, ".xml") {
		e := new(Evidence)
		e.AddJUnit(paths.Dir+"/junit.xml", bytes.NewReader(data), paths)
		return e
	}
	e, err := ParseLog(bytes.NewReader(data), paths)
	if err != nil {
		t.Fatal(err)
	}
	return e
}

func describe(e *Evidence) string {
	var out strings.Builder
	message := func(text string) {
		for line := range strings.Lines(text) {
			fmt.Fprintf(&out, "    %s\n", strings.TrimSuffix(line, "\n"))
		}
	}
	fmt.Fprintf(&out, "%d tests, %d failed\n", e.Total, e.FailedTotal)
	for _, t := range e.Tests {
		fmt.Fprintf(&out, "%s [%s] %s", t.Status, t.Suite, t.Name)
		if t.File != "" || t.Line != 0 {
			fmt.Fprintf(&out, " @ %s:%d", t.File, t.Line)
		}
		out.WriteByte('\n')
		message(t.Message)
	}
	for _, d := range e.Diagnostics {
		fmt.Fprintf(&out, "%s [%s] x%d @ %s:%d:%d\n", d.Severity, d.Kind, d.Count, d.File, d.Line, d.Column)
		message(d.Message)
	}
	for _, note := range e.Notes {
		fmt.Fprintf(&out, "note: %s\n", note)
	}
	return out.String()
}

func TestOutputOfRealTools(t *testing.T) {
	for _, name := range fixtures(t) {
		t.Run(filepath.Base(name), func(t *testing.T) {
			data, paths := readFile(t, name), pathsOf(t, name)
			got := describe(parse(t, name, data, paths))
			if *update {
				if err := os.WriteFile(name+".want", []byte(got), 0o644); err != nil {
					t.Fatal(err)
				}
			}
			if want := string(readFile(t, name+".want")); got != want {
				t.Fatalf("got:\n%s\nwant:\n%s", got, want)
			}
			windows := bytes.ReplaceAll(data, []byte("\n"), []byte("\r\n"))
			if strings.HasSuffix(name, ".xml") {
				windows = append([]byte("\ufeff"), windows...)
			}
			if other := describe(parse(t, name, windows, paths)); other != got {
				t.Errorf("with CRLF:\n%s\nwithout:\n%s", other, got)
			}
		})
	}
}
