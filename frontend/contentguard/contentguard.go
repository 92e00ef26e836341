// Package contentguard judges the text that goes into and out of an agent.
//
// Invariants: a finding names the kind of thing found and never quotes it. Text
// leaves the machine only for a classifier that the user configured, and only
// after the local checks have passed it. Settings come from the user's own
// state, never from a repository. Time is linear in the text, and a pattern is
// compiled only once a literal search has found a place for it.
package contentguard

import (
	"context"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"
)

// A Source is where a text comes from.
type Source string

// The sources.
const (
	Prompt     Source = "prompt"
	ToolCall   Source = "tool_call"
	ToolResult Source = "tool_result"
	Reply      Source = "reply"
)

// A Finding is the reason to hold a text back, such as "a secret (private key)".
// It is empty if there is none.
type Finding string

// A Guard applies one user's settings.
type Guard struct {
	secrets, invisible bool
	personal           []rule
	canaries           []string
	patterns           []namedPattern
	allow              []*regexp.Regexp
	allowedTools       []string
	classifier         *classifier
}

type namedPattern struct {
	name    string
	pattern *regexp.Regexp
}

// AllowsTool reports whether the agent may call the tool.
func (g *Guard) AllowsTool(name string) bool {
	return g.allowedTools == nil || slices.ContainsFunc(g.allowedTools, func(glob string) bool {
		ok, _ := path.Match(glob, name)
		return ok
	})
}

// Scan applies the local checks.
func (g *Guard) Scan(text string) Finding {
	// A character that shows as nothing must not break up what the others look for.
	visible, hidden := stripInvisible(text)
	if slices.ContainsFunc(g.canaries, func(canary string) bool { return strings.Contains(visible, canary) }) {
		return "a canary string"
	}
	if g.secrets {
		if name := g.firstMatch(secretRules(), visible); name != "" {
			return Finding("a secret (" + name + ")")
		}
	}
	if g.invisible && hidden != "" {
		return Finding("invisible text (" + hidden + ")")
	}
	if name := g.firstMatch(g.personal, visible); name != "" {
		return Finding("personal data (" + name + ")")
	}
	for _, p := range g.patterns {
		if slices.ContainsFunc(p.pattern.FindAllString(visible, -1), func(match string) bool { return match != "" && !g.allowed(match) }) {
			return Finding(fmt.Sprintf("a match of the pattern %q", p.name))
		}
	}
	return ""
}

// Classifies reports whether there is a classifier.
func (g *Guard) Classifies() bool { return g.classifier != nil }

// Classify asks the classifier, if there is one. Call it only for text that Scan passed.
func (g *Guard) Classify(ctx context.Context, source Source, tool, text string) (Finding, error) {
	if g.classifier == nil || strings.TrimSpace(text) == "" {
		return "", nil
	}
	return g.classifier.judge(ctx, source, tool, text)
}

func (g *Guard) allowed(match string) bool {
	return slices.ContainsFunc(g.allow, func(allow *regexp.Regexp) bool { return allow.MatchString(match) })
}

// A rule finds one kind of thing.
type rule struct {
	name string
	// markers, separated by spaces, are literals of which a match starts with
	// one. Without any, the pattern is tried everywhere.
	markers string
	pattern string
	// real, if set, tells the thing from a look-alike. It gets the pattern's
	// first group, or else the whole match.
	real func(string) bool
}

// window bounds a match, and so the work that each marker can cause.
const window = 1024

func (g *Guard) firstMatch(rules []rule, text string) string {
	for _, r := range rules {
		if g.matches(r, text) {
			return r.name
		}
	}
	return ""
}

func (g *Guard) matches(r rule, text string) bool {
	counts := func(groups []string) bool {
		return groups != nil && (r.real == nil || r.real(groups[min(1, len(groups)-1)])) && !g.allowed(groups[0])
	}
	if r.markers == "" {
		return slices.ContainsFunc(regexp.MustCompile(r.pattern).FindAllStringSubmatch(text, -1), counts)
	}
	var pattern *regexp.Regexp
	for marker := range strings.FieldsSeq(r.markers) {
		for at := 0; ; at += len(marker) {
			next := strings.Index(text[at:], marker)
			if next < 0 {
				break
			}
			if at += next; isAlphanumeric(marker[0]) && continuesWord(text[:at]) {
				continue
			}
			if pattern == nil {
				pattern = regexp.MustCompile(`^(?:` + r.pattern + `)`)
			}
			if counts(pattern.FindStringSubmatch(text[at:min(len(text), at+window)])) {
				return true
			}
		}
	}
	return false
}

// continuesWord reports whether what follows before would be the middle of a
// word or of encoded data. An escape such as \n ends a word.
func continuesWord(before string) bool {
	n := len(before)
	return n > 0 && isAlphanumeric(before[n-1]) && (n < 2 || before[n-2] != '\\')
}

func isAlphanumeric(c byte) bool {
	return '0' <= c && c <= '9' || 'a' <= c|0x20 && c|0x20 <= 'z'
}
