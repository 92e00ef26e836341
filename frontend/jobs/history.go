package jobs

import (
	"context"
	"maps"
	"slices"
	"time"

	bolt "go.etcd.io/bbolt"

	"github.com/ciresk/ciresk/cas"
	"github.com/ciresk/ciresk/frontend/api"
)

// lookBack is how many runs of one action, or jobs on one tree, history reads.
const lookBack = 10

// A past is what recorded results say about one task's tests.
type past struct {
	// repeats are the task's other runs on the same inputs.
	repeats []outcome
	// base holds the same task's outcomes on the base commit's tree.
	base []outcome
}

// An outcome is what one run proves about tests.
type outcome struct {
	shards []*evidence
	// clean says that nothing that the failing run covers failed in this one.
	clean bool
}

func (s *Service) outcomeOf(ctx context.Context, org string, t *taskRecord) outcome {
	// Evidence that has been evicted proves nothing, which is what an empty one does.
	e, err := s.storedEvidence(ctx, org, t)
	if err != nil {
		e = &evidence{}
	}
	return outcome{shards: []*evidence{e}}
}

// repeatsOf returns a task's other runs with the same action and tools.
func (s *Service) repeatsOf(rec *record, t *taskRecord) []run {
	runs, err := s.store.runsOf(rec, t, "", lookBack)
	if err != nil {
		s.opts.Log.Warn("cannot read a task's history", "job", rec.ID, "task", t.Name, "error", err)
	}
	return slices.DeleteFunc(runs, func(r run) bool { return !maps.Equal(r.Environment, t.Environment) })
}

func (s *Service) pastOf(ctx context.Context, rec *record, t *taskRecord, base []*record) past {
	var p past
	for _, other := range s.repeatsOf(rec, t) {
		o := s.outcomeOf(ctx, rec.Org, other.taskRecord)
		o.clean = other.State == api.Succeeded
		p.repeats = append(p.repeats, o)
	}
	for _, job := range base {
		// A test may move between shards, so they are judged as one.
		all := outcome{clean: covers(job, rec)}
		for i := range job.Tasks {
			if other := &job.Tasks[i]; other.Of == t.Of {
				all.shards = append(all.shards, s.outcomeOf(ctx, rec.Org, other).shards...)
				all.clean = all.clean && other.State == api.Succeeded
			}
		}
		if len(all.shards) > 0 {
			p.base = append(p.base, all)
		}
	}
	return p
}

// covers reports whether job ran every target that rec did.
func covers(job, rec *record) bool {
	if job.Selection.Full || rec.Selection.Full {
		return job.Selection.Full
	}
	return !slices.ContainsFunc(rec.Selection.Targets, func(target string) bool { return !slices.Contains(job.Selection.Targets, target) })
}

func (p past) history(test testID) api.History {
	passedIn := func(o outcome) bool {
		return o.clean || slices.ContainsFunc(o.shards, func(e *evidence) bool { return e.about(test).passed })
	}
	failedIn := func(o outcome) bool {
		return slices.ContainsFunc(o.shards, func(e *evidence) bool { return e.about(test).failed })
	}
	switch {
	case slices.ContainsFunc(p.repeats, passedIn):
		return api.HistoryFlaky
	case slices.ContainsFunc(p.base, failedIn):
		return api.HistoryFailingOnBase
	case slices.ContainsFunc(p.base, passedIn):
		return api.HistoryNew
	}
	return api.HistoryUnknown
}

// baseJobs returns the latest finished jobs on the job's base tree. If the job
// ran on that very tree, it is one of them.
func (s *Service) baseJobs(rec *record) (jobs []*record, err error) {
	if rec.BaseTree.IsZero() {
		return nil, nil
	}
	err = s.store.View(func(tx *bolt.Tx) error {
		for _, partition := range rec.partitions() {
			// Repeated checks of one tree would crowd out the other kinds.
			kinds, read := map[cas.Digest]int{}, 0
			for id := range descending(tx, treesBucket, rec.treeKey(partition, rec.BaseTree), "") {
				job, err := loadJob(tx, rec.Org, id)
				if err != nil {
					return err
				}
				if job != nil {
					kind := keyOf(job.Kind, job.Selection.Targets, job.State)
					if kinds[kind]++; kinds[kind] == 1 {
						jobs = append(jobs, job)
					}
				}
				if read++; read == 5*lookBack {
					break
				}
			}
		}
		return nil
	})
	return jobs, err
}

// Compare tells a finished job its base, and returns the summary with each failing test's history.
func (s *Service) Compare(ctx context.Context, req api.CompareRequest) (api.Reply[api.Summary], error) {
	rec, j, err := s.find(ctx, api.ScopeJobsRun, req.JobID)
	if err != nil {
		return api.Reply[api.Summary]{}, err
	}
	if !rec.State.Done() {
		return api.Reply[api.Summary]{}, api.Errorf(api.CodeUsage, "job %s is still running; `ciresk ci wait %[1]s` first", rec.ID)
	}
	if j != nil {
		<-j.done
	}
	if rec.BaseTree != req.BaseTree {
		rec.BaseTree = req.BaseTree
		if err := s.store.Update(func(tx *bolt.Tx) error { return putJob(tx, rec) }); err != nil {
			return api.Reply[api.Summary]{}, err
		}
	}
	return s.summarize(ctx, rec, nil, concise)
}

// maxFlaky bounds what one run adds to the list of flaky tests.
const maxFlaky = 100

// newlyFlaky returns the tests that a run shows to be flaky: within itself, or
// against the last run on the same inputs.
func (s *Service) newlyFlaky(ctx context.Context, rec *record, t *taskRecord) []api.FlakyTest {
	if rec.Tier != api.Trusted || t.State != api.Succeeded && t.State != api.Failed {
		return nil
	}
	e, err := s.storedEvidence(ctx, rec.Org, t)
	if err != nil {
		return nil
	}
	flaky := e.with(api.TestFlaky)
	if repeats := s.repeatsOf(rec, t); len(repeats) > 0 && (t.Failing > 0 || repeats[0].Failing > 0) {
		now, before := s.outcomeOf(ctx, rec.Org, t), s.outcomeOf(ctx, rec.Org, repeats[0].taskRecord)
		now.clean, before.clean = t.State == api.Succeeded, repeats[0].State == api.Succeeded
		for _, pair := range [][2]outcome{{now, before}, {before, now}} {
			for id, test := range pair[0].shards[0].with(api.TestFailed) {
				if (past{repeats: pair[1:]}).history(id) == api.HistoryFlaky {
					flaky[id] = test
				}
			}
		}
	}
	var found []api.FlakyTest
	for id := range flaky {
		if len(found) < maxFlaky {
			found = append(found, api.FlakyTest{Repo: rec.Repo, Task: t.Of, Suite: id.suite, Name: id.name, LastJob: rec.ID, LastSeen: time.Now().UTC()})
		}
	}
	return found
}

func putFlaky(tx *bolt.Tx, rec *record, tests []api.FlakyTest) error {
	for _, test := range tests {
		key := orgKey(rec.Org, string(indexKey(rec.Org, test.Repo, test.Task, test.Suite, test.Name)))
		before, err := get[api.FlakyTest](tx, flakyBucket, key)
		if err != nil {
			return err
		}
		if test.Count = 1; before != nil {
			test.Count += before.Count
		}
		if err := put(tx, flakyBucket, key, test); err != nil {
			return err
		}
	}
	return nil
}
