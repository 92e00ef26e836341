package main

import (
	"os"
	"syscall"
)

// peakMebibytes is an upper bound: Linux counts the starter's memory too, up to the exec.
func peakMebibytes(state *os.ProcessState) float64 {
	return float64(state.SysUsage().(*syscall.Rusage).Maxrss) / 1024
}
