package e2e

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/cgi"
	"net/http/httptest"
	"os/exec"
	"slices"
	"strings"
	"testing"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/ciresk/ciresk/e2e/need"
	"github.com/ciresk/ciresk/frontend/api"
	"github.com/ciresk/ciresk/frontend/route"
)

const mcpManifest = `tasks:
  check: {run: "grep -q good state; cp state out.txt", outputs: [out.txt]}
  slow: {run: sleep 600}
  loud:
    run: |
      echo 'a.c:1:2: warning: careful'
      seq -f '"""""""""""""""""""""""""""""""""""""""""""""""""""""""""""" %g' 5000
      { echo '<testsuite>'; seq -f "<testcase name='t%g'><failure>$(seq -s ' ' 500)</failure></testcase>" 120; echo '</testsuite>'; } > r.xml
      exit 1
    reports: [r.xml]
`

func mcpToolNames() []string {
	return []string{"job_artifacts", "job_cancel", "job_logs", "job_summary", "job_tests", "job_wait", "job_warnings", "jobs_list", "run"}
}

// An mcpBody has the fields of every tool's result.
type mcpBody struct {
	api.Summary
	Budget      *api.Budget
	Truncated   bool
	Cancelled   bool
	PollAfterMS int    `json:"poll_after_ms"`
	NextCursor  string `json:"next_cursor"`
	Tests       []api.Test
	Excerpt     struct{ Text string }
	Error       api.Error
}

type mcpClient struct {
	*sdk.ClientSession
	t *testing.T
}

type bearerTransport string

func (token bearerTransport) RoundTrip(r *http.Request) (*http.Response, error) {
	r = r.Clone(r.Context())
	r.Header.Set("Authorization", "Bearer "+string(token))
	return http.DefaultTransport.RoundTrip(r)
}

func (c *servedCell) mcp(token string) sdk.Transport {
	return &sdk.StreamableClientTransport{Endpoint: c.url + route.MCPPath, HTTPClient: &http.Client{Transport: bearerTransport(token)}}
}

func (w *world) mcpOverStdio() sdk.Transport {
	cmd := exec.Command(w.program, "ci", "mcp")
	cmd.Dir, cmd.Env = w.dir, w.env
	return &sdk.CommandTransport{Command: cmd}
}

func connectMCP(w *world, name string, transport sdk.Transport, opts *sdk.ClientOptions) mcpClient {
	session, err := sdk.NewClient(&sdk.Implementation{Name: name, Version: "1"}, opts).Connect(w.t.Context(), transport, nil)
	w.must(err)
	w.t.Cleanup(func() { session.Close() })
	return mcpClient{session, w.t}
}

// call checks what holds for every result.
func (c mcpClient) call(tool, format string, args ...any) (body mcpBody) {
	c.t.Helper()
	result, err := c.CallTool(c.t.Context(), &sdk.CallToolParams{Name: tool, Arguments: json.RawMessage(fmt.Sprintf(format, args...))})
	if err != nil {
		c.t.Fatalf("%s: %v", tool, err)
	}
	data, _ := json.Marshal(result.StructuredContent)
	if err := json.Unmarshal(data, &body); err != nil || len(data) > 60<<10 || result.IsError != (body.Error.Code != "") ||
		body.Budget == nil || result.Meta["ciresk/budget"] == nil || result.Meta["ciresk/principal"] == nil {
		c.t.Fatalf("%s: %v: %s\n%+v", tool, err, shorten(string(data)), result.Content[0])
	}
	return body
}

func (c mcpClient) finish(job mcpBody) mcpBody {
	c.t.Helper()
	for job.Verdict == api.Running {
		job = c.call("job_wait", `{"job_id": %q}`, job.ID)
	}
	return job
}

func TestMCPOverStdioRunsTheWorkingTree(t *testing.T) {
	t.Parallel()
	w := newWorld(t, mcpManifest)
	agent := connectMCP(w, "some-client", w.with("CLAUDE_CODE_SESSION_ID=s1").mcpOverStdio(), nil)
	w.write("state", "good")
	w.commit("good")
	passed := agent.finish(agent.call("run", `{"kind": "check", "wait_s": 500}`))
	if passed.Verdict != api.Succeeded || passed.Actor != "agent:claude-code" || passed.Session != "s1" {
		t.Fatalf("got %+v", passed)
	}
	if got := agent.call("job_artifacts", `{"job_id": "last", "excerpt": "out.txt"}`); got.Excerpt.Text != "good" {
		t.Errorf("excerpt: %+v", got)
	}

	w.git("worktree", "add", "-q", w.home+"/other")
	w.write("state", "bad")
	for args, want := range map[string]api.State{"": api.Failed, `, "ref": "HEAD"`: api.Succeeded, fmt.Sprintf(`, "dir": %q`, w.home+"/other"): api.Succeeded} {
		if got := agent.finish(agent.call("run", `{"kind": "check"%s}`, args)); got.Verdict != want {
			t.Errorf("run with%s: %+v, want %s", args, got, want)
		}
	}
	if got := agent.call("run", `{"kind": "chek"}`); !strings.Contains(got.Error.Message, "check") {
		t.Errorf("an unknown task: %+v", got.Error)
	}
	if got := agent.call("job_tests", `{"id": "last"}`); got.Error.Code != api.CodeUsage || !strings.Contains(got.Error.Message, "input schema") {
		t.Errorf("an unknown argument: %+v", got.Error)
	}
}

func TestMCPResultsAreBoundedAndSaySo(t *testing.T) {
	t.Parallel()
	w := newWorld(t, mcpManifest)
	c := w.serve("")
	job := w.using(c, c.token).summary(1, "ci", "run", "loud", "--wait").ID
	agent := connectMCP(w, "test", c.mcp(c.token), nil)
	if got := agent.call("job_logs", `{"job_id": %q, "tail": 100000, "max_bytes": 1000000}`, job); !got.Truncated {
		t.Error("a cut log does not say so")
	}
	names := map[string]bool{}
	for cursor, more := "", true; more; more = cursor != "" {
		page := agent.call("job_tests", `{"job_id": %q, "cursor": %q, "limit": 200}`, job, cursor)
		for _, test := range page.Tests {
			names[test.Name] = true
		}
		cursor = page.NextCursor
	}
	if len(names) != 120 {
		t.Errorf("paging gave %d of 120 tests", len(names))
	}
}

func TestMCPOverHTTPGuardsItsDoor(t *testing.T) {
	t.Parallel()
	w := newWorld(t, mcpManifest)
	c := w.serve("")
	job := w.using(c, c.token).summary(0, "ci", "run", "slow")
	post := func(token string, headers ...string) httpAnswer {
		return httpCall(t, "POST", c.url+route.MCPPath, token, []byte(`{"jsonrpc": "2.0", "id": 1, "method": "tools/list"}`),
			append(headers, "Content-Type", route.TypeJSON, "Accept", "application/json, text/event-stream")...)
	}
	metadata := c.url + route.ResourceMetadataPath + route.MCPPath
	for _, token := range []string{"", c.revokedToken(w)} {
		if got := post(token); got.status != http.StatusUnauthorized || !strings.Contains(got.header.Get("WWW-Authenticate"), `resource_metadata="`+metadata+`"`) {
			t.Errorf("token %q: %+v", token, got)
		}
	}
	if got := httpCall(t, "GET", metadata, "", nil); !strings.Contains(got.body, `"resource":"`+c.url+route.MCPPath+`"`) {
		t.Errorf("metadata: %+v", got)
	}
	for status, headers := range map[int][][]string{
		http.StatusForbidden: {{"Origin", "https://elsewhere.example"}, {"Origin", "null"}, {"Host", "rebound.example", "Origin", "http://rebound.example"}},
		http.StatusOK:        {nil, {"Origin", c.url}},
	} {
		for _, header := range headers {
			if got := post(c.token, header...); got.status != status {
				t.Errorf("%q: got %d, want %d", header, got.status, status)
			}
		}
	}

	run := fmt.Sprintf(`{"kind": "slow", "repo": "r", "tree_root": %q}`, job.Tree.Root)
	reader := connectMCP(w, "test", c.mcp(c.keyFor(t, api.CreateKeyRequest{Scopes: []api.Scope{api.ScopeJobsRead}}).Token), nil)
	for _, got := range []mcpBody{reader.call("run", "%s", run), reader.call("job_cancel", `{"job_id": %q}`, job.ID)} {
		if got.Error.Code != api.CodeForbidden {
			t.Errorf("a read-only key: %+v", got)
		}
	}
	if got := reader.call("job_wait", `{"job_id": %q, "wait_s": 0}`, job.ID); got.Verdict != api.Running || got.PollAfterMS == 0 {
		t.Errorf("a job that goes on: %+v", got)
	}
	outsider := connectMCP(w, "test", c.mcp(c.outsider(t)), nil)
	for _, tool := range mcpToolNames()[:7] {
		if got := outsider.call(tool, `{"job_id": %q}`, job.ID); got.Error.Code != api.CodeNotFound {
			t.Errorf("%s from another organization: %+v", tool, got)
		}
	}
	if got := outsider.call("run", "%s", run); got.Error.Code != api.CodeMissingBlobs {
		t.Errorf("run on another organization's tree: %+v", got)
	}
	if got := connectMCP(w, "codex-mcp-client", c.mcp(c.token), nil).call("run", "%s", run); got.Actor != "agent:codex" {
		t.Errorf("attribution: %+v", got)
	}
}

func TestMCPCancelHeedsARefusal(t *testing.T) {
	t.Parallel()
	w := newWorld(t, mcpManifest)
	c := w.serve("")
	user := w.using(c, c.token)
	for _, transport := range []sdk.Transport{c.mcp(c.token), user.mcpOverStdio()} {
		var action string
		agent := connectMCP(w, "test", transport, &sdk.ClientOptions{ElicitationHandler: func(context.Context, *sdk.ElicitRequest) (*sdk.ElicitResult, error) {
			return &sdk.ElicitResult{Action: action}, nil
		}})
		job := user.summary(0, "ci", "run", "slow")
		for _, action = range []string{"decline", "accept"} {
			if got := agent.call("job_cancel", `{"job_id": %q}`, job.ID); got.Cancelled != (action == "accept") || got.State.Done() != got.Cancelled {
				t.Errorf("after %s: %+v", action, got)
			}
		}
	}
}

func TestInspectorListsAndCallsEveryTool(t *testing.T) {
	inspector := need.Tool(t, "mcp-inspector")
	t.Parallel()
	w := newWorld(t, mcpManifest)
	c := w.serve("")
	job := w.using(c, c.token).summary(1, "ci", "run", "loud", "--wait")
	inspect := func(args ...string) result {
		return w.spawn(exec.Command(inspector, append([]string{
			"--cli", c.url + route.MCPPath, "--transport", "http", "--header", "Authorization: Bearer " + c.token, "--method"}, args...)...)).wait().exits(0)
	}
	var listed struct{ Tools []struct{ Name string } }
	w.must(json.Unmarshal([]byte(inspect("tools/list").stdout), &listed))
	var names []string
	for _, tool := range listed.Tools {
		names = append(names, tool.Name)
	}
	if slices.Sort(names); !slices.Equal(names, mcpToolNames()) {
		t.Fatalf("tools: %q", names)
	}
	for tool, says := range map[string]string{
		"job_summary": `"failing_tests_total": 120`, "job_wait": `"verdict": "failed"`, "job_tests": `"failed_total": 120`, "job_logs": `"next_byte_offset"`,
		"job_warnings": "careful", "job_artifacts": `"artifacts"`, "job_cancel": `"cancelled": false`,
	} {
		inspect("tools/call", "--tool-name", tool, "--tool-arg", "job_id="+job.ID).says(says)
	}
	inspect("tools/call", "--tool-name", "jobs_list", "--tool-arg", "state=failed").says(job.ID)
	inspect("tools/call", "--tool-name", "run", "--tool-arg", "kind=slow", "repo=r", "tree_root="+job.Tree.Root.String()).says(`"verdict": "running"`)
}

func TestMCPRunFetchesARefUnderTheEgressRules(t *testing.T) {
	t.Parallel()
	w := newWorld(t, mcpManifest)
	w.write("state", "good")
	w.commit("good")
	host := httptest.NewServer(&cgi.Handler{
		Path: need.Tool(t, "git"), Args: []string{"http-backend"}, Env: []string{"GIT_PROJECT_ROOT=" + w.dir, "GIT_HTTP_EXPORT_ALL=1"},
	})
	defer host.Close()
	run := fmt.Sprintf(`{"kind": "check", "repo": %q, "ref": "main", "wait_s": 55}`, host.URL+"/.git")

	strict := w.serve("")
	if got := connectMCP(w, "test", strict.mcp(strict.token), nil).call("run", "%s", run); !strings.Contains(got.Error.Message, "private address") {
		t.Errorf("a private address under the defaults: %+v", got)
	}
	open := w.serve(fmt.Sprintf("defaults: {trusted_repos: [%q], network: {allow_private: [127.0.0.1/32]}}", host.URL+"/**"))
	agent := connectMCP(w, "test", open.mcp(open.token), nil)
	if got := agent.finish(agent.call("run", "%s", run)); got.Verdict != api.Succeeded {
		t.Errorf("an address that the operator allows: %+v", got)
	}
}
