package jobs

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"

	repb "github.com/bazelbuild/remote-apis/build/bazel/remote/execution/v2"

	"github.com/ciresk/ciresk/cas"
	"github.com/ciresk/ciresk/frontend/api"
	"github.com/ciresk/ciresk/frontend/logs"
	"github.com/ciresk/ciresk/frontend/plaintext"
	"github.com/ciresk/ciresk/manifest"
)

// keepLog returns the stored output of an attempt. Where the worker gave none,
// as when it was lost, what it had streamed is stored instead.
func (r *taskRun) keepLog(ctx context.Context, result *repb.ActionResult) (cas.Digest, error) {
	// The shell joins the streams, so stderr has only its own complaints, such as a syntax error.
	for _, d := range []*repb.Digest{result.GetStdoutDigest(), result.GetStderrDigest()} {
		if d.GetSizeBytes() > 0 {
			return cas.FromProto(d)
		}
	}
	streamed := r.logOf(ctx, r.rec, r.j, r.i)
	defer streamed.release()
	if streamed.spool == nil {
		return cas.Empty, nil
	}
	hash, d := sha256.New(), cas.Digest{Size: streamed.Size}
	if _, err := io.Copy(hash, io.NewSectionReader(streamed.spool, 0, d.Size)); err != nil {
		return cas.Digest{}, fmt.Errorf("read the live log: %w", err)
	}
	hash.Sum(d.Hash[:0])
	if err := r.opts.Storage.Blobs(r.rec.Org).Write(ctx, d, io.NewSectionReader(streamed.spool, 0, d.Size)); err != nil {
		return cas.Digest{}, fmt.Errorf("store the log: %w", err)
	}
	return d, nil
}

// A taskLog is a task's output at one moment.
type taskLog struct {
	logs.Log
	// spool is set while the task runs.
	spool *spool
	ended bool
}

func (l taskLog) release() { l.spool.release() }

// logOf returns the output of task i, which the caller must release. j is nil for a finished job.
func (s *Service) logOf(ctx context.Context, rec *record, j *job, i int) taskLog {
	var l taskLog
	var t taskRecord
	if j == nil {
		t = rec.Tasks[i]
	} else {
		j.mu.Lock()
		if t, l.spool = j.rec.Tasks[i], j.spools[i]; l.spool != nil {
			l.Size = l.spool.retain()
		}
		j.mu.Unlock()
	}
	if l.spool == nil {
		return taskLog{Log: s.storedLog(ctx, rec.Org, t.Name, t.Log), ended: t.State.Done()}
	}
	l.Task = t.Name
	l.Open = func(offset int64) (io.ReadCloser, error) {
		return io.NopCloser(io.NewSectionReader(l.spool, offset, l.Size-offset)), nil
	}
	return l
}

func (s *Service) storedLog(ctx context.Context, org, task string, d cas.Digest) logs.Log {
	return logs.Log{Task: task, Size: d.Size, Open: func(offset int64) (io.ReadCloser, error) {
		r, err := s.opts.Storage.Blobs(org).Open(ctx, orEmpty(d), offset)
		return r, evicted(err, "the log of "+task)
	}}
}

// evicted words the loss of something that a job left in the store.
func evicted(err error, what string) error {
	if errors.Is(err, cas.ErrNotFound) {
		return api.Errorf(api.CodeNotFound, "the cell no longer has %s, having made room for newer work; run the job again", what)
	}
	return err
}

// Logs returns a bounded slice of a job's output.
func (s *Service) Logs(ctx context.Context, req api.LogRequest) (api.Reply[api.LogSlice], error) {
	rec, j, err := s.find(ctx, api.ScopeJobsRead, req.JobID)
	if err == nil {
		err = rec.checkTask(req.Task)
	}
	if err != nil {
		return api.Reply[api.LogSlice]{}, err
	}
	var chosen []logs.Log
	for i := range rec.Tasks {
		t := &rec.Tasks[i]
		interrupted := t.State == api.Running || t.State == api.Cancelled
		if t.is(req.Task) && (req.All || req.Task != "" || t.broke() || interrupted || rec.Request.Command != nil) {
			l := s.logOf(ctx, rec, j, i)
			defer l.release()
			chosen = append(chosen, l.Log)
		}
	}
	slice, err := logs.Slice(chosen, req)
	if err != nil {
		return api.Reply[api.LogSlice]{}, err
	}
	next := "ciresk ci summary " + rec.ID
	switch {
	case len(chosen) == 0:
		slice.Note, next = "no task failed; --all shows the others", "ciresk ci logs "+rec.ID+" --all"
	case slice.TotalBytes == 0:
		slice.Note = "nothing was printed"
	case slice.Truncated:
		next = logsFrom(req, slice.NextByteOffset%slice.TotalBytes)
	}
	r := reply(ctx, s, rec, slice, next)
	r.Truncated = slice.Truncated
	return r, nil
}

// logsFrom is the command that repeats a request from another offset.
func logsFrom(req api.LogRequest, offset int64) string {
	words := []string{"ciresk ci logs", req.JobID}
	if req.Task != "" {
		words = append(words, "--task", manifest.ShellQuote(req.Task))
	} else if req.All {
		words = append(words, "--all")
	}
	if req.Grep != "" && plain(req.Grep) {
		words = append(words, "--grep="+manifest.ShellQuote(req.Grep))
		if req.Context > 0 {
			words = append(words, "-C", strconv.Itoa(req.Context))
		}
	}
	return strings.Join(append(words, "--offset", strconv.FormatInt(offset, 10)), " ")
}

// FollowLogs emits the output of every task, or of req.Task, from the start until the job ends.
func (s *Service) FollowLogs(ctx context.Context, req api.LogRequest, emit func(api.LogPart) error) error {
	rec, j, err := s.find(ctx, api.ScopeJobsRead, req.JobID)
	if err == nil {
		err = rec.checkTask(req.Task)
	}
	if err != nil {
		return err
	}
	followers := map[int]*follower{}
	for i := range rec.Tasks {
		if rec.Tasks[i].is(req.Task) {
			followers[i] = newFollower(rec.Tasks[i].Name, emit)
		}
	}
	for {
		var printed <-chan struct{}
		if j != nil {
			j.mu.Lock()
			printed = j.printed.wait()
			j.mu.Unlock()
		}
		for i := range rec.Tasks {
			if f := followers[i]; f != nil {
				l := s.logOf(ctx, rec, j, i)
				err := f.catchUp(l)
				if l.release(); err != nil {
					return err
				}
				if l.ended {
					delete(followers, i)
				}
			}
		}
		if len(followers) == 0 || j == nil {
			return nil
		}
		select {
		case <-printed:
		case <-s.ctx.Done():
			return errShutdown
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// A follower passes on one task's output as it grows.
type follower struct {
	task  string
	emit  func(api.LogPart) error
	clean *plaintext.Writer
	// from is the spool that offset counts in. A retry starts another.
	from   *spool
	offset int64
}

func newFollower(task string, emit func(api.LogPart) error) *follower {
	f := &follower{task: task, emit: emit}
	f.clean = plaintext.NewWriter(f)
	return f
}

func (f *follower) Write(text []byte) (int, error) {
	return len(text), f.emit(api.LogPart{Task: f.task, Text: string(text)})
}

func (f *follower) catchUp(l taskLog) error {
	if !l.ended && l.spool != f.from {
		if err := f.clean.Flush(); err != nil {
			return err
		}
		f.from, f.offset = l.spool, 0
	}
	if f.offset < l.Size {
		r, err := l.Open(f.offset)
		if err != nil {
			return err
		}
		defer r.Close()
		n, err := io.Copy(f.clean, r)
		if f.offset += n; err != nil {
			return err
		}
	}
	if l.ended {
		return f.clean.Flush()
	}
	return nil
}

// plain reports whether s is one line that is safe to print.
func plain(s string) bool { return plaintext.IsClean([]byte(s)) && !strings.ContainsAny(s, "\n\t") }
