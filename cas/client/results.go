package client

import (
	"context"
	"fmt"

	repb "github.com/bazelbuild/remote-apis/build/bazel/remote/execution/v2"

	"github.com/ciresk/ciresk/cas"
)

type results struct{ *Client }

// Get checks the result's blobs itself, since not every server does.
func (r results) Get(ctx context.Context, action cas.Digest) (*repb.ActionResult, error) {
	result, err := call(ctx, r.results.GetActionResult, &repb.GetActionResultRequest{InstanceName: r.instance, ActionDigest: action.Proto()})
	if err == nil {
		err = cas.CheckResult(ctx, r.Blobs(), result)
	}
	if err != nil {
		return nil, fmt.Errorf("result of action %s: %w", action, err)
	}
	return result, nil
}

func (r results) Put(ctx context.Context, action cas.Digest, result *repb.ActionResult) error {
	req := &repb.UpdateActionResultRequest{InstanceName: r.instance, ActionDigest: action.Proto(), ActionResult: result}
	if _, err := call(ctx, r.results.UpdateActionResult, req); err != nil {
		return fmt.Errorf("record the result of action %s: %w", action, err)
	}
	return nil
}

// Drop records a result that can never be complete, as REAPI has no way to delete one.
func (r results) Drop(ctx context.Context, action cas.Digest) error {
	return r.Put(ctx, action, &repb.ActionResult{ExitCode: 1, StdoutDigest: cas.Digest{Size: 1}.Proto()})
}
