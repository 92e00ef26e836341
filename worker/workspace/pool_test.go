//go:build unix

package workspace

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ciresk/ciresk/worker/internal/fixture"
)

func openPool(t *testing.T, options Options) *Pool {
	p, err := Open(t.TempDir(), options)
	must(t, err)
	t.Cleanup(func() { must(t, p.Close()) })
	return p
}

func take(t *testing.T, p *Pool, r Request) *Workspace {
	w, _, err := p.Take(r)
	must(t, err)
	return w
}

func TestARestartKeepsWarmStateAndDistrustsTheInputs(t *testing.T) {
	b := newBench(t, testOptions(), "target")
	inputs := tree{"same": "s", "d/meddled": "good"}
	b.update(inputs)
	b.command(func() { b.write("target/out", "built") })
	same := b.modified("same")
	b.stop()
	b.write("d/meddled", "evil!")
	b.write("d/extra", "")
	b.start()
	b.update(inputs)
	inputs["target/out"] = "built"
	got := fixture.Describe(t, b.TreeDir())
	got["target/out"] = "-rw-r--r--" + got["target/out"][10:] // whatever the umask
	got["target"] = got[""]
	if !maps.Equal(got, expected(inputs)) || !b.modified("same").Equal(same) || b.note != "" {
		t.Errorf("after a restart: %q, with note %q", got, b.note)
	}
}

func TestAWorkspaceInDoubtIsDroppedWithItsReason(t *testing.T) {
	for reason, spoil := range map[string]func(state string) error{
		"did not stop cleanly": os.Remove,
		"damaged": func(state string) error {
			data, err := os.ReadFile(state)
			data[len(data)-30] ^= 1
			return errors.Join(err, os.WriteFile(state, data, 0o600))
		},
	} {
		b := newBench(t, testOptions(), "target")
		b.update(tree{"f": "1"})
		b.command(func() { b.write("target/out", "built") })
		b.stop()
		must(t, spoil(filepath.Join(b.dir, stateFile)))
		b.start()
		if _, err := os.Stat(b.path("target")); !errors.Is(err, fs.ErrNotExist) || !strings.Contains(b.note, reason) {
			t.Errorf("%s: kept folder %v, note %q", reason, err, b.note)
		}
	}
}

func TestTakePrefersTheWorkspaceLastUsedUnderTheName(t *testing.T) {
	p := openPool(t, testOptions())
	lint, test := take(t, p, Request{Name: "lint"}), take(t, p, Request{Name: "test"})
	if lint.HomeDir() == test.HomeDir() {
		t.Error("two workspaces share a home")
	}
	p.Return(lint)
	p.Return(test)
	for _, c := range []struct {
		name string
		want *Workspace
	}{{"lint", lint}, {"new", lint}, {"test", test}, {"new", lint}} {
		w := take(t, p, Request{Name: c.name})
		if p.Return(w); w != c.want {
			t.Errorf("%s got %s, want %s", c.name, w.dir, c.want.dir)
		}
	}
}

type attachment struct{ closed atomic.Bool }

func (a *attachment) Close() { a.closed.Store(true) }

func TestIdleWorkspacesGiveUpTheirSandboxThenTheirMemory(t *testing.T) {
	options := testOptions()
	options.MaxAttached = stayAttached + 1
	p := openPool(t, options)
	sandboxes := make([]attachment, stayAttached+1)
	for i := range sandboxes {
		w := take(t, p, Request{Scope: []string{fmt.Sprint(i)}})
		w.Attachment = &sandboxes[i]
		p.Return(w)
	}
	lasting, transient := take(t, p, Request{}), take(t, p, Request{Transient: true})
	p.Return(lasting)
	p.Return(transient)
	p.tend(time.Now().Add(detachAfter))
	for i := range sandboxes {
		if closed := sandboxes[i].closed.Load(); closed != (i == 0) {
			t.Errorf("after a pause, sandbox %d is closed: %t", i, closed)
		}
	}
	if p.tend(time.Now().Add(unloadAfter)) || !sandboxes[stayAttached].closed.Load() {
		t.Error("a workspace is still loaded, or has its sandbox")
	}
	for r, want := range map[*Request]bool{{}: true, {Transient: true}: false} {
		w := take(t, p, *r)
		if p.Return(w); (w == lasting || w == transient) != want {
			t.Errorf("request %+v found its old workspace: %t", r, !want)
		}
	}
}

func TestThePoolIsBoundedInNumberAndDisk(t *testing.T) {
	for reason, bound := range map[string]func(*Options){
		"only 2 workspaces": func(o *Options) { o.MaxCount = 2 },
		"only 2 MiB":        func(o *Options) { o.MaxBytes = 5 << 19 },
	} {
		options := testOptions()
		bound(&options)
		p := openPool(t, options)
		for i := range 3 {
			w := take(t, p, Request{Scope: []string{fmt.Sprint(i)}})
			must(t, os.WriteFile(filepath.Join(w.HomeDir(), "cache"), noise(1<<20), 0o600))
			p.Return(w)
		}
		p.tend(time.Now())
		p.tend(time.Now().Add(detachAfter))
		for _, i := range []int{2, 1, 0} {
			w, note, err := p.Take(Request{Scope: []string{fmt.Sprint(i)}})
			must(t, err)
			defer p.Return(w)
			if strings.Contains(note, reason) != (i == 0) {
				t.Errorf("%s: workspace %d came with note %q", reason, i, note)
			}
		}
	}
}

// noise takes up its size on a file system that compresses.
func noise(n int) []byte {
	data := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	return data
}

func sourceTree(files int) tree {
	inputs := tree{}
	for i := range files {
		inputs[fmt.Sprintf("p%d/d%d/f%d.go", i/1000, i/20, i)] = fmt.Sprintf("%-4096d", i)
	}
	return inputs
}

func BenchmarkFirstUpdate20k(b *testing.B) {
	var blobs fixture.Blobs
	root := sourceTree(20_000).Store(b, &blobs)
	for b.Loop() {
		must(b, newBench(b, testOptions()).Update(b.Context(), &blobs, root))
	}
}

func BenchmarkScan20k(b *testing.B) {
	w := newBench(b, testOptions(), "target")
	w.update(sourceTree(20_000))
	w.command(func() { w.write("target/out", "") })
	for b.Loop() {
		w.command(func() {})
	}
}

func TestEditsAreKnownAcrossARestartOnlyIfACommandSawTheLast(t *testing.T) {
	b := newBench(t, testOptions(), "target")
	b.update(tree{"a": "1", "b": "1"})
	b.command(func() {})
	b.stop()
	b.start()
	b.update(tree{"a": "2", "b": "1"})
	edited, known := b.Edited()
	if wantPaths(t, "edited", edited, "a"); !known {
		t.Error("the edits are unknown after a restart")
	}
	b.stop()
	b.start()
	if _, known := b.Edited(); known {
		t.Error("an edit that no command saw was forgotten")
	}
}
