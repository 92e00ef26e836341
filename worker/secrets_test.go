package worker

import (
	"encoding/base64"
	"math/rand/v2"
	"net/url"
	"strings"
	"testing"

	repb "github.com/bazelbuild/remote-apis/build/bazel/remote/execution/v2"
	"google.golang.org/protobuf/encoding/prototext"

	"github.com/ciresk/ciresk/execution/lease"
)

// maskWhole is the slow twin of a masker.
func maskWhole(text string, s secrets) string {
	covered := make([]bool, len(text))
	for i := range len(text) {
		for _, secret := range s {
			for j := 0; j < len(secret) && strings.HasPrefix(text[i:], string(secret)); j++ {
				covered[i+j] = true
			}
		}
	}
	var out strings.Builder
	for i := range len(text) {
		if !covered[i] {
			out.WriteByte(text[i])
		} else if i == 0 || !covered[i-1] {
			out.WriteString(maskText)
		}
	}
	return out.String()
}

func TestMaskingDoesNotDependOnChunks(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	word := func(n int) string {
		letters := make([]byte, n)
		for i := range letters {
			letters[i] = "aab"[random.IntN(3)]
		}
		return string(letters)
	}
	for range 5000 {
		s, text := secrets{[]byte(word(2 + random.IntN(5))), []byte(word(3 + random.IntN(5)))}, word(random.IntN(40))
		var got strings.Builder
		m := masker{secrets: s, emit: func(p []byte) { got.Write(p) }}
		for rest := text; rest != ""; {
			n := 1 + random.IntN(min(len(rest), 6))
			m.write([]byte(rest[:n]))
			rest = rest[n:]
		}
		if m.flush(); got.String() != maskWhole(text, s) {
			t.Fatalf("masking %q in %q: got %q, want %q", s, text, got.String(), maskWhole(text, s))
		}
	}
}

func TestCommonEncodingsOfASecretAreMasked(t *testing.T) {
	const token = `s3cr&t/"value"+0123`
	s := newSecrets(map[string]string{"TOKEN": token + "\n", "KEY": "first line of key\nsecond line of key", "EMPTY": ""})
	forms := []string{token, url.QueryEscape(token), `s3cr&amp;t/&#34;value&#34;+0123`, "  second line of key"}
	for _, user := range []string{"", "u:", "me:", "you:"} {
		forms = append(forms, base64.StdEncoding.EncodeToString([]byte(user+token)))
	}
	for _, form := range forms {
		contains(t, form, s.text(form), maskText)
	}
	equal(t, "other text", s.text("line of s3cr"), "line of s3cr")
}

func TestASecretNeverLeavesTheWorker(t *testing.T) {
	const token = "tok-0123456789abcdef"
	bothWays(t, func(t *testing.T, r *rig) {
		run := func(script string, outputs ...string) *outcome {
			o := r.run(action{
				script: script, inputs: tree{"f": "1"}, command: &repb.Command{OutputPaths: outputs},
				props: []string{hostTools, keep("target"), lease.PropCollect + "=*.xml"},
				under: &lease.Conditions{Secrets: map[string]string{"TOKEN": token}, Capture: lease.Capture_CAPTURE_ALWAYS},
			})
			if r.blobs.Mention(token) || strings.Contains(o.streamed.String()+o.message+prototext.Format(o.ActionResult), token) {
				t.Errorf("the secret got out of: %s", script)
			}
			return o
		}
		o := run(`printf 'a %s' "${TOKEN%???}"; sleep 0.05; echo def b; echo $TOKEN >&2; echo "<x>$TOKEN</x>" >r.xml
			echo $TOKEN >f; touch $TOKEN; ln -s $TOKEN link; printf ok >fine; mkdir -p target; echo $TOKEN | tee target/t >"$HOME/t"`)
		equal(t, "logs", o.streamed.String()+o.stdout+o.stderr, "a *** b\na *** b\n***\n")
		equal(t, "report", r.text(o.report.GetCollected()[0].GetDigest()), "<x>***</x>\n")
		equal(t, "changes", changesOf(r, o), "file fine=ok false deleted []")
		contains(t, "notes", o.notes(), "f holds a secret")

		for _, script := range []string{
			"echo $TOKEN >out", "mkdir out; touch out/$TOKEN", "ln -s $TOKEN out",
			"mkdir out; dd if=/dev/null of=out/big bs=1 seek=8388600 2>/dev/null; echo $TOKEN >>out/big",
		} {
			o := run(script, "out")
			equal(t, script, o.GetExitCode(), 1)
			contains(t, "log", o.stdout, "holds a secret")
			equal(t, "outputs", outputsOf(r, o), "")
		}
		r.pass(action{script: `test ! -e target; test ! -e "$HOME/t"; test -z "$TOKEN"`, props: []string{hostTools, keep("target")}})
	})
}
