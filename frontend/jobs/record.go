package jobs

import (
	"encoding/json"
	"fmt"
	"slices"

	repb "github.com/bazelbuild/remote-apis/build/bazel/remote/execution/v2"
	"google.golang.org/protobuf/proto"

	"github.com/ciresk/ciresk/cas"
	"github.com/ciresk/ciresk/frontend/api"
	"github.com/ciresk/ciresk/frontend/plan"
	"github.com/ciresk/ciresk/frontend/policy"
	"github.com/ciresk/ciresk/manifest"
)

// A record is what is stored about a job. Its JSON is a stored format.
type record struct {
	api.Job
	Org   string `json:"org"`
	KeyID string `json:"key_id"`
	// Request has lost its list of changed paths, of which Selection is the result.
	Request   api.SubmitRequest `json:"request"`
	Selection plan.Selection    `json:"selection"`
	Key       cas.Digest        `json:"key"`
	Priority  int32             `json:"priority,omitempty"`
	Notes     []string          `json:"notes,omitempty"`
	Stopped   *api.Error        `json:"stopped,omitempty"`
	BaseTree  cas.Digest        `json:"base_tree,omitzero"`

	// Tasks are stored apart, so that finishing one does not rewrite the rest.
	Tasks []taskRecord `json:"-"`
}

// A taskRecord is what is stored about one task, or one shard of it.
type taskRecord struct {
	api.Task
	// Of is the manifest's task, which is Name unless this is a shard.
	Of    string `json:"of"`
	Shard int    `json:"shard,omitempty"`
	// Turn orders the tasks by when they ended.
	Turn int     `json:"turn,omitempty"`
	Cost float64 `json:"cost,omitempty"`
	// Environment identifies the tools that it ran with.
	Environment map[string]string `json:"environment,omitempty"`
	// Entry is the key of the result that it read or wrote.
	Entry   cas.Digest `json:"entry,omitzero"`
	Written bool       `json:"written,omitempty"`
	// NotRead says why the cache was not asked.
	NotRead string `json:"not_read,omitempty"`
	// Previous is the last result recorded for this task before it ran.
	Previous *recorded `json:"previous,omitempty"`

	Log cas.Digest `json:"log,omitzero"`
	findings
	// Outputs is an ActionResult that holds only outputs.
	Outputs []byte     `json:"outputs,omitempty"`
	Changes cas.Digest `json:"changes,omitzero"`
}

// findings sum up a task's evidence, so that a pass is reported without reading it.
type findings struct {
	Evidence cas.Digest `json:"evidence,omitzero"`
	Tests    int        `json:"tests,omitempty"`
	Failing  int        `json:"failing,omitempty"`
	Warnings int        `json:"warnings,omitempty"`
	Notes    []string   `json:"notes,omitempty"`
}

// recorded is the key of a result, kept to explain the next miss.
type recorded struct {
	Job         string            `json:"job"`
	Action      cas.Digest        `json:"action"`
	Environment map[string]string `json:"environment"`
}

// refused reports a task that failed before its command started, so that its reason is all there is to read.
func (t *taskRecord) refused() bool {
	return t.State == api.Failed && t.ExitCode == nil && t.Log.Size == 0
}

func (t *taskRecord) outputs() (*repb.ActionResult, error) {
	result := new(repb.ActionResult)
	if err := proto.Unmarshal(t.Outputs, result); err != nil {
		return nil, fmt.Errorf("read the outputs of %s: %w", t.Name, err)
	}
	return result, nil
}

func (t *taskRecord) broke() bool {
	return t.State == api.Failed || t.State == api.TimedOut || t.State == api.InfraError
}

// broken returns the tasks that went wrong, in the order that they did.
func (r *record) broken() []*taskRecord {
	var tasks []*taskRecord
	for i := range r.Tasks {
		if r.Tasks[i].broke() {
			tasks = append(tasks, &r.Tasks[i])
		}
	}
	slices.SortStableFunc(tasks, func(a, b *taskRecord) int { return a.Turn - b.Turn })
	return tasks
}

func (r *record) cacheCounts() (c api.CacheCounts) {
	for i := range r.Tasks {
		switch r.Tasks[i].Cache {
		case api.CacheHit:
			c.Hits++
		case api.CacheMiss:
			c.Misses++
		}
		if r.Tasks[i].Written {
			c.Writes++
		}
	}
	return c
}

func (r *record) partitions() []string { return policy.Partitions(r.Tier, r.KeyID) }

// keyOf hashes values so that no two lists of them collide.
func keyOf(parts ...any) cas.Digest {
	data, err := json.Marshal(parts)
	if err != nil {
		panic(fmt.Sprintf("a key holds a value with no JSON form: %v", err))
	}
	return cas.Sum(data)
}

// indexKey names something of an organization's in an index. It is short,
// since the indexes grow with every job.
func indexKey(org string, parts ...any) []byte {
	d := keyOf(org, parts)
	return slices.Clip(d.Hash[:16])
}

func (r *record) treeKey(partition string, root cas.Digest) []byte {
	return indexKey(r.Org, partition, r.Repo, r.Request.Dir, root)
}

func (r *record) actionKey(partition string, action cas.Digest) []byte {
	return indexKey(r.Org, partition, action)
}

func (r *record) taskKey(partition, task string) []byte {
	return indexKey(r.Org, partition, r.Repo, r.Request.Dir, task)
}

func (r *record) repoKey(partition string) []byte { return indexKey(r.Org, partition, r.Repo) }

// is reports whether the task goes by name. Every task goes by the empty one.
func (t *taskRecord) is(name string) bool { return name == "" || name == t.Name || name == t.Of }

func (r *record) checkTask(name string) error {
	var known []string
	for i := range r.Tasks {
		if r.Tasks[i].is(name) {
			return nil
		}
		known = append(known, r.Tasks[i].Name)
	}
	if name == "" {
		return nil
	}
	return api.Errorf(api.CodeUsage, "job %s has no task %.100q; %s", r.ID, name, manifest.Suggest(name, known))
}
