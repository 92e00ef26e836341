//go:build unix

package workspace

import (
	"errors"
	"io/fs"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/ciresk/ciresk/cas"
	"github.com/ciresk/ciresk/cas/merkle"
	"github.com/ciresk/ciresk/worker/internal/fixture"
)

type tree = fixture.Tree

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func testOptions() Options {
	return Options{Watch: true, MaxCount: 16, MaxBytes: 1 << 30, MaxAttached: 4, Log: slog.New(slog.DiscardHandler)}
}

// A bench is one workspace in a pool of its own.
type bench struct {
	*Workspace
	t       testing.TB
	home    string
	options Options
	request Request
	blobs   fixture.Blobs
	note    string
}

func newBench(t testing.TB, options Options, keep ...string) *bench {
	b := &bench{t: t, home: t.TempDir(), options: options, request: Request{Keep: keep}}
	b.start()
	t.Cleanup(func() {
		b.pool.Drop(b.Workspace, "")
		must(t, b.pool.Close())
	})
	return b
}

func (b *bench) start() {
	pool, err := Open(b.home, b.options)
	must(b.t, err)
	b.Workspace, b.note, err = pool.Take(b.request)
	must(b.t, err)
}

func (b *bench) stop() {
	b.pool.Return(b.Workspace)
	must(b.t, b.pool.Close())
}

func (b *bench) path(p string) string { return filepath.Join(b.TreeDir(), p) }

func (b *bench) update(inputs tree) {
	b.t.Helper()
	must(b.t, b.Update(b.t.Context(), &b.blobs, inputs.Store(b.t, &b.blobs)))
}

// command stands for a process that runs in the tree.
func (b *bench) command(do func()) *Damage {
	b.t.Helper()
	b.Begin()
	do()
	d, err := b.Inspect()
	must(b.t, err)
	must(b.t, b.Sweep(d, true))
	return d
}

func (b *bench) write(p, content string) {
	b.t.Helper()
	must(b.t, os.MkdirAll(filepath.Dir(b.path(p)), 0o755))
	must(b.t, os.WriteFile(b.path(p), []byte(content), 0o644))
}

func (b *bench) modified(p string) time.Time {
	info, err := os.Stat(b.path(p))
	must(b.t, err)
	return info.ModTime()
}

func wantPaths(t testing.TB, what string, got []string, want ...string) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Errorf("%s: got %q, want %q", what, got, want)
	}
}

// expected describes a tree as a new checkout would hold it, without using a workspace.
func expected(inputs tree) map[string]string {
	want := map[string]string{"": "drwxr-xr-x "}
	link := "Lrwxrwxrwx "
	if runtime.GOOS == "darwin" {
		link = "Lrwxr-xr-x "
	}
	for p, content := range inputs {
		for dir := parentOf(p); dir != ""; dir = parentOf(dir) {
			want[dir] = want[""]
		}
		if target, ok := strings.CutPrefix(content, "->"); ok {
			want[p] = link + target
		} else if strings.HasPrefix(content, "#!") {
			want[p] = "-rwxr-xr-x " + content
		} else if !strings.HasSuffix(p, "/") {
			want[p] = "-rw-r--r-- " + content
		}
	}
	return want
}

func TestChangedFilesAreNewerThanAnyBuildAndOthersKeepTheirTimes(t *testing.T) {
	b := newBench(t, testOptions(), "target")
	b.update(tree{"edited": "1", "same": "s", "deleted": "d"})
	same := b.modified("same")
	for _, content := range []string{"2", "1", "#!", "2"} {
		b.command(func() { b.write("target/out", "built") })
		b.update(tree{"edited": content, "same": "s"})
		if edited, built := b.modified("edited"), b.modified("target/out"); !edited.After(built) {
			t.Errorf("content %q has time %s, which is not after the build's %s", content, edited, built)
		}
	}
	if got := b.modified("same"); !got.Equal(same) {
		t.Errorf("an unchanged file's time went from %s to %s", same, got)
	}
	if _, err := os.Lstat(b.path("deleted")); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("a deleted file is still there: %v", err)
	}
}

func TestManyRemovalsLeaveTheTreeAtOnceAndTheDiskLater(t *testing.T) {
	b, before := newBench(t, testOptions()), tree{"z/folder/file": "gone too"}
	for i := range fewRemovals + 10 {
		before["many/"+strconv.Itoa(i)] = "input"
	}
	b.update(before)
	b.command(func() { b.write("many/99", "spoilt") })
	b.update(tree{"many/99": "input"})
	wantPaths(t, "the tree", slices.Sorted(b.Inputs), "many/99")
	left, _ := filepath.Glob(b.path("*/*"))
	wantPaths(t, "on disk", left, b.path("many/99"))
	if got, err := os.ReadFile(b.path("many/99")); string(got) != "input" {
		t.Errorf("the spoilt input reads %q, %v", got, err)
	}
	b.stop()
	left, _ = filepath.Glob(filepath.Join(b.home, "trash", "*"))
	wantPaths(t, "in the trash", left)
	b.start()
}

func TestTimesAdvanceAfterTheClockIsSetBack(t *testing.T) {
	b := newBench(t, testOptions())
	b.update(tree{"f": "1"})
	future := time.Now().Add(time.Hour)
	b.built = future
	for _, content := range []string{"2", "3"} {
		b.update(tree{"f": content})
		if got := b.modified("f"); !got.After(future) {
			t.Errorf("time %s is not after %s", got, future)
		}
		future = b.modified("f")
		b.command(func() {})
	}
}

func TestBothTargetsOfAChangedLinkAreNewerThanAnyBuild(t *testing.T) {
	b := newBench(t, testOptions(), "target")
	inputs := tree{"v1/lib": "1", "v2/lib": "2", "v2/more": "->../far/x", "far/x": "x", "v2/loop": "->.", "other": "o", "src": "->v1"}
	b.update(inputs)
	b.command(func() { b.write("target/out", "built") })
	inputs["src"] = "->v2"
	b.update(inputs)
	for p, want := range map[string]bool{"v1/lib": true, "src/lib": true, "src/more": true, "other": false} {
		if got := b.modified(p).After(b.modified("target/out")); got != want {
			t.Errorf("%s is newer than the build: %t, want %t", p, got, want)
		}
	}
}

func TestAnInputThatWasChangedAndChangedBackGetsANewTime(t *testing.T) {
	b := newBench(t, testOptions(), "target")
	b.update(tree{"f": "good"})
	d := b.command(func() {
		old := b.modified("f").Add(-time.Hour)
		b.write("f", "evil")
		b.write("target/out", "built from evil")
		b.write("f", "good")
		must(t, os.Chtimes(b.path("f"), old, old))
	})
	wantPaths(t, "changed", d.Changed)
	b.update(tree{"f": "good"})
	if !b.modified("f").After(b.modified("target/out")) {
		t.Error("the input looks older than what was built from other bytes")
	}
}

func TestAnEditDoesNotReachAnotherNameOfTheOldFile(t *testing.T) {
	b := newBench(t, testOptions(), "target")
	b.update(tree{"by-command": "old", "unseen": "old", "plain": "#!a longer text"})
	b.command(func() {
		b.write("target/built", "")
		must(t, os.Link(b.path("by-command"), b.path("target/by-command")))
	})
	must(t, os.Link(b.path("unseen"), b.path("target/unseen")))
	inputs := tree{"by-command": "new", "unseen": "new", "plain": "short"}
	b.update(inputs)
	maps.Copy(inputs, tree{"target/built": "", "target/by-command": "old", "target/unseen": "old"})
	if got, want := fixture.Describe(t, b.TreeDir()), expected(inputs); !maps.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestKeptFoldersStayAndTheirInputsFollowTheTree(t *testing.T) {
	b := newBench(t, testOptions(), "target", "build/cache")
	b.update(tree{"target/tracked": "1", "target/sub/gone": "g"})
	d := b.command(func() {
		for _, p := range []string{"target/sub/built", "target/later", "build/cache/x", "build/junk", "target/tracked"} {
			b.write(p, "made")
		}
	})
	wantPaths(t, "changed", d.Changed, "target/tracked")
	wantPaths(t, "created", d.Created, "build/junk")
	b.update(tree{"target/tracked": "1", "target/later": "input"})
	got := slices.Sorted(maps.Keys(fixture.Describe(t, b.TreeDir())))
	wantPaths(t, "tree", got, "", "build", "build/cache", "build/cache/x", "target", "target/later", "target/sub", "target/sub/built", "target/tracked")
}

func TestNothingIsWrittenOrRemovedThroughALink(t *testing.T) {
	outside := t.TempDir()
	must(t, os.WriteFile(filepath.Join(outside, "f"), []byte("precious"), 0o600))
	before := fixture.Describe(t, outside)
	b := newBench(t, testOptions(), "kept")
	b.update(tree{"d/f": "1", "out": "->" + outside})
	if err := b.MakeParents("out/sub/x"); !errors.Is(err, cas.ErrInvalid) {
		t.Errorf("MakeParents through a link that leaves the tree: %v", err)
	}
	must(t, b.Visit("out/f", func(Node) error { return errors.New("visited a file outside the tree") }))
	b.command(func() {
		must(t, os.RemoveAll(b.path("d")))
		for _, p := range []string{b.path("d"), b.path("kept"), filepath.Join(b.TmpDir(), "x"), filepath.Join(b.HomeDir(), "x")} {
			must(t, os.Symlink(outside, p))
		}
	})
	b.update(tree{"d/f": "2", "kept/f": "2", "out/f": "2"})
	must(t, b.Furnish(map[string][]byte{"x/f": []byte("settings")}))
	if after := fixture.Describe(t, outside); !maps.Equal(after, before) {
		t.Errorf("outside the tree: %q became %q", before, after)
	}
}

func TestLockedAndVeryDeepFoldersAreRemoved(t *testing.T) {
	b := newBench(t, testOptions())
	inputs := tree{"d/f": "1"}
	b.update(inputs)
	b.command(func() {
		b.write("junk/locked/f", "")
		dir, err := b.tree.OpenRoot("junk")
		for i := 0; i < 700 && err == nil; i++ {
			parent := dir
			must(t, parent.Mkdir("subfolder", 0o755))
			dir, err = parent.OpenRoot("subfolder")
			parent.Close()
		}
		must(t, errors.Join(err, dir.Close()))
		for _, p := range []string{"junk/locked", "junk", "d/f", "d", "."} {
			must(t, os.Chmod(b.path(p), 0))
		}
	})
	b.update(inputs)
	if got := fixture.Describe(t, b.TreeDir()); !maps.Equal(got, expected(inputs)) {
		t.Errorf("got %q", got)
	}
	b.stop()
	if left := fixture.Describe(t, filepath.Join(b.home, "trash")); len(left) > 1 {
		t.Errorf("the trash still holds %d entries", len(left)-1)
	}
	b.start()
}

func TestAFailedFetchLeavesTheWorkspaceUsable(t *testing.T) {
	b := newBench(t, testOptions())
	b.update(tree{"d/a": "1", "d/b": "1"})
	inputs := tree{"d/a": "2", "z/b": "3", "e/big": strings.Repeat("x", streamAbove+1)}
	for _, lost := range []string{inputs["e/big"], "3"} {
		root := inputs.Store(t, &b.blobs)
		b.blobs.Lose(cas.Sum([]byte(lost)))
		err := b.Update(t.Context(), &b.blobs, root)
		if _, harmless := errors.AsType[*UnreadError](err); !harmless || !errors.Is(err, cas.ErrNotFound) {
			t.Fatalf("Update without a blob: %v", err)
		}
	}
	b.update(inputs)
	if !maps.Equal(fixture.Describe(t, b.TreeDir()), expected(inputs)) {
		t.Error("the tree differs after the blobs came back")
	}
}

func TestAHostileTreeIsRefusedBeforeAnythingIsWritten(t *testing.T) {
	b := newBench(t, testOptions())
	b.update(tree{"old": "1"})
	add := func(entries ...merkle.Entry) cas.Digest {
		blob := merkle.Encode(entries)
		must(t, b.blobs.Put(t.Context(), blob))
		return blob.Digest
	}
	file := func(name string) merkle.Entry { return merkle.Entry{Name: name, Kind: merkle.File, Digest: cas.Empty} }
	dir := func(name string, d cas.Digest) merkle.Entry {
		return merkle.Entry{Name: name, Kind: merkle.Dir, Digest: d}
	}
	deep, bomb := cas.Empty, cas.Empty
	for range merkle.MaxDepth + 1 {
		deep = add(dir("d", deep))
	}
	for range 40 {
		bomb = add(dir("a", bomb), dir("b", bomb))
	}
	for name, bad := range map[string]cas.Digest{
		"dots": add(file("..")), "slash": add(file("a/b")), "empty": add(file("")), "twice": add(file("x"), dir("x", cas.Empty)), "deep": deep, "bomb": bomb,
	} {
		if err := b.Update(t.Context(), &b.blobs, add(file("a"), dir("z", bad))); !errors.Is(err, cas.ErrInvalid) {
			t.Errorf("%s: got %v, want an invalid tree", name, err)
		}
		if got := fixture.Describe(t, b.TreeDir()); !maps.Equal(got, expected(tree{"old": "1"})) {
			t.Errorf("%s: the tree became %q", name, got)
		}
	}
}
