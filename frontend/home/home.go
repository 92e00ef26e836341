// Package home locates a person's local state, and starts the background
// processes that keep it: the local cell and watchers.
//
// Invariants: only the environment decides where the state is, never a file in
// a repository; only its owner can read it; a background process holds no
// descriptor, directory or identity of the command that started it.
package home

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
)

// Variable moves all local state.
const Variable = "CIRESK_HOME"

// Dir returns the absolute path of the local state. It creates nothing.
func Dir() (string, error) {
	if dir := os.Getenv(Variable); dir != "" {
		return filepath.Abs(dir)
	}
	if state := os.Getenv("XDG_STATE_HOME"); filepath.IsAbs(state) {
		return filepath.Join(state, "ciresk"), nil
	}
	user, err := os.UserHomeDir()
	if err != nil {
		return "", fmt.Errorf("find a place for local state: %w; set %s to a folder", err, Variable)
	}
	return filepath.Abs(filepath.Join(user, ".local", "state", "ciresk"))
}

// WriteFile replaces path in one step with a file that only its owner can
// read, and creates the folders above it.
func WriteFile(path string, data []byte) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	f, err := os.CreateTemp(filepath.Dir(path), "."+filepath.Base(path)+"-*")
	if err != nil {
		return err
	}
	_, err = f.Write(data)
	if err = errors.Join(err, f.Sync(), f.Close()); err == nil {
		err = os.Rename(f.Name(), path)
	}
	if err != nil {
		return errors.Join(err, os.Remove(f.Name()))
	}
	return nil
}
