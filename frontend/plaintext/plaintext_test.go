package plaintext

import (
	"bytes"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"
)

var cleaned = map[string]string{
	"plain\ttext, café 日本 👩\u200d💻\n":                 "plain\ttext, café 日本 👩\u200d💻\n",
	"\x1b[1;31mred\x1b[0m\x1b[?25l\x1b(B":             "red",
	"\x1b]0;title\ashown":                             "shown",
	"\x1b]8;;https://a.test\x1b\\link\x1b]8;;\x1b\\":  "link",
	"\x1b]52;c;never ends\nnext line":                 "\nnext line",
	"cut off \x1b[3":                                  "cut off ",
	"one\r\ntwo\r\r\n":                                "one\ntwo\n",
	"kept\n 10%\r 50%\r\x1b[K100%\r\nend\r":           "kept\n100%\nend",
	"a\x00b\x08c\x7fd\u009be":                         "abcde",
	"bad \xff\xfe\xc3 bytes":                          "bad \ufffd bytes",
	"if (admin\u202e \u2066) {\u2028hidden\U000e0041": "if (admin\ufffd \ufffd) {\ufffdhidden\ufffd",
}

func TestClean(t *testing.T) {
	for raw, want := range cleaned {
		if got := Clean(raw); got != want {
			t.Errorf("Clean(%q) = %q, want %q", raw, got, want)
		}
	}
}

func TestCutEndsOnACharacter(t *testing.T) {
	for maxBytes, want := range []string{"", "a", "a", "aé", "aé", "aé", "aé", "aé💻", "aé💻"} {
		if got := Cut("aé💻", maxBytes); got != want {
			t.Errorf("Cut to %d = %q, want %q", maxBytes, got, want)
		}
	}
}

func streamed(t *testing.T, raw string, step int) string {
	t.Helper()
	var out bytes.Buffer
	w := NewWriter(&out)
	for ; raw != ""; raw = raw[min(step, len(raw)):] {
		if _, err := w.Write([]byte(raw[:min(step, len(raw))])); err != nil || len(w.held) > maxHeld {
			t.Fatalf("holding %d bytes: %v", len(w.held), err)
		}
	}
	if err := w.Flush(); err != nil {
		t.Fatal(err)
	}
	return out.String()
}

func TestAVeryLongLineIsCleanedInPieces(t *testing.T) {
	for _, unit := range []string{"é\x1b[31m日", "日"} {
		raw := strings.Repeat(unit, 100000)
		if streamed(t, raw, 4099) != Clean(raw) {
			t.Errorf("streaming changed a long line of %q", unit)
		}
	}
}

func FuzzClean(f *testing.F) {
	for raw := range cleaned {
		f.Add(raw)
	}
	f.Fuzz(func(t *testing.T, raw string) {
		got := Clean(raw)
		unsafe := strings.ContainsFunc(got, func(r rune) bool {
			return unicode.IsControl(r) && r != '\n' && r != '\t' || unicode.Is(unicode.Bidi_Control, r)
		})
		if unsafe || !utf8.ValidString(got) || Clean(got) != got || strings.Count(got, "\n") != strings.Count(raw, "\n") {
			t.Fatalf("Clean(%q) = %q", raw, got)
		}
		if len(raw) < maxHeld && streamed(t, raw, 1) != got {
			t.Fatalf("streaming %q does not give %q", raw, got)
		}
	})
}
