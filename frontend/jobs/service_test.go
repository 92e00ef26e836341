package jobs

import (
	"context"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	bolt "go.etcd.io/bbolt"

	"github.com/ciresk/ciresk/cas"
	"github.com/ciresk/ciresk/cas/merkle"
	"github.com/ciresk/ciresk/cas/records"
	blobstore "github.com/ciresk/ciresk/cas/store"
	"github.com/ciresk/ciresk/e2e/need"
	"github.com/ciresk/ciresk/execution"
	"github.com/ciresk/ciresk/frontend/api"
	"github.com/ciresk/ciresk/frontend/auth"
	"github.com/ciresk/ciresk/worker"
	"github.com/ciresk/ciresk/worker/sandbox"
)

func TestMain(m *testing.M) {
	sandbox.Main()
	os.Exit(m.Run())
}

// A rig is a job service on a real store, scheduler and worker.
type rig struct {
	*Service
	t   testing.TB
	ctx context.Context
}

func must[T any](value T, err error) func(testing.TB) T {
	return func(t testing.TB) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return value
	}
}

func newRig(t testing.TB, retention Retention) rig {
	t.Helper()
	need.Tool(t, "bash")
	dir := t.TempDir()
	storage := must(blobstore.Open(filepath.Join(dir, "store"), blobstore.Options{}))(t)
	db := must(records.Open(filepath.Join(dir, "records"), 1))(t)
	runner := must(worker.New(worker.Config{Dir: filepath.Join(dir, "worker"), AllowUnisolated: true}))(t)
	scheduler := execution.New(storage, execution.Options{})
	scheduler.Attach(context.Background(), "", runner)
	s := must(New(Options{DB: db, Storage: storage, Executor: scheduler, SpoolDir: filepath.Join(dir, "spool"), Retention: retention}))(t)
	t.Cleanup(func() {
		s.Close()
		scheduler.Close()
		_, _, _ = runner.Close(), db.Close(), storage.Close()
	})
	return rig{s, t, api.WithPrincipal(t.Context(), api.Principal{Org: "org", KeyID: "key", Name: "tester", Tier: api.Trusted, Scopes: auth.AllScopes()})}
}

// request stores a tree of files, of which the manifest is one.
func (r rig) request(manifest string, files ...string) api.SubmitRequest {
	blobs := r.opts.Storage.Blobs("org")
	editor, at := merkle.NewReader(blobs, nil).Edit(), map[string]merkle.Entry{}
	var contents []cas.Blob
	files = append(files, ".ciresk/ci.yaml", manifest)
	for i := 0; i < len(files); i += 2 {
		contents = append(contents, cas.NewBlob([]byte(files[i+1])))
		at[files[i]] = merkle.Entry{Kind: merkle.File, Digest: contents[i/2].Digest}
	}
	root := must(editor.Graft(r.ctx, cas.Empty, at))(r.t)
	must(0, blobs.Put(r.ctx, append(contents, editor.Blobs()...)...))(r.t)
	return api.SubmitRequest{Kind: "check", Repo: "repo", Tree: api.Tree{Root: root}}
}

func (r rig) submit(req api.SubmitRequest) api.Summary { return must(r.Submit(r.ctx, req))(r.t).Data }

func (r rig) run(req api.SubmitRequest) api.Summary {
	return must(r.Wait(r.ctx, api.JobRequest{JobID: r.submit(req).ID, Passive: req.Speculative}, nil))(r.t).Data
}

func TestOnlyAnUnclaimedJobIsCancelledAsSuperseded(t *testing.T) {
	r := newRig(t, Retention{})
	req := r.request("tasks: {check: {run: sleep 600}}")
	superseded := func(id string) bool {
		return must(r.Cancel(r.ctx, api.CancelRequest{JobID: id, Superseded: true}))(t).Data.Cancelled
	}
	guess := req
	guess.Speculative = true
	if id := r.submit(guess).ID; !superseded(id) {
		t.Fatal("an unclaimed job was not cancelled")
	}
	id := r.submit(guess).ID
	if joined := r.submit(req); joined.ID != id || !joined.Deduplicated || superseded(id) {
		t.Fatalf("a check should join job %s and keep it alive; got %+v", id, joined.Job)
	}
	if got := r.liveRows("org")[id].priority.Value(); got != priorityNormal {
		t.Errorf("priority after the check joined: got %d, want %d", got, priorityNormal)
	}
}

func TestAFailureFoundAheadAnswersOneCheck(t *testing.T) {
	r := newRig(t, Retention{})
	req := r.request(`tasks: {check: {run: "false"}}`)
	guess := req
	guess.Speculative = true
	ahead, first, second := r.run(guess), r.run(req), r.run(req)
	if first.ID != ahead.ID || second.ID == ahead.ID || first.Verdict != api.Failed {
		t.Fatalf("got jobs %s, %s and %s; want the first two alike", ahead.ID, first.ID, second.ID)
	}
}

func TestJobsThatDifferAreNotJoined(t *testing.T) {
	r := newRig(t, Retention{})
	req := r.request("tasks: {check: {run: sleep 600}, test: {run: sleep 600}}")
	seen := map[string]string{r.submit(req).ID: "the first"}
	for name, change := range map[string]func(*api.SubmitRequest){
		"kind":      func(q *api.SubmitRequest) { q.Kind = "test" },
		"repo":      func(q *api.SubmitRequest) { q.Repo = "other" },
		"no cache":  func(q *api.SubmitRequest) { q.NoCache = true },
		"no dedup":  func(q *api.SubmitRequest) { q.NoDedup = true },
		"clean":     func(q *api.SubmitRequest) { q.Clean = true },
		"fail fast": func(q *api.SubmitRequest) { q.FailFast = true },
		"budget":    func(q *api.SubmitRequest) { q.Budget = 1e6 },
		"tier":      func(q *api.SubmitRequest) { q.Untrusted = true },
		"base":      func(q *api.SubmitRequest) { q.Diff = &api.Diff{Base: "abc"} },
	} {
		other := req
		change(&other)
		id := r.submit(other).ID
		if seen[id] != "" {
			t.Errorf("another %s joined %s", name, seen[id])
		}
		seen[id] = name
	}
}

func TestASweepLeavesNothingOfAnOldJobAndAllOfAnUnfinishedOne(t *testing.T) {
	r := newRig(t, Retention{MaxJobs: 2})
	unfinished := r.submit(r.request("tasks: {check: {run: sleep 600}}"))
	var ids []string
	for n := range 6 {
		req := r.request(`tasks: {check: {run: "true"}}`, "n", fmt.Sprint(n))
		req.RequestID = fmt.Sprint(n)
		ids = append(ids, r.run(req).ID)
	}
	must(0, r.Sweep())(t)

	list := must(r.List(r.ctx, api.ListRequest{}))(t).Data.Jobs
	if len(list) != 3 || list[0].ID != ids[5] || list[1].ID != ids[4] || list[2].ID != unfinished.ID {
		t.Fatalf("got %+v, want the last two jobs and the unfinished one", list)
	}
	must(0, r.store.View(func(tx *bolt.Tx) error {
		for _, bucket := range [][]byte{tasksBucket, requestsBucket, treesBucket, runsBucket} {
			if got := tx.Bucket(bucket).Stats().KeyN; got != 2 {
				t.Errorf("%s has %d entries, want 2", bucket, got)
			}
		}
		return nil
	}))(t)
}

func TestListPagesThroughEveryJobOnce(t *testing.T) {
	r := newRig(t, Retention{})
	req := r.request(`tasks: {check: {run: "true"}}`)
	var want, got string
	for n := range 9 {
		req.Actor = fmt.Sprint("actor-", n%2)
		if id := r.run(req).ID; n%2 == 0 {
			want = id + want
		}
	}
	for ask := (api.ListRequest{Actor: "actor-0", Limit: 2}); ; {
		page := must(r.List(r.ctx, ask))(t).Data
		for _, job := range page.Jobs {
			got += job.ID
		}
		if ask.Cursor = page.NextCursor; ask.Cursor == "" {
			break
		}
	}
	if got != want {
		t.Fatalf("got %s, want %s", got, want)
	}
}

// BenchmarkJobs measures how many jobs a second one cell holds, from 32 clients.
func BenchmarkJobs(b *testing.B) {
	for _, hit := range []bool{true, false} {
		b.Run(map[bool]string{true: "hit", false: "run"}[hit], func(b *testing.B) {
			r := newRig(b, Retention{})
			req := r.request(`tasks: {check: {run: "true"}}`)
			req.NoDedup, req.NoCache = true, !hit
			r.run(req)
			b.ResetTimer()
			r.runMany(req, b.N)
			b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "jobs/s")
		})
	}
}

func (r rig) runMany(req api.SubmitRequest, n int) {
	var next atomic.Int64
	var clients sync.WaitGroup
	for range 32 {
		clients.Go(func() {
			for i := next.Add(1); i <= int64(n); i = next.Add(1) {
				own := req
				own.RequestID = fmt.Sprint(i, "/", n)
				if got := r.run(own); got.Verdict != api.Succeeded {
					r.t.Errorf("job %s is %s", got.ID, got.Verdict)
				}
			}
		})
	}
	clients.Wait()
}

func TestAFullQueueRefusesNewJobsButLetsOneJoin(t *testing.T) {
	r := newRig(t, Retention{})
	slow := r.request("tasks: {check: {run: sleep 600}}")
	first := r.submit(slow)
	// Places are taken without the cost of running so many jobs.
	r.mu.Lock()
	for i := len(r.live); i < maxUnfinished; i++ {
		r.live[fmt.Sprint("taken-", i)] = r.live[first.ID]
	}
	r.mu.Unlock()

	quick := r.request("tasks: {check: {run: 'true'}}")
	if _, err := r.Submit(r.ctx, quick); err == nil || api.AsError(err).Code != api.CodeConcurrencyLimited {
		t.Errorf("a job past the limit: got %v, want %s", err, api.CodeConcurrencyLimited)
	}
	if joined := r.submit(slow); joined.ID != first.ID {
		t.Errorf("an identical job is %s, want %s", joined.ID, first.ID)
	}
	r.mu.Lock()
	maps.DeleteFunc(r.live, func(id string, _ *job) bool { return id != first.ID })
	r.mu.Unlock()
	if got := r.run(quick).Verdict; got != api.Succeeded {
		t.Errorf("with room again: %s", got)
	}
}

func TestATaskThatNeverStartedDoesNotLeadToItsEmptyLog(t *testing.T) {
	r := newRig(t, Retention{})
	tooMany := strings.Join(strings.Split("abcdefghijklmnopq", ""), ": '1', ")
	if s := r.run(r.request("tasks: {check: {run: 'true', toolchains: {" + tooMany + ": '1'}}}")); s.Verdict != api.Failed || s.Next != "ciresk ci check" {
		t.Errorf("got next %q for %+v", s.Next, s.Tasks)
	}
}

func TestARetentionOfCenturiesKeepsEveryJob(t *testing.T) {
	r := newRig(t, Retention{MaxAge: 200 * 365 * day})
	id := r.run(r.request("tasks: {check: {run: 'true'}}")).ID
	must(0, r.Sweep())(t)
	must(r.Summary(r.ctx, api.SummaryRequest{JobID: id}))(t)
}
