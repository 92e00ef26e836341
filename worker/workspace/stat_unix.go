//go:build unix

package workspace

import (
	"io/fs"
	"syscall"
)

const (
	hasModes = true
	// stampsLinks says that a second name for a file changes its stamp.
	stampsLinks = true
	// nonblocking spares four system calls a file, and never waits on a pipe.
	nonblocking = syscall.O_NONBLOCK
)

// stampOf changes whenever the file does: no command can set a change time.
func stampOf(info fs.FileInfo) uint64 {
	st := info.Sys().(*syscall.Stat_t)
	return mix(st.Ino, uint64(changeTime(info).UnixNano()), uint64(info.ModTime().UnixNano()), uint64(st.Size), uint64(st.Mode), links(info))
}

func links(info fs.FileInfo) uint64 {
	return uint64(info.Sys().(*syscall.Stat_t).Nlink) //nolint:unconvert // Its width differs between systems.
}

func diskBytes(info fs.FileInfo) int64 { return info.Sys().(*syscall.Stat_t).Blocks * 512 }

func freeBytes(dir string) int64 {
	var disk syscall.Statfs_t
	if syscall.Statfs(dir, &disk) != nil {
		return minFreeBytes
	}
	return int64(disk.Bavail) * int64(disk.Bsize) //nolint:unconvert // Its width differs between systems.
}
