package starter

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/ciresk/ciresk/e2e/need"
	"github.com/ciresk/ciresk/manifest"
)

// A checkout is a project on disk with its starter's test task.
type checkout struct {
	*testing.T
	dir, home string
	test      *manifest.Task
}

func checkOut(t *testing.T, listing string) checkout {
	t.Helper()
	tree := treeOf(listing)
	_, m := start(t, tree)
	plan, err := m.Plan("test")
	c := checkout{T: t, dir: t.TempDir(), home: t.TempDir()}
	if err == nil {
		err = os.CopyFS(c.dir, tree)
	}
	if err != nil {
		t.Fatal(err)
	}
	c.test = plan[0]
	return c
}

// runAfterWriting wants a script to end by printing the content of the file.
func (c checkout) runAfterWriting(name, content, script string) (output string) {
	c.Helper()
	if err := os.WriteFile(filepath.Join(c.dir, name), []byte(content), 0o644); err != nil {
		c.Fatal(err)
	}
	cmd := exec.Command(need.Tool(c.T, "bash"), "-e", "-o", "pipefail", "-c", script)
	cmd.Dir, cmd.Env = c.dir, []string{"PATH=" + os.Getenv("PATH"), "HOME=" + c.home, "YARN_OFFLINE=true", "npm_config_offline=true", "npm_config_update_notifier=false", "UV_OFFLINE=1"}
	out, err := cmd.CombinedOutput()
	if err != nil || !strings.HasSuffix(string(out), content) {
		c.Fatalf("with %q in %s: %v, %s", content, name, err, out)
	}
	return string(out)
}

func TestYarnCopiesAFolderAgainWhenItChanges(t *testing.T) {
	need.Tool(t, "yarn")
	c := checkOut(t, `
		package.json: {"packageManager": "yarn@1.22.22", "dependencies": {"lib": "file:./my lib"}, "scripts": {"test": "jest"}}
		my lib/package.json: {"name": "lib", "version": "1.0.0"}`)
	for i, content := range []string{"first", "first", "second"} {
		out := c.runAfterWriting("my lib/index.js", content, c.test.Env["INSTALL"]+"\ncat node_modules/lib/index.js")
		if installs := i != 1; strings.Contains(out, "yarn install") != installs {
			t.Errorf("run %d: want an install: %t, and got %s", i, installs, out)
		}
	}
}

func TestUvCopiesAFolderAgain(t *testing.T) {
	need.Tool(t, "uv")
	need.Tool(t, "python3")
	c := checkOut(t, `
		pyproject.toml: [project]|name = "app"|version = "1"|dependencies = ["lib"]|[tool.uv.sources]|lib = {path = "lib"}
		uv.lock:
		test_a.py:
		lib/pyproject.toml: [project]|name = "lib"|version = "1"|[build-system]|requires = ["uv_build"]|build-backend = "uv_build"
		lib/src/lib/__init__.py:`)
	command := strings.NewReplacer("--with pytest ", "", "python -m pytest", "sh -c 'cat .venv/lib/*/*/lib/__init__.py'").Replace(c.test.Command(nil, true))
	c.runAfterWriting("lib/src/lib/__init__.py", "first", "rm uv.lock; uv lock\n"+command)
	c.runAfterWriting("lib/src/lib/__init__.py", "second", command)
}

func TestInstallScriptsRunAgainWhenTheInstallIsSkipped(t *testing.T) {
	need.Tool(t, "npm")
	const generate = `cp $npm_config_local_prefix/schema $npm_config_local_prefix/node_modules/made`
	for name, scripts := range map[string][2]string{
		"in a member":      {`{}`, `{"postinstall": "` + generate + `"}`},
		"as install":       {`{"install": "` + generate + `"}`, `{}`},
		"in npm's order":   {`{"postinstall": "cp p/a/built node_modules/made"}`, `{"prepare": "cp ../../schema built"}`},
		"beside git hooks": {`{"prepare": "echo husky && ` + generate + `"}`, `{}`},
	} {
		t.Run(name, func(t *testing.T) {
			// The scripts come after the manifest was written.
			c := checkOut(t, `
				package.json: {"workspaces": ["p/*"], "scripts": {"test": "jest"}}
				p/a/package.json: {"name": "a"}`)
			c.runAfterWriting("package.json", `{"workspaces": ["p/*"], "scripts": `+scripts[0]+`}`, "cat package.json")
			c.runAfterWriting("p/a/package.json", `{"name": "a", "scripts": `+scripts[1]+`}`, "cat p/a/package.json")
			for _, schema := range []string{"first", "second"} {
				c.runAfterWriting("schema", schema, c.test.Env["INSTALL"]+"\ncat node_modules/made")
			}
		})
	}
}

func TestInstallScriptsThatAreTurnedOffStayOff(t *testing.T) {
	need.Tool(t, "npm")
	c := checkOut(t, `
		package.json: {"scripts": {"test": "jest", "prepare": "exit 1"}}
		.npmrc: ignore-scripts = true`)
	for range 2 {
		c.runAfterWriting("f", "done", c.test.Env["INSTALL"]+"\ncat f")
	}
}
