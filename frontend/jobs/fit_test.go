package jobs

import (
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/ciresk/ciresk/e2e/seeded"
	"github.com/ciresk/ciresk/frontend/api"
)

func TestASummaryFitsItsBoundAndStatesEachCut(t *testing.T) {
	seeded.Check(t, func(t *rapid.T) {
		text := strings.Repeat(rapid.SampledFrom([]string{"x", "é\n", "<\"", "\x01\t"}).Draw(t, "unit"), rapid.SampledFrom([]int{1, 80, 3000}).Draw(t, "length"))
		count := func(what string) int { return rapid.SampledFrom([]int{0, 1, 25, 300}).Draw(t, what) }
		full := api.Summary{
			Job:          api.Job{Repo: text, Ref: text, Actor: text, Session: text},
			FailingTests: slices.Repeat([]api.Test{{Name: text, Suite: text, File: text, Message: text}}, count("tests")),
			Errors:       slices.Repeat([]api.Diagnostic{{Kind: text, File: text, Message: text}}, count("errors")),
			Tasks:        slices.Repeat([]api.Task{{Name: "task", Reason: text, CacheNote: text, Worker: text}}, count("tasks")),
			Notes:        slices.Repeat([]string{text}, count("notes")),
			Targets:      slices.Repeat([]string{text}, count("targets")),
			Tail:         strings.Repeat("<line>\n", count("lines")),
		}
		full.FailingTestsTotal = len(full.FailingTests)
		for _, size := range []bound{concise, detailed} {
			view, cut := fit(full, size)
			if got := jsonSize(view); got > int(size) {
				t.Fatalf("%d bytes, want at most %d", got, size)
			}
			lost := len(view.FailingTests) < len(full.FailingTests) || len(view.Tasks) < len(full.Tasks) || view.Tail != full.Tail
			if lost && (!cut || !strings.HasPrefix(view.Notes[len(view.Notes)-1], "showing ")) {
				t.Fatalf("a cut is not stated: truncated=%t, notes %q", cut, view.Notes)
			}
		}
	})
}

func TestTwentyOrdinaryFailuresAllFit(t *testing.T) {
	test := api.Test{
		Name: "TestParse/empty_input", Suite: "example.com/app/parser", File: "parser/parse_test.go", Line: 42,
		Status: api.TestFailed, Message: "Parse(\"\"): got 1, want 0", Task: "test", History: api.HistoryNew,
	}
	full := api.Summary{
		FailingTests: slices.Repeat([]api.Test{test}, 500), FailingTestsTotal: 500,
		Tasks: make([]api.Task, 2), Tail: strings.Repeat("--- FAIL: TestParse/empty_input (0.00s)\n", 50),
	}
	if view, _ := fit(full, concise); len(view.FailingTests) != 20 || view.Tail != full.Tail {
		t.Fatalf("got %d tests and %d bytes of tail, want 20 and %d", len(view.FailingTests), len(view.Tail), len(full.Tail))
	}
}

func TestOnlyAllPassingTasksMakeASuccess(t *testing.T) {
	states := []api.State{api.Waiting, api.Queued, api.Running, api.Failed, api.Cancelled, api.TimedOut, api.InfraError, api.Skipped, ""}
	for _, state := range states {
		for _, cause := range []error{nil, errFailFast, errCancelled} {
			rec := &record{Tasks: []taskRecord{{Task: api.Task{State: api.Succeeded}}, {Task: api.Task{State: state}}}}
			if got := verdict(rec, cause); got == api.Succeeded || !got.Done() {
				t.Errorf("a task that is %q, with cause %v: got %s", state, cause, got)
			}
		}
	}
	if got := verdict(&record{}, nil); got != api.InfraError {
		t.Errorf("no tasks: got %s, want %s", got, api.InfraError)
	}
}
