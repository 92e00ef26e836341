package toolchain

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"
)

// A machine is a home directory with tools in it, and a worker's settings.
type machine struct {
	t    *testing.T
	home string
	opts Options
}

// newMachine takes PATH's folders from the home. In env, ~ is the home.
func newMachine(t *testing.T, path string, env ...string) *machine {
	m := &machine{t: t, home: realPath(t.TempDir())}
	for _, entry := range append(env, "HOME=~", "PATH=~/"+strings.ReplaceAll(path, ":", ":~/")) {
		m.opts.Environ = append(m.opts.Environ, strings.ReplaceAll(entry, "~", m.home))
	}
	return m
}

func (m *machine) must(err error) {
	m.t.Helper()
	if err != nil {
		m.t.Fatal(err)
	}
}

func (m *machine) path(name string) string { return filepath.Join(m.home, name) }

func (m *machine) write(name, text string) {
	m.t.Helper()
	m.must(os.MkdirAll(filepath.Dir(m.path(name)), 0o755))
	m.must(os.WriteFile(m.path(name), []byte(strings.ReplaceAll(text, "~", m.home)), 0o755))
}

func (m *machine) program(name, says string) { m.write(name, "#!/bin/sh\necho '"+says+"'\n") }

func (m *machine) link(name, target string) {
	m.t.Helper()
	m.must(os.MkdirAll(filepath.Dir(m.path(name)), 0o755))
	_ = os.Remove(m.path(name))
	m.must(os.Symlink(target, m.path(name)))
}

func (m *machine) open() *Set {
	m.t.Helper()
	s, err := Open(m.path("data/toolchains"), m.opts)
	m.must(err)
	m.t.Cleanup(s.Close)
	return s
}

// settle returns the host once its files are old enough for a survey to be kept.
func (m *machine) settle(s *Set) Host {
	for deadline := time.Now().Add(time.Minute); !s.snapshot().Stamps.hold(); {
		if time.Now().After(deadline) {
			m.t.Fatal("the survey never holds")
		}
	}
	return s.Host()
}

func developersMachine(t *testing.T) *machine {
	m := newMachine(t, "bin:.cargo/bin:.pyenv/shims:.nvm/versions/node/v20.1.0/bin:.local/bin:go/bin:sdk/current/bin:later/bin::data/bin")
	m.opts.Private = []string{m.path("data")}
	for name, says := range map[string]string{
		"bin/script": "one", "bin/ciresk": "1", "go/bin/linter": "", "data/bin/private": "", ".local/share/pipx/venvs/fmt/bin/fmt": "",
		".cargo/bin/rustup": "proxy", ".cargo/bin/rustc": "proxy", ".pyenv/shims/python3": "shim", "sdk/go1.21.3/bin/go": "", "sdk/go1.22.0/bin/go": "",
		".rustup/toolchains/stable-x/bin/rustc": "rustc 1.80.1 (abc)", ".rustup/toolchains/nightly-x/bin/rustc": "rustc 1.82.0-nightly (def)",
		".pyenv/versions/3.11.7/bin/python3": "Python 3.11.7", ".pyenv/versions/3.9.2/bin/python3": "Python 3.9.2", ".pyenv/versions/3.9.18/bin/python3": "Python 3.9.18",
		".nvm/versions/node/v20.1.0/bin/node": "v20.1.0",
	} {
		m.program(name, says)
	}
	for name, text := range map[string]string{
		".rustup/settings.toml": `default_toolchain = "stable-x"`, ".pyenv/version": "3.11.7\n", ".pyenv/versions/3.11.7/lib/python3.11/site-packages/a-1.dist-info/RECORD": "",
		"sdk/go1.21.3/VERSION": "go1.21.3\n", "sdk/go1.21.3/pkg/tool/x/compile": "a", "sdk/go1.22.0/VERSION": "go1.22.0\n", ".nvm/versions/node/v20.1.0/lib/node_modules/npm/package.json": "1",
	} {
		m.write(name, text)
	}
	m.link("sdk/current", "go1.21.3")
	m.link(".local/bin/fmt", "../share/pipx/venvs/fmt/bin/fmt")
	return m
}

func TestIdenticalMachinesAgreeAndShimsAreSeenThrough(t *testing.T) {
	a, b := developersMachine(t).open().Host().Tools, developersMachine(t).open().Host().Tools
	if !maps.Equal(a, b) {
		t.Errorf("two homes give\n%v and\n%v", a, b)
	}
	for name, version := range map[string]string{"go": "1.21.3", "rust": "1.80.1", "python": "3.11.7", "node": "20.1.0"} {
		if !strings.HasPrefix(a[name], version+" ") {
			t.Errorf("%s is %q, want version %s", name, a[name], version)
		}
	}
}

func TestEveryChangeOfToolsIsSeenAtOnce(t *testing.T) {
	m := developersMachine(t)
	watched := m.open()
	for _, c := range []struct {
		what, part string
		change     func()
	}{
		{"a script rewritten to the same size and time", "system", func() {
			info, _ := os.Stat(m.path("bin/script"))
			m.program("bin/script", "two")
			m.must(os.Chtimes(m.path("bin/script"), info.ModTime(), info.ModTime()))
		}},
		{"a new program", "system", func() { m.program("go/bin/new", "") }},
		{"a folder of PATH that appears", "system", func() { m.program("later/bin/tool", "") }},
		{"the target of a link", "system", func() { m.program(".local/share/pipx/venvs/fmt/bin/fmt", "new") }},
		{"a Python package", "system", func() { m.write(".pyenv/versions/3.11.7/lib/python3.11/site-packages/b-1.dist-info/RECORD", "") }},
		{"a global npm package", "system", func() { m.write(".nvm/versions/node/v20.1.0/lib/node_modules/npm/package.json", "2") }},
		{"a toolchain that is not the default", "system", func() { m.program(".rustup/toolchains/nightly-x/bin/rustc", "rustc 1.83.0-nightly") }},
		{"a mirror", "system", func() { m.write(".npmrc", "registry=https://mirror.example") }},
		{"the compiler behind go", "go", func() { m.write("sdk/go1.21.3/pkg/tool/x/compile", "b") }},
		{"a link to a folder", "go", func() { m.link("sdk/current", "go1.22.0") }},
		{"rustup's default", "rust", func() { m.write(".rustup/settings.toml", `default_toolchain = "nightly"`) }},
		{"pyenv's default", "python", func() { m.write(".pyenv/version", "3.9.2") }},
		{"ciresk itself", "", func() { m.program("bin/ciresk", "another release") }},
		{"a file that is no tool", "", func() { m.write("notes", "x") }},
	} {
		before := m.settle(watched).Tools
		restarted := m.open()
		c.change()
		after := watched.Host().Tools
		if c.part == "" && !maps.Equal(before, after) || c.part != "" && before[c.part] == after[c.part] {
			t.Errorf("%s: from %v to %v", c.what, before, after)
		}
		if fresh, stamped := watched.survey().Host.Tools, restarted.Host().Tools; !maps.Equal(after, fresh) || !maps.Equal(stamped, fresh) {
			t.Errorf("%s: watched %v, after a restart %v, surveyed %v", c.what, after, stamped, fresh)
		}
		restarted.Close()
	}
}

func TestRestartStartsNoTool(t *testing.T) {
	m := newMachine(t, "bin")
	m.write("bin/node", "#!/bin/sh\necho v20.0.0; echo >> ~/calls\n")
	before := m.settle(m.open())
	m.must(os.Remove(m.path("calls")))
	after := m.open().Host()
	if _, err := os.Stat(m.path("calls")); err == nil || !maps.Equal(before.Tools, after.Tools) {
		t.Errorf("node ran again, or %v became %v", before.Tools, after.Tools)
	}
}

func TestMountsShowToolsAndNothingElse(t *testing.T) {
	m := developersMachine(t)
	hidden := []string{".ssh/id", ".cargo/credentials.toml", ".local/share/keyrings/login", "go/pkg/mod/private.go", "data/bin/private", ".nvm/versions/node/v20.1.0/etc/npmrc", "notes"}
	for _, name := range hidden {
		m.write(name, "x")
	}
	host := m.open().Host()
	shown := func(name string) bool {
		return slices.ContainsFunc(host.Mounts, func(dir string) bool { return within(m.path(name), dir) })
	}
	for _, name := range hidden {
		if shown(name) {
			t.Errorf("%s is among %q", name, host.Mounts)
		}
	}
	for _, name := range []string{"bin/script", ".cargo/bin/rustc", ".rustup/settings.toml", ".pyenv/versions", ".nvm/versions/node/v20.1.0/lib", "sdk/current/pkg", ".local/share/pipx/venvs/fmt/bin/fmt"} {
		if !shown(name) {
			t.Errorf("%s is not among %q", name, host.Mounts)
		}
	}
}

func TestSettingsAreForwardedWithoutCredentials(t *testing.T) {
	m := newMachine(t, "bin", "GOPROXY=https://me:SECRET@go.example/a,https://u:SE,CRET@second.example|direct", "NPM_TOKEN=SECRET",
		"SSL_CERT_FILE=~/ca.pem", "NODE_EXTRA_CA_CERTS=~/with-key.pem", "SSL_CERT_DIR=~")
	m.write("ca.pem", "CERTIFICATE")
	m.write("with-key.pem", "CERTIFICATE, PRIVATE KEY")
	m.write(".config/go/env", "GOPRIVATE=corp.example\nGOAUTH=SECRET\n")
	m.write(".npmrc", "\ufeffregistry=https://npm.example:8443/\r\n@corp:registry=https://SECRET@corp.example/\r\n//npm.example/:_authToken=SECRET\r\n")
	m.write(".config/pip/pip.conf", "[global]\nindex-url = https://u:SECRET@pip.example/simple?token=SECRET\nextra-index-url =\n  https://u:SECRET@extra.example/\n")
	m.write(".cargo/config.toml", "[source.crates-io]\nreplace-with = 'm'\n[registries.m]\nindex = 'sparse+https://u:SECRET@cargo.example/'\ntoken = 'SECRET'\n")
	host := m.open().Host()
	all := fmt.Sprintf("%s %s %s", host.Env, host.HomeFiles, host.Registries)
	if strings.Contains(all, "CRET") || !slices.Equal(host.Mounts, []string{m.path("ca.pem")}) {
		t.Errorf("too much is shown: %s, mounts %q", all, host.Mounts)
	}
	for _, want := range []string{
		"GOPROXY=https://go.example/a,https://second.example|direct", "GOPRIVATE=corp.example", "PIP_INDEX_URL=https://pip.example/simple",
		"@corp:registry=https://corp.example/", "sparse+https://cargo.example/", "replace-with",
		"[cargo.example corp.example extra.example go.example npm.example:8443 pip.example second.example]",
	} {
		if !strings.Contains(all, want) {
			t.Errorf("no %q in %s", want, all)
		}
	}
}

func TestDefaultRegistriesAreAskedFor(t *testing.T) {
	m := newMachine(t, "bin")
	m.program("bin/npm", "https://npm.example/")
	m.program("bin/python3", "--index-url <url>  Base URL (default https://pip.example/simple). This")
	if got := m.open().Registries(); !slices.Equal(got, []string{"npm.example", "pip.example"}) {
		t.Errorf("got %q", got)
	}
}

func BenchmarkHost(b *testing.B) {
	s, err := Open(b.TempDir(), Options{})
	if err != nil {
		b.Fatal(err)
	}
	defer s.Close()
	b.Run("first", func(b *testing.B) {
		for b.Loop() {
			s.survey()
		}
	})
	b.Run("unchanged", func(b *testing.B) {
		for s.Host(); b.Loop(); {
			s.Host()
			s.Pins()
		}
	})
}
