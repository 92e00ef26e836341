package worktree

import (
	"bytes"
	"context"
	"encoding/hex"
	"fmt"
	"io"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"time"
	"unicode/utf8"

	"github.com/ciresk/ciresk/cas/merkle"
	"github.com/ciresk/ciresk/frontend/api"
)

// Commit returns the tree of a commit, as a checkout would have it: with line
// ends converted, filters run, and the submodules that are checked out here.
// It reads only the git trees that differ from those of the last commit read.
func (t *Tree) Commit(ctx context.Context, commit string) (*Snapshot, error) {
	r, ok := findRepo(t.Root)
	id, err := parseObject(commit)
	if !ok || err != nil {
		return nil, api.Errorf(api.CodeUsage, "%q is not a commit of %s", commit, t.Root)
	}
	im := &importer{Tree: t, ctx: ctx, now: time.Now().UnixNano(), horizon: horizonOf(t.Root)}
	rules, err := im.checkoutRules(r)
	if err != nil {
		return nil, err
	}
	state := t.stateOf(r.common)
	x := openIndex(state, commitIndexName, readLazily)
	var old *dir
	for _, root := range x.roots {
		if root.load() && (old == nil || root.stamp == id && old.stamp != id) {
			old = root
		}
	}
	root := old
	if !describes(old, id, rules) {
		if root, err = im.commit(r, "", id, old, 0); err != nil {
			return nil, err
		}
		if (old == nil || root.head != old.head) && makeState(state, r.common) == nil {
			_ = x.save(root, maxRoots-1)
		}
	}
	return &Snapshot{root: root, read: t.readObjects}, nil
}

// describes reports whether d was made from the git object id, under the same rules.
func describes(d *dir, id stamp, rules mark) bool {
	return d.load() && d.stamp == id && d.inherited == rules && d.flags&volatile == 0
}

// An importer reads one commit, with its submodules.
type importer struct {
	*Tree
	ctx     context.Context
	now     int64
	horizon horizon
	entries int
}

// checkoutRules marks what shapes a checkout, other than the commit's own attributes.
func (im *importer) checkoutRules(r repo) (mark, error) {
	c, err := im.facts.config(im.ctx, r, im.horizon)
	return mark(0).with(c.autoCRLF).with(c.eol).with(c.filters).withFiles(im.horizon, r.shared("info/attributes"), c.attributes), err
}

// A draft is a folder whose new files are yet to be hashed.
type draft struct {
	head    head
	entries []entry
	kids    map[int]*draft
}

// A commitReader is the part of an import that lies in one repository.
type commitReader struct {
	*importer
	*objects
	unread  []File
	waiting map[string]*entry
	// attributes are the .gitattributes of the folders that were read.
	attributes []File
}

func (im *importer) commit(r repo, path string, id stamp, old *dir, depth int) (*dir, error) {
	rules, err := im.checkoutRules(r)
	if err != nil || describes(old, id, rules) {
		return old, err
	}
	o, err := im.openObjects(im.ctx, &checkout{path, id})
	if err != nil {
		return nil, err
	}
	defer o.close()
	c := &commitReader{importer: im, objects: o, waiting: map[string]*entry{}}
	top, err := c.draft(path, id, rules, old, depth)
	if err != nil {
		return nil, err
	}
	top.head.flags |= isCommit
	if err := c.hashFiles(); err != nil {
		return nil, err
	}
	return top.finish(im.now)
}

// draft reads the tree of the object id, and those below it that old does not describe.
func (c *commitReader) draft(path string, id stamp, rules mark, old *dir, depth int) (*draft, error) {
	d := &draft{head: head{stamp: id, inherited: rules, rules: rules}, kids: map[int]*draft{}}
	submodules, err := c.list(path, d)
	if err != nil {
		return nil, err
	}
	if c.entries += len(d.entries); depth >= merkle.MaxDepth || c.entries > merkle.MaxEntries {
		return nil, api.Errorf(api.CodeLimitExceeded, "the commit has more than %d entries, or lies more than %d folders deep", merkle.MaxEntries, merkle.MaxDepth)
	}
	if i, ok := findEntry(d.entries, ".gitattributes"); ok {
		d.head.rules = rules.withStamp(d.entries[i].stamp)
		if e := &d.entries[i]; e.kind != merkle.Dir {
			c.attributes = append(c.attributes, File{Path: merkle.Join(path, e.name), object: e.stamp})
		}
	}
	var known []entry
	if old.load() {
		known = old.entries(nil)
	}
	for i := range d.entries {
		e, before := &d.entries[i], &entry{}
		if j, ok := findEntry(known, e.name); ok && known[j].kind == e.kind {
			before = &known[j]
		}
		at := merkle.Join(path, e.name)
		switch {
		case submodules[e.name]:
			err = c.submodule(d, e, at, before.dir, depth+1)
		case e.kind == merkle.Dir && describes(before.dir, e.stamp, d.head.rules):
			*e = *before
		case e.kind == merkle.Dir:
			d.kids[i], err = c.draft(at, e.stamp, d.head.rules, before.dir, depth+1)
		case before.stamp == e.stamp && old.rules == d.head.rules:
			before.set(executable, e.is(executable))
			*e = *before
		default:
			c.unread = append(c.unread, File{Path: at, object: e.stamp})
			c.waiting[at] = e
		}
		if err != nil {
			return nil, err
		}
	}
	return d, nil
}

// list fills in the entries of d, and says which of them are submodules.
func (c *commitReader) list(path string, d *draft) (submodules map[string]bool, err error) {
	data, err := c.tree(d.head.stamp)
	for err == nil && len(data) > 0 {
		line, rest, ok := bytes.Cut(data, []byte{0})
		mode, name, _ := strings.Cut(string(line), " ")
		if !ok || len(rest) < c.idSize || strings.EqualFold(name, gitName) || merkle.CheckName(name) != nil {
			return nil, api.Errorf(api.CodeUsage, "the commit holds %q, which is not a usable UTF-8 name; rename it", merkle.Join(path, name))
		}
		e := entry{name: name, kind: merkle.File}
		copy(e.stamp[:], rest[:c.idSize])
		switch strings.TrimLeft(mode, "0") {
		case "160000":
			if submodules == nil {
				submodules = map[string]bool{}
			}
			submodules[name], e.kind = true, merkle.Dir
		case "40000":
			e.kind = merkle.Dir
		case "120000":
			e.kind = merkle.Symlink
		case "100755":
			e.flags = executable
		}
		d.entries, data = append(d.entries, e), rest[c.idSize:]
	}
	sortEntries(d.entries)
	return submodules, err
}

// submodule leaves out one that is not checked out, as the working tree does.
func (c *commitReader) submodule(parent *draft, e *entry, path string, old *dir, depth int) (err error) {
	r, ok := findRepo(c.abs(path))
	if !ok {
		e.flags = omitted
		parent.head.flags |= volatile
		return nil
	}
	if e.dir, err = c.commit(r, path, e.stamp, old, depth); err == nil {
		e.setDigest(e.dir.digest, c.now)
	}
	return err
}

func (c *commitReader) hashFiles() error {
	if err := c.findConverted(c.unread, c.attributes, func(f File) bool { return c.waiting[f.Path].kind == merkle.File }); err != nil {
		return err
	}
	return c.read(c.notOnDisk(), func(f File, r io.Reader) error {
		e := c.waiting[f.Path]
		if e.set(converted, f.converted); e.kind == merkle.File {
			return e.hash(c.importer.ctx, r, c.now)
		}
		target, err := io.ReadAll(io.LimitReader(r, maxTarget+1))
		if e.target = string(target); err == nil && (len(target) > maxTarget || !utf8.Valid(target)) {
			err = api.Errorf(api.CodeUsage, "the target of the link %q is too long, or not UTF-8; change it", f.Path)
		}
		return err
	})
}

// notOnDisk hashes the files that lie in the working tree just as the commit has
// them, which is several times quicker than git unpacks them. It returns the rest.
func (c *commitReader) notOnDisk() []File {
	found := make([]bool, len(c.unread))
	var next atomic.Int64
	var readers sync.WaitGroup
	for range min(runtime.GOMAXPROCS(0), len(c.unread)) {
		readers.Go(func() {
			for i := next.Add(1) - 1; i < int64(len(found)) && c.importer.ctx.Err() == nil; i = next.Add(1) - 1 {
				found[i] = c.hashFromDisk(c.unread[i])
			}
		})
	}
	readers.Wait()
	var rest []File
	for i, f := range c.unread {
		if !found[i] {
			rest = append(rest, f)
		}
	}
	return rest
}

// hashFromDisk goes by the object id of the very bytes that it hashes, so it trusts no time and no index.
func (c *commitReader) hashFromDisk(f File) bool {
	e, path := *c.waiting[f.Path], c.abs(f.Path)
	st, err := statPath(path)
	if err != nil || st.kind != merkle.File || e.kind != merkle.File || f.converted {
		return false
	}
	content, err := workingFolder.file(path)
	if err != nil {
		return false
	}
	defer content.Close()
	id := c.newBlobID(st.size)
	if e.hash(c.importer.ctx, io.TeeReader(io.LimitReader(content, st.size), id), c.now) != nil || !bytes.Equal(id.Sum(nil), f.object[:c.idSize]) {
		return false
	}
	*c.waiting[f.Path] = e
	return true
}

const maxTarget = 4095

func (d *draft) finish(now int64) (_ *dir, err error) {
	for i, kid := range d.kids {
		e := &d.entries[i]
		if e.dir, err = kid.finish(now); err != nil {
			return nil, err
		}
		e.setDigest(e.dir.digest, now)
	}
	return buildDir(d.head, d.entries)
}

func parseObject(text string) (id stamp, err error) {
	if len(text) != 2*sha1Size && len(text) != 2*len(id) {
		return id, fmt.Errorf("%q is not a git object id", text)
	}
	_, err = hex.Decode(id[:], []byte(text))
	return id, err
}
