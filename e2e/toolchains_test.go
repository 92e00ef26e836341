package e2e

import (
	"archive/tar"
	"bytes"
	"fmt"
	"io"
	"log"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/ciresk/ciresk/e2e/need"
)

// checkRuns runs the check, which must miss the cache and print text, and then hit.
func (w *world) checkRuns(text string, reasons ...string) {
	w.t.Helper()
	ran := w.summary(0, "ci", "check")
	w.ok("ci", "logs", ran.ID, "--all").says(text)
	w.ok("ci", "explain-miss", ran.ID).says(reasons...)
	if again := w.summary(0, "ci", "check"); ran.Cache.Hits != 0 || again.Cache.Hits != 1 {
		w.t.Fatalf("the cache gave %+v, and then %+v", ran.Cache, again.Cache)
	}
}

func TestChangingAToolInTheHomeIsAMiss(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "tasks: {check: {run: greet}}")
	tool := filepath.Join(w.home, ".local", "bin", "greet")
	w.write(tool, "#!/bin/sh\necho one\n")
	w = w.with("PATH=" + filepath.Dir(tool) + ":" + os.Getenv("PATH"))
	w.checkRuns("one")
	w.write(tool, "#!/bin/sh\necho two\n")
	w.checkRuns("two", "system")
}

func TestPinnedToolchainIsProvisioned(t *testing.T) {
	t.Parallel()
	need.That(t, os.Getenv("CIRESK_TEST_CONDA") != "", "CIRESK_TEST_CONDA, which allows downloads from conda-forge")
	need.Tool(t, "micromamba")
	w := newWorld(t, "")
	for _, variable := range []string{"SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "HTTPS_PROXY", "CONDARC"} {
		if value := os.Getenv(variable); value != "" {
			w = w.with(variable + "=" + value)
		}
	}
	pin := func(version string) {
		w.write(".ciresk/ci.yaml", fmt.Sprintf("toolchains: {go: %s}\ntasks: {check: {run: go version && go env GOROOT}}", version))
	}
	pin("1.20")
	w.checkRuns("go1.20.")
	own := strings.Fields(w.in(w.home).sh("go version").exits(0).stdout)[2]
	pin(strings.TrimPrefix(own, "go"))
	w.checkRuns(own, "go", "1.20.")
	pin("0.0.1")
	w.run("ci", "check").says("conda-forge has no go 0.0.1").omits("succeeded")
}

// pushShellImage publishes this machine's bash, with the libraries that it loads.
func pushShellImage(w *world, reference, greeting string) {
	w.t.Helper()
	bash := need.Tool(w.t, "bash")
	libraries, _ := exec.Command(need.Tool(w.t, "ldd"), bash).Output() // A static bash has none.
	files := map[string]string{"/opt/shell/bash": bash, "/bin/sh": bash}
	for _, path := range regexp.MustCompile(`/\S+`).FindAllString(string(libraries), -1) {
		files[path] = path
	}
	var data bytes.Buffer
	archive := tar.NewWriter(&data)
	for name, path := range files {
		content := w.read(path)
		w.must(archive.WriteHeader(&tar.Header{Name: name[1:], Mode: 0o755, Size: int64(len(content))}))
		_, _ = io.WriteString(archive, content)
	}
	w.must(archive.Close())
	image, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{
		OS: "linux", Architecture: runtime.GOARCH, Config: v1.Config{Env: []string{"PATH=/opt/shell", "GREETING=" + greeting}},
	})
	w.must(err)
	image, err = mutate.AppendLayers(image, static.NewLayer(data.Bytes(), types.OCIUncompressedLayer))
	w.must(err)
	ref, err := name.ParseReference(reference)
	w.must(err)
	w.must(remote.Write(ref, image))
}

func TestTaskRunsInAnImageFromAnAllowedRegistry(t *testing.T) {
	t.Parallel()
	server := httptest.NewServer(registry.New(registry.Logger(log.New(io.Discard, "", 0))))
	t.Cleanup(server.Close)
	w := newWorld(t, "")
	use := func(tag string) {
		image := server.Listener.Addr().String() + "/shell:" + tag
		pushShellImage(w, image, "hello from "+tag)
		w.write(".ciresk/ci.yaml", "image: "+image+"\ntasks: {check: {run: 'echo $GREETING; [ ! -e /usr/bin/env ]; [ -e .ciresk/ci.yaml ]'}}")
	}
	cell := w.serve("defaults: {network: {allow_private: [127.0.0.1/32]}}")
	w.needSandbox(cell)
	use("one")
	w.run("ci", "check").says("private").omits("succeeded")

	w = w.using(cell, cell.token)
	w.checkRuns("hello from one")
	use("two")
	w.checkRuns("hello from two", "image", "sha256:")
}
