package execution

import (
	"context"
	"fmt"
	"maps"
	"slices"

	repb "github.com/bazelbuild/remote-apis/build/bazel/remote/execution/v2"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/ciresk/ciresk/cas"
	"github.com/ciresk/ciresk/execution/lease"
)

// A REAPI client looks a result up by its own action digest, which cannot cover
// the worker's tools. So a recorded result carries what it takes to check them
// at each lookup: the worker's report, and the action's platform.

// addPlatform completes a result for [WithCurrentTools].
func addPlatform(result *repb.ActionResult, platform *repb.Platform) error {
	if lease.ReportOf(result) == nil {
		return nil
	}
	if platform == nil {
		platform = new(repb.Platform)
	}
	packed, err := anypb.New(platform)
	if err == nil {
		result.ExecutionMetadata.AuxiliaryMetadata = append(result.ExecutionMetadata.AuxiliaryMetadata, packed)
	}
	return err
}

// WithCurrentTools returns storage in which a result that a worker made is a
// miss unless a worker that could run its action still has the same tools.
// A result that a client made is the client's to key.
func WithCurrentTools(storage cas.Storage, executor Executor) cas.Storage {
	return currentStorage{storage, executor}
}

type currentStorage struct {
	cas.Storage
	executor Executor
}

func (s currentStorage) Results(org, partition string) cas.Results {
	return currentResults{s.Storage.Results(org, partition), org, s.executor}
}

type currentResults struct {
	cas.Results
	org      string
	executor Executor
}

func (r currentResults) Get(ctx context.Context, action cas.Digest) (*repb.ActionResult, error) {
	result, err := r.Results.Get(ctx, action)
	report := lease.ReportOf(result)
	if report == nil {
		return result, err
	}
	platform := new(repb.Platform)
	isPlatform := func(packed *anypb.Any) bool { return packed.UnmarshalTo(platform) == nil }
	hasTools := func(offer *lease.Offer) bool {
		now, known := offer.Environment(platform)
		return known && maps.Equal(now, report.GetEnvironment())
	}
	if slices.ContainsFunc(result.GetExecutionMetadata().GetAuxiliaryMetadata(), isPlatform) &&
		slices.ContainsFunc(r.executor.Offers(r.org, platform, false), hasTools) {
		return result, nil
	}
	return nil, fmt.Errorf("result of action %s: %w for the tools that the workers have now", action, cas.ErrNotFound)
}
