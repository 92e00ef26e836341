package server

import (
	"context"
	"errors"
	"slices"

	repb "github.com/bazelbuild/remote-apis/build/bazel/remote/execution/v2"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/ciresk/ciresk/cas"
)

const (
	// maxRawBytes is the most of stdout or stderr that a stored result keeps inline.
	maxRawBytes = 16 << 10
	// inlineOverhead covers the tag and the lengths that inlining one blob adds.
	inlineOverhead = 16
)

type actionCache struct {
	repb.UnimplementedActionCacheServer
	storage cas.Storage
}

func (s *actionCache) GetActionResult(ctx context.Context, req *repb.GetActionResultRequest) (*repb.ActionResult, error) {
	caller, err := authorize(ctx, cas.RightRead, req.DigestFunction)
	if err != nil {
		return nil, err
	}
	action, err := cas.FromProto(req.ActionDigest)
	if err != nil {
		return nil, plainStatus(err).Err()
	}
	for _, partition := range caller.Partitions {
		result, err := s.storage.Results(caller.Org, partition).Get(ctx, action)
		if err == nil && WantsInline(req) {
			err = Inline(ctx, s.storage.Blobs(caller.Org), req, result)
		}
		if !errors.Is(err, cas.ErrNotFound) {
			return result, plainStatus(err).Err()
		}
	}
	return nil, status.Errorf(codes.NotFound, "no result for action %s", action)
}

// Hints are how a lookup or an execution asks for contents with its result.
type Hints interface {
	GetInlineStdout() bool
	GetInlineStderr() bool
	GetInlineOutputFiles() []string
}

// WantsInline reports whether req asks for any.
func WantsInline(req Hints) bool {
	return req.GetInlineStdout() || req.GetInlineStderr() || len(req.GetInlineOutputFiles()) > 0
}

// Inline adds the contents that req asks for, while the reply fits.
func Inline(ctx context.Context, blobs cas.Blobs, req Hints, result *repb.ActionResult) error {
	room := int64(maxReplyBytes - proto.Size(result))
	var digests []cas.Digest
	fields := map[cas.Digest][]*[]byte{}
	want := func(asked bool, p *repb.Digest, field *[]byte) {
		if !asked || len(*field) > 0 || p.GetSizeBytes()+inlineOverhead > room {
			return
		}
		if d, err := cas.FromProto(p); err == nil {
			room -= d.Size + inlineOverhead
			digests, fields[d] = append(digests, d), append(fields[d], field)
		}
	}
	want(req.GetInlineStdout(), result.StdoutDigest, &result.StdoutRaw)
	want(req.GetInlineStderr(), result.StderrDigest, &result.StderrRaw)
	paths := make(map[string]bool, len(req.GetInlineOutputFiles()))
	for _, path := range req.GetInlineOutputFiles() {
		paths[path] = true
	}
	for _, f := range result.OutputFiles {
		want(paths[f.Path], f.Digest, &f.Contents)
	}
	return blobs.Read(ctx, digests, func(b cas.Blob) error {
		data := slices.Clone(b.Data)
		for _, field := range fields[b.Digest] {
			*field = data
		}
		delete(fields, b.Digest)
		return nil
	})
}

func (s *actionCache) UpdateActionResult(ctx context.Context, req *repb.UpdateActionResultRequest) (*repb.ActionResult, error) {
	caller, err := authorize(ctx, cas.RightWriteResults, req.DigestFunction)
	if err != nil {
		return nil, err
	}
	if len(caller.Partitions) == 0 {
		return nil, status.Error(codes.PermissionDenied, "this key has no action cache to write to")
	}
	action, err := cas.FromProto(req.ActionDigest)
	if err != nil {
		return nil, plainStatus(err).Err()
	}
	if req.ActionResult == nil {
		return nil, status.Error(codes.InvalidArgument, "the request holds no action_result")
	}
	blobs, err := takeInlined(req.ActionResult)
	if err == nil && len(blobs) > 0 {
		err = s.storage.Blobs(caller.Org).Put(ctx, blobs...)
	}
	if err == nil {
		err = s.storage.Results(caller.Org, caller.Partitions[0]).Put(ctx, action, req.ActionResult)
	}
	return req.ActionResult, plainStatus(err).Err()
}

// takeInlined moves the contents that result carries into blobs. Only short
// output that has no digest stays, as its writer gave it.
func takeInlined(result *repb.ActionResult) (blobs []cas.Blob, err error) {
	take := func(data *[]byte, digest **repb.Digest, keep int) {
		if err != nil || len(*data) == 0 || *digest == nil && len(*data) <= keep {
			return
		}
		if *digest == nil {
			*digest = cas.Sum(*data).Proto()
		}
		var d cas.Digest
		d, err = cas.FromProto(*digest)
		blobs, *data = append(blobs, cas.Blob{Digest: d, Data: *data}), nil
	}
	take(&result.StdoutRaw, &result.StdoutDigest, maxRawBytes)
	take(&result.StderrRaw, &result.StderrDigest, maxRawBytes)
	for _, f := range result.OutputFiles {
		take(&f.Contents, &f.Digest, 0)
	}
	return blobs, err
}
