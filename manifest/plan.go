package manifest

import (
	"fmt"
	"slices"
)

// An UnknownTaskError reports a task that the manifest does not declare.
type UnknownTaskError struct {
	Name, File string
	Declared   []string
}

func (e *UnknownTaskError) Error() string {
	return fmt.Sprintf("%s: no task %q; %s", e.File, e.Name, Suggest(e.Name, e.Declared))
}

// Task returns the task of that name, or nil.
func (m *Manifest) Task(name string) *Task { return m.byName[name] }

// TaskNames lists the tasks in the order written.
func (m *Manifest) TaskNames() []string {
	names := make([]string, len(m.Tasks))
	for i, t := range m.Tasks {
		names[i] = t.Name
	}
	return names
}

// Plan returns the task named kind and all that it needs, groups included,
// each after its own needs.
func (m *Manifest) Plan(kind string) ([]*Task, error) {
	root := m.Task(kind)
	if root == nil {
		return nil, &UnknownTaskError{Name: kind, File: m.File, Declared: m.TaskNames()}
	}
	var plan []*Task
	seen := map[*Task]bool{}
	var visit func(*Task)
	visit = func(t *Task) {
		if seen[t] {
			return
		}
		seen[t] = true
		for _, need := range t.Needs {
			visit(m.Task(need))
		}
		plan = append(plan, t)
	}
	visit(root)
	return plan, nil
}

// UsesTargets reports whether the choice of targets changes any command of kind's plan.
func (m *Manifest) UsesTargets(kind string) bool {
	plan, _ := m.Plan(kind) // An unknown kind has no command.
	return slices.ContainsFunc(plan, func(t *Task) bool { return t.TargetsArg != "" })
}

// cycle returns tasks that need each other in a ring, the first repeated at the end, or nil.
func (m *Manifest) cycle() []string {
	const entered, cleared = 1, 2
	state := make(map[string]int8, len(m.Tasks))
	var trail []string
	var visit func(name string) []string
	visit = func(name string) []string {
		switch state[name] {
		case cleared:
			return nil
		case entered:
			return append(trail[slices.Index(trail, name):], name)
		}
		state[name] = entered
		trail = append(trail, name)
		for _, need := range m.Task(name).Needs {
			if ring := visit(need); ring != nil {
				return ring
			}
		}
		trail = trail[:len(trail)-1]
		state[name] = cleared
		return nil
	}
	for _, t := range m.Tasks {
		if ring := visit(t.Name); ring != nil {
			return ring
		}
	}
	return nil
}
