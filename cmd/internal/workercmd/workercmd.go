// Package workercmd wires a worker, its blob cache and its link to a cell into `ciresk worker`.
//
// Invariant: the first signal drains the worker, and stops no command.
package workercmd

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"strings"

	"github.com/urfave/cli/v2"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/ciresk/ciresk/cas/client"
	"github.com/ciresk/ciresk/cas/store"
	"github.com/ciresk/ciresk/execution/remote"
	"github.com/ciresk/ciresk/frontend/api"
	"github.com/ciresk/ciresk/frontend/connect"
	"github.com/ciresk/ciresk/frontend/home"
	"github.com/ciresk/ciresk/manifest"
	"github.com/ciresk/ciresk/worker"
	"github.com/ciresk/ciresk/worker/sandbox"
)

// Command returns `ciresk worker`.
func Command() *cli.Command {
	return &cli.Command{
		Name:  "worker",
		Usage: "Join a cell and run its actions",
		Description: `SIGTERM lets the running actions finish first. A second signal ends the worker at once.

Examples:
  ciresk key create --name builder-1 --scopes worker
  ciresk worker --cell ci.example.com:9443 --token-file worker.token --label gpu=a100`,
		Flags: []cli.Flag{
			&cli.StringFlag{Name: "cell", Usage: "dial the cell's gRPC address, `HOST:PORT`", DefaultText: connect.GRPCVariable},
			&cli.StringFlag{Name: "token-file", Usage: "read the worker key from `FILE`", DefaultText: connect.TokenVariable},
			&cli.StringFlag{Name: "ca", Usage: "verify the cell with the PEM certificates in `FILE`", DefaultText: "the system's"},
			&cli.BoolFlag{Name: "insecure", Usage: "do without TLS, and send the key in the clear"},
			&cli.StringFlag{Name: "name", Usage: "appear in summaries as `NAME`", DefaultText: "the host name"},
			&cli.IntFlag{Name: "slots", Usage: "run up to `N` actions at once", DefaultText: "the number of vCPUs, and at least 2"},
			&cli.StringSliceFlag{Name: "label", Usage: "offer the label `NAME=VALUE` (repeatable)"},
			&cli.StringFlag{Name: "data", Usage: "keep workspaces, toolchains and cached blobs in `DIR`", DefaultText: "worker in CIRESK_HOME"},
			&cli.StringFlag{Name: "cache-size", Usage: "keep up to `SIZE` of blobs", Value: "10GiB"},
			&cli.StringFlag{Name: "max-memory", Usage: "cap each task's memory at `SIZE`", DefaultText: "3/4 of the machine's"},
			&cli.IntFlag{Name: "max-workspaces", Usage: "keep up to `N` warm workspaces", DefaultText: "16, or twice the slots"},
			&cli.StringFlag{Name: "max-workspace-size", Usage: "keep up to `SIZE` of warm workspaces", DefaultText: "32GiB"},
			&cli.StringSliceFlag{Name: "private-registry", Usage: "pull images from the private address range `CIDR` too (repeatable)"},
			&cli.BoolFlag{Name: "registry-logins", Usage: "pull images with this machine's logins, for every organization that it serves"},
			&cli.BoolFlag{Name: "allow-unisolated", Usage: "start even if tasks cannot be isolated here"},
		},
		Action: run,
	}
}

func run(c *cli.Context) error {
	cell, err := cellOf(c)
	if err != nil {
		return err
	}
	settings, err := settingsOf(c)
	if err != nil {
		return err
	}
	cacheBytes, err := sizeOf(c, "cache-size")
	if err != nil {
		return err
	}
	if err := sandbox.Probe(); err != nil && !settings.AllowUnisolated {
		return api.Errorf(api.CodePolicy, "tasks cannot be isolated here: %v\n--allow-unisolated runs trusted tasks anyway, with this user's rights and in reach of the worker key", err)
	}
	data, lock, err := claim(c.String("data"))
	if err != nil {
		return err
	}
	defer lock.Close()

	log := slog.New(slog.NewJSONHandler(c.App.ErrWriter, nil))
	cache, err := store.Open(filepath.Join(data, "cache"), store.Options{MaxBytes: cacheBytes})
	if err != nil {
		return err
	}
	defer cache.Close()
	settings.Dir, settings.Private, settings.Log = filepath.Join(data, "work"), append(settings.Private, data), log
	runner, err := worker.New(settings)
	if err != nil {
		return err
	}
	defer runner.Close()

	defer context.AfterFunc(c.Context, func() { log.Info("draining; signal again to stop at once") })()
	err = remote.Serve(context.WithoutCancel(c.Context), remote.Config{Cell: cell, Runner: runner, Cache: cache, Drain: c.Done(), Log: log})
	return explain(err, cell.Address)
}

func usage(format string, args ...any) error { return api.Errorf(api.CodeUsage, format, args...) }

func cellOf(c *cli.Context) (client.Config, error) {
	cell := client.Config{
		Address: cmp.Or(c.String("cell"), os.Getenv(connect.GRPCVariable)), Token: os.Getenv(connect.TokenVariable),
		CAFile: c.String("ca"), Insecure: c.Bool("insecure"),
	}
	if cell.Address == "" {
		return cell, usage("name the cell's gRPC address with --cell HOST:PORT")
	}
	if file := c.String("token-file"); file != "" {
		token, err := os.ReadFile(file)
		if err != nil {
			return cell, usage("--token-file: %v", err)
		}
		cell.Token = strings.TrimPrefix(string(token), "\ufeff")
	}
	if cell.Token = strings.TrimSpace(cell.Token); cell.Token == "" {
		return cell, api.Errorf(api.CodeUnauthenticated, "no worker key; make one with `ciresk key create --name NAME --scopes worker`, and pass it in --token-file or %s", connect.TokenVariable)
	}
	// A bad address or certificate is reported before any folder is made.
	conn, err := client.Dial(cell)
	if err != nil {
		return cell, usage("%v", err)
	}
	return cell, conn.Close()
}

func settingsOf(c *cli.Context) (settings worker.Config, err error) {
	settings = worker.Config{
		Name: c.String("name"), Slots: c.Int("slots"), Labels: map[string]string{}, AllowUnisolated: c.Bool("allow-unisolated"),
		MaxWorkspaces: c.Int("max-workspaces"), AllowPrivate: c.StringSlice("private-registry"),
		MayLogIn: func(string) bool { return c.Bool("registry-logins") },
	}
	if settings.MaxWorkspaces < 0 {
		return settings, usage("--max-workspaces %d: want 1 or more", settings.MaxWorkspaces)
	}
	if c.IsSet("slots") && (settings.Slots < 1 || settings.Slots > remote.MaxSlots) {
		return settings, usage("--slots %d: want 1 to %d", settings.Slots, remote.MaxSlots)
	}
	for _, label := range c.StringSlice("label") {
		name, value, ok := strings.Cut(label, "=")
		if !ok || name == "" {
			return settings, usage("--label %q: want NAME=VALUE", label)
		}
		settings.Labels[name] = value
	}
	if file := c.String("token-file"); file != "" {
		if file, err = filepath.Abs(file); err != nil {
			return settings, err
		}
		settings.Private = []string{file}
	}
	if settings.MaxMemoryBytes, err = sizeOf(c, "max-memory"); err != nil {
		return settings, err
	}
	settings.MaxWorkspaceBytes, err = sizeOf(c, "max-workspace-size")
	return settings, err
}

// sizeOf returns 0 for a flag that has no value.
func sizeOf(c *cli.Context, flag string) (int64, error) {
	text := c.String(flag)
	n, ok := manifest.ParseSize(text)
	if !ok && text != "" {
		return 0, usage("--%s %q is not a size; write one like 10GiB", flag, text)
	}
	return n, nil
}

// claim returns the data directory, locked against other workers.
func claim(dir string) (_ string, lock *os.File, err error) {
	if dir == "" {
		if dir, err = home.Dir(); err != nil {
			return "", nil, usage("%v", err)
		}
		dir = filepath.Join(dir, "worker")
	}
	if dir, err = filepath.Abs(dir); err == nil {
		err = os.MkdirAll(dir, 0o700)
	}
	if err == nil {
		lock, err = home.TryLock(filepath.Join(dir, "worker.lock"))
	}
	switch {
	case errors.Is(err, home.ErrLocked):
		return "", nil, usage("another worker is using %s; give this one its own --data", dir)
	case err != nil:
		return "", nil, usage("--data: %v", err)
	}
	return dir, lock, nil
}

func explain(err error, address string) error {
	switch s := status.Convert(err); s.Code() {
	case codes.OK:
		return nil
	case codes.Unauthenticated:
		return api.Errorf(api.CodeUnauthenticated, "%s refused the worker key: %s", address, s.Message())
	case codes.PermissionDenied:
		return api.Errorf(api.CodeForbidden, "%s refused the worker key: %s", address, s.Message())
	case codes.Unimplemented:
		return usage("%s takes no workers; give --cell the gRPC address of a Ciresk cell", address)
	default:
		return usage("%s refused the worker: %s", address, s.Message())
	}
}
