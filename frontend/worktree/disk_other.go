//go:build !linux && !darwin

package worktree

// OnLocalDisk cannot tell here, and gives the cautious answer.
func OnLocalDisk(string) bool { return false }
