package upstream_test

import (
	"context"
	"fmt"
	"io"
	"maps"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	repb "github.com/bazelbuild/remote-apis/build/bazel/remote/execution/v2"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ciresk/ciresk/cas"
	"github.com/ciresk/ciresk/cas/client"
	"github.com/ciresk/ciresk/cas/merkle"
	"github.com/ciresk/ciresk/cas/server"
	"github.com/ciresk/ciresk/e2e/need"
	"github.com/ciresk/ciresk/execution"
	"github.com/ciresk/ciresk/execution/internal/rig"
	"github.com/ciresk/ciresk/execution/lease"
	"github.com/ciresk/ciresk/execution/upstream"
	"github.com/ciresk/ciresk/worker"
	"github.com/ciresk/ciresk/worker/sandbox"
)

func TestMain(m *testing.M) {
	sandbox.Main()
	os.Exit(m.Run())
}

const org = "acme"

type edit = func(*repb.Action, *repb.Command)

// swappable is a store that can lose everything at once.
type swappable struct{ current atomic.Pointer[cas.Storage] }

func (s *swappable) empty(t *testing.T) { s.current.Store(new(cas.Storage(rig.Store(t, 0)))) }

func (s *swappable) Blobs(org string) cas.Blobs { return (*s.current.Load()).Blobs(org) }

func (s *swappable) Results(string, string) cas.Results {
	panic("the cluster's action cache was used")
}

func (s *swappable) Hold(ctx context.Context, org string, h cas.Holding) (func(), error) {
	return (*s.current.Load()).Hold(ctx, org, h)
}

type pair struct {
	*testing.T
	cluster *upstream.Cluster
	storage cas.Storage
	far     *swappable
	// breakStreams is how many more Execute and WaitExecution streams break after their first message.
	breakStreams atomic.Int32
	scheduler    *execution.Scheduler
	asked        atomic.Int64
}

type breakingStream struct {
	grpc.ServerStream
	sent bool
}

func (s *breakingStream) SendMsg(m any) error {
	if s.sent {
		return status.Error(codes.Unavailable, "a proxy cut the stream")
	}
	s.sent = true
	return s.ServerStream.SendMsg(m)
}

func realWorker(t *testing.T) lease.Runner {
	need.That(t, exec.Command("bash", "-c", "sha256sum -z </dev/null && find / -maxdepth 0 -printf x && shopt -s globstar").Run() == nil, "bash 4 and GNU tools")
	w, err := worker.New(worker.Config{Dir: t.TempDir(), Unisolated: true})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { w.Close() })
	return w
}

func newPair(t *testing.T, runner lease.Runner, opts upstream.Options) *pair {
	p := &pair{T: t, storage: rig.Store(t, 0), far: new(swappable)}
	p.far.empty(t)
	p.scheduler = execution.New(p.far, execution.Options{})
	p.scheduler.Attach(t.Context(), "", runner)
	callers := rig.Callers{"cell": {Org: "tenant", Rights: cas.RightRead | cas.RightUpload | cas.RightExecute, Partitions: []string{"p"}}}
	faults := func(srv any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
		if strings.Contains(info.FullMethod, ".Execution/") && p.breakStreams.Add(-1) >= 0 {
			stream = &breakingStream{ServerStream: stream}
		}
		return handler(srv, stream)
	}
	count := func(ctx context.Context, req any, _ *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
		if find, ok := req.(*repb.FindMissingBlobsRequest); ok {
			p.asked.Add(int64(len(find.GetBlobDigests())))
		}
		return handler(ctx, req)
	}
	s := grpc.NewServer(append(server.GRPCOptions(), grpc.ChainUnaryInterceptor(callers.Unary, count), grpc.ChainStreamInterceptor(callers.Stream, faults))...)
	t.Cleanup(server.Register(s, p.far, server.Options{}))
	service := execution.Register(s, p.far, p.scheduler, execution.ServiceOptions{})
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	p.check(err)
	go s.Serve(listener) //nolint:errcheck // It ends with Stop.
	conn, err := client.Dial(client.Config{Address: listener.Addr().String(), Token: "cell"})
	p.check(err)
	t.Cleanup(func() { conn.Close(); service.Close(); p.scheduler.Close(); s.Stop() })
	opts.Organization = org
	p.cluster = upstream.New(p.storage, conn, opts)
	return p
}

func (p *pair) check(err error) {
	p.Helper()
	if err != nil {
		p.Fatal(err)
	}
}

// tree stores files by their paths. A text that starts with "->" makes a link, and one with "#!" a program.
func (p *pair) tree(files map[string]string) cas.Digest {
	blobs := p.storage.Blobs(org)
	editor := merkle.NewReader(blobs, nil).Edit()
	entries := map[string]merkle.Entry{}
	var contents []cas.Blob
	for path, text := range files {
		contents = append(contents, cas.NewBlob([]byte(text)))
		entries[path] = merkle.Entry{Kind: merkle.File, Digest: cas.Sum([]byte(text)), Executable: strings.HasPrefix(text, "#!")}
		if target, ok := strings.CutPrefix(text, "->"); ok {
			entries[path] = merkle.Entry{Kind: merkle.Symlink, Target: target}
		}
	}
	root, err := editor.Graft(p.Context(), cas.Empty, entries)
	p.check(err)
	p.check(blobs.Put(p.Context(), append(contents, editor.Blobs()...)...))
	return root
}

func (p *pair) request(script string, edits ...edit) execution.Request {
	edits = append(edits, func(_ *repb.Action, c *repb.Command) { c.Arguments = []string{"bash", "-ec", script} })
	return execution.Request{
		Org: org, Action: rig.Action(p, p.storage.Blobs(org), "", edits...),
		Conditions: &lease.Conditions{Egress: &lease.Egress{Public: true}, Capture: lease.Capture_CAPTURE_ON_CHANGE},
	}
}

func (p *pair) run(req execution.Request) *repb.ActionResult {
	p.Helper()
	out := p.cluster.Run(p.Context(), req)
	out.Release()
	p.check(status.ErrorProto(out.Response.GetStatus()))
	return out.Response.GetResult()
}

func (p *pair) text(digest *repb.Digest) string {
	p.Helper()
	if digest == nil {
		return ""
	}
	d, err := cas.FromProto(digest)
	p.check(err)
	r, err := p.storage.Blobs(org).Open(p.Context(), d, 0)
	p.check(err)
	defer r.Close()
	data, err := io.ReadAll(r)
	p.check(err)
	return string(data)
}

// describe spells out all that the job service takes from a result, reading it from the cell's own store.
func (p *pair) describe(result *repb.ActionResult) string {
	var b strings.Builder
	files := func(kind string, files []*repb.OutputFile) {
		for _, f := range files {
			fmt.Fprintf(&b, "%s %q %q %t\n", kind, f.GetPath(), p.text(f.GetDigest()), f.GetIsExecutable())
		}
	}
	report := lease.ReportOf(result)
	fmt.Fprintf(&b, "exit %d, %q, %q, changed %q of %d\n", result.GetExitCode(), p.text(result.GetStdoutDigest()), p.text(result.GetStderrDigest()),
		report.GetChangedInputs(), report.GetChangedInputsTotal())
	files("output", result.GetOutputFiles())
	files("collected", report.GetCollected())
	for _, dir := range result.GetOutputDirectories() {
		reader, root, err := merkle.OpenTree(p.Context(), p.storage.Blobs(org), dir.GetTreeDigest())
		p.check(err)
		p.check(reader.Walk(p.Context(), root, func(path string, e merkle.Entry) error {
			if e.Kind == merkle.File {
				fmt.Fprintf(&b, "output %s/%s %q\n", dir.GetPath(), path, p.text(e.Digest.Proto()))
			}
			return nil
		}))
	}
	var changes lease.Changes
	if d, err := cas.FromProto(report.GetChanges()); err == nil {
		p.check(cas.Unmarshal(p.Context(), p.storage.Blobs(org), d, &changes))
	}
	captured := map[string]string{}
	for _, f := range changes.GetFiles() {
		captured[f.GetPath()] = fmt.Sprint(p.text(f.GetDigest()), f.GetIsExecutable())
	}
	for _, l := range changes.GetSymlinks() {
		captured[l.GetPath()] = "->" + l.GetTarget()
	}
	fmt.Fprintf(&b, "captured %q, deleted %q\n", captured, changes.GetDeleted())
	return b.String()
}

func TestTheClusterReportsWhatACireskWorkerDoes(t *testing.T) {
	w := realWorker(t)
	p := newPair(t, w, upstream.Options{})
	twin := execution.New(p.storage, execution.Options{})
	defer twin.Close()
	twin.Attach(t.Context(), "", w)
	root := p.tree(map[string]string{
		"app/a.txt": "a", "app/é 'b'\n.txt": "b", "app/-n": "dash", "app/tool": "#!/bin/sh\necho tool", "app/link": "->a.txt",
		"app/target/tracked": "kept", "top.txt": "top",
	})
	shape := func(_ *repb.Action, c *repb.Command) {
		c.WorkingDirectory, c.OutputPaths = "app", []string{"dist", "out/bin"}
		c.EnvironmentVariables = []*repb.Command_EnvironmentVariable{{Name: "QUOTED", Value: "it's $(not) run\n"}}
	}
	for _, script := range []string{
		`cat a.txt link ../top.txt; ./tool; echo "$QUOTED" >&2; exit 3`,
		`exit 124`,
		`mkdir closed; chmod 0 closed`,
		`kill -KILL $$`,
		`mkdir -p dist/sub; echo x >dist/sub/x; cp tool out/bin; echo new >new.txt`,
		`printf A >a.txt; echo new >new.txt; echo junk >target/junk; mkdir dist; echo x >dist/x`,
		`printf a >a.txt; touch tool`,
		`rm ./-n ../top.txt; printf B >é*; chmod -x tool; ln -sfn tool link`,
		`rm a.txt; mkdir a.txt; echo in >a.txt/in; echo changed >target/tracked`,
		`mkdir -p reports/deep; echo 1 >reports/deep/one.xml; echo 2 >reports/two.json; echo 3 >reports/three.txt`,
	} {
		req := p.request(script, rig.Over(root), shape, rig.On(lease.PropCollect, "app/reports/**/*.{xml,json}", lease.PropKeep, "app/target"))
		req.Conditions.Clean = true
		local := twin.Run(t.Context(), req)
		p.check(status.ErrorProto(local.Response.GetStatus()))
		got := p.describe(p.run(req))
		if want := p.describe(local.Response.GetResult()); got != want {
			t.Errorf("%s\nupstream:\n%sworker:\n%s", script, got, want)
		}
		local.Release()
	}
}

func TestATimeoutKeepsTheOutputSoFar(t *testing.T) {
	p := newPair(t, realWorker(t), upstream.Options{})
	out := p.cluster.Run(t.Context(), p.request("echo so far; exec sleep 600", func(a *repb.Action, _ *repb.Command) { a.Timeout = durationpb.New(3 * time.Second) }))
	defer out.Release()
	if out.Response.GetStatus().GetCode() != int32(codes.DeadlineExceeded) || p.text(out.Response.GetResult().GetStdoutDigest()) != "so far\n" {
		t.Errorf("response: %v", out.Response)
	}
}

func TestUploadsFollowTheEditAndRecoverFromEviction(t *testing.T) {
	p := newPair(t, realWorker(t), upstream.Options{})
	files := map[string]string{}
	for i := range 100 {
		files[fmt.Sprintf("d%d/f%d", i%20, i)] = fmt.Sprint(i)
	}
	count := func() string {
		return p.text(p.run(p.request("cat */* | wc -c", rig.Over(p.tree(files)))).GetStdoutDigest())
	}
	count()
	before := p.asked.Load()
	files["d0/f0"] = "00"
	if got, asked := count(), p.asked.Load()-before; got != "191\n" || asked > 20 {
		t.Errorf("after an edit: got %q, and asked about %d blobs", got, asked)
	}
	p.far.empty(t)
	if got := count(); got != "191\n" {
		t.Errorf("after eviction: got %q", got)
	}
}

func TestABrokenStreamIsResumedWithoutASecondRun(t *testing.T) {
	p := newPair(t, realWorker(t), upstream.Options{})
	marks := filepath.Join(t.TempDir(), "marks")
	p.breakStreams.Store(2)
	if got := p.text(p.run(p.request(fmt.Sprintf("echo ran >>%q; cat %[1]q", marks))).GetStdoutDigest()); got != "ran\n" {
		t.Errorf("got %q", got)
	}
}

func TestReplacingAToolChangesTheEnvironment(t *testing.T) {
	bin := t.TempDir()
	p := newPair(t, realWorker(t), upstream.Options{Env: map[string]string{"PATH": bin + ":/usr/bin:/bin"}})
	platform := rig.Platform(lease.PropNetwork, "public")
	ran := func() map[string]string { return lease.ReportOf(p.run(p.request("true"))).GetEnvironment() }
	offered := func() map[string]string {
		for range 10 { // A loaded machine may be too slow for one probe.
			if offers := p.cluster.Offers(org, platform, false); len(offers) == 1 {
				env, _ := offers[0].Environment(platform)
				return env
			}
		}
		return nil
	}
	p.check(os.WriteFile(filepath.Join(bin, "cc"), []byte("1"), 0o755))
	probed, before := offered(), ran()
	p.check(os.WriteFile(filepath.Join(bin, "cc"), []byte("22"), 0o755))
	after := ran()
	if !maps.Equal(probed, before) || maps.Equal(before, after) || !maps.Equal(after, offered()) {
		t.Errorf("probed %v, ran with %v, then with %v, and offered %v", probed, before, after, offered())
	}
}

func TestAResultWithoutTheWrappersReportIsNoVerdict(t *testing.T) {
	w := rig.NewWorker("w", 1)
	p := newPair(t, w, upstream.Options{})
	var group sync.WaitGroup
	for code := range int32(2) {
		group.Go(func() { (<-w.Calls).Exit(code) })
		if out := p.cluster.Run(t.Context(), p.request("true")); out.Response.GetStatus().GetCode() != int32(codes.FailedPrecondition) || out.Response.GetResult() != nil {
			t.Errorf("exit %d: %v", code, out.Response)
		}
		group.Wait()
	}
}

func TestWhatTheClusterIsSentAndThatCancelsReachIt(t *testing.T) {
	w := rig.NewWorker("w", 2)
	maps.Copy(w.Offered.Labels, map[string]string{"pool": "ci", "net": "off", "gpu": "yes"})
	p := newPair(t, w, upstream.Options{
		Platform: map[string]string{"pool": "ci", "net": "on"}, OfflinePlatform: map[string]string{"net": "off"}, Labels: []string{"gpu"}, Isolated: true,
	})
	req := p.request("true", rig.On("gpu", "yes", "os", "linux", lease.PropKeep, "target", lease.PropHostTools, "true"))
	req.Conditions = &lease.Conditions{Untrusted: true}
	ctx, cancel := context.WithCancel(t.Context())
	var group sync.WaitGroup
	defer group.Wait()
	for range 2 {
		group.Go(func() { p.cluster.Run(ctx, req) })
	}
	first, second := <-w.Calls, <-w.Calls
	var sent []string
	for _, prop := range first.GetAction().GetPlatform().GetProperties() {
		sent = append(sent, prop.GetName()+"="+prop.GetValue())
	}
	if got := strings.Join(sent, " "); got != "gpu=yes net=off pool=ci" || first.GetActionDigest().GetHash() == second.GetActionDigest().GetHash() {
		t.Errorf("sent %q, as actions %v and %v", got, first.GetActionDigest(), second.GetActionDigest())
	}
	if f := p.cluster.Fleet(org); f.Queued+f.Running != 2 || p.cluster.Fleet("other").Queued != 0 {
		t.Errorf("fleet: %+v", f)
	}
	cancel()
	<-first.Ctx.Done()
	<-second.Ctx.Done()
}

func TestATaskThatNeedsAGuaranteeIsRefused(t *testing.T) {
	w := rig.NewWorker("w", 1)
	p := newPair(t, w, upstream.Options{Platform: map[string]string{"pool": "ci"}})
	public := &lease.Egress{Public: true}
	refused := func(req execution.Request, want string) {
		got := p.cluster.Run(t.Context(), req).Response.GetStatus()
		if got.GetCode() != int32(codes.FailedPrecondition) || !strings.Contains(got.GetMessage(), want) {
			t.Errorf("got %v, want a refusal that mentions %q", got, want)
		}
	}
	for want, conditions := range map[string]*lease.Conditions{
		"secrets":          {Egress: public, Secrets: map[string]string{"KEY": "value"}},
		"isolation":        {Egress: public, Untrusted: true},
		"offline_platform": {},
		"listed hosts":     {Egress: &lease.Egress{Hosts: []string{"example.com"}}},
	} {
		req := p.request("true")
		req.Conditions = conditions
		refused(req, want)
	}
	for name, want := range map[string]string{
		lease.PropToolchain: "toolchains", lease.PropMemory: "memory", lease.PropCPU: "cpu", lease.PropImage: "images",
		"pool": `the cluster has "ci"`, "arch": "amd64", "dockerPrivileged": "labels",
	} {
		refused(p.request("true", rig.On(name, "1")), want)
	}
	refused(execution.Request{Org: "other", Action: rig.Action(t, p.storage.Blobs("other"), "x"), Conditions: &lease.Conditions{Egress: public}}, "only organization")
	p = newPair(t, w, upstream.Options{Images: true})
	refused(p.request("true", rig.On(lease.PropImage, "docker://alpine:latest")), "digest")
	if len(w.Calls) > 0 {
		t.Error("a refused task ran")
	}
}
