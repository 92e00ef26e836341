package render

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/ciresk/ciresk/frontend/api"
)

const (
	maxNotes = 8
	// minTail is what findings must leave for the failed task's output.
	minTail = 20
)

// Summary writes a job's verdict, its evidence and the next command.
func Summary(w io.Writer, s api.Summary, st Style) {
	head := st.headLines(s)
	foot := st.noteLines(s)
	room := st.lines() - len(head) - len(foot)
	tasks := append(targetLines(s), st.taskLines(s.Tasks, s.TasksTotal, max(2, room/6))...)
	room -= len(tasks)

	tail := block(s.Tail)
	findings := st.findingLines(s, room-min(len(tail)+1, minTail, room/2))
	room -= len(findings)
	if st.TailLines > 0 {
		room = min(room, st.TailLines+1)
	}
	write(w, slices.Concat(head, findings, tasks, st.tailLines(s.TailTask, tail, room), foot))
	Next(w, s.Next, st)
}

// Verdict returns the line that opens a summary.
func Verdict(s api.Summary, st Style) string {
	verdict := st.paint(stateColor(s.Verdict), Line(string(s.Verdict)))
	facts := []string{"job " + Line(s.ID)}
	if s.Verdict.Done() {
		verdict += " in " + Duration(s.DurationMS)
	} else if s.State == api.Queued {
		verdict = st.paint(cyan, string(api.Queued))
	}
	// Some runners count only the tests that fail.
	if s.TestsTotal > s.FailingTestsTotal {
		facts = append(facts, Count(s.TestsTotal, "test"))
	}
	if s.WarningsTotal > 0 {
		facts = append(facts, Count(s.WarningsTotal, "warning"))
	}
	if s.Deduplicated {
		facts = append(facts, "joined an identical job")
	}
	if s.Tier == api.Untrusted {
		facts = append(facts, string(api.Untrusted))
	}
	return fmt.Sprintf("%s %s %s", st.paint(bold, Line(s.Kind)), verdict, st.paint(dim, "("+strings.Join(facts, ", ")+")"))
}

func (st Style) headLines(s api.Summary) []string {
	lines := []string{Verdict(s, st)}
	if s.Stopped != nil {
		lines = append(lines, st.paint(red, "stopped:")+" "+Line(s.Stopped.Message))
	}
	return lines
}

func targetLines(s api.Summary) []string {
	if len(s.Targets) == 0 && s.TargetsNote == "" {
		return nil
	}
	return []string{"targets: " + join("; ", Line(strings.Join(s.Targets, " ")), Line(s.TargetsNote))}
}

func (st Style) noteLines(s api.Summary) []string {
	var lines []string
	for _, note := range s.Notes[:min(len(s.Notes), maxNotes)] {
		lines = append(lines, st.paint(yellow, "note:")+" "+Line(note))
	}
	if cut := len(s.Notes) - maxNotes; cut > 0 {
		lines = append(lines, fmt.Sprintf("[+%s; see --json]", Count(cut, "note")))
	}
	if s.URL != "" && s.Verdict != api.Succeeded {
		lines = append(lines, st.paint(dim, "page: "+Line(s.URL)))
	}
	return lines
}

// findingLines leads with the compiler's errors: tests cannot be trusted, or did not run, until those are fixed.
func (st Style) findingLines(s api.Summary, room int) []string {
	var errs, tests []finding
	for _, d := range s.Errors {
		errs = append(errs, st.diagnosticFinding(d, false))
	}
	for _, t := range s.FailingTests {
		tests = append(tests, st.testFinding(t, t.Task != s.TailTask && t.Task != ""))
	}
	share := room
	if len(tests) > 0 {
		share = room / 3
	}
	lines := st.section("error", errs, s.ErrorsTotal, share)
	return append(lines, st.section("failing test", tests, s.FailingTestsTotal, room-len(lines))...)
}

func (st Style) tailLines(task string, tail []string, room int) []string {
	if len(tail) == 0 || room < 1 {
		return nil
	}
	shown := tail[max(0, len(tail)-(room-1)):]
	lines := []string{st.paint(bold, fmt.Sprintf("output of %s, last %s:", Line(task), Count(len(shown), "line")))}
	for _, line := range shown {
		// The bar keeps a task's output from passing for a line of the summary.
		lines = append(lines, strings.TrimRight(st.paint(dim, "  |")+" "+line, " "))
	}
	return lines
}

// taskLines keeps the tasks in order. Where they do not fit, it drops the least telling.
func (st Style) taskLines(tasks []api.Task, total, room int) []string {
	if len(tasks) == 0 {
		return nil
	}
	total = max(total, len(tasks))
	heading := "tasks:"
	if tasks = mostTelling(tasks, room-1); len(tasks) < total {
		heading = fmt.Sprintf("tasks, %d of %d:", len(tasks), total)
	}
	var rows [][]cell
	for _, t := range tasks {
		rows = append(rows, taskRow(t))
	}
	return append([]string{st.paint(bold, heading)}, st.table("  ", rows)...)
}

func mostTelling(tasks []api.Task, n int) []api.Task {
	if len(tasks) <= n {
		return tasks
	}
	order := []api.State{api.Failed, api.TimedOut, api.InfraError, api.Running, api.Cancelled, api.Queued, api.Waiting, api.Skipped, api.Succeeded}
	tasks = slices.Clone(tasks)
	slices.SortStableFunc(tasks, func(a, b api.Task) int {
		return cmp.Compare(slices.Index(order, a.State), slices.Index(order, b.State))
	})
	return tasks[:max(n, 0)]
}

func taskRow(t api.Task) []cell {
	var took, exit, attempts string
	if t.Cache == api.CacheHit {
		took = "cached"
	} else if t.DurationMS > 0 || t.ExitCode != nil {
		took = Duration(t.DurationMS)
	}
	if t.ExitCode != nil && *t.ExitCode != 0 {
		exit = fmt.Sprintf("exit %d", *t.ExitCode)
	}
	if t.Attempts > 1 {
		attempts = Count(t.Attempts, "attempt")
	}
	remarks := join("; ", exit, Line(t.Reason), attempts)
	if t.CachedFrom != "" {
		remarks = join("; ", remarks, "from job "+Line(t.CachedFrom))
	}
	// That a failure was not recorded goes without saying.
	if t.State == api.Succeeded && t.CacheNote != "" {
		remarks = join("; ", remarks, "not cached: "+Line(t.CacheNote))
	}
	return []cell{{Line(t.Name), ""}, {Line(string(t.State)), stateColor(t.State)}, {took, dim}, {remarks, ""}}
}
