// Command bench measures Ciresk beside its peers, in one run on one machine.
//
//	go run ./bench                          the check loop at 1,000, 10,000 and 100,000 files
//	go run ./bench -rows all                every row
//	go run ./bench -rows loop -sizes 1000   one row at one size
//	go run ./bench -reapi HOST:PORT         the REAPI backend beside a running peer
//
// A time is the median of whole processes, with durability, auth and the
// sandbox on. Every run must succeed, and a row checks that an edit was a miss.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"
)

// A bench is one run of the command.
type bench struct {
	ctx    context.Context
	source string // this repository
	cache  string // trees and peers, kept between runs
	work   string // removed at the end
	ciresk string

	sizes      []int
	runs       int
	peers      []string
	jobs       int
	scenes     []string
	scale      int
	tasks      int
	targets    int
	largeBytes int64
	reapi      reapiPeer
}

type row struct {
	name string
	run  func(*bench) error
}

func rows() []row {
	return append([]row{
		{"loop", (*bench).loop},
		{"first", (*bench).first},
		{"go", (*bench).goEdit},
		{"cargo", (*bench).cargoEdit},
		{"link", (*bench).link},
		{"hook", (*bench).hook},
		{"jobs", (*bench).storedJobs},
		{"grep", (*bench).grep},
		{"memory", (*bench).memory},
	}, append(shapes(), row{"growth", (*bench).growth})...)
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context) error {
	var names []string
	for _, r := range rows() {
		names = append(names, r.name)
	}
	userCache, _ := os.UserCacheDir()
	b := &bench{ctx: ctx}
	chosen := flag.String("rows", "", "comma-separated, or all: "+strings.Join(names, ", ")+" (default loop)")
	sizes := flag.String("sizes", "1000,10000,100000", "files in the generated trees")
	peers := flag.String("peers", "turbo,nx", "peers of the check loop; empty for none")
	flag.IntVar(&b.runs, "runs", 15, "timed runs of each case")
	flag.IntVar(&b.jobs, "jobs", 100_000, "stored jobs in the row jobs")
	scenes := flag.String("scenes", "", "comma-separated scenes of the row growth (default all)")
	flag.IntVar(&b.scale, "scale", 1, "multiplies the usual size of each scene")
	flag.IntVar(&b.tasks, "tasks", 200, "tasks in the row tasks")
	flag.IntVar(&b.targets, "targets", 1000, "packages in the row targets")
	flag.Int64Var(&b.largeBytes, "large", 4<<30, "bytes of the blob and the log in the row memory")
	flag.StringVar(&b.cache, "dir", filepath.Join(userCache, "ciresk-bench"), "where trees and peers are kept")
	flag.StringVar(&b.ciresk, "ciresk", "", "a built binary to measure (default: build this repository)")
	flag.StringVar(&b.reapi.address, "reapi", "", "`HOST:PORT` of each running REAPI server to compare the backend with, comma-separated")
	flag.StringVar(&b.reapi.token, "reapi-token", "", "its bearer token")
	flag.StringVar(&b.reapi.instance, "reapi-instance", "", "its instance name")
	flag.StringVar(&b.reapi.workloads, "reapi-workload", "all", "workloads of bench/reapiload to run")
	flag.Parse()

	b.peers, b.scenes = list(*peers), list(*scenes)
	for _, text := range list(*sizes) {
		n, err := strconv.Atoi(text)
		if err != nil || n < 10 {
			return fmt.Errorf("-sizes holds %q; give numbers of 10 or more", text)
		}
		b.sizes = append(b.sizes, n)
	}
	if len(b.sizes) == 0 || b.runs < 1 {
		return errors.New("give at least one size and one run")
	}
	slices.Sort(b.sizes)
	if *chosen == "all" {
		*chosen = strings.Join(names, ",")
	} else if *chosen == "" && b.reapi.address == "" {
		*chosen = "loop"
	}
	var todo []row
	for _, name := range list(*chosen) {
		i := slices.Index(names, name)
		if i < 0 {
			return fmt.Errorf("there is no row %q; choose from %s", name, strings.Join(names, ", "))
		}
		todo = append(todo, rows()[i])
	}
	if b.reapi.address != "" {
		todo = append(todo, row{"reapi", (*bench).backend})
	}
	return b.measure(todo)
}

func list(text string) []string {
	return strings.FieldsFunc(text, func(r rune) bool { return r == ',' })
}

// measure goes on after a row fails, so that one run tells as much as it can.
func (b *bench) measure(todo []row) (err error) {
	if b.cache, err = filepath.Abs(b.cache); err != nil {
		return err
	}
	if err := os.MkdirAll(b.cache, 0o755); err != nil {
		return err
	}
	if b.work, err = os.MkdirTemp(b.cache, "run"); err != nil {
		return err
	}
	defer removeAll(b.work)
	if b.source, err = b.command("", "go", "list", "-m", "-f", "{{.Dir}}").output(); err != nil {
		return err
	}
	if b.ciresk == "" {
		b.ciresk, err = b.build(b.source, "./cmd/ciresk")
	} else {
		b.ciresk, err = filepath.Abs(b.ciresk)
	}
	if err != nil {
		return err
	}
	fmt.Printf("%s/%s, %d CPUs, %s; medians of %d runs\n\n", runtime.GOOS, runtime.GOARCH, runtime.NumCPU(), runtime.Version(), b.runs)
	printHeading()
	for _, r := range todo {
		if failure := r.run(b); failure != nil {
			err = errors.Join(err, fmt.Errorf("row %s: %w", r.name, failure))
		}
	}
	return err
}

// build links as a release does. With cgo, loading the C library adds to every start.
func (b *bench) build(dir, pkg string) (string, error) {
	binary := filepath.Join(b.work, filepath.Base(pkg))
	_, err := b.command(dir, "go", "build", "-tags", "grpcnotrace,urfave_cli_no_docs", "-o", binary, pkg).with("CGO_ENABLED=0").output()
	return binary, err
}
