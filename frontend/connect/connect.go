// Package connect chooses the cell that a command talks to: the one named by
// CIRESK_CI_URL, else the one saved by `ciresk login`, else the local cell.
//
// Invariants: only the environment and the person's own state choose, never a
// file in a repository; a saved token goes only to the address that it was
// saved for; there is no default remote host.
package connect

import (
	"context"
	"errors"
	"os"
	"strings"

	"github.com/ciresk/ciresk/frontend/api"
	"github.com/ciresk/ciresk/frontend/client"
)

// The variables that choose a cell.
const (
	URLVariable      = "CIRESK_CI_URL"
	TokenVariable    = "CIRESK_CI_TOKEN"
	InsecureVariable = "CIRESK_CI_INSECURE"
	// GRPCVariable is the HOST:PORT of the cell's gRPC services.
	GRPCVariable = "CIRESK_CI_GRPC"
)

// Options say how a command will use the local cell.
type Options struct {
	// RunsTasks asks for a cell that finds the tools on this process's PATH.
	RunsTasks bool
	// Notef, if set, hears of a restart, and of one that has to wait.
	Notef func(format string, args ...any)
}

// Cell returns a client of the chosen cell. It starts the local one if need be.
func Cell(ctx context.Context) (*client.Client, error) { return CellFor(ctx, Options{}) }

// CellFor is [Cell] with options.
func CellFor(ctx context.Context, o Options) (*client.Client, error) {
	shared, err := Shared()
	if err != nil {
		return nil, err
	}
	token := strings.TrimSpace(os.Getenv(TokenVariable))
	if shared.URL == "" {
		state, err := Local(ctx, o)
		if err != nil {
			return nil, err
		}
		return localClient(state, token)
	}
	if _, err := client.CheckURL(shared.URL, shared.Insecure); err != nil {
		return nil, err
	}
	var refresh func(context.Context, string) (string, error)
	if token == "" {
		// With no token the request still goes out, so that a wrong address is
		// reported as one. If the cell does refuse it, Refresh says why.
		saved, _ := LoadCredentials(shared.URL)
		token = saved.Token
		refresh = func(ctx context.Context, refused string) (string, error) { return Refresh(ctx, shared.URL, refused) }
	}
	c := client.New(shared.URL, token)
	c.AllowCleartext, c.Refresh = shared.Insecure, refresh
	return c, nil
}

// Shared returns the settings of the shared cell in use. Their URL is empty if the local cell is.
func Shared() (Settings, error) {
	insecure := os.Getenv(InsecureVariable) == "1"
	if url := strings.TrimSpace(os.Getenv(URLVariable)); url != "" {
		return Settings{URL: canonical(url), Insecure: insecure}, nil
	}
	saved, err := LoadSettings()
	if errors.Is(err, ErrNoLogin) {
		return Settings{}, nil
	}
	saved.Insecure = saved.Insecure || insecure
	return saved, err
}

// Explain adds the fix to an error that an agent's sandbox is the likely cause of.
func Explain(err *api.Error, getenv func(string) string) *api.Error {
	if getenv("CODEX_SANDBOX_NETWORK_DISABLED") != "1" || err.Code != api.CodeUnavailable {
		return err
	}
	return api.Errorf(err.Code, "%s\nCodex's sandbox has no network, so no cell can be reached from it. Use the ciresk MCP tools, "+
		`or ask the user to add prefix_rule(pattern=["ciresk"], decision="allow") to ~/.codex/rules/default.rules`, err.Message)
}
