package jobs

import (
	"cmp"
	"context"
	"slices"
	"time"

	bolt "go.etcd.io/bbolt"

	"github.com/ciresk/ciresk/frontend/api"
	"github.com/ciresk/ciresk/frontend/budget"
)

const (
	defaultUsageDays = 30
	maxUsageDays     = 366
	maxFindings      = 200
	day              = 24 * time.Hour
)

// Budget returns what an actor of the caller's key has spent and may spend.
func (s *Service) Budget(ctx context.Context, req api.BudgetRequest) (api.Reply[api.BudgetReport], error) {
	p, err := caller(ctx, api.ScopeJobsRead)
	if err != nil {
		return api.Reply[api.BudgetReport]{}, err
	}
	report := s.ledger.Report(s.payer(p, clip(req.Actor, 1, maxName), req.Session))
	return api.Reply[api.BudgetReport]{Data: report, Budget: &report.Budget, Next: "ciresk ci jobs"}, nil
}

// Fleet returns the workers that serve the caller's organization.
func (s *Service) Fleet(ctx context.Context, _ api.None) (api.Reply[api.Fleet], error) {
	p, err := caller(ctx, api.ScopeJobsRead)
	if err != nil {
		return api.Reply[api.Fleet]{}, err
	}
	from := s.opts.Executor.Fleet(p.Org)
	fleet := api.Fleet{Workers: []api.Worker{}, Queued: from.Queued, Running: from.Running}
	for _, w := range from.Workers {
		fleet.Workers = append(fleet.Workers, api.Worker{
			Name: clip(w.Name, 1, maxLabel), Shared: w.Shared, Slots: w.Slots, Busy: w.Busy, Isolated: w.Isolated, Labels: w.Labels,
		})
	}
	return reply(ctx, s, nil, fleet, "ciresk ci jobs"), nil
}

func usageKey(org string, at time.Time) []byte { return orgKey(org, at.UTC().Format(time.DateOnly)) }

func usageOn(tx *bolt.Tx, org string, at time.Time) (*api.DayUsage, error) {
	usage, err := get[api.DayUsage](tx, usageBucket, usageKey(org, at))
	return cmp.Or(usage, &api.DayUsage{Day: at.UTC().Truncate(day)}), err
}

func addUsage(tx *bolt.Tx, rec *record) error {
	now := time.Now()
	usage, err := usageOn(tx, rec.Org, now)
	if err != nil {
		return err
	}
	if usage.Jobs++; rec.State == api.Failed {
		usage.Failed++
	}
	counts := rec.cacheCounts()
	usage.Cost = budget.Round(usage.Cost + rec.Cost)
	usage.Cache.Hits += counts.Hits
	usage.Cache.Misses += counts.Misses
	usage.Cache.Writes += counts.Writes
	return put(tx, usageBucket, usageKey(rec.Org, now), usage)
}

// Usage returns the organization's totals for each of the last days.
func (s *Service) Usage(ctx context.Context, req api.UsageRequest) (api.Reply[api.Usage], error) {
	p, err := caller(ctx, api.ScopeJobsRead)
	if err == nil && (req.Days < 0 || req.Days > maxUsageDays) {
		err = api.Errorf(api.CodeUsage, "ask for 1 to %d days", maxUsageDays)
	}
	if err != nil {
		return api.Reply[api.Usage]{}, err
	}
	var usage api.Usage
	err = s.store.View(func(tx *bolt.Tx) error {
		now := time.Now()
		for back := cmp.Or(req.Days, defaultUsageDays) - 1; back >= 0; back-- {
			row, err := usageOn(tx, p.Org, now.Add(-time.Duration(back)*day))
			if err != nil {
				return err
			}
			usage.Days = append(usage.Days, *row)
		}
		return nil
	})
	return reply(ctx, s, nil, usage, "ciresk ci budget"), err
}

// Reliability returns the organization's flaky tests, and the results that failed an audit.
func (s *Service) Reliability(ctx context.Context, _ api.None) (api.Reply[api.Reliability], error) {
	p, err := caller(ctx, api.ScopeJobsRead)
	if err != nil {
		return api.Reply[api.Reliability]{}, err
	}
	found := api.Reliability{Flaky: []api.FlakyTest{}, Audits: []api.AuditFinding{}}
	if p.Tier != api.Trusted { // Both lists come from trusted jobs.
		return reply(ctx, s, nil, found, "ciresk ci jobs"), nil
	}
	err = s.store.View(func(tx *bolt.Tx) (err error) {
		if found.Flaky, err = all[api.FlakyTest](tx, flakyBucket, p.Org); err == nil {
			found.Audits, err = all[api.AuditFinding](tx, auditsBucket, p.Org)
		}
		return err
	})
	slices.SortFunc(found.Flaky, func(a, b api.FlakyTest) int { return b.LastSeen.Compare(a.LastSeen) })
	cut := max(len(found.Flaky), len(found.Audits)) > maxFindings
	found.Flaky, found.Audits = found.Flaky[:min(len(found.Flaky), maxFindings)], found.Audits[:min(len(found.Audits), maxFindings)]
	r := reply(ctx, s, nil, found, "ciresk ci jobs")
	r.Truncated = cut
	return r, err
}

// all returns an organization's entries of a bucket, from the last key to the first.
func all[T any](tx *bolt.Tx, bucket []byte, org string) ([]T, error) {
	values := []T{}
	for _, data := range descending(tx, bucket, orgKey(org, ""), "") {
		value, err := decode[T](data)
		if err != nil {
			return nil, err
		}
		values = append(values, *value)
	}
	return values, nil
}
