package render

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/ciresk/ciresk/frontend/api"
	"github.com/ciresk/ciresk/frontend/plaintext"
)

// heading says how many there are, and how many of them this page shows.
func (st Style) heading(text string, shown, total int) string {
	if shown < total {
		text += fmt.Sprintf("; %d on this page", shown)
	}
	return st.paint(bold, text)
}

// Tests writes a page of test cases.
func Tests(w io.Writer, p api.TestPage, st Style) {
	severalTasks := slices.ContainsFunc(p.Tests, func(t api.Test) bool { return t.Task != p.Tests[0].Task })
	var findings []finding
	for _, t := range p.Tests {
		f := st.testFinding(t, severalTasks)
		tint := yellow
		switch t.Status {
		case api.TestFailed:
			tint = red
		case api.TestPassed:
			tint = green
		}
		f.head = st.paint(tint, fmt.Sprintf("%-7s", Line(string(t.Status)))) + " " + f.head
		findings = append(findings, f)
	}
	fmt.Fprintln(w, st.heading(fmt.Sprintf("%s, %d failing", Count(p.Total, "test"), p.FailedTotal), len(p.Tests), p.Total))
	write(w, st.fit(findings, st.lines()-1))
}

// Warnings writes a page of diagnostics.
func Warnings(w io.Writer, p api.WarningPage, st Style) {
	if p.Total == 0 {
		fmt.Fprintln(w, "no errors or warnings were recognised")
		return
	}
	const maxKinds = 8
	kinds := slices.SortedFunc(maps.Keys(p.ByKind), func(a, b string) int {
		return cmp.Or(cmp.Compare(p.ByKind[b], p.ByKind[a]), cmp.Compare(a, b))
	})
	var counts []string
	for _, kind := range kinds[:min(len(kinds), maxKinds)] {
		counts = append(counts, fmt.Sprintf("%s %d", Line(kind), p.ByKind[kind]))
	}
	if cut := len(kinds) - maxKinds; cut > 0 {
		counts = append(counts, "[+"+Count(cut, "kind")+"]")
	}
	fmt.Fprintln(w, st.heading(fmt.Sprintf("%s, %d distinct", Count(p.Total, "diagnostic"), p.Unique), len(p.Warnings), p.Unique))
	if len(counts) > 1 {
		fmt.Fprintln(w, "by kind:", strings.Join(counts, ", "))
	}
	var findings []finding
	for _, d := range p.Warnings {
		findings = append(findings, st.diagnosticFinding(d, true))
	}
	write(w, st.fit(findings, st.lines()-2))
}

// Artifacts writes a page of outputs.
func Artifacts(w io.Writer, p api.ArtifactPage, st Style) {
	var rows [][]cell
	for _, a := range p.Artifacts {
		size := Bytes(a.Size)
		if a.Target != "" {
			size = "link"
		}
		rows = append(rows, []cell{{Line(a.Task), dim}, {size, ""}, {join(" -> ", Line(a.Name), Line(a.Target)), ""}})
	}
	fmt.Fprintln(w, st.heading(Count(p.Total, "artifact"), len(p.Artifacts), p.Total))
	write(w, st.table("  ", rows))
}

// Jobs writes a page of jobs.
func Jobs(w io.Writer, jobs []api.Job, now time.Time, st Style) {
	if len(jobs) == 0 {
		fmt.Fprintln(w, "no jobs")
		return
	}
	rows := [][]cell{{{"JOB", dim}, {"KIND", dim}, {"STATE", dim}, {"TOOK", dim}, {"AGE", dim}, {"ACTOR", dim}, {"REF", dim}, {"REPO", dim}}}
	for _, j := range jobs {
		var took string
		if j.State.Done() {
			took = Duration(j.DurationMS)
		}
		rows = append(rows, []cell{
			{Line(j.ID), ""}, {Line(j.Kind), ""}, {Line(string(j.State)), stateColor(j.State)}, {took, ""},
			{Age(now.Sub(j.CreatedAt)), ""}, {Line(j.Actor), ""}, {shortRef(j.Ref), ""}, {Line(j.Repo), ""},
		})
	}
	write(w, st.table("", rows))
}

// shortRef abbreviates a commit's id.
func shortRef(ref string) string {
	if len(ref) >= 40 && strings.Trim(ref, "0123456789abcdef") == "" {
		return ref[:12]
	}
	return Line(ref)
}

// Age returns a time in its largest whole unit.
func Age(d time.Duration) string {
	switch {
	case d < time.Minute:
		return fmt.Sprintf("%ds", max(0, int(d.Seconds())))
	case d < time.Hour:
		return fmt.Sprintf("%dm", int(d.Minutes()))
	case d < 48*time.Hour:
		return fmt.Sprintf("%dh", int(d.Hours()))
	}
	return fmt.Sprintf("%dd", int(d.Hours()/24))
}

// Misses writes why each task ran.
func Misses(w io.Writer, m api.Misses, st Style) {
	if len(m.Tasks) == 0 {
		fmt.Fprintln(w, "no task missed the cache")
		return
	}
	var findings []finding
	for _, miss := range m.Tasks {
		f := finding{head: st.paint(bold, Line(miss.Task)) + ": " + Line(miss.Reason)}
		if miss.Since != "" && !strings.Contains(miss.Reason, miss.Since) {
			f.head += st.paint(dim, " (last recorded by job "+Line(miss.Since)+")")
		}
		for _, c := range miss.Changes {
			var values string
			if c.Part != "file" {
				values = join(" -> ", Line(c.Before), Line(c.After))
			}
			f.detail = append(f.detail, join(": ", join(" ", Line(c.Change), Line(c.Part), Line(c.Name)), values))
		}
		if cut := miss.ChangesTotal - len(miss.Changes); cut > 0 {
			f.head += fmt.Sprintf("; the first %d of %d changes", len(miss.Changes), miss.ChangesTotal)
		}
		findings = append(findings, f)
	}
	write(w, st.section("uncached task", findings, len(findings), st.lines()))
}

// Checkup writes one line of a diagnosis, whose status is ok, warning or problem.
func Checkup(w io.Writer, status, name, message string, st Style) {
	tint := map[string]color{"ok": green, "warning": yellow, "problem": red}[status]
	const indent = "\n                    "
	message = strings.ReplaceAll(plaintext.Clean(message), "\n", indent)
	fmt.Fprintf(w, "%s  %-9s  %s\n", st.paint(tint, fmt.Sprintf("%-7s", status)), name, message)
}
