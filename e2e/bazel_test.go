package e2e

import (
	"crypto/rand"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/ciresk/ciresk/cas"
	"github.com/ciresk/ciresk/cas/client"
	"github.com/ciresk/ciresk/cas/merkle"
	"github.com/ciresk/ciresk/e2e/need"
	"github.com/ciresk/ciresk/frontend/api"
)

type cellAddresses struct {
	URL  string `json:"url"`
	GRPC string `json:"grpc"`
}

// bazelWorld copies testdata/bazel into w, and returns a function that runs Bazel there.
func bazelWorld(w *world) func(args ...string) result {
	// The bazel of conda-forge is a wrapper that starts a new JVM for each command.
	program, err := filepath.EvalSymlinks(need.Tool(w.t, "bazel-real"))
	w.must(err)
	w.must(os.CopyFS(w.dir, os.DirFS("testdata/bazel")))
	// Under these names the files would join this repository's own Bazel build.
	for from, to := range map[string]string{"BUILD.bazel.in": "BUILD.bazel", "MODULE.bazel.in": "MODULE.bazel", "bazelrc": ".bazelrc"} {
		w.must(os.Rename(w.path(from), w.path(to)))
	}
	w.write(".bazelignore", "stubs\n")
	w.write(".gitignore", "/bazel-*\n")
	w.sh("sh stubs.sh && sh gen.sh 20").exits(0)
	prefix := filepath.Dir(filepath.Dir(program))
	startup := []string{
		"--nohome_rc", "--nosystem_rc", "--max_idle_secs=600", "--output_base=" + filepath.Join(w.home, "bazel"),
		// Only this install base has helpers that find their libraries.
		"--output_user_root=" + filepath.Join(prefix, "share", "bazel"), "--server_javabase=" + filepath.Join(prefix, "lib", "jvm"),
		"--host_jvm_args=-XX:TieredStopAtLevel=1",
	}
	bazel := func(args ...string) result {
		w.t.Helper()
		return w.spawn(exec.Command(program, slices.Concat(startup, args)...)).wait()
	}
	w.t.Cleanup(func() { bazel("shutdown") })
	return bazel
}

func TestBazelUsesTheCell(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "tasks:\n  check:\n    run: test -s large.bin\n")
	bazel := bazelWorld(w)
	w.write(filepath.Join(w.state, "cell", "cell.yaml"), "storage: {max_size: 64MiB}\n")
	large := make([]byte, 5<<20)
	_, _ = rand.Read(large)
	w.write("large.bin", string(large))
	cell := ask[cellAddresses](w, 0, "cell", "start").Data
	address := "grpc://" + cell.GRPC
	const helper = "--credential_helper=127.0.0.1=ciresk"
	executor, cache := "--remote_executor="+address, "--remote_cache="+address

	// Every action of the graph misses under a new salt, and then hits after a clean.
	round := func(salt, ranAs string, flags ...string) {
		t.Helper()
		args := slices.Concat([]string{"test", helper, "--define=salt=" + salt, "//graph:sink", "//:count", "//:pass_test"}, flags)
		var sinks []string
		for _, want := range []string{`[23]\d ` + ranAs + `\.`, `[23]\d remote cache hit, \d+ internal\.`} {
			bazel("clean").exits(0)
			if r := bazel(args...).exits(0).says("PASSED").omits("WARNING: Remote"); !regexp.MustCompile(want).MatchString(r.stderr) {
				t.Fatalf("want %q among the processes: %s", want, r)
			}
			sink, _ := os.ReadFile(w.path("bazel-bin/graph/sink.txt"))
			sinks = append(sinks, string(sink))
		}
		if minimal := slices.Contains(flags, "--remote_download_minimal"); sinks[0] != sinks[1] && !minimal || (sinks[1] == "") != minimal {
			t.Errorf("%q: the output was %q, then %q", flags, sinks[0], sinks[1])
		}
	}
	round("a", "remote", executor)
	round("b", "remote", executor, "--remote_cache_compression", "--remote_download_minimal")
	round("c", "local", cache, "--spawn_strategy=local")
	round("d", "local", cache, "--spawn_strategy=local", "--remote_cache_compression", "--remote_download_minimal")

	for range 2 {
		bazel("test", helper, executor, "--test_output=errors", "//:fail_test").exits(3).says("this test fails on purpose").omits("(cached)")
	}
	if tree := w.summary(0, "ci", "check").Tree; tree.UploadedBytes >= int64(len(large)) {
		t.Errorf("ciresk uploaded %d bytes, although Bazel had sent the large file", tree.UploadedBytes)
	}

	junk := filepath.Join(w.home, "junk")
	w.write(filepath.Join(junk, ".ciresk", "ci.yaml"), "tasks:\n  check:\n    run: exit 0\n")
	w.write("evict.sh", fmt.Sprintf(`set -e; cd %q; if [ -e filler ]; then exit; fi
for i in $(seq 24); do head -c 8000000 /dev/urandom >filler; CIRESK_CI_URL=%q CIRESK_CI_TOKEN=%q CIRESK_HOME=$PWD/../state %q ci watch --once >/dev/null; done
`, junk, cell.URL, newKey(w, "filler"), w.program))
	bazel("clean").exits(0)
	bazel("build", helper, executor, "--remote_download_toplevel", "--noremote_accept_cached", "//:after_eviction").exits(0).says("retrying the build")
	if got := w.read("bazel-bin/after_eviction.out"); got != "evicted\nhello\n" {
		t.Errorf("after the eviction: got %q", got)
	}
}

func TestTheCredentialHelperAnswersOnlyForTheCell(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "")
	local := ask[cellAddresses](w, 0, "cell", "start").Data
	shared := w.with("CIRESK_CI_URL=https://ci.example.com", "CIRESK_CI_TOKEN=shared-token", "CIRESK_CI_GRPC=grpc.example.com:443")
	for _, test := range []struct {
		w          *world
		host, want string
	}{
		{w, local.GRPC, strings.TrimSpace(w.read(filepath.Join(w.state, "cell", "token")))},
		{w, "127.0.0.1:1", ""},
		{w, "ci.example.com", ""},
		{shared, "CI.example.com:9443", "shared-token"},
		{shared, "grpc.example.com", "shared-token"},
		{shared, "ci.example.com.example.org", ""},
		{shared, local.GRPC, ""},
	} {
		want := "{}\n"
		if test.want != "" {
			want = `{"headers":{"authorization":["Bearer ` + test.want + `"]}}` + "\n"
		}
		if got := test.w.feeding(`{"uri": "https://` + test.host + `/service"}`).ok("get").stdout; got != want {
			t.Errorf("%s: got %q, want %q", test.host, got, want)
		}
	}
	w.feeding("not JSON").run("get").exits(2).says("--credential_helper")
}

func TestAREAPIClientReadsAJobsTreeAndOutputs(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "tasks:\n  check:\n    run: tr a-z A-Z <src/in.txt >out.txt\n    outputs: [out.txt]\n")
	w.write("src/in.txt", "text")
	job := w.summary(0, "ci", "check")
	conn, err := client.Dial(client.Config{Address: ask[cellAddresses](w, 0, "cell", "status").Data.GRPC, Token: newKey(w, "reader", "--scopes", "cache:read")})
	w.must(err)
	defer conn.Close()
	source, err := merkle.NewReader(conn.Blobs(), nil).Lookup(t.Context(), job.Tree.Root, "src/in.txt")
	w.must(err)
	output := ask[api.ArtifactPage](w, 0, "ci", "artifacts", job.ID).Data.Artifacts[0]
	for d, want := range map[cas.Digest]string{source.Digest: "text", output.Digest: "TEXT"} {
		r, err := conn.Blobs().Open(t.Context(), d, 0)
		w.must(err)
		if got, err := io.ReadAll(r); string(got) != want {
			t.Errorf("blob %s: got %q, %v; want %q", d, got, err, want)
		}
		r.Close()
	}
}

// newKey returns the token of a new key.
func newKey(w *world, name string, flags ...string) string {
	w.t.Helper()
	return ask[struct{ Token string }](w, 0, append([]string{"key", "create", "--name", name}, flags...)...).Data.Token
}
