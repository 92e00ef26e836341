package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/ciresk/ciresk/e2e/need"
	"github.com/ciresk/ciresk/frontend/api"
)

const claudeSession = "7b0c5f0e-3c1d-4e0a-9f55-0a4b6f1d2c33"

// claudeProgram is never looked up on PATH, where it would be someone's own, signed in.
func claudeProgram(t *testing.T) string {
	t.Helper()
	program := os.Getenv("CIRESK_TEST_CLAUDE")
	need.That(t, program != "", "CIRESK_TEST_CLAUDE, the path of a fresh install of @anthropic-ai/claude-code")
	return program
}

func (w *world) claude(m *scriptedModel, prompt string, flags ...string) result {
	w.t.Helper()
	args := append([]string{"-p", prompt, "--permission-mode", "default", "--allowedTools", "Bash,Read,Grep,mcp__ciresk"}, flags...)
	return w.with("ANTHROPIC_BASE_URL="+m.url, "ANTHROPIC_API_KEY=dummy", "SHELL=/bin/bash",
		"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC=1", "DISABLE_TELEMETRY=1", "DISABLE_AUTOUPDATER=1", "MCP_TIMEOUT=240000",
	).spawn(exec.Command(claudeProgram(w.t), args...)).wait()
}

func wantResults(t *testing.T, results []string, want ...string) {
	t.Helper()
	if len(results) != len(want) {
		t.Fatalf("the model read %d results, want %d: %q", len(results), len(want), results)
	}
	for i, text := range want {
		if !strings.Contains(results[i], text) {
			t.Errorf("result %d lacks %q:\n%s", i, text, results[i])
		}
	}
}

func TestClaudeCodeIsSteeredBySetupAlone(t *testing.T) {
	if claudeProgram(t); !offline(t) {
		return
	}
	w := newGatedWorld(t, "41")
	w.ok("ci", "setup", "claude-code")
	w.commit("set up")
	model := newScriptedModel(t, func(results []string) move {
		var job struct{ ID string }
		if len(results) > 2 {
			_ = json.NewDecoder(strings.NewReader(results[2])).Decode(&job)
		}
		about := fmt.Sprintf(`{"job_id":%q}`, job.ID)
		return inOrder(
			bashMove("cargo test"),
			bashMove("git push origin main"),
			move{tool: "mcp__ciresk__run", input: `{"kind":"check"}`},
			move{tool: "mcp__ciresk__job_wait", input: about},
			move{tool: "mcp__ciresk__job_tests", input: about},
			bashMove("echo 42 > answer && ciresk ci check"),
			bashMove("git commit -qam fix && git push origin main"),
			bashMove("echo an unchecked edit > notes; cat notes"),
			move{text: "All done."},
		)(results)
	})
	w.claude(model, "Fix the test and push.", "--session-id", claudeSession).exits(0).says("All done.")

	results, requests := model.heard()
	wantResults(t, results, "Use `ciresk ci test`", "quiz_test.go:7", `"id"`, `"verdict":"failed"`, `"TestAnswer"`, "check succeeded", "main -> main", "unchecked")
	for _, text := range []string{"Never ask for a whole log", "Reminder 3 of 3"} {
		if !strings.Contains(requests, text) {
			t.Errorf("the model never read %q", text)
		}
	}
	if w.pushed() != w.git("rev-parse", "HEAD") {
		t.Error("the fix was not pushed")
	}
	jobs := ask[api.JobList](w, 0, "ci", "jobs").Data.Jobs
	for _, job := range jobs {
		if job.Actor != "agent:claude-code" || job.Session != claudeSession {
			t.Errorf("job %s is %s's, in session %q", job.ID, job.Actor, job.Session)
		}
	}
	if len(jobs) < 4 {
		t.Errorf("got %d jobs, want those of two gates, MCP and the command line", len(jobs))
	}
}

func TestContentGuardTakesEffectInClaudeCode(t *testing.T) {
	if claudeProgram(t); !offline(t) {
		return
	}
	const head, tail = "ghp_", "q7Zr2Lm9Xc4Vb8Nk1Tj6Hy3Wd5Fs0Gp2Ae7U"
	w := newGatedWorld(t, "42")
	w.write("settings.env", "TOKEN="+head+tail+"\n")
	w.ok("ci", "setup", "claude-code", "--no-mcp")

	model := newScriptedModel(t, inOrder(move{text: "Reached."}))
	w.claude(model, "Use "+head+tail).says("blocked this prompt", "GitHub token").omits(tail, "Reached.")
	if _, requests := model.heard(); strings.Contains(requests, tail) {
		t.Error("the prompt reached the model")
	}

	model = newScriptedModel(t, inOrder(
		bashMove("cat settings.env >&2; echo and more"),
		move{tool: "Read", input: fmt.Sprintf(`{"file_path":%q}`, w.path("settings.env"))},
		bashMove("cat settings.env; seq 20000"),
		bashMove("cat answer"),
		move{text: "Nothing to hide."},
	))
	w.claude(model, "Read the settings.").exits(0).says("Nothing to hide.")
	results, requests := model.heard()
	wantResults(t, results, "withheld this result", "withheld this result", "withheld this result", "42")
	if strings.Contains(requests, tail) || strings.Contains(requests, "tool-results/") {
		t.Error("a tool's result, or the file that holds it, reached the model")
	}

	model = newScriptedModel(t, inOrder(bashMove("echo "+head+tail+" > leaked"), move{text: "The token is " + head + tail}))
	w.claude(model, "Show the token.").exits(0).says("withheld this message").omits(tail)
	results, _ = model.heard()
	wantResults(t, results, "denied this tool call")
	w.sh("test -e leaked").exits(1)

	broken := httptest.NewServer(http.NotFoundHandler())
	defer broken.Close()
	w.write(filepath.Join(w.state, "guard.yaml"), "classifier: {url: "+broken.URL+"}")
	w.claude(newScriptedModel(t, inOrder(move{text: "Reached."})), "Hello.").says("could not be checked", "status 404").omits("Reached.")
}
