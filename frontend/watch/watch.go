// Package watch keeps a working tree's index current from file events, uploads
// edits before anyone asks, and can start a job once they pause.
//
// Invariants: a tree has one watcher. Being alive proves nothing: each answer
// first waits for the event of a marker file, so it holds every change made
// before the question. Where events may have been lost or never raised (an
// overflow, the watch limit, a network file system, another operating system),
// the answer comes from a full scan. A watcher cancels only its own jobs, and
// only while no one has claimed them.
package watch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ciresk/ciresk/cas"
	"github.com/ciresk/ciresk/frontend/api"
	"github.com/ciresk/ciresk/frontend/check"
	"github.com/ciresk/ciresk/frontend/client"
	"github.com/ciresk/ciresk/frontend/watch/link"
	"github.com/ciresk/ciresk/frontend/worktree"
)

const (
	// gather lets a burst of events become one scan.
	gather = 50 * time.Millisecond
	// defaultPause is how long the tree must stay the same before a job starts.
	defaultPause = 400 * time.Millisecond
	// round is how often the watcher checks that it is still wanted, and scans if it has no events.
	round       = 2 * time.Second
	defaultIdle = 4 * time.Hour
)

// Options may all be zero.
type Options struct {
	// Run is a task to start at the lowest priority whenever edits pause.
	Run string
	// Scan answers each check from a stat of every file, which also finds the few changes that raise no event.
	Scan bool
	// Actor, Session and Agent say whose jobs those are.
	Actor, Session string
	Agent          bool
	// Pause is how long edits must pause, and Idle how long the watcher outlives the last edit or question.
	Pause, Idle time.Duration
	// Ready is called once the watcher takes questions.
	Ready func()
	// Logf hears what the watcher does, and what goes wrong.
	Logf func(format string, args ...any)
}

type watcher struct {
	Options
	project *check.Project
	cell    *client.Client
	stop    context.CancelFunc
	events  *events
	// changed has room for one signal, which stands for any number.
	changed  chan struct{}
	lastUsed atomic.Int64

	scanMu sync.Mutex

	// The rest belongs to the loop.
	latest    *worktree.Snapshot
	uploaded  cas.Digest
	job       string
	complaint string
}

// Run watches until ctx ends, it is stopped, its tree or its state is gone, or it has been idle for long.
func Run(ctx context.Context, p *check.Project, c *client.Client, opts Options) error {
	held, err := claim(ctx, p, Status{PID: os.Getpid(), Root: p.Root, Dir: p.Dir, Run: opts.Run, Scan: opts.Scan})
	if err != nil {
		return err
	}
	defer held.release()
	listener, err := link.Listen(p.Tree)
	if err != nil {
		return api.Errorf(api.CodeUnavailable, "open the watcher's socket: %v; set CIRESK_HOME to a short path on a local disk", err)
	}
	w := newWatcher(p, c, opts)
	defer w.events.close()
	var answering sync.WaitGroup
	defer answering.Wait()
	defer listener.Close()
	ctx, w.stop = context.WithCancel(ctx)
	defer w.stop()
	answering.Go(func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				w.stop()
				return
			}
			w.use()
			answering.Go(func() { link.Answer(ctx, conn, w) })
		}
	})
	if opts.Ready != nil {
		opts.Ready()
	}
	w.Logf("stopped: %s", w.loop(ctx, held))
	return nil
}

func newWatcher(p *check.Project, c *client.Client, opts Options) *watcher {
	opts.Pause, opts.Idle = cmp.Or(opts.Pause, defaultPause), cmp.Or(opts.Idle, defaultIdle)
	if opts.Logf == nil {
		opts.Logf = func(string, ...any) {}
	}
	w := &watcher{Options: opts, project: p, cell: c, changed: make(chan struct{}, 1)}
	w.events = newEvents(p.Tree, w.wake, opts.Logf)
	w.use()
	w.wake()
	return w
}

func (w *watcher) use() { w.lastUsed.Store(time.Now().UnixNano()) }

func (w *watcher) wake() {
	select {
	case w.changed <- struct{}{}:
	default:
	}
}

// Stop ends the watcher.
func (w *watcher) Stop() { w.stop() }

// Catch returns a snapshot that holds every change made before the call.
func (w *watcher) Catch(ctx context.Context) (*worktree.Snapshot, error) { return w.catch(ctx, w.Scan) }

func (w *watcher) catch(ctx context.Context, everything bool) (*worktree.Snapshot, error) {
	w.scanMu.Lock()
	defer w.scanMu.Unlock()
	if everything {
		w.events.lose()
	}
	snap, err := w.project.Tree.Scan(ctx, worktree.ScanOptions{Only: w.events.take(ctx), Enter: w.events.watch})
	if err != nil {
		w.events.lose()
	}
	return snap, err
}

// loop returns why it ended.
func (w *watcher) loop(ctx context.Context, held *claimed) string {
	rounds := time.NewTicker(round)
	defer rounds.Stop()
	var gathered, paused <-chan time.Time
	for {
		select {
		case <-ctx.Done():
			return "asked to"
		case <-w.changed:
			if gathered == nil {
				gathered = time.After(gather)
			}
		case <-gathered:
			gathered = nil
			if w.refresh(ctx) && w.Run != "" {
				paused = time.After(w.Pause)
			}
			w.upload(ctx)
		case <-paused:
			// An edit whose event is still on its way means that there was no pause.
			if w.refresh(ctx) {
				paused = time.After(w.Pause)
			} else {
				w.submit(ctx)
			}
		case <-rounds.C:
			if why := w.unwanted(held); why != "" {
				return why
			}
			if w.events.blind() {
				w.wake()
			}
		}
	}
}

func (w *watcher) unwanted(held *claimed) string {
	if _, err := os.Stat(w.project.Root); errors.Is(err, os.ErrNotExist) {
		return "the working tree is gone"
	}
	if !held.stands() {
		return "its state was removed"
	}
	if time.Since(time.Unix(0, w.lastUsed.Load())) > w.Idle {
		return fmt.Sprintf("idle for %s", w.Idle)
	}
	return ""
}

// refresh reports whether the tree has changed. Events of ignored files, such
// as a log that grows for ever, therefore never hold back a job.
func (w *watcher) refresh(ctx context.Context) bool {
	snap, err := w.catch(ctx, false)
	if w.failed(ctx, "scan", err) || w.latest != nil && snap.Root() == w.latest.Root() {
		return false
	}
	w.latest = snap
	w.use()
	if w.job != "" {
		reply, err := w.cell.Cancel(ctx, api.CancelRequest{JobID: w.job, Superseded: true})
		if !w.failed(ctx, "cancel job "+w.job, err) && reply.Data.Cancelled {
			w.Logf("cancelled job %s: the tree changed", w.job)
		}
		w.job = ""
	}
	return true
}

func (w *watcher) upload(ctx context.Context) {
	if w.latest == nil || w.latest.Root() == w.uploaded {
		return
	}
	// A failure is not retried before the next edit; a check uploads what it needs.
	w.uploaded = w.latest.Root()
	tree, err := w.project.Preupload(ctx, w.cell, w.latest)
	if !w.failed(ctx, "upload", err) {
		w.Logf("synced %d files; uploaded %d blobs, %d bytes", tree.Files, tree.UploadedBlobs, tree.UploadedBytes)
	}
}

func (w *watcher) submit(ctx context.Context) {
	// Someone was quicker. Had that job failed, this one would run it all again.
	if w.project.Asked(w.latest.Root(), w.Run) {
		return
	}
	reply, err := w.project.RunSnapshot(ctx, w.cell, w.latest, check.Options{SubmitRequest: api.SubmitRequest{
		Kind: w.Run, Actor: w.Actor, Session: w.Session, Agent: w.Agent, Speculative: true,
	}})
	if w.failed(ctx, "start "+w.Run, err) {
		return
	}
	if !reply.Data.Deduplicated {
		w.job = reply.Data.ID
	}
	w.Logf("started %s as job %s", w.Run, reply.Data.ID)
}

// failed logs an error, unless it is the same as the last or the next edit mends it.
func (w *watcher) failed(ctx context.Context, doing string, err error) bool {
	if err == nil {
		return false
	}
	if complaint := fmt.Sprintf("%s: %v", doing, err); ctx.Err() == nil && !check.Outdated(err) && complaint != w.complaint {
		w.complaint = complaint
		w.Logf("%s", complaint)
	}
	return true
}
