package cas

import (
	"context"
	"errors"
	"fmt"

	repb "github.com/bazelbuild/remote-apis/build/bazel/remote/execution/v2"
)

// Check returns [ErrInvalid] unless got, the digest of some bytes, is d.
func (d Digest) Check(got Digest) error {
	if got != d {
		return fmt.Errorf("%w: the bytes given as blob %s have the digest %s", ErrInvalid, d, got)
	}
	return nil
}

// Named are the digests that an action result spells out.
type Named struct {
	// Files include stdout and stderr.
	Files []Digest
	// Trees are Tree messages, and Roots are Directory messages.
	Trees, Roots []Digest
}

// NamedBy checks and collects the digests in result.
func NamedBy(result *repb.ActionResult) (Named, error) {
	n := Named{Files: make([]Digest, 0, len(result.GetOutputFiles())+2)}
	var failure error
	add := func(to *[]Digest, p *repb.Digest, required bool) {
		if p == nil && !required {
			return
		}
		d, err := FromProto(p)
		if err != nil {
			failure = err
		}
		*to = append(*to, d)
	}
	add(&n.Files, result.GetStdoutDigest(), false)
	add(&n.Files, result.GetStderrDigest(), false)
	for _, f := range result.GetOutputFiles() {
		add(&n.Files, f.GetDigest(), true)
	}
	for _, dir := range result.GetOutputDirectories() {
		add(&n.Trees, dir.GetTreeDigest(), dir.GetRootDirectoryDigest() == nil)
		add(&n.Roots, dir.GetRootDirectoryDigest(), false)
	}
	return n, failure
}

// ResultBlobs returns every blob that result refers to, with the contents of its directories.
func ResultBlobs(ctx context.Context, blobs Blobs, result *repb.ActionResult) ([]Digest, error) {
	named, err := NamedBy(result)
	if err != nil || len(named.Trees)+len(named.Roots) == 0 {
		return named.Files, err
	}
	all := named.Files
	addFiles := func(dir *repb.Directory) error {
		for _, f := range dir.GetFiles() {
			d, err := FromProto(f.GetDigest())
			if err != nil {
				return err
			}
			all = append(all, d)
		}
		return nil
	}
	for _, d := range named.Trees {
		var tree repb.Tree
		if err := Unmarshal(ctx, blobs, d, &tree); err != nil {
			return nil, err
		}
		all = append(all, d)
		for _, dir := range append(tree.Children, tree.Root) {
			if err := addFiles(dir); err != nil {
				return nil, err
			}
		}
	}
	err = EachDirectory(ctx, blobs, named.Roots, func(d Digest, dir *repb.Directory) error {
		all = append(all, d)
		return addFiles(dir)
	})
	return all, err
}

// CheckResult renews every blob that result refers to. It gives [ErrNotFound]
// if one is absent, or if one of its directories cannot be decoded.
func CheckResult(ctx context.Context, blobs Blobs, result *repb.ActionResult) error {
	all, err := ResultBlobs(ctx, blobs, result)
	if errors.Is(err, ErrInvalid) {
		return fmt.Errorf("%w: %s", ErrNotFound, err.Error())
	} else if err != nil {
		return err
	}
	missing, err := blobs.Missing(ctx, all)
	if err == nil && len(missing) > 0 {
		return &MissingError{Digests: missing}
	}
	return err
}

// EachDirectory visits each distinct directory under roots once, a level at a
// time. It carries on past absent ones, and then gives a [*MissingError].
func EachDirectory(ctx context.Context, blobs Blobs, roots []Digest, visit func(Digest, *repb.Directory) error) error {
	var next, absent []Digest
	seen := map[Digest]bool{}
	enqueue := func(d Digest) error {
		if d.Size > MaxMessageBytes {
			return fmt.Errorf("%w: directory %s is over the limit of %d bytes", ErrInvalid, d, MaxMessageBytes)
		}
		if !seen[d] {
			seen[d], next = true, append(next, d)
		}
		return nil
	}
	for _, root := range roots {
		if err := enqueue(root); err != nil {
			return err
		}
	}
	for len(next) > 0 {
		level, dirs := next, make(map[Digest]*repb.Directory, len(next))
		next = nil
		err := blobs.Read(ctx, level, func(b Blob) error {
			dirs[b.Digest] = new(repb.Directory)
			if err := Decode(b.Data, dirs[b.Digest]); err != nil {
				return fmt.Errorf("%w: blob %s is not a directory: %w", ErrInvalid, b.Digest, err)
			}
			return nil
		})
		if err != nil && !errors.Is(err, ErrNotFound) {
			return err
		}
		for _, d := range level {
			dir := dirs[d]
			if dir == nil {
				absent = append(absent, d)
				continue
			}
			if err := visit(d, dir); err != nil {
				return err
			}
			for _, sub := range dir.Directories {
				child, err := FromProto(sub.GetDigest())
				if err == nil {
					err = enqueue(child)
				}
				if err != nil {
					return err
				}
			}
		}
	}
	if absent != nil {
		return &MissingError{Digests: absent}
	}
	return nil
}
