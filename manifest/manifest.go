// Package manifest reads and checks .ciresk/ci.yaml.
//
// A [Manifest] that [Parse] returned is whole: every task runs something or
// needs a task that does, needs form no cycle, no path leaves the tree, and
// defaults are filled in. It is never changed afterwards, so it may be shared.
// Values keep the text that was typed: `go: 1.20` is "1.20", not a number.
package manifest

import (
	"fmt"
	"strings"
	"time"
)

// Path is where a manifest lies, relative to the folder that its tasks run in.
const Path = ".ciresk/ci.yaml"

// Version is the newest format that this release reads.
const Version = 1

// DefaultTimeout applies to a task that names none.
const DefaultTimeout = 30 * time.Minute

// The limits of a manifest.
const (
	MaxBytes   = 1 << 20
	MaxTasks   = 1000
	MaxTargets = 10000
	MaxShards  = 256
	MaxRetries = 10
	MaxTimeout = 24 * time.Hour
	// MaxRuns bounds the shards of all tasks together.
	MaxRuns = 5000
	// MaxExpandedBytes bounds the manifest with its aliases written out and
	// its top-level settings repeated in each task.
	MaxExpandedBytes = 16 << 20
)

// A Manifest declares the tasks of one project.
type Manifest struct {
	// File is the name that errors use.
	File string
	// Tasks are in the order written.
	Tasks   []*Task
	Targets Targets
	Guard   Guard
	// Warnings point at settings that are valid but probably not meant.
	Warnings []*Error

	shared Settings
	byName map[string]*Task
}

// Settings may stand at the top of the manifest or on a task, whose own win.
type Settings struct {
	// Toolchains maps a tool's name to its version.
	Toolchains map[string]string
	Image      string
	Env        map[string]string
	Network    Network
}

// A Task is a command, or without Run a group of the tasks that it needs.
type Task struct {
	Name  string
	Run   string
	Needs []string
	Settings

	// Inputs are globs; see [Task.InputMatcher].
	Inputs []string
	// Outputs are clean paths below the task's folder.
	Outputs []string
	// Keep may hold wildcards; see [Task.KeepFolders].
	Keep []string
	// Reports are globs; see [Task.ReportGlobs].
	Reports []string
	// Cache is the key as written. Secrets rule out caching whatever it says.
	Cache   bool
	Secrets []string

	TargetsArg, FullArg string

	// Shards is at least 1.
	Shards, Retries int
	Timeout         time.Duration
	// CPU counts vCPUs and Memory bytes. Zero leaves the cap to the worker.
	CPU      float64
	Memory   int64
	Platform map[string]string

	// aroundTargets is Run, cut at each place where targets go.
	aroundTargets []string
}

// A Network is "none", "public", or sorted hosts joined by commas. It is empty
// when the manifest leaves the choice to the cell.
type Network string

// The networks that are not a list of hosts.
const (
	NetworkNone   Network = "none"
	NetworkPublic Network = "public"
)

// Hosts returns the hosts, if n is a list.
func (n Network) Hosts() []string {
	if n == "" || n == NetworkNone || n == NetworkPublic {
		return nil
	}
	return strings.Split(string(n), ",")
}

// An Ecosystem is a kind of project whose targets can be discovered.
type Ecosystem string

// The ecosystems. NPM covers pnpm, yarn and bun too.
const (
	Go    Ecosystem = "go"
	Cargo Ecosystem = "cargo"
	NPM   Ecosystem = "npm"
)

// Targets are discovered, declared or absent.
type Targets struct {
	Discover Ecosystem
	Declared []Target
}

// A Target owns the files that its globs match, and is affected by its Deps.
type Target struct {
	Name  string
	Paths []string
	Deps  []string
}

// Guard configures the command guard of the agent hooks.
type Guard struct {
	Deny []DenyRule
}

// A DenyRule refuses commands that start with the words of Command, and names what to Use.
type DenyRule struct {
	Command, Use string
}

// An Error is a fault at one place in a manifest. Line and Column start at 1.
type Error struct {
	File         string
	Line, Column int
	Message      string
}

func (e *Error) Error() string {
	return fmt.Sprintf("%s:%d:%d: %s", e.File, e.Line, e.Column, e.Message)
}
