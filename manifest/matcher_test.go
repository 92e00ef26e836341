package manifest

import (
	"path"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/bmatcuk/doublestar/v4"
	"pgregory.net/rapid"

	"github.com/ciresk/ciresk/e2e/seeded"
)

func TestGlobsChooseFilesAndFolders(t *testing.T) {
	for _, c := range []struct {
		dir, globs string
		// Folders end in a slash.
		all, some, none string
	}{
		{"", "** !docs/**", "a src/ .hidden src/docs/", "./", "docs/ docs/a"},
		{"", "!docs", "a src/", "./", "docs/ docs/a"},
		{"", "** !docs docs/api.md", "docs/api.md", "docs/", "docs/b.md docs/img/"},
		{"", "src *.{go,mod}", "src/ src/a/b a.go go.mod", "./", "lib/ lib/a.go srcs/"},
		{"", "**/*.go !**/testdata", "a.go x/y/a.go", "x/", "x/testdata/ x/testdata/a.go a.txt"},
		{"", "** !src/*/**", "src/a.go", "src/", "src/gen/ src/gen/a"},
		{"", "app/[id]/**", "app/[id]/page", "app/", "app/other/"},
		{"a[1]/b", "** /go.mod", "a[1]/b/ a[1]/b/c go.mod", "./ a[1]/", "a1/ a[1]/bc/ a[1]/c go.sum"},
	} {
		m := NewMatcher(c.dir, strings.Fields(c.globs))
		for want, names := range map[Coverage]string{All: c.all, Some: c.some, None: c.none} {
			for name := range strings.FieldsSeq(names) {
				if dir, isFolder := strings.CutSuffix(name, "/"); isFolder {
					equal(t, c.globs+" on "+name, m.Folder(dir), want)
				} else {
					equal(t, c.globs+" on "+name, m.Match(name), want == All)
				}
			}
		}
	}
}

// matchSlowly asks the glob library about the file and each folder above it.
func matchSlowly(globs []string, file string) bool {
	taken := !slices.ContainsFunc(globs, func(glob string) bool { return glob[0] != '!' })
	for _, glob := range globs {
		pattern, exclude := strings.CutPrefix(glob, "!")
		if strings.HasSuffix(pattern, "**") {
			pattern += "/*"
		}
		for name := file; name != "."; name = path.Dir(name) {
			if doublestar.MatchUnvalidated(pattern, name) {
				taken = !exclude
			}
		}
	}
	return taken
}

func TestShortcutsAgreeWithMatchingEachFile(t *testing.T) {
	joined := func(parts ...string) *rapid.Generator[string] {
		return rapid.Map(rapid.SliceOfN(rapid.SampledFrom(parts), 1, 4), func(s []string) string { return strings.Join(s, "/") })
	}
	seeded.Check(t, func(t *rapid.T) {
		globs := rapid.SliceOfN(joined("a", "b", "*", "**", "*.go", "{a,x.go}"), 1, 4).Draw(t, "globs")
		for i := range globs {
			if rapid.Bool().Draw(t, "excludes") {
				globs[i] = "!" + globs[i]
			}
		}
		m := NewMatcher("", globs)
		for _, file := range rapid.SliceOfN(joined("a", "b", "x.go"), 20, 20).Draw(t, "files") {
			want := matchSlowly(globs, file)
			if m.Match(file) != want {
				t.Fatalf("Match(%s) is not %v", file, want)
			}
			for dir := file; dir != "."; {
				name := path.Base(dir)
				if names, spelled := m.Names(path.Dir(dir)); want && spelled && !slices.Contains(names, name) {
					t.Fatalf("Names(%s) is %q, but %s is taken", path.Dir(dir), names, file)
				}
				if dir = path.Dir(dir); m.Folder(dir) == All && !want || m.Folder(dir) == None && want {
					t.Fatalf("Folder(%s) is %d, but taking %s is %v", dir, m.Folder(dir), file, want)
				}
			}
		}
	})
}

func TestNamesAreKnownWhereTheGlobsSpellThemOut(t *testing.T) {
	m := NewMatcher("top/p", []string{"src/b", "src/a/*.go", "/go.mod", "!src/*/x"})
	for dir, want := range map[string][]string{"": {"go.mod", "top"}, "top": {"p"}, "top/p/src": {"a", "b"}, "top/p/src/a": nil, "top/p/src/b": nil} {
		if names, spelled := m.Names(dir); !slices.Equal(names, want) || spelled != (want != nil) {
			t.Errorf("Names(%q): got %q, %t; want %q", dir, names, spelled, want)
		}
	}
}

func TestGlobsThatMatchNothingAreNamed(t *testing.T) {
	m := NewMatcher("p", []string{"src/**", "**/*.rs", "/go.mod", "go.mod", "!absent"})
	equal(t, "unmatched", m.Unmatched(fstest.MapFS{"p/src/a/b.go": {}, "go.mod": {}, "a.rs": {}}), []string{"**/*.rs", "go.mod"})
}

func BenchmarkMatch(b *testing.B) {
	m := NewMatcher("services/api", []string{"**/*.go", "go.{mod,sum}", "!**/testdata/**", "/proto/**"})
	for b.Loop() {
		m.Match("services/api/internal/store/postgres/query.go")
	}
}
