package execution_test

import (
	"fmt"
	"strings"
	"testing"
	"testing/synctest"

	repb "github.com/bazelbuild/remote-apis/build/bazel/remote/execution/v2"
	"google.golang.org/grpc/codes"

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

func TestContentsAreInlinedOnlyForWhoAsksAndMayRead(t *testing.T) {
	withSite(t, func(s site) {
		action, text := s.action(), rig.Put(s, s.storage.Blobs(org), []byte("text")).Proto()
		req := &repb.ExecuteRequest{ActionDigest: action.Proto(), InlineStdout: true, InlineOutputFiles: []string{"a.d"}}
		asking, silent, unentitled := s.send("dev", req), s.execute("dev", action), s.send("peer", req)
		(<-s.w.Calls).Reply(&repb.ExecuteResponse{Result: &repb.ActionResult{
			StdoutDigest: text, StderrDigest: text, OutputFiles: []*repb.OutputFile{{Path: "a.d", Digest: text}},
		}})
		synctest.Wait()
		for w, want := range map[*watch]string{asking: "text,,text", silent: ",,", unentitled: ",,", s.send("dev", req): "text,,text"} {
			r := w.response().GetResult()
			if got := fmt.Sprintf("%s,%s,%s", r.GetStdoutRaw(), r.GetStderrRaw(), r.GetOutputFiles()[0].GetContents()); got != want {
				s.Errorf("got %q, want %q", got, want)
			}
		}
	})
}

func TestHugeActionsAndUnknownNodePropertiesAreRefused(t *testing.T) {
	withSite(t, func(s site) {
		for want, change := range map[string]edit{
			"salt":      func(a *repb.Action, _ *repb.Command) { a.Salt = make([]byte, 1<<20) },
			"arguments": func(_ *repb.Action, c *repb.Command) { c.Arguments = []string{strings.Repeat("x", 8<<20)} },
			"mtime":     func(_ *repb.Action, c *repb.Command) { c.OutputNodeProperties = []string{"mtime"} },
		} {
			if got := s.execute("dev", s.action(change)).wantError(codes.InvalidArgument); !strings.Contains(got.Message(), want) {
				s.Errorf("got %q, want it to mention %s", got.Message(), want)
			}
		}
	})
}
