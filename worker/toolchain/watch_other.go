//go:build !linux

package toolchain

import "io/fs"

func changeAndInode(info fs.FileInfo) (int64, uint64) { return info.ModTime().UnixNano(), 0 }

// Without inotify, every call compares every stamp.
type watch struct{}

func (*watch) quiet() bool         { return false }
func (*watch) renew(stamps) *watch { return nil }
func (*watch) close()              {}
