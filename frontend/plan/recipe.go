package plan

import (
	"crypto/sha256"
	"fmt"
	"hash"

	"github.com/ciresk/ciresk/manifest"
)

// recipes identifies, for each task, the commands whose leftovers it may find
// in a warm workspace. Build tools notice a changed file but not a changed flag
// or a deleted install line, so warm state must not outlive these.
//
// Tasks with the same kept folders share them, unless their variables differ:
// make would take one's objects for the other's.
func recipes(m *manifest.Manifest, dir string) func(*manifest.Task) string {
	circleOf := func(t *manifest.Task) string {
		if len(t.Keep) == 0 {
			return dir
		}
		return fmt.Sprintf("%s\x00%q %q", dir, t.Keep, t.Env)
	}
	circles := map[string]hash.Hash{}
	for _, t := range m.Tasks {
		if t.Run == "" {
			continue
		}
		circle := circleOf(t)
		if circles[circle] == nil {
			circles[circle] = sha256.New()
			fmt.Fprintf(circles[circle], "%q", circle)
		}
		fmt.Fprintf(circles[circle], "%q %q %q", t.Command(nil, true), t.Env, t.Network)
	}
	return func(t *manifest.Task) string {
		if sum := circles[circleOf(t)]; sum != nil {
			return fmt.Sprintf("%.8x", sum.Sum(nil))
		}
		return ""
	}
}
