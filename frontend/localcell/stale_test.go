package localcell

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestOtherTool(t *testing.T) {
	root := t.TempDir()
	for _, name := range []string{"system/node", "system/git", "nvm/node", "cargo/rustc", "core/git", "repo/node_modules/.bin/jest"} {
		path := filepath.Join(root, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, nil, 0o755); err != nil {
			t.Fatal(err)
		}
	}
	if err := os.Symlink("system", filepath.Join(root, "alias")); err != nil {
		t.Fatal(err)
	}
	list := func(names string) string {
		dirs := strings.Fields(names)
		for i, dir := range dirs {
			dirs[i] = filepath.Join(root, dir)
		}
		return strings.Join(dirs, string(filepath.ListSeparator))
	}
	t.Setenv("GIT_EXEC_PATH", list("core"))
	for _, c := range []struct{ caller, cell, want string }{
		{"system", "system", ""},
		{"nvm system", "system", "node"},
		{"system", "nvm system", "node"},
		{"system nvm", "nvm system", "node"},
		{"system nvm", "system", ""},
		{"system cargo", "system", "rustc"},
		{"system", "cargo system", ""},
		{"absent alias", "system", ""},
		{"core repo/node_modules/.bin system", "system", ""},
	} {
		t.Setenv("PATH", list(c.caller))
		if got := (State{Path: list(c.cell)}).OtherTool(); got != c.want {
			t.Errorf("caller %q, cell %q: got %q, want %q", c.caller, c.cell, got, c.want)
		}
	}
}

func TestNewerFormatIsRefused(t *testing.T) {
	dir := t.TempDir()
	if err := writeJSON(filepath.Join(dir, portsFile), ports{Version: formatVersion + 1}); err != nil {
		t.Fatal(err)
	}
	claimed, err := Claim(dir)
	if err != nil {
		t.Fatal(err)
	}
	defer claimed.Close()
	if _, _, err := claimed.Listen("", ""); err == nil || !strings.Contains(err.Error(), "upgrade ciresk") {
		t.Errorf("got %v", err)
	}
}
