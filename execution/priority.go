package execution

import "sync"

// A Priority orders an organization's actions as REAPI does: lower runs first.
// Many requests may share one. A nil Priority is 0.
type Priority struct {
	mu     sync.Mutex
	value  int32
	raised chan struct{}
}

// NewPriority returns a priority that can be raised later.
func NewPriority(value int32) *Priority {
	return &Priority{value: value, raised: make(chan struct{})}
}

// Raise moves the waiting actions forward. A value that would move them back is ignored.
func (p *Priority) Raise(value int32) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if value < p.value {
		p.value = value
		close(p.raised)
		p.raised = make(chan struct{})
	}
}

// Value returns the priority as it is now.
func (p *Priority) Value() int32 {
	value, _ := p.watch()
	return value
}

func (p *Priority) watch() (value int32, raised <-chan struct{}) {
	if p == nil {
		return 0, nil
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.value, p.raised
}
