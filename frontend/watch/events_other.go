//go:build !linux

package watch

import (
	"context"

	"github.com/ciresk/ciresk/frontend/worktree"
)

// events are always blind here, so the watcher scans each round and for each question.
type events struct{}

func newEvents(*worktree.Tree, func(), func(string, ...any)) *events { return &events{} }

func (*events) watch(string)                           {}
func (*events) take(context.Context) *worktree.Changes { return nil }
func (*events) lose()                                  {}
func (*events) blind() bool                            { return true }
func (*events) close()                                 {}
