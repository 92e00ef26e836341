package cli

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/ciresk/ciresk/cas"
	"github.com/ciresk/ciresk/frontend/api"
)

const (
	parallelDownloads = 8
	batchFiles        = 512
	// streamFrom is the size from which a file is not held in memory.
	streamFrom = 1 << 20
)

type downloaded struct {
	Dir     string   `json:"dir"`
	Files   int      `json:"files"`
	Bytes   int64    `json:"bytes"`
	Skipped []string `json:"skipped,omitempty"`
}

// download writes artifacts below dir and nowhere else. Their names and
// targets were chosen by the code under test.
func download(ctx context.Context, blobs cas.Blobs, artifacts []api.Artifact, dir string) (downloaded, error) {
	result := downloaded{Dir: dir}
	var files, links []api.Artifact
	seen := map[string]api.Artifact{}
	for _, a := range artifacts {
		first, repeated := seen[a.Name]
		seen[a.Name] = a
		switch {
		case repeated && (first.Digest != a.Digest || first.Target != a.Target):
			return result, api.Errorf(api.CodeUsage, "tasks %s and %s each made a different %s; download one at a time with --task", first.Task, a.Task, a.Name)
		case repeated:
		case !staysInside(a):
			result.Skipped = append(result.Skipped, a.Name)
		case a.Target != "":
			links = append(links, a)
		default:
			files = append(files, a)
			result.Bytes += a.Size
		}
	}
	result.Files = len(files) + len(links)

	made := os.MkdirAll(dir, 0o777)
	root, err := os.OpenRoot(dir)
	if err != nil {
		return result, api.Errorf(api.CodeUsage, "--download needs a folder that you can write to: %v", cmp.Or(made, err))
	}
	defer root.Close()
	into := destination{root, blobs}
	if err := into.makeFolders(slices.Concat(files, links)); err != nil {
		return result, err
	}
	if err := into.placeFiles(ctx, files); err != nil {
		return result, err
	}
	// Links come last, so that no file is written through one.
	for _, a := range links {
		if err := into.place(a, nil); err != nil {
			return result, err
		}
	}
	return result, nil
}

// staysInside lets a link climb only at the start of its target: further on,
// ".." may follow another link, and lead anywhere.
func staysInside(a api.Artifact) bool {
	inside := func(name string) bool {
		_, err := filepath.Localize(name)
		return err == nil && !slices.Contains(strings.Split(strings.ToLower(name), "/"), ".git")
	}
	if !inside(a.Name) || a.Name == "." {
		return false
	}
	descent := a.Target
	for strings.HasPrefix(descent, "../") {
		descent = descent[len("../"):]
	}
	return a.Target == "" || (!path.IsAbs(a.Target) && !strings.Contains(descent+"/", "/../") && inside(path.Join(path.Dir(a.Name), a.Target)))
}

type destination struct {
	root  *os.Root
	blobs cas.Blobs
}

// makeFolders refuses a link where a folder should be.
func (d destination) makeFolders(artifacts []api.Artifact) error {
	made := map[string]bool{".": true}
	var ensure func(dir string) error
	ensure = func(dir string) error {
		if made[dir] {
			return nil
		}
		if err := ensure(path.Dir(dir)); err != nil {
			return err
		}
		made[dir] = true
		refused := d.root.Mkdir(dir, 0o777)
		if info, err := d.root.Lstat(dir); err != nil || !info.IsDir() {
			return cmp.Or(refused, err)
		}
		return nil
	}
	for _, a := range artifacts {
		if err := ensure(path.Dir(a.Name)); err != nil {
			return notDownloaded(a.Name, err)
		}
	}
	return nil
}

// placeFiles streams each large file, and asks for the others in batches.
func (d destination) placeFiles(ctx context.Context, files []api.Artifact) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallelDownloads)
	var small []api.Artifact
	for _, a := range files {
		if a.Size < streamFrom {
			small = append(small, a)
			continue
		}
		group.Go(func() error {
			content, err := d.blobs.Open(ctx, a.Digest, 0)
			if err != nil {
				return notDownloaded(a.Name, err)
			}
			defer content.Close()
			return d.place(a, content)
		})
	}
	for batch := range slices.Chunk(small, batchFiles) {
		group.Go(func() error { return d.placeBatch(ctx, batch) })
	}
	return group.Wait()
}

func (d destination) placeBatch(ctx context.Context, batch []api.Artifact) error {
	var digests []cas.Digest
	named := map[cas.Digest][]api.Artifact{}
	for _, a := range batch {
		if named[a.Digest] = append(named[a.Digest], a); len(named[a.Digest]) == 1 {
			digests = append(digests, a.Digest)
		}
	}
	var placeErr error
	err := d.blobs.Read(ctx, digests, func(b cas.Blob) error {
		for _, a := range named[b.Digest] {
			placeErr = cmp.Or(placeErr, d.place(a, bytes.NewReader(b.Data)))
		}
		return placeErr
	})
	if err != nil && placeErr == nil {
		return notDownloaded("the job's files", err)
	}
	return placeErr
}

// place renames a finished file into place, which neither leaves half of one nor follows a link that was there.
func (d destination) place(a api.Artifact, content io.Reader) (err error) {
	temp := path.Join(path.Dir(a.Name), ".ciresk-"+rand.Text())
	if a.Target != "" {
		err = d.root.Symlink(a.Target, temp)
	} else {
		err = d.write(temp, a.Executable, content)
	}
	if err == nil {
		err = d.root.Rename(temp, a.Name)
	}
	if err != nil {
		_ = d.root.Remove(temp) // It may never have been made.
		return notDownloaded(a.Name, err)
	}
	return nil
}

func (d destination) write(name string, executable bool, content io.Reader) error {
	mode := fs.FileMode(0o666)
	if executable {
		mode = 0o777
	}
	f, err := d.root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return err
	}
	_, err = io.Copy(f, content)
	return cmp.Or(err, f.Close())
}

func notDownloaded(what string, err error) error {
	if code := api.AsError(err).Code; code != api.CodeInternal {
		return api.Errorf(code, "download %s: %v", what, err)
	}
	return api.Errorf(api.CodeUsage, "download %s: %v; choose an empty folder", what, err)
}
