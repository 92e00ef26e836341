package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"time"
)

// A scene is a project and a cell that are large in one way.
type scene struct {
	name, unit string
	usual      int
	// set fills the stage for size n, and adds what is to be timed there.
	set func(s *stage, n int) error
}

func scenes() []scene {
	return []scene{
		{"tests", "tests in a failed job", 10_000, (*stage).failedJob},
		{"files", "files", 10_000, (*stage).manyFiles},
		{"tiny", "files of one line", 100_000, (*stage).tinyFiles},
		{"width", "files in one folder", 10_000, (*stage).wideFolder},
		{"depth", "nested folders", 25, (*stage).deepFolder},
		{"bytes", "MiB in one file", 100, (*stage).largeFile},
		{"tasks", "tasks", 100, (*stage).taskGraph},
		{"targets", "Go packages", 1000, (*stage).targetGraph},
		{"changes", "changed files", 2000, (*stage).changedFiles},
		{"outputs", "output files", 2000, (*stage).outputFiles},
		{"log", "MB of output", 20, (*stage).longLog},
		{"agents", "checks at once", 8, (*stage).manyAgents},
		{"keys", "keys and secrets", 90, (*stage).keysAndSecrets},
		{"hooks", "commands in a shell line", 1500, (*stage).longHookInput},
		{"grpc", "blobs, inputs or outputs", 2000, (*stage).grpcMethods},
	}
}

// A stage is a scene at one size.
type stage struct {
	*cell
	dir      string
	uses     []use
	cleanUps []func()
	// cliPeak is the most memory that a command of the current use has taken.
	cliPeak float64
}

// A use is one thing that a person or an agent asks for.
type use struct {
	name string
	// before, if not nil, prepares each call and is not timed.
	before, call func() error
}

func (s *stage) add(name string, before, call func() error) {
	s.uses = append(s.uses, use{name, before, call})
}

// line is a call of Ciresk in the stage's project.
func (s *stage) line(text string) command { return s.cli(s.dir, strings.Fields(text)...) }

func (s *stage) running(c command) func() error {
	return func() error {
		o, err := c.run()
		if err == nil {
			s.cliPeak = max(s.cliPeak, peakMebibytes(o.state))
		}
		return err
	}
}

func (s *stage) addLines(before func() error, lines ...string) {
	for _, text := range lines {
		s.add(text, before, s.running(s.line(text)))
	}
}

// A cost has the peak memory of the cell and the command together.
type cost struct {
	name          string
	ms, mebibytes float64
}

// linear is the most that ten times the input may cost: ten times as much, and a fifth for noise.
const linear = 12

// growth times every command, hook, MCP tool, page and gRPC method at a small size, the usual one, and ten times that.
func (b *bench) growth() (err error) {
	const columns = "%-46s %9s %9s %9s %6s %9s %9s %6s  %s\n"
	for _, sc := range scenes() {
		if len(b.scenes) > 0 && !slices.Contains(b.scenes, sc.name) {
			continue
		}
		usual := sc.usual * b.scale
		sizes := [...]int{max(1, sc.usual/100), usual, 10 * usual}
		var costs [len(sizes)][]cost
		var failure error
		for i := 0; i < len(sizes) && failure == nil; i++ {
			costs[i], failure = b.play(sc, sizes[i])
		}
		if failure != nil {
			err = errors.Join(err, fmt.Errorf("scene %s: %w", sc.name, failure))
			continue
		}
		fmt.Printf("\n"+columns, sc.name+": "+sc.unit, fmt.Sprint(sizes[0]), fmt.Sprint(sizes[1]), fmt.Sprint(sizes[2]), "ratio", "MiB", "MiB", "ratio", "growth")
		for i, large := range costs[2] {
			small, usual, verdict := costs[0][i], costs[1][i], "linear"
			time, memory := large.ms/usual.ms, large.mebibytes/usual.mebibytes
			if max(time, memory) > linear {
				verdict = "FASTER THAN ITS INPUT"
			}
			f := func(v float64) string { return fmt.Sprintf("%.1f", v) }
			fmt.Printf(columns, large.name, f(small.ms), f(usual.ms), f(large.ms), f(time), f(usual.mebibytes), f(large.mebibytes), f(memory), verdict)
		}
	}
	return err
}

func (b *bench) play(sc scene, n int) (costs []cost, err error) {
	dir := filepath.Join(b.work, fmt.Sprint(sc.name, n))
	defer removeAll(dir)
	if err := writeFiles(dir, ".ciresk/ci.yaml", trueManifest); err != nil {
		return nil, err
	}
	err = b.withCell(func(c *cell) error {
		s := &stage{cell: c, dir: dir}
		defer func() {
			for _, cleanUp := range s.cleanUps {
				cleanUp()
			}
		}()
		if err := sc.set(s, n); err != nil {
			return err
		}
		for _, u := range s.uses {
			spent, err := s.measure(u)
			if err != nil {
				return fmt.Errorf("%s at %d: %w", u.name, n, err)
			}
			costs = append(costs, spent)
		}
		return nil
	})
	return costs, err
}

func (s *stage) measure(u use) (cost, error) {
	// A command's peak includes that of its starter, so both are reset.
	debug.FreeOSMemory()
	s.cliPeak = 0
	for _, pid := range []int{os.Getpid(), s.PID} {
		if err := os.WriteFile(fmt.Sprintf("/proc/%d/clear_refs", pid), []byte("5"), 0); err != nil {
			return cost{}, fmt.Errorf("memory is measured on Linux only: %w", err)
		}
	}
	once := func() (time.Duration, error) {
		if u.before != nil {
			if err := u.before(); err != nil {
				return 0, err
			}
		}
		start := time.Now()
		err := u.call()
		return time.Since(start), err
	}
	if _, err := once(); err != nil {
		return cost{}, err
	}
	if err := s.settle(); err != nil {
		return cost{}, err
	}
	ms, err := medianOf(0, min(5, s.runs), once)
	if err != nil {
		return cost{}, err
	}
	peak, err := s.mebibytes("VmHWM")
	return cost{u.name, ms, peak + s.cliPeak}, err
}

// settle waits until the disk and the cell have done with what came before.
func (s *stage) settle() error {
	_, err := s.command("", "sync").run()
	for before := ""; err == nil; time.Sleep(50 * time.Millisecond) {
		var status []byte
		if status, err = os.ReadFile(fmt.Sprintf("/proc/%d/stat", s.PID)); err == nil {
			const userTime, systemTime = 13, 14
			spent := fmt.Sprint(strings.Fields(string(status))[userTime : systemTime+1])
			if spent == before {
				break
			}
			before = spent
		}
	}
	return err
}
