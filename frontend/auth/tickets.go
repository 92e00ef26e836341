package auth

import (
	"crypto/rand"
	"sync/atomic"
	"time"

	"github.com/ciresk/ciresk/cas/recent"
)

const maxTickets = 20_000

// Tickets are short-lived names for values, good for one use. They live in
// memory, so a restart ends them, and the oldest make way for new ones.
type Tickets[T any] struct {
	lasts  time.Duration
	issued *recent.Map[string, *ticket[T]]
}

type ticket[T any] struct {
	value   T
	expires time.Time
	used    atomic.Bool
}

// NewTickets returns Tickets that each last for the given time.
func NewTickets[T any](lasts time.Duration) *Tickets[T] {
	return &Tickets[T]{lasts: lasts, issued: recent.New[string, *ticket[T]](maxTickets)}
}

// Issue returns a ticket for value.
func (t *Tickets[T]) Issue(value T) string {
	name := rand.Text()
	t.issued.Put(name, &ticket[T]{value: value, expires: time.Now().Add(t.lasts)}, 1)
	return name
}

// Redeem returns a ticket's value, and whether this is its first use.
func (t *Tickets[T]) Redeem(name string) (value T, first, ok bool) {
	found, ok := t.issued.Get(name)
	if !ok || passed(found.expires) {
		return value, false, false
	}
	return found.value, !found.used.Swap(true), true
}
