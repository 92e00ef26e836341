// Package gitfetch lets a cell fetch a ref of a public repository into its store.
//
// Invariants: git gets none of the cell's credentials or settings, speaks only
// HTTP and HTTPS, and only through the proxy that applies the egress rules.
// Nothing of the repository is run or checked out. Time, disk space and the
// size of the tree are bounded, and nothing stays on disk afterwards.
package gitfetch

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/ciresk/ciresk/cas"
	"github.com/ciresk/ciresk/frontend/api"
	"github.com/ciresk/ciresk/frontend/check"
	"github.com/ciresk/ciresk/frontend/plaintext"
	"github.com/ciresk/ciresk/frontend/worktree"
)

const (
	defaultMaxBytes = 2 << 30
	defaultTimeout  = 5 * time.Minute
	maxEntries      = 500_000
	maxFetches      = 4
	// weighEvery is how often a download is measured. Git has no limit of its own for a fetch.
	weighEvery = 100 * time.Millisecond
)

// Options need a Proxy; the rest have defaults.
type Options struct {
	// Proxy opens the only way out for one fetch, and returns the URL of an HTTP proxy.
	Proxy func(ctx context.Context) (proxyURL string, done func(), err error)
	// Dir holds downloads while they last. The default is the system's temporary folder.
	Dir string
	// MaxBytes bounds both the download and the sum of the files in it.
	MaxBytes int64
	Timeout  time.Duration
}

// A Fetcher is safe for concurrent use.
type Fetcher struct {
	opts  Options
	slots chan struct{}
}

// New returns a Fetcher.
func New(opts Options) *Fetcher {
	opts.MaxBytes, opts.Timeout = cmp.Or(opts.MaxBytes, defaultMaxBytes), cmp.Or(opts.Timeout, defaultTimeout)
	return &Fetcher{opts, make(chan struct{}, maxFetches)}
}

const instead = "sync the tree with the ciresk command instead"

// Fetch stores the tree of a branch, tag or full commit id, without its submodules.
func (f *Fetcher) Fetch(ctx context.Context, blobs cas.Blobs, repo, ref string) (root cas.Digest, commit string, err error) {
	if repo, err = checkURL(repo); err != nil {
		return root, "", err
	}
	ref = cmp.Or(ref, "HEAD")
	if len(ref) > 255 || strings.ContainsAny(ref[:1], "-+") || strings.ContainsFunc(ref, func(r rune) bool { return r <= ' ' || strings.ContainsRune(`:*?[\^~`, r) }) {
		return root, "", api.Errorf(api.CodeUsage, "ref %.100q is not a branch, a tag or a full commit id; name one", ref)
	}
	ctx, cancel := context.WithTimeoutCause(ctx, f.opts.Timeout,
		api.Errorf(api.CodeTimedOut, "fetching %s took over %s; %s", repo, f.opts.Timeout, instead))
	defer cancel()
	select {
	case f.slots <- struct{}{}:
		defer func() { <-f.slots }()
		root, commit, err = f.fetch(ctx, blobs, repo, ref)
	case <-ctx.Done():
	}
	if ctx.Err() != nil {
		return cas.Digest{}, "", context.Cause(ctx)
	}
	return root, commit, err
}

// checkURL never repeats the URL, which may hold a password. A repository's name stands for its HTTPS URL.
func checkURL(repo string) (string, error) {
	if !strings.Contains(repo, "://") {
		repo = "https://" + repo
	}
	u, err := url.Parse(repo)
	if err != nil || u.Scheme != "https" && u.Scheme != "http" || u.Hostname() == "" || u.User != nil || u.RawQuery != "" || u.Fragment != "" {
		return "", api.Errorf(api.CodeUsage, "the cell fetches only from an https:// or http:// URL with no user, password or query; give one as repo, or %s", instead)
	}
	return u.String(), nil
}

func (f *Fetcher) fetch(ctx context.Context, blobs cas.Blobs, repo, ref string) (cas.Digest, string, error) {
	dir, err := os.MkdirTemp(f.opts.Dir, "fetch")
	if err != nil {
		return cas.Digest{}, "", fmt.Errorf("make a folder for the fetch: %w", err)
	}
	defer os.RemoveAll(dir)
	c := clone{dir, f.opts.MaxBytes}
	if err := c.create(ctx); err != nil {
		return cas.Digest{}, "", err
	}
	proxy, done, err := f.opts.Proxy(ctx)
	if err != nil {
		return cas.Digest{}, "", err
	}
	err = c.download(ctx, proxy, repo, ref)
	done()
	if err != nil {
		return cas.Digest{}, "", err
	}
	return c.store(ctx, blobs)
}

// A clone is a repository that lasts for one fetch.
type clone struct {
	dir      string
	maxBytes int64
}

// git passes on only where to find programs and trusted certificates.
func (c clone) git(ctx context.Context, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, "git", args...)
	cmd.Dir, cmd.WaitDelay = c.dir, time.Second
	cmd.Env = []string{
		"HOME=" + c.dir, "GIT_CONFIG_NOSYSTEM=1", "GIT_CONFIG_GLOBAL=" + os.DevNull,
		"GIT_TERMINAL_PROMPT=0", "GIT_ALLOW_PROTOCOL=http:https", "GIT_ALLOC_LIMIT=512m",
	}
	for _, name := range []string{"PATH", "SYSTEMROOT", "SSL_CERT_FILE", "SSL_CERT_DIR", "GIT_SSL_CAINFO"} {
		if value, ok := os.LookupEnv(name); ok {
			cmd.Env = append(cmd.Env, name+"="+value)
		}
	}
	endWithHelpers(cmd)
	return cmd
}

// create turns off what could make reading a commit run a program, or differ from cell to cell.
func (c clone) create(ctx context.Context) error {
	for _, args := range [][]string{{"init", "--quiet", "--template="}, {"config", "core.autocrlf", "false"}, {"config", "core.eol", "lf"}} {
		if out, err := c.git(ctx, args...).CombinedOutput(); err != nil {
			return api.Errorf(api.CodeUnavailable, "the cell cannot run git (%v: %s); install git there, or %s", err, bytes.TrimSpace(out), instead)
		}
	}
	info := filepath.Join(c.dir, ".git", "info")
	return errors.Join(os.Mkdir(info, 0o700), os.WriteFile(filepath.Join(info, "attributes"), []byte("* -filter -ident\n"), 0o600))
}

func (c clone) tooLarge() error {
	return api.Errorf(api.CodeLimitExceeded, "the ref is over the limit of %d bytes or %d files for a fetch; %s", c.maxBytes, maxEntries, instead)
}

func (c clone) download(ctx context.Context, proxy, repo, ref string) error {
	ctx, cancel := context.WithCancelCause(ctx)
	var weighing sync.WaitGroup
	defer weighing.Wait()
	defer cancel(nil)
	weighing.Go(func() {
		for tick := time.Tick(weighEvery); c.weight() <= c.maxBytes; {
			select {
			case <-tick:
			case <-ctx.Done():
				return
			}
		}
		cancel(c.tooLarge())
	})
	// One pack is quick to weigh, and is not inflated on disk.
	cmd := c.git(ctx, "-c", "http.proxy="+proxy, "-c", "fetch.unpackLimit=1", "-c", "gc.auto=0", "-c", "maintenance.auto=false",
		"fetch", "--quiet", "--depth=1", "--no-tags", "--no-recurse-submodules", "--", repo, ref)
	_, err := cmd.Output()
	if err == nil || ctx.Err() != nil {
		return context.Cause(ctx)
	}
	said := err.Error()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		said = strings.Join(strings.Fields(plaintext.Clean(string(exit.Stderr))), " ")
	}
	return api.Errorf(api.CodeUsage, "fetch %s of %s: %.400s; the ref must exist, need no credentials and be on a host that the cell may reach; or %s", ref, repo, said, instead)
}

func (c clone) weight() (size int64) {
	_ = filepath.WalkDir(c.dir, func(_ string, e fs.DirEntry, err error) error {
		if err == nil {
			if info, err := e.Info(); err == nil {
				size += info.Size()
			}
		}
		return nil
	})
	return size
}

// measure refuses a small download that stands for a huge tree.
func (c clone) measure(ctx context.Context, commit string) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	cmd := c.git(ctx, "ls-tree", "-r", "-t", "-l", commit)
	out, err := cmd.StdoutPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		return fmt.Errorf("list commit %s: %w", commit, err)
	}
	var entries, size int64
	lines := bufio.NewScanner(out)
	for entries <= maxEntries && size <= c.maxBytes && lines.Scan() {
		fields, _, _ := strings.Cut(lines.Text(), "\t")
		n, _ := strconv.ParseInt(fields[strings.LastIndexByte(fields, ' ')+1:], 10, 64)
		entries, size = entries+1, size+n
	}
	if entries > maxEntries || size > c.maxBytes || lines.Err() != nil {
		cancel()
		_ = cmd.Wait()
		return c.tooLarge()
	}
	if err := cmd.Wait(); err != nil {
		return fmt.Errorf("list commit %s: %w", commit, err)
	}
	return nil
}

func (c clone) store(ctx context.Context, blobs cas.Blobs) (cas.Digest, string, error) {
	tree, err := worktree.Open(c.dir, "")
	if err != nil {
		return cas.Digest{}, "", err
	}
	commit, err := tree.Resolve(ctx, "FETCH_HEAD")
	if err != nil {
		return cas.Digest{}, "", api.Errorf(api.CodeUsage, "the ref does not name a commit; name a branch, a tag or a full commit id")
	}
	if err := c.measure(ctx, commit); err != nil {
		return cas.Digest{}, "", err
	}
	snap, err := tree.Commit(ctx, commit)
	if err != nil {
		return cas.Digest{}, "", err
	}
	_, err = check.Upload(ctx, blobs, snap)
	return snap.Root(), commit, err
}
