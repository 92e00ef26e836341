package worker

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	repb "github.com/bazelbuild/remote-apis/build/bazel/remote/execution/v2"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/proto"

	"github.com/ciresk/ciresk/execution/lease"
)

const (
	leaveTraces = `mkdir -p target; touch target/kept "$HOME/home" stray "$TMPDIR/tmp"`
	findTraces  = `for f in target/kept "$HOME/home" stray "$TMPDIR/tmp"; do if [ -e "$f" ]; then printf '%s ' "${f##*/}"; fi; done`
)

func TestWarmStateIsSharedOnlyWithinItsScope(t *testing.T) {
	bothWays(t, func(t *testing.T, r *rig) {
		base := func(script string) action {
			return action{script: script, org: "a", props: []string{hostTools, keep("target")}, under: &lease.Conditions{WarmGroup: "repo"}}
		}
		r.pass(base(leaveTraces))
		for name, vary := range map[string]func(*action){
			"organization": func(a *action) { a.org = "b" },
			"group":        func(a *action) { a.under.WarmGroup = "other" },
			"keep list":    func(a *action) { a.props = append(a.props, keep("more")) },
			"clean":        func(a *action) { a.under.Clean = true },
			"secrets":      func(a *action) { a.under.Secrets = map[string]string{"TOKEN": "hunter2hunter2"} },
			"trust":        func(a *action) { a.under.Untrusted = true },
		} {
			a := base(findTraces + `; mkdir -p target; touch target/foreign "$HOME/foreign"`)
			if vary(&a); a.under.GetUntrusted() && !r.isolated {
				equal(t, "untrusted work without isolation", r.run(a).code, codes.FailedPrecondition)
				continue
			}
			equal(t, "another "+name, r.pass(a).stdout, "")
		}
		equal(t, "the same scope", r.pass(base(findTraces+`; test ! -e target/foreign; test ! -e "$HOME/foreign"`)).stdout, "kept home ")
	})
}

func TestPlainActionsReuseInputsAndNothingElse(t *testing.T) {
	bothWays(t, func(t *testing.T, r *rig) {
		first := r.pass(action{script: leaveTraces + "; ls -i same", inputs: tree{"same": "1", "edited": "1"}})
		second := r.pass(action{script: findTraces + "; ls -i same", inputs: tree{"same": "1", "edited": "2"}})
		equal(t, "traces and inode", second.stdout, first.stdout)
	})
}

func TestARestartIsWarmUntilTheToolsChange(t *testing.T) {
	dir, bin := t.TempDir(), t.TempDir()
	t.Setenv("PATH", bin+string(os.PathListSeparator)+os.Getenv("PATH"))
	run := func(version, script string) string {
		if err := os.WriteFile(filepath.Join(bin, "rustc"), []byte("#!/bin/sh\necho rustc "+version+"\n"), 0o755); err != nil {
			t.Fatal(err)
		}
		r := newRig(t, Config{Dir: dir})
		defer r.Close()
		return r.pass(action{script: script, props: []string{hostTools, keep("target")}}).stdout
	}
	run("1.80.0", leaveTraces)
	equal(t, "after a restart", run("1.80.0", findTraces), "kept home ")
	equal(t, "after an upgrade", run("1.81.10", findTraces), "")
}

func TestKeptFoldersSurviveAPoliteStopButNotAKill(t *testing.T) {
	t.Parallel()
	r := isolatedRig(t, Config{})
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	props := []string{keep("target")}
	r.runLease(ctx, r.lease(action{script: leaveTraces + "; trap '' TERM; echo; sleep 600", props: props}), func(string) { cancel() })
	o := r.pass(action{script: findTraces, props: props})
	equal(t, "after a kill", o.stdout, "")
	contains(t, "notes", o.notes(), "half written")

	// On a slow machine even this command can outlast the grace period, and then the note must say so.
	ctx, cancel = context.WithCancel(t.Context())
	defer cancel()
	r.runLease(ctx, r.lease(action{script: leaveTraces + "; echo; exec sleep 600", props: props}), func(string) { cancel() })
	o = r.pass(action{script: findTraces, props: props})
	equal(t, "kept after a stop", o.stdout == "kept ", o.notes() == "")
}

func changesOf(r *rig, o *outcome) string {
	var changes lease.Changes
	if err := proto.Unmarshal([]byte(r.text(o.report.GetChanges())), &changes); err != nil {
		r.t.Fatal(err)
	}
	listed := &outcome{ActionResult: &repb.ActionResult{OutputFiles: changes.GetFiles(), OutputSymlinks: changes.GetSymlinks()}}
	return fmt.Sprint(outputsOf(r, listed), " deleted ", changes.GetDeleted())
}

func TestChangesAreReportedAndCaptured(t *testing.T) {
	bothWays(t, func(t *testing.T, r *rig) {
		const create = "mkdir -p new target; printf n >new/f; touch out/o target/t same; ln -s same link"
		const change = create + "; printf 2 >edited; chmod +x mode; rm gone; mv dir target/moved; ln -s target/moved dir"
		run := func(script string, capture lease.Capture) *outcome {
			return r.pass(action{
				script: "rm -rf target; " + script, inputs: tree{"edited": "1", "mode": "m", "gone": "g", "same": "s", "dir/f": "f"},
				command: &repb.Command{OutputPaths: []string{"out/o"}}, props: []string{keep("target")}, under: &lease.Conditions{Capture: capture},
			})
		}
		o := run(change, lease.Capture_CAPTURE_NONE)
		equal(t, "changed inputs", fmt.Sprint(o.report.GetChangedInputs(), o.report.GetChangedInputsTotal(), o.report.GetChanges()), "[dir/f edited gone mode] 4 <nil>")
		equal(t, "on change", changesOf(r, run(change, lease.Capture_CAPTURE_ON_CHANGE)),
			"file edited=2 false; file mode=m true; file new/f=n false; link dir=target/moved; link link=same deleted [dir/f gone]")
		o = run(create, lease.Capture_CAPTURE_ON_CHANGE)
		equal(t, "only new files", fmt.Sprint(o.report.GetChangedInputsTotal(), o.report.GetChanges()), "0 <nil>")
		equal(t, "always", changesOf(r, run(create, lease.Capture_CAPTURE_ALWAYS)), "file new/f=n false; link link=same deleted []")
	})
}

func TestOversizedNewFilesAreLeftOutWithANote(t *testing.T) {
	t.Parallel()
	r := newRig(t, Config{})
	o := r.pass(action{
		script: "printf 2 >f; dd if=/dev/null of=sparse bs=1048576 seek=300", inputs: tree{"f": "1"},
		under: &lease.Conditions{Capture: lease.Capture_CAPTURE_ALWAYS},
	})
	equal(t, "changes", changesOf(r, o), "file f=2 false deleted []")
	contains(t, "notes", o.notes(), "new files were not stored")
}

func TestOnlyReportsOfThisRunAreCollected(t *testing.T) {
	bothWays(t, func(t *testing.T, r *rig) {
		run := func(script string) string {
			o := r.pass(action{
				script: script, inputs: tree{"tracked.xml": "old", "target/input.xml": "old"},
				props: []string{keep("target"), lease.PropCollect + "=**/*.xml", lease.PropCollect + "=target/*/junit"},
			})
			var found []string
			for _, f := range o.report.GetCollected() {
				found = append(found, f.GetPath()+"="+r.text(f.GetDigest()))
			}
			return strings.Join(found, " ")
		}
		equal(t, "first run", run("mkdir -p a/b target/ci; printf 1 >a/b/r.xml; printf 2 >target/ci/junit; printf 3 >tracked.xml; touch a/r.txt target/ci/other"),
			"a/b/r.xml=1 target/ci/junit=2 tracked.xml=3")
		equal(t, "second run", run("test ! -e target/ci/junit; test -e target/ci/other; test -e target/input.xml"), "")
	})
}

func TestANarrowTaskLeavesAWideTasksWorkspaceAlone(t *testing.T) {
	t.Parallel()
	r := newRig(t, Config{})
	wide := tree{"docs/page": "1"}
	for i := range 2500 {
		wide[fmt.Sprintf("src/%d/%d", i%50, i)] = ""
	}
	run := func(name string, inputs tree) string {
		return r.pass(action{script: `echo $NAME >>"$HOME/runs"; xargs <"$HOME/runs"`, inputs: inputs, props: []string{hostTools}, under: &lease.Conditions{WarmName: name},
			command: &repb.Command{EnvironmentVariables: []*repb.Command_EnvironmentVariable{{Name: "NAME", Value: name}}}}).stdout
	}
	equal(t, "first", run("test", wide), "test\n")
	equal(t, "narrow", run("docs", tree{"docs/page": "1"}), "docs\n")
	equal(t, "wide again", run("test", wide), "test test\n")
	wide["docs/page"] = "2"
	equal(t, "a wide task shares", run("lint", wide), "test test lint\n")
	equal(t, "so does a narrow one", run("spell", tree{"docs/page": "2"}), "docs spell\n")
}

func TestInputsAndOutputsPastTheDiskLimitAreRefused(t *testing.T) {
	t.Parallel()
	r := newRig(t, Config{MaxWorkspaceBytes: 1 << 20})
	half := strings.Repeat("x", 600<<10)
	contains(t, "inputs", r.run(action{script: "true", inputs: tree{"a": half, "b": half}}).message, "limit of 1 MiB")
	sparse := action{script: "dd if=/dev/null of=out bs=1048576 seek=2", command: &repb.Command{OutputPaths: []string{"out"}}}
	contains(t, "outputs", r.run(sparse).message, "limit of 1 MiB")
}
