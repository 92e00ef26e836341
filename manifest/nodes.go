package manifest

import (
	"fmt"
	"strings"

	"gopkg.in/yaml.v3"
)

const (
	// nodeCost is charged against [MaxExpandedBytes] for each value, on top of its text.
	nodeCost      = 16
	maxMergeDepth = 32
)

// A parser reads YAML nodes. It keeps the first error, and from then on finds
// every list and mapping empty, so that callers need not check each step.
type parser struct {
	file     string
	err      *Error
	warnings []*Error
	expanded int
	// key is the one whose value is being read.
	key string
	// bangLines holds the source's lines if it could hide a [parser.lostBang].
	bangLines [][]byte
	// mentions are names of tasks and targets, checked once all are known.
	taskMentions, targetMentions []mention
}

// A mention is one task or target naming another.
type mention struct {
	from, name string
	at         *yaml.Node
}

// An entry is one key of a mapping with its value.
type entry struct {
	name       string
	key, value *yaml.Node
	// merged is set if it came through "<<".
	merged bool
}

func (p *parser) errorAt(n *yaml.Node, format string, args ...any) *Error {
	return &Error{File: p.file, Line: n.Line, Column: n.Column, Message: fmt.Sprintf(format, args...)}
}

func (p *parser) fail(n *yaml.Node, format string, args ...any) {
	if p.err == nil {
		p.err = p.errorAt(n, format, args...)
	}
}

func (p *parser) warn(n *yaml.Node, format string, args ...any) {
	p.warnings = append(p.warnings, p.errorAt(n, format, args...))
}

func (p *parser) charge(n *yaml.Node, bytes int) {
	if p.expanded += bytes; p.expanded > MaxExpandedBytes {
		p.fail(n, "with aliases and shared settings written out, the manifest is over %d MiB; repeat less", MaxExpandedBytes>>20)
	}
}

// resolve follows an alias. Every value passes through here, which bounds the work.
func (p *parser) resolve(n *yaml.Node) *yaml.Node {
	at := n
	if n.Kind == yaml.AliasNode {
		n = n.Alias
	}
	p.charge(at, nodeCost+len(n.Value))
	if n.Style&yaml.TaggedStyle != 0 && !strings.HasPrefix(n.Tag, "!!") {
		p.fail(n, "YAML reads %s as a tag; put quotes around a value that starts with !", n.Tag)
	}
	return n
}

func isNull(n *yaml.Node) bool { return n.Kind == yaml.ScalarNode && n.Tag == "!!null" }

// text returns a scalar as it was typed, whichever type YAML would give it.
func (p *parser) text(n *yaml.Node) string {
	n = p.resolve(n)
	switch {
	case n.Kind != yaml.ScalarNode && n.Style&yaml.FlowStyle != 0:
		p.fail(n, "%s takes text here; put quotes around text that starts with [ or {", p.key)
	case n.Kind != yaml.ScalarNode:
		p.fail(n, "%s takes text here, not a list or keys; for several lines, start the value with |", p.key)
	case strings.ContainsRune(n.Value, 0):
		p.fail(n, "%s holds a NUL character; remove it", p.key)
	case p.lostBang(n):
		p.fail(n, "YAML drops a leading !; put quotes around the value")
	}
	return n.Value
}

// filled returns text that must not be blank.
func (p *parser) filled(n *yaml.Node) string {
	text := p.text(n)
	if isNull(n) || strings.TrimSpace(text) == "" {
		p.fail(n, "%s is empty; give it a value or remove it", p.key)
	}
	return text
}

// items returns a list's items. A lone value counts as a list of one.
func (p *parser) items(n *yaml.Node) []*yaml.Node {
	n = p.resolve(n)
	switch {
	case p.err != nil || isNull(n):
		return nil
	case n.Kind == yaml.MappingNode:
		p.fail(n, "%s takes a list, as in [a, b]", p.key)
		return nil
	case n.Kind == yaml.ScalarNode:
		return []*yaml.Node{n}
	}
	return n.Content
}

// list reads each item with read.
func (p *parser) list(n *yaml.Node, read func(*yaml.Node) string) []string {
	var values []string
	for _, item := range p.items(n) {
		if values = append(values, read(item)); p.err != nil {
			return nil
		}
	}
	return values
}

// set is a list whose repeats mean nothing, and are dropped.
func (p *parser) set(n *yaml.Node, read func(*yaml.Node) string) []string {
	var values []string
	seen := map[string]bool{}
	for _, value := range p.list(n, read) {
		if !seen[value] {
			seen[value] = true
			values = append(values, value)
		}
	}
	return values
}

// entries returns a mapping's own keys, then those that merge keys add.
// An error shows example as the form expected.
func (p *parser) entries(n *yaml.Node, example string) []entry {
	return p.mergedEntries(n, example, 0)
}

func (p *parser) mergedEntries(n *yaml.Node, example string, depth int) []entry {
	n = p.resolve(n)
	if depth > maxMergeDepth {
		p.fail(n, "merge keys (<<) form a loop or nest more than %d deep; write the keys out", maxMergeDepth)
	} else if n.Kind != yaml.MappingNode && !isNull(n) {
		p.fail(n, "%s takes keys and values, as in %s", p.key, example)
	}
	if p.err != nil {
		return nil
	}
	entries := make([]entry, 0, len(n.Content)/2)
	lines := make(map[string]int, len(n.Content)/2)
	var sources []*yaml.Node
	for i := 0; i+1 < len(n.Content); i += 2 {
		key, value := n.Content[i], n.Content[i+1]
		if key.Tag == "!!merge" {
			if value = p.resolve(value); value.Kind == yaml.SequenceNode {
				sources = append(sources, value.Content...)
			} else {
				sources = append(sources, value)
			}
			continue
		}
		name := p.text(key)
		if line, repeated := lines[name]; repeated {
			p.fail(key, "%q is already set on line %d; keep one of the two", name, line)
		}
		if p.err != nil {
			return nil
		}
		lines[name] = key.Line
		entries = append(entries, entry{name: name, key: key, value: value})
	}
	for _, source := range sources {
		for _, e := range p.mergedEntries(source, example, depth+1) {
			if _, overridden := lines[e.name]; !overridden {
				lines[e.name], e.merged = e.key.Line, true
				entries = append(entries, e)
			}
		}
	}
	return entries
}

// table reads a mapping from names to text.
func (p *parser) table(n *yaml.Node, example string, read func(entry) string) map[string]string {
	entries := p.entries(n, example)
	if len(entries) == 0 {
		return nil
	}
	table := make(map[string]string, len(entries))
	for _, e := range entries {
		if table[e.name] = read(e); p.err != nil {
			return nil
		}
	}
	return table
}
