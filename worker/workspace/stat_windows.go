package workspace

import (
	"io/fs"
	"time"

	"golang.org/x/sys/windows"
)

const (
	hasModes    = false
	stampsLinks = false
	nonblocking = 0
)

func stampOf(info fs.FileInfo) uint64 {
	return mix(uint64(info.ModTime().UnixNano()), uint64(info.Size()), uint64(info.Mode()))
}

// changeTime is not to be had here, so every file counts as just changed and is read.
func changeTime(fs.FileInfo) time.Time { return time.Now() }

func links(fs.FileInfo) uint64 { return 1 }

func diskBytes(info fs.FileInfo) int64 { return info.Size() }

func freeBytes(dir string) int64 {
	var free uint64
	name, err := windows.UTF16PtrFromString(dir)
	if err != nil || windows.GetDiskFreeSpaceEx(name, &free, nil, nil) != nil {
		return minFreeBytes
	}
	return int64(free)
}
