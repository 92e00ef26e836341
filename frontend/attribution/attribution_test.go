package attribution

import (
	"fmt"
	"strings"
	"testing"
)

func TestDetect(t *testing.T) {
	for env, want := range map[string]string{
		"":                     "  false",
		"USER=me":              "user:me  false",
		"USER=me CLAUDECODE=1": "user:me  false",
		"CLAUDECODE=1 CLAUDE_CODE_CHILD_SESSION=1 CLAUDE_CODE_SESSION_ID=s": "agent:claude-code s true",
		"CODEX_THREAD_ID=s": "agent:codex s true",
		"CURSOR_AGENT=1":    "agent:cursor  true",
		"GITHUB_ACTIONS=true GITHUB_ACTOR=me GITHUB_RUN_ID=7": "ci:github-actions:me 7 false",
		"GITHUB_ACTIONS=true CODEX_SESSION_ID=s":              "agent:codex s true",
		"CIRESK_ACTOR=user:me CODEX_THREAD_ID=s":              "user:me s true",
	} {
		values := map[string]string{}
		for pair := range strings.FieldsSeq(env) {
			name, value, _ := strings.Cut(pair, "=")
			values[name] = value
			if !OwnsVariable(name) && name != "USER" {
				t.Errorf("%s would reach the cell", name)
			}
		}
		actor, session, agent := Detect(func(name string) string { return values[name] })
		if got := fmt.Sprintf("%s %s %v", actor, session, agent); got != want {
			t.Errorf("%s: got %q, want %q", env, got, want)
		}
	}
}
