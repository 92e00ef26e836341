package jobs

import (
	"context"
	"errors"
	"fmt"
	"maps"

	"github.com/ciresk/ciresk/cas"
	"github.com/ciresk/ciresk/frontend/api"
	"github.com/ciresk/ciresk/frontend/plan"
)

// The bounds of an explanation.
const (
	maxMisses     = 50
	maxKeyChanges = 60
)

// ExplainMiss says, for each task that ran, why the cache did not answer.
func (s *Service) ExplainMiss(ctx context.Context, req api.JobRequest) (api.Reply[api.Misses], error) {
	rec, _, err := s.find(ctx, api.ScopeJobsRead, req.JobID)
	if err != nil {
		return api.Reply[api.Misses]{}, err
	}
	var ran []*taskRecord
	for i := range rec.Tasks {
		if t := &rec.Tasks[i]; t.Attempts > 0 && t.State.Done() {
			ran = append(ran, t)
		}
	}
	misses := api.Misses{Tasks: []api.Miss{}, Total: len(ran)}
	cut := len(ran) > maxMisses
	for _, t := range ran[:min(len(ran), maxMisses)] {
		miss, err := s.explain(ctx, rec, t, max(1, maxKeyChanges/len(ran)))
		if err != nil {
			return api.Reply[api.Misses]{}, fmt.Errorf("explain the miss of %s: %w", t.Name, err)
		}
		miss.Reason = clip(miss.Reason, 1, maxLabel)
		misses.Tasks, cut = append(misses.Tasks, miss), cut || len(miss.Changes) < miss.ChangesTotal
	}
	r := reply(ctx, s, rec, misses, "ciresk ci summary "+rec.ID)
	r.Truncated = cut
	return r, nil
}

func (s *Service) explain(ctx context.Context, rec *record, t *taskRecord, limit int) (api.Miss, error) {
	miss := api.Miss{Task: t.Name}
	if t.Cache == api.CacheOff {
		miss.Reason = t.NotRead
		return miss, nil
	}
	before, err := s.store.runsOf(rec, t, rec.ID, 1)
	if err != nil {
		return miss, err
	}
	repeated := len(before) > 0 && (before[0].Environment == nil || t.Environment == nil || maps.Equal(before[0].Environment, t.Environment))
	switch {
	case repeated:
		miss.Reason, miss.Since = whyRepeated(before[0]), before[0].job
		return miss, nil
	case t.Previous == nil:
		miss.Reason = "first run: no result was recorded for this task"
		return miss, nil
	}
	miss.Reason, miss.Since = "its key changed since a result was last recorded", t.Previous.Job
	now := plan.Key{Action: t.Action, Environment: t.Environment}
	if now.Environment == nil {
		now.Environment = t.Previous.Environment
	}
	last := plan.Key{Action: t.Previous.Action, Environment: t.Previous.Environment}
	err = s.planner.Explain(ctx, s.opts.Storage.Blobs(rec.Org), last, now, func(c api.KeyChange) {
		if miss.ChangesTotal++; len(miss.Changes) < limit {
			c.Name, c.Before, c.After = clip(c.Name, 1, maxLabel), clip(c.Before, 3, maxLabel), clip(c.After, 3, maxLabel)
			miss.Changes = append(miss.Changes, c)
		}
	})
	if errors.Is(err, cas.ErrNotFound) {
		miss.Reason, err = miss.Reason+"; the cell no longer has all of the inputs to compare", nil
	} else if miss.ChangesTotal == 0 {
		miss.Reason = reasonLost
	}
	return miss, err
}

const reasonLost = "its recorded result was evicted or dropped, or no worker with those tools was connected"

// whyRepeated says why a run with the very same key left no result to answer from.
func whyRepeated(last run) string {
	switch {
	case last.Written:
		return reasonLost
	case last.State == api.Succeeded:
		return "the last run was not recorded: " + last.CacheNote
	case last.State == api.Failed:
		return "the last run failed"
	}
	return fmt.Sprintf("the last run ended as %s", last.State)
}
