//go:build !linux

package main

import (
	"math"
	"os"
)

// peakMebibytes is not measured here.
func peakMebibytes(*os.ProcessState) float64 { return math.NaN() }
