package jobs

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strings"

	"github.com/ciresk/ciresk/cas"
	"github.com/ciresk/ciresk/cas/merkle"
	"github.com/ciresk/ciresk/execution/lease"
	"github.com/ciresk/ciresk/frontend/api"
)

// Artifacts returns a page of the files that a job's tasks kept as outputs.
func (s *Service) Artifacts(ctx context.Context, req api.PageRequest) (api.Reply[api.ArtifactPage], error) {
	rec, _, err := s.find(ctx, api.ScopeJobsRead, req.JobID)
	if err == nil {
		err = rec.checkTask(req.Task)
	}
	if err != nil {
		return api.Reply[api.ArtifactPage]{}, err
	}
	// A list is kept for the sake of its later pages, so that paging through it costs one reading.
	key := artifactsKey{rec.Org, rec.ID, req.Task}
	all, kept := s.artifacts.Get(key)
	if !kept || req.Cursor == "" {
		if all, err = s.artifactsOf(ctx, rec, req.Task); err != nil {
			return api.Reply[api.ArtifactPage]{}, err
		}
		if rec.State.Done() {
			s.artifacts.Put(key, all, 1+len(all))
		}
	}
	p := api.ArtifactPage{Total: len(all)}
	p.Artifacts, p.NextCursor, err = page(len(all), req, func(i int) api.Artifact {
		a := all[i]
		if s.opts.SignArtifact != nil && a.Target == "" {
			a.URL, a.ExpiresAt = s.opts.SignArtifact(rec.Org, a.Digest, a.Name)
		}
		return a
	})
	return pageReply(ctx, s, rec, p, "artifacts", req, p.NextCursor, "ciresk ci summary "+rec.ID), err
}

type artifactsKey struct{ org, job, task string }

func (s *Service) artifactsOf(ctx context.Context, rec *record, task string) (all []api.Artifact, err error) {
	for i := range rec.Tasks {
		t := &rec.Tasks[i]
		if !t.is(task) {
			continue
		}
		outputs, err := s.outputsOf(ctx, rec, t)
		if err != nil {
			return nil, evicted(err, "the outputs of "+t.Name)
		}
		for _, o := range outputs {
			if o.Kind != merkle.Dir {
				all = append(all, api.Artifact{Name: o.Path, Task: t.Name, Size: o.Digest.Size, Digest: o.Digest, Executable: o.Executable, Target: o.Target})
			}
		}
	}
	return all, nil
}

// Changes returns what a finished job's tasks did to the files of its tree.
func (s *Service) Changes(ctx context.Context, req api.JobRequest) (api.Reply[api.Changes], error) {
	rec, _, err := s.find(ctx, api.ScopeJobsRead, req.JobID)
	if err == nil && !rec.State.Done() {
		err = api.Errorf(api.CodeUsage, "job %s is still running; `ciresk ci wait %[1]s` first", rec.ID)
	}
	if err != nil {
		return api.Reply[api.Changes]{}, err
	}
	after, by := map[string]*api.File{}, map[string]string{}
	for i := range rec.Tasks {
		t := &rec.Tasks[i]
		changed, err := s.changesOf(ctx, rec, t)
		if err != nil {
			return api.Reply[api.Changes]{}, evicted(err, "the changes of "+t.Name)
		}
		for path, file := range changed {
			if other, twice := after[path]; twice && !sameFile(other, file) {
				return api.Reply[api.Changes]{}, api.Errorf(api.CodeUsage,
					"tasks %s and %s changed %q in different ways; run and apply one of them at a time", by[path], t.Name, path)
			}
			after[path], by[path] = file, t.Name
		}
	}
	changes := api.Changes{Tree: rec.Request.Tree.Root, Changes: []api.Change{}}
	tree := s.planner.Reader(s.opts.Storage.Blobs(rec.Org))
	for _, path := range slices.SortedFunc(maps.Keys(after), strings.Compare) {
		entry, err := tree.Lookup(ctx, changes.Tree, path)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return api.Reply[api.Changes]{}, evicted(err, "the job's tree")
		}
		change := api.Change{Path: path, After: after[path]}
		if entry.Kind == merkle.File || entry.Kind == merkle.Symlink {
			change.Before = &api.File{Digest: entry.Digest, Executable: entry.Executable, Target: entry.Target}
		}
		if !sameFile(change.Before, change.After) {
			changes.Changes = append(changes.Changes, change)
		}
	}
	return reply(ctx, s, rec, changes, "ciresk ci check"), nil
}

func sameFile(a, b *api.File) bool { return a == b || a != nil && b != nil && *a == *b }

// changesOf maps each path that a task changed to what it left there, or nil.
func (s *Service) changesOf(ctx context.Context, rec *record, t *taskRecord) (map[string]*api.File, error) {
	// A task that was stopped may have left a file half written.
	if t.Changes.IsZero() || t.ExitCode == nil {
		return nil, nil
	}
	var stored lease.Changes
	if err := cas.Unmarshal(ctx, s.opts.Storage.Blobs(rec.Org), t.Changes, &stored); err != nil {
		return nil, err
	}
	changed := map[string]*api.File{}
	for _, path := range stored.GetDeleted() {
		changed[path] = nil
	}
	for _, link := range stored.GetSymlinks() {
		changed[link.GetPath()] = &api.File{Target: link.GetTarget()}
	}
	for _, file := range stored.GetFiles() {
		d, err := cas.FromProto(file.GetDigest())
		if err != nil {
			return nil, fmt.Errorf("changed file %q: %w", file.GetPath(), err)
		}
		changed[file.GetPath()] = &api.File{Digest: d, Executable: file.GetIsExecutable()}
	}
	return changed, nil
}
