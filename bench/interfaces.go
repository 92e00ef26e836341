package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/cookiejar"
	"strings"
	"time"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/ciresk/ciresk/frontend/api"
)

// A use is one thing that a person or an agent asks for.
type use struct {
	name string
	call func() error
}

// interfaces times every command, MCP tool and page on a small job and on a large one.
func (b *bench) interfaces() error {
	const few = 10
	small, err := b.timeUses(few)
	if err != nil {
		return err
	}
	large, err := b.timeUses(b.tests)
	for i, f := range large {
		report(fmt.Sprintf("%s, %d tests", f.name, b.tests), "ms", f.value, 0, figure{fmt.Sprint("itself with ", few), small[i].value})
	}
	return err
}

// timeUses makes a failed job of n tests, of which a tenth fail, with a tenth as many warnings and artifacts.
func (b *bench) timeUses(n int) (times []figure, err error) {
	dir := fmt.Sprint(b.work, "/interfaces", n)
	var log strings.Builder
	for i := range n {
		if fmt.Fprintf(&log, "=== RUN   Test%d\n", i); i%10 != 0 {
			fmt.Fprintf(&log, "--- PASS: Test%d (0.00s)\n", i)
			continue
		}
		fmt.Fprintf(&log, "    a_test.go:%d: got %[1]d\n--- FAIL: Test%d (0.00s)\na.c:%[1]d:1: warning: unused variable 'v%[1]d' [-Wunused-variable]\n", i+1, i)
	}
	manifest := fmt.Sprintf("tasks:\n  check:\n    run: mkdir out; seq %d | split -l 1 -a 5 - out/; cat log; false\n    outputs: [out]\n", n/10)
	if err := errors.Join(writeFiles(dir, ".ciresk/ci.yaml", manifest, "log", log.String()+"FAIL\nFAIL\tone\t0.1s\n", "a_test.go", "", "a.c", ""), b.commit(dir)); err != nil {
		return nil, err
	}
	err = b.withCell(func(c *cell) error {
		var job api.Summary
		if err := decode(c.cli(dir, "ci", "check").exiting(1), &job); err != nil {
			return err
		}
		if job.FailingTestsTotal != n/10 {
			return fmt.Errorf("job %s has %d failing tests, not %d", job.ID, job.FailingTestsTotal, n/10)
		}
		session, err := sdk.NewClient(&sdk.Implementation{Name: "bench"}, nil).Connect(b.ctx, &sdk.CommandTransport{Command: c.cli(dir, "ci", "mcp").process()}, nil)
		if err != nil {
			return err
		}
		defer session.Close()
		pages, err := c.pages(dir, job.ID)
		if err != nil {
			return err
		}
		for _, u := range append(append(c.commands(dir, job.ID), c.tools(session, job.ID)...), pages...) {
			ms, err := medianOf(warmUps, b.runs, func() (time.Duration, error) {
				start := time.Now()
				err := u.call()
				return time.Since(start), err
			})
			if err != nil {
				return fmt.Errorf("%s: %w", u.name, err)
			}
			times = append(times, figure{u.name, ms})
		}
		return nil
	})
	return times, err
}

func (c *cell) commands(dir, job string) (uses []use) {
	add := func(status int, lines ...string) {
		for _, line := range lines {
			command := c.cli(dir, strings.Fields(strings.ReplaceAll(line, "JOB", job))...).exiting(status)
			uses = append(uses, use{line, func() error {
				_, err := command.run()
				return err
			}})
		}
	}
	add(0, "version", "cell status", "cell gc", "cell verify", "key list", "secret list", "completion bash",
		"ci jobs", "ci budget", "ci validate", "ci doctor", "ci init --dry-run --force", "ci setup claude-code --dry-run", "ci watch --once",
		"ci summary JOB", "ci tests JOB", "ci tests JOB --junit", "ci warnings JOB", "ci logs JOB", "ci logs JOB --grep Test7", "ci artifacts JOB",
		"ci explain-miss JOB", "ci apply JOB --dry-run", "ci open JOB --print", "ci cancel JOB", "ci drop JOB", "ci exec -- true")
	add(1, "ci wait JOB", "ci logs JOB --follow", "ci check")
	return uses
}

func (c *cell) tools(session *sdk.ClientSession, job string) (uses []use) {
	add := func(name string, arguments any) {
		uses = append(uses, use{"MCP " + name, func() error {
			result, err := session.CallTool(c.ctx, &sdk.CallToolParams{Name: name, Arguments: arguments})
			if err == nil && result.IsError {
				err = fmt.Errorf("%v", result.StructuredContent)
			}
			return err
		}})
	}
	for _, name := range []string{"job_wait", "job_summary", "job_tests", "job_warnings", "job_artifacts", "job_logs", "job_cancel"} {
		add(name, map[string]string{"job_id": job})
	}
	add("jobs_list", struct{}{})
	add("run", struct {
		Kind string `json:"kind"`
		Wait int    `json:"wait_s"`
	}{"check", 55})
	return uses
}

func (c *cell) pages(dir, job string) (uses []use, err error) {
	link, err := c.cli(dir, "ci", "open", "--print").output()
	if err != nil {
		return nil, err
	}
	jar, _ := cookiejar.New(nil)
	browser := &http.Client{Jar: jar}
	get := func(url, wantPath string) error {
		request, err := http.NewRequestWithContext(c.ctx, http.MethodGet, url, nil)
		if err != nil {
			return err
		}
		response, err := browser.Do(request)
		if err != nil {
			return err
		}
		defer response.Body.Close()
		if path := response.Request.URL.Path; response.StatusCode != http.StatusOK || path != cmp.Or(wantPath, path) {
			return fmt.Errorf("ended at %s with %s", path, response.Status)
		}
		_, err = io.Copy(io.Discard, response.Body)
		return err
	}
	for _, page := range []string{"/jobs", "/jobs/JOB", "/jobs/JOB/tests", "/workers", "/usage", "/flaky"} {
		path := strings.ReplaceAll(page, "JOB", job)
		uses = append(uses, use{"page " + page, func() error { return get(c.URL+path, path) }})
	}
	return uses, get(link, "")
}
