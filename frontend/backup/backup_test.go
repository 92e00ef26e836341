package backup_test

import (
	"bytes"
	"crypto/rand"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/ciresk/ciresk/frontend/backup"
)

func TestARestoreIsWholeOrNothing(t *testing.T) {
	content := make([]byte, 300_000)
	rand.Read(content)
	archive := func(name string) []byte {
		var b bytes.Buffer
		if err := backup.Write(&b, func(a *backup.Archive) error { return a.Add(name, int64(len(content)), bytes.NewReader(content)) }); err != nil {
			t.Fatal(err)
		}
		return b.Bytes()
	}
	good := archive("store/pack")
	flipped := slices.Clone(good)
	flipped[len(good)/2] ^= 1
	dir := filepath.Join(t.TempDir(), "data")
	for name, bad := range map[string][]byte{
		"empty": nil, "cut in half": good[:len(good)/2], "cut at the end": good[:len(good)-2], "flipped": flipped, "escaping": archive("../../out"),
	} {
		_, err := backup.Restore(bytes.NewReader(bad), dir)
		if left, _ := os.ReadDir(dir); err == nil || len(left) > 0 {
			t.Errorf("%s: got error %v and files %v, want an error and none", name, err, left)
		}
	}

	if _, err := backup.Restore(bytes.NewReader(good), dir); err != nil {
		t.Fatal(err)
	}
	if _, err := backup.Restore(bytes.NewReader(archive("other")), dir); err == nil {
		t.Error("a restore went into a folder that was in use")
	}
	if got, err := os.ReadFile(filepath.Join(dir, "store", "pack")); !bytes.Equal(got, content) {
		t.Errorf("restored %d bytes (%v), want %d", len(got), err, len(content))
	}
}
