//go:build !unix

package gitfetch

import "os/exec"

// endWithHelpers leaves git's helpers to end when their pipes and the proxy close.
func endWithHelpers(*exec.Cmd) {}
