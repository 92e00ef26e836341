package budget

import (
	"time"

	"github.com/ciresk/ciresk/frontend/api"
)

// A Meter counts one task's cost while it runs, until the charge is committed.
type Meter struct {
	ledger   *Ledger
	payer    Payer
	exceeded func(*api.Error)

	// Guarded by ledger.mu.
	accounts []account
	banked   float64
	cpus     float64
	since    time.Time
}

// A gauge wakes when the meters of one account will have reached its hard cap.
type gauge struct {
	meters map[*Meter]struct{}
	timer  *time.Timer
}

// Meter returns a stopped meter. When a hard cap is reached while it runs, it
// calls exceeded, which must not call the ledger.
func (l *Ledger) Meter(p Payer, exceeded func(*api.Error)) *Meter {
	return &Meter{ledger: l, payer: p, exceeded: exceeded}
}

func (m *Meter) accrued(now time.Time) float64 {
	return m.banked + m.cpus*now.Sub(m.since).Seconds()
}

// Start counts cpus units a second from now on.
func (m *Meter) Start(cpus float64) {
	l := m.ledger
	l.mu.Lock()
	defer l.mu.Unlock()
	m.cpus, m.since = cpus, time.Now()
	if m.accounts == nil {
		m.accounts = m.payer.accounts(m.since)
	}
	for _, a := range m.accounts {
		if a.caps.Hard == 0 {
			continue
		}
		if l.metered[a.id] == nil {
			l.metered[a.id] = &gauge{meters: map[*Meter]struct{}{}}
		}
		l.metered[a.id].meters[m] = struct{}{}
		l.review(a)
	}
}

// Stop replaces the estimate since Start with what that run really cost.
func (m *Meter) Stop(cost float64) {
	m.ledger.mu.Lock()
	defer m.ledger.mu.Unlock()
	m.banked, m.cpus = m.banked+cost, 0
}

// Settle ends the meter and calls commit, which should [Charge] its cost. In
// between the cost is counted nowhere rather than twice, so that no job is
// stopped for units that were never spent.
func (m *Meter) Settle(commit func() error) error {
	l := m.ledger
	l.mu.Lock()
	m.banked, m.cpus = 0, 0
	l.mu.Unlock()

	err := commit()

	l.mu.Lock()
	defer l.mu.Unlock()
	for _, a := range m.accounts {
		if g := l.metered[a.id]; g != nil {
			delete(g.meters, m)
			l.review(a)
		}
	}
	return err
}

// review stops the account's running work, or sets the time at which to. The caller holds l.mu.
func (l *Ledger) review(a account) {
	g := l.metered[a.id]
	if g == nil {
		return
	}
	if g.timer != nil {
		g.timer.Stop()
	}
	if len(g.meters) == 0 {
		delete(l.metered, a.id)
		return
	}
	now := time.Now()
	left, rate := a.caps.Hard-l.used(a, now), 0.0
	for m := range g.meters {
		if rate += m.cpus; left <= 0 && m.cpus > 0 {
			m.exceeded(a.exceeded(now))
		}
	}
	if left > 0 && rate > 0 {
		wait := time.Duration(min(left/rate, time.Hour.Seconds())*float64(time.Second)) + time.Millisecond
		g.timer = time.AfterFunc(wait, func() {
			l.mu.Lock()
			defer l.mu.Unlock()
			l.review(a)
		})
	}
}
