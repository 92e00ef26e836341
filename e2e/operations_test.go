package e2e

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/ciresk/ciresk/cas"
	"github.com/ciresk/ciresk/cas/merkle"
	"github.com/ciresk/ciresk/frontend/api"
	"github.com/ciresk/ciresk/frontend/client"
)

// madeUpJob returns a request to check a tree that exists only in the blobs.
func madeUpJob(manifest, content string) (api.SubmitRequest, []cas.Blob) {
	file, data := cas.NewBlob([]byte(manifest)), cas.NewBlob([]byte(content))
	folder := merkle.Encode([]merkle.Entry{{Name: "ci.yaml", Kind: merkle.File, Digest: file.Digest}})
	root := merkle.Encode([]merkle.Entry{
		{Name: ".ciresk", Kind: merkle.Dir, Digest: folder.Digest}, {Name: "data", Kind: merkle.File, Digest: data.Digest},
	})
	return api.SubmitRequest{Kind: "check", Repo: "made-up", Tree: api.Tree{Root: root.Digest}}, []cas.Blob{file, data, folder, root}
}

func (c *servedCell) get(t *testing.T, path, token string) (status int, body string) {
	t.Helper()
	return c.send(t, http.MethodGet, path, token, "")
}

func (c *servedCell) send(t *testing.T, method, path, token, content string) (status int, body string) {
	t.Helper()
	req, err := http.NewRequestWithContext(t.Context(), method, c.url+path, strings.NewReader(content))
	if err != nil {
		t.Fatal(err)
	}
	req.Header.Set("Authorization", "Bearer "+token)
	response, err := http.DefaultClient.Do(req)
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	data, err := io.ReadAll(response.Body)
	if err != nil {
		t.Fatal(err)
	}
	return response.StatusCode, string(data)
}

func TestAJobOutlivesItsCell(t *testing.T) {
	t.Parallel()
	for _, end := range []os.Signal{os.Kill, syscall.SIGTERM} {
		t.Run(end.String(), func(t *testing.T) {
			t.Parallel()
			w := newWorld(t, `
tasks:
  first: {run: sleep 0.05; echo 3 >code, outputs: [code], cache: false}
  check: {needs: [first], run: 'echo started; sleep 2; exit $(cat code)'}
`)
			cell := w.serve("")
			w = w.using(cell, cell.token)
			waiting := w.start("--json", "ci", "check")
			waiting.await("job ")
			queued := ask[api.JobList](w, 0, "ci", "jobs").Data.Jobs[0]
			w.start("ci", "logs", queued.ID, "--follow").await("started")
			before := taskOf(t, w.summary(0, "ci", "summary", queued.ID), "first")
			cell.signal(end)
			cell.wait()
			w.serveFrom(cell.data, "")

			after := envelope[api.Summary](waiting.wait().exits(1))
			if code := taskOf(t, after.Data, "check").ExitCode; code == nil || *code != 3 {
				t.Errorf("the interrupted task: %+v, want exit 3", after.Data.Tasks)
			}
			if first := taskOf(t, after.Data, "first"); first.DurationMS != before.DurationMS || after.Budget.Day.Used != after.Data.Cost {
				t.Errorf("the finished task was %+v and is %+v; the job cost %g of %g used", before, first, after.Data.Cost, after.Budget.Day.Used)
			}
		})
	}
}

func TestARequestSentAgainGetsTheSameJob(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "")
	cell := w.serve("")
	req, blobs := madeUpJob(`tasks: {check: {run: "true"}}`, "one")
	req.RequestID, req.NoDedup = "the-request", true
	ids := make([]string, 9)
	send := func(i int) {
		reply, err := cell.client().SubmitWith(t.Context(), req, blobs, true, nil)
		if ids[i] = reply.Data.ID; err != nil {
			t.Error(err)
		}
	}
	var together sync.WaitGroup
	for i := range 8 {
		together.Go(func() { send(i) })
	}
	together.Wait()
	cell.stop()
	cell = w.serveFrom(cell.data, "")
	send(8)
	if all := strings.Join(ids, ""); all != strings.Repeat(ids[0], len(ids)) {
		t.Errorf("got jobs %v, want one", ids)
	}

	other, blobs := madeUpJob(`tasks: {check: {run: "false"}}`, "two")
	other.RequestID = req.RequestID
	if _, err := cell.client().SubmitWith(t.Context(), other, blobs, true, nil); err == nil || api.AsError(err).Code != api.CodeUsage {
		t.Errorf("the same id for another tree: got %v, want a refusal", err)
	}
	req.Tree, req.Ref = api.Tree{}, "another-branch"
	if _, err := cell.client().Submit(t.Context(), req); err == nil || !strings.Contains(err.Error(), "its own id") {
		t.Errorf("the same id for another ref: got %v, want a refusal", err)
	}
}

func TestABackupUnderLoadHasAllThatWasAcknowledged(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "")
	cell := w.serve("")
	var mu sync.Mutex
	jobs, tokens, enough := map[string]string{}, []string{}, make(chan struct{})
	ctx, stop := context.WithCancel(t.Context())
	var load sync.WaitGroup
	for writer := range 4 {
		load.Go(func() {
			for n := 0; ; n++ {
				text := fmt.Sprintf("job-%d-%d\n", writer, n)
				req, blobs := madeUpJob("tasks: {check: {run: cat data}}", text)
				job, jobErr := cell.client().SubmitWith(ctx, req, blobs, false, nil)
				key, keyErr := cell.client().CreateKey(ctx, api.CreateKeyRequest{Name: strings.TrimSpace(text)})
				if jobErr != nil || keyErr != nil {
					return
				}
				mu.Lock()
				if jobs[job.Data.ID], tokens = text, append(tokens, key.Data.Token); len(tokens) == 40 {
					close(enough)
				}
				mu.Unlock()
			}
		})
	}
	<-enough
	mu.Lock()
	acknowledged, keys := jobs, tokens
	jobs = map[string]string{}
	mu.Unlock()
	w.using(cell, cell.token).ok("cell", "backup", "cell backup.tar.zst")
	stop()
	load.Wait()
	cell.stop()

	data := filepath.Join(scratchDir(t), "restored")
	w.ok("cell", "restore", "cell backup.tar.zst", "--data", data)
	restored := w.serveFrom(data, "")
	for id, text := range acknowledged {
		job, err := restored.client().Wait(t.Context(), api.JobRequest{JobID: id}, nil)
		w.must(err)
		log, err := restored.client().Logs(t.Context(), api.LogRequest{JobID: id, All: true})
		if err != nil || job.Data.Verdict != api.Succeeded || log.Data.Parts[0].Text != text {
			t.Fatalf("job %s: %s with log %+v (%v), want a pass that printed %q", id, job.Data.Verdict, log.Data.Parts, err, text)
		}
	}
	for _, token := range keys {
		_, err := client.New(restored.url, token).List(t.Context(), api.ListRequest{Limit: 1})
		w.must(err)
	}
}

func TestHealthMetricsAndLogs(t *testing.T) {
	t.Parallel()
	w := newWorld(t, `tasks: {check: {run: "true"}}`)
	cell := w.serve("")
	w = w.using(cell, cell.token)
	cell.await(ask[api.Summary](w, 0, "ci", "check").RequestID)
	for _, path := range []string{"/healthz", "/readyz"} {
		if status, _ := cell.get(t, path, ""); status != http.StatusOK {
			t.Errorf("%s: status %d", path, status)
		}
	}
	scraper := ask[api.NewKey](w, 0, "key", "create", "--name", "prometheus", "--scopes", "metrics").Data.Token
	_, text := cell.get(t, "/v1/ci/cell/metrics", scraper)
	for _, line := range []string{`ciresk_job_seconds_count{verdict="succeeded"} 1`, `ciresk_task_cache_total{use="write"} 1`, "ciresk_workers 1", "go_goroutines "} {
		if !strings.Contains(text, line) {
			t.Errorf("the metrics lack %q:\n%s", line, shorten(text))
		}
	}
}

func TestBadSettingsNameTheirFix(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "")
	for settings, want := range map[string]string{
		"storage:\n  max_sise: 1GiB":                     `line 2: unknown key "max_sise"; did you mean "max_size"`,
		"\ufefforgs:\r\n  a: {budgets: {dya: {}}}\r\n":   `line 2: unknown key "dya"; did you mean "day"`,
		"storage: {max_size: lots}":                      "50GiB",
		"version: 2":                                     "upgrade ciresk",
		"defaults: {budgets: {day: {soft: 9, hard: 1}}}": "soft <= hard",
		"defaults: {network: {allow_private: [lan]}}":    "10.1.0.0/16",
		"tls: {cert: absent.pem, key: absent.key}":       "PEM",
		"url: ci.example.com":                            "https://ci.example.com",
	} {
		w.write("cell.yaml", settings)
		w.run("cell", "serve", "--config", "cell.yaml").exits(2).says(want)
	}
}

func TestTheDocumentedSettingsAreValid(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "")
	page, err := os.ReadFile("../docs/cell.md")
	w.must(err)
	example := regexp.MustCompile("(?s)```yaml\n(.*?)```").FindSubmatch(page)[1]
	w.write("cell.yaml", string(example))
	// All that is left to complain of is the certificate, which the example does not come with.
	w.run("cell", "serve", "--config", "cell.yaml", "--http", "127.0.0.1:0", "--grpc", "127.0.0.1:0").exits(2).says("cert.pem")
}
