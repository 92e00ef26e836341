package workspace

import (
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/ciresk/ciresk/cas"
	"github.com/ciresk/ciresk/cas/recent"
)

// Options configure a Pool.
type Options struct {
	// Owner is the user and group that get every file, if OtherOwner is set.
	Owner      int
	OtherOwner bool
	// Watch says that commands see the tree as a mount of its own, without
	// which file events prove nothing.
	Watch bool
	// Past MaxCount or MaxBytes, the least recently used workspaces go.
	MaxCount int
	MaxBytes int64
	// MaxAttached bounds the idle workspaces that keep their attachments.
	MaxAttached int
	Log         *slog.Logger
}

// A Pool holds the workspaces in one folder, which no other process may use.
type Pool struct {
	options Options
	dir     *os.Root
	trash   *trash
	masked  bool   // the umask takes something from folderMode
	salt    string // keeps a transient scope, which may hold secrets, from being guessed by its folder's name
	dropped *recent.Map[string, string]

	wake, closing chan struct{}
	background    sync.WaitGroup

	mu      sync.Mutex
	all     []*Workspace
	tending bool // a tending is due
}

// Open takes over the workspaces that were left cleanly in dir.
func Open(dir string, options Options) (*Pool, error) {
	p := &Pool{options: options, salt: rand.Text(), dropped: recent.New[string, string](256), wake: make(chan struct{}, 1), closing: make(chan struct{})}
	if err := p.open(dir); err != nil {
		return nil, fmt.Errorf("open the workspaces in %s: %w", dir, err)
	}
	p.background.Go(p.tendUntilClosed)
	return p, nil
}

func (p *Pool) open(dir string) (err error) {
	const trashName = "trash"
	if p.trash, err = openTrash(filepath.Join(dir, trashName), p.options.Log); err != nil {
		return err
	}
	if p.dir, err = os.OpenRoot(dir); err != nil {
		return errors.Join(err, p.trash.close())
	}
	p.masked = isMasked(p.trash.dir)
	names, err := list(p.dir)
	if err != nil {
		return errors.Join(err, p.dir.Close(), p.trash.close())
	}
	for _, name := range names {
		key, _, ours := strings.Cut(name, "-")
		if !ours || len(key) != keyLength {
			continue
		}
		w := &Workspace{pool: p, dir: filepath.Join(dir, name)}
		if w.label, err = readState(w.dir, nil); err != nil {
			w.label.Key = key
			p.remove(w, err.Error())
			continue
		}
		w.label.measured = w.label.Used
		p.all = append(p.all, w)
	}
	return nil
}

// isMasked tries the umask, which cannot be read without changing it.
func isMasked(dir *os.Root) bool {
	name := rand.Text()
	if dir.Mkdir(name, folderMode.Perm()) != nil {
		return true
	}
	defer func() { _ = dir.Remove(name) }()
	info, err := dir.Lstat(name)
	return err != nil || info.Mode() != folderMode
}

const (
	keyLength = 32
	maxNames  = 256
)

// A Request says which workspaces may serve a command.
type Request struct {
	// Scope holds everything that commands must agree on to share warm state.
	Scope []string
	// Keep lists the folders that stay from one command to the next.
	Keep []string
	// Name prefers the workspace that was last used under it.
	Name string
	// Spare, if set, is asked before the request gets a workspace that last
	// served another name, and may leave it to that one while there is room for more.
	Spare func(*Workspace) bool
	// Transient workspaces do not outlast the worker, or a few idle minutes.
	Transient bool
	// Clean asks for a new workspace, which no other request gets.
	Clean bool
	// Borrow also accepts a workspace that a borrower has spoilt; see [Workspace.Lend].
	Borrow bool
}

// Take returns a workspace for the caller alone, until Return or Drop. If the
// last one for such a request was dropped, the note says why.
func (p *Pool) Take(r Request) (w *Workspace, note string, err error) {
	keep := slices.Compact(slices.Sorted(slices.Values(r.Keep)))
	keep = slices.DeleteFunc(slices.Clone(keep), func(k string) bool { return within(parentOf(k), keep...) })
	scope := fmt.Appendf(nil, "%q %q %t %t", r.Scope, keep, r.Transient, p.options.OtherOwner)
	if r.Clean {
		scope = append(scope, rand.Text()...)
	} else if r.Transient {
		scope = append(scope, p.salt...)
	}
	key := cas.Sum(scope).Hex()[:keyLength]
	var spared []*Workspace
	for {
		w, isNew, mustServe := p.choose(key, r, spared)
		w.held.Lock()
		w.keep = keep
		switch {
		case isNew:
			if err := w.make(); err != nil {
				p.Drop(w, "")
				return nil, "", fmt.Errorf("make a workspace: %w", err)
			}
			if reason, _ := p.dropped.Get(key); reason != "" {
				p.dropped.Put(key, "", 1)
				note = "the warm workspace was discarded: " + reason
			}
		case w.root == nil:
			if err := w.load(); err != nil {
				p.Drop(w, err.Error())
				continue
			}
		}
		if !mustServe && r.Spare != nil && r.Spare(w) {
			spared = append(spared, w)
			p.release(w, false)
			continue
		}
		p.mu.Lock()
		defer p.mu.Unlock()
		if w.label.Names == nil || len(w.label.Names) > maxNames {
			w.label.Names = map[string]time.Time{}
		}
		w.label.Names[r.Name], w.label.Name = time.Now(), r.Name
		return w, note, nil
	}
}

func (p *Pool) choose(key string, r Request, spared []*Workspace) (best *Workspace, isNew, mustServe bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	// One scope may not crowd out the others.
	if mustServe = len(spared) >= p.options.MaxCount/2; mustServe {
		spared = nil
	}
	for _, w := range p.all {
		if w.taken || w.label.Key != key || w.label.Spoilt && !r.Borrow || slices.Contains(spared, w) {
			continue
		}
		if best == nil {
			best = w
		} else if byName := w.label.Names[r.Name].Compare(best.label.Names[r.Name]); byName > 0 || byName == 0 && w.label.Used.After(best.label.Used) {
			best = w
		}
	}
	if isNew = best == nil; isNew {
		best = &Workspace{pool: p, dir: filepath.Join(p.dir.Name(), key+"-"+rand.Text()[:10]), label: label{Key: key, Used: time.Now(), transient: r.Transient || r.Clean}}
		p.all = append(p.all, best)
	}
	best.taken = true
	return best, isNew, mustServe || isNew || r.Name != "" && r.Name == best.label.Name
}

// Return gives back a workspace that has been swept.
func (p *Pool) Return(w *Workspace) { p.release(w, true) }

func (p *Pool) release(w *Workspace, used bool) {
	w.held.Unlock()
	p.mu.Lock()
	defer p.mu.Unlock()
	if w.taken = false; used {
		w.label.Used = time.Now()
	}
	// The first return of a workspace may have put the pool over a bound.
	if !p.tending || w.label.measured.IsZero() {
		p.tending = true
		select {
		case p.wake <- struct{}{}:
		default:
		}
	}
}

// Drop removes a workspace that was taken. A reason, unless it is "", is
// logged and given to the next request that would have had the workspace.
func (p *Pool) Drop(w *Workspace, reason string) {
	p.mu.Lock()
	p.all = slices.DeleteFunc(p.all, func(other *Workspace) bool { return other == w })
	p.mu.Unlock()
	p.record(w, reason)
	// Ending a sandbox and a watcher takes the kernel tens of milliseconds.
	p.background.Go(func() { p.remove(w, "") })
}

func (p *Pool) record(w *Workspace, reason string) {
	if reason != "" {
		p.dropped.Put(w.label.Key, reason, 1)
		p.options.Log.Info("discarding a workspace", "dir", w.dir, "reason", reason)
	}
}

func (p *Pool) remove(w *Workspace, reason string) {
	p.record(w, reason)
	w.unload()
	if err := p.trash.discard(p.dir, filepath.Base(w.dir)); err != nil {
		p.options.Log.Warn("cannot remove a workspace", "dir", w.dir, "error", err)
	}
}

// Close saves the workspaces for the next Open. None may be taken.
func (p *Pool) Close() error {
	close(p.closing)
	p.background.Wait()
	errs := make([]error, len(p.all))
	var saving sync.WaitGroup
	for i, w := range p.all {
		saving.Go(func() {
			if w.label.transient {
				p.remove(w, "")
			} else if w.root != nil {
				w.Detach()
				errs[i] = w.save(w.label)
				w.unload()
			}
		})
	}
	saving.Wait()
	return errors.Join(append(errs, p.trash.close(), p.dir.Close())...)
}
