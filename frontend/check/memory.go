package check

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/ciresk/ciresk/cas"
	"github.com/ciresk/ciresk/frontend/api"
	"github.com/ciresk/ciresk/frontend/client"
	"github.com/ciresk/ciresk/frontend/worktree"
)

const (
	lastName   = "last.v1"
	passedName = "passed.v1"
	failedName = "failed.v1"
	noteBytes  = 512
	maxPassed  = 16
)

// note remembers one line about the tree, if it can. Every note has the same
// length and is written in place, because ext4 flushes a file that is
// truncated, or renamed over another, and this is on the path of every check.
func (p *Project) note(name, text string) {
	if p.Tree.MakeStateDir() != nil {
		return
	}
	if f, err := os.OpenFile(filepath.Join(p.Tree.StateDir(), name), os.O_WRONLY|os.O_CREATE, 0o600); err == nil {
		_, _ = fmt.Fprintf(f, "%-*s\n", noteBytes-1, text)
		_ = f.Close()
	}
}

func (p *Project) noted(name string) string {
	if p.Tree.StateDir() == "" {
		return ""
	}
	data, _ := os.ReadFile(filepath.Join(p.Tree.StateDir(), name))
	return strings.Trim(string(data), " \n\x00")
}

// A lastJob has what is needed to find the job's base later. Either commit may be empty.
type lastJob struct {
	id, commit, against string
	// request is the key of its tree and task, unless it named targets.
	request string
}

func (p *Project) noteLast(j lastJob) {
	p.note(lastName, strings.Join([]string{j.id, j.commit, j.against, j.request}, ","))
}

func (p *Project) last() lastJob {
	fields := strings.Split(p.noted(lastName), ",")
	if len(fields) != 4 {
		return lastJob{}
	}
	return lastJob{fields[0], fields[1], fields[2], fields[3]}
}

// LastJob returns the id of the latest job that someone asked for in this working tree.
func (p *Project) LastJob() (string, error) {
	if id, outdated := strings.CutPrefix(p.last().id, outdatedMark); outdated {
		return "", api.Errorf(api.CodeNotFound, "the last run from %s ended before it had a job; run it again, or name the job before it, %s", p.Root, id)
	} else if id != "" {
		return id, nil
	}
	return "", api.Errorf(api.CodeNotFound, "no job has been run from %s yet; run `ciresk ci check`, or pick one from `ciresk ci jobs`", p.Root)
}

// outdatedMark precedes the id of a last job that a later request should have replaced.
const outdatedMark = "!"

// NoteNoJob records that a request from dir made no job, so that the verdict of the one before is not taken for its own.
func NoteNoJob(dir string) {
	if p, err := Locate(dir); err == nil && p.last().id != "" {
		p.noteLast(lastJob{id: outdatedMark + strings.TrimPrefix(p.last().id, outdatedMark)})
	}
}

func (p *Project) key(root cas.Digest, kind string) string {
	return fmt.Sprintf("%.12x", sha256.Sum256(fmt.Appendf(nil, "%s %q %q", root, p.Dir, kind)))
}

// Asked reports whether the last job is of that tree and task.
func (p *Project) Asked(root cas.Digest, kind string) bool {
	return p.last().request == p.key(root, kind)
}

// Passed reports whether root is among the last trees on which a check that was
// waited for here, and named no targets, passed. It asks no cell.
func (p *Project) Passed(root cas.Digest) bool {
	return slices.Contains(strings.Fields(p.noted(passedName)), p.key(root, "check"))
}

func (p *Project) noteVerdict(root cas.Digest, verdict api.State) {
	key, keys := p.key(root, "check"), strings.Fields(p.noted(passedName))
	switch i := slices.Index(keys, key); {
	case verdict == api.Succeeded && i < 0:
		p.note(passedName, strings.Join(append(keys[max(0, len(keys)+1-maxPassed):], key), " "))
	case verdict == api.Failed && i >= 0:
		p.note(passedName, strings.Join(slices.Delete(keys, i, i+1), " "))
	}
}

// A receipt says which snapshot a cell last had in full. The working tree and
// commits each have one, since their moments cannot be compared.
type receipt struct {
	name   string
	root   cas.Digest
	moment worktree.Moment
}

type lineage string

const (
	ofWorkingTree lineage = "cell"
	ofCommits     lineage = "cell-commit"
)

// receipt has no root if the cell has had none.
func (p *Project) receipt(c *client.Client, of lineage) receipt {
	r := receipt{name: fmt.Sprintf("%s-%.8x.v1", of, sha256.Sum256([]byte(c.URL())))}
	var root string
	if _, err := fmt.Sscan(p.noted(r.name), &root, &r.moment); err != nil || r.root.UnmarshalText([]byte(root)) != nil {
		return receipt{name: r.name}
	}
	return r
}

func (p *Project) acknowledge(had receipt, snap *worktree.Snapshot) {
	if had.root != snap.Root() {
		p.note(had.name, fmt.Sprint(snap.Root(), snap.Moment()))
	}
}
