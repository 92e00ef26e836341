package e2e

import (
	"context"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/ciresk/ciresk/cas"
	"github.com/ciresk/ciresk/frontend/api"
	"github.com/ciresk/ciresk/frontend/client"
)

// A relay forwards connections on loopback, and can drop them all.
type relay struct {
	addr string
	mu   sync.Mutex
	open []net.Conn
}

func newRelay(t *testing.T, target string) *relay {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	r := &relay{addr: listener.Addr().String()}
	var pumps sync.WaitGroup
	accepting := make(chan struct{})
	go func() {
		defer close(accepting)
		for {
			near, err := listener.Accept()
			if err != nil {
				return
			}
			far, err := net.Dial("tcp", target)
			if err != nil {
				near.Close()
				continue
			}
			r.mu.Lock()
			r.open = append(r.open, near, far)
			r.mu.Unlock()
			for _, ends := range [][2]net.Conn{{near, far}, {far, near}} {
				pumps.Go(func() {
					_, _ = io.Copy(ends[0], ends[1]) // Either end may vanish; that is the point.
					near.Close()
					far.Close()
				})
			}
		}
	}()
	t.Cleanup(func() {
		listener.Close()
		<-accepting
		r.drop()
		pumps.Wait()
	})
	return r
}

func (r *relay) drop() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, conn := range r.open {
		conn.Close()
	}
	r.open = nil
}

// knownJobs exit with the first word of their data, which reaches the second task through the store.
const knownJobs = `
tasks:
  make: {run: 'sleep 0.02; cp data made', outputs: [made]}
  check: {needs: [make], run: 'read -r code rest <made; echo "$rest"; exit "$code"', inputs: [.ciresk]}
`

// A knownJob is a request whose right verdict is known beforehand.
type knownJob struct {
	req   api.SubmitRequest
	blobs []cas.Blob
	want  api.State
}

// newKnownJob picks among a limited set of trees, so that some jobs hit the cache or join another.
func newKnownJob(random *rand.Rand, n, trees int) knownJob {
	tree := random.IntN(trees)
	job := knownJob{want: []api.State{api.Succeeded, api.Failed}[tree%2]}
	job.req, job.blobs = madeUpJob(knownJobs, fmt.Sprintf("%d tree %d\n%s", tree%2, tree, strings.Repeat("padding ", 4000)))
	job.req.RequestID = fmt.Sprint("request-", n)
	return job
}

// insist sends the same request until the cell answers, as someone would who runs a command again.
func (j knownJob) insist(ctx context.Context, c *client.Client) (api.Summary, error) {
	for {
		reply, err := c.SubmitWith(ctx, j.req, j.blobs, true, nil)
		if err == nil || ctx.Err() != nil || !slices.Contains([]api.Code{api.CodeUnavailable, api.CodeMissingBlobs}, api.AsError(err).Code) {
			return reply.Data, err
		}
	}
}

func TestVerdictsSurviveFaults(t *testing.T) {
	t.Parallel()
	jobs, clients, jobsPerFault := 120, 12, 10
	if long() {
		jobs, clients, jobsPerFault = 1000, 50, 20
	}
	const settings = "{worker: {enabled: false}, storage: {max_size: 16MiB}}"
	w := newWorld(t, "")
	cell := w.serve(settings)
	front, back := newRelay(t, strings.TrimPrefix(cell.url, "http://")), newRelay(t, cell.grpc)
	key := ask[api.NewKey](w.using(cell, cell.token), 0, "key", "create", "--name", "fleet", "--scopes", "worker").Data.Token
	scratch, workers := scratchDir(t), make([]*process, 2)
	startWorker := func(i int) {
		workers[i] = w.with("CIRESK_CI_TOKEN="+key).start("worker", "--cell", back.addr, "--name", fmt.Sprint("w", i), "--slots", "2",
			"--data", filepath.Join(scratch, fmt.Sprint(i)), "--allow-unisolated")
	}
	startWorker(0)
	startWorker(1)

	ctx, cancel := context.WithTimeout(t.Context(), 2*patience)
	var running sync.WaitGroup
	defer running.Wait()
	defer cancel()
	random := rand.New(rand.NewPCG(8, 8))
	todo, done := make(chan knownJob, jobs), make(chan api.Summary, jobs)
	for n := range jobs {
		todo <- newKnownJob(random, n, jobs)
	}
	close(todo)
	token := cell.token
	for range clients {
		running.Go(func() {
			c := client.New("http://"+front.addr, token)
			for job := range todo {
				got, err := job.insist(ctx, c)
				if err != nil || got.Verdict != job.want {
					t.Errorf("%s: got %s (%v), want %s: %+v %q", job.req.RequestID, got.Verdict, err, job.want, got.Tasks, got.Notes)
				}
				done <- got
			}
		})
	}

	evicted := 0.0
	faults := []func(){
		func() {
			evicted += cell.metric(t, "ciresk_store_evicted_total")
			cell.signal(os.Kill)
			cell.wait()
			cell = w.serveFrom(cell.data, settings)
		},
		func() {
			i := random.IntN(len(workers))
			workers[i].signal(os.Kill)
			workers[i].wait()
			startWorker(i)
		},
		front.drop,
		back.drop,
		func() { cell.flood(t, random, 24) },
	}
	answered := map[string]bool{}
	var order []int
	for n := range jobs {
		if answered[(<-done).ID] = true; n%jobsPerFault == 0 {
			if len(order) == 0 {
				order = random.Perm(len(faults))
			}
			faults[order[0]]()
			order = order[1:]
		}
	}
	if evicted += cell.metric(t, "ciresk_store_evicted_total"); evicted == 0 {
		t.Error("nothing was evicted")
	}
	cell.checkBooks(t, answered)
	t.Logf("%d requests made %d jobs, through %d faults and %.0f evictions", jobs, len(answered), jobs/jobsPerFault, evicted)
}

// flood writes enough to push older blobs out of a small store.
func (c *servedCell) flood(t *testing.T, random *rand.Rand, mebibytes int) {
	t.Helper()
	blobs := c.client().Blobs()
	for range 4 * mebibytes {
		if err := blobs.Put(t.Context(), cas.NewBlob(fmt.Appendf(make([]byte, 256<<10), "%d", random.Uint64()))); err != nil {
			t.Fatal(err)
		}
	}
}

func (c *servedCell) metric(t *testing.T, name string) (value float64) {
	t.Helper()
	_, text := c.get(t, "/v1/ci/cell/metrics", c.token)
	if _, err := fmt.Sscanf(regexp.MustCompile(`(?m)^`+name+` .*`).FindString(text), name+" %g", &value); err != nil {
		t.Fatalf("metric %s: %v", name, err)
	}
	return value
}

// checkBooks finds exactly the jobs that were answered, all finished, each charged for one run of its tasks.
func (c *servedCell) checkBooks(t *testing.T, answered map[string]bool) {
	t.Helper()
	caller, listed, charged := c.client(), 0, 0.0
	for req := (api.ListRequest{Limit: 200}); ; {
		page, err := caller.List(t.Context(), req)
		if err != nil {
			t.Fatal(err)
		}
		for _, row := range page.Data.Jobs {
			job, err := caller.Summary(t.Context(), api.SummaryRequest{JobID: row.ID})
			if err != nil || !answered[row.ID] || !row.State.Done() {
				t.Fatalf("job %s is %s (%v), and answered is %t", row.ID, row.State, err, answered[row.ID])
			}
			listed, charged = listed+1, charged+row.Cost
			// A worker with two slots gives each half of its processors.
			if ran := float64(job.Data.Tasks[0].DurationMS+job.Data.Tasks[1].DurationMS+2) / 1000; row.Cost > ran*float64(runtime.NumCPU())/2+0.002 {
				t.Errorf("job %s ran for %g s and cost %g", row.ID, ran, row.Cost)
			}
		}
		if req.Cursor = page.Data.NextCursor; req.Cursor == "" {
			// Past midnight, the day's account no longer holds every charge.
			sameDay := page.Data.Jobs[len(page.Data.Jobs)-1].CreatedAt.Add(24 * time.Hour).After(page.Budget.ResetsAt)
			if used := page.Budget.Day.Used; listed != len(answered) || sameDay && math.Abs(used-charged) > 0.002 {
				t.Errorf("%d jobs cost %g; want %d jobs and the %g that was spent", listed, charged, len(answered), used)
			}
			return
		}
	}
}
