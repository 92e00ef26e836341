package targets

import (
	"bytes"
	"encoding/json"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/ciresk/ciresk/e2e/need"
)

// The go command is the slow twin of discovery. They are compared on this repository.
func TestDiscoverySelectsAllThatTheGoCommandLinks(t *testing.T) {
	const root, module = "../..", "github.com/ciresk/ciresk"
	_, err := os.Stat(root + "/go.mod")
	need.That(t, err == nil, "the repository's source")
	list := exec.Command(need.Tool(t, "go"), "list", "-e", "-json=ImportPath,Deps,TestImports,XTestImports", "./...")
	list.Dir = root
	out, err := list.Output()
	if err != nil {
		t.Fatal(err)
	}
	type listed struct {
		ImportPath                      string
		Deps, TestImports, XTestImports []string
	}
	packages := map[string]listed{}
	for decoder := json.NewDecoder(bytes.NewReader(out)); decoder.More(); {
		var p listed
		if err := decoder.Decode(&p); err != nil {
			t.Fatal(err)
		}
		packages[p.ImportPath] = p
	}
	g, err := load(os.DirFS(root), ".", manifestWith(t, "{discover: go}"), nil)
	if err != nil || len(packages) < 10 {
		t.Fatalf("%d packages: %v", len(packages), err)
	}
	for changed := range packages {
		got := g.affected(nil, []string{strings.TrimPrefix(changed, module+"/") + "/edited.go"})
		for _, p := range packages {
			direct := slices.Concat([]string{p.ImportPath}, p.TestImports, p.XTestImports)
			links := slices.ContainsFunc(direct, func(name string) bool { return name == changed || slices.Contains(packages[name].Deps, changed) })
			name := "." + strings.TrimPrefix(p.ImportPath, module)
			if links && !got.Full && !slices.Contains(got.Targets, name) && !slices.Contains(got.Targets, name+"/...") {
				t.Errorf("%s links %s, but is not among %v", name, changed, got.Targets)
			}
		}
	}
}
