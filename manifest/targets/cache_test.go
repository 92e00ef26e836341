package targets

import (
	"context"
	"fmt"
	"io/fs"
	"reflect"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/ciresk/ciresk/cas"
	"github.com/ciresk/ciresk/cas/merkle"
)

// blobs is a store in memory, behind the file system that the cell uses.
type blobs map[cas.Digest][]byte

func (b blobs) Read(_ context.Context, digests []cas.Digest, visit func(cas.Blob) error) error {
	for _, d := range digests {
		if err := visit(cas.Blob{Digest: d, Data: b[d]}); err != nil {
			return err
		}
	}
	return nil
}

func (b blobs) folder(entries ...merkle.Entry) cas.Digest {
	blob := merkle.Encode(entries)
	b[blob.Digest] = blob.Data
	return blob.Digest
}

func (b blobs) file(name, content string) merkle.Entry {
	blob := cas.NewBlob([]byte(content))
	b[blob.Digest] = blob.Data
	return merkle.Entry{Name: name, Kind: merkle.File, Digest: blob.Digest}
}

// module makes packages p0000 and up, each importing the one of half its number. Package edited imports p0999 too.
func module(t testing.TB, packages, edited int) fs.FS {
	b := blobs{}
	entries := []merkle.Entry{b.file("go.mod", "module m")}
	for i := range packages {
		source := fmt.Sprintf("package p\nimport \"m/p%04d\"\n", i/2)
		if i == edited {
			source += `import "m/p0999"`
		}
		entries = append(entries, merkle.Entry{Name: fmt.Sprintf("p%04d", i), Kind: merkle.Dir, Digest: b.folder(b.file("a.go", source))})
	}
	return merkle.NewReader(b, merkle.NewCache()).FS(t.Context(), b.folder(entries...))
}

type countingFS struct {
	fs.FS
	opened *[]string
}

func (c countingFS) Open(name string) (fs.File, error) {
	*c.opened = append(*c.opened, name)
	return c.FS.Open(name)
}

func TestAWarmCacheReadsOnlyTheEditAndAgreesWithNone(t *testing.T) {
	m, cache := manifestWith(t, "{discover: go}"), NewCache()
	req := Request{Kind: "check", Changed: []string{"p0999/a.go"}}
	before, _ := Select(module(t, 1000, -1), "", m, req, cache)

	var opened []string
	edited := module(t, 1000, 400)
	warm, _ := Select(countingFS{edited, &opened}, "", m, req, cache)
	cold, _ := Select(edited, "", m, req, nil)
	if got := fmt.Sprint(before.Targets, warm.Targets); got != "[./p0999] [./p0400 ./p0800 ./p0801 ./p0999]" || !reflect.DeepEqual(warm, cold) {
		t.Errorf("before and after the edit: %s; without a cache: %+v", got, cold)
	}
	if got := strings.Join(opened, " "); got != ". . p0400 p0400/a.go go.work" {
		t.Errorf("opened %s", got)
	}
}

func TestFilesThatDoNotFitInTheCacheLeaveItsFolders(t *testing.T) {
	m, cache := manifestWith(t, "{discover: go}"), NewCache()
	cache.files.limit = 10_000
	req := Request{Kind: "check", Changed: []string{"p0999/a.go"}}
	_, _ = Select(module(t, 1000, -1), "", m, req, cache)

	var opened []string
	_, _ = Select(countingFS{module(t, 1000, 400), &opened}, "", m, req, cache)
	if got := strings.Join(opened, " "); got != ". . go.mod p0400 p0400/a.go go.work" {
		t.Errorf("opened %s", got)
	}
}

func TestTooManyTargetsForOneCommandRunEverything(t *testing.T) {
	m := manifestWith(t, "{discover: go}")
	got, _ := Select(module(t, 13000, -1), "", m, Request{Kind: "check", Changed: []string{"p0000/a.go"}}, nil)
	if !got.Full || !strings.Contains(got.Why, "one command line") {
		t.Errorf("got %d targets: %s", len(got.Targets), got.Why)
	}
}

func BenchmarkSelectAmong1000(b *testing.B) {
	m, tree := manifestWith(b, "{discover: go}"), module(b, 1000, -1)
	for name, cache := range map[string]*Cache{"cold": nil, "warm": NewCache()} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				if got, err := Select(tree, "", m, Request{Kind: "check", Changed: []string{"p0100/a.go"}}, cache); err != nil || got.Full {
					b.Fatal(got, err)
				}
			}
		})
	}
}

func FuzzProjectFiles(f *testing.F) {
	f.Add("package a\nimport \"embed\"\n//go:embed \"a b\" c\nvar x = Join(\"..\", \"..\", \"./a\")")
	f.Add("[package]\nname = 'a'\n[workspace]\nmembers = ['*']\n[dependencies]\nb = {path = '../b'}")
	f.Add(`{"name": "a", "workspaces": ["*"], "dependencies": {"b": "file:../b"}} import x from "b/c"`)
	f.Fuzz(func(t *testing.T, content string) {
		tree := treeOf("go.mod: module m\nb/b.go: package b")
		for name := range strings.FieldsSeq("a/a_test.go Cargo.toml a/Cargo.toml a/a.rs package.json a/package.json a/a.ts") {
			tree[name] = &fstest.MapFile{Data: []byte(content)}
		}
		for _, ecosystem := range []string{"go", "cargo", "npm"} {
			got, err := Select(tree, "", manifestWith(t, "{discover: "+ecosystem+"}"), Request{Changed: []string{"a/a_test.go"}}, nil)
			if err != nil || got.Full == (len(got.Targets) > 0) {
				t.Fatalf("%s: %+v, %v", ecosystem, got, err)
			}
		}
	})
}
