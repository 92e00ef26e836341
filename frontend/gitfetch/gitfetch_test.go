//go:build unix

package gitfetch_test

import (
	"context"
	"crypto/rand"
	"fmt"
	"net/http"
	"net/http/cgi"
	"net/http/httptest"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/ciresk/ciresk/cas"
	"github.com/ciresk/ciresk/cas/store"
	"github.com/ciresk/ciresk/frontend/api"
	"github.com/ciresk/ciresk/frontend/gitfetch"
	"github.com/ciresk/ciresk/frontend/worktree/treetest"
)

// The host does not exist, so git reaches the repository through the proxy or not at all.
const repoURL = "http://git.invalid/.git"

type fixture struct {
	t     *testing.T
	repo  treetest.Repo
	store *store.Store
	// proxy answers in place of every host.
	proxy http.Handler
}

func newFixture(t *testing.T, files ...string) *fixture {
	treetest.Isolate(t)
	f := &fixture{t: t, repo: treetest.New(t, files...)}
	git, err := exec.LookPath("git")
	if err != nil {
		t.Fatal(err)
	}
	f.proxy = &cgi.Handler{Path: git, Args: []string{"http-backend"}, Env: []string{"GIT_PROJECT_ROOT=" + f.repo.Dir, "GIT_HTTP_EXPORT_ALL=1"}}
	if f.store, err = store.Open(t.TempDir(), store.Options{}); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { f.store.Close() })
	return f
}

func (f *fixture) fetch(opts gitfetch.Options, url, ref string) (cas.Digest, string, error) {
	opts.Dir = f.t.TempDir()
	opts.Proxy = func(context.Context) (string, func(), error) {
		server := httptest.NewServer(f.proxy)
		return server.URL, server.Close, nil
	}
	root, commit, err := gitfetch.New(opts).Fetch(f.t.Context(), f.store.Blobs("org"), url, ref)
	if left, _ := os.ReadDir(opts.Dir); len(left) > 0 {
		f.t.Errorf("the fetch left %s behind", left[0].Name())
	}
	return root, commit, err
}

func (f *fixture) refused(opts gitfetch.Options, url, ref string, code api.Code) string {
	f.t.Helper()
	_, _, err := f.fetch(opts, url, ref)
	if err == nil || api.AsError(err).Code != code {
		f.t.Fatalf("%s %s: got %v, want the code %s", url, ref, err, code)
	}
	return err.Error()
}

func TestFetchStoresTheWholeTreeOfARef(t *testing.T) {
	f := newFixture(t, "src/a.go", "first", ".gitattributes", "*.go filter=operator\n")
	first, firstRoot := f.repo.Commit(), f.repo.Root()
	f.repo.Git("tag", "-am", "one", "v1")
	f.repo.Write("src/a.go", "second")
	second, secondRoot := f.repo.Commit(), f.repo.Root()
	treetest.Repo{T: t, Dir: os.Getenv("HOME")}.Write(".gitconfig", "[filter \"operator\"]\nsmudge = echo ran\n[core]\nautocrlf = true\n")
	t.Setenv("NO_PROXY", "*")
	for ref, want := range map[string][2]any{"main": {second, secondRoot}, "": {second, secondRoot}, "v1": {first, firstRoot}, first: {first, firstRoot}} {
		root, commit, err := f.fetch(gitfetch.Options{}, repoURL, ref)
		if err != nil || commit != want[0] || root != want[1] {
			t.Fatalf("ref %q: got %s at %s, %v; want %v", ref, root, commit, err, want)
		}
		release, err := f.store.Hold(t.Context(), "org", cas.Holding{Trees: []cas.Digest{root}})
		if err != nil {
			t.Fatalf("ref %q: %v", ref, err)
		}
		release()
	}
	f.refused(gitfetch.Options{}, repoURL, "absent", api.CodeUsage)
}

func TestOnlyPlainURLsAndRefsAreTaken(t *testing.T) {
	f := newFixture(t)
	f.proxy = http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { t.Errorf("git asked for %s", r.URL) })
	for _, url := range []string{"file://" + f.repo.Dir, f.repo.Dir, "ssh://git.invalid/r", "git@git.invalid:r", "https://me:hunter2@git.invalid/r", repoURL + "?token=hunter2"} {
		if message := f.refused(gitfetch.Options{}, url, "main", api.CodeUsage); strings.Contains(message, "hunter2") {
			t.Errorf("the refusal repeats the password: %s", message)
		}
	}
	for _, ref := range []string{"--all", "main:other", "refs/heads/*", "a b"} {
		f.refused(gitfetch.Options{}, repoURL, ref, api.CodeUsage)
	}
}

func TestTheCellsCredentialsAreNeverSent(t *testing.T) {
	f := newFixture(t)
	treetest.Repo{T: t, Dir: os.Getenv("HOME")}.Write(
		".netrc", "machine git.invalid login cell password hunter2\n", ".gitconfig", "[http]\nextraHeader = Authorization: Bearer hunter2\n")
	f.proxy = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if sent := r.Header.Get("Authorization"); sent != "" {
			t.Errorf("git sent %q", sent)
		}
		w.Header().Set("WWW-Authenticate", "Basic")
		w.WriteHeader(http.StatusUnauthorized)
	})
	if message := f.refused(gitfetch.Options{}, repoURL, "main", api.CodeUsage); !strings.Contains(message, "need no credentials") {
		t.Errorf("got %q", message)
	}
}

func TestFetchIsBounded(t *testing.T) {
	f := newFixture(t)
	for i := range 20 {
		f.repo.Write(fmt.Sprint("copy", i), strings.Repeat("the same in each", 4096))
	}
	f.repo.Commit()
	f.refused(gitfetch.Options{MaxBytes: 512 << 10}, repoURL, "main", api.CodeLimitExceeded)

	noise := make([]byte, 1<<20)
	rand.Read(noise)
	f.repo.Write("noise", string(noise))
	f.repo.Commit()
	f.refused(gitfetch.Options{MaxBytes: 16 << 10}, repoURL, "main", api.CodeLimitExceeded)

	// Closing the server waits for this request, so it also shows that git's helper was ended.
	f.proxy = http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() })
	f.refused(gitfetch.Options{Timeout: 300 * time.Millisecond}, repoURL, "main", api.CodeTimedOut)
}
