package worktree

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// RepoName returns host/path for a remote's URL in any of git's spellings,
// without user, password, port or query. It is empty for a local path.
func RepoName(url string) string {
	scheme, rest, hasScheme := strings.Cut(url, "://")
	separator := "/"
	if !hasScheme {
		rest, separator = url, ":"
		if host, _, ok := strings.Cut(url, ":"); !ok || len(host) < 2 || strings.ContainsAny(host, `/\`) {
			return ""
		}
	} else if scheme == "file" {
		return ""
	}
	if end := strings.IndexAny(rest, "?#"); end > strings.LastIndex(rest, "@") {
		rest = rest[:end]
	}
	// The last @, because people leave slashes and @ unescaped in passwords.
	rest = rest[strings.LastIndex(rest, "@")+1:]
	host, path, _ := strings.Cut(rest, separator)
	if colon := strings.LastIndex(host, ":"); colon > strings.LastIndex(host, "]") {
		host = host[:colon]
	}
	return strings.ToLower(host) + "/" + strings.TrimSuffix(strings.Trim(path, "/"), ".git")
}

// maxLocalClones bounds a chain of clones of clones, which may be a loop.
const maxLocalClones = 8

// Name identifies the repository, alike in all of its clones and worktrees: by
// its remote, else by its first commit, else by the name of its folder.
func (t *Tree) Name(ctx context.Context) (string, error) {
	byFolder := "local/" + strings.ToValidUTF8(filepath.Base(t.Root), "?")
	r, ok := findRepo(t.Root)
	if !ok {
		return byFolder, nil
	}
	h := horizonOf(t.Root)
	for at, hops := r, 0; ok && hops < maxLocalClones; hops++ {
		c, err := t.facts.config(ctx, at, h)
		if err != nil && hops == 0 || c.remoteName != "" {
			return c.remoteName, err
		}
		if c.remotePath == "" {
			break
		}
		at, ok = findRepo(strings.TrimSuffix(c.remotePath, string(filepath.Separator)+gitName))
	}
	head, err := t.Head(ctx)
	if err != nil || head.Commit == "" {
		return byFolder, err
	}
	// Finding the first commit reads the whole history, so it is not done for each
	// new one. Only making the repository anew, or deepening it, touches these files.
	files := []string{r.shared("description"), r.shared("config"), r.shared("shallow")}
	first, err := t.facts.recall("first commit", 0, h, files, func() ([]string, []string, error) {
		roots, err := git(ctx, r.root, "rev-list", "--max-parents=0", "--first-parent", head.Commit).text()
		return []string{roots}, files, err
	})
	if err != nil {
		return "", err
	}
	return "local/" + first[0][:min(12, len(first[0]))], nil
}

// A Head is what is checked out. Branch is empty when HEAD is detached, and Commit before the first one.
type Head struct {
	Branch, Commit string
}

// refFiles are where git may keep refs, in either of its formats.
func (r repo) refFiles(refs ...string) []string {
	files := []string{r.shared("packed-refs"), r.shared("reftable/tables.list"), r.own("reftable/tables.list")}
	for _, ref := range refs {
		files = append(files, r.shared(ref))
	}
	return files
}

// Head is zero outside git.
func (t *Tree) Head(ctx context.Context) (Head, error) {
	r, ok := findRepo(t.Root)
	if !ok {
		return Head{}, nil
	}
	if head, ok := r.looseHead(); ok {
		return head, nil
	}
	filesOf := func(ref string) []string { return append(r.refFiles(ref), r.own("HEAD")) }
	guess := strings.TrimPrefix(readPath(r.own("HEAD"), "ref: "), r.gitDir)
	v, err := t.facts.recall("head", 0, horizonOf(t.Root), filesOf(guess), func() ([]string, []string, error) {
		ref, err := git(ctx, r.root, "symbolic-ref", "--quiet", "HEAD").text()
		if err != nil && !errors.Is(err, errNo) {
			return nil, nil, err
		}
		commit, err := r.commit(ctx, "HEAD")
		if err != nil && !errors.Is(err, errNo) {
			return nil, nil, err
		}
		return []string{strings.TrimPrefix(ref, "refs/heads/"), commit}, filesOf(ref), nil
	})
	if err != nil {
		return Head{}, err
	}
	return Head{Branch: v[0], Commit: v[1]}, nil
}

// looseHead reads HEAD and its branch as git leaves them after a commit or a
// checkout, which spares the next check four runs of git. Any other form is git's to read.
func (r repo) looseHead() (head Head, ok bool) {
	line := func(file string) string {
		if info, err := os.Lstat(file); err != nil || !info.Mode().IsRegular() {
			return ""
		}
		data, _ := os.ReadFile(file)
		return strings.TrimSuffix(string(data), "\n")
	}
	head.Commit = line(r.own("HEAD"))
	if branch, ok := strings.CutPrefix(head.Commit, "ref: refs/heads/"); ok && filepath.IsLocal(branch) {
		head = Head{Branch: branch, Commit: line(r.shared("refs/heads/" + branch))}
	}
	return head, (len(head.Commit) == 40 || len(head.Commit) == 64) && strings.Trim(head.Commit, "0123456789abcdef") == ""
}

func (r repo) commit(ctx context.Context, rev string) (string, error) {
	return git(ctx, r.root, "rev-parse", "--verify", "--quiet", "--end-of-options", rev+"^{commit}").text()
}

// defaultBranches are the refs that may be the one that work is merged into, likeliest first.
func defaultBranches(remote string) []string {
	local := []string{"refs/heads/main", "refs/heads/master"}
	if remote == "" {
		return local
	}
	prefix := "refs/remotes/" + remote
	return slices.Concat([]string{prefix + "/HEAD", prefix + "/main", prefix + "/master"}, local)
}
