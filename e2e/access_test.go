package e2e

import (
	"bytes"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/google/jsonschema-go/jsonschema"

	"github.com/ciresk/ciresk/cas"
	"github.com/ciresk/ciresk/frontend/api"
	"github.com/ciresk/ciresk/frontend/auth"
	"github.com/ciresk/ciresk/frontend/client"
	"github.com/ciresk/ciresk/frontend/httpapi"
	"github.com/ciresk/ciresk/frontend/route"
)

// keyFor makes a key without the cost of a process.
func (c *servedCell) keyFor(t *testing.T, req api.CreateKeyRequest) api.NewKey {
	t.Helper()
	admin := client.New(c.url, c.token)
	defer admin.Close()
	req.Name = "test"
	reply, err := admin.CreateKey(t.Context(), req)
	if err != nil {
		t.Fatal(err)
	}
	return reply.Data
}

func scopesWithout(left ...api.Scope) []api.Scope {
	return slices.DeleteFunc(auth.AllScopes(), func(s api.Scope) bool { return slices.Contains(left, s) })
}

// outsider has all that an organization can have, in a new one.
func (c *servedCell) outsider(t *testing.T) string {
	return c.keyFor(t, api.CreateKeyRequest{Org: strings.ToLower(rand.Text()), Scopes: scopesWithout(api.ScopeOperator, api.ScopeMetrics)}).Token
}

func (c *servedCell) revokedToken(w *world) string {
	key := c.keyFor(w.t, api.CreateKeyRequest{Scopes: auth.AllScopes()})
	w.using(c, c.token).ok("key", "revoke", key.ID)
	return key.Token
}

type httpAnswer struct {
	status int
	header http.Header
	body   string
}

// httpCall takes headers as names and values in turn.
func httpCall(t *testing.T, method, url, token string, body []byte, headers ...string) httpAnswer {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), method, url, bytes.NewReader(body))
	if err != nil {
		t.Fatal(err)
	}
	if token != "" {
		request.Header.Set("Authorization", "Bearer "+token)
	}
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	request.Host = request.Header.Get("Host")
	response, err := http.DefaultTransport.RoundTrip(request)
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	if err != nil {
		t.Fatal(err)
	}
	return httpAnswer{response.StatusCode, response.Header, string(text)}
}

// belongings are one of each thing that an organization holds.
type belongings struct {
	job, key, secret, operation string
	tree, blob, action          cas.Digest
}

// decoys look like b, but exist nowhere.
func (b belongings) decoys() belongings {
	for _, name := range []*string{&b.job, &b.key, &b.secret, &b.operation} {
		if n := len(*name); n > 0 {
			*name = (*name)[:n-4] + "zzzz"
		}
	}
	for _, d := range []*cas.Digest{&b.tree, &b.blob, &b.action} {
		d.Hash[0]++
	}
	return b
}

func (b belongings) masked(text string) string {
	for _, name := range []string{b.job, b.key, b.secret, b.operation, b.tree.Hex(), b.blob.Hex(), b.action.Hex()} {
		if name != "" {
			text = strings.ReplaceAll(text, name, "*")
		}
	}
	return text
}

// about calls a route with whichever of b its request can name. An upload claims b's blob, with content.
func (c *servedCell) about(t *testing.T, r *route.Info, b belongings, token string, content []byte) httpAnswer {
	t.Helper()
	req := reflect.New(r.Request).Interface()
	fields := fmt.Sprintf(`{"job_id": %q, "key": %q, "name": %q, "value": "replaced", "kind": "check", "repo": "r", "scopes": ["admin"],
		"tree": {"root": "%[4]s"}, "base": "b", "base_tree": "%[4]s", "digest": "%[5]s", "digests": ["%[5]s"], "action": "%[6]s", "signed": "forged"}`,
		b.job, b.key, b.secret, b.tree, b.blob, b.action)
	if err := json.Unmarshal([]byte(fields), req); err != nil {
		t.Fatal(err)
	}
	target, err := r.Target(reflect.ValueOf(req).Elem().Interface())
	if err != nil {
		t.Fatal(err)
	}
	var body []byte
	switch {
	case r.HasJSONBody():
		body, _ = json.Marshal(req)
	case r.Upload == route.TypeFrames:
		body = append(route.AppendFrameHeader(nil, b.blob), content...)
	case r.Upload != "":
		body = content
	}
	return httpCall(t, r.Method, c.url+target, token, body, "Content-Type", r.Upload, route.RequestIDHeader, "fixed")
}

func TestEveryRouteChecksKeyScopeAndOrganization(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "tasks:\n  check: {run: 'echo a.c:1:2: warning: private; echo private > out', outputs: [out]}\n")
	c := w.serve("")
	owner := w.using(c, c.token)
	job := owner.summary(0, "ci", "check")
	owner.feeding("private").ok("secret", "set", "PRIVATE_NAME")
	content := []byte("private\n")
	held := belongings{job: job.ID, key: c.keyFor(t, api.CreateKeyRequest{}).ID, secret: "PRIVATE_NAME", tree: job.Tree.Root, blob: cas.Sum(content), action: cas.Sum([]byte("action"))}
	decoys, revoked := held.decoys(), c.revokedToken(w)

	for _, r := range route.All() {
		t.Run("refuses "+r.Name, func(t *testing.T) {
			want := func(who, token string, status int) {
				if got := c.about(t, r, held, token, content); got.status != status {
					t.Errorf("%s: got %d %s, want %d", who, got.status, got.body, status)
				}
			}
			if r.Public {
				want("no signature", c.token, http.StatusForbidden)
				return
			}
			want("no key", "", http.StatusUnauthorized)
			want("a revoked key", revoked, http.StatusUnauthorized)
			if r.Scope != "" {
				want("every other scope", c.keyFor(t, api.CreateKeyRequest{Scopes: scopesWithout(r.Scope)}).Token, http.StatusForbidden)
			}

			outsider, guess := c.outsider(t), bytes.ToUpper(content)
			got, twin := c.about(t, r, held, outsider, guess), c.about(t, r, decoys, outsider, guess)
			makesSomethingNew := got.status == http.StatusOK && r.Method != http.MethodGet && r != route.MissingBlobs.Info
			if got.status != twin.status || !makesSomethingNew && held.masked(got.body) != decoys.masked(twin.body) {
				t.Errorf("another organization can tell what exists:\n%d %s\n%d %s", got.status, got.body, twin.status, twin.body)
			}
			if got.status == http.StatusOK && r.Method == http.MethodGet && (held.masked(got.body) != got.body || strings.Contains(got.body, "private")) {
				t.Errorf("another organization read %s", got.body)
			}
		})
	}
	owner.ok("key", "list").says(held.key)
	owner.ok("secret", "list").says(held.secret)

	// That each call works for the owner shows that the refusals were not for some other reason.
	described := httpCall(t, http.MethodGet, c.url+httpapi.OpenAPIPath, "", nil).body
	for _, r := range slices.DeleteFunc(slices.Clone(route.All()), func(r *route.Info) bool { return r.Public }) {
		t.Run("serves "+r.Name, func(t *testing.T) {
			scopes := []api.Scope{r.Scope}
			if r.Scope == "" {
				scopes[0] = api.ScopeWorker
			}
			got := c.about(t, r, held, c.keyFor(t, api.CreateKeyRequest{Scopes: scopes}).Token, content)
			if got.status != http.StatusOK {
				t.Fatalf("with its scope alone: %d %s", got.status, got.body)
			}
			if r.Download == "" {
				lines := slices.Collect(strings.Lines(got.body))
				matchesDescription(t, described, r.Name, "200", lines[len(lines)-1])
			}
			matchesDescription(t, described, r.Name, "default", c.about(t, r, held, "", content).body)
		})
	}
}

func matchesDescription(t *testing.T, described, operation, response, body string) {
	t.Helper()
	var document struct {
		Paths map[string]map[string]struct {
			OperationID string
			Responses   map[string]struct {
				Content map[string]struct{ Schema *jsonschema.Schema }
			}
		}
		Components struct{ Schemas map[string]*jsonschema.Schema }
	}
	var value any
	if err := json.Unmarshal([]byte(strings.ReplaceAll(described, "#/components/schemas/", "#/$defs/")), &document); err != nil {
		t.Fatal(err)
	}
	if err := json.Unmarshal([]byte(body), &value); err != nil {
		t.Fatal(err)
	}
	for _, methods := range document.Paths {
		for _, op := range methods {
			if op.OperationID != operation {
				continue
			}
			schema := op.Responses[response].Content[route.TypeJSON].Schema
			schema.Defs = document.Components.Schemas
			resolved, err := schema.Resolve(nil)
			if err == nil {
				err = resolved.Validate(value)
			}
			if err != nil {
				t.Errorf("the answer is not as described: %v\n%s", err, body)
			}
			return
		}
	}
	t.Errorf("%s is not described", operation)
}

func TestPlainHTTPClientRunsAJobAndDownloadsItsArtifact(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "tasks:\n  check: {run: 'echo \"<script>\" > \"é #1.html\"', outputs: [\"é #1.html\"]}\n  slow: {run: sleep 600}\n")
	c := w.serve("")
	root := w.using(c, c.token).summary(0, "ci", "check").Tree.Root
	summary := func(method, path, body string) (e api.Envelope[api.Summary]) {
		got := httpCall(t, method, c.url+route.Prefix+path, c.token, []byte(body), "Content-Type", "application/x-www-form-urlencoded")
		if err := json.Unmarshal([]byte(got.body), &e); err != nil || e.Budget == nil || e.RequestID != got.header.Get(route.RequestIDHeader) {
			t.Fatalf("%s: %+v", path, got)
		}
		return e
	}
	job := summary("POST", "jobs", fmt.Sprintf("\ufeff{\"kind\": \"check\",\r\n\"repo\": \"r\", \"tree\": {\"root\": %q}, \"wait\": true}\r\n", root)).Data
	slow := summary("POST", "jobs", fmt.Sprintf(`{"kind": "slow", "repo": "r", "tree": {"root": %q}}`, root)).Data
	if waited := summary("GET", "jobs/"+slow.ID+"/wait?timeout_s=1", "").Data; job.Verdict != api.Succeeded || waited.Verdict != api.Running {
		t.Fatalf("verdicts %q and %q", job.Verdict, waited.Verdict)
	}
	for _, bad := range []struct{ method, path, body, says string }{
		{"POST", "jobs", `{"kind": "check", "no_cahce": true}`, "no_cahce"},
		{"POST", "jobs", `{"kind": "check"} {}`, "text follows"},
		{"POST", "jobs", `{"kind": "` + strings.Repeat("x", 200<<10), "malformed"},
		{"GET", "jobs?limt=1", "", "limit"},
		{"GET", "jobs?limit=many", "", "whole number"},
		{"GET", "blobs/abc/3", "", "SHA-256"},
	} {
		if e := summary(bad.method, bad.path, bad.body).Error; e == nil || !strings.Contains(e.Message, bad.says) {
			t.Errorf("%s %s: got %v, want a word of %q", bad.method, bad.path, e, bad.says)
		}
	}
	if got := httpCall(t, "DELETE", c.url+route.Prefix+"jobs", "", nil); got.status != http.StatusNotFound || !strings.Contains(got.body, httpapi.OpenAPIPath) {
		t.Errorf("an unknown route: %+v", got)
	}

	url := ask[api.ArtifactPage](w.using(c, c.token), 0, "ci", "artifacts", job.ID).Data.Artifacts[0].URL
	got := httpCall(t, "GET", url, "", nil)
	if got.body != "<script>\n" || got.header.Get("Content-Type") != route.TypeBytes || !strings.HasPrefix(got.header.Get("Content-Disposition"), "attachment") ||
		!strings.Contains(got.header.Get("Content-Security-Policy"), "sandbox") || got.header.Get("X-Content-Type-Options") != "nosniff" {
		t.Errorf("download: %+v", got)
	}
	if got := httpCall(t, "GET", url+".exe", "", nil); got.status != http.StatusForbidden {
		t.Errorf("an altered URL: %+v", got)
	}
}

func TestKeyAndSecretCommands(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "tasks:\n  check: {run: 'test \"$WORD\" = \"é lan vital\"', secrets: [WORD]}\n  slow: {run: sleep 600}\n")
	user := w.with("CIRESK_CI_TOKEN=" + w.ok("key", "create", "--name", "my laptop", "--expires", "2d").stdout)
	w.feeding("\ufeffé lan vital\r\n").ok("secret", "set", "WORD")
	w.ok("secret", "list").says("WORD").omits("vital")
	user.ok("ci", "check")
	user.run("secret", "list").exits(3).says("admin")
	user.run("key", "create", "--name", "more").exits(3)
	w.run("key", "create", "--name", "k", "--scopes", "").exits(2)
	w.run("key", "create", "--name", "k", "--expires", "soon").exits(2).says("90d")
	w.feeding("x").run("secret", "set", "not a name").exits(2)
	w.ok("secret", "delete", "WORD")
	w.run("secret", "delete", "WORD").exits(2)

	waiting := user.start("ci", "run", "slow", "--wait")
	waiting.await("job ")
	w.ok("key", "revoke", "my laptop")
	waiting.wait().exits(3).says("revoked")
	w.ok("key", "list").says("my laptop", "revoked").omits(auth.TokenPrefix)
}
