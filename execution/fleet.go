package execution

import (
	"cmp"
	"context"
	"slices"
	"time"

	repb "github.com/bazelbuild/remote-apis/build/bazel/remote/execution/v2"

	"github.com/ciresk/ciresk/execution/lease"
)

// A Member is a worker that is attached to a scheduler.
type Member struct {
	scheduler *Scheduler
	org, name string
	runner    lease.Runner
	// ctx ends when the worker is lost, and its leases with it.
	ctx context.Context
	// offer is the first one. Only its tools and pins can change, and matching uses neither.
	offer *lease.Offer

	busy     int
	draining bool
	// drained is closed once the worker is draining and idle.
	drained chan struct{}
	classes map[*class]struct{}
}

// A departure is a worker that may be about to come back.
type departure struct {
	org   string
	offer *lease.Offer
	at    time.Time
}

// Attach lets r run the actions of org, or of every organization if org is
// empty, until ctx ends. What it is running then goes to other workers.
func (s *Scheduler) Attach(ctx context.Context, org string, r lease.Runner) *Member {
	offer := r.Offer()
	w := &Member{
		scheduler: s, org: org, name: cmp.Or(offer.GetName(), "worker"), runner: r, ctx: ctx, offer: offer,
		classes: map[*class]struct{}{}, drained: make(chan struct{}),
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.workers = append(s.workers, w)
	for _, c := range s.classes {
		w.joinIfAble(c)
		s.watchClass(c)
	}
	s.fill(w)
	context.AfterFunc(ctx, func() {
		w.Drain()
		s.mu.Lock()
		defer s.mu.Unlock()
		s.workers = slices.DeleteFunc(s.workers, func(other *Member) bool { return other == w })
	})
	return w
}

// Drain gives the worker no more actions. The channel is closed when those that it has are over.
func (w *Member) Drain() <-chan struct{} {
	s := w.scheduler
	s.mu.Lock()
	defer s.mu.Unlock()
	if w.draining {
		return w.drained
	}
	w.draining = true
	now := time.Now()
	s.departed = slices.DeleteFunc(s.departed, func(d departure) bool { return now.Sub(d.at) > s.opts.Reconnect })
	s.departed = append(s.departed, departure{org: w.org, offer: w.offer, at: now})
	for c := range w.classes {
		delete(c.workers, w)
		s.watchClass(c)
	}
	clear(w.classes)
	w.noteIfDrained()
	return w.drained
}

func (w *Member) noteIfDrained() {
	if w.draining && w.busy == 0 {
		close(w.drained)
	}
}

// inPool reports whether a worker of pool may run the actions of org.
func inPool(pool, org string) bool { return pool == "" || pool == org }

func (w *Member) serves(org string, n needs) bool {
	return !w.draining && inPool(w.org, org) && n.metBy(w.offer)
}

func (w *Member) free() bool { return w.busy < int(w.offer.GetSlots()) && w.ctx.Err() == nil }

func (w *Member) joinIfAble(c *class) {
	if w.serves(c.key.org, c.needs) {
		c.workers[w] = struct{}{}
		w.classes[c] = struct{}{}
	}
}

// Offers returns the current offers of the workers that could run an action
// with platform p. The caller must not change them.
func (s *Scheduler) Offers(org string, p *repb.Platform, untrusted bool) []*lease.Offer {
	n, err := needsOf(p, untrusted)
	if err != nil {
		return nil
	}
	var runners []lease.Runner
	s.mu.Lock()
	for _, w := range s.workers {
		if w.serves(org, n) {
			runners = append(runners, w.runner)
		}
	}
	s.mu.Unlock()
	offers := make([]*lease.Offer, len(runners))
	for i, r := range runners {
		offers[i] = r.Offer()
	}
	return offers
}

// A Fleet is the workers that serve an organization, and its actions that wait and run.
type Fleet struct {
	Workers         []Worker
	Queued, Running int
}

// A Worker describes a member of a [Fleet].
type Worker struct {
	Name             string
	Shared, Isolated bool
	Slots, Busy      int
	Labels           map[string]string
}

// Fleet describes what serves org, or the whole cell if org is empty.
func (s *Scheduler) Fleet(org string) Fleet {
	s.mu.Lock()
	defer s.mu.Unlock()
	var f Fleet
	for _, w := range s.workers {
		if org == "" || inPool(w.org, org) {
			f.Workers = append(f.Workers, Worker{
				Name: w.name, Shared: w.org == "", Isolated: w.offer.GetIsolated(),
				Slots: int(w.offer.GetSlots()), Busy: w.busy, Labels: w.offer.GetLabels(),
			})
		}
	}
	for _, o := range s.orgs {
		if org == "" || o.name == org {
			f.Queued += o.queued
			f.Running += o.running
		}
	}
	slices.SortStableFunc(f.Workers, func(a, b Worker) int { return cmp.Compare(a.Name, b.Name) })
	return f
}
