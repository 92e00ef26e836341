package budget_test

import (
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	bolt "go.etcd.io/bbolt"

	"github.com/ciresk/ciresk/cas/records"
	"github.com/ciresk/ciresk/frontend/api"
	"github.com/ciresk/ciresk/frontend/budget"
)

type books struct {
	*budget.Ledger
	t  *testing.T
	db *records.DB
}

func open(t *testing.T, dir string) books {
	t.Helper()
	db, err := records.Open(filepath.Join(dir, "db"), 1)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = db.Close() })
	ledger, err := budget.Open(db)
	if err != nil {
		t.Fatal(err)
	}
	return books{ledger, t, db}
}

func (b books) charge(p budget.Payer, cost float64) error {
	return b.db.Update(func(tx *bolt.Tx) error { return budget.Charge(tx, p, cost) })
}

func (b books) spend(p budget.Payer, cost float64) {
	b.t.Helper()
	if err := b.charge(p, cost); err != nil {
		b.t.Fatal(err)
	}
}

func (b books) wantAdmission(p budget.Payer, wantLast bool, want api.Code, text string) {
	b.t.Helper()
	last, refusal := b.Admit(p)
	got := api.Error{}
	if refusal != nil {
		got = *refusal
	}
	if last != wantLast || got.Code != want || !strings.Contains(got.Message, text) {
		b.t.Fatalf("Admit(%s): got last=%t, %q %q; want last=%t, %q with %q", p.Actor, last, got.Code, got.Message, wantLast, want, text)
	}
}

func payer(limits budget.Limits) budget.Payer {
	return budget.Payer{Org: "org", Key: "key", Actor: "a", Session: "s", Limits: limits}
}

func TestTheDaysCapsLowerThenRefuseThenReset(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, p := open(t, t.TempDir()), payer(budget.Limits{Day: budget.Caps{Soft: 10, Hard: 20}})
		b.wantAdmission(p, false, "", "")
		b.spend(p, 10)
		b.wantAdmission(p, true, "", "")
		b.spend(p, 10)
		b.wantAdmission(p, false, api.CodeBudgetExceeded, "resets at 2000-01-02T00:00:00Z")
		time.Sleep(24 * time.Hour)
		b.wantAdmission(p, false, "", "")
	})
}

func TestASessionsCapsOutlastTheDay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, p := open(t, t.TempDir()), payer(budget.Limits{Session: budget.Caps{Soft: 1, Hard: 5}})
		b.spend(p, 1)
		b.wantAdmission(p, true, "", "")
		b.spend(p, 4)
		time.Sleep(24 * time.Hour)
		b.wantAdmission(p, false, api.CodeBudgetExceeded, "new session")
		p.Session = "next"
		b.wantAdmission(p, false, "", "")
	})
}

func TestAnotherActorEscapesNothingAndAnotherKeyPaysNothing(t *testing.T) {
	b, p := open(t, t.TempDir()), payer(budget.Limits{Day: budget.Caps{Hard: 5}})
	b.spend(p, 5)
	p.Actor = "b"
	b.wantAdmission(p, false, api.CodeBudgetExceeded, "this key")
	if left := *b.Report(p).Day.Remaining; left != 0 {
		t.Errorf("remaining: got %g, want 0", left)
	}
	p.Actor, p.Key = "a", "other"
	b.wantAdmission(p, false, "", "")
}

func TestConcurrentSubmissionsStopAtTheLimit(t *testing.T) {
	for _, limits := range []budget.Limits{{Concurrent: 3}, {OrgConcurrent: 3}} {
		b, p := open(t, t.TempDir()), payer(limits)
		var admitted atomic.Int32
		var all sync.WaitGroup
		for range 50 {
			all.Go(func() {
				if _, refusal := b.Admit(p); refusal == nil {
					admitted.Add(1)
				}
			})
		}
		all.Wait()
		if admitted.Load() != 3 {
			t.Fatalf("%+v: admitted %d, want 3", limits, admitted.Load())
		}
		other := p
		other.Actor = "b"
		b.wantAdmission(other, false, api.CodeConcurrencyLimited, "3 unfinished jobs")
		b.Leave(p)
		b.wantAdmission(p, false, "", "")
	}
}

func TestJobsStartedTogetherStopAtTheCap(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, p := open(t, t.TempDir()), payer(budget.Limits{Day: budget.Caps{Hard: 100}})
		b.spend(p, 40)
		start, stopped := time.Now(), make(chan time.Duration, 3)
		for range 3 {
			b.Meter(p, func(*api.Error) { stopped <- time.Since(start) }).Start(2)
		}
		for range 3 {
			if after := (<-stopped).Round(time.Second); after != 10*time.Second {
				t.Fatalf("60 units at 6 a second: stopped after %s, want 10s", after)
			}
		}
	})
}

func TestAJobsCeilingCountsItsFinishedTasks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, p := open(t, t.TempDir()), payer(budget.Limits{})
		p.Job, p.Ceiling = "job", 10
		stopped := make(chan *api.Error, 1)
		first := b.Meter(p, func(e *api.Error) { stopped <- e })
		first.Start(1)
		time.Sleep(6 * time.Second)
		first.Stop(6)
		if err := first.Settle(func() error { return b.charge(p, 6) }); err != nil {
			t.Fatal(err)
		}
		start := time.Now()
		b.Meter(p, func(e *api.Error) { stopped <- e }).Start(1)
		e := <-stopped
		if after := time.Since(start).Round(time.Second); after != 4*time.Second || !strings.Contains(e.Message, "--budget") {
			t.Fatalf("stopped after %s with %q; want 4s and the flag's name", after, e.Message)
		}
	})
}

func TestChargesSurviveARestart(t *testing.T) {
	dir, p := t.TempDir(), payer(budget.Limits{})
	b := open(t, dir)
	b.spend(p, 1.5)
	if err := b.db.Close(); err != nil {
		t.Fatal(err)
	}
	if r := open(t, dir).Report(p); r.Session.Used != 1.5 {
		t.Fatalf("used after a restart: got %g, want 1.5", r.Session.Used)
	}
}
