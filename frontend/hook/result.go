package hook

import (
	"bytes"
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"github.com/ciresk/ciresk/frontend/contentguard"
)

// A tool's input and result have whatever shape its maker chose, so this file
// works on plain JSON values.

func decode(raw json.RawMessage) (value any) {
	decoder := json.NewDecoder(bytes.NewReader(raw))
	decoder.UseNumber()
	_ = decoder.Decode(&value) // It was parsed once already, with its event.
	return value
}

// textsOf lists the keys and strings of a value. A key goes with its string, since that
// is how some secrets are known. Pictures are not text.
func textsOf(raw json.RawMessage) []string {
	var texts []string
	var visit func(key string, value any)
	visit = func(key string, value any) {
		switch value := value.(type) {
		case string:
			if text := strings.TrimPrefix(key+": ", ": ") + value; text != "" {
				texts = append(texts, text)
			}
		case json.Number:
			visit(key, value.String())
		case bool, nil:
			visit(key, "")
		case []any:
			visit(key, "")
			for _, item := range value {
				visit("", item)
			}
		case map[string]any:
			visit(key, "")
			for _, key := range slices.Sorted(maps.Keys(value)) {
				if key != "base64" && (key != "data" || value["type"] != "image" && value["type"] != "base64") {
					visit(key, value[key])
				}
			}
		}
	}
	visit("", decode(raw))
	return texts
}

type shellResult struct {
	Stdout      string `json:"stdout"`
	Stderr      string `json:"stderr"`
	Interrupted bool   `json:"interrupted"`
	IsImage     bool   `json:"isImage"`
}

func scanJoint(g *contentguard.Guard, e *event) contentguard.Finding {
	var r shellResult
	if !e.isShell() || json.Unmarshal(e.ToolResponse, &r) != nil || r.Stdout == "" || r.Stderr == "" {
		return ""
	}
	return g.Scan(r.Stdout + r.Stderr)
}

func (e *event) isShell() bool { return e.ToolName == "Bash" || e.ToolName == "PowerShell" }

// replaceResult builds what the model reads in place of a tool's result. Claude
// Code ignores a replacement that lacks the tool's own shape.
func replaceResult(e *event, notice string) json.RawMessage {
	var replacement any = notice
	if e.isShell() {
		// Built afresh: a key left over could name the file that holds the whole output.
		replacement = shellResult{Stdout: notice}
	} else if original, ok := decode(e.ToolResponse).(map[string]any); ok && !strings.HasPrefix(e.ToolName, "mcp__") {
		replacement = blank("", original, notice)
	}
	raw, _ := json.Marshal(replacement) // Decoded JSON always encodes.
	return raw
}

// blank keeps a value's shape, and puts the notice in place of its text. Which
// string the model reads depends on the tool, so all of them carry it.
func blank(key string, value any, notice string) any {
	switch value := value.(type) {
	case string:
		if value == "" || selectsShape(key, value) {
			return value
		}
		return notice
	case []any:
		if len(value) > 0 {
			return []any{blank(key, value[0], notice)}
		}
	case map[string]any:
		for key, field := range value {
			value[key] = blank(key, field, notice)
		}
	}
	return value
}

// selectsShape reports a word such as "text" or "files_with_matches" that tells
// the client how to read the rest.
func selectsShape(key, value string) bool {
	const maxWord = 24
	return (key == "type" || key == "mode" || key == "status" || key == "role") &&
		len(value) <= maxWord && strings.Trim(value, "abcdefghijklmnopqrstuvwxyz_") == ""
}
