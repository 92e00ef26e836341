// Package toolchain says which tools a worker has, and fetches those that an
// action pins.
//
// Invariants:
//   - An identity changes whenever the tools behind it do. Identical machines
//     agree on it, and the ciresk binary is no part of it.
//   - Nothing handed to a task holds a credential, a whole home directory or
//     the worker's data.
//   - An install is either complete or absent, and never changes afterwards.
package toolchain

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
)

// formatVersion covers every record that the package stores.
const formatVersion = 1

// Options configure a [Set]. The zero value describes this process.
type Options struct {
	// Environ is the worker's environment; nil means os.Environ.
	Environ []string
	// Private lists folders that no mount may reveal, such as the worker's data.
	Private []string
	// Transport carries image pulls, and so decides which addresses a manifest
	// can make the worker reach. Without one, images are refused.
	Transport http.RoundTripper
	// MayLogIn reports whether an organization's images may be pulled with the
	// worker's registry logins. Nil means that none may.
	MayLogIn func(org string) bool
}

// Host is what a task needs to use the worker's own tools. Callers share it,
// and must not change it.
type Host struct {
	// Tools identifies the "system" and each known toolchain.
	Tools map[string]string
	// Path lists the folders of the task's PATH.
	Path []string
	// Env holds mirror, CA and version manager settings, as NAME=VALUE.
	Env []string
	// Mounts are files and folders outside the system's, to show read-only at
	// the same path. None is inside another; any may be reached through a link.
	Mounts []string
	// HomeFiles are settings for the task's home, by slash-separated path.
	HomeFiles map[string][]byte
	// Registries are the hosts that the package managers' settings name, with
	// their ports if given. [Set.Registries] adds the built-in defaults.
	Registries []string
}

// A Set is the tools of one worker. It is safe for concurrent use.
type Set struct {
	dir     string
	env     environ
	private []string
	images  puller
	shelf   *shelf

	mu      sync.Mutex
	current *snapshot
	watch   *watch
}

// Open keeps its records and installs in dir.
func Open(dir string, opts Options) (*Set, error) {
	dir, err := filepath.Abs(dir)
	if err == nil {
		err = os.MkdirAll(dir, 0o755)
	}
	if err != nil {
		return nil, fmt.Errorf("open the toolchain folder: %w", err)
	}
	if opts.Environ == nil {
		opts.Environ = os.Environ()
	}
	s := &Set{dir: dir, env: parseEnviron(opts.Environ), private: append([]string{dir}, opts.Private...)}
	s.images = puller{transport: opts.Transport, mayLogIn: opts.MayLogIn}
	if s.shelf, err = openShelf(dir); err != nil {
		return nil, fmt.Errorf("open the toolchain folder: %w", err)
	}
	s.current = s.loadSnapshot()
	return s, nil
}

// Close ends any download. Finished installs stay on disk.
func (s *Set) Close() {
	s.shelf.close()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.watch.close()
	s.watch = nil
}

// Host is current as of the call.
func (s *Set) Host() Host {
	return s.snapshot().Host
}

func (s *Set) snapshot() *snapshot {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.watch.quiet() {
		return s.current
	}
	// The watch starts before the stamps are compared, so that no change can
	// fall between the two.
	if s.current != nil {
		s.watch = s.watch.renew(s.current.Stamps)
		if s.current.Stamps.hold() {
			return s.current
		}
	}
	s.current = s.survey()
	s.watch = s.watch.renew(s.current.Stamps)
	if !s.current.Stamps.hold() {
		s.watch.close()
		s.watch = nil
	}
	// A record that cannot be written only costs the next start a survey.
	_ = writeRecord(s.snapshotFile(), s.current)
	return s.current
}

// A snapshot is one survey of the host, with the evidence that it rests on.
type snapshot struct {
	Version  int
	Inputs   string
	Stamps   stamps
	Host     Host
	Installs []install

	askOnce    sync.Once
	registries []string
}

func (s *Set) snapshotFile() string { return filepath.Join(s.dir, "host.json") }

// inputs digests what a survey depends on besides files that it stamps. The
// binary is among them because another release may survey differently.
func (s *Set) inputs() string {
	self, _ := os.Executable()
	parts := append([]string{fmt.Sprint(stampOf(self))}, s.private...)
	for _, name := range surveyedVariables() {
		parts = append(parts, s.env[name])
	}
	return digest(parts...)
}

func (s *Set) loadSnapshot() *snapshot {
	var snap snapshot
	data, err := os.ReadFile(s.snapshotFile())
	if err != nil || json.Unmarshal(data, &snap) != nil || snap.Version != formatVersion || snap.Inputs != s.inputs() {
		return nil
	}
	return &snap
}

func writeRecord[T any](path string, record T) error {
	data, err := json.Marshal(record)
	if err != nil {
		return err
	}
	f, err := os.CreateTemp(filepath.Dir(path), ".record-*")
	if err != nil {
		return err
	}
	defer os.Remove(f.Name())
	if _, err := f.Write(data); err != nil {
		f.Close()
		return err
	}
	if err := f.Close(); err != nil {
		return err
	}
	return os.Rename(f.Name(), path)
}

type environ map[string]string

func parseEnviron(list []string) environ {
	env := environ{}
	for _, entry := range list {
		name, value, _ := strings.Cut(entry, "=")
		env[name] = value
	}
	return env
}

// dir returns the folder that a variable names, or else its default below the home.
func (e environ) dir(name, inHome string) string {
	if filepath.IsAbs(e[name]) {
		return filepath.Clean(e[name])
	}
	if !filepath.IsAbs(e["HOME"]) {
		return ""
	}
	return filepath.Join(e["HOME"], inHome)
}

func (e environ) list() []string {
	list := make([]string, 0, len(e))
	for _, name := range sortedKeys(e) {
		list = append(list, name+"="+e[name])
	}
	return list
}
