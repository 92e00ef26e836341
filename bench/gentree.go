package main

import (
	"crypto/rand"
	"errors"
	"fmt"
	"iter"
	"math"
	mathrand "math/rand/v2"
	"os"
	"path"
	"path/filepath"
	"strings"
)

// A generated file has a log-normal size.
const (
	medianBytes = 3 << 10
	sigma       = 1.2
	maxBytes    = 2 << 20
	maxDepth    = 5
)

// A generator writes source-like files. The same calls give the same tree.
type generator struct {
	rng    *mathrand.Rand
	words  []string
	corpus []byte
}

func newGenerator() *generator {
	g := &generator{rng: mathrand.New(mathrand.NewPCG(1, 1)), words: strings.Fields(
		"api auth batch cache client codec config core event graph index job lease " +
			"log model net parse queue route schema server store sync task user util")}
	for len(g.corpus) < 2*maxBytes {
		g.corpus = fmt.Appendf(g.corpus, "%s%s := %s.%s(%s, %d)\n",
			strings.Repeat("\t", g.rng.IntN(4)), g.word(), g.word(), g.word(), g.word(), g.rng.IntN(9999))
	}
	return g
}

func (g *generator) pick(from ...string) string { return from[g.rng.IntN(len(from))] }
func (g *generator) word() string               { return g.pick(g.words...) }

// paths yields n distinct paths, in packages whose folders thin out with depth.
func (g *generator) paths(n int) iter.Seq[string] {
	return func(yield func(string) bool) {
		var folder func(dir string, depth int) bool
		folder = func(dir string, depth int) bool {
			for i := range 1 + int(8*g.rng.ExpFloat64()) {
				name := fmt.Sprintf("%s_%d%s", g.word(), i, g.pick(".go", ".go", ".ts", ".ts", ".rs", ".py", ".md", ".txt"))
				if n--; n < 0 || !yield(path.Join(dir, name)) {
					return false
				}
			}
			for _, i := range g.rng.Perm(len(g.words))[:g.rng.IntN(1+max(1, 4-depth))] {
				if depth < maxDepth && !folder(path.Join(dir, g.words[i]), depth+1) {
					return false
				}
			}
			return true
		}
		for i := 0; folder(fmt.Sprintf("%s/%s%d", g.pick("apps", "libs", "services", "tools"), g.word(), i), 0); i++ {
		}
	}
}

func numbered(format string, n int) iter.Seq[string] {
	return func(yield func(string) bool) {
		for i := 0; i < n && yield(fmt.Sprintf(format, i/100, i)); i++ {
		}
	}
}

// write gives each file a first line that makes its content unique.
func (g *generator) write(root string, paths iter.Seq[string]) error {
	for name := range paths {
		size := min(maxBytes, int(medianBytes*math.Exp(sigma*g.rng.NormFloat64())))
		header, start := "// "+name+"\n", g.rng.IntN(len(g.corpus)-maxBytes)
		if err := writeFiles(root, name, header+string(g.corpus[start:start+max(0, size-len(header))])); err != nil {
			return err
		}
	}
	return nil
}

// writeFiles takes pairs of path and content.
func writeFiles(root string, files ...string) error {
	for ; len(files) > 0; files = files[2:] {
		name := filepath.Join(root, files[0])
		if err := os.MkdirAll(filepath.Dir(name), 0o755); err != nil {
			return err
		}
		if err := os.WriteFile(name, []byte(files[1]), 0o644); err != nil {
			return err
		}
	}
	return nil
}

// A tree is a git repository that Ciresk and each peer can check.
type tree struct {
	dir string
	// edited is the file that an edit changes.
	edited string
}

// edit ends the file with a line that no earlier run has seen.
func (t tree) edit() error {
	f, err := os.OpenFile(filepath.Join(t.dir, t.edited), os.O_WRONLY|os.O_APPEND, 0)
	if err != nil {
		return err
	}
	defer f.Close()
	_, err = fmt.Fprintf(f, "// %s\n", rand.Text())
	return err
}

func (b *bench) git(dir string, args ...string) command {
	// A threshold of one byte streams every blob into one pack, as in a clone.
	settings := []string{"git", "-c", "gc.auto=0", "-c", "core.bigFileThreshold=1", "-c", "core.compression=1",
		"-c", "user.name=bench", "-c", "user.email=bench@example.invalid"}
	return b.command(dir, append(settings, args...)...).with("GIT_CONFIG_GLOBAL="+os.DevNull, "GIT_CONFIG_NOSYSTEM=1")
}

func (b *bench) commit(dir string) error {
	for _, args := range [][]string{{"init", "-q", "-b", "main"}, {"add", "-A"}, {"commit", "-q", "-m", "Generated tree"}} {
		if _, err := b.git(dir, args...).run(); err != nil {
			return err
		}
	}
	return nil
}

const trueManifest = "tasks:\n  check:\n    run: \"true\"\n"

// tree returns the repository called name, which fill makes if no earlier run did.
func (b *bench) tree(name string, fill func(dir string) error) (tree, error) {
	t := tree{dir: filepath.Join(b.cache, name)}
	if _, err := os.Stat(t.dir); err != nil {
		fmt.Fprintf(os.Stderr, "making the tree %s\n", name)
		dir := filepath.Join(b.work, name)
		err := writeFiles(dir, append(peerFiles(), ".ciresk/ci.yaml", trueManifest, ".gitignore", "/build/\nnode_modules\n.turbo\n.nx\n")...)
		for _, step := range []func(string) error{fill, b.commit, func(dir string) error { return os.Rename(dir, t.dir) }} {
			if err == nil {
				err = step(dir)
			}
		}
		if err != nil {
			return t, err
		}
	}
	if _, err := b.git(t.dir, "checkout", "-qf", "main").run(); err != nil {
		return t, err
	}
	listing, err := b.git(t.dir, "ls-files", "*.go").output()
	files := strings.Split(listing, "\n")
	t.edited = files[len(files)/2]
	return t, err
}

// monorepo has n tracked files, and a tenth as many ignored ones.
func (b *bench) monorepo(n int) (tree, error) {
	return b.tree(fmt.Sprint("monorepo-", n), func(dir string) error {
		g, settings := newGenerator(), len(peerFiles())/2+2
		return errors.Join(g.write(dir, g.paths(n-settings)), g.write(dir, numbered("build/obj%d/%d.o", n/10)))
	})
}
