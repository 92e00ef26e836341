// Package egress is a task's only way to the network: a proxy that applies a
// policy to names, and then to the addresses that they resolve to.
//
// Invariants: a name that the policy refuses is never even resolved; the
// address that was checked is the address that is dialled; the worker's own
// machine and networks are out of reach unless the operator allows them.
package egress

import (
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
)

// A Policy says what may be reached. The zero Policy allows nothing.
type Policy struct {
	// Public allows every name.
	Public bool
	// Hosts are names, with an optional "*." before and ":port" after.
	Hosts []string
	// AllowPrivate lists ranges that may be reached although they are private.
	AllowPrivate []netip.Prefix
}

// ParseRanges reads address ranges in CIDR notation.
func ParseRanges(ranges []string) ([]netip.Prefix, error) {
	prefixes := make([]netip.Prefix, len(ranges))
	for i, r := range ranges {
		var err error
		if prefixes[i], err = netip.ParsePrefix(r); err != nil {
			return nil, fmt.Errorf("address range %q: write it as CIDR, such as 10.1.0.0/16", r)
		}
	}
	return prefixes, nil
}

// AllowsName reports whether the policy covers a host and port, wherever the host turns out to be.
func (p Policy) AllowsName(host, port string) bool {
	host = canonical(host)
	return p.Public || slices.ContainsFunc(p.Hosts, func(rule string) bool {
		name, rulePort := splitHost(rule)
		if rulePort != "" && rulePort != port {
			return false
		}
		if domain, wild := strings.CutPrefix(name, "*."); wild {
			return strings.HasSuffix(host, "."+domain)
		}
		return host == name
	})
}

func (p Policy) allowsPrivate(addr netip.Addr) bool {
	return slices.ContainsFunc(p.AllowPrivate, func(r netip.Prefix) bool { return r.Contains(addr) })
}

func canonical(host string) string { return strings.TrimSuffix(strings.ToLower(host), ".") }

// splitHost gives the port "" if there is none.
func splitHost(hostPort string) (host, port string) {
	host, port, err := net.SplitHostPort(hostPort)
	if err != nil {
		host = strings.Trim(hostPort, "[]")
	}
	return canonical(host), port
}

// isPrivate reports whether an address is anything but a host on the internet.
func isPrivate(addr netip.Addr) bool {
	addr = addr.Unmap()
	if !addr.IsGlobalUnicast() || addr.IsPrivate() {
		return true
	}
	in := func(ranges ...string) bool {
		return slices.ContainsFunc(ranges, func(r string) bool { return netip.MustParsePrefix(r).Contains(addr.WithZone("")) })
	}
	switch b := addr.As16(); {
	case addr.Is4():
		// "This network", shared address space, protocol assignments, benchmarking, reserved, and Azure's host.
		return in("0.0.0.0/8", "100.64.0.0/10", "192.0.0.0/24", "198.18.0.0/15", "240.0.0.0/4", "168.63.129.16/32")
	case in("64:ff9b::/96"): // NAT64 and 6to4 carry an IPv4 address
		return isPrivate(netip.AddrFrom4([4]byte(b[12:])))
	case in("2002::/16"):
		return isPrivate(netip.AddrFrom4([4]byte(b[2:6])))
	default:
		return !in("2000::/3") || in("2001::/32")
	}
}

// A RefusedError reports a connection that the policy does not allow.
type RefusedError struct {
	Host, Port string
	// Private is the address that was refused, if the name was not.
	Private netip.Addr
}

func (e *RefusedError) Error() string {
	if e.Private.IsValid() {
		return fmt.Sprintf("%s is at the private address %s, which only the cell's operator can allow", e.Name(), e.Private)
	}
	return e.Name() + " is not among the hosts that may be reached"
}

// Name is the host as a policy would list it.
func (e *RefusedError) Name() string {
	if usualPort(e.Port) {
		return e.Host
	}
	return net.JoinHostPort(e.Host, e.Port)
}

func usualPort(port string) bool { return port == "80" || port == "443" }
