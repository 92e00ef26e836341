package hook

import (
	"encoding/json"
	"errors"
	"io"

	"github.com/ciresk/ciresk/frontend/plaintext"
)

// maxReason keeps a reason below the size at which a client shortens it to a preview.
const maxReason = 8000

// ErrUnanswered reports a refusal that could not be put in the client's
// format. Every client takes exit status 2 for one.
var ErrUnanswered = errors.New("refused")

// A reply is the format of Claude Code and Codex. Codex ignores a reply that
// has a key it does not know, so every field is left out unless set.
type reply struct {
	Decision string         `json:"decision,omitempty"`
	Reason   string         `json:"reason,omitempty"`
	Specific *specificReply `json:"hookSpecificOutput,omitempty"`
}

type specificReply struct {
	Event          string          `json:"hookEventName"`
	Decision       string          `json:"permissionDecision,omitempty"`
	Reason         string          `json:"permissionDecisionReason,omitempty"`
	SuppressPrompt bool            `json:"suppressOriginalPrompt,omitempty"`
	ToolOutput     json.RawMessage `json:"updatedToolOutput,omitempty"`
	Display        *string         `json:"displayContent,omitempty"`
}

type cursorReply struct {
	Permission   string `json:"permission,omitempty"`
	Continue     *bool  `json:"continue,omitempty"`
	UserMessage  string `json:"user_message,omitempty"`
	AgentMessage string `json:"agent_message,omitempty"`
	Followup     string `json:"followup_message,omitempty"`
}

// object tells the client not to go on with what the event announces.
func (h Hook) object(e *event, reason string) error {
	reason = bound(reason)
	var err error
	switch {
	case e.client == Cursor && e.Name == preToolEvent:
		err = writeJSON(h.Stdout, cursorReply{Permission: "deny", UserMessage: reason, AgentMessage: reason})
	case e.client == Cursor && e.Name == promptEvent:
		err = writeJSON(h.Stdout, cursorReply{Continue: new(false), UserMessage: reason})
	case e.client == Cursor && e.Name == stopEvent:
		err = writeJSON(h.Stdout, cursorReply{Followup: reason})
	case e.Name == preToolEvent:
		err = writeJSON(h.Stdout, reply{Specific: &specificReply{Event: e.Name, Decision: "deny", Reason: reason}})
	case e.Name == displayEvent:
		if !e.Final && reason != "" {
			reason += "\n" // The next part starts a line.
		}
		err = writeJSON(h.Stdout, reply{Specific: &specificReply{Event: e.Name, Display: &reason}})
	case e.client == ClaudeCode && e.Name == resultEvent:
		err = writeJSON(h.Stdout, reply{Specific: &specificReply{Event: e.Name, ToolOutput: replaceResult(e, reason)}})
	case e.client == ClaudeCode && e.Name == promptEvent:
		err = writeJSON(h.Stdout, reply{Decision: "block", Reason: reason, Specific: &specificReply{Event: e.Name, SuppressPrompt: true}})
	case e.Name == promptEvent, e.Name == resultEvent, e.Name == stopEvent:
		err = writeJSON(h.Stdout, reply{Decision: "block", Reason: reason})
	default:
		err = ErrUnanswered
	}
	if err != nil {
		_, _ = io.WriteString(h.Stderr, reason+"\n")
		return ErrUnanswered
	}
	return nil
}

func writeJSON[T any](w io.Writer, document T) error {
	encoder := json.NewEncoder(w)
	encoder.SetEscapeHTML(false)
	return encoder.Encode(document)
}

// bound cuts the middle out of a long reason: it opens with the verdict and
// closes with the next command.
func bound(reason string) string {
	const kept, mark = 2000, "\n[cut]\n"
	if reason = plaintext.Clean(reason); len(reason) <= maxReason {
		return reason
	}
	return plaintext.Cut(reason, maxReason-kept-len(mark)) + mark + reason[len(plaintext.Cut(reason, len(reason)-kept+3)):]
}
