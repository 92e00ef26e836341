package jobs

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	repb "github.com/bazelbuild/remote-apis/build/bazel/remote/execution/v2"
	bolt "go.etcd.io/bbolt"
	"google.golang.org/protobuf/proto"

	"github.com/ciresk/ciresk/cas"
	"github.com/ciresk/ciresk/execution"
	"github.com/ciresk/ciresk/execution/lease"
	"github.com/ciresk/ciresk/frontend/api"
)

// A recorded result is an ActionResult whose last output file is the evidence,
// so that a hit vouches for that blob too. The file's one property is an origin.
const (
	evidencePath   = "/ciresk-evidence"
	originProperty = "ciresk-origin-1"
)

// An origin is where a recorded result came from.
type origin struct {
	Job string `json:"job"`
	findings
}

// entryKey is what a result is recorded under: the action, and the tools that ran it.
func entryKey(action cas.Digest, environment map[string]string) cas.Digest {
	return keyOf(action, environment)
}

// maxEnvironments bounds the lookups for one task on a fleet whose workers all differ.
const maxEnvironments = 16

// environments returns the distinct tools with which a task could run now.
func (s *Service) environments(rec *record, platform *repb.Platform) []map[string]string {
	var all []map[string]string
	for _, offer := range s.opts.Executor.Offers(rec.Org, platform, rec.Tier != api.Trusted) {
		env, known := offer.Environment(platform)
		if known && !slices.ContainsFunc(all, func(other map[string]string) bool { return maps.Equal(env, other) }) {
			if all = append(all, env); len(all) == maxEnvironments {
				break
			}
		}
	}
	slices.SortFunc(all, func(a, b map[string]string) int { return strings.Compare(fmt.Sprint(a), fmt.Sprint(b)) })
	return all
}

func (r *taskRun) whyNotRead() string {
	if why := r.whyUncached(); why != "" || !r.rec.Request.Clean {
		return why
	}
	return "--clean"
}

// whyUncached says why the cache is neither read nor written, whatever the run does.
func (r *taskRun) whyUncached() string {
	switch {
	case r.rec.Request.Command != nil:
		return "exec is never cached"
	case r.rec.Request.NoCache:
		return "--no-cache"
	case !r.step.Task.Cache:
		return "the task has cache: false"
	case len(r.step.Task.Secrets) > 0:
		return "the task has secrets"
	}
	return ""
}

// replay answers from the cache, if a worker that could run the task has the tools that a recorded pass had.
func (r *taskRun) replay(ctx context.Context) bool {
	start := time.Now()
	for _, env := range r.environments(r.rec, r.action.Platform) {
		entry := entryKey(r.action.Digest, env)
		for _, partition := range r.rec.partitions() {
			result, err := r.opts.Storage.Results(r.rec.Org, partition).Get(ctx, entry)
			if err == nil {
				err = r.adopt(ctx, result)
			}
			if err == nil {
				r.t.Entry, r.t.Environment, r.t.DurationMS = entry, env, time.Since(start).Milliseconds()
				r.auditor.consider(r, partition)
				return true
			}
			if !errors.Is(err, cas.ErrNotFound) && ctx.Err() == nil {
				r.opts.Log.Warn("cannot read a recorded result; running the task", "job", r.rec.ID, "task", r.t.Name, "error", err)
			}
		}
	}
	return false
}

// adopt makes a recorded result the task's own. On an error the task is unchanged.
func (r *taskRun) adopt(ctx context.Context, result *repb.ActionResult) error {
	files := result.GetOutputFiles()
	if len(files) == 0 || result.GetExitCode() != 0 {
		return cas.ErrNotFound
	}
	var from origin
	properties := files[len(files)-1].GetNodeProperties().GetProperties()
	if len(properties) != 1 || properties[0].GetName() != originProperty || json.Unmarshal([]byte(properties[0].GetValue()), &from) != nil {
		return cas.ErrNotFound
	}
	log, err := cas.FromProto(result.GetStdoutDigest())
	if err != nil {
		return err
	}
	kept := onlyOutputs(result)
	kept.OutputFiles = files[:len(files)-1]
	outputs, err := proto.Marshal(kept)
	if err != nil {
		return err
	}
	if r.step.Feeds {
		release, err := execution.HoldOutputs(ctx, r.opts.Storage, r.rec.Org, kept)
		if err != nil {
			return err
		}
		r.j.hold(release)
	}
	t := &r.t
	t.State, t.ExitCode, t.Cache, t.CachedFrom, t.Worker = api.Succeeded, new(0), api.CacheHit, from.Job, result.GetExecutionMetadata().GetWorker()
	t.Log, t.Outputs, t.findings = log, outputs, from.findings
	return nil
}

// remember records a run that can be relied on, and says in the task's note why any other was not.
func (r *taskRun) remember(ctx context.Context, result *repb.ActionResult, report *lease.Report) {
	t := &r.t
	if t.State == api.Failed && t.Cache == api.CacheOff && t.Environment != nil {
		r.contradict(ctx)
	}
	if r.whyUncached() != "" {
		return
	}
	if t.CacheNote = r.whyNotWritten(result, report); t.CacheNote != "" {
		return
	}
	entry := entryKey(t.Action, t.Environment)
	from, err := json.Marshal(origin{r.rec.ID, t.findings})
	if err == nil {
		kept := onlyOutputs(result)
		kept.StdoutDigest, kept.ExecutionMetadata = t.Log.Proto(), &repb.ExecutedActionMetadata{Worker: t.Worker}
		kept.OutputFiles = append(slices.Clip(kept.OutputFiles), &repb.OutputFile{
			Path: evidencePath, Digest: orEmpty(t.Evidence).Proto(),
			NodeProperties: &repb.NodeProperties{Properties: []*repb.NodeProperty{{Name: originProperty, Value: string(from)}}},
		})
		err = r.opts.Storage.Results(r.rec.Org, r.rec.partitions()[0]).Put(ctx, entry, kept)
	}
	if err != nil {
		t.CacheNote = "not recorded: " + err.Error()
		return
	}
	t.Entry, t.Written = entry, true
}

func orEmpty(d cas.Digest) cas.Digest {
	if d.IsZero() {
		return cas.Empty
	}
	return d
}

func (r *taskRun) whyNotWritten(result *repb.ActionResult, report *lease.Report) string {
	switch missing := r.step.MissingOutput(result); {
	case r.t.State != api.Succeeded:
		return "only a pass is recorded"
	case report.GetChangedInputsTotal() > 0:
		return "the run changed a tracked file: " + some(report.GetChangedInputs(), int(report.GetChangedInputsTotal()))
	case missing != "":
		return "the run left no output " + missing
	case r.t.Attempts > 1:
		return "the task passed only on a retry"
	case len(report.GetEnvironment()) == 0:
		return "the executor did not say which tools it used"
	}
	return ""
}

// some names the first few of total things.
func some(names []string, total int) string {
	names = names[:min(len(names), 3)]
	if total > len(names) {
		return fmt.Sprintf("%s and %d more", strings.Join(names, ", "), total-len(names))
	}
	return strings.Join(names, ", ")
}

// contradict distrusts a pass that this run, made in spite of it, has just failed to repeat.
func (r *taskRun) contradict(ctx context.Context) {
	entry := entryKey(r.t.Action, r.t.Environment)
	note := "a pass was recorded for these very inputs; it has been dropped"
	if _, err := r.opts.Storage.Results(r.rec.Org, r.rec.partitions()[0]).Get(ctx, entry); err != nil {
		if !r.rec.Request.Clean || !r.lastRunPassed() {
			return
		}
		note = "the last run on these very inputs passed; the repository's warm state has been retired"
	}
	if err := r.distrust(ctx, r.rec, r.rec.partitions()[0], entry, r.rec.Request.Clean); err != nil {
		r.opts.Log.Error("cannot drop a result that did not repeat", "job", r.rec.ID, "task", r.t.Name, "error", err)
		return
	}
	r.t.Notes = append(r.t.Notes, note)
}

func (r *taskRun) lastRunPassed() bool {
	runs, err := r.store.runsOf(r.rec, &r.t, "", 1)
	return err == nil && len(runs) > 0 && runs[0].State == api.Succeeded
}

// distrust drops a result. If warm state may be to blame, the repository gets
// new workspaces, since the old ones would only record the same result again.
func (s *Service) distrust(ctx context.Context, rec *record, partition string, entry cas.Digest, blameWarm bool) error {
	if blameWarm {
		epoch := []byte(s.store.newID(time.Now()))
		if err := s.store.Update(func(tx *bolt.Tx) error { return tx.Bucket(warmBucket).Put(rec.repoKey(partition), epoch) }); err != nil {
			return err
		}
	}
	return s.opts.Storage.Results(rec.Org, partition).Drop(ctx, entry)
}

// warmGroup names the jobs that may share workspaces.
func (s *Service) warmGroup(rec *record) (group string, err error) {
	err = s.store.View(func(tx *bolt.Tx) error {
		key := rec.repoKey(rec.partitions()[0])
		group = fmt.Sprintf("%x%s", key, tx.Bucket(warmBucket).Get(key))
		return nil
	})
	return group, err
}

func (r *taskRun) lastRecorded() (last *recorded, err error) {
	// Only the job's own partition: a comparison would show an untrusted key the files of a trusted tree.
	err = r.store.View(func(tx *bolt.Tx) error {
		last, err = get[recorded](tx, recordedBucket, r.rec.taskKey(r.rec.partitions()[0], r.t.Name))
		return err
	})
	return last, err
}

// Drop forgets the results that a job used or recorded, and the repository's warm state.
func (s *Service) Drop(ctx context.Context, req api.DropRequest) (api.Reply[api.Dropped], error) {
	rec, _, err := s.find(ctx, api.ScopeJobsRun, req.JobID)
	if err == nil {
		err = rec.checkTask(req.Task)
	}
	if err != nil {
		return api.Reply[api.Dropped]{}, err
	}
	partitions := rec.partitions()
	if api.PrincipalFrom(ctx).Tier != api.Trusted {
		partitions = partitions[:1]
	}
	dropped := api.Dropped{Tasks: []string{}}
	for i := range rec.Tasks {
		t := &rec.Tasks[i]
		if t.Entry.IsZero() || !t.is(req.Task) {
			continue
		}
		for _, partition := range partitions {
			if err := s.distrust(ctx, rec, partition, t.Entry, len(dropped.Tasks) == 0); err != nil {
				return api.Reply[api.Dropped]{}, fmt.Errorf("drop the result of %s: %w", t.Name, err)
			}
		}
		dropped.Tasks = append(dropped.Tasks, t.Name)
	}
	return reply(ctx, s, rec, dropped, runAgain(rec)), nil
}
