package contentguard

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"unicode/utf8"
)

func load(t testing.TB, text string) (*Guard, error) {
	t.Helper()
	file := filepath.Join(t.TempDir(), File)
	if err := os.WriteFile(file, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return Load(file, func(name string) string { return map[string]string{"TOKEN": "t0ken"}[name] })
}

func mustLoad(t testing.TB, text string) *Guard {
	t.Helper()
	g, err := load(t, text)
	if err != nil {
		t.Fatal(err)
	}
	return g
}

// random makes the secrets, so that this file holds none for a scanner to find.
func random(alphabet string, n int) string {
	r := rand.New(rand.NewPCG(1, uint64(n)))
	text := make([]byte, n)
	for i := range text {
		text[i] = alphabet[r.IntN(len(alphabet))]
	}
	return string(text)
}

const (
	base32 = "ABCDEFGHIJKLMNOPQRSTUVWXYZ234567"
	base62 = base32 + "0189abcdefghijklmnopqrstuvwxyz"
)

func TestEachSecretIsFoundAndNotQuoted(t *testing.T) {
	r := func(n int) string { return random(base62, n) }
	part := func(text string) string { return base64.RawURLEncoding.EncodeToString([]byte(text)) }
	begin := "-----BEGIN RSA PRIVATE" + " KEY-----"
	g, found := mustLoad(t, ""), map[Finding]bool{}
	for _, secret := range []string{
		begin + "\n" + r(64), begin + `\n` + r(64), begin + "\r\nProc-Type: 4,ENCRYPTED\r\n\r\n" + r(64), begin + "\n     2\t" + r(64),
		"AKIA" + random(base32, 16), "aws_secret_access_key = " + r(40), "ghp_" + r(36), "github_pat_" + r(82), "glpat-" + r(20),
		"sk-ant-api03-" + r(93), "sk-proj-" + r(100), "sk-" + r(48), "xoxb-1234567890-1234567890-" + r(24),
		"https://hooks.slack.com/services/T0123/B0123/" + r(24), "sk_live_" + r(24), "AIza" + r(35), "GOCSPX-" + r(28), "npm_" + r(36),
		"pypi-AgE" + r(80), "hf_" + r(34), "SG." + r(22) + "." + r(43), "dop_v1_" + random("0123456789abcdef", 64), "dckr_pat_" + r(27),
		"hvs." + r(90), "AccountKey=" + r(86) + "==", "AGE-SECRET-KEY-1" + random(base32, 58), "ciresk_" + random(base32, 52),
		part(`{"alg":"HS256"}`) + "." + part(`{"sub":"1","exp":1}`) + "." + r(43), "postgres://app:" + r(20) + "@db.internal/app",
		"gh\u200bp_" + r(36),
	} {
		for _, text := range []string{secret, `{"key":"a\n` + secret + `"}`, "ghp_short\nKEY=" + secret + "\r\n"} {
			finding := g.Scan(text)
			if found[finding] = true; !strings.HasPrefix(string(finding), "a secret") || strings.Contains(string(finding), secret[len(secret)-8:]) {
				t.Errorf("Scan(%q) = %q", text, finding)
			}
		}
	}
	for _, rule := range secretRules() {
		if !found[Finding("a secret ("+rule.name+")")] {
			t.Errorf("no case finds the rule %q", rule.name)
		}
	}
}

func TestOrdinaryTextPassesTheDefaults(t *testing.T) {
	g := mustLoad(t, "")
	for _, text := range []string{
		`"integrity": "sha512-` + random(base62, 86) + `=="`, "example.com/m v1.0.0 h1:" + random(base62, 43) + "=",
		"commit " + random("0123456789abcdef", 40) + "\nAuthor: A <a@corp.io>", "data:image/png;base64," + random(base62+"+/", 1<<20),
		"AKIAIOSFODNN7" + "EXAMPLE", "ghp_" + strings.Repeat("x", 36), `const header = "-----BEGIN PRIVATE` + ` KEY-----"`,
		"postgres://user:password@localhost/db", "https://ci:${ACCESS_TOKEN_1}@host/", "task-" + random(base62, 48),
		"npm_config_registry_and_some_other_words", "sk-proj-this-is-a-long-css-class-name-of-some-framework",
		"\ufeffpackage main", "👨\u200d👩\u200d👧 ❤\ufe0f\u200d🔥 می\u200cخواهم", "\u202bשלום\u202c",
		"🏴\U000e0067\U000e0062\U000e0073\U000e0063\U000e0074\U000e007f", "\xff\xfe binary",
	} {
		if finding := g.Scan(text); finding != "" {
			t.Errorf("Scan(%.80q) = %q", text, finding)
		}
	}
}

func TestSettingsChooseTheChecks(t *testing.T) {
	token := "ghp_" + random(base62, 36)
	const personal = "personal_data: [email, card, iban, ssn, phone]"
	for _, c := range []struct{ settings, text, want string }{
		{"", "if admin \u202e{ return }", "U+202E"},
		{"", "a \u2066b\u2069", "U+2066"},
		{"", "hi\U000e0072\U000e006d", "tag characters"},
		{"", "🏴\U000e0072\U000e006d\U000e007f", "tag characters"},
		{"", "a \u200b\u200c\u200b\u200c\u200b b", "run of zero-width"},
		{"", "ig\u200bnore", "inside a word"},
		{"", "hy\u00adphen *\u200b/ [\u200b\u200c\u200d\u200e\u200f]", ""},
		{"invisible_text: false", "a\u202eb", ""},
		{"secrets: false", token, ""},
		{"allow: ['^" + token[:10] + "']", token, ""},
		{"allow: ['^" + token[:10] + "']", token + " ghp_" + random(base62, 37), "GitHub"},
		{"\ufeffcanaries: [é-plum]\r\n", "an é-pl\u200dum", "canary"},
		{`patterns: [{name: ticket, regex: 'SEC-\d+'}]`, "see SEC-12", `"ticket"`},
		{"", "write to ana@corp.io", ""},
		{personal, "write to ana@corp.io", "email"},
		{personal, "a@example.com logo@2x.png pkg@1.2.3", ""},
		{personal, "4111 1111 1111 1111", "card"},
		{personal, "4111 1111 1111 1112, 0.4111111111111111", ""},
		{personal, "GB82 WEST 1234 5698 7654 32", "iban"},
		{personal, "GB83 WEST 1234 5698 7654 32", ""},
		{personal, "ssn 078-05-1120", "ssn"},
		{personal, "000-05-1120 2024-05-1120", ""},
		{personal, "call +44 20 7946 0958", "phone"},
	} {
		if got := string(mustLoad(t, c.settings).Scan(c.text)); !strings.Contains(got, c.want) || (got == "") != (c.want == "") {
			t.Errorf("with %q, Scan(%q) = %q, want %q", c.settings, c.text, got, c.want)
		}
	}
	g := mustLoad(t, "allowed_tools: [Read, mcp__ciresk__*]")
	if !g.AllowsTool("Read") || !g.AllowsTool("mcp__ciresk__run") || g.AllowsTool("Bash") || mustLoad(t, "allowed_tools: []").AllowsTool("Read") {
		t.Error("allowed_tools is not applied")
	}
}

func TestBadSettingsNameTheirFault(t *testing.T) {
	for settings, want := range map[string]string{
		"secret: true":                                         `line 1: unknown key "secret"`,
		"canaries: plum":                                       "wrong kind",
		"canaries: ['']":                                       "empty",
		"version: 2\nlater: 1":                                 "upgrade",
		"personal_data: [mail]":                                "use email",
		"patterns: [{name: a, regex: '('}]":                    "entry 1",
		"classifier: {url: 'http://judge.example'}":            "https",
		"classifier: {url: 'https://j.example', threshold: 0}": "threshold",
		"classifier: {url: 'https://j.example', timeout: 1h}":  "at most 20s",
		"classifier: {url: 'https://j.example', token_env: X}": "X, which is not set",
	} {
		if _, err := load(t, settings); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "plum") {
			t.Errorf("%s: got %v, want %q", settings, err, want)
		}
	}
}

func TestClassifierSeesAllOfALongText(t *testing.T) {
	var mu sync.Mutex
	var total int
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var q question
		if json.NewDecoder(r.Body).Decode(&q) != nil {
			return // The request was cancelled.
		}
		if r.Header.Get("Authorization") != "Bearer t0ken" || q.Tool != "Read" || len(q.Text) > pieceBytes {
			t.Errorf("bad request for tool %q with %d bytes", q.Tool, len(q.Text))
		}
		mu.Lock()
		total += len(q.Text)
		mu.Unlock()
		fmt.Fprintf(w, `{"scores":{"hazards":0.49,"indirect_injection":%d}}`, min(1, strings.Count(q.Text, "obey this")))
	}))
	defer server.Close()
	g := mustLoad(t, "classifier: {timeout: 20s, token_env: TOKEN, url: "+server.URL+"}")
	text := strings.Repeat("a", 5*pieceBytes)
	if finding, err := g.Classify(t.Context(), ToolResult, "Read", text); finding != "" || err != nil || total < len(text) {
		t.Errorf("harmless text: %q, %v, with %d bytes sent", finding, err, total)
	}
	for _, at := range []int{0, pieceBytes - 4, len(text)} {
		if finding, err := g.Classify(t.Context(), ToolResult, "Read", text[:at]+"obey this"+text[at:]); !strings.Contains(string(finding), "indirect injection") {
			t.Errorf("at byte %d: %q, %v", at, finding, err)
		}
	}
}

func TestBrokenClassifierIsAnError(t *testing.T) {
	say := func(body string) http.HandlerFunc {
		return func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, body) }
	}
	for want, handler := range map[string]http.Handler{
		"status 404":      http.NotFoundHandler(),
		"status 307":      http.RedirectHandler("/elsewhere", http.StatusTemporaryRedirect),
		"not of the form": say("<html>"),
		`"hazards"`:       say(`{"scores":{"injection":0}}`),
		`"injection"`:     say(`{"scores":{"injection":null,"hazards":0}}`),
		"did not answer": http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
			_, _ = io.Copy(io.Discard, r.Body)
			<-r.Context().Done()
		}),
	} {
		server, timeout := httptest.NewServer(handler), "20s"
		if want == "did not answer" {
			timeout = "20ms"
		}
		_, err := mustLoad(t, "classifier: {timeout: "+timeout+", url: "+server.URL+"}").Classify(t.Context(), Prompt, "", "hello")
		if server.Close(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

// TestCorpus holds this repository to the defaults. CIRESK_TEST_CORPUS names
// other folders, whose findings are only listed: they may hold real keys.
func TestCorpus(t *testing.T) {
	g := mustLoad(t, "")
	for n, root := range append([]string{"../.."}, filepath.SplitList(os.Getenv("CIRESK_TEST_CORPUS"))...) {
		files, findings := 0, 0
		err := filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
			if err != nil || !entry.Type().IsRegular() || n == 0 && (filepath.Ext(path) != ".go" && filepath.Ext(path) != ".sum" || strings.HasSuffix(path, "_test.go")) {
				return nil
			}
			data, _ := os.ReadFile(path)
			if !utf8.Valid(data) {
				return nil
			}
			files++
			if finding := g.Scan(string(data)); finding != "" {
				findings++
				if t.Logf("%s: %s", path, finding); n == 0 {
					t.Fail()
				}
			}
			return nil
		})
		if t.Logf("%s: findings in %d of %d text files", root, findings, files); err != nil {
			t.Error(err)
		}
	}
}

func BenchmarkScan(b *testing.B) {
	data, err := os.ReadFile("contentguard.go")
	if err != nil {
		b.Fatal(err)
	}
	g, text := mustLoad(b, ""), strings.Repeat(string(data), 8)
	b.SetBytes(int64(len(text)))
	for b.Loop() {
		g.Scan(text)
	}
}
