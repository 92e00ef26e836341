package main

import (
	"fmt"
	"os"
	"path/filepath"
)

const turboVersion, nxVersion = "2.11.18", "24.2.1"

// peerFiles give each peer one cached task, `true`, over the whole tree.
func peerFiles() []string {
	return []string{
		"package.json", `{"name": "bench", "private": true, "packageManager": "npm@10.0.0"}`,
		"turbo.json", `{"futureFlags": {"experimentalTaskCommand": true}, "tasks": {"check": {"command": ["true"], "outputs": []}}}`,
		"nx.json", `{"analytics": false, "neverConnectToCloud": true}`,
		"project.json", `{"name": "bench", "targets": {"check": {"command": "true", "cache": true, "inputs": ["{workspaceRoot}/**/*"]}}}`,
	}
}

// modules returns the folder into which npm has installed the peers.
func (b *bench) modules() (string, error) {
	dir := filepath.Join(b.cache, "turbo-"+turboVersion+"-nx-"+nxVersion)
	if _, err := os.Stat(dir); err != nil {
		fmt.Fprintln(os.Stderr, "installing turbo and nx")
		fresh := filepath.Join(b.work, "peers")
		if err := writeFiles(fresh, "package.json", "{}"); err != nil {
			return "", err
		}
		if _, err := b.command(fresh, "npm", "install", "--no-audit", "--no-fund", "--ignore-scripts", "turbo@"+turboVersion, "nx@"+nxVersion).run(); err != nil {
			return "", err
		}
		if err := os.Rename(fresh, dir); err != nil {
			return "", err
		}
	}
	return filepath.Join(dir, "node_modules"), nil
}

// peer returns a tool's check of dir at its fastest, and what ends its daemon.
func (b *bench) peer(name, dir string) (check command, label string, stop func(), err error) {
	modules, err := b.modules()
	if err != nil {
		return check, "", nil, err
	}
	switch name {
	case "turbo":
		// The native binary, without the Node script that usually starts it.
		binaries, _ := filepath.Glob(filepath.Join(modules, "@turbo", "*", "bin", "turbo"))
		if len(binaries) == 0 {
			return check, "", nil, fmt.Errorf("%s holds no turbo binary for this system", modules)
		}
		check = b.command(dir, binaries[0], "--skip-infer", "run", "check", "--single-package").
			with("TURBO_TELEMETRY_DISABLED=1", "TURBO_NO_UPDATE_NOTIFIER=1", "DO_NOT_TRACK=1")
		return check, "turbo " + turboVersion, func() {}, nil
	case "nx":
		if err := os.MkdirAll(filepath.Join(dir, "node_modules"), 0o755); err != nil {
			return check, "", nil, err
		}
		if err := os.Symlink(filepath.Join(modules, "nx"), filepath.Join(dir, "node_modules", "nx")); err != nil && !os.IsExist(err) {
			return check, "", nil, err
		}
		nx := func(args ...string) command {
			return b.command(dir, append([]string{filepath.Join(modules, ".bin", "nx")}, args...)...).
				with("NX_DAEMON=true", "NX_NO_CLOUD=true", "NX_TUI=false", "DO_NOT_TRACK=1")
		}
		return nx("run", "bench:check"), "nx " + nxVersion + ", daemon", nx("daemon", "--stop").cleanUp, nil
	}
	return check, "", nil, fmt.Errorf("there is no peer %q; choose from turbo, nx", name)
}

// timePeers times each peer once for each of changes, where nil leaves the tree as it is.
func (b *bench) timePeers(t tree, changes ...func() error) ([][]figure, error) {
	figures := make([][]figure, len(changes))
	for _, name := range b.peers {
		check, label, stop, err := b.peer(name, t.dir)
		if err != nil {
			return nil, err
		}
		for i := 0; i < len(changes) && err == nil; i++ {
			var ms float64
			ms, err = b.median(check, changes[i])
			figures[i] = append(figures[i], figure{label, ms})
		}
		if stop(); err != nil {
			return nil, err
		}
	}
	return figures, nil
}
