package worktree

import (
	"context"
	"os"
	"strings"

	"github.com/ciresk/ciresk/cas/merkle"
)

// Ignored returns those of paths that a scan would leave out if they were
// files. They need not exist, but must not lie beyond a link.
func (t *Tree) Ignored(ctx context.Context, paths []string) (map[string]bool, error) {
	judges := map[string]*judge{} // of each folder seen
	asked := map[*judge][]string{}
	var judgeOf func(dir string) *judge
	judgeOf = func(dir string) *judge {
		j, known := judges[dir]
		if known {
			return j
		}
		if dir != "" {
			j = judgeOf(parentOf(dir))
		}
		if r, ok := findRepo(t.abs(dir)); ok {
			j = t.newJudge(ctx, &r, dir, j)
		} else if _, err := os.Lstat(t.abs(merkle.Join(dir, ignoreName))); j == nil && err == nil {
			j = t.newJudge(ctx, nil, dir, nil)
		}
		judges[dir] = j
		return j
	}
	for _, path := range paths {
		if j := judgeOf(parentOf(path)); j != nil {
			asked[j] = append(asked[j], path)
		}
	}
	ignored := map[string]bool{}
	for j, paths := range asked {
		verdicts, err := j.ignores(paths)
		j.close()
		for i := 0; err == nil && i < len(paths); i++ {
			if verdicts[i] {
				var tracked bool
				tracked, err = j.tracks(paths[i], merkle.File)
				ignored[paths[i]] = !tracked
			}
		}
		if err != nil {
			return nil, err
		}
	}
	return ignored, nil
}

func parentOf(path string) string { return path[:max(0, strings.LastIndexByte(path, '/'))] }
