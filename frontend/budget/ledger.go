package budget

import (
	"encoding/binary"
	"fmt"
	"math"
	"slices"
	"sync"
	"time"

	bolt "go.etcd.io/bbolt"

	"github.com/ciresk/ciresk/cas/records"
	"github.com/ciresk/ciresk/frontend/api"
)

// Bucket maps an account to what it has spent (a float64) and when it was last
// charged (Unix seconds), both big-endian.
var Bucket = []byte("spending")

// idleAccount is how long an account outlives its last charge.
const idleAccount = 30 * 24 * time.Hour

// A Ledger is safe for concurrent use.
type Ledger struct {
	db *records.DB

	mu      sync.Mutex
	seated  map[string]int
	metered map[string]*gauge
}

// Open returns the ledger that db holds.
func Open(db *records.DB) (*Ledger, error) {
	if err := db.Ensure(Bucket); err != nil {
		return nil, fmt.Errorf("open the budget ledger: %w", err)
	}
	return &Ledger{db: db, seated: map[string]int{}, metered: map[string]*gauge{}}, nil
}

func decode(value []byte) float64 {
	if len(value) < 8 {
		return 0
	}
	return math.Float64frombits(binary.BigEndian.Uint64(value))
}

// Expired reports whether an entry of [Bucket] can be deleted.
func Expired(value []byte, now time.Time) bool {
	return len(value) < 16 || now.Sub(time.Unix(int64(binary.BigEndian.Uint64(value[8:])), 0)) > idleAccount
}

// Charge adds cost to the payer's accounts, within the caller's transaction.
func Charge(tx *bolt.Tx, p Payer, cost float64) error {
	if cost <= 0 {
		return nil
	}
	now, bucket := time.Now(), tx.Bucket(Bucket)
	for _, a := range p.accounts(now) {
		value := binary.BigEndian.AppendUint64(nil, math.Float64bits(decode(bucket.Get([]byte(a.id)))+cost))
		if err := bucket.Put([]byte(a.id), binary.BigEndian.AppendUint64(value, uint64(now.Unix()))); err != nil {
			return fmt.Errorf("charge %s: %w", p.Actor, err)
		}
	}
	return nil
}

// used includes what is running and not charged yet. The caller holds l.mu.
func (l *Ledger) used(a account, now time.Time) float64 {
	var spent float64
	// View fails only on a closed database, and then no job can be recorded either.
	_ = l.db.View(func(tx *bolt.Tx) error {
		spent = decode(tx.Bucket(Bucket).Get([]byte(a.id)))
		return nil
	})
	if g := l.metered[a.id]; g != nil {
		for m := range g.meters {
			spent += m.accrued(now)
		}
	}
	return spent
}

// Admit counts one more unfinished job until [Ledger.Leave], unless a hard cap
// or a concurrency limit refuses it. Last says that a soft budget is spent.
func (l *Ledger) Admit(p Payer) (last bool, refusal *api.Error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	now := time.Now()
	for _, a := range p.accounts(now) {
		if a.caps.Hard > 0 && l.used(a, now) >= a.caps.Hard {
			return false, a.exceeded(now)
		}
	}
	for _, s := range p.seats() {
		if s.limit > 0 && l.seated[s.id] >= s.limit {
			return false, api.Errorf(api.CodeConcurrencyLimited,
				"%s is at its limit of %d unfinished jobs; wait for one or cancel it (see `ciresk ci jobs`)", s.holder, s.limit)
		}
	}
	l.seat(p, 1)
	return l.softSpent(p, now), nil
}

// SoftSpent reports whether the payer's jobs run last.
func (l *Ledger) SoftSpent(p Payer) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.softSpent(p, time.Now())
}

func (l *Ledger) softSpent(p Payer, now time.Time) bool {
	return slices.ContainsFunc(p.accounts(now), func(a account) bool { return a.caps.Soft > 0 && l.used(a, now) >= a.caps.Soft })
}

// Readmit counts a job that was admitted before a restart.
func (l *Ledger) Readmit(p Payer) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.seat(p, 1)
}

// Leave counts one unfinished job less.
func (l *Ledger) Leave(p Payer) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.seat(p, -1)
}

func (l *Ledger) seat(p Payer, n int) {
	for _, s := range p.seats() {
		if l.seated[s.id] += n; l.seated[s.id] == 0 {
			delete(l.seated, s.id)
		}
	}
}

// Report returns the payer's whole budget.
func (l *Ledger) Report(p Payer) api.BudgetReport {
	l.mu.Lock()
	defer l.mu.Unlock()
	now := time.Now()
	r := api.BudgetReport{Org: p.Org, Actor: p.Actor}
	r.ResetsAt = resetTime(now)
	for _, a := range p.accounts(now) {
		switch a.scope {
		case scopeSession:
			r.Session = a.allowance(l.used(a, now))
		case scopeDay:
			r.Day = a.allowance(l.used(a, now))
		case scopeKey:
			r.Key = a.allowance(l.used(a, now))
		}
	}
	// An actor cannot spend what its key no longer has.
	if r.Key.Remaining != nil && (r.Day.Remaining == nil || *r.Key.Remaining < *r.Day.Remaining) {
		r.Day.Remaining = r.Key.Remaining
	}
	seats := p.seats()
	r.Concurrent = api.Concurrency{Running: l.seated[seats[0].id], Limit: ifSet(seats[0].limit)}
	r.OrgConcurrent = api.Concurrency{Running: l.seated[seats[2].id], Limit: ifSet(seats[2].limit)}
	return r
}

func (a account) allowance(used float64) api.Allowance {
	result := api.Allowance{Used: Round(used), Soft: ifSet(a.caps.Soft), Hard: ifSet(a.caps.Hard)}
	if result.Hard != nil {
		result.Remaining = new(Round(max(0, a.caps.Hard-used)))
	}
	return result
}

// Round gives a cost the precision in which it is shown and charged.
func Round(cost float64) float64 { return math.Round(cost*1000) / 1000 }

func ifSet[T int | float64](limit T) *T {
	if limit == 0 {
		return nil
	}
	return &limit
}
