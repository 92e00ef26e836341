package upstream

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	repb "github.com/bazelbuild/remote-apis/build/bazel/remote/execution/v2"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/ciresk/ciresk/cas"
	"github.com/ciresk/ciresk/execution"
	"github.com/ciresk/ciresk/execution/lease"
)

const (
	maxChangedShown = 20
	maxCaptureBytes = 256 << 20
	// The exit codes of timeout(1) when the command obeyed SIGTERM, and when it took SIGKILL.
	exitTimedOut, exitKilled = 124, 137
)

func isMissing(err error) bool { return errors.Is(err, cas.ErrNotFound) }

// unwrap turns the wrapper's result into the task's, with its blobs in the cell's store.
func (c *Cluster) unwrap(ctx context.Context, t *task, wrapped *repb.ActionResult, sent time.Time) (execution.Outcome, error) {
	if wrapped == nil {
		return execution.Outcome{}, errors.New("it reported success without a result")
	}
	local, remote := c.storage.Blobs(t.Org), c.remote.Blobs()
	if wrapped.GetExitCode() != 0 {
		return execution.Outcome{}, fmt.Errorf("preparing the task exited with %d; its workers need bash 4, GNU coreutils, findutils and sed, and room for a copy of the tree: %q",
			wrapped.GetExitCode(), stderrTail(ctx, remote, wrapped))
	}
	found, err := readFindings(ctx, remote, wrapped)
	if err != nil {
		return execution.Outcome{}, err
	}
	c.sightingOf(c.platformFor(t.platform, t.Conditions)).record(found.tools, sent)

	result := t.outputsOf(wrapped)
	result.ExitCode = found.exitCode
	report, blobs, err := c.report(t, found)
	if err != nil {
		return execution.Outcome{}, err
	}
	result.StdoutDigest, blobs = spooled(wrapped.GetStdoutDigest(), wrapped.GetStdoutRaw(), blobs)
	result.StderrDigest, blobs = spooled(wrapped.GetStderrDigest(), wrapped.GetStderrRaw(), blobs)
	result.ExecutionMetadata = &repb.ExecutedActionMetadata{
		Worker:                  workerName,
		ExecutionStartTimestamp: timestamppb.New(found.started), ExecutionCompletedTimestamp: timestamppb.New(found.ended),
	}
	if err := report.Attach(result.ExecutionMetadata); err != nil {
		return execution.Outcome{}, err
	}
	if err := local.Put(ctx, blobs...); err != nil {
		return execution.Outcome{}, err
	}
	if err := download(ctx, local, remote, result, found.captured.files); err != nil {
		return execution.Outcome{}, fmt.Errorf("download the outputs: %w", err)
	}

	ran := min(max(found.ended.Sub(found.started), 0), time.Since(sent))
	out := execution.Outcome{Response: &repb.ExecuteResponse{Result: result}, Worker: workerName, Ran: ran, CPUs: c.opts.CPUs}
	if (found.exitCode == exitTimedOut || found.exitCode == exitKilled) && ran >= t.timeout.Truncate(time.Millisecond) {
		out.Response.Status = status.Newf(codes.DeadlineExceeded, "the command did not finish within %s", t.timeout).Proto()
	}
	out.Release, err = execution.HoldOutputs(ctx, c.storage, t.Org, result)
	return out, err
}

func stderrTail(ctx context.Context, remote cas.Blobs, result *repb.ActionResult) []byte {
	const shown = 500
	tail := result.GetStderrRaw()
	if d, err := cas.FromProto(result.GetStderrDigest()); err == nil {
		if r, err := remote.Open(ctx, d, max(d.Size-shown, 0)); err == nil {
			defer r.Close()
			tail, _ = io.ReadAll(io.LimitReader(r, shown))
		}
	}
	return tail[max(len(tail)-shown, 0):]
}

// spooled names a log by digest, adding it to blobs if the cluster sent it inline.
func spooled(d *repb.Digest, inline []byte, blobs []cas.Blob) (*repb.Digest, []cas.Blob) {
	if len(inline) == 0 {
		return d, blobs
	}
	blob := cas.NewBlob(inline)
	return blob.Digest.Proto(), append(blobs, blob)
}

// outputsOf returns the task's declared outputs under the names that it gave them.
func (t *task) outputsOf(wrapped *repb.ActionResult) *repb.ActionResult {
	declared := map[string]string{}
	for _, p := range t.outputs() {
		declared[path.Join(workDir, t.fromRoot(p))] = p
	}
	result := new(repb.ActionResult)
	for _, f := range wrapped.GetOutputFiles() {
		if p, ok := declared[f.GetPath()]; ok {
			result.OutputFiles = append(result.OutputFiles, &repb.OutputFile{Path: p, Digest: f.GetDigest(), IsExecutable: f.GetIsExecutable()})
		}
	}
	for _, d := range wrapped.GetOutputDirectories() {
		if p, ok := declared[d.GetPath()]; ok {
			result.OutputDirectories = append(result.OutputDirectories, &repb.OutputDirectory{Path: p, TreeDigest: d.GetTreeDigest()})
		}
	}
	for _, l := range wrapped.GetOutputSymlinks() {
		if p, ok := declared[l.GetPath()]; ok {
			result.OutputSymlinks = append(result.OutputSymlinks, &repb.OutputSymlink{Path: p, Target: l.GetTarget()})
		}
	}
	return result
}

// report returns what a Ciresk worker would have reported, and the blobs that it names beside the cluster's.
func (c *Cluster) report(t *task, found *findings) (*lease.Report, []cas.Blob, error) {
	report := &lease.Report{
		Root: found.root, Cpus: c.opts.CPUs, Collected: found.collected.files,
		ChangedInputs:      found.changed[:min(len(found.changed), maxChangedShown)],
		ChangedInputsTotal: int32(len(found.changed)),
	}
	report.Environment, _ = c.offer(t.platform, found.tools).Environment(t.platform)
	if t.Conditions.GetCapture() == lease.Capture_CAPTURE_NONE {
		return report, nil, nil
	}
	changes := &lease.Changes{Files: found.captured.files, Symlinks: found.captured.links}
	deleted := map[string]bool{}
	for _, p := range found.changed {
		deleted[p] = true
	}
	var size int64
	for _, f := range changes.Files {
		delete(deleted, f.GetPath())
		size += f.GetDigest().GetSizeBytes()
	}
	for _, l := range changes.Symlinks {
		delete(deleted, l.GetPath())
	}
	changes.Deleted = slices.Sorted(maps.Keys(deleted))
	if size > maxCaptureBytes {
		found.captured = listing{}
		report.Notes = append(report.Notes, fmt.Sprintf("the changes are over the limit of %d bytes, and were not stored", maxCaptureBytes))
		return report, nil, nil
	}
	blob, err := cas.Marshal(changes)
	if err != nil || blob.Digest == cas.Empty {
		return report, nil, err
	}
	report.Changes = blob.Digest.Proto()
	return report, []cas.Blob{blob}, nil
}

// download copies every blob that a result names into the cell's store.
func download(ctx context.Context, local, remote cas.Blobs, result *repb.ActionResult, captured []*repb.OutputFile) error {
	all := &repb.ActionResult{
		StdoutDigest: result.GetStdoutDigest(), StderrDigest: result.GetStderrDigest(), OutputDirectories: result.GetOutputDirectories(),
		OutputFiles: slices.Concat(result.GetOutputFiles(), lease.ReportOf(result).GetCollected(), captured),
	}
	digests, err := cas.ResultBlobs(ctx, remote, all)
	if err != nil {
		return err
	}
	return cas.Copy(ctx, local, remote, digests)
}

// findings are what wrapper.sh left in its report folder.
type findings struct {
	exitCode            int32
	started, ended      time.Time
	root                string
	tools               map[string]string
	changed             []string
	captured, collected listing
}

func readFindings(ctx context.Context, remote cas.Blobs, wrapped *repb.ActionResult) (*findings, error) {
	i := slices.IndexFunc(wrapped.GetOutputDirectories(), func(d *repb.OutputDirectory) bool { return d.GetPath() == reportDir })
	if i < 0 {
		return nil, errors.New("its result lacks an output folder that the action made")
	}
	all, err := listTree(ctx, remote, wrapped.GetOutputDirectories()[i].GetTreeDigest())
	if err != nil {
		return nil, err
	}
	f := &findings{tools: map[string]string{}, captured: all.below("captured/"), collected: all.below("collected/")}
	texts, err := readTexts(ctx, remote, all.files)
	if err != nil {
		return nil, err
	}
	var started, ended int64
	if _, err := fmt.Sscanln(texts["exit"], &f.exitCode, &started, &ended); err != nil {
		return nil, fmt.Errorf("its result does not say how the command ended: %w", err)
	}
	changed, ok := texts["changed"]
	if !ok {
		return nil, errors.New("its result does not say which inputs the command changed")
	}
	f.started, f.ended, f.root = time.Unix(0, started), time.Unix(0, ended), texts["root"]
	for p := range strings.SplitSeq(changed, "\x00") {
		if p != "" {
			f.changed = append(f.changed, strings.TrimPrefix(p, "./"))
		}
	}
	for name, text := range texts {
		if tool, ok := strings.CutPrefix(name, "tools/"); ok && text != "" {
			f.tools[tool] = fmt.Sprintf("%.200s", strings.Join(strings.Fields(text), " "))
		}
	}
	return f, nil
}

// readTexts returns the wrapper's own files by their paths.
func readTexts(ctx context.Context, remote cas.Blobs, files []*repb.OutputFile) (map[string]string, error) {
	paths := map[cas.Digest][]string{}
	var size int64
	for _, f := range files {
		if strings.HasPrefix(f.GetPath(), "captured/") || strings.HasPrefix(f.GetPath(), "collected/") {
			continue
		}
		d, err := cas.FromProto(f.GetDigest())
		if err != nil {
			return nil, err
		}
		if size += min(d.Size, cas.MaxMessageBytes); size >= cas.MaxMessageBytes {
			return nil, fmt.Errorf("the report of the run is over the limit of %d bytes", cas.MaxMessageBytes)
		}
		paths[d] = append(paths[d], f.GetPath())
	}
	texts := map[string]string{}
	return texts, remote.Read(ctx, slices.Collect(maps.Keys(paths)), func(b cas.Blob) error {
		text := strings.ToValidUTF8(string(b.Data), "\uFFFD")
		for _, p := range paths[b.Digest] {
			texts[p] = text
		}
		return nil
	})
}
