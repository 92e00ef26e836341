package main

import (
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/ciresk/ciresk/frontend/api"
)

// A cell is a running local cell with a home of its own.
type cell struct {
	*bench
	home string
	URL  string `json:"url"`
	GRPC string `json:"grpc"`
	PID  int    `json:"pid"`
}

// withCell gives use a cell that holds nothing.
func (b *bench) withCell(use func(*cell) error) error {
	home, err := os.MkdirTemp(b.work, "home")
	if err != nil {
		return err
	}
	defer removeAll(home)
	c := &cell{bench: b, home: home}
	defer c.cli(b.work, "cell", "stop").cleanUp()
	if err := decode(c.cli(b.work, "cell", "start"), c); err != nil {
		return err
	}
	return use(c)
}

func (c *cell) cli(dir string, args ...string) command {
	return c.command(dir, append([]string{c.ciresk}, args...)...).with("CIRESK_HOME=" + c.home)
}

// decode runs a Ciresk command with --json, and reads its data.
func decode[T any](c command, data *T) error {
	c.args = append(slices.Clone(c.args), "--json")
	out, err := c.output()
	if err != nil {
		return err
	}
	return json.Unmarshal([]byte(out), &api.Reply[*T]{Data: data})
}

func (c *cell) token() (string, error) {
	var key struct {
		Token string `json:"token"`
	}
	err := decode(c.cli(c.work, "key", "create", "--name", "bench"), &key)
	return key.Token, err
}

// expect makes sure that a check did the work that a case claims to time.
func expect(check command, misses int) error {
	var s api.Summary
	if err := decode(check, &s); err != nil {
		return err
	}
	if s.Cache.Misses != misses {
		return fmt.Errorf("job %s had %d misses, not %d", s.ID, s.Cache.Misses, misses)
	}
	return nil
}

// mebibytes reads a size from the cell's status in /proc: VmRSS now, or VmHWM at its peak.
func (c *cell) mebibytes(field string) (float64, error) {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", c.PID))
	if err != nil {
		return 0, fmt.Errorf("memory is measured on Linux only: %w", err)
	}
	_, rest, _ := strings.Cut(string(status), field+":")
	number, _, _ := strings.Cut(rest, "kB")
	kib, err := strconv.ParseFloat(strings.TrimSpace(number), 64)
	return kib / 1024, err
}
