package worktree

import (
	"context"
	"io/fs"
	"os"

	"github.com/ciresk/ciresk/cas/merkle"
)

// View scans the tree and returns the files that a task would see: those on
// disk, without the ignored ones. It is for one goroutine.
func (t *Tree) View(ctx context.Context) (fs.FS, error) {
	snap, err := t.Scan(ctx, ScanOptions{})
	if err != nil {
		return nil, err
	}
	listing := merkle.NewReader(folders{snap.Root(): snap.root}, merkle.NewCache()).FS(ctx, snap.Root())
	return view{listing: listing, disk: os.DirFS(t.Root)}, nil
}

type view struct{ listing, disk fs.FS }

func (v view) Stat(name string) (fs.FileInfo, error)  { return fs.Stat(v.listing, name) }
func (v view) Lstat(name string) (fs.FileInfo, error) { return fs.Lstat(v.listing, name) }
func (v view) ReadLink(name string) (string, error)   { return fs.ReadLink(v.listing, name) }

func (v view) Open(name string) (fs.File, error) {
	info, err := v.Stat(name)
	if err != nil {
		return nil, err
	}
	if info.IsDir() {
		return v.listing.Open(name)
	}
	return v.disk.Open(name)
}
