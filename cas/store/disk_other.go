//go:build !linux

package store

import "os"

func syncData(f *os.File) error { return f.Sync() }

// startFlush leaves all the work to the final sync.
func startFlush(*os.File, int64, int64) {}

func bypassCache(*os.File, bool) {}
