package e2e

import (
	"archive/zip"
	"bytes"
	"encoding/json"
	"flag"
	"io"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	repb "github.com/bazelbuild/remote-apis/build/bazel/remote/execution/v2"

	"github.com/ciresk/ciresk/cas"
	reapi "github.com/ciresk/ciresk/cas/client"
	"github.com/ciresk/ciresk/frontend/api"
	"github.com/ciresk/ciresk/frontend/budget"
	"github.com/ciresk/ciresk/frontend/client"
)

var writeSample = flag.String("write-sample", "", "write testdata/formats/`RELEASE`.zip with this build")

// A sample is what one release stored: a stopped cell's directory in data/, a
// backup of it, and an index. A sample is never rewritten, so what follows may
// only be added to.
const (
	samples      = "testdata/formats"
	sampleBackup = "backup.tar.zst"
	sampleNames  = "index.json"

	// The jobs must outlive the default retention.
	sampleSettings = "retention: {max_age: 1752000h}"
	sampleSecret   = "the-sample-secret"
	sampleManifest = `tasks:
  pass:
    run: |
      echo 'main.c:1:2: warning: kept for years'
      echo '<testsuite><testcase name="holds"/></testsuite>' >r.xml
      echo artifact >out.txt
    reports: [r.xml]
    outputs: [out.txt]
  fail:
    run: |
      echo 'about to fail'
      echo '<testsuite><testcase name="breaks" file="data" line="1"><failure>want 2</failure></testcase></testsuite>' >r.xml
      sleep 0.05
      exit 3
    reports: [r.xml]
  unfinished: {run: sleep 600}
  secret: {run: 'test "$SAMPLE" = ` + sampleSecret + `', secrets: [SAMPLE]}
`
)

var samplePayer = api.BudgetRequest{Actor: "agent:sample", Session: "session-1"}

// sampleLargeBlob is too large for a pack.
func sampleLargeBlob() cas.Blob { return cas.NewBlob(bytes.Repeat([]byte("large blob\n"), 200_000)) }

func sampleAction() cas.Digest { return cas.Sum([]byte("a sample action")) }

// A sampleIndex holds what the cell chose itself. Its tokens open nothing but the sample.
type sampleIndex struct {
	Admin, Key, RevokedKey     string
	Passed, Failed, Unfinished string
	Tree                       cas.Digest
	PassedCost, FailedCost     float64
}

func dataOf[T any](reply api.Reply[T], err error) func(*world) T {
	return func(w *world) T {
		w.t.Helper()
		w.must(err)
		return reply.Data
	}
}

func (w *world) dialREAPI(c *servedCell, token string) *reapi.Client {
	w.t.Helper()
	conn, err := reapi.Dial(reapi.Config{Address: c.grpc, Token: token})
	w.must(err)
	w.t.Cleanup(func() { conn.Close() })
	return conn
}

func TestDataOfEveryReleaseStillOpens(t *testing.T) {
	t.Parallel()
	if *writeSample != "" {
		makeSample(newWorld(t, ""), filepath.Join(samples, *writeSample+".zip"))
	}
	files, _ := filepath.Glob(samples + "/*.zip")
	if len(files) == 0 {
		t.Fatal("no samples")
	}
	for _, file := range files {
		for _, form := range []string{"data", "restored"} {
			t.Run(filepath.Base(file)+"/"+form, func(t *testing.T) {
				t.Parallel()
				w := newWorld(t, "")
				archive, err := zip.OpenReader(file)
				w.must(err)
				defer archive.Close()
				w.must(os.CopyFS(w.dir, archive))
				if form == "restored" {
					w.ok("cell", "restore", sampleBackup, "--data", form)
				}
				var index sampleIndex
				w.must(json.Unmarshal([]byte(w.read(sampleNames)), &index))
				checkSample(w, w.path(form), index)
			})
		}
	}
}

func checkSample(w *world, data string, index sampleIndex) {
	t, ctx, started := w.t, w.t.Context(), time.Now()
	cell := w.serveFrom(data, sampleSettings)
	c := client.New(cell.url, index.Key)
	charged := budget.Round(index.PassedCost + index.FailedCost)
	// An idle session's account is deleted by the first sweep, a minute after the start.
	if used := dataOf(c.Budget(ctx, samplePayer))(w).Session.Used; used < charged && time.Since(started) < time.Minute {
		t.Errorf("the session has used %g, want %g", used, charged)
	}
	cell.awaitState(t, index.Unfinished, api.Running)
	dataOf(c.Cancel(ctx, api.CancelRequest{JobID: index.Unfinished}))(w)
	if cell.token != index.Admin {
		t.Error("the administrator's token was replaced")
	}
	if _, err := client.New(cell.url, index.RevokedKey).WhoAmI(ctx, api.None{}); err == nil || api.AsError(err).Code != api.CodeUnauthenticated {
		t.Errorf("the revoked key: got %v, want a refusal", err)
	}

	user := w.using(cell, index.Key)
	user.ok("ci", "jobs").says(index.Passed, index.Failed, index.Unfinished, samplePayer.Actor)
	user.ok("ci", "wait", index.Passed)
	user.ok("ci", "tests", index.Passed).says("holds")
	user.ok("ci", "warnings", index.Passed).says("main.c:1", "kept for years")
	user.ok("ci", "artifacts", index.Passed, "--download", "downloads")
	if got := w.read("downloads/out.txt"); got != "artifact\n" {
		t.Errorf("the artifact holds %q", got)
	}
	failed := user.summary(1, "ci", "wait", index.Failed)
	if code := taskOf(t, failed, "fail").ExitCode; code == nil || *code != 3 || failed.Cost != index.FailedCost || failed.Tree.Root != index.Tree {
		t.Errorf("the failed job: %+v", failed)
	}
	user.ok("ci", "tests", index.Failed).says("data:1", "breaks", "want 2")
	user.ok("ci", "logs", index.Failed).says("about to fail")
	user.ok("ci", "explain-miss", index.Failed).says("first run")

	// This needs the stored tree, the secret and the key that sealed it.
	req := api.SubmitRequest{Kind: "secret", Repo: "made-up", Tree: api.Tree{Root: index.Tree}}
	if s := dataOf(c.SubmitWith(ctx, req, nil, true, nil))(w); s.Verdict != api.Succeeded {
		t.Errorf("a new job with the stored secret: %+v", s)
	}

	conn, large := w.dialREAPI(cell, index.Key), sampleLargeBlob()
	result, err := conn.Results().Get(ctx, sampleAction())
	w.must(err)
	output, err := cas.FromProto(result.GetOutputFiles()[0].GetDigest())
	w.must(err)
	r, err := conn.Blobs().Open(ctx, output, 0)
	w.must(err)
	defer r.Close()
	if got, err := io.ReadAll(r); !bytes.Equal(got, large.Data) {
		t.Errorf("the result's output has %d bytes (%v), want %d", len(got), err, len(large.Data))
	}
	w.using(cell, cell.token).ok("cell", "verify").says("no damage")
}

// makeSample uses made-up trees, so that nothing of the machine is stored.
func makeSample(w *world, file string) {
	ctx, dir := w.t.Context(), scratchDir(w.t)
	cell := w.serveFrom(filepath.Join(dir, "data"), sampleSettings)
	admin := w.using(cell, cell.token)
	index := sampleIndex{Admin: cell.token, Key: newKey(admin, "sample"), RevokedKey: newKey(admin, "revoked")}
	admin.ok("key", "revoke", "revoked")
	admin.feeding(sampleSecret).ok("secret", "set", "SAMPLE")

	run := func(kind string, wait bool) api.Summary {
		req, blobs := madeUpJob(sampleManifest, "one line\n")
		req.Kind, req.Actor, req.Session = kind, samplePayer.Actor, samplePayer.Session
		return dataOf(client.New(cell.url, index.Key).SubmitWith(ctx, req, blobs, wait, nil))(w)
	}
	passed, failed := run("pass", true), run("fail", true)
	index.Passed, index.Failed, index.Unfinished = passed.ID, failed.ID, run("unfinished", false).ID
	index.Tree, index.PassedCost, index.FailedCost = failed.Tree.Root, passed.Cost, failed.Cost
	cell.awaitState(w.t, index.Unfinished, api.Running)

	conn, large := w.dialREAPI(cell, index.Key), sampleLargeBlob()
	w.must(conn.Blobs().Put(ctx, large))
	w.must(conn.Results().Put(ctx, sampleAction(), &repb.ActionResult{OutputFiles: []*repb.OutputFile{{Path: "large", Digest: large.Digest.Proto()}}}))
	admin.ok("cell", "backup", filepath.Join(dir, sampleBackup))
	cell.stop()

	entries, err := os.ReadDir(cell.data)
	w.must(err)
	for _, e := range entries {
		if !slices.Contains([]string{"records.db", "store", "master.key", "token"}, e.Name()) {
			w.must(os.RemoveAll(filepath.Join(cell.data, e.Name())))
		}
	}
	names, err := json.MarshalIndent(index, "", "  ")
	w.must(err)
	w.write(filepath.Join(dir, sampleNames), string(names))
	w.must(os.MkdirAll(samples, 0o755))
	out, err := os.OpenFile(file, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
	w.must(err)
	archive := zip.NewWriter(out)
	w.must(archive.AddFS(os.DirFS(dir)))
	w.must(archive.Close())
	w.must(out.Close())
}
