package render

import (
	"fmt"
	"io"
	"math"
	"strconv"
	"time"

	"github.com/ciresk/ciresk/frontend/api"
)

// BudgetLine returns what has been spent, against the limits that there are.
func BudgetLine(b api.Budget) string {
	var session, running string
	if b.Session.Used > 0 || b.Session.Hard != nil || b.Session.Soft != nil {
		session = spent(b.Session, "this session")
	}
	if b.Concurrent.Limit != nil {
		running = fmt.Sprintf("%d of %s running", b.Concurrent.Running, Count(*b.Concurrent.Limit, "job"))
	}
	return "budget: " + join(", ", session, spent(b.Day, "today"), running)
}

func spent(a api.Allowance, period string) string {
	text := units(a.Used)
	if a.Hard != nil {
		text += " of " + units(*a.Hard)
	}
	text += " vCPU-s " + period
	if a.Soft != nil && a.Used >= *a.Soft {
		text += " (past the soft budget, so at the lowest priority)"
	}
	return text
}

func units(n float64) string { return strconv.FormatFloat(math.Round(n*100)/100, 'f', -1, 64) }

// Budget writes the whole budget picture.
func Budget(w io.Writer, r api.BudgetReport, st Style) {
	limit := func(n *float64) cell {
		if n == nil {
			return cell{"none", dim}
		}
		return cell{units(*n), ""}
	}
	allowance := func(name string, a api.Allowance) []cell {
		left := limit(a.Remaining)
		if a.Remaining == nil {
			left.text = "unlimited"
		}
		return []cell{{name, ""}, {units(a.Used), ""}, limit(a.Soft), limit(a.Hard), left}
	}
	concurrency := func(c api.Concurrency) string {
		if c.Limit == nil {
			return strconv.Itoa(c.Running)
		}
		return fmt.Sprintf("%d of %d", c.Running, *c.Limit)
	}
	fmt.Fprintln(w, st.paint(bold, Line(r.Actor)+" in "+Line(r.Org)))
	write(w, st.table("  ", [][]cell{
		{{"vCPU-s", dim}, {"USED", dim}, {"SOFT", dim}, {"HARD", dim}, {"LEFT", dim}},
		allowance("session", r.Session),
		allowance("day", r.Day),
		allowance("day, whole key", r.Key),
	}))
	fmt.Fprintf(w, "unfinished jobs: %s; in the organization: %s\n", concurrency(r.Concurrent), concurrency(r.OrgConcurrent))
	fmt.Fprintln(w, "the day resets at", r.ResetsAt.UTC().Format(time.RFC3339))
}
