//go:build !linux

package sandbox

import (
	"context"
	"errors"
	"net"
)

var errNoNamespaces = errors.New("isolation needs Linux namespaces; run a worker on Linux to isolate tasks")

// Main does nothing on this system.
func Main() {}

// Probe reports that this system cannot isolate.
func Probe() error { return errNoNamespaces }

// ProbeCaps reports that this system cannot cap a command.
func ProbeCaps() error { return errNoNamespaces }

// Owner reports that commands run as the worker's own user.
func Owner() (id int, other bool) { return 0, false }

// A Box cannot be started on this system.
type Box struct{}

// Start always fails on this system.
func Start(Spec) (*Box, error) { return nil, errNoNamespaces }

// Run always fails on this system.
func (*Box) Run(context.Context, *Command) (Exit, error) { return Exit{}, errNoNamespaces }

// Listeners returns none.
func (*Box) Listeners() []net.Listener { return nil }

// Spent is always true.
func (*Box) Spent() bool { return true }

// Close does nothing.
func (*Box) Close() {}

// Memory returns zero: it is not known on this system.
func Memory() int64 { return 0 }
