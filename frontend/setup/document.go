package setup

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
)

// A document is JSON that is edited by splicing its text, so that the order,
// spacing and spelling of everything else survive.
type document struct {
	text string
	root *node
}

// A node is a value's place in the text.
type node struct {
	key string
	// from is where the member starts, at its key if it has one.
	from, start, end int
	parent           *node
	children         []*node
}

func parseDocument(text string) (*document, error) {
	if strings.TrimSpace(text) == "" {
		text = "{}\n"
	}
	if err := json.Unmarshal([]byte(text), new(json.RawMessage)); err != nil {
		line := 1
		if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
			line += strings.Count(text[:max(0, syntax.Offset-1)], "\n")
		}
		return nil, fmt.Errorf("line %d is not valid JSON (%w); repair it first", line, err)
	}
	d := &document{text: text}
	d.index()
	if !d.is(d.root, '{') {
		return nil, errors.New("it does not hold a JSON object; repair it first")
	}
	return d, nil
}

// index finds every node. The text is known to be valid.
func (d *document) index() {
	decoder := json.NewDecoder(strings.NewReader(d.text))
	decoder.UseNumber()
	next := func() int {
		return len(d.text) - len(strings.TrimLeft(d.text[decoder.InputOffset():], " \t\r\n,:"))
	}
	var read func(parent *node) *node
	read = func(parent *node) *node {
		n := &node{parent: parent, from: next()}
		if d.is(parent, '{') {
			key, _ := decoder.Token()
			n.key, _ = key.(string)
		}
		n.start = next()
		if token, _ := decoder.Token(); token == json.Delim('{') || token == json.Delim('[') {
			for decoder.More() {
				n.children = append(n.children, read(n))
			}
			_, _ = decoder.Token()
		}
		n.end = int(decoder.InputOffset())
		return n
	}
	d.root = read(nil)
}

func (d *document) is(n *node, opening byte) bool { return n != nil && d.text[n.start] == opening }

// get returns nil for a missing key. Of a repeated one it takes the last, as clients do.
func (n *node) get(path ...string) *node {
	if n == nil || len(path) == 0 {
		return n
	}
	for _, child := range slices.Backward(n.children) {
		if child.key == path[0] {
			return child.get(path[1:]...)
		}
	}
	return nil
}

func (n *node) items() []*node {
	if n == nil {
		return nil
	}
	return n.children
}

func (d *document) raw(n *node) []byte {
	if n == nil {
		return nil
	}
	return []byte(d.text[n.start:n.end])
}

// splice makes every node stale.
func (d *document) splice(from, to int, text string) {
	d.text = d.text[:from] + text + d.text[to:]
	d.index()
}

// margin returns the indentation of the line that holds offset.
func (d *document) margin(offset int) string {
	line := d.text[strings.LastIndexByte(d.text[:offset], '\n')+1 : offset]
	return line[:len(line)-len(strings.TrimLeft(line, " \t"))]
}

func (d *document) step() string {
	if len(d.root.children) == 0 {
		return "  "
	}
	return cmp.Or(d.margin(d.root.children[0].from), "  ")
}

func (d *document) format(value json.RawMessage, margin string) string {
	var text bytes.Buffer
	_ = json.Indent(&text, value, margin, d.step()) // The value came from encode.
	return text.String()
}

// add appends a value to an array, or with a key to an object.
func (d *document) add(parent *node, key string, value json.RawMessage) {
	outer := d.margin(parent.from)
	margin := outer + d.step()
	member := d.format(value, margin)
	if key != "" {
		member = string(encode(key)) + ": " + member
	}
	if n := len(parent.children); n > 0 {
		d.splice(parent.children[n-1].end, parent.children[n-1].end, ",\n"+margin+member)
	} else {
		d.splice(parent.start+1, parent.end-1, "\n"+margin+member+"\n"+outer)
	}
}

func (d *document) replace(n *node, value json.RawMessage) {
	d.splice(n.start, n.end, d.format(value, d.margin(n.from)))
}

// prune removes a node, and each container that held nothing else.
func (d *document) prune(n *node) {
	for n.parent != d.root && len(n.parent.children) == 1 {
		n = n.parent
	}
	siblings := n.parent.children
	switch at := slices.Index(siblings, n); {
	case len(siblings) == 1:
		d.splice(n.parent.start+1, n.parent.end-1, "")
	case at == 0:
		d.splice(n.from, siblings[1].from, "")
	default:
		d.splice(siblings[at-1].end, n.end, "")
	}
}

// ensure returns the container at path, and makes it if need be.
func (d *document) ensure(empty string, path ...string) (*node, error) {
	for i, key := range path {
		want := "{}"
		if i == len(path)-1 {
			want = empty
		}
		if d.root.get(path[:i+1]...) == nil {
			d.add(d.root.get(path[:i]...), key, json.RawMessage(want))
		}
		if !d.is(d.root.get(path[:i+1]...), want[0]) {
			return nil, fmt.Errorf("%s should be of the form %s; repair it first", strings.Join(path[:i+1], "."), want)
		}
	}
	return d.root.get(path...), nil
}

// result is the edited text, or nothing if only the given keys are left of what was.
func (d *document) result(original string, boilerplate ...string) string {
	if d.text == original {
		return original
	}
	if !slices.ContainsFunc(d.root.children, func(n *node) bool { return !slices.Contains(boilerplate, n.key) }) {
		if strings.TrimSpace(original) == "" {
			return original
		}
		return ""
	}
	return d.text
}

// encode is for values of this package's own types, which always encode.
func encode[T any](value T) json.RawMessage {
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(value)
	return bytes.TrimSpace(text.Bytes())
}
