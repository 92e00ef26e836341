// Package recent is a bounded memo that keeps what was used last.
//
// Values live in two generations. When the young one is full, the old one is
// forgotten, so no entry needs a list node and no call takes more than O(1).
package recent

import "sync"

// A Map is safe for concurrent use.
type Map[K comparable, V any] struct {
	mu         sync.Mutex
	young, old map[K]weighed[V]
	weight     int
	half       int
}

type weighed[V any] struct {
	value  V
	weight int
}

// New returns a Map whose weights add up to about limit at most.
func New[K comparable, V any](limit int) *Map[K, V] {
	return &Map[K, V]{half: limit / 2}
}

// Get returns the value for key, and keeps it for longer.
func (m *Map[K, V]) Get(key K) (V, bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	w, ok := m.young[key]
	if !ok {
		if w, ok = m.old[key]; ok {
			m.put(key, w)
		}
	}
	return w.value, ok
}

// Put remembers value, which counts for weight against the limit.
func (m *Map[K, V]) Put(key K, value V, weight int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.put(key, weighed[V]{value, weight})
}

func (m *Map[K, V]) put(key K, w weighed[V]) {
	if m.young == nil || m.weight+w.weight > m.half {
		m.old, m.young, m.weight = m.young, map[K]weighed[V]{}, 0
	}
	m.weight += w.weight - m.young[key].weight
	m.young[key] = w
}
