//go:build !linux

package toolchain

// flush has no portable form, so a power cut just after an install can damage it.
func flush(string) error { return nil }
