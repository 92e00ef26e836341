package worker

import (
	"context"
	"errors"
	"slices"
	"strings"

	repb "github.com/bazelbuild/remote-apis/build/bazel/remote/execution/v2"

	"github.com/ciresk/ciresk/cas"
	"github.com/ciresk/ciresk/execution/lease"
	"github.com/ciresk/ciresk/worker/workspace"
)

const (
	maxChangedInputs = 20
	maxCollected     = 10_000
	maxCaptured      = 20_000
	maxCapturedBytes = 256 << 20
)

var errTooMuch = errors.New("too much to store")

func (r *run) collectReports(ctx context.Context, damage *workspace.Damage) error {
	if len(r.collect) == 0 {
		return nil
	}
	err := r.space.Written(damage, r.collect, func(n workspace.Node) error {
		if len(r.report.Collected) == maxCollected {
			return errTooMuch
		}
		d, err := r.storeFile(ctx, n)
		if _, leaks := errors.AsType[*leakError](err); leaks {
			d, err = r.storeMasked(ctx, n)
		}
		r.report.Collected = append(r.report.Collected, &repb.OutputFile{Path: r.secrets.text(n.Path), Digest: d.Proto()})
		return err
	})
	slices.SortFunc(r.report.Collected, func(a, b *repb.OutputFile) int { return strings.Compare(a.GetPath(), b.GetPath()) })
	if errors.Is(err, errTooMuch) {
		r.notef("only the first %d report files were collected", maxCollected)
		return nil
	}
	return err
}

func (r *run) captureChanges(ctx context.Context, damage *workspace.Damage) error {
	r.report.ChangedInputs = damage.Changed[:min(len(damage.Changed), maxChangedInputs)]
	r.report.ChangedInputsTotal = int32(len(damage.Changed))
	capture := r.conditions.GetCapture()
	if capture == lease.Capture_CAPTURE_NONE || capture == lease.Capture_CAPTURE_ON_CHANGE && len(damage.Changed) == 0 {
		return nil
	}
	withNew := r.fits(damage, true)
	if !withNew {
		if !r.fits(damage, false) {
			r.notef("the command's changes were not stored: they are over %d files or %d MiB", maxCaptured, maxCapturedBytes>>20)
			return nil
		}
		r.notef("the command's new files were not stored: they are over %d files or %d MiB", maxCaptured, maxCapturedBytes>>20)
	}
	changes := &lease.Changes{}
	skipped := 0
	err := r.visitChanges(damage, withNew, func(p string) { changes.Deleted = append(changes.Deleted, p) }, func(n workspace.Node) error {
		err := r.checkText(n, n.Path)
		if err == nil {
			err = r.captureOne(ctx, changes, n)
			if _, leaks := errors.AsType[*leakError](err); !leaks && (err == nil || !n.IsLink()) {
				return err
			}
		}
		if skipped++; skipped <= maxChangedInputs {
			r.notef("a change was not stored: %v", err)
		}
		return nil
	})
	if err != nil || len(changes.Files)+len(changes.Symlinks)+len(changes.Deleted) == 0 {
		return err
	}
	blob, err := cas.Marshal(changes)
	if err != nil {
		return err
	}
	r.report.Changes = blob.Digest.Proto()
	return r.store.put(ctx, blob)
}

func (r *run) captureOne(ctx context.Context, changes *lease.Changes, n workspace.Node) error {
	if n.IsLink() {
		link, err := r.readLink(n)
		if err == nil {
			changes.Symlinks = append(changes.Symlinks, link)
		}
		return err
	}
	d, err := r.storeFile(ctx, n)
	if err == nil {
		changes.Files = append(changes.Files, &repb.OutputFile{Path: n.Path, Digest: d.Proto(), IsExecutable: n.Executable()})
	}
	return err
}

func (r *run) fits(damage *workspace.Damage, withNew bool) bool {
	files, bytes := 0, int64(0)
	err := r.visitChanges(damage, withNew, func(string) {}, func(n workspace.Node) error {
		if files, bytes = files+1, bytes+n.Size(); files > maxCaptured || bytes > maxCapturedBytes {
			return errTooMuch
		}
		return nil
	})
	return !errors.Is(err, errTooMuch) && !errors.Is(err, workspace.ErrTooDeep)
}

// visitChanges visits each changed or new file and link. New files among the
// outputs and reports are no changes to the source.
func (r *run) visitChanges(damage *workspace.Damage, withNew bool, deleted func(string), visit func(workspace.Node) error) error {
	created := map[string]bool{}
	for _, p := range damage.Created {
		created[p] = true
	}
	for _, p := range damage.Changed {
		present := false
		// Where a folder has given way to a link, the path leads to some other file.
		if !belowAny(p, created) {
			err := r.space.Visit(p, func(n workspace.Node) error {
				if present = n.IsLink() || n.Mode().IsRegular(); present {
					return visit(n)
				}
				return nil
			})
			if err != nil {
				return err
			}
		}
		if !present {
			deleted(p)
		}
	}
	if !withNew {
		return nil
	}
	excluded := map[string]bool{}
	for _, o := range r.outputs {
		excluded[o.path] = true
	}
	for _, f := range r.report.GetCollected() {
		excluded[f.GetPath()] = true
	}
	var walk func(workspace.Node) error
	walk = func(n workspace.Node) error {
		switch {
		case excluded[n.Path] || belowAny(n.Path, excluded):
		case n.IsDir():
			return n.Children(walk)
		case n.IsLink() || n.Mode().IsRegular():
			return visit(n)
		}
		return nil
	}
	for _, p := range damage.Created {
		if err := r.space.Visit(p, walk); err != nil {
			return err
		}
	}
	return nil
}

func belowAny(p string, dirs map[string]bool) bool {
	for i := len(p); i > 0; {
		if i = max(strings.LastIndexByte(p[:i], '/'), 0); dirs[p[:i]] {
			return true
		}
	}
	return false
}
