package e2e

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/ciresk/ciresk/e2e/need"
)

// offline reports whether this process has no network but loopback. If it has
// more, it first runs the test in a process that has not.
func offline(t *testing.T) bool {
	t.Helper()
	if os.Getenv("CIRESK_TEST_OFFLINE") != "" {
		return true
	}
	t.Parallel()
	need.Tool(t, "ip")
	unshare := []string{need.Tool(t, "unshare"), "--net"}
	if os.Getuid() != 0 {
		unshare = append(unshare, "--map-current-user", "--keep-caps")
	}
	unshare = append(unshare, "sh", "-c", `ip link set lo up && exec "$@"`, "sh")
	need.That(t, exec.Command(unshare[0], append(unshare[1:], "true")...).Run() == nil, "network namespaces")
	cmd := exec.Command(unshare[0], append(unshare[1:], os.Args[0], "-test.v", "-test.run=^"+t.Name()+"$")...)
	cmd.Env = append(os.Environ(), "CIRESK_TEST_OFFLINE=1", "CIRESK_TEST_BINARY="+binary(t))
	if out, err := cmd.CombinedOutput(); err != nil || !strings.Contains(string(out), "--- PASS: "+t.Name()) {
		t.Fatalf("%v\n%s", err, out)
	}
	return false
}

// A move is the model's next output: a call of a tool, or else closing text.
type move struct{ tool, input, text string }

func bashMove(command string) move {
	text, _ := json.Marshal(command)
	return move{tool: "Bash", input: `{"command":` + string(text) + `}`}
}

// A scriptedModel stands in for Anthropic's API. Its script chooses each move
// from the tool results so far.
type scriptedModel struct {
	url    string
	script func(results []string) move

	mu       sync.Mutex
	results  []string
	requests []string
}

func newScriptedModel(t *testing.T, script func(results []string) move) *scriptedModel {
	m := &scriptedModel{script: script}
	mux := http.NewServeMux()
	mux.HandleFunc("POST /v1/messages", m.answer)
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	m.url = server.URL
	return m
}

// inOrder makes the moves one after the other, and then repeats the last.
func inOrder(moves ...move) func([]string) move {
	return func(results []string) move { return moves[min(len(results), len(moves)-1)] }
}

// heard returns the tool results, and everything that was sent.
func (m *scriptedModel) heard() (results []string, requests string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Clone(m.results), strings.Join(m.requests, "\n")
}

type contentBlock struct {
	Type    string          `json:"type"`
	Text    string          `json:"text"`
	Content json.RawMessage `json:"content"`
}

// blocksOf reads content, which is a string or a list.
func blocksOf(content json.RawMessage) (blocks []contentBlock) {
	if json.Unmarshal(content, &blocks) != nil {
		blocks = make([]contentBlock, 1)
		_ = json.Unmarshal(content, &blocks[0].Text)
	}
	return blocks
}

func (m *scriptedModel) answer(w http.ResponseWriter, r *http.Request) {
	var request struct {
		Messages []contentBlock    `json:"messages"`
		Tools    []json.RawMessage `json:"tools"`
	}
	body, _ := io.ReadAll(r.Body)
	if err := json.Unmarshal(body, &request); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	var results []string
	for _, message := range request.Messages {
		for _, block := range blocksOf(message.Content) {
			if block.Type != "tool_result" {
				continue
			}
			var text strings.Builder
			for _, part := range blocksOf(block.Content) {
				text.WriteString(part.Text)
			}
			results = append(results, text.String())
		}
	}
	next := move{text: "ok"} // The client asks side questions, without tools.
	m.mu.Lock()
	if m.requests = append(m.requests, string(body)); len(request.Tools) > 0 {
		m.results, next = results, m.script(results)
	}
	id := len(m.requests)
	m.mu.Unlock()

	quote := func(s string) []byte { text, _ := json.Marshal(s); return text }
	block, delta, stop := `{"type":"text","text":""}`, fmt.Sprintf(`{"type":"text_delta","text":%s}`, quote(next.text)), "end_turn"
	if next.tool != "" {
		block = fmt.Sprintf(`{"type":"tool_use","id":"toolu_%d","name":%q,"input":{}}`, id, next.tool)
		delta, stop = fmt.Sprintf(`{"type":"input_json_delta","partial_json":%s}`, quote(next.input)), "tool_use"
	}
	w.Header().Set("Content-Type", "text/event-stream")
	for _, event := range [][2]string{
		{"message_start", fmt.Sprintf(`,"message":{"id":"msg_%d","type":"message","role":"assistant","model":"scripted","content":[],"usage":{"input_tokens":1,"output_tokens":1}}`, id)},
		{"content_block_start", `,"index":0,"content_block":` + block},
		{"content_block_delta", `,"index":0,"delta":` + delta},
		{"content_block_stop", `,"index":0`},
		{"message_delta", `,"delta":{"stop_reason":"` + stop + `"},"usage":{"output_tokens":1}`},
		{"message_stop", ""},
	} {
		fmt.Fprintf(w, "event: %s\ndata: {\"type\":%q%s}\n\n", event[0], event[0], event[1])
	}
}
