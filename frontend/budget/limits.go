// Package budget counts what jobs cost, in vCPU-seconds, and holds actors to their limits.
//
// Invariants: a charge is committed in the same transaction as the result that
// it pays for, so it is made once; running work counts against a hard limit
// before it is charged, so jobs started together cannot overshoot it; and every
// account belongs to a key, so naming another actor neither escapes a cap nor
// spends someone else's.
package budget

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/ciresk/ciresk/frontend/api"
)

// Limits are an organization's. A zero is no limit.
type Limits struct {
	// Session and Day bound one actor.
	Session Caps `yaml:"session"`
	Day     Caps `yaml:"day"`
	// KeyDay bounds all the actors of one key together. It defaults to Day.
	KeyDay Caps `yaml:"key_day"`
	// Concurrent bounds an actor's unfinished jobs, and is the default for KeyConcurrent.
	Concurrent    int `yaml:"concurrent"`
	KeyConcurrent int `yaml:"key_concurrent"`
	OrgConcurrent int `yaml:"org_concurrent"`
}

// Caps are in vCPU-seconds. Past Soft, jobs run last; at Hard, they stop.
type Caps struct {
	Soft float64 `yaml:"soft"`
	Hard float64 `yaml:"hard"`
}

// Check refuses limits that cannot be meant.
func (l Limits) Check() error {
	for name, c := range map[string]Caps{"session": l.Session, "day": l.Day, "key_day": l.KeyDay} {
		if !(c.Soft >= 0 && c.Hard >= 0) || c.Hard > 0 && c.Soft > c.Hard {
			return fmt.Errorf("%s: want 0 <= soft <= hard, where 0 is no limit", name)
		}
	}
	if min(l.Concurrent, l.KeyConcurrent, l.OrgConcurrent) < 0 {
		return errors.New("a concurrency limit is negative; use 0 for no limit")
	}
	return nil
}

// A Payer is who a job is charged to.
type Payer struct {
	Org, Key, Actor, Session string
	Limits                   Limits
	// Job may cost at most Ceiling, if that is not 0.
	Job     string
	Ceiling float64
}

type scope string

const (
	scopeSession scope = "session"
	scopeDay     scope = "day"
	scopeKey     scope = "key"
	scopeJob     scope = "job"
	scopeOrg     scope = "org"
)

// An account is one sum that a charge adds to.
type account struct {
	id    string
	scope scope
	caps  Caps
}

func accountID(s scope, parts ...string) string {
	return string(s) + "\x00" + strings.Join(parts, "\x00")
}

func (p Payer) accounts(now time.Time) []account {
	day, l := now.UTC().Format(time.DateOnly), p.Limits
	accounts := []account{
		{accountID(scopeDay, p.Org, p.Key, day, p.Actor), scopeDay, l.Day},
		{accountID(scopeKey, p.Org, p.Key, day), scopeKey, Caps{cmp.Or(l.KeyDay.Soft, l.Day.Soft), cmp.Or(l.KeyDay.Hard, l.Day.Hard)}},
	}
	if p.Session != "" {
		accounts = append(accounts, account{accountID(scopeSession, p.Org, p.Key, p.Session), scopeSession, l.Session})
	}
	if p.Ceiling > 0 {
		accounts = append(accounts, account{accountID(scopeJob, p.Job), scopeJob, Caps{Hard: p.Ceiling}})
	}
	return accounts
}

// A seat is one count of unfinished jobs.
type seat struct {
	id, holder string
	limit      int
}

func (p Payer) seats() [3]seat {
	l := p.Limits
	return [3]seat{
		{accountID(scopeDay, p.Org, p.Key, p.Actor), "actor " + p.Actor, l.Concurrent},
		{accountID(scopeKey, p.Org, p.Key), "this key", cmp.Or(l.KeyConcurrent, l.Concurrent)},
		{accountID(scopeOrg, p.Org), "organization " + p.Org, l.OrgConcurrent},
	}
}

func resetTime(now time.Time) time.Time {
	return now.UTC().Truncate(24 * time.Hour).Add(24 * time.Hour)
}

func (a account) exceeded(now time.Time) *api.Error {
	resets := resetTime(now).Format(time.RFC3339)
	switch a.scope {
	case scopeJob:
		return api.Errorf(api.CodeBudgetExceeded, "the job reached its budget of %g units; run it again with a larger --budget", a.caps.Hard)
	case scopeSession:
		return api.Errorf(api.CodeBudgetExceeded, "this session has spent its %g units; the cap resets with a new session, so stop and tell the user", a.caps.Hard)
	case scopeKey:
		return api.Errorf(api.CodeBudgetExceeded, "this key has spent today's %g units; the cap resets at %s", a.caps.Hard, resets)
	default:
		return api.Errorf(api.CodeBudgetExceeded, "this actor has spent today's %g units; the cap resets at %s", a.caps.Hard, resets)
	}
}
