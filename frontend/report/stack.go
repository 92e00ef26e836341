package report

import (
	"path"
	"slices"
	"strings"
)

// summaryLines is how much of a message a summary shows.
const summaryLines = 5

// explainStack reads an error of JavaScript or Java: a message, then perhaps
// quoted source, then frames with the innermost first.
func explainStack(at *place, lines []string) finding {
	var f finding
	var frames []location
	lines = dedent(lines)
	// jest puts a page of advice above a syntax error.
	if details := slices.Index(lines, "Details:"); details >= 0 && strings.HasPrefix(lines[0], "Jest ") {
		lines = lines[details+1:]
	}
	inMessage := true
	for _, line := range lines {
		text := unindented(line)
		ref, isFrame := stackFrame(text)
		if isFrame {
			inMessage = false
			if here, ok := at.locate(ref); ok && ref.line > 0 {
				frames = append(frames, here)
			}
		} else if inMessage && !isQuotedSource(text) {
			f.message = append(f.message, line)
		}
	}
	f.message = condenseDiff(dedent(f.message))
	if len(frames) == 0 {
		f.location = mentionedLocation(at, f.message)
	}
	for _, frame := range frames {
		f.addFrame(frame)
	}
	return f
}

// stackFrame takes "at name (path:1:2)", "at path:1:2", "at pkg.Class.name(Class.java:1)" and "❯ name path:1:2".
func stackFrame(text string) (ref reference, isFrame bool) {
	if rest, ok := strings.CutPrefix(text, "❯ "); ok {
		ref, _, _ = cutReference(rest)
		// A function's name has no slash, which tells it from a folder with a space.
		if name, file, ok := strings.Cut(ref.path, " "); ok && !strings.Contains(name, "/") {
			ref.path = file
		}
		return ref, true
	}
	rest, ok := strings.CutPrefix(text, "at ")
	if !ok {
		return ref, false
	}
	rest = strings.TrimPrefix(strings.TrimSuffix(rest, " {"), "async ")
	inner, closed := strings.CutSuffix(rest, ")")
	if !closed {
		ref, _, ok = cutReference(rest)
		return ref, ok || strings.HasPrefix(rest, "node:")
	}
	if _, where, ok := strings.Cut(inner, " ("); ok {
		ref, _, _ = cutReference(where)
		return ref, true
	}
	method, where, ok := strings.Cut(inner, "(")
	ref, _, _ = cutReference(where)
	if names := strings.Split(path.Base(method), "."); len(names) > 2 && ref.line > 0 {
		ref.path = path.Join(path.Join(names[:len(names)-2]...), ref.path)
	}
	return ref, ok
}

// isQuotedSource recognises "> 12 | code" and the "| ^" below it.
func isQuotedSource(text string) bool {
	text = unindented(strings.TrimPrefix(text, ">"))
	number, rest := cutNumber(text)
	rest, ruled := strings.CutPrefix(unindented(rest), "|")
	return ruled && (number > 0 || strings.Trim(rest, " ^") == "")
}

// condenseDiff drops a diff's unchanged lines, which would crowd the changed ones out of a summary.
func condenseDiff(lines []string) []string {
	legend := slices.IndexFunc(lines, func(line string) bool {
		return strings.HasPrefix(line, "- Expected") || strings.HasPrefix(line, "- Snapshot")
	})
	if legend < 0 || len(lines) <= summaryLines || legend+2 > len(lines) || !strings.HasPrefix(lines[legend+1], "+ Received") {
		return lines
	}
	short := append(slices.Clone(lines[:legend]), lines[legend][:len("- Expected")]+", + Received")
	for _, line := range lines[legend+2:] {
		if line[0] == '-' || line[0] == '+' {
			short = append(short, line)
		}
	}
	return short
}

// mentionedLocation finds the place that a message names, as syntax errors do.
func mentionedLocation(at *place, message []string) location {
	for _, line := range message {
		// Babel writes "SyntaxError: /path/a.js: Unexpected token (2:8)".
		if parts := strings.SplitN(line, ": ", 3); len(parts) == 3 && strings.HasSuffix(line, ")") {
			_, position, _ := cutLast(line, "(")
			if number, rest := cutNumber(position); strings.HasPrefix(rest, ":") {
				if here, ok := at.locate(reference{path: parts[1], line: number}); ok {
					return here
				}
			}
		}
		// Vite writes paths from the project's root with a leading slash.
		if where, ok := strings.CutPrefix(unindented(line), "File: /"); ok {
			line = "/" + where + " " + where
		}
		for word := range strings.FieldsSeq(line) {
			if ref, _, ok := cutReference(strings.TrimLeft(word, `("'[`)); ok && hasExtension(ref.path) {
				if here, ok := at.locate(ref); ok {
					return here
				}
			}
		}
	}
	return location{}
}
