// Package localcell is both ends of a cell's data directory: the cell claims
// it and says where it listens, and commands find, start and stop that cell.
//
// Invariants: a directory has at most one cell. A cell holds the serving lock
// only while its ports are its own, and a connection is used only if that lock
// outlived its opening, so the token never reaches a process that took over a
// port. A cell that a person runs in the foreground is never replaced.
package localcell

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/ciresk/ciresk/frontend/home"
)

// The files of a data directory.
const (
	claimLock   = "cell.lock"    // held for the cell's whole life
	servingLock = "serving.lock" // held while the state is true
	startLock   = "start.lock"   // held by the command that starts or stops the cell
	stateFile   = "state.json"   // outlives a crash, but not an orderly stop
	portsFile   = "ports.json"
	TokenFile   = "token"
	logFile     = "cell.log"
)

const formatVersion = 1

// ErrNotRunning reports that no cell serves a data directory.
var ErrNotRunning = errors.New("the local cell is not running")

// Dir returns the local cell's data directory.
func Dir() (string, error) {
	dir, err := home.Dir()
	return filepath.Join(dir, "cell"), err
}

// LogPath returns where a cell in the background writes its log.
func LogPath(dir string) string { return filepath.Join(dir, logFile) }

// State is what a cell publishes about itself.
type State struct {
	Version   int       `json:"version"`
	PID       int       `json:"pid"`
	URL       string    `json:"url"`
	GRPC      string    `json:"grpc"`
	StartedAt time.Time `json:"started_at"`
	// Address is where the HTTP listener is bound; URL may be a public name.
	Address    string `json:"address"`
	Background bool   `json:"background"`
	Binary     string `json:"binary"`
	Path       string `json:"path"`
}

// Status returns the state of the cell that serves dir, or [ErrNotRunning].
func Status(dir string) (State, error) {
	// The lock comes first: a cell writes its state before it takes the lock,
	// so what is read afterwards is never older than the holder.
	var s State
	if _, held, err := holder(filepath.Join(dir, servingLock)); err != nil {
		return s, err
	} else if !held {
		return s, ErrNotRunning
	}
	err := readJSON(filepath.Join(dir, stateFile), &s, &s.Version)
	if errors.Is(err, fs.ErrNotExist) {
		return s, ErrNotRunning
	}
	return s, err
}

// Token returns the administrator's token of the cell in dir.
func Token(dir string) (string, error) {
	data, err := os.ReadFile(filepath.Join(dir, TokenFile))
	return strings.TrimSpace(string(data)), err
}

func readJSON(path string, v any, version *int) error {
	data, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	if err := json.Unmarshal(data, v); err != nil {
		return fmt.Errorf("read %s: %w; delete the file", path, err)
	}
	if *version > formatVersion {
		return fmt.Errorf("%s has format %d, and this release reads up to %d; upgrade ciresk", path, *version, formatVersion)
	}
	return nil
}

func writeJSON(path string, v any) error {
	data, err := json.Marshal(v)
	if err != nil {
		return err
	}
	return home.WriteFile(path, append(data, '\n'))
}
