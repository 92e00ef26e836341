// Package attribution tells from the environment who is running a command. It
// reads names and session ids only, never an agent's prompts or credentials.
package attribution

import (
	"cmp"
	"slices"
	"strings"
)

// The actors of the agents that are recognised.
const (
	ClaudeCode = "agent:claude-code"
	Codex      = "agent:codex"
	Cursor     = "agent:cursor"
)

// Detect names the actor and its session. CIRESK_ACTOR changes the name only:
// an agent that goes by another is still an agent. The actor is empty when
// nothing is known, and the cell then uses the key's name.
func Detect(getenv func(string) string) (actor, session string, agent bool) {
	actor, session, agent = detect(getenv)
	return cmp.Or(getenv("CIRESK_ACTOR"), actor), session, agent
}

func detect(getenv func(string) string) (actor, session string, agent bool) {
	if id := cmp.Or(getenv("CODEX_THREAD_ID"), getenv("CODEX_SESSION_ID")); id != "" || getenv("CODEX_SANDBOX") != "" {
		return Codex, id, true
	}
	// CLAUDECODE proves nothing: editor extensions set it in a person's terminal too.
	if id := getenv("CLAUDE_CODE_SESSION_ID"); id != "" || getenv("CLAUDE_CODE_CHILD_SESSION") != "" ||
		strings.HasPrefix(getenv("AI_AGENT"), "claude-code") {
		return ClaudeCode, id, true
	}
	if getenv("CURSOR_AGENT") != "" {
		return Cursor, "", true
	}
	if InGitHubActions(getenv) {
		return strings.TrimSuffix("ci:github-actions:"+getenv("GITHUB_ACTOR"), ":"), getenv("GITHUB_RUN_ID"), false
	}
	if name := cmp.Or(getenv("USER"), getenv("LOGNAME"), getenv("USERNAME")); name != "" {
		return "user:" + name, "", false
	}
	return "", "", false
}

// InGitHubActions reports whether the command is a step of a workflow.
func InGitHubActions(getenv func(string) string) bool { return getenv("GITHUB_ACTIONS") == "true" }

// OwnsVariable reports whether an environment variable identifies an actor or
// belongs to an agent, its model credentials included.
func OwnsVariable(name string) bool {
	prefixes := []string{"CLAUDE", "ANTHROPIC_", "CODEX_", "OPENAI_", "CURSOR_", "GITHUB_", "AI_AGENT", "CIRESK_ACTOR"}
	return slices.ContainsFunc(prefixes, func(p string) bool { return strings.HasPrefix(name, p) })
}
