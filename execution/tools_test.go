package execution_test

import (
	"testing"

	repb "github.com/bazelbuild/remote-apis/build/bazel/remote/execution/v2"

	"github.com/ciresk/ciresk/cas"
	"github.com/ciresk/ciresk/execution"
	"github.com/ciresk/ciresk/execution/internal/rig"
	"github.com/ciresk/ciresk/execution/lease"
)

// misses passes the action with the worker's present tools, unless the cache answers for it.
func (s site) misses(action cas.Digest) bool {
	s.Helper()
	_, absent := execution.WithCurrentTools(s.storage, s.Scheduler).Results(org, "trusted").Get(s.Context(), action)
	w := s.execute("dev", action)
	if len(s.w.Calls) > 0 {
		call, metadata := <-s.w.Calls, new(repb.ExecutedActionMetadata)
		tools, _ := s.w.Offered.Environment(call.GetAction().GetPlatform())
		if err := (&lease.Report{Environment: tools}).Attach(metadata); err != nil {
			s.Fatal(err)
		}
		call.Reply(&repb.ExecuteResponse{Result: &repb.ActionResult{ExecutionMetadata: metadata}})
	}
	ran := !w.response().GetCachedResult()
	if ran != (absent != nil) {
		s.Fatalf("Execute ran the action: %t, but a lookup gave %v", ran, absent)
	}
	return ran
}

func TestUpgradingAToolOrMovingAnImageIsAMiss(t *testing.T) {
	withSite(t, func(s site) {
		const pin = lease.PropImage + "=builder:latest"
		onHost, inImage := s.action(), s.action(rig.On(lease.PropImage, "builder:latest"))
		for _, step := range []struct {
			cc, image           string
			hostRuns, imageRuns bool
		}{
			{"12", "a", true, true},
			{"12", "a", false, false},
			{"13", "a", true, false},
			{"13", "b", false, true},
			{"13", "b", false, false},
		} {
			s.w.Offered.Tools, s.w.Offered.Pins = map[string]string{"cc": step.cc}, map[string]string{pin: step.image}
			if host, image := s.misses(onHost), s.misses(inImage); host != step.hostRuns || image != step.imageRuns {
				s.Errorf("%+v: ran %t and %t", step, host, image)
			}
		}
	})
}
