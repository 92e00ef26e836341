package execution

import "container/heap"

// A ranked item knows its order, and remembers its place in the one ranking that holds it.
type ranked[T any] interface {
	before(other T) bool
	place() *int
}

// A ranking is a heap whose items can be moved or removed in logarithmic time.
type ranking[T ranked[T]] []T

func (r *ranking[T]) add(item T)    { heap.Push(r, item) }
func (r *ranking[T]) remove(item T) { heap.Remove(r, *item.place()) }
func (r *ranking[T]) fix(item T)    { heap.Fix(r, *item.place()) }

func (r ranking[T]) Len() int           { return len(r) }
func (r ranking[T]) Less(i, j int) bool { return r[i].before(r[j]) }

func (r ranking[T]) Swap(i, j int) {
	r[i], r[j] = r[j], r[i]
	*r[i].place(), *r[j].place() = i, j
}

func (r *ranking[T]) Push(x any) {
	item := x.(T)
	*item.place() = len(*r)
	*r = append(*r, item)
}

func (r *ranking[T]) Pop() any {
	last := len(*r) - 1
	item := (*r)[last]
	clear((*r)[last:])
	*r = (*r)[:last]
	return item
}
