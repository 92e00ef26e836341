package e2e

import (
	"fmt"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/ciresk/ciresk/cas"
	"github.com/ciresk/ciresk/cas/merkle"
	"github.com/ciresk/ciresk/cas/server"
	"github.com/ciresk/ciresk/cas/store"
	"github.com/ciresk/ciresk/cas/wire"
	"github.com/ciresk/ciresk/execution"
	"github.com/ciresk/ciresk/frontend/api"
	"github.com/ciresk/ciresk/frontend/auth"
	"github.com/ciresk/ciresk/frontend/report"
	"github.com/ciresk/ciresk/frontend/route"
	"github.com/ciresk/ciresk/frontend/shellguard"
	"github.com/ciresk/ciresk/manifest"
	"github.com/ciresk/ciresk/manifest/targets"
)

// statedLimit returns the first number in a row of docs/limits.md, in bytes if it has a unit.
func statedLimit(t *testing.T, row string) int64 {
	t.Helper()
	m := regexp.MustCompile(`(?m)^\| ` + regexp.QuoteMeta(row) + ` \| ([\d,]+)( [KMG]iB)?`).FindStringSubmatch(readPage(t, "docs/limits.md"))
	if m == nil {
		t.Fatalf("docs/limits.md has no row %q that starts with a number", row)
	}
	n, _ := strconv.ParseInt(strings.ReplaceAll(m[1], ",", ""), 10, 64)
	return n << map[string]int{" KiB": 10, " MiB": 20, " GiB": 30}[m[2]]
}

func TestTheStatedLimitsAreThoseOfTheCode(t *testing.T) {
	t.Parallel()
	for row, want := range map[string]int64{
		"Size of the manifest":                              manifest.MaxBytes,
		"Size with aliases and shared settings written out": manifest.MaxExpandedBytes,
		"Tasks":                                        manifest.MaxTasks,
		"Declared targets":                             manifest.MaxTargets,
		"Shards of one task":                           manifest.MaxShards,
		"Tasks and shards together":                    manifest.MaxRuns,
		"Retries":                                      manifest.MaxRetries,
		"Changed files that select targets":            targets.MaxChanged,
		"A command with its targets":                   targets.MaxArgumentBytes,
		"Files, links and folders in a tree":           merkle.MaxEntries,
		"Depth of folders":                             merkle.MaxDepth,
		"Queued actions of one organization":           execution.DefaultMaxQueued,
		"Attempts after a lost worker or lost outputs": execution.DefaultAttempts,
		"Failing tests listed":                         report.MaxFailedTests,
		"Other tests listed":                           report.MaxOtherTests,
		"Distinct errors, and distinct warnings":       report.MaxDiagnostics,
		"Part of a JUnit file that is read":            report.MaxJUnitBytes,
		"Requests of one key":                          auth.DefaultRequestsPerSecond,
		"JSON in one request":                          route.MaxJSONBytes,
		"Digests in one request":                       route.MaxDigests,
		"Size of a secret":                             auth.MaxSecretBytes,
		"The store":                                    store.DefaultMaxBytes,
		"A gRPC request":                               server.MaxRequestBytes,
		"A stored result":                              store.MaxResultBytes,
		"Digests or blobs in one gRPC request":         wire.MaxEntries,
		"One Directory or Tree message":                cas.MaxMessageBytes,
		"A shell command":                              shellguard.MaxBytes,
	} {
		if got := statedLimit(t, row); got != want {
			t.Errorf("%s: docs/limits.md says %d, and the code %d", row, got, want)
		}
	}
}

func TestTheCellRefusesWhatIsPastALimit(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "")
	cell := w.serve("")
	const good = "tasks: {check: {run: 'true'}}\n"
	submit := func(manifest string, amend func(*api.SubmitRequest, *[]cas.Blob)) error {
		req, blobs := madeUpJob(manifest, "")
		amend(&req, &blobs)
		_, err := cell.client().SubmitWith(t.Context(), req, blobs, true, nil)
		return err
	}
	asItIs := func(*api.SubmitRequest, *[]cas.Blob) {}
	// nest adds to the tree a folder that holds itself, width times over, down to depth.
	nest := func(width, depth int) func(*api.SubmitRequest, *[]cas.Blob) {
		return func(req *api.SubmitRequest, blobs *[]cas.Blob) {
			top, err := merkle.Decode((*blobs)[len(*blobs)-1].Data)
			w.must(err)
			below := cas.Empty
			for range depth {
				var entries []merkle.Entry
				for i := range width {
					entries = append(entries, merkle.Entry{Name: fmt.Sprint(i), Kind: merkle.Dir, Digest: below})
				}
				folder := merkle.Encode(entries)
				*blobs, below = append(*blobs, folder), folder.Digest
			}
			root := merkle.Encode(append(top, merkle.Entry{Name: "nested", Kind: merkle.Dir, Digest: below}))
			*blobs, req.Tree.Root = append(*blobs, root), root.Digest
		}
	}
	var manyTasks strings.Builder
	for i := range manifest.MaxTasks {
		fmt.Fprintf(&manyTasks, "t%d: {run: x}, ", i)
	}

	for limit, c := range map[string]struct {
		err  error
		want string
	}{
		"manifest size": {submit(good+strings.Repeat("#", manifest.MaxBytes), asItIs), "1048576"},
		"tasks":         {submit("tasks: {"+manyTasks.String()+"check: {run: x}}", asItIs), "1000"},
		"tree depth":    {submit(good, nest(1, merkle.MaxDepth+1)), "256"},
		"tree size":     {submit(good, nest(10, 7)), "5000000"},
		"targets":       {submit(good, func(r *api.SubmitRequest, _ *[]cas.Blob) { r.Targets = make([]string, 10_001) }), "10000"},
		"a name":        {submit(good, func(r *api.SubmitRequest, _ *[]cas.Blob) { r.Actor = strings.Repeat("a", 513) }), "512"},
	} {
		if c.err == nil {
			t.Errorf("%s: not refused", limit)
		} else if refusal := api.AsError(c.err); route.Status(refusal.Code)/100 != 4 || !strings.Contains(refusal.Message, c.want) {
			t.Errorf("%s: got %s: %s; want the caller's error, naming %s", limit, refusal.Code, refusal.Message, c.want)
		}
	}
	status, answer := cell.send(t, http.MethodPost, route.Prefix+"jobs", cell.token, `{"kind": "`+strings.Repeat("k", route.MaxJSONBytes)+`"}`)
	if status != http.StatusRequestEntityTooLarge || !strings.Contains(answer, "16 MiB") {
		t.Errorf("request size: status %d: %s", status, shorten(answer))
	}
	if status, _ := cell.get(t, route.Prefix+"jobs/any?whole=true", cell.token); status != http.StatusBadRequest {
		t.Errorf("a summary without a bound: status %d", status)
	}
	if jobs := ask[api.JobList](w.using(cell, cell.token), 0, "ci", "jobs").Data.Jobs; len(jobs) != 0 {
		t.Errorf("the refusals left jobs: %+v", jobs)
	}
	w.must(submit(good, nest(1, merkle.MaxDepth-2)))
}

func TestAKeyPastItsRateIsToldToSlowDown(t *testing.T) {
	t.Parallel()
	cell := newWorld(t, "").serve("requests_per_second: 1")
	for range 1000 {
		if status, answer := cell.get(t, route.Prefix+"whoami", cell.token); status != http.StatusOK {
			if status != http.StatusTooManyRequests || !strings.Contains(answer, "slow down") {
				t.Errorf("status %d: %s", status, answer)
			}
			return
		}
	}
	t.Error("no request was refused")
}
