package e2e

import (
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/ciresk/ciresk/e2e/need"
	"github.com/ciresk/ciresk/frontend/api"
)

// keyed returns the same world with a new key of the cell.
func (w *world) keyed(c *servedCell, name string, flags ...string) *world {
	w.t.Helper()
	return w.using(c, ask[api.NewKey](w.using(c, c.token), 0, append([]string{"key", "create", "--name", name}, flags...)...).Data.Token)
}

// needSandbox ends the test unless the cell's worker isolates its tasks.
func (w *world) needSandbox(c *servedCell) {
	w.t.Helper()
	fleet, err := c.client().Fleet(w.t.Context(), api.None{})
	w.must(err)
	need.That(w.t, len(fleet.Data.Workers) > 0 && fleet.Data.Workers[0].Isolated, "user namespaces")
}

// planted passes only where an earlier run has left a file in a warm place.
const planted = `
tasks:
  check:
    run: test -e "$HOME/planted" || test -e warm/planted
    keep: [warm]
  plant:
    run: mkdir -p warm && touch warm/planted "$HOME/planted"
    keep: [warm]
  honest: {run: "true"}
  slow: {run: sleep 600}
`

func TestAnUntrustedJobCannotChangeATrustedVerdict(t *testing.T) {
	t.Parallel()
	w := newWorld(t, planted)
	cell := w.serve("")
	w.needSandbox(cell)
	trusted, stranger, other := w.keyed(cell, "team"), w.keyed(cell, "stranger", "--untrusted"), w.keyed(cell, "other", "--untrusted")

	stranger.ok("ci", "run", "plant", "--wait")
	if s := stranger.summary(0, "ci", "check"); s.Tier != api.Untrusted || s.Cache.Writes != 1 {
		t.Fatalf("the stranger's own check: tier %s, cache %+v", s.Tier, s.Cache)
	}
	trusted.run("ci", "check").exits(1)
	other.run("ci", "check").exits(1)

	trusted.ok("ci", "run", "honest", "--wait")
	read := stranger.summary(0, "ci", "run", "honest", "--wait")
	stranger.ok("ci", "drop", read.ID)
	if again := trusted.summary(0, "ci", "run", "honest", "--wait"); read.Cache.Hits != 1 || again.Cache.Hits != 1 {
		t.Errorf("a trusted result should serve the stranger and outlast their drop: %+v, then %+v", read.Cache, again.Cache)
	}

	first, second := stranger.summary(0, "ci", "run", "slow"), trusted.summary(0, "ci", "run", "slow")
	if first.ID == second.ID || second.Deduplicated {
		t.Errorf("a trusted submission joined the untrusted job %s", first.ID)
	}
	stranger.run("ci", "cancel", second.ID).exits(3)
}

func TestAnUntrustedKeySeesNothingOfOtherJobs(t *testing.T) {
	t.Parallel()
	w := newWorld(t, `tasks: {check: {run: "true"}}`)
	cell := w.serve("")
	w.needSandbox(cell)
	trusted, stranger := w.keyed(cell, "team"), w.keyed(cell, "stranger", "--untrusted")
	w.write("merger-plans.txt", "uncommitted")
	private := trusted.summary(0, "ci", "check")
	w.sh("rm merger-plans.txt")
	own := stranger.summary(0, "ci", "check")

	stranger.ok("ci", "jobs").says(own.ID).omits(private.ID)
	stranger.ok("ci", "explain-miss", own.ID).omits("merger-plans")
	for _, command := range []string{"summary", "wait", "logs", "artifacts", "tests"} {
		stranger.run("ci", command, private.ID).exits(3)
	}
	trusted.ok("ci", "jobs").says(own.ID).says(private.ID)
}

func TestAgentsAreUntrustedOnlyWhereTheOrganizationSaysSo(t *testing.T) {
	t.Parallel()
	w := newWorld(t, planted).with("CLAUDECODE=1", "CLAUDE_CODE_CHILD_SESSION=1", "CLAUDE_CODE_SESSION_ID=s1")
	cell := w.serve("orgs: {strict: {agent_branches_untrusted: true}}")
	w.needSandbox(cell)
	for org, want := range map[string]api.Tier{"strict": api.Untrusted, "easy": api.Trusted} {
		if s := w.keyed(cell, "k", "--org", org).summary(0, "ci", "run", "honest", "--wait", "--actor", "a person"); s.Tier != want || s.Cache.Hits != 0 {
			t.Errorf("%s: tier %s and %d hits, want %s and none", org, s.Tier, s.Cache.Hits, want)
		}
	}
}

func TestSecretsReachOnlyTrustedTasksAndNoFile(t *testing.T) {
	t.Parallel()
	const secret = "s3cr3t-value-0451"
	w := newWorld(t, `tasks: {check: {run: 'echo "token: ${DEPLOY_TOKEN:-absent} of ${#DEPLOY_TOKEN}"', secrets: [DEPLOY_TOKEN]}}`)
	cell := w.serve("")
	w.needSandbox(cell)
	admin := w.using(cell, cell.token)
	admin.run("ci", "check").exits(4).says("ciresk secret set DEPLOY_TOKEN")
	admin.feeding(secret).ok("secret", "set", "DEPLOY_TOKEN")

	if s := admin.summary(0, "ci", "check"); s.Cache.Writes != 0 || !strings.Contains(s.Tasks[0].CacheNote, "secrets") {
		t.Errorf("a task with secrets: cache %+v, note %q", s.Cache, s.Tasks[0].CacheNote)
	}
	admin.ok("ci", "logs", "last", "--all").says("of 17").omits(secret)
	stranger := w.keyed(cell, "stranger", "--untrusted")
	stranger.ok("ci", "check").says("without their secrets")
	stranger.ok("ci", "logs", "last", "--all").says("token: absent")

	cell.stop()
	w.must(filepath.WalkDir(cell.data, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			if data, _ := os.ReadFile(path); strings.Contains(string(data), secret) {
				t.Errorf("%s holds the secret", path)
			}
		}
		return nil
	}))
}

func TestAnAuditDropsAPassThatOnlyWarmStateGave(t *testing.T) {
	t.Parallel()
	w := newWorld(t, planted)
	cell := w.serve("audits: {rate: 1, idle: 0s}")
	w = w.using(cell, cell.token)
	w.ok("ci", "run", "plant", "--wait")
	w.ok("ci", "check")
	hit := ask[api.Summary](w, 0, "ci", "check")
	cell.await("failed on a clean workspace")

	found, err := cell.client().Reliability(t.Context(), api.None{})
	w.must(err)
	if len(found.Data.Audits) != 1 || found.Data.Audits[0].Job != hit.Data.ID {
		t.Errorf("findings: %+v, want one for job %s", found.Data.Audits, hit.Data.ID)
	}
	if used := found.Budget.Day.Used; used > hit.Budget.Day.Used {
		t.Errorf("the audit was charged: %g units, then %g", hit.Budget.Day.Used, used)
	}
	w.run("ci", "check").exits(1)
}

func TestACleanFailureDropsTheRecordedPass(t *testing.T) {
	t.Parallel()
	w := newWorld(t, planted)
	w.ok("ci", "run", "plant", "--wait")
	w.ok("ci", "check")
	w.run("ci", "check", "--clean").exits(1).says("has been dropped")
	w.run("ci", "check").exits(1)
}

func TestACleanFailureRetiresTheWarmStateOfAnUncachedPass(t *testing.T) {
	t.Parallel()
	w := newWorld(t, strings.Replace(planted, "  check:\n", "  check:\n    cache: false\n", 1))
	w.ok("ci", "run", "plant", "--wait")
	w.ok("ci", "check")
	w.run("ci", "check", "--clean").exits(1)
	w.run("ci", "check").exits(1)
}
