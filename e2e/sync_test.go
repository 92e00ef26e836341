package e2e

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"strings"
	"sync/atomic"
	"testing"
)

// throughProxy returns the world with a cell behind a proxy that calls before for
// each request, and a function that puts an empty cell in its place.
func (w *world) throughProxy(before func(*http.Request)) (*world, func()) {
	var target atomic.Pointer[url.URL]
	var token atomic.Pointer[string]
	replaceCell := func() {
		c := w.serve("")
		address, err := url.Parse(c.url)
		w.must(err)
		target.Store(address)
		token.Store(&c.token)
	}
	replaceCell()
	server := httptest.NewServer(&httputil.ReverseProxy{FlushInterval: -1, Rewrite: func(r *httputil.ProxyRequest) {
		before(r.In)
		r.SetURL(target.Load())
		r.Out.Header.Set("Authorization", "Bearer "+*token.Load())
	}})
	w.t.Cleanup(server.Close)
	return w.with("CIRESK_CI_URL="+server.URL, "CIRESK_CI_TOKEN="+*token.Load()), replaceCell
}

func TestAnEditTakesOneRequestAndALostStoreIsRefilled(t *testing.T) {
	t.Parallel()
	var requests atomic.Int64
	w, replaceCell := newWorld(t, "tasks: {check: {run: 'cat d*/file large | wc -c'}}\n").throughProxy(func(*http.Request) { requests.Add(1) })
	for i := range 100 {
		w.write(fmt.Sprintf("d%d/file", i), fmt.Sprint(i))
	}
	w.write("large", strings.Repeat("streamed", 1<<20))
	w.ok("ci", "check")

	requests.Store(0)
	w.write("d7/file", "edit")
	if tree := w.summary(0, "ci", "check").Tree; tree.UploadedBlobs != 3 || tree.Files != 102 || requests.Load() != 1 {
		t.Errorf("one edit took %d requests, and sent %+v", requests.Load(), tree)
	}
	if tree := w.with("CIRESK_HOME="+scratchDir(t)).summary(0, "ci", "check").Tree; tree.UploadedBlobs != 0 {
		t.Errorf("with a new index, the same tree sent %+v", tree)
	}
	replaceCell()
	if tree := w.summary(0, "ci", "check").Tree; tree.UploadedBlobs < 200 {
		t.Errorf("an empty cell was sent only %+v", tree)
	}
}

func TestAFileThatChangesBeforeItsUploadMeansANewSnapshot(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "tasks: {check: {run: 'cat value; false'}}\n")
	var changes atomic.Int64
	path := w.path("value")
	w, _ = w.throughProxy(func(*http.Request) {
		if left := changes.Add(-1); left >= 0 {
			_ = os.WriteFile(path, fmt.Appendf(nil, "%d to go", left), 0o644)
		}
	})
	w.write("value", "hashed")
	changes.Store(1)
	if s := w.summary(1, "ci", "check"); strings.TrimSpace(s.Tail) != "0 to go" {
		t.Errorf("the task saw %q", s.Tail)
	}
	w.write("value", "hashed again")
	changes.Store(1000)
	w.with("CIRESK_HOME="+scratchDir(t)).run("ci", "check").exits(2).says(`"value" changed while`, ".gitignore")
}

func TestTheTreeOfACommitAndOfAnIgnoredProject(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "tasks: {check: {run: 'grep good value'}}\n")
	w.write(".gitignore", ".ciresk\nscratch\n")
	w.write("value", "bad")
	w.commit("without the manifest")
	w.write("value", "good")
	w.write("model.bin", "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 5\n")
	w.ok("ci", "check").says(`"model.bin"`, "git lfs pull")
	w.run("ci", "check", "--ref", "HEAD").exits(1).says("the working tree's was used").omits("git lfs")
	w.run("ci", "check", "--ref", "absent").exits(2).says(`"absent"`)
	w.run("ci", "check", "--base", "absent").exits(2).says(`"absent"`)

	w.write("scratch/.ciresk/ci.yaml", "tasks: {check: {run: 'true'}}\n")
	w.in("scratch").run("ci", "check").exits(2).says("git init")
}
