package jobs

import (
	"cmp"
	"context"

	bolt "go.etcd.io/bbolt"

	"github.com/ciresk/ciresk/frontend/api"
	"github.com/ciresk/ciresk/manifest"
)

const (
	maxList = 200
	// maxScan bounds one call's search for rare jobs. Its cursor goes on from there.
	maxScan = 5000
)

// listed is the part of a [record] that a list needs.
type listed struct {
	api.Job
	KeyID string `json:"key_id"`
}

// List returns the organization's jobs, newest first.
func (s *Service) List(ctx context.Context, req api.ListRequest) (api.Reply[api.JobList], error) {
	p, err := caller(ctx, api.ScopeJobsRead)
	if err == nil {
		err = checkListRequest(req)
	}
	if err != nil {
		return api.Reply[api.JobList]{}, err
	}
	limit, list := min(cmp.Or(req.Limit, defaultPage), maxList), api.JobList{Jobs: []api.Job{}}
	live := s.liveRows(p.Org)
	err = s.store.View(func(tx *bolt.Tx) error {
		last, scanned := "", 0
		for id, data := range descending(tx, jobsBucket, orgKey(p.Org, ""), req.Cursor) {
			if len(list.Jobs) == limit || scanned == maxScan {
				list.NextCursor = last
				break
			}
			row, err := decode[listed](data)
			if err != nil {
				return err
			}
			if j := live[id]; j != nil {
				row.Job = j.header().Job
			}
			if sees(p, row.KeyID) && matches(req, &row.Job) {
				list.Jobs = append(list.Jobs, row.Job)
			}
			last, scanned = id, scanned+1
		}
		return nil
	})
	r := reply(ctx, s, nil, list, listNext(req, list))
	r.Truncated = list.NextCursor != ""
	return r, err
}

func (s *Service) liveRows(org string) map[string]*job {
	s.mu.Lock()
	defer s.mu.Unlock()
	rows := map[string]*job{}
	for id, j := range s.live {
		if j.org == org {
			rows[id] = j
		}
	}
	return rows
}

func checkListRequest(req api.ListRequest) error {
	switch req.State {
	case "", api.Queued, api.Running, api.Succeeded, api.Failed, api.Cancelled, api.TimedOut, api.InfraError:
	default:
		return api.Errorf(api.CodeUsage, "no state %.40q; use queued, running, succeeded, failed, cancelled, timed_out or infra_error", req.State)
	}
	if req.Limit < 0 || req.Cursor != "" && len(req.Cursor) != idLength || !plain(req.Repo+req.Ref+req.Actor) {
		return api.Errorf(api.CodeUsage, "the cursor must be a next_cursor of this list, the limit cannot be negative, and filters must be plain text")
	}
	return nil
}

func matches(req api.ListRequest, j *api.Job) bool {
	return cmp.Or(req.Repo, j.Repo) == j.Repo && cmp.Or(req.Ref, j.Ref) == j.Ref && cmp.Or(req.Actor, j.Actor) == j.Actor &&
		(cmp.Or(req.State, j.State) == j.State || req.State == api.Running && j.State == api.Queued)
}

func listNext(req api.ListRequest, list api.JobList) string {
	switch {
	case len(list.Jobs) > 0 && (req.Cursor == "" || list.NextCursor == ""):
		return "ciresk ci summary " + list.Jobs[0].ID
	case list.NextCursor == "":
		return "ciresk ci check"
	}
	next := "ciresk ci jobs --cursor " + list.NextCursor
	for _, filter := range [][2]string{{"repo", req.Repo}, {"ref", req.Ref}, {"actor", req.Actor}, {"state", string(req.State)}} {
		if filter[1] != "" {
			next += " --" + filter[0] + "=" + manifest.ShellQuote(filter[1])
		}
	}
	return next
}
