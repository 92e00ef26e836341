package cli

import (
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

const parallelDownloads = 8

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
	// Links come last, so that no file is written through one.
	for _, batch := range [][]api.Artifact{files, links} {
		group, ctx := errgroup.WithContext(ctx)
		group.SetLimit(parallelDownloads)
		for _, a := range batch {
			group.Go(func() error { return place(ctx, blobs, root, a) })
		}
		if err := group.Wait(); err != nil {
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

// place renames a finished file into place, which neither leaves half of one nor follows a link that was there.
func place(ctx context.Context, blobs cas.Blobs, root *os.Root, a api.Artifact) error {
	temp := path.Join(path.Dir(a.Name), ".ciresk-"+rand.Text())
	err := makeRealFolders(root, path.Dir(a.Name))
	if err == nil && a.Target != "" {
		err = root.Symlink(a.Target, temp)
	} else if err == nil {
		err = fetch(ctx, blobs, root, temp, a)
	}
	if err == nil {
		err = root.Rename(temp, a.Name)
	}
	if err == nil {
		return nil
	}
	_ = root.Remove(temp) // It may never have been made.
	if code := api.AsError(err).Code; code != api.CodeInternal {
		return api.Errorf(code, "download %s: %v", a.Name, err)
	}
	return api.Errorf(api.CodeUsage, "download %s: %v; choose an empty folder", a.Name, err)
}

func makeRealFolders(root *os.Root, dir string) error {
	if dir == "." {
		return nil
	}
	if err := makeRealFolders(root, path.Dir(dir)); err != nil {
		return err
	}
	made := root.Mkdir(dir, 0o777)
	if info, err := root.Lstat(dir); err != nil || !info.IsDir() {
		return cmp.Or(made, err)
	}
	return nil
}

func fetch(ctx context.Context, blobs cas.Blobs, root *os.Root, name string, a api.Artifact) error {
	content, err := blobs.Open(ctx, a.Digest, 0)
	if err != nil {
		return err
	}
	defer content.Close()
	mode := fs.FileMode(0o666)
	if a.Executable {
		mode = 0o777
	}
	f, err := root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return err
	}
	_, err = io.Copy(f, content)
	return cmp.Or(err, f.Close())
}
