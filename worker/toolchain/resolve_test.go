package toolchain

import (
	"archive/tar"
	"bytes"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	repb "github.com/bazelbuild/remote-apis/build/bazel/remote/execution/v2"
	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/ciresk/ciresk/execution/lease"
)

func platform(property string, values ...string) *repb.Platform {
	p := &repb.Platform{}
	for _, value := range values {
		p.Properties = append(p.Properties, &repb.Platform_Property{Name: property, Value: value})
	}
	return p
}

func TestPinsUseAMatchingInstall(t *testing.T) {
	m := developersMachine(t)
	s := m.open()
	for text, want := range map[string]string{
		"python@3": ".pyenv/versions/3.11.7/bin", "python@3.9": ".pyenv/versions/3.9.18/bin", "python@3.9.2": ".pyenv/versions/3.9.2/bin",
		"rust@1.80": ".rustup/toolchains/stable-x/bin", "go@1.22": "sdk/go1.22.0/bin",
		"python@3.1": "", "go@1.2": "", "rust@1.82": "",
	} {
		r, err := s.Resolve(t.Context(), Asker{}, platform(lease.PropToolchain, text))
		_, offered := s.Pins()[lease.PropToolchain+"="+text]
		if want == "" && (offered || !errors.Is(err, ErrUnusable) || !strings.Contains(err.Error(), "micromamba")) ||
			want != "" && (!offered || !slices.Equal(r.Path, []string{m.path(want)})) {
			t.Errorf("%s: got %q, %v, offered %t; want %q", text, r.Path, err, offered, want)
		}
	}
}

// withMicromamba gives the machine a stand-in that logs its calls, and fails while ~/offline exists.
func withMicromamba(t *testing.T) (*machine, func() []string) {
	m := newMachine(t, "bin")
	m.write("bin/micromamba", `#!/bin/sh
PATH=/usr/bin:/bin
echo "$*" >> ~/calls
while [ "$1" != --prefix ]; do shift; done
mkdir -p "$2/bin" "$2/conda-meta" && touch "$2/conda-meta/nodejs-18.20.4-h1_0.json"
[ ! -e ~/offline ] || { echo "cannot reach https://mirror.example/t/SECRET/"; exit 1; }
`)
	return m, func() []string {
		data, _ := os.ReadFile(m.path("calls"))
		return slices.Collect(strings.Lines(string(data)))
	}
}

func TestBadPinsNeverReachMicromamba(t *testing.T) {
	m, calls := withMicromamba(t)
	s := m.open()
	for _, text := range []string{"go", "go@", "-x@1", "other::go@1", "../go@1", "go@1 --file x", "go@>=1", "go@1\n", "system@1", "x@1.tar.bz2"} {
		if _, err := s.Resolve(t.Context(), Asker{}, platform(lease.PropToolchain, text)); !errors.Is(err, ErrUnusable) {
			t.Errorf("%q: got %v", text, err)
		}
	}
	if len(calls()) > 0 {
		t.Errorf("micromamba ran: %q", calls())
	}
}

func TestToolchainIsProvisionedOnceAndWhole(t *testing.T) {
	m, calls := withMicromamba(t)
	s, node := m.open(), platform(lease.PropToolchain, "node@18")
	m.write("offline", "")
	_, err := s.Resolve(t.Context(), Asker{}, node)
	if left, _ := os.ReadDir(s.shelf.dir); err == nil || errors.Is(err, ErrUnusable) || strings.Contains(err.Error(), "SECRET") || len(left)+len(s.Pins()) > 0 {
		t.Fatalf("a failed install gave %v, and left %v", err, left)
	}
	m.must(os.Remove(m.path("offline")))
	var callers sync.WaitGroup
	for range 8 {
		callers.Go(func() {
			if _, err := s.Resolve(t.Context(), Asker{}, node); err != nil {
				t.Error(err)
			}
		})
	}
	callers.Wait()
	s.Close()

	m.write("data/toolchains/installs/cut-short/bin/node", "")
	s = m.open()
	identity := s.Pins()[lease.PropToolchain+"=node@18"]
	r, err := s.Resolve(t.Context(), Asker{}, node)
	if err != nil || len(calls()) != 2 || !strings.HasSuffix(calls()[1], "--override-channels --channel conda-forge nodejs=18\n") || !strings.HasPrefix(identity, "18.20.4 ") {
		t.Fatalf("got %v, identity %q, after the calls %q", err, identity, calls())
	}
	if left, _ := filepath.Glob(filepath.Join(s.shelf.dir, "*", "*")); !slices.Equal(left, r.Path) {
		t.Errorf("the shelf holds %q, want only %q", left, r.Path)
	}
}

func TestFullShelfEvictsOnlyWhatIsIdle(t *testing.T) {
	m, _ := withMicromamba(t)
	for n := range maxItems {
		m.write(fmt.Sprintf("data/toolchains/installs/%d/bin/x", n), "")
		m.must(writeRecord(m.path(fmt.Sprintf("data/toolchains/installs/%d.json", n)), item{Version: formatVersion, Key: fmt.Sprint(n), Dir: fmt.Sprint(n)}))
	}
	s, node := m.open(), platform(lease.PropToolchain, "node@18")
	if _, err := s.Resolve(t.Context(), Asker{}, node); !errors.Is(err, ErrUnusable) {
		t.Fatalf("with everything in use: %v", err)
	}
	m.must(os.Chtimes(s.shelf.record("7"), time.Time{}, time.Now().Add(-2*idleLimit)))
	_, err := s.Resolve(t.Context(), Asker{}, node)
	if _, kept := s.Pins()["7"]; err != nil || kept || len(s.Pins()) != maxItems {
		t.Errorf("with one idle: %v, kept %t, %d pins", err, kept, len(s.Pins()))
	}
}

// layer takes "file=content", "link->target", "hard=>target" and "folder/".
func layer(entries ...string) v1.Layer {
	var data bytes.Buffer
	archive := tar.NewWriter(&data)
	for _, entry := range entries {
		h, content := &tar.Header{Name: entry, Typeflag: tar.TypeDir, Mode: 0o4700}, ""
		if from, to, ok := strings.Cut(entry, "->"); ok {
			h.Name, h.Linkname, h.Typeflag = from, to, tar.TypeSymlink
		} else if from, to, ok := strings.Cut(entry, "=>"); ok {
			h.Name, h.Linkname, h.Typeflag = from, to, tar.TypeLink
		} else if h.Name, content, ok = strings.Cut(entry, "="); ok {
			h.Typeflag, h.Size = tar.TypeReg, int64(len(content))
		}
		_ = archive.WriteHeader(h)
		_, _ = io.WriteString(archive, content)
	}
	_ = archive.Close()
	return static.NewLayer(data.Bytes(), types.OCIUncompressedLayer)
}

func listing(t *testing.T, root string) string {
	var found []string
	_ = fs.WalkDir(os.DirFS(root), ".", func(name string, entry fs.DirEntry, _ error) error {
		if info, _ := entry.Info(); info.Mode().IsRegular() {
			data, _ := os.ReadFile(filepath.Join(root, name))
			if found = append(found, name+"="+string(data)); info.Mode() != 0o755 {
				t.Errorf("%s has mode %v", name, info.Mode())
			}
		}
		return nil
	})
	return strings.Join(found, " ")
}

func TestLayersApplyInOrderAndStayInside(t *testing.T) {
	m := newMachine(t, "bin")
	m.write("outside/kept", "x")
	err := unpack([]v1.Layer{
		layer("gone=1", "opaque/old=1", "opaque/sub/old=1", "dir/file=1", "usr/lib/", "lib->/usr/lib", "up->../outside", "over->"+m.path("outside/kept")),
		layer(".wh.gone=", "opaque/sub/new=2", "opaque/.wh..wh..opq=", "dir=2", "lib/a=2", "hard=>lib/a", "../dots=2", "up/kept=2", "up/.wh.kept=", "over=2"),
	}, m.path("root"))
	if got, want := listing(t, m.path("root")), "dir=2 dots=2 hard=2 opaque/sub/new=2 outside/kept=2 over=2 usr/lib/a=2"; err != nil || got != want {
		t.Errorf("got %v and\n%s, want\n%s", err, got, want)
	}
	for n, entry := range []string{".wh...=", "hard=>../outside/kept"} {
		if err := unpack([]v1.Layer{layer(entry)}, m.path(fmt.Sprint(n))); err == nil {
			t.Errorf("%q was accepted", entry)
		}
	}
	if data, _ := os.ReadFile(m.path("outside/kept")); string(data) != "x" {
		t.Errorf("a file outside now holds %q", data)
	}
}

func TestImagesFollowTheirTagsAndStayWithTheirOrganization(t *testing.T) {
	inner := registry.New(registry.Logger(log.New(io.Discard, "", 0)))
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if _, password, _ := r.BasicAuth(); password != "pw" && !strings.Contains(r.URL.Path, "/open/") {
			w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		inner.ServeHTTP(w, r)
	}))
	defer server.Close()
	host, m := server.Listener.Addr().String(), newMachine(t, "bin")
	push := func(repository, content string) {
		image, err := mutate.AppendLayers(empty.Image, layer("file="+content))
		m.must(err)
		image, err = mutate.Config(image, v1.Config{Env: []string{"PATH=/opt/bin", "A=b"}})
		m.must(err)
		ref, err := name.ParseReference(host + "/" + repository)
		m.must(err)
		m.must(remote.Write(ref, image, remote.WithAuth(&authn.Basic{Username: "u", Password: "pw"})))
	}
	m.write(".docker/config.json", fmt.Sprintf(`{"auths":{%q:{"auth":%q}}}`, host, base64.StdEncoding.EncodeToString([]byte("u:pw"))))
	t.Setenv("HOME", m.home)
	t.Setenv("DOCKER_CONFIG", m.path(".docker"))
	m.opts.Transport, m.opts.MayLogIn = server.Client().Transport, func(org string) bool { return org == "owner" }
	s := m.open()
	resolve := func(org, repository string) (Resolved, error) {
		return s.Resolve(t.Context(), Asker{Org: org}, platform(lease.PropImage, "docker://"+host+"/"+repository))
	}

	push("open", "1")
	first, err := resolve("anyone", "open")
	if err != nil || listing(t, first.RootFS) != "file=1" || fmt.Sprint(first.Path, first.Env) != "[/opt/bin] [A=b]" {
		t.Fatalf("got %+v, %v", first, err)
	}
	before := fmt.Sprint(s.Pins())
	push("open", "2")
	clear(s.shelf.checked)
	if second, err := resolve("anyone", "open"); err != nil || listing(t, second.RootFS) != "file=2" || listing(t, first.RootFS) != "file=1" || fmt.Sprint(s.Pins()) == before {
		t.Errorf("after the tag moved: %+v, %v, pins %v", second, err, s.Pins())
	}

	push("closed", "3")
	_, refused := resolve("other", "closed")
	_, err = resolve("owner", "closed")
	if _, again := resolve("other", "closed"); err != nil || !errors.Is(refused, ErrUnusable) || fmt.Sprint(again) != refused.Error() {
		t.Errorf("the owner got %v; another organization %v, and then %v", err, refused, again)
	}
	if _, err := s.Resolve(t.Context(), Asker{"owner", true}, platform(lease.PropImage, "docker://"+host+"/closed")); !errors.Is(err, ErrUnusable) {
		t.Errorf("the owner's untrusted work got %v", err)
	}
}

func TestUntrustedWorkLeavesRoomForOthers(t *testing.T) {
	s, err := openShelf(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	defer s.close()
	for i := range maxItems/2 - 1 {
		if err := writeRecord(s.record(fmt.Sprint(i)), item{}); err != nil {
			t.Fatal(err)
		}
	}
	install := func(key string, r rights) error {
		_, err := s.fetch(t.Context(), key, r, func(context.Context, string) (item, error) { return item{}, nil })
		return err
	}
	last, excess := install("a", rights{untrusted: true}), install("b", rights{untrusted: true})
	if trusted := install("c", rights{}); last != nil || !errors.Is(excess, ErrUnusable) || trusted != nil {
		t.Errorf("untrusted: %v, then %v; trusted: %v", last, excess, trusted)
	}
}
