package worktree

import (
	"context"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"hash"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/ciresk/ciresk/frontend/api"
)

const (
	sha1Size = 20
	// maxTreeBytes bounds one git tree, which is held in memory.
	maxTreeBytes = 64 << 20
)

// A checkout is a commit of the repository at path in the tree.
type checkout struct {
	path   string
	commit stamp
}

// enter returns the checkout that the entries of d belong to.
func (c *checkout) enter(d *dir, path string) *checkout {
	if d.flags&isCommit == 0 {
		return c
	}
	return &checkout{path, d.stamp}
}

// objects read one checkout's content from git.
type objects struct {
	ctx      context.Context
	checkout *checkout
	root     string
	crlf     bool
	idSize   int
	git      *dialogue
	scratch  string // holds an index and a working tree, once they are needed
}

func (t *Tree) openObjects(ctx context.Context, c *checkout) (*objects, error) {
	r, ok := findRepo(t.abs(c.path))
	if !ok {
		return nil, api.Errorf(api.CodeUsage, "%s is not checked out; run `git submodule update --init`", t.abs(c.path))
	}
	config, err := t.facts.config(ctx, r, horizonOf(t.Root))
	if err != nil {
		return nil, err
	}
	o := &objects{ctx: ctx, checkout: c, root: r.root, crlf: config.crlf(), idSize: sha1Size}
	if [len(stamp{}) - sha1Size]byte(c.commit[sha1Size:]) != [len(stamp{}) - sha1Size]byte{} {
		o.idSize = len(stamp{})
	}
	o.git, err = git(ctx, o.root, "cat-file", "--batch").converse()
	return o, err
}

func (o *objects) close() {
	o.git.close()
	if o.scratch != "" {
		_ = os.RemoveAll(o.scratch)
	}
}

func (o *objects) name(id stamp) string { return hex.EncodeToString(id[:o.idSize]) }

// newBlobID returns a hash that turns content of that size into its object id.
func (o *objects) newBlobID(size int64) hash.Hash {
	id := sha1.New()
	if o.idSize != sha1Size {
		id = sha256.New()
	}
	fmt.Fprintf(id, "blob %d\x00", size)
	return id
}

func (o *objects) local(f File) string {
	return strings.TrimPrefix(f.Path[len(o.checkout.path):], "/")
}

// next hands the next object that git prints to visit.
func (o *objects) next(visit func(*io.LimitedReader) error) error {
	line, err := o.git.answers.ReadString('\n')
	if err != nil {
		return err
	}
	size, err := strconv.ParseInt(line[strings.LastIndexByte(line, ' ')+1:len(line)-1], 10, 64)
	if err != nil {
		return api.Errorf(api.CodeUsage, "git in %s says %q; run `git fetch` there", o.root, strings.TrimSpace(line))
	}
	content := &io.LimitedReader{R: o.git.answers, N: size}
	if err := visit(content); err != nil {
		return err
	}
	// This fails if git ended within the content, so a part never passes for the whole.
	_, err = o.git.answers.Discard(int(content.N) + 1)
	return err
}

// tree returns a git tree object, or that of a commit.
func (o *objects) tree(id stamp) (data []byte, err error) {
	err = o.git.ask([]byte(o.name(id)+"^{tree}\n"), func() error {
		return o.next(func(r *io.LimitedReader) error {
			if r.N > maxTreeBytes {
				return api.Errorf(api.CodeLimitExceeded, "a folder of the commit takes more than %d bytes to list", maxTreeBytes)
			}
			data = make([]byte, r.N)
			_, err := io.ReadFull(r, data)
			return err
		})
	})
	return data, err
}

// onIndex runs git on an index of its own, in a working tree with nothing else
// in it, so that the attributes are the commit's.
func (o *objects) onIndex(input string, args ...string) (_ []string, err error) {
	if o.scratch == "" {
		if o.scratch, err = os.MkdirTemp("", "ciresk-checkout"); err != nil {
			return nil, err
		}
		if err := os.MkdirAll(filepath.Join(o.scratch, "tree", o.checkout.path), 0o700); err != nil {
			return nil, err
		}
	}
	cmd := git(o.ctx, o.root, args...)
	cmd.Args = slices.Insert(cmd.Args, 1, "-c", "core.splitIndex=false", "-c", "core.sparseCheckout=false", "-c", "core.hooksPath="+os.DevNull)
	cmd.Env = append(cmd.Env, "GIT_INDEX_FILE="+filepath.Join(o.scratch, "index"), "GIT_WORK_TREE="+filepath.Join(o.scratch, "tree", o.checkout.path))
	cmd.Stdin = strings.NewReader(input)
	return cmd.fields()
}

func (o *objects) pathList(files []File) string {
	var paths strings.Builder
	for _, f := range files {
		paths.WriteString(o.local(f) + "\x00")
	}
	return paths.String()
}

// findConverted marks the regular files that a checkout may not write as they
// are in git. Git is shown only the rules above them, as the whole commit would cost by its size.
func (o *objects) findConverted(files, rules []File, regular func(File) bool) error {
	converts := map[string]bool{}
	if !o.crlf && len(files) > 0 {
		var index strings.Builder
		for _, f := range rules {
			fmt.Fprintf(&index, "100644 %s\t%s\x00", o.name(f.object), o.local(f))
		}
		if _, err := o.onIndex(index.String(), "update-index", "-z", "--index-info"); err != nil {
			return err
		}
		answers, err := o.onIndex(o.pathList(files), "check-attr", "--cached", "--stdin", "-z", "--all")
		if err != nil {
			return err
		}
		for ; len(answers) >= 3; answers = answers[3:] {
			switch path, attribute, value := answers[0], answers[1], answers[2]; attribute {
			case "eol", "filter", "ident", "working-tree-encoding":
				converts[path] = converts[path] || value != "unset" && value != "lf"
			}
		}
	}
	for i, f := range files {
		files[i].converted = regular(f) && (o.crlf || converts[o.local(f)])
	}
	return nil
}

// read streams blobs from git, and lets git write out the files that it converts.
func (o *objects) read(files []File, visit FileVisitor) error {
	var plain, converted []File
	var questions []byte
	for _, f := range files {
		if f.converted {
			converted = append(converted, f)
		} else {
			plain = append(plain, f)
			questions = append(append(questions, o.name(f.object)...), '\n')
		}
	}
	err := o.git.ask(questions, func() error {
		for _, f := range plain {
			if err := o.next(func(r *io.LimitedReader) error { return visit(f, r) }); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil || len(converted) == 0 {
		return err
	}
	if _, err := o.onIndex("", "read-tree", o.name(o.checkout.commit)); err != nil {
		return err
	}
	if _, err := o.onIndex(o.pathList(converted), "checkout-index", "--stdin", "-z"); err != nil {
		return err
	}
	return readDisk(o.ctx, filepath.Join(o.scratch, "tree"), converted, visit)
}

// readObjects visits files of a commit's snapshot.
func (t *Tree) readObjects(ctx context.Context, files []File, visit FileVisitor) error {
	groups := map[checkout][]File{}
	for _, f := range files {
		groups[*f.checkout] = append(groups[*f.checkout], f)
	}
	for c, files := range groups {
		o, err := t.openObjects(ctx, &c)
		if err != nil {
			return err
		}
		err = o.read(files, visit)
		o.close()
		if err != nil {
			return err
		}
	}
	return nil
}
