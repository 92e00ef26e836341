package cli

import (
	"encoding/json"
	"errors"
	"strings"
	"testing"

	urfave "github.com/urfave/cli/v2"

	"github.com/ciresk/ciresk/frontend/api"
)

// runWith runs a command line in a program that has one more command.
func runWith(t *testing.T, extra *urfave.Command, args ...string) (code int, stdout, stderr string) {
	t.Helper()
	var out, errs strings.Builder
	p := Program{Stdout: &out, Stderr: &errs, Getenv: func(string) string { return "" }, Commands: []*urfave.Command{extra}}
	return p.Run(t.Context(), args), out.String(), errs.String()
}

func TestFlagsWorkAnywhere(t *testing.T) {
	for line, want := range map[string]string{
		"ci logs JOB --task t --grep x -C 5":  "--task=t --grep=x --context=5 -- JOB",
		"--json ci logs -C5 --grep=a=b JOB":   "--context=5 --grep=a=b -- JOB",
		"ci logs JOB --grep --json":           "--grep=--json -- JOB",
		"ci logs --all -- --odd":              "--all -- --odd",
		"ci check -p a --package b -full":     "--package=a --package=b --full --",
		"ci exec --clean go test -v --json":   "--clean -- go test -v --json",
		"ci exec -- git diff -- file --clean": "-- git diff -- file --clean",
	} {
		l, err := parse(Program{}.root(), strings.Fields(line))
		if got := strings.Join(l.args(), " "); err != nil || got != want || l.json != strings.HasPrefix(line, "--json") {
			t.Errorf("%s: got %q, json %v, error %v; want %q", line, got, l.json, err, want)
		}
	}
}

func TestEveryMistakeIsOneEnvelope(t *testing.T) {
	needy := func() *urfave.Command {
		return &urfave.Command{
			Name: "needy", Flags: []urfave.Flag{&urfave.StringFlag{Name: "name", Required: true}},
			Action: func(*urfave.Context) error { return nil },
		}
	}
	for line, want := range map[string]string{
		"ci":                           "choose a command: check",
		"check":                        "did you mean `ciresk ci check`",
		"ci chek":                      `did you mean "check"`,
		"ci check --ful":               `did you mean "--full"`,
		"ci check extra":               `unexpected argument "extra"`,
		"ci logs":                      "missing JOB",
		"ci exec --clean":              "missing CMD",
		"ci logs j --tail many":        `invalid value "many" for --tail`,
		"ci logs j --tail -1":          "give 0 or more",
		"ci logs j --follow --grep x":  "leave out --grep",
		"ci wait j --timeout soon":     "such as 90s",
		"ci check --budget NaN":        "above 0",
		"ci check --budget 0":          "above 0",
		"ci check --full=maybe":        `"maybe" for --full`,
		"needy":                        "missing --name",
		"completion tcsh":              "use bash, zsh or fish",
		"ci check --\x1b[2Jwipe":       "unknown flag",
		"ci check --affected -p thing": "give one of them",
	} {
		code, stdout, stderr := runWith(t, needy(), strings.Fields(line+" --json")...)
		var e api.Envelope[*api.None]
		if err := json.Unmarshal([]byte(stdout), &e); err != nil || code != 2 || stderr != "" || e.Error == nil || !strings.Contains(e.Error.Message, want) {
			t.Errorf("%s --json: exit %d, stdout %q, stderr %q; want exit 2 and an envelope with %q", line, code, stdout, stderr, want)
		}
		code, stdout, stderr = runWith(t, needy(), strings.Fields(line)...)
		if code != 2 || stdout != "" || !strings.Contains(stderr, want) || strings.Contains(stderr, "\x1b") {
			t.Errorf("%s: exit %d, stdout %q, stderr %q; want exit 2 and %q", line, code, stdout, stderr, want)
		}
	}
}

func TestErrorsMapToExitCodes(t *testing.T) {
	for err, want := range map[error]int{
		api.Errorf(api.CodeInvalidManifest, "x"):    2,
		api.Errorf(api.CodeForbidden, "x"):          3,
		api.Errorf(api.CodePolicy, "x"):             4,
		api.Errorf(api.CodeConcurrencyLimited, "x"): 5,
		api.Errorf("from_a_newer_cell", "x"):        8,
		errors.New("x"):                             8,
		exitStatus(42):                              42,
	} {
		failing := &urfave.Command{Name: "fail", Action: func(*urfave.Context) error { return err }}
		if code, _, _ := runWith(t, failing, "fail"); code != want {
			t.Errorf("%#v: exit %d, want %d", err, code, want)
		}
	}
}

func TestOnlySuccessExitsZero(t *testing.T) {
	for verdict, want := range map[api.State]exitStatus{
		api.Succeeded: 0, api.Failed: 1, api.Cancelled: 6, api.TimedOut: 7, api.Running: 7, api.InfraError: 8, api.Skipped: 8, "": 8,
	} {
		if got := exitForJob(api.Summary{Verdict: verdict}); got != want {
			t.Errorf("%q: exit %d, want %d", verdict, got, want)
		}
	}
	if got := exitForJob(api.Summary{Verdict: api.Cancelled, Stopped: api.Errorf(api.CodeBudgetExceeded, "x")}); got != 5 {
		t.Errorf("a job stopped at its budget: exit %d, want 5", got)
	}
}

func TestAGroupCanTakeOverUsageErrors(t *testing.T) {
	for _, args := range [][]string{{"quiet", "nope"}, {"quiet", "one", "--nope"}, {"quiet", "one", "--n", "x"}} {
		group := &urfave.Command{
			Name:         "quiet",
			OnUsageError: func(*urfave.Context, error, bool) error { return exitStatus(0) },
			Subcommands: []*urfave.Command{{
				Name: "one", Flags: []urfave.Flag{&urfave.IntFlag{Name: "n"}},
				Action: func(*urfave.Context) error { return exitStatus(1) },
			}},
		}
		if code, stdout, stderr := runWith(t, group, args...); code != 0 || stdout+stderr != "" {
			t.Errorf("%q: exit %d, output %q", args, code, stdout+stderr)
		}
	}
}
