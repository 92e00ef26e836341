package e2e

import (
	"cmp"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/ciresk/ciresk/e2e/need"
	"github.com/ciresk/ciresk/frontend/api"
)

// readPage takes a path from the repository's root.
func readPage(t *testing.T, name string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join("..", name))
	if err != nil {
		t.Fatal(err)
	}
	return strings.ReplaceAll(string(text), "\r\n", "\n")
}

func TestTheQuickStartRunsAsWritten(t *testing.T) {
	t.Parallel()
	need.Tool(t, "make")
	blocks := regexp.MustCompile("(?s)```sh\n(.*?)```").FindAllStringSubmatch(readPage(t, "README.md"), -1)
	i := slices.IndexFunc(blocks, func(block []string) bool { return strings.HasPrefix(block[1], "ciresk ci init") })
	if i < 0 {
		t.Fatal("no block of the README starts with `ciresk ci init`")
	}
	w := newWorld(t, "")
	w.write("Makefile", "test:\n\tgrep -q good state\n")
	w.write("state", "good")
	w.sh("set -e\n"+blocks[i][1]).exits(0).says("check succeeded", "CLAUDE.md")
	w.sh("ciresk ci doctor").exits(0)

	w.write("state", "bad")
	if s := w.summary(1, "ci", "check"); s.Verdict != api.Failed {
		t.Errorf("after breaking the project: %s", s.Verdict)
	}
}

// prose is a page without its code, in which neither a link nor a heading is one.
func prose(t *testing.T, name string) string {
	t.Helper()
	return regexp.MustCompile("(?s)```.*?```").ReplaceAllString(readPage(t, name), "")
}

// anchors are a page's headings, spelled as GitHub spells them in a link.
func anchors(t *testing.T, name string) (all []string) {
	t.Helper()
	dropped := regexp.MustCompile(`[^\pL\pN _-]`)
	for _, heading := range regexp.MustCompile(`(?m)^#+ (.*)`).FindAllStringSubmatch(prose(t, name), -1) {
		all = append(all, strings.ReplaceAll(dropped.ReplaceAllString(strings.ToLower(heading[1]), ""), " ", "-"))
	}
	return all
}

func TestEveryLinkResolvesAndTheReadmeListsEveryPage(t *testing.T) {
	t.Parallel()
	pages, err := fs.Glob(os.DirFS(".."), "docs/*.md")
	if err != nil || len(pages) == 0 {
		t.Fatalf("no pages: %v", err)
	}
	for _, page := range pages {
		if !strings.Contains(readPage(t, "README.md"), "]("+page+")") {
			t.Errorf("README.md has no link to %s", page)
		}
	}
	for _, page := range append(pages, "README.md", "CHANGELOG.md") {
		for _, link := range regexp.MustCompile(`\]\(([^)\s]+)\)`).FindAllStringSubmatch(prose(t, page), -1) {
			if strings.Contains(link[1], "://") {
				continue
			}
			target, anchor, _ := strings.Cut(link[1], "#")
			target = path.Join(path.Dir(page), cmp.Or(target, path.Base(page)))
			if _, err := os.Stat(filepath.Join("..", target)); err != nil {
				t.Errorf("%s: %s: %v", page, link[1], err)
			} else if anchor != "" && !slices.Contains(anchors(t, target), anchor) {
				t.Errorf("%s: %s: no such heading", page, link[1])
			}
		}
	}
}
