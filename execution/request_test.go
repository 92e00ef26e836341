package execution_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"

	repb "github.com/bazelbuild/remote-apis/build/bazel/remote/execution/v2"
	"google.golang.org/grpc/codes"

	"github.com/ciresk/ciresk/cas"
	"github.com/ciresk/ciresk/execution/internal/rig"
)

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

// lingering storage returns from recording a result only once it is let go.
type lingering struct {
	cas.Storage
	letGo chan struct{}
}

type lingeringResults struct {
	cas.Results
	letGo chan struct{}
}

func (s lingering) Results(org, partition string) cas.Results {
	return lingeringResults{s.Storage.Results(org, partition), s.letGo}
}

func (r lingeringResults) Put(ctx context.Context, action cas.Digest, result *repb.ActionResult) error {
	defer func() { <-r.letGo }()
	return r.Results.Put(ctx, action, result)
}

func TestSkipCacheLookupJoinsNoRunWhoseResultIsVisible(t *testing.T) {
	withSite(t, func(s site) {
		letGo := make(chan struct{})
		defer close(letGo)
		s.storage.Storage = lingering{s.storage.Storage, letGo}
		action := s.action()
		s.execute("dev", action)
		(<-s.w.Calls).Exit(0)
		synctest.Wait()
		if s.send("dev", &repb.ExecuteRequest{ActionDigest: action.Proto(), SkipCacheLookup: true}); len(s.w.Calls) == 0 {
			s.Error("the action did not run again")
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
