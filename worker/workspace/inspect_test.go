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
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/ciresk/ciresk/worker/internal/fixture"
)

// A vandal edits trees and damages workspaces, among so few names that they keep colliding.
type vandal struct {
	*rand.Rand
	*bench
}

func (v vandal) name() string {
	parts := make([]string, 1+v.IntN(3))
	for i := range parts {
		parts[i] = []string{"a", "b", "k", "é c"}[v.IntN(4)]
	}
	return strings.Join(parts, "/")
}

func (v vandal) edit(inputs tree) {
	p := v.name()
	maps.DeleteFunc(inputs, func(have, _ string) bool { return within(have, p) || within(p, strings.TrimSuffix(have, "/")) })
	switch v.IntN(8) {
	case 0:
	case 1:
		inputs[p+"/"] = ""
	case 2:
		inputs[p] = "->" + []string{"", "../"}[v.IntN(2)] + v.name()
	case 3:
		inputs[p] = "#!" + strconv.Itoa(v.IntN(3))
	default:
		inputs[p] = strings.Repeat(strconv.Itoa(v.IntN(3)), v.IntN(3))
	}
}

// damage ignores errors, as a careless command would, but stays inside the tree.
func (v vandal) damage() {
	root, p, q := v.tree, v.name(), v.name()
	scribble := func(p string) {
		if info, err := root.Stat(p); err == nil && info.Mode().IsRegular() {
			_ = root.WriteFile(p, []byte(strings.Repeat("x", int(info.Size()))), 0)
			_ = root.Chtimes(p, info.ModTime(), info.ModTime())
		}
	}
	switch v.IntN(12) {
	case 0:
		_ = root.WriteFile(p, []byte("junk"), 0o600)
	case 1:
		_ = root.MkdirAll(p, 0o700)
	case 2:
		_ = root.RemoveAll(p)
	case 3:
		_ = root.Rename(p, q)
	case 4:
		_ = root.Symlink(q, p)
	case 5:
		_ = root.Chmod(p, []fs.FileMode{0o700, 0o755, 0o777}[v.IntN(3)])
	case 6:
		_ = root.Link(p, q)
	case 7:
		if root.Link(p, q) == nil {
			scribble(q)
			_ = root.Remove(q)
		}
	case 8:
		_, _, _ = root.Rename(p, "swap"), root.Rename(q, p), root.Rename("swap", q)
	case 9:
		_ = v.MakeParents(p + "/out")
	default:
		scribble(p)
	}
}

func TestWarmWorkspaceEqualsAFreshOne(t *testing.T) {
	seeds := 24
	if os.Getenv("CIRESK_TEST_LONG") != "" {
		seeds = 1500
	}
	for seed := range uint64(seeds) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			options := testOptions()
			options.Watch = seed%4 != 0
			var keep []string
			if seed%3 == 0 {
				keep = []string{"k", "a/k"}
			}
			v := vandal{rand.New(rand.NewPCG(seed, 0)), newBench(t, options, keep...)}
			inputs := tree{}
			for round := range 30 {
				for range v.IntN(6) {
					v.edit(inputs)
				}
				v.update(inputs)
				want, got := expected(inputs), fixture.Describe(t, v.TreeDir())
				maps.DeleteFunc(got, func(p, what string) bool {
					return want[p] == "" && (v.kept(p) || v.leadsToKept(p) && what == want[""])
				})
				if !maps.Equal(got, want) {
					t.Fatalf("round %d:\n got %q\nwant %q", round, got, want)
				}
				var changed []string
				d := v.command(func() {
					for range v.IntN(4) {
						v.damage()
					}
					changed = changedInputs(inputs, fixture.Describe(t, v.TreeDir()))
				})
				wantPaths(t, fmt.Sprint("changed inputs in round ", round), d.Changed, changed...)
				if v.IntN(10) == 0 {
					v.stop()
					v.start()
				}
			}
		})
	}
}

// changedInputs heeds the type, the content and a file's executable bit.
func changedInputs(inputs tree, found map[string]string) (changed []string) {
	essence := func(what string) string {
		if what == "" {
			return ""
		}
		return what[:1] + what[3:4] + what[10:]
	}
	for p, what := range expected(inputs) {
		if what[0] != 'd' && essence(what) != essence(found[p]) {
			changed = append(changed, p)
		}
	}
	slices.Sort(changed)
	return changed
}

func TestEveryWayToChangeAnInputIsSeen(t *testing.T) {
	viaLink := func(at string) func(*bench) {
		return func(b *bench) {
			must(b.t, os.MkdirAll(filepath.Dir(b.path(at)), 0o755))
			must(b.t, os.Link(b.path("d/f"), b.path(at)))
			b.write(at, "evil")
			must(b.t, os.Remove(b.path(at)))
		}
	}
	for name, c := range map[string]struct {
		do       func(*bench)
		needScan bool
	}{
		"write": {do: func(b *bench) { b.write("d/f", "evil") }},
		"mapping": {do: func(b *bench) {
			f, err := os.OpenFile(b.path("d/f"), os.O_RDWR, 0)
			must(b.t, err)
			data, err := syscall.Mmap(int(f.Fd()), 0, 4, syscall.PROT_READ|syscall.PROT_WRITE, syscall.MAP_SHARED)
			must(b.t, errors.Join(err, f.Close()))
			copy(data, "evil")
			must(b.t, syscall.Munmap(data))
		}},
		"truncate":                {do: func(b *bench) { must(b.t, os.Truncate(b.path("d/f"), 1)) }},
		"link beside it":          {viaLink("d/g"), true},
		"link in a new folder":    {viaLink("new/g"), true},
		"link in a kept folder":   {viaLink("kept/deep/g"), true},
		"link that is left there": {func(b *bench) { must(b.t, os.Link(b.path("d/f"), b.path("g"))); b.write("g", "evil") }, true},
	} {
		t.Run(name, func(t *testing.T) {
			b := newBench(t, testOptions(), "kept")
			inputs := tree{"d/f": "good", "other": "o"}
			b.update(inputs)
			if strings.Contains(name, "kept") {
				b.command(func() { b.write("kept/deep/x", "") })
			}
			d := b.command(func() { c.do(b) })
			wantPaths(t, "changed", d.Changed, "d/f")
			if b.watcher != nil && d.Scanned != c.needScan {
				t.Errorf("scanned: %t, want %t", d.Scanned, c.needScan)
			}
			b.update(inputs)
			if got := fixture.Describe(t, b.path("d")); !maps.Equal(got, expected(tree{"f": "good"})) {
				t.Errorf("after the next update: %q", got)
			}
		})
	}
}

func TestAChangeAfterTheEventQueueOverflowsIsSeen(t *testing.T) {
	b := newBench(t, testOptions())
	setting, _ := os.ReadFile("/proc/sys/fs/inotify/max_queued_events")
	queue, _ := strconv.Atoi(strings.TrimSpace(string(setting)))
	b.update(tree{"a": "", "b": "", "late": "good"})
	d := b.command(func() {
		for i := range min(queue, 1<<17) + 1 {
			must(t, os.Chmod(b.path("ab"[i%2:][:1]), 0o644))
		}
		b.write("late", "evil")
	})
	wantPaths(t, "changed", d.Changed, "late")
}

func TestOutputsAndUntouchedTreesNeedNoScan(t *testing.T) {
	b := newBench(t, testOptions())
	b.update(tree{"src/f": "1"})
	b.update(tree{"src/f": "2", "new/g": ""})
	must(t, b.MakeParents("out/bin/a"))
	must(t, b.MakeParents("out/bin/b"))
	d := b.command(func() { b.write("out/bin/a", "a"); b.write("new/g", "g") })
	wantPaths(t, "created", d.Created, "out")
	wantPaths(t, "changed", d.Changed, "new/g")
	b.update(tree{"src/f": "2"})
	if idle := b.command(func() {}); b.watcher != nil && (d.Scanned || idle.Scanned) {
		t.Errorf("scanned after writing outputs: %t; after doing nothing: %t", d.Scanned, idle.Scanned)
	}
}
