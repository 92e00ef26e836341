package execution

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// Everything in this file is guarded by the scheduler's mutex.

// A share counts what an organization or an actor is using. Whoever runs less
// goes first, and then whoever has waited longer for a turn.
type share struct {
	queued, running int
	lastTurn        uint64
}

func (a *share) compare(b *share) int {
	return cmp.Or(cmp.Compare(a.running, b.running), cmp.Compare(a.lastTurn, b.lastTurn))
}

type orgShare struct {
	share
	name    string
	actors  map[string]*actorShare
	classes int
}

type actorShare struct {
	share
	name  string
	org   *orgShare
	lines map[*class]*line
}

// A ticket is one wait for one slot.
type ticket struct {
	org, actorName string
	class          classKey
	needs          needs
	warm           warmKey
	// avoid is the worker that failed the last attempt.
	avoid    *Member
	priority int32
	arrival  uint64
	// answer receives one grant.
	answer chan grant

	actor *actorShare
	line  *line // nil unless waiting
	index int
}

// A grant is a slot on a worker, or the reason why there will be none.
type grant struct {
	worker *Member
	err    error
}

func (t *ticket) place() *int { return &t.index }

func (t *ticket) before(u *ticket) bool {
	return cmp.Or(cmp.Compare(t.priority, u.priority), cmp.Compare(t.arrival, u.arrival)) < 0
}

// A line holds one actor's tickets in one class. It is never empty.
type line struct {
	actor   *actorShare
	class   *class
	tickets ranking[*ticket]
	index   int
}

func (l *line) place() *int { return &l.index }

// before lets priorities count only within an organization, so that none can
// take the shared pool by asking for it.
func (l *line) before(m *line) bool {
	a, b := l.tickets[0], m.tickets[0]
	if l.actor.org != m.actor.org {
		return cmp.Or(l.actor.org.compare(&m.actor.org.share), cmp.Compare(a.arrival, b.arrival)) < 0
	}
	return cmp.Or(cmp.Compare(a.priority, b.priority), l.actor.compare(&m.actor.share), cmp.Compare(a.arrival, b.arrival)) < 0
}

type classKey struct{ org, needs string }

// A class holds the waiting tickets that the same workers can run. It is never empty.
type class struct {
	key     classKey
	needs   needs
	lines   ranking[*line]
	workers map[*Member]struct{}
	// giveUp runs while there are no workers.
	giveUp *time.Timer
}

// submit grants t a slot at once, or queues it. A run that was admitted once
// is not refused when it comes back for another attempt.
func (s *Scheduler) submit(t *ticket) error {
	c := s.classes[t.class]
	t.actor = s.actor(t.org, t.actorName)
	defer s.forgetIdle(t.actor)
	fresh := t.arrival == 0
	if fresh {
		s.tick++
		t.arrival = s.tick
	}
	if c == nil {
		if w := s.freeWorker(t); w != nil {
			s.assign(t, w)
			return nil
		}
	}
	org := t.actor.org
	switch {
	case fresh && org.queued >= s.opts.MaxQueued:
		return status.Errorf(codes.ResourceExhausted, "the queue holds its limit of %d actions; try again later, or add workers", s.opts.MaxQueued)
	case fresh && c == nil && org.classes >= maxClasses:
		return status.Errorf(codes.ResourceExhausted, "the queue holds its limit of %d different platforms; try again later, or add workers", maxClasses)
	case c == nil:
		c = s.newClass(t)
	}
	org.queued++
	t.actor.queued++
	if t.line = t.actor.lines[c]; t.line != nil {
		t.line.tickets.add(t)
		c.lines.fix(t.line)
		return nil
	}
	t.line = &line{actor: t.actor, class: c}
	t.actor.lines[c] = t.line
	t.line.tickets.add(t)
	c.lines.add(t.line)
	return nil
}

func (s *Scheduler) actor(org, name string) *actorShare {
	o := s.orgs[org]
	if o == nil {
		o = &orgShare{name: org, actors: map[string]*actorShare{}}
		s.orgs[org] = o
	}
	a := o.actors[name]
	if a == nil {
		a = &actorShare{name: name, org: o, lines: map[*class]*line{}}
		o.actors[name] = a
	}
	return a
}

func (s *Scheduler) forgetIdle(a *actorShare) {
	if a.queued+a.running == 0 {
		delete(a.org.actors, a.name)
	}
	if len(a.org.actors) == 0 {
		delete(s.orgs, a.org.name)
	}
}

func (s *Scheduler) newClass(t *ticket) *class {
	c := &class{key: t.class, needs: t.needs, workers: map[*Member]struct{}{}}
	s.classes[c.key] = c
	t.actor.org.classes++
	for _, w := range s.workers {
		w.joinIfAble(c)
	}
	s.watchClass(c)
	return c
}

// dequeue leaves the ticket's actor known; the caller assigns it a slot or forgets it.
func (s *Scheduler) dequeue(t *ticket) {
	l, c := t.line, t.line.class
	t.line = nil
	t.actor.queued--
	t.actor.org.queued--
	if len(l.tickets) > 1 {
		l.tickets.remove(t)
		c.lines.fix(l)
		return
	}
	c.lines.remove(l)
	delete(t.actor.lines, c)
	if len(c.lines) > 0 {
		return
	}
	delete(s.classes, c.key)
	t.actor.org.classes--
	for w := range c.workers {
		delete(w.classes, c)
	}
	c.stopTimer()
}

func (s *Scheduler) reprioritize(t *ticket, priority int32) {
	t.priority = priority
	if t.line != nil {
		t.line.tickets.fix(t)
		t.line.class.lines.fix(t.line)
	}
}

// freeWorker prefers the worker with the warmest workspace, then the least busy.
func (s *Scheduler) freeWorker(t *ticket) *Member {
	var best *Member
	var bestScore float64
	byName, _ := s.warm.Get(t.warm)
	byGroup, _ := s.warm.Get(t.warm.wholeGroup())
	for _, w := range s.workers {
		if !w.free() || !w.serves(t.org, t.needs) {
			continue
		}
		score := 1 - float64(w.busy)/float64(w.offer.GetSlots())
		switch {
		case w == t.avoid:
			score = 0
		case w.name == byName:
			score += 2
		case w.name == byGroup:
			score++
		}
		if best == nil || score > bestScore {
			best, bestScore = w, score
		}
	}
	return best
}

// fill gives a worker's free slots to the tickets that are next.
func (s *Scheduler) fill(w *Member) {
	for w.free() && len(w.classes) > 0 {
		var next *line
		for c := range w.classes {
			if next == nil || c.lines[0].before(next) {
				next = c.lines[0]
			}
		}
		t := next.tickets[0]
		s.dequeue(t)
		s.assign(t, w)
	}
}

func (s *Scheduler) assign(t *ticket, w *Member) {
	w.busy++
	s.tick++
	t.actor.lastTurn, t.actor.org.lastTurn = s.tick, s.tick
	t.actor.addRunning(1)
	if t.warm.group != "" {
		s.warm.Put(t.warm, w.name, 1)
		s.warm.Put(t.warm.wholeGroup(), w.name, 1)
	}
	t.answer <- grant{worker: w}
}

// vacate frees the slot that t was granted.
func (s *Scheduler) vacate(t *ticket, w *Member) {
	w.busy--
	w.noteIfDrained()
	t.actor.addRunning(-1)
	s.forgetIdle(t.actor)
	s.fill(w)
}

func (a *actorShare) addRunning(n int) {
	a.running += n
	a.org.running += n
	for c, l := range a.lines {
		c.lines.fix(l)
	}
}

type warmKey struct {
	org, group, name string
	untrusted        bool
}

func (k warmKey) wholeGroup() warmKey {
	k.name = ""
	return k
}

func (c *class) stopTimer() {
	if c.giveUp != nil {
		c.giveUp.Stop()
		c.giveUp = nil
	}
}

// watchClass fails a class's tickets if it stays without workers.
func (s *Scheduler) watchClass(c *class) {
	if len(c.workers) > 0 {
		c.stopTimer()
		return
	}
	if c.giveUp != nil {
		return
	}
	since := s.started
	for _, d := range s.departed {
		if inPool(d.org, c.key.org) && c.needs.metBy(d.offer) {
			since = d.at
		}
	}
	var timer *time.Timer
	timer = time.AfterFunc(max(s.opts.Grace, time.Until(since.Add(s.opts.Reconnect))), func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if c.giveUp != timer {
			return
		}
		err := s.unmatched(c)
		for len(c.lines) > 0 {
			t := c.lines[0].tickets[0]
			s.dequeue(t)
			s.forgetIdle(t.actor)
			t.answer <- grant{err: err}
		}
	})
	c.giveUp = timer
}

func (s *Scheduler) unmatched(c *class) error {
	const maxShown = 5
	kinds := map[string]bool{}
	for _, w := range s.workers {
		if inPool(w.org, c.key.org) && !w.draining {
			kinds["{"+describeOffer(w.offer)+"}"] = true
		}
	}
	if len(kinds) == 0 {
		return status.Errorf(codes.FailedPrecondition, "no worker is connected, and the action asks for {%.500s}; start one with `ciresk worker`", c.needs)
	}
	offers := slices.Sorted(maps.Keys(kinds))
	if len(offers) > maxShown {
		offers = append(offers[:maxShown], "others")
	}
	return status.Errorf(codes.FailedPrecondition, "no worker can run the action: it asks for {%.500s}, and the workers offer %s; ask for less, or start such a worker",
		c.needs, strings.Join(offers, " and "))
}
