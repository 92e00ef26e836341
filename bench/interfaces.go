package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/cookiejar"
	"strings"

	"github.com/ciresk/ciresk/frontend/api"
)

// failedJob has n tests, of which a tenth fail, with a tenth as many warnings and artifacts.
func (s *stage) failedJob(n int) error {
	dir := s.dir
	var log strings.Builder
	for i := range n {
		if fmt.Fprintf(&log, "=== RUN   Test%d\n", i); i%10 != 0 {
			fmt.Fprintf(&log, "--- PASS: Test%d (0.00s)\n", i)
			continue
		}
		fmt.Fprintf(&log, "    a_test.go:%d: got %[1]d\n--- FAIL: Test%d (0.00s)\na.c:%[1]d:1: warning: unused variable 'v%[1]d' [-Wunused-variable]\n", i+1, i)
	}
	manifest := fmt.Sprintf("tasks:\n  check:\n    run: mkdir out; seq %d | split -l 1 -a 5 - out/; cat log; false\n    outputs: [out]\n", n/10)
	if err := errors.Join(writeFiles(dir, ".ciresk/ci.yaml", manifest, "log", log.String()+"FAIL\nFAIL\tone\t0.1s\n", "a_test.go", "", "a.c", ""), s.commit(dir)); err != nil {
		return err
	}
	var job api.Summary
	if err := decode(s.line("ci check").exiting(1), &job); err != nil {
		return err
	}
	if job.FailingTestsTotal != n/10 {
		return fmt.Errorf("job %s has %d failing tests, not %d", job.ID, job.FailingTestsTotal, n/10)
	}
	s.commands(job.ID)
	stdio, err := s.mcpOverStdio()
	if err != nil {
		return err
	}
	overHTTP, err := s.mcpOverHTTP()
	if err != nil {
		return err
	}
	s.tools("MCP", stdio, job.ID)
	s.tools("MCP over HTTP", overHTTP, job.ID)
	s.add("MCP run", nil, s.runTool(stdio))
	return s.pages(job.ID)
}

func (s *stage) commands(job string) {
	add := func(status int, lines ...string) {
		for _, line := range lines {
			s.add(line, nil, s.running(s.line(strings.ReplaceAll(line, "JOB", job)).exiting(status)))
		}
	}
	add(0, "version", "cell status", "completion bash", "ci jobs", "ci budget", "ci setup claude-code --dry-run", "ci claude-settings",
		"ci summary JOB", "ci tests JOB", "ci tests JOB --junit", "ci warnings JOB", "ci logs JOB", "ci logs JOB --grep Test7", "ci artifacts JOB",
		"ci explain-miss JOB", "ci open JOB --print", "ci cancel JOB", "ci drop JOB")
	add(1, "ci wait JOB", "ci logs JOB --follow", "ci check")
}

func (s *stage) pages(job string) error {
	link, err := s.line("ci open --print").output()
	if err != nil {
		return err
	}
	jar, _ := cookiejar.New(nil)
	browser := &http.Client{Jar: jar}
	get := func(url, wantPath string) error {
		request, err := http.NewRequestWithContext(s.ctx, http.MethodGet, url, nil)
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
		s.add("page "+page, nil, func() error { return get(s.URL+path, path) })
	}
	return get(link, "")
}
