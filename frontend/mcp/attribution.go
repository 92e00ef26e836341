package mcp

import (
	"cmp"
	"strings"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/ciresk/ciresk/frontend/api"
	"github.com/ciresk/ciresk/frontend/attribution"
)

func (s *server) attribute(request *sdk.CallToolRequest) api.BudgetRequest {
	turn, _ := request.Params.Meta["x-codex-turn-metadata"].(map[string]any)
	session, _ := turn["session_id"].(string)
	return api.BudgetRequest{Actor: cmp.Or(s.Actor, clientActor(request)), Session: cmp.Or(s.Session, session)}
}

// clientActor names the agent. Over HTTP, older protocols give the client's name only when it connects, which a stateless server forgets.
func clientActor(request *sdk.CallToolRequest) string {
	var clues string
	if info := request.ClientInfo(); info != nil {
		clues = info.Name
	}
	if request.Extra != nil {
		clues += " " + request.Extra.Header.Get("User-Agent")
	}
	clues = strings.ToLower(clues)
	switch {
	case strings.Contains(clues, "claude-code"):
		return attribution.ClaudeCode
	case strings.Contains(clues, "codex") || request.Params.Meta["x-codex-turn-metadata"] != nil:
		return attribution.Codex
	case strings.Contains(clues, "cursor"):
		return attribution.Cursor
	}
	return "agent:mcp"
}
