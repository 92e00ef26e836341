package worktree

import (
	"context"
	"errors"
	"io/fs"
	"runtime"
	"sync"
	"sync/atomic"
	"time"
	"unicode/utf8"

	"github.com/ciresk/ciresk/cas/merkle"
	"github.com/ciresk/ciresk/frontend/api"
)

// A scanner makes one pass over the tree.
type scanner struct {
	*Tree
	ctx     context.Context
	fail    context.CancelCauseFunc
	enter   func(path string)
	now     int64
	horizon horizon
	crew    crew
	// homeInTree keeps tokens and the store out of a tree that they lie in.
	homeInTree string
	// newLinks is set when a file has gained a name, through which another may have been written.
	newLinks atomic.Bool
	// judges are ended with the scan.
	judgesMu sync.Mutex
	judges   []*judge
}

// A crew bounds the goroutines of a scan. It has more places than there are
// CPUs, so that a CPU that finishes a folder finds another without sleeping.
type crew chan struct{}

func (c crew) hire() bool {
	select {
	case c <- struct{}{}:
		return true
	default:
		return false
	}
}

func (c crew) dismiss() { <-c }

func (t *Tree) scan(ctx context.Context, opts ScanOptions) (*dir, error) {
	s := &scanner{
		Tree: t, enter: opts.Enter, now: time.Now().UnixNano(), horizon: horizonOf(t.Root),
		crew: make(crew, 4*runtime.GOMAXPROCS(0)),
	}
	s.ctx, s.fail = context.WithCancelCause(ctx)
	defer s.fail(nil)
	if home, err := resolve(t.home); t.home != "" && err == nil {
		if home == t.Root {
			return nil, api.Errorf(api.CodeUsage, "CIRESK_HOME is the working tree itself, so tasks would see its tokens; set it to a folder of its own")
		}
		s.homeInTree = t.Path(home)
	}
	top := entry{name: t.Root, kind: merkle.Dir, dir: t.last}
	s.descend(workingFolder, "", &top, scope{}, opts.Only)
	if opts.Only != nil && s.newLinks.Load() {
		s.descend(workingFolder, "", &top, scope{}, nil)
	}
	for _, j := range s.judges {
		j.close()
	}
	if err := context.Cause(s.ctx); err != nil {
		return nil, err
	}
	if top.dir == nil {
		return nil, api.Errorf(api.CodeNotFound, "the working tree %s is gone", t.Root)
	}
	return top.dir, nil
}

// A visit is the work on one folder.
type visit struct {
	*scanner
	folder  folder
	path    string
	scope   scope
	changes *Changes
	entries []entry

	next    atomic.Int64
	helpers sync.WaitGroup
	// stale is set when the record must be written anew, and altered when the digest must be too.
	stale, altered atomic.Bool
	// raced is set when a name stopped being what the listing said.
	raced atomic.Bool
}

var visits = sync.Pool{New: func() any { return new(visit) }}

// descend brings e, which is the folder at path, up to date.
func (s *scanner) descend(parent folder, path string, e *entry, sc scope, changes *Changes) {
	if s.ctx.Err() != nil {
		return
	}
	if sc.depth++; sc.depth > merkle.MaxDepth {
		s.fail(api.Errorf(api.CodeLimitExceeded, "%.200q lies more than %d folders deep; move it or add it to .gitignore", path, merkle.MaxDepth))
		return
	}
	if s.enter != nil {
		s.enter(path)
	}
	old := e.dir
	if !old.load() {
		old = nil
	}
	f, err := parent.folder(e.name)
	if err == nil {
		v := visits.Get().(*visit)
		*v = visit{scanner: s, folder: f, path: path, scope: sc, changes: changes, entries: v.entries[:0]}
		e.dir, err = v.run(old)
		f.close()
		visits.Put(v)
	}
	if err != nil {
		s.drop(path, e, err)
		return
	}
	e.setDigest(e.dir.digest, s.now)
}

// drop leaves out an entry that went away, and fails the scan on any other error.
func (s *scanner) drop(path string, e *entry, err error) {
	*e = entry{name: e.name, flags: omitted}
	switch _, known := errors.AsType[*api.Error](err); {
	case known:
		s.fail(err)
	case errors.Is(err, fs.ErrPermission):
		s.fail(api.Errorf(api.CodeUsage, "read %q: permission denied; make it readable, or add it to .gitignore", s.abs(path)))
	case !vanished(err):
		s.fail(&fs.PathError{Op: "read", Path: s.abs(path), Err: err})
	}
}

func (v *visit) run(old *dir) (*dir, error) {
	h, err := v.list(old)
	if err != nil {
		return nil, err
	}
	v.work()
	v.helpers.Wait()
	if err := context.Cause(v.ctx); err != nil {
		return nil, err
	}
	if v.raced.Load() {
		h.stamp = stamp{}
	}
	h.count(v.entries)
	for i := range v.entries {
		if e := &v.entries[i]; e.is(ignored) || e.dir != nil && e.dir.tracked != 0 {
			h.tracked = v.scope.tracked
		}
	}
	if h.files > merkle.MaxEntries {
		return nil, api.Errorf(api.CodeLimitExceeded, "%q holds more than %d files; add what tasks do not need to .gitignore", v.abs(v.path), merkle.MaxEntries)
	}
	if old != nil && !v.altered.Load() {
		if h.digest = old.digest; h == old.head && !v.stale.Load() {
			return old, nil
		}
		return newDir(h, v.entries), nil
	}
	for i := range v.entries {
		if e := &v.entries[i]; e.inTree() && (!utf8.ValidString(e.name) || !utf8.ValidString(e.target)) {
			return nil, api.Errorf(api.CodeUsage, "the name or link target of %q is not UTF-8; rename it, or add it to .gitignore", merkle.Join(v.path, e.name))
		}
	}
	return newDir(h, v.entries), nil
}

// filesPerHelper is how many files make it worth starting a goroutine.
const filesPerHelper = 128

// work refreshes entries until none is left. Whenever the crew has room and
// enough remains, another goroutine joins in on the same folder.
func (v *visit) work() {
	for {
		i := int(v.next.Add(1)) - 1
		if i >= len(v.entries) {
			return
		}
		e := &v.entries[i]
		if e.is(omitted) {
			continue
		}
		before := *e
		left := len(v.entries) - 1 - i
		if e.kind == merkle.Dir {
			v.refreshFolder(e, left)
		} else {
			v.share(left >= filesPerHelper && i%filesPerHelper == 0)
			v.refreshFile(e, left)
		}
		if *e == before {
			continue
		}
		v.stale.Store(true)
		if e.merkle() != before.merkle() {
			v.altered.Store(true)
		}
		if e.is(omitted) {
			v.raced.Store(true)
		}
	}
}

func (v *visit) share(worthwhile bool) {
	if worthwhile && v.crew.hire() {
		v.helpers.Go(func() {
			defer v.crew.dismiss()
			v.work()
		})
	}
}

func (v *visit) refreshFolder(e *entry, left int) {
	sc := v.scope.below(e)
	changes, touched := v.changes.in(e.name)
	if !e.dir.load() {
		changes = nil
	} else if !touched && sc.vouchesFor(e.dir) {
		return
	}
	// The top of the tree is shared out; a helper for a small folder costs more than it saves.
	v.share(left > 0 && (len(v.entries) >= filesPerHelper || v.scope.depth <= 2 || !e.dir.load() || e.dir.files >= filesPerHelper))
	v.descend(v.folder, merkle.Join(v.path, e.name), e, sc, changes)
}

// largeFile is the size from which hashing is worth sharing the rest of the folder.
const largeFile = 1 << 20

func (v *visit) refreshFile(e *entry, left int) {
	st, err := v.folder.lstat(e.name)
	if err == nil && st.kind != e.kind {
		err = fs.ErrNotExist
	}
	if err == nil {
		// The stamp is taken before the content, so that a write in between shows next time.
		now := v.horizon.stamp(&st)
		if e.stamp.vouchesFor(now) {
			return
		}
		e.stamp = now
		e.set(executable, st.executable)
		if st.linked && !e.is(linked) {
			v.newLinks.Store(true)
		}
		e.set(linked, st.linked)
		v.share(left > 0 && st.size >= largeFile)
		err = v.read(e)
	}
	if err != nil {
		v.drop(merkle.Join(v.path, e.name), e, err)
	}
}

func (v *visit) read(e *entry) (err error) {
	if e.kind == merkle.Symlink {
		e.target, err = v.folder.readlink(e.name)
		return err
	}
	f, err := v.folder.file(e.name)
	if err != nil {
		return err
	}
	defer f.Close()
	return e.hash(v.ctx, f, v.now)
}
