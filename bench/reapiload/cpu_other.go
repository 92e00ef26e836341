//go:build !unix

package main

import "time"

// cpuTime is zero, which leaves the figure out of the output.
func cpuTime() time.Duration { return 0 }
