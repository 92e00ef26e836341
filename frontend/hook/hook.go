// Package hook answers the hooks of coding agents and of git.
//
// Invariants: with no objection a hook prints nothing, since an explicit
// "allow" would skip the user's permission prompt. Clients let an action
// through when its hook fails or is slow, so the push gate and the content guard
// keep their own deadlines and turn every failure into a refusal. Each client
// gets its own format, never a merged one. Only a push starts a cell, and the
// watcher that a session starts.
package hook

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/ciresk/ciresk/frontend/attribution"
	"github.com/ciresk/ciresk/frontend/client"
)

// maxInput bounds a client's document.
const maxInput = 64 << 20

// A Client is the agent that runs a hook.
type Client string

// The clients, by the names that `ci setup` takes.
const (
	ClaudeCode Client = "claude-code"
	Codex      Client = "codex"
	Cursor     Client = "cursor"
)

// A Hook is one call of a hook, with all that it takes from outside.
type Hook struct {
	// Client is empty if the document is to tell.
	Client         Client
	Stdin          io.Reader
	Stdout, Stderr io.Writer
	Getenv         func(string) string
	// Connect reaches the cell, and may start one.
	Connect func(context.Context) (*client.Client, error)
	// Broken, if set, is a mistake in the hook's command line. It refuses what
	// any other failure would, and no more.
	Broken error
}

// An event is the union of the clients' documents. Unknown keys are ignored.
type event struct {
	Name           string   `json:"hook_event_name"`
	SessionID      string   `json:"session_id"`
	ConversationID string   `json:"conversation_id"`
	Cwd            string   `json:"cwd"`
	WorkspaceRoots []string `json:"workspace_roots"`
	CursorVersion  string   `json:"cursor_version"`
	TurnID         string   `json:"turn_id"`

	Prompt       string          `json:"prompt"`
	Command      string          `json:"command"`
	ToolName     string          `json:"tool_name"`
	ToolInput    json.RawMessage `json:"tool_input"`
	ToolResponse json.RawMessage `json:"tool_response"`

	MessageID string `json:"message_id"`
	Index     int    `json:"index"`
	Final     bool   `json:"final"`
	Delta     string `json:"delta"`

	StopHookActive bool   `json:"stop_hook_active"`
	Status         string `json:"status"`

	client Client
	raw    string
}

// The events, by Claude Code's names.
const (
	promptEvent  = "UserPromptSubmit"
	preToolEvent = "PreToolUse"
	resultEvent  = "PostToolUse"
	displayEvent = "MessageDisplay"
	stopEvent    = "Stop"
)

// read returns as much of the event as could be made out, also with an error.
func (h Hook) read() (*event, error) {
	var text strings.Builder
	_, err := io.Copy(&text, io.LimitReader(h.Stdin, maxInput+1))
	e := &event{raw: strings.TrimPrefix(text.String(), "\ufeff")}
	if text.Len() > maxInput {
		err = fmt.Errorf("it is larger than %d MiB", maxInput>>20)
	} else if err == nil {
		err = json.Unmarshal([]byte(e.raw), e)
	}
	if e.Name == "" {
		// A document that is too large or cut short still names its event near the start.
		_, rest, _ := strings.Cut(e.raw, `"hook_event_name"`)
		e.Name, _, _ = strings.Cut(strings.TrimLeft(rest, `: "`), `"`)
	}
	switch e.Name {
	case "beforeSubmitPrompt":
		e.Name = promptEvent
	case "beforeShellExecution":
		e.Name, e.ToolName = preToolEvent, "Shell"
	case "preToolUse":
		e.Name = preToolEvent
	}
	switch {
	case e.CursorVersion != "": // Cursor also runs the hooks that were installed for Claude Code.
		e.client = Cursor
	case h.Client != "":
		e.client = h.Client
	case e.TurnID != "" && e.Name != displayEvent:
		e.client = Codex
	default:
		e.client = ClaudeCode
	}
	if e.Cwd == "" && len(e.WorkspaceRoots) > 0 {
		e.Cwd = e.WorkspaceRoots[0]
	}
	e.SessionID = cmp.Or(e.SessionID, e.ConversationID)
	if err != nil {
		err = fmt.Errorf("standard input is not a client's hook document: %w", err)
	}
	return e, cmp.Or(err, h.Broken)
}

// actor is the agent. Its hooks' variables do not always say so, as its shell's do.
func (h Hook) actor(e *event) string {
	actors := map[Client]string{ClaudeCode: attribution.ClaudeCode, Codex: attribution.Codex, Cursor: attribution.Cursor}
	return cmp.Or(h.Getenv("CIRESK_ACTOR"), actors[e.client])
}

// inTime returns as soon as ctx ends, even if work is stuck, and turns a panic
// into an error. Work that is left behind ends with the process.
func inTime[T any](ctx context.Context, work func() (T, error)) (T, error) {
	type outcome struct {
		value T
		err   error
	}
	done := make(chan outcome, 1)
	go func() {
		var o outcome
		defer func() {
			if cause := recover(); cause != nil {
				o.err = fmt.Errorf("internal error: %v", cause)
			}
			done <- o
		}()
		o.value, o.err = work()
	}()
	var o outcome
	select {
	case o = <-done:
	case <-ctx.Done():
		o.err = ctx.Err()
	}
	if o.err != nil && ctx.Err() != nil {
		if o.err = context.Cause(ctx); errors.Is(o.err, context.Canceled) {
			o.err = errors.New("it was interrupted")
		}
	}
	return o.value, o.err
}
