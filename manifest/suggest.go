package manifest

import (
	"fmt"
	"strings"
)

// Nearest returns the known name that typed was probably meant to be, or "".
func Nearest(typed string, known []string) string {
	const longest = 200 // Comparing is quadratic in the length.
	word := []rune(strings.ToLower(typed))
	if len(word) == 0 || len(word) > longest {
		return ""
	}
	best, bestDistance := "", max(1, (len(word)+1)/3)+1
	for _, name := range known {
		other := []rune(strings.ToLower(name))
		if max(len(other)-len(word), len(word)-len(other)) >= bestDistance {
			continue
		}
		if d := editDistance(word, other); d < bestDistance {
			best, bestDistance = name, d
		}
	}
	if best != "" || len(word) < 3 {
		return best
	}
	lower := string(word)
	for _, name := range known {
		other := strings.ToLower(name)
		related := strings.Contains(other, lower) || len(other) >= 3 && strings.HasPrefix(lower, other)
		if related && (best == "" || len(name) < len(best)) {
			best = name
		}
	}
	return best
}

// Suggest words the fix for an unknown name: the nearest known one, else the first few.
func Suggest(typed string, known []string) string {
	const shown = 24
	if nearest := Nearest(typed, known); nearest != "" {
		return fmt.Sprintf("did you mean %q?", nearest)
	}
	if len(known) > shown {
		return fmt.Sprintf("use one of: %s, and %d more", strings.Join(known[:shown], ", "), len(known)-shown)
	}
	return "use one of: " + strings.Join(known, ", ")
}

// editDistance counts insertions, deletions, replacements and swaps of neighbours.
func editDistance(a, b []rune) int {
	n := len(b) + 1
	cells := make([]int, 3*n)
	older, previous, row := cells[:n], cells[n:2*n], cells[2*n:]
	for j := range row {
		row[j] = j
	}
	for i := range a {
		older, previous, row = previous, row, older
		row[0] = i + 1
		for j := range b {
			replace := previous[j]
			if a[i] != b[j] {
				replace++
			}
			row[j+1] = min(replace, previous[j+1]+1, row[j]+1)
			if i > 0 && j > 0 && a[i] == b[j-1] && a[i-1] == b[j] {
				row[j+1] = min(row[j+1], older[j-1]+1)
			}
		}
	}
	return row[len(b)]
}
