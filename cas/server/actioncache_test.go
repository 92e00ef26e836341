package server_test

import (
	"bytes"
	"testing"

	repb "github.com/bazelbuild/remote-apis/build/bazel/remote/execution/v2"
	"google.golang.org/grpc/codes"

	"github.com/ciresk/ciresk/cas"
	"github.com/ciresk/ciresk/cas/internal/castest"
)

func (p *peer) record(action cas.Blob, result *repb.ActionResult) {
	p.t.Helper()
	must(p.t, errorOf(p.UpdateActionResult(p.ctx, &repb.UpdateActionResultRequest{ActionDigest: action.Digest.Proto(), ActionResult: result})))
}

func (p *peer) result(action cas.Blob) (*repb.ActionResult, error) {
	return p.GetActionResult(p.ctx, &repb.GetActionResultRequest{ActionDigest: action.Digest.Proto()})
}

func TestAHitNeedsEveryBlobThatItRefersTo(t *testing.T) {
	p := start(t)
	holding := func(d *repb.Digest) *repb.Directory {
		return &repb.Directory{Files: []*repb.FileNode{{Name: "f", Digest: d}}}
	}
	output := func(dir *repb.OutputDirectory) *repb.ActionResult {
		return &repb.ActionResult{OutputDirectories: []*repb.OutputDirectory{dir}}
	}
	for what, naming := range map[string]func(*repb.Digest) *repb.ActionResult{
		"stdout": func(d *repb.Digest) *repb.ActionResult { return &repb.ActionResult{StdoutDigest: d} },
		"stderr": func(d *repb.Digest) *repb.ActionResult { return &repb.ActionResult{StderrDigest: d} },
		"file": func(d *repb.Digest) *repb.ActionResult {
			return &repb.ActionResult{OutputFiles: []*repb.OutputFile{{Digest: d}}}
		},
		"tree": func(d *repb.Digest) *repb.ActionResult { return output(&repb.OutputDirectory{TreeDigest: d}) },
		"file in a tree's root": func(d *repb.Digest) *repb.ActionResult {
			return output(&repb.OutputDirectory{TreeDigest: p.putMessage(&repb.Tree{Root: holding(d)}).Digest.Proto()})
		},
		"file in a tree's child": func(d *repb.Digest) *repb.ActionResult {
			return output(&repb.OutputDirectory{TreeDigest: p.putMessage(&repb.Tree{Children: []*repb.Directory{holding(d)}}).Digest.Proto()})
		},
		"file below a root directory": func(d *repb.Digest) *repb.ActionResult {
			root := &repb.Directory{Directories: []*repb.DirectoryNode{{Name: "d", Digest: p.putMessage(holding(d)).Digest.Proto()}}}
			return output(&repb.OutputDirectory{RootDirectoryDigest: p.putMessage(root).Digest.Proto()})
		},
	} {
		needed, err := cas.Marshal(&repb.Tree{Root: &repb.Directory{Symlinks: []*repb.SymlinkNode{{Name: what}}}})
		must(t, err)
		p.record(needed, naming(needed.Digest.Proto()))
		wantCode(t, "without its "+what, errorOf(p.result(needed)), codes.NotFound)
		p.put(needed)
		wantCode(t, "with its "+what, errorOf(p.result(needed)), codes.OK)
	}
	garbage := cas.NewBlob([]byte("\xff"))
	p.put(garbage)
	p.record(garbage, output(&repb.OutputDirectory{TreeDigest: garbage.Digest.Proto()}))
	wantCode(t, "a tree that is none", errorOf(p.result(garbage)), codes.NotFound)
}

func TestMalformedResultsAreRefused(t *testing.T) {
	p, d := start(t), blob(1, 1).Digest.Proto()
	for what, result := range map[string]*repb.ActionResult{
		"none":           nil,
		"no digest":      {OutputFiles: []*repb.OutputFile{{Path: "f"}}},
		"a bad digest":   {StdoutDigest: &repb.Digest{Hash: "x"}},
		"wrong contents": {OutputFiles: []*repb.OutputFile{{Path: "f", Digest: d, Contents: []byte("other")}}},
	} {
		wantCode(t, what, errorOf(p.UpdateActionResult(p.ctx, &repb.UpdateActionResultRequest{ActionDigest: d, ActionResult: result})), codes.InvalidArgument)
	}
}

func TestContentsAreInlinedOnRequestAndWhileTheyFit(t *testing.T) {
	p, stdout, small, big := start(t), blob(1, 3<<20), blob(2, 100), blob(3, 2<<20)
	p.put(big)
	p.record(small, &repb.ActionResult{StdoutRaw: stdout.Data, OutputFiles: []*repb.OutputFile{
		{Path: "big", Digest: big.Digest.Proto()},
		{Path: "small", Digest: small.Digest.Proto(), Contents: small.Data},
		{Path: "unasked", Digest: small.Digest.Proto()},
	}})
	plain, err := p.result(small)
	if err != nil || len(plain.StdoutRaw)+len(plain.OutputFiles[1].Contents) != 0 || plain.StdoutDigest.GetHash() != stdout.Digest.Hex() {
		t.Fatalf("unasked, something was inlined: %v", err)
	}
	got, err := p.GetActionResult(p.ctx, &repb.GetActionResultRequest{ActionDigest: small.Digest.Proto(), InlineStdout: true, InlineStderr: true, InlineOutputFiles: []string{"big", "small"}})
	must(t, err)
	if files := got.OutputFiles; !bytes.Equal(got.StdoutRaw, stdout.Data) || files[0].Contents != nil || !bytes.Equal(files[1].Contents, small.Data) || files[2].Contents != nil {
		t.Error("want stdout and the small file, and no more")
	}
}

func TestAnUntrustedWriterCannotChangeWhatOthersRead(t *testing.T) {
	owner, action := start(t), blob(1, 1)
	caller := castest.Owner
	caller.Partitions = []string{"untrusted", "trusted"}
	untrusted := owner.as(caller)
	wantExit := func(p *peer, want int32) {
		t.Helper()
		if got, err := p.result(action); err != nil || got.ExitCode != want {
			t.Fatalf("got %v, %v; want exit code %d", got, err, want)
		}
	}
	owner.record(action, &repb.ActionResult{ExitCode: 1})
	wantExit(untrusted, 1)
	untrusted.record(action, &repb.ActionResult{})
	wantExit(untrusted, 0)
	wantExit(owner, 1)
	owner.record(action, &repb.ActionResult{ExitCode: 2})
	wantExit(owner, 2)
}
