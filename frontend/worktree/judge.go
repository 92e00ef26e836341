package worktree

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/ciresk/ciresk/cas/merkle"
)

// A judge puts one scan's questions to one repository. Most scans have none, so
// it starts git only at the first. Rules are asked about apart from the index:
// that way a new name costs the same in a tree of any size.
type judge struct {
	ctx   context.Context
	repo  *repo // nil for a .gitignore outside git
	root  string
	path  string // of root, within the tree
	outer *judge

	trackedPaths func() ([]string, error)

	mu      sync.Mutex
	git     *dialogue
	scratch string
	err     error
}

func (t *Tree) newJudge(ctx context.Context, r *repo, path string, outer *judge) *judge {
	j := &judge{ctx: ctx, repo: r, root: t.abs(path), path: path, outer: outer}
	j.trackedPaths = sync.OnceValues(func() ([]string, error) {
		if r == nil {
			return nil, nil
		}
		return git(j.ctx, j.root, "ls-files", "-z").fields()
	})
	return j
}

// appoint returns a judge that is closed when the scan ends.
func (s *scanner) appoint(r *repo, path string, outer *judge) *judge {
	j := s.newJudge(s.ctx, r, path, outer)
	s.judgesMu.Lock()
	defer s.judgesMu.Unlock()
	s.judges = append(s.judges, j)
	return j
}

func (j *judge) local(path string) string {
	if j.path == "" {
		return path
	}
	return path[len(j.path)+1:]
}

// tracks reports whether git's index has path or, if that is a folder, something below it.
func (j *judge) tracks(path string, kind merkle.Kind) (bool, error) {
	for ; j != nil; j = j.outer {
		// Git lists its index in the order of bytes.
		paths, err := j.trackedPaths()
		if err != nil {
			return false, err
		}
		name := j.local(path)
		_, found := slices.BinarySearch(paths, name)
		next, _ := slices.BinarySearch(paths, name+"/")
		if found || kind == merkle.Dir && next < len(paths) && strings.HasPrefix(paths[next], name+"/") {
			return true, nil
		}
	}
	return false, nil
}

// ignores reports, for each path, whether an ignore rule matches it.
func (j *judge) ignores(paths []string) ([]bool, error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.git == nil && j.err == nil {
		j.git, j.err = j.start()
	}
	if j.err != nil {
		return nil, j.err
	}
	var questions []byte
	for _, path := range paths {
		// The prefix keeps git from reading a leading colon as an instruction.
		questions = append(append(append(questions, "./"...), j.local(path)...), 0)
	}
	verdicts := make([]bool, len(paths))
	j.err = j.git.ask(questions, func() error {
		// An answer is the file, line and text of the last rule that matches, and the path.
		const fields, ruleField = 4, 2
		for i := range fields * len(paths) {
			field, err := j.git.answers.ReadString(0)
			if err != nil {
				return err
			}
			if i%fields == ruleField {
				verdicts[i/fields] = len(field) > 1 && field[0] != '!'
			}
		}
		return nil
	})
	return verdicts, j.err
}

func (j *judge) start() (*dialogue, error) {
	cmd := git(j.ctx, j.root, "check-ignore", "--no-index", "--stdin", "-z", "--verbose", "--non-matching")
	if j.repo == nil {
		var err error
		if j.scratch, err = emptyRepo(); err != nil {
			return nil, err
		}
		cmd.Env = append(cmd.Env, "GIT_DIR="+j.scratch, "GIT_WORK_TREE="+j.root)
		cmd.Args = slices.Insert(cmd.Args, 1, "-c", "core.excludesFile="+os.DevNull)
	}
	return cmd.converse()
}

// emptyRepo makes the least that git accepts as a repository.
func emptyRepo() (string, error) {
	dir, err := os.MkdirTemp("", "ciresk-git")
	if err != nil {
		return "", err
	}
	return dir, errors.Join(
		os.Mkdir(filepath.Join(dir, "objects"), 0o700),
		os.Mkdir(filepath.Join(dir, "refs"), 0o700),
		os.WriteFile(filepath.Join(dir, "HEAD"), []byte("ref: refs/heads/main\n"), 0o600),
	)
}

func (j *judge) close() {
	j.git.close()
	if j.scratch != "" {
		_ = os.RemoveAll(j.scratch)
	}
}
