package hook

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"unicode/utf8"

	"github.com/ciresk/ciresk/frontend/home"
)

func withSettings(t *testing.T, settings string) (state string) {
	t.Helper()
	state = t.TempDir()
	t.Setenv(home.Variable, state)
	if err := os.WriteFile(filepath.Join(state, "guard.yaml"), []byte(settings), 0o600); err != nil {
		t.Fatal(err)
	}
	return state
}

func guard(t *testing.T, client Client, document string) string {
	var out strings.Builder
	h := Hook{Client: client, Stdin: strings.NewReader(document), Stdout: &out, Stderr: &out, Getenv: func(string) string { return "" }}
	if err := h.Guard(t.Context()); err != nil {
		return "exit 2: " + out.String()
	}
	return strings.TrimSpace(out.String())
}

func TestGuardAnswersInEachClientsFormat(t *testing.T) {
	withSettings(t, "canaries: [plum-pie]\nallowed_tools: [Bash, Shell, Write]")
	const (
		prompt = `"hook_event_name":"UserPromptSubmit","prompt":"a plum-pie"`
		call   = `"hook_event_name":"PreToolUse","tool_name":"Write","tool_input":{"edits":[{"text":"plum-pie"}]}`
		result = `"hook_event_name":"PostToolUse",`
	)
	for _, c := range []struct {
		client       Client
		fields, want string
	}{
		{"", prompt, `{"decision":"block","reason":"…","hookSpecificOutput":{"hookEventName":"UserPromptSubmit","suppressOriginalPrompt":true}}`},
		{"", prompt + `,"turn_id":"1"`, `{"decision":"block","reason":"…"}`},
		{Cursor, `"hook_event_name":"beforeSubmitPrompt","prompt":"plum-pie"`, `{"continue":false,"user_message":"…"}`},
		{"", call, `{"hookSpecificOutput":{"hookEventName":"PreToolUse","permissionDecision":"deny","permissionDecisionReason":"…"}}`},
		{ClaudeCode, call + `,"cursor_version":"2"`, `{"permission":"deny","user_message":"…","agent_message":"…"}`},
		{"", `"hook_event_name":"PreToolUse","tool_name":"WebFetch"`, `{"hookSpecificOutput":{"hookEventName":"PreToolUse","permissionDecision":"deny","permissionDecisionReason":"…"}}`},
		{"", result + `"tool_name":"Bash","tool_response":{"stdout":"plum","stderr":"-pie","persistedOutputPath":"/f"}`,
			`{"hookSpecificOutput":{"hookEventName":"PostToolUse","updatedToolOutput":{"stdout":"…","stderr":"","interrupted":false,"isImage":false}}}`},
		{"", result + `"tool_name":"Read","tool_response":{"type":"text","file":{"content":"plum-pie","numLines":1}}`,
			`{"hookSpecificOutput":{"hookEventName":"PostToolUse","updatedToolOutput":{"file":{"content":"…","numLines":1},"type":"text"}}}`},
		{"", result + `"tool_name":"mcp__a__b","tool_response":[{"type":"text","text":"plum-pie"}]`, `{"hookSpecificOutput":{"hookEventName":"PostToolUse","updatedToolOutput":"…"}}`},
		{"", result + `"tool_name":"mcp__a__b","tool_response":{"plum-pie":true}`, `{"hookSpecificOutput":{"hookEventName":"PostToolUse","updatedToolOutput":"…"}}`},
		{Codex, result + `"tool_name":"Bash","tool_response":"plum-pie"`, `{"decision":"block","reason":"…"}`},
		{"", `"hook_event_name":"MessageDisplay","turn_id":"1","final":true,"delta":"plum-pie"`, `{"hookSpecificOutput":{"hookEventName":"MessageDisplay","displayContent":"…"}}`},
		{"", `"hook_event_name":"UserPromptSubmit","prompt":"cut sho`, `{"decision":"block","reason":"…","hookSpecificOutput":{"hookEventName":"UserPromptSubmit","suppressOriginalPrompt":true}}`},
		{"", `not json`, "exit 2: …"},
		{"", `"hook_event_name":"UserPromptSubmit","prompt":"a plum"`, ""},
		{"", result + `"tool_name":"Bash","tool_response":{"stdout":"fine"}`, ""},
		{"", `"hook_event_name":"Notification","prompt":"plum-pie"`, ""},
	} {
		got := guard(t, c.client, "{"+c.fields+"}")
		shape := got
		for strings.Contains(shape, "Ciresk's") {
			before, notice, _ := strings.Cut(shape, "Ciresk's")
			if _, after, ended := strings.Cut(notice, `."`); ended {
				shape = before + `…"` + after
			} else {
				shape = before + "…"
			}
		}
		if shape != c.want || strings.Contains(got, "plum") {
			t.Errorf("%s\n got %s\nwant %s", c.fields, got, c.want)
		}
	}
}

func TestTextThatFailsALocalCheckNeverReachesTheClassifier(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { t.Error("the classifier was asked") }))
	defer server.Close()
	withSettings(t, "canaries: [plum]\nclassifier: {url: "+server.URL+"}")
	if got := guard(t, "", `{"hook_event_name":"UserPromptSubmit","prompt":"plum"}`); !strings.Contains(got, "canary") {
		t.Errorf("got %s", got)
	}
}

func TestBrokenSettingsRefuseEveryEvent(t *testing.T) {
	withSettings(t, "canaries: [")
	for _, name := range []string{promptEvent, preToolEvent, resultEvent, displayEvent} {
		if got := guard(t, "", fmt.Sprintf(`{"hook_event_name":%q,"final":true}`, name)); !strings.Contains(got, "could not be checked") || !json.Valid([]byte(got)) {
			t.Errorf("%s: got %s", name, got)
		}
	}
}

func TestPartsOfOverlappingMessagesStayApart(t *testing.T) {
	state := withSettings(t, "canaries: [plum-pie]")
	messages := map[string][]string{"joined": {"a plum", "-pie", "more", ""}, "first half": {"x", "plum", ""}, "second half": {"-pie", "y"}}
	want := map[string][]string{"joined": {"", "withheld", `"displayContent":""`, "withheld"}}
	var calls sync.WaitGroup
	for id, parts := range messages {
		for index := len(parts) - 1; index >= 0; index-- {
			calls.Go(func() {
				got := guard(t, "", fmt.Sprintf(`{"hook_event_name":"MessageDisplay","message_id":%q,"index":%d,"final":%t,"delta":%q}`, id, index, index == len(parts)-1, parts[index]))
				text := ""
				if want[id] != nil {
					text = want[id][index]
				}
				if !strings.Contains(got, text) || (got == "") != (text == "") || strings.Contains(got, "could not") {
					t.Errorf("%s, part %d: got %q, want %q", id, index, got, text)
				}
			})
		}
	}
	calls.Wait()
	if left, _ := filepath.Glob(filepath.Join(state, "hooks", "messages", "*", "*")); len(left) > 0 {
		t.Errorf("parts stay on disk: %q", left)
	}
}

func TestStuckOrPanickingWorkIsAnError(t *testing.T) {
	if _, err := inTime(t.Context(), func() (int, error) { panic("oops") }); err == nil {
		t.Error("a panic gave no error")
	}
	late := errors.New("late")
	ctx, cancel := context.WithCancelCause(t.Context())
	_, err := inTime(ctx, func() (int, error) {
		cancel(late)
		<-t.Context().Done()
		return 0, nil
	})
	if !errors.Is(err, late) {
		t.Errorf("stuck work gave %v", err)
	}
}

func TestLongReasonKeepsItsVerdictAndNextCommand(t *testing.T) {
	for pad := range 4 {
		got := bound("verdict\x1b[31m" + strings.Repeat("x", pad) + strings.Repeat("€", 20_000) + "\nnext: go")
		if len(got) > maxReason || !strings.HasPrefix(got, "verdict") || !strings.HasSuffix(got, "next: go") || !utf8.ValidString(got) || strings.Contains(got, "\x1b") {
			t.Errorf("%d bytes: %.20q ... %q", len(got), got, got[len(got)-20:])
		}
	}
}
