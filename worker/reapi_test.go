package worker

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	repb "github.com/bazelbuild/remote-apis/build/bazel/remote/execution/v2"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/ciresk/ciresk/cas"
	"github.com/ciresk/ciresk/execution/lease"
)

//nolint:staticcheck // The older fields are what is tested.
func outputsOf(r *rig, o *outcome) string {
	var parts []string
	for _, f := range o.GetOutputFiles() {
		parts = append(parts, fmt.Sprintf("file %s=%s %t", f.GetPath(), r.text(f.GetDigest()), f.GetIsExecutable()))
	}
	for _, d := range o.GetOutputDirectories() {
		parts = append(parts, "dir "+d.GetPath())
	}
	for i, links := range [][]*repb.OutputSymlink{o.GetOutputSymlinks(), o.GetOutputFileSymlinks(), o.GetOutputDirectorySymlinks()} {
		for _, l := range links {
			parts = append(parts, fmt.Sprintf("%s %s=%s", []string{"link", "filelink", "dirlink"}[i], l.GetPath(), l.GetTarget()))
		}
	}
	return strings.Join(parts, "; ")
}

func TestBothOutputStylesWorkAndOutputPathsWins(t *testing.T) {
	bothWays(t, func(t *testing.T, r *rig) {
		const script = "printf x >f; chmod +x f; mkdir d; ln -s f lf; ln -s d ld; printf y >old"
		const want = "file f=x true; dir d; link ld=d; link lf=f; filelink lf=f; dirlink ld=d"
		o := r.pass(action{script: script, command: &repb.Command{OutputPaths: []string{"absent", "d", "f", "ld", "lf"}, OutputFiles: []string{"old"}}})
		equal(t, "output_paths", outputsOf(r, o), want)
		o = r.pass(action{script: script, command: &repb.Command{OutputFiles: []string{"f", "lf"}, OutputDirectories: []string{"d", "ld"}}})
		equal(t, "the older fields", outputsOf(r, o), want)
		o = r.run(action{script: script + "; echo said", command: &repb.Command{OutputFiles: []string{"d"}}})
		equal(t, "a folder declared as a file", o.code, codes.FailedPrecondition)
		equal(t, "its log", o.stdout, "said\n")
	})
}

func TestWorkingDirectoryAnchorsTheProgramAndTheOutputs(t *testing.T) {
	bothWays(t, func(t *testing.T, r *rig) {
		inputs := tree{"sub dir/run": "#!/bin/sh -e\ntest -d out/deep; test ! -e out/deep/f; printf 1 >out/deep/f; printf 2 >../up; pwd", "empty": ""}
		command := &repb.Command{Arguments: []string{"./run"}, WorkingDirectory: "sub dir", OutputPaths: []string{"../empty", "../up", "out/deep/f"}}
		for range 2 {
			o := r.pass(action{inputs: inputs, command: command})
			equal(t, "outputs", outputsOf(r, o), "file ../empty= false; file ../up=2 false; file out/deep/f=1 false")
			equal(t, "pwd", o.stdout, o.report.GetRoot()+"/sub dir\n")
		}
	})
}

func TestBadActionsAreRefusedByName(t *testing.T) {
	bothWays(t, func(t *testing.T, r *rig) {
		inputs := tree{"plain": "text", "lost": "#!/no/such/shell\n"}
		for want, a := range map[string]action{
			`working directory "absent"`: {command: &repb.Command{WorkingDirectory: "absent"}},
			`working directory "/"`:      {command: &repb.Command{WorkingDirectory: "/"}},
			`output "../x"`:              {command: &repb.Command{OutputPaths: []string{"../x"}}},
			`output "plain/x"`:           {command: &repb.Command{OutputPaths: []string{"plain/x"}}},
			`"nonesuch": not found`:      {command: &repb.Command{Arguments: []string{"nonesuch"}}},
			`"./plain": permission`:      {command: &repb.Command{Arguments: []string{"./plain"}}},
			`"./lost": no such file`:     {command: &repb.Command{Arguments: []string{"./lost"}}},
			"names no program":           {command: &repb.Command{Arguments: []string{""}}},
			`kept folder "../x"`:         {props: []string{keep("../x")}},
			"root itself":                {props: []string{keep(".")}},
			"not a glob":                 {props: []string{lease.PropCollect + "=[a"}},
			"number of vCPUs":            {props: []string{lease.PropCPU + "=NaN"}},
			"at least":                   {props: []string{lease.PropMemory + "=1"}},
		} {
			a.inputs = inputs
			o := r.run(a)
			equal(t, want, o.code, codes.InvalidArgument)
			contains(t, "message", o.message, want)
		}
		r.pass(action{script: "true", inputs: inputs})
	})
}

func TestTheCommandsOwnPathIsSearchedAndTheWorkersEnvironmentStaysOut(t *testing.T) {
	t.Setenv("CIRESK_CI_TOKEN", "the-workers-token")
	for _, c := range []Config{{}, {Unisolated: true}} {
		r := newRig(t, c)
		o := r.pass(action{inputs: tree{"tools/sh": "#!/bin/sh\necho own $GREETING"}, command: &repb.Command{
			Arguments:            []string{"sh"},
			EnvironmentVariables: []*repb.Command_EnvironmentVariable{{Name: "GREETING", Value: "a=b"}, {Name: "PATH", Value: "tools"}},
		}})
		equal(t, "output", o.stdout, "own a=b\n")
		contains(t, "environment", r.pass(action{script: "env"}).stdout, "PATH="+defaultPath+"\n")
		if env := r.pass(action{script: "env", props: []string{hostTools}}).stdout; strings.Contains(env, "the-workers-token") {
			t.Errorf("the worker's environment leaked:\n%s", env)
		}
	}
}

func TestAnOutputFolderIsASortedTree(t *testing.T) {
	t.Parallel()
	r := newRig(t, Config{})
	const script = "mkdir -p o/z/same o/a/same none; printf 1 >o/m; printf 2 >o/b; ln -s /abs/dangling o/l; mkfifo o/pipe; chmod 0 o/m o/a"
	run := func(format repb.Command_OutputDirectoryFormat) []*repb.OutputDirectory {
		return r.pass(action{script: script, command: &repb.Command{OutputPaths: []string{"none", "o"}, OutputDirectoryFormat: format}}).GetOutputDirectories()
	}
	dirs := run(repb.Command_TREE_ONLY)
	var none, full repb.Tree
	for i, into := range []*repb.Tree{&none, &full} {
		if err := proto.Unmarshal([]byte(r.text(dirs[i].GetTreeDigest())), into); err != nil || into.GetRoot() == nil || dirs[i].GetRootDirectoryDigest() != nil {
			t.Fatalf("tree %d: %v, %v, %v", i, into, dirs[i], err)
		}
	}
	root := full.GetRoot()
	equal(t, "names", fmt.Sprint(root.GetFiles()[0].GetName(), root.GetFiles()[1].GetName(), root.GetDirectories()[0].GetName(), root.GetDirectories()[1].GetName(), len(root.GetFiles())), "bmaz2")
	equal(t, "a locked file", r.text(root.GetFiles()[1].GetDigest()), "1")
	equal(t, "link", root.GetSymlinks()[0].GetTarget(), "/abs/dangling")
	equal(t, "distinct children, parents first", fmt.Sprint(len(full.GetChildren()), len(full.GetChildren()[0].GetDirectories())), "2 1")

	again := run(repb.Command_TREE_AND_DIRECTORY)[1]
	equal(t, "the tree of a second run", again.GetTreeDigest().GetHash(), dirs[1].GetTreeDigest().GetHash())
	want, _ := cas.Marshal(root)
	equal(t, "root directory", r.text(again.GetRootDirectoryDigest()), string(want.Data))
}

func TestLinksKeepTheirTextAndAreNotFollowedOutOfTheTree(t *testing.T) {
	bothWays(t, func(t *testing.T, r *rig) {
		o := r.pass(action{
			script:  "readlink in; rmdir out; ln -s /etc out; ln -s ../../nowhere l",
			inputs:  tree{"in": "->./a//../dangling"},
			command: &repb.Command{OutputPaths: []string{"l", "out/passwd"}},
			props:   []string{lease.PropCollect + "=out/*"},
		})
		equal(t, "input link", o.stdout, "./a//../dangling\n")
		equal(t, "outputs", outputsOf(r, o), "link l=../../nowhere; filelink l=../../nowhere")
		equal(t, "collected", len(o.report.GetCollected()), 0)
	})
}

func TestInputsAreCopies(t *testing.T) {
	bothWays(t, func(t *testing.T, r *rig) {
		inputs := tree{"a": "same", "b": "same"}
		equal(t, "the twin", r.pass(action{script: "echo more >>a; chmod +x a; cat b; test ! -x b", inputs: inputs}).stdout, "same")
		equal(t, "the next action", r.pass(action{script: "cat a; test ! -x a", inputs: inputs}).stdout, "same")
	})
}

func TestNewProgramsStartWhileOthersFork(t *testing.T) {
	bothWays(t, func(t *testing.T, r *rig) {
		var running sync.WaitGroup
		for i := range 4 {
			running.Go(func() {
				for j := range 15 {
					o := r.run(action{inputs: tree{"p": fmt.Sprintf("#!/bin/sh\necho %d", i*100+j)}, command: &repb.Command{Arguments: []string{"./p"}}})
					equal(t, "output", o.stdout+o.message, fmt.Sprintln(i*100+j))
				}
			})
		}
		running.Wait()
	})
}

func TestExitCodesAndSignals(t *testing.T) {
	bothWays(t, func(t *testing.T, r *rig) {
		for script, want := range map[string]int32{"exit 3": 3, "kill -SEGV $$": 139, "kill -KILL $$": 137, "(exit 200) & sleep 0.05; exit 1": 1} {
			o := r.run(action{script: "echo out; echo err >/dev/stderr; " + script})
			equal(t, script, fmt.Sprint(o.code, o.GetExitCode(), o.stdout, o.stderr, o.report.GetOutOfMemory()), fmt.Sprint(codes.OK, want, "out\n", "err\n", false))
		}
	})
}

func TestTimeoutAndCancelGiveTheOutputSoFar(t *testing.T) {
	bothWays(t, func(t *testing.T, r *rig) {
		o := r.run(action{script: "sleep 600", timeout: 50 * time.Millisecond})
		equal(t, "a timeout", o.code, codes.DeadlineExceeded)
		for name, script := range map[string]string{"exits with 0": "trap 'exit 0' TERM", "ignores it": "trap '' TERM"} {
			ctx, cancel := context.WithCancel(t.Context())
			o := r.runLease(ctx, r.lease(action{script: script + "; sleep 600 & echo begun; wait"}), func(string) { cancel() })
			cancel()
			equal(t, name, fmt.Sprint(o.code, " ", o.stdout, o.GetExitCode() != 0), "Canceled begun\ntrue")
		}
		equal(t, "the next action", r.pass(action{script: "echo fine"}).stdout, "fine\n")
	})
}

func TestAHugeLogKeepsItsStartAndEnd(t *testing.T) {
	t.Parallel()
	r := newRig(t, Config{})
	r.logCap = logCap{head: 2 << 20, tail: 1000}
	for _, size := range []int{2 << 20, 2<<20 + 1000, 2<<20 + 1001, 5<<20 + 17} {
		var whole strings.Builder
		for i := 0; whole.Len() < size; i++ {
			fmt.Fprintf(&whole, "%099d\n", i)
		}
		want := whole.String()[:size]
		o := r.pass(action{script: "cat log", inputs: tree{"log": want}})
		if cut := size - 2<<20 - 1000; cut > 0 {
			want = want[:2<<20] + fmt.Sprintf("\n[ciresk: %d bytes of output are left out here]\n", cut) + want[size-1000:]
			contains(t, "notes", o.notes(), fmt.Sprint(cut, " bytes were cut"))
		}
		if o.stdout != want || o.streamed.String() != want {
			t.Errorf("%d bytes: stored %d and streamed %d, want %d", size, len(o.stdout), o.streamed.Len(), len(want))
		}
	}
}

func TestReportPricesTheRunAndNamesTheTools(t *testing.T) {
	t.Parallel()
	r := newRig(t, Config{Slots: 4, Labels: map[string]string{"pool": "x"}})
	offer := r.Offer()
	o := r.pass(action{script: "true"})
	equal(t, "a slot's share", [2]float64{o.report.GetCpus(), o.cpus}, [2]float64{offer.GetCpus() / 4, offer.GetCpus() / 4})
	want, _ := offer.Environment(nil)
	equal(t, "environment", fmt.Sprint(o.report.GetEnvironment()), fmt.Sprint(want))
	equal(t, "a cap", r.pass(action{script: "true", props: []string{lease.PropCPU + "=0.75"}}).report.GetCpus(), 0.75)
	m := o.GetExecutionMetadata()
	times := []time.Time{
		m.GetWorkerStartTimestamp().AsTime(), m.GetInputFetchCompletedTimestamp().AsTime(), m.GetExecutionStartTimestamp().AsTime(),
		m.GetExecutionCompletedTimestamp().AsTime(), m.GetOutputUploadCompletedTimestamp().AsTime(), m.GetWorkerCompletedTimestamp().AsTime(),
	}
	equal(t, "times in order", slices.IsSortedFunc(times, time.Time.Compare), true)
}

func BenchmarkTrue(b *testing.B) {
	r := newRig(b, Config{})
	l := r.lease(action{command: &repb.Command{Arguments: []string{"true"}}})
	b.ReportAllocs()
	for b.Loop() {
		if o := r.runLease(b.Context(), l, nil); o.code != codes.OK {
			b.Fatal(o.message)
		}
	}
}

func TestALostInputIsNamedSoThatTheClientCanSendItAgain(t *testing.T) {
	t.Parallel()
	r := newRig(t, Config{})
	l, lost := r.lease(action{script: "cat f", inputs: tree{"f": "lost"}}), cas.Sum([]byte("lost"))
	r.blobs.Lose(lost)
	failure := status.FromProto(r.Run(t.Context(), l, r.blobs, &outcome{}).GetStatus())
	equal(t, "code", failure.Code(), codes.FailedPrecondition)
	contains(t, "details", fmt.Sprint(failure.Details()...), "blobs/"+lost.String())
	equal(t, "the second try", r.pass(action{script: "cat f", inputs: tree{"f": "lost"}}).stdout, "lost")
}
