package route

import (
	"net/netip"
	"strings"
)

// IsLoopback reports whether a host name, without a port, can only mean this machine.
func IsLoopback(host string) bool {
	if addr, err := netip.ParseAddr(host); err == nil {
		return addr.Unmap().IsLoopback()
	}
	return strings.EqualFold(host, "localhost")
}
