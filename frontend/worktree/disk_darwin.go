package worktree

import "golang.org/x/sys/unix"

// OnLocalDisk reports whether every change below path goes through this
// kernel, and so gets its clock and raises its file events.
func OnLocalDisk(path string) bool {
	var st unix.Statfs_t
	return unix.Statfs(path, &st) != nil || st.Flags&unix.MNT_LOCAL != 0
}
